//! Finds the recipients in a mail header's worth of text. Any form that mail servers read in different ways is refused.

use url::Host;

const FORM: &str = "is not a list of plain mail addresses, such as `anna@example.com, Jan <jan@example.com>`";

/// Each address, in lower case.
pub(crate) fn addresses(text: &str) -> Result<Vec<String>, &'static str> {
    if text.contains(char::is_control) {
        return Err(FORM);
    }
    let mut in_quotes = false;
    let separator = |c: char| {
        in_quotes ^= c == '"';
        !in_quotes && matches!(c, ',' | ';')
    };
    text.split(separator).map(str::trim).filter(|part| !part.is_empty()).map(|part| address(part).ok_or(FORM)).collect()
}

fn address(mailbox: &str) -> Option<String> {
    let (name, address) = mailbox.strip_suffix('>').and_then(|rest| rest.split_once('<')).unwrap_or(("", mailbox));
    let (local, domain) = address.split_once('@')?;
    // `%` and `!` ask a relay to route the mail onward.
    let plain_local = !local.is_empty() && local.chars().all(|c| c.is_alphanumeric() || "._+-'=#&".contains(c));
    let plain_domain = domain.chars().all(|c| c.is_alphanumeric() || ".-".contains(c));
    let name = if name.trim().trim_matches(['"', '\'']) == address { "" } else { name };
    if name.contains(['@', '\\', ':', '>']) || !plain_local || !plain_domain {
        return None;
    }
    Some(format!("{}@{}", local.to_lowercase(), Host::parse(domain.trim_end_matches('.')).ok()?))
}

/// A pattern in the form that [`addresses`] gives.
pub(crate) fn pattern(text: &str) -> Result<String, String> {
    match text.split_once('@') {
        _ if text == "*" => Ok(text.to_owned()),
        Some((local, domain)) if !local.is_empty() => {
            let domain = Host::parse(domain).map_err(|error| error.to_string())?;
            Ok(format!("{}@{domain}", local.to_lowercase()))
        }
        _ => Err("write an address or a pattern, such as `anna@example.com` or `*@example.com`".to_owned()),
    }
}
