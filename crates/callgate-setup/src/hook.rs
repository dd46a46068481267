//! What editors send to a hook and expect back, and which of callgate's tools each of their own is.

use callgate_policy::analyse_shell;
use serde_json::{Value, json};

use crate::{Editor, is_among};

const SHELLS: &str =
    "Bash Shell Monitor shell shell_command exec_command local_shell run_shell_command run_terminal_cmd";
const READS: &str = "Read Grep Glob LS NotebookRead LSP read_file read_many_files list_directory list_dir glob grep_search \
    search_file_content grep_files view_image";
const GREPS: &str = "Grep grep_search search_file_content grep_files";
const WRITES: &str = "Write Edit MultiEdit NotebookEdit StrReplace EditNotebook write_file replace edit_file";
const FETCHES: &str = "WebFetch web_fetch";
const SEARCHES: &str = "WebSearch google_web_search web_search";

/// These plan, ask the user, or start an agent whose own calls come here.
const HARMLESS: &str = "Task Agent TaskCreate TaskGet TaskList TaskOutput TaskStop TaskUpdate TodoRead TodoWrite AskUserQuestion \
    EnterPlanMode ExitPlanMode Skill SlashCommand ToolSearch BashOutput KillShell KillBash SendMessage StructuredOutput \
    ListMcpResourcesTool ReadMcpResourceTool ReadLints AskQuestion SwitchMode update_plan request_user_input spawn_agent wait_agent \
    close_agent write_todos ask_user activate_skill enter_plan_mode exit_plan_mode get_internal_docs codebase_investigator cli_help";

const PATH_KEYS: &str =
    "file_path filePath path absolute_path dir_path notebook_path target_file target_directory target_notebook";

