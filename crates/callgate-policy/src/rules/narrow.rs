//! Leaves out the rules that plainly concern other tools, without the cost of Cedar's parser.

use crate::Source;

/// Only for rules that have loaded before. One that asks stays, since the risk score reads it, and so do all line numbers.
pub(crate) fn without_rules_for(source: &Source, is_foreign: &dyn Fn(&str) -> bool) -> Source {
    let narrow = |text: &str| {
        let kept = statements(text).map(|(written, code)| {
            let scope =
                code.split_once("(principal,action==Action::\"").filter(|(head, _)| !head.contains(['{', '\0']));
            let id = scope.and_then(|(_, rest)| rest.split_once('"')).map(|(id, _)| id);
            if id.is_some_and(is_foreign) && !code.contains("@approval") {
                "\n".repeat(written.matches('\n').count())
            } else {
                written.to_owned()
            }
        });
        kept.collect()
    };
    Source {
        rules: source.rules.iter().map(|(name, text)| (name.clone(), narrow(text))).collect(),
        ..Source::default()
    }
}

/// Each statement as written, and without its comments and the spaces between its tokens. An escape becomes a NUL.
fn statements(mut text: &str) -> impl Iterator<Item = (&str, String)> {
    std::iter::from_fn(move || {
        let (mut code, mut chars, mut in_string, mut end) =
            (String::new(), text.char_indices().peekable(), false, text.len());
        while let Some((at, c)) = chars.next() {
            match c {
                '\\' if in_string => code.extend(chars.next().map(|_| '\0')),
                '/' if !in_string => while chars.next_if(|(_, c)| !matches!(c, '\n' | '\r')).is_some() {},
                ';' if !in_string => {
                    end = at + 1;
                    break;
                }
                _ => {
                    in_string ^= c == '"';
                    code.extend((in_string || !c.is_whitespace()).then_some(c));
                }
            }
        }
        let written;
        (written, text) = text.split_at_checked(end).filter(|(written, _)| !written.is_empty())?;
        Some((written, code))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rule_whose_own_scope_names_another_tool_is_left_out() {
        let other = r#"forbid (principal, action == Action::"app.x", resource)"#;
        let kept = [
            format!("// {other};\nforbid (principal, action, resource);"),
            format!("@approval {other};"),
            format!("@reason({:?}) forbid (principal, action, resource);", format!("; {other};")),
            other.replace("app.", "editor.") + ";",
        ];
        let narrow = |text: String| {
            let source = Source { rules: [("r".to_owned(), text)].into(), ..Source::default() };
            without_rules_for(&source, &|id| id == "app.x").rules.into_values().collect::<String>()
        };
        for rule in kept {
            assert_eq!(narrow(format!("@id(\"a;\")\n{other};{rule}")), format!("\n{rule}"));
        }
    }
}
