//! Secrets that their issuers made recognisable: tokens with a known prefix, and private keys.

use crate::bytes::{at, back, follows_escape, part, rest, run_end, run_start, starts_word};
use crate::found::{Found, Kind};

#[derive(Clone, Copy)]
enum Alphabet {
    Capitals,
    Hex,
    Alphanumeric,
    /// Also `-` and `_`.
    Url,
    /// Also `-`, `_` and `.`.
    Dotted,
    /// Also `-`, `_`, `+`, `/` and `=`.
    Base64,
    /// Also `/`.
    Path,
}

use Alphabet::{Alphanumeric, Base64, Capitals, Dotted, Hex, Path, Url};

impl Alphabet {
    fn has(self, byte: u8) -> bool {
        match self {
            Capitals => byte.is_ascii_uppercase() || byte.is_ascii_digit(),
            Hex => byte.is_ascii_hexdigit(),
            Alphanumeric => byte.is_ascii_alphanumeric(),
            Url => byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'),
            Dotted => Url.has(byte) || byte == b'.',
            Base64 => Url.has(byte) || matches!(byte, b'+' | b'/' | b'='),
            Path => byte.is_ascii_alphanumeric() || byte == b'/',
        }
    }
}

/// A detector's name, its prefixes, and the alphabet and least length of what follows.
type Format = (&'static str, &'static [&'static str], Alphabet, usize);

/// Where one prefix extends another, the longer comes first.
const FORMATS: &[Format] = &[
    ("1password-token", &["ops_eyJ"], Base64, 60),
    ("age-key", &["AGE-SECRET-KEY-1"], Capitals, 58),
    ("anthropic-key", &["sk-ant-"], Url, 20),
    ("atlassian-token", &["ATATT3"], Base64, 60),
    ("aws-access-key", &["AKIA", "ASIA", "ABIA", "ACCA"], Capitals, 16),
    ("brevo-key", &["xkeysib-"], Url, 64),
    ("databricks-token", &["dapi"], Hex, 32),
    ("digitalocean-token", &["dop_v1_", "doo_v1_", "dor_v1_"], Hex, 64),
    ("discord-webhook", &["discord.com/api/webhooks/"], Base64, 60),
    ("docker-token", &["dckr_pat_", "dckr_oat_"], Url, 24),
    ("doppler-token", &["dp.pt.", "dp.st.", "dp.sa."], Dotted, 40),
    ("figma-token", &["figd_"], Url, 36),
    ("fly-token", &["fo1_", "fm2_"], Base64, 40),
    ("github-token", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], Alphanumeric, 20),
    ("github-token", &["github_pat_"], Url, 30),
    ("gitlab-token", &["glpat-", "gldt-", "glrt-", "glptt-", "glcbt-"], Dotted, 20),
    ("google-api-key", &["AIza"], Url, 30),
    ("google-client-secret", &["GOCSPX-"], Url, 24),
    ("google-oauth-token", &["ya29."], Dotted, 30),
    ("grafana-token", &["glsa_", "glc_"], Base64, 32),
    ("groq-key", &["gsk_"], Alphanumeric, 48),
    ("huggingface-token", &["hf_"], Alphanumeric, 30),
    ("jwt", &["eyJ"], Dotted, 30),
    ("linear-key", &["lin_api_"], Alphanumeric, 36),
    ("mailgun-key", &["key-"], Hex, 32),
    ("netlify-token", &["nfp_"], Alphanumeric, 36),
    ("new-relic-key", &["NRAK-"], Capitals, 27),
    ("notion-token", &["ntn_"], Alphanumeric, 40),
    ("npm-token", &["npm_"], Alphanumeric, 32),
    ("openrouter-key", &["sk-or-v1-"], Hex, 48),
    ("openai-key", &["sk-proj-", "sk-svcacct-", "sk-admin-"], Url, 20),
    ("openai-key", &["sk-"], Alphanumeric, 20),
    ("perplexity-key", &["pplx-"], Alphanumeric, 40),
    ("planetscale-token", &["pscale_tkn_", "pscale_pw_"], Url, 32),
    ("postman-key", &["PMAK-"], Url, 50),
    ("pulumi-token", &["pul-"], Hex, 40),
    ("pypi-token", &["pypi-AgE"], Url, 40),
    ("replicate-token", &["r8_"], Alphanumeric, 36),
    ("rubygems-key", &["rubygems_"], Hex, 48),
    ("sendgrid-key", &["SG."], Dotted, 50),
    ("sentry-token", &["sntrys_", "sntryu_"], Base64, 40),
    ("shopify-token", &["shpat_", "shpca_", "shppa_", "shpss_"], Hex, 32),
    ("slack-token", &["xoxb-", "xoxp-", "xoxa-", "xoxr-", "xoxs-", "xoxe-", "xapp-"], Url, 16),
    ("slack-webhook", &["hooks.slack.com/services/"], Path, 30),
    ("square-token", &["sq0atp-", "sq0csp-"], Url, 22),
    ("stripe-key", &["sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"], Alphanumeric, 16),
    ("supabase-token", &["sbp_", "sb_secret_"], Url, 30),
    ("tailscale-key", &["tskey-"], Url, 24),
    ("twilio-key", &["SK"], Hex, 32),
    ("vault-token", &["hvs.", "hvb."], Url, 24),
    ("xai-key", &["xai-"], Alphanumeric, 60),
];

/// For each byte, the formats with a prefix that has it in the first place, and in the second.
#[expect(clippy::indexing_slicing, reason = "evaluated by the compiler")]
static INITIALS: [[u64; 2]; 128] = {
    let mut table = [[0; 2]; 128];
    let mut format = 0;
    while format < FORMATS.len() {
        let mut prefix = 0;
        while prefix < FORMATS[format].1.len() {
            let bytes = FORMATS[format].1[prefix].as_bytes();
            table[bytes[0] as usize][0] |= 1 << format;
            table[bytes[1] as usize][1] |= 1 << format;
            prefix += 1;
        }
        format += 1;
    }
    table
};

/// Reports the tokens in the unbroken run of ASCII that begins at `start`, and returns where it stopped.
pub fn find_all(text: &str, start: usize, mut report: impl FnMut(Found)) -> usize {
    let in_run = |index| (b'-'..0x80).contains(&at(text, index));
    // What a failed match has read is not read again, so that a run of prefixes takes linear time.
    let mut read = [0; 7];
    let mut index = start;
    while in_run(index) {
        index += usize::from(follows_escape(text, index + 1));
        if let Some(found) = token(text, index, &mut read) {
            index = found.span.end;
            report(found);
        }
        index = run_end(text, index, |byte| byte.is_ascii_alphanumeric());
        index += usize::from(in_run(index));
    }
    index
}

fn token(text: &str, start: usize, read: &mut [usize; 7]) -> Option<Found> {
    let [first, _] = INITIALS.get(usize::from(at(text, start)))?;
    let [_, second] = INITIALS.get(usize::from(at(text, start + 1)))?;
    let mut formats = first & second;
    while let Some((name, prefixes, alphabet, least)) = FORMATS.get(formats.trailing_zeros() as usize) {
        formats &= formats - 1;
        let Some(prefix) = prefixes.iter().find(|prefix| rest(text, start).starts_with(**prefix)) else { continue };
        let body = start + prefix.len();
        let read = read.get_mut(*alphabet as usize)?;
        if body < *read {
            continue;
        }
        *read = run_end(text, body, |byte| alphabet.has(byte));
        let value = part(text, body..*read).trim_end_matches('.');
        let shaped = match *name {
            "jwt" => value.split('.').count() >= 3,
            "aws-access-key" | "twilio-key" | "mailgun-key" => value.len() == *least && !in_base64(text, start, *read),
            _ => true,
        };
        if shaped
            && value.len() >= *least
            && starts_word(text, start)
            && !at(text, *read).is_ascii_alphanumeric()
            && !is_words(value)
        {
            return Some(Found::new(start..body + value.len(), Kind::Secret(name)));
        }
    }
    None
}

fn in_base64(text: &str, start: usize, end: usize) -> bool {
    back(text, start, 1) == b'+' || at(text, end) == b'+'
}

/// A description such as `xoxb-your-token-goes-here`, in place of a token.
fn is_words(body: &str) -> bool {
    body.contains(['-', '_']) && body.bytes().all(|byte| byte.is_ascii_lowercase() || matches!(byte, b'-' | b'_'))
}

/// The private key whose armour begins at `start`, to its last line or to where it was cut off.
pub fn private_key(text: &str, start: usize) -> Option<Found> {
    let title = start + rest(text, start).strip_prefix("-----BEGIN ").map(|_| "-----BEGIN ".len())?;
    let dashes = run_end(text, title, |byte| Capitals.has(byte) || byte == b' ');
    if !part(text, title..dashes).contains("PRIVATE KEY") || !rest(text, dashes).starts_with("-----") {
        return None;
    }
    let body = dashes + "-----".len();
    let (mut index, mut end) = (body, body);
    // Code that only names the armour has no run of Base64 after it.
    while !rest(text, index).starts_with("-----") && index < text.len() && index - end < 200 {
        let word = run_end(text, index, |byte| Base64.has(byte) && !matches!(byte, b'-' | b'_'));
        let on_own_line = || matches!(back(text, run_start(text, index, 40, |byte| byte == b' '), 1), b'\n');
        if word - index >= 16
            && (end > body || part(text, index..word).len() >= 40 || on_own_line() || index - body < 4)
        {
            end = word;
        }
        index = word.max(index + 1);
    }
    if rest(text, index).starts_with("-----END ") {
        let between = part(text, body..index);
        let only_key = !between.contains(['"', '\'', '(', '`']) && between.contains(char::is_alphanumeric);
        if end > body || only_key {
            let title = run_end(text, index + "-----END ".len(), |byte| Capitals.has(byte) || byte == b' ');
            end = run_end(text, title, |byte| byte == b'-').min(title + "-----".len());
        }
    }
    (end > body).then(|| Found::new(start..end, Kind::Plain("private-key")))
}