/// One built-in tool's call or result.
#[derive(Debug, PartialEq)]
pub struct Event {
    /// Each a tool of the upstream with `editor = true`, and its arguments. All must be allowed.
    pub calls: Vec<(&'static str, Value)>,
    /// What the tool returned, if it has run.
    pub output: Option<Value>,
}

/// Nothing for a tool that a hook need not judge. An MCP server's are judged where the server is wrapped.
pub fn read(message: &Value) -> Result<Option<Event>, String> {
    let text = |key: &str| message.get(key).and_then(Value::as_str);
    let (name, input) = match text("hook_event_name").unwrap_or("PreToolUse") {
        "beforeShellExecution" => ("Shell", message),
        "beforeReadFile" => ("Read", message),
        "beforeMCPExecution" => return Ok(None),
        "PreToolUse" | "preToolUse" | "BeforeTool" | "PostToolUse" | "AfterTool" => (
            text("tool_name").ok_or("it has no `tool_name`")?,
            message.get("tool_input").ok_or("it has no `tool_input`")?,
        ),
        other => return Err(format!("callgate has no hook for the event {other:.40}")),
    };
    if is_among(name, HARMLESS)
        || name.starts_with("mcp_")
        || name.starts_with("MCP:")
        || message.get("mcp_context").is_some_and(Value::is_object)
    {
        return Ok(None);
    }
    let root = text("cwd").filter(|cwd| !cwd.is_empty()).or_else(|| message.pointer("/workspace_roots/0")?.as_str());
    let is_after = text("hook_event_name").is_some_and(|event| is_among(event, "PostToolUse AfterTool"));
    let output = is_after.then(|| message.get("tool_response").cloned().unwrap_or_default());
    Ok(Some(Event { calls: calls(name, input, root.unwrap_or("."))?, output }))
}

fn calls(name: &str, input: &Value, root: &str) -> Result<Vec<(&'static str, Value)>, String> {
    let text =
        |keys: &str| keys.split_whitespace().find_map(|key| input.get(key)?.as_str().filter(|text| !text.is_empty()));
    let under = |folder: &str, path: &str| {
        if path.starts_with(['/', '~']) { path.to_owned() } else { format!("{folder}/{path}") }
    };
    let named = PATH_KEYS.split_whitespace().filter_map(|key| input.get(key)?.as_str().filter(|path| !path.is_empty()));
    let (mut paths, whole) = (Vec::from_iter(named.map(|path| under(root, path))), input.to_string());
    let call = match name {
        _ if is_among(name, SHELLS) => {
            let cwd = text("cwd workdir dir_path directory working_directory")
                .map_or_else(|| root.to_owned(), |folder| under(root, folder));
            let quoted = |word: &Value| Some(format!("'{}'", word.as_str()?.replace('\'', r"'\''")));
            let joined =
                || Some(input.get("command")?.as_array()?.iter().map(quoted).collect::<Option<Vec<_>>>()?.join(" "));
            let command = text("command cmd").map(str::to_owned).or_else(joined).ok_or("it has no `command`")?;
            (
                if analyse_shell(&command, &cwd).sends() { "network_shell" } else { "shell" },
                json!({ "command": command, "cwd": cwd }),
            )
        }
        "apply_patch" => {
            return patch(text("command input patch").or(input.as_str()).ok_or("it has no patch")?, &|path| {
                under(root, path)
            });
        }
        _ if is_among(name, READS) => {
            let folder = paths.first().cloned().unwrap_or_else(|| root.to_owned());
            let lists = ["paths", "include"]
                .into_iter()
                .filter_map(|key| input.get(key)?.as_array())
                .flatten()
                .filter_map(Value::as_str);
            let patterns = lists
                .chain(text("glob include glob_pattern"))
                .chain(text("pattern").filter(|_| is_among(name, "Glob glob")));
            // A pattern is judged by the folder that it starts from, or as a name that may be excluded.
            let start = |pattern: &str| {
                under(&folder, &Vec::from_iter(pattern.split('/').filter(|part| *part != "**")).join("/"))
            };
            let searched = text("glob include glob_pattern")
                .map_or_else(|| vec![folder.clone()], |list| globs(list).map(|glob| under(&folder, glob)).collect());
            paths.extend(patterns.map(start).chain(paths.is_empty().then(|| folder.clone())).collect::<Vec<_>>());
            (
                "read",
                if is_among(name, GREPS) {
                    json!({ "paths": paths, "searches": searched })
                } else {
                    json!({ "paths": paths })
                },
            )
        }
        _ if paths.is_empty() && (is_among(name, WRITES) || name == "Delete") => {
            return Err("it names no file".to_owned());
        }
        _ if is_among(name, WRITES) => ("write", json!({ "paths": paths, "input": whole })),
        "Delete" => ("delete", json!({ "paths": paths })),
        _ if is_among(name, FETCHES) => {
            let in_prompt = text("prompt").unwrap_or_default().split_whitespace().filter(|word| word.contains("://"));
            let urls = text("url").map_or_else(
                || in_prompt.map(|word| word.trim_matches(|c| "\"'(),.<>".contains(c))).collect(),
                |url| vec![url],
            );
            ("fetch", json!({ "urls": urls, "input": whole }))
        }
        _ if is_among(name, SEARCHES) => ("search", json!({ "input": whole })),
        _ => ("other", json!({ "name": name, "input": whole })),
    };
    Ok(vec![call])
}

/// Editors take several in one text. One that has brackets and nothing else would pass for a name, so it stands for any.
fn globs(list: &str) -> impl Iterator<Item = &str> {
    let each = list.split_whitespace().flat_map(|part| part.split(|c| c == ',' && !part.contains('{')));
    each.filter(|glob| !glob.is_empty()).map(|glob| if glob.contains('[') { "*" } else { glob })
}

/// Codex's patch names its files in lines of their own.
fn patch(text: &str, absolute: &dyn Fn(&str) -> String) -> Result<Vec<(&'static str, Value)>, String> {
    let named = |heads: &[&str]| {
        let paths = text
            .lines()
            .filter_map(|line| heads.iter().find_map(|head| line.trim().strip_prefix("*** ")?.strip_prefix(head)));
        Vec::from_iter(paths.map(|path| absolute(path.trim())))
    };
    let (written, deleted) = (named(&["Add File:", "Update File:", "Move to:"]), named(&["Delete File:"]));
    // The one that may ask comes last, so that its approval is not spent on a patch that is then refused.
    let all = [("write", json!({ "paths": written, "input": text })), ("delete", json!({ "paths": deleted }))];
    let calls = Vec::from_iter(
        all.into_iter().zip([&written, &deleted]).filter(|(_, paths)| !paths.is_empty()).map(|(call, _)| call),
    );
    if calls.is_empty() { Err("the patch names no file".to_owned()) } else { Ok(calls) }
}

impl Editor {
    /// No objection. It is never "allow", which would skip the editor's own questions, except where silence is a failure.
    pub fn consent(self) -> Option<Value> {
        (self == Self::Cursor).then(|| json!({ "permission": "allow" }))
    }

    pub fn refusal(self, reason: &str) -> Value {
        match self {
            Self::Cursor => json!({ "permission": "deny", "user_message": reason, "agent_message": reason }),
            Self::Gemini => json!({ "decision": "deny", "reason": reason }),
            _ => {
                json!({ "hookSpecificOutput": { "hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason } })
            }
        }
    }

    /// Has the model see this in place of what the tool returned.
    pub fn replacement(self, output: &Value) -> Value {
        let shown = output.get("llmContent").unwrap_or(output);
        let text = || {
            format!(
                "The tool ran. callgate masked a part of its output:\n{}",
                shown.as_str().map_or_else(|| shown.to_string(), str::to_owned)
            )
        };
        match self {
            Self::Gemini => json!({ "decision": "deny", "reason": text() }),
            Self::Codex => json!({ "decision": "block", "reason": text() }),
            _ => json!({ "hookSpecificOutput": { "hookEventName": "PostToolUse", "updatedToolOutput": output } }),
        }
    }
}
