//! Where each editor keeps its MCP servers and its hooks.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

callgate_policy::words! {
    Editor { Claude = "claude", Cursor = "cursor", Codex = "codex", Gemini = "gemini", VsCode = "vscode", ClaudeDesktop = "claude-desktop" }
}

pub struct Folders {
    pub project: PathBuf,
    pub home: PathBuf,
    /// Where this system's desktop programs keep their settings.
    pub programs: PathBuf,
}

/// A file that may list servers.
pub struct Place {
    pub editor: Option<Editor>,
    pub file: PathBuf,
}

/// A hook may wait for a person, and ends itself well before this.
const HOOK_SECONDS: u64 = 90;

impl Folders {
    pub fn places(&self) -> Vec<Place> {
        let Self { project, home, programs } = self;
        let all = [
            (Editor::Claude, project.join(".mcp.json")),
            (Editor::Claude, home.join(".claude.json")),
            (Editor::ClaudeDesktop, programs.join("Claude/claude_desktop_config.json")),
            (Editor::Cursor, project.join(".cursor/mcp.json")),
            (Editor::Cursor, home.join(".cursor/mcp.json")),
            (Editor::VsCode, project.join(".vscode/mcp.json")),
            (Editor::VsCode, programs.join("Code/User/mcp.json")),
            (Editor::VsCode, home.join(".copilot/mcp-config.json")),
            (Editor::Codex, project.join(".codex/config.toml")),
            (Editor::Codex, home.join(".codex/config.toml")),
            (Editor::Gemini, project.join(".gemini/settings.json")),
            (Editor::Gemini, home.join(".gemini/settings.json")),
        ];
        all.into_iter().map(|(editor, file)| Place { editor: Some(editor), file }).collect()
    }
}

impl Editor {
    pub fn title(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::Cursor => "Cursor",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
            Self::VsCode => "VS Code",
            Self::ClaudeDesktop => "Claude Desktop",
        }
    }

    /// In the project, since the bundle grants no other.
    pub fn hook_file(self, project: &Path) -> Option<PathBuf> {
        Some(project.join(match self {
            Self::Claude => ".claude/settings.local.json",
            Self::Cursor => ".cursor/hooks.json",
            Self::Codex => ".codex/hooks.json",
            Self::Gemini => ".gemini/settings.json",
            Self::VsCode | Self::ClaudeDesktop => return None,
        }))
    }

    /// Each event, with the entry that runs callgate for it.
    pub fn hooks(self, program: &str, manifest: &str) -> Vec<(&'static str, Value)> {
        let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        // Every client takes status 2 for a refusal, and some take a missing or killed program for consent.
        let command = format!("{} hook {self} --config {} || exit 2", quoted(program), quoted(manifest));
        let (events, hook): (&[_], _) = match self {
            Self::Cursor => {
                return vec![(
                    "preToolUse",
                    json!({ "command": command, "timeout": HOOK_SECONDS, "failClosed": true }),
                )];
            }
            Self::Claude => (
                &["PreToolUse", "PostToolUse"],
                json!({ "type": "command", "command": command, "timeout": HOOK_SECONDS, "onFailure": "block" }),
            ),
            Self::Codex => (
                &["PreToolUse", "PostToolUse"],
                json!({ "type": "command", "command": command, "timeout": HOOK_SECONDS }),
            ),
            Self::Gemini => (
                &["BeforeTool", "AfterTool"],
                json!({ "type": "command", "command": command, "timeout": HOOK_SECONDS * 1000 }),
            ),
            Self::VsCode | Self::ClaudeDesktop => return Vec::new(),
        };
        events.iter().map(|event| (*event, json!({ "matcher": ".*", "hooks": [hook] }))).collect()
    }

    /// What stays outside callgate with this editor.
    pub fn uncovered(self) -> &'static str {
        match self {
            Self::Claude => "files that you attach to a prompt, and the output of a command that fails",
            Self::Cursor => "what its own tools return is not masked; Tab and indexing read files without a hook",
            Self::Codex => "its hosted web search; the hook runs only once you have trusted it in Codex",
            Self::Gemini => "files that you attach to a prompt; the hook runs only in a folder that you have trusted",
            Self::VsCode => "all of its built-in tools, such as its terminal and its file edits",
            Self::ClaudeDesktop => "its extensions and connectors",
        }
    }
}
