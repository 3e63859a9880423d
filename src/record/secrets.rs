//! What counts as a secret: by the name that it stands under, or by its form. Finding them takes time in step with the text.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use crate::wire::json::Json;

/// A name that ends in one of these holds a secret.
const SECRET_NAMES: &str = "password|passwd|pwd|passphrase|secret|token|api.?key|access.?key|secret.?key|private.?key|\
                            signing.?key|authorization|cookie|credentials?";
/// These tokens are places in a list, not credentials.
const PLACES: [&str; 6] = ["page", "next", "continuation", "cursor", "progress", "pagination"];

/// Secrets that show by their form. Where one has a group, only that is the secret.
const FORMS: [&str; 6] = [
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-[^-]+)*(?:-----END [A-Z ]*PRIVATE KEY-----)?",
    r"\b(?:AKIA|ASIA)[0-9A-Z]{16}\b",
    r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|sk-|[sr]k_live_|[sr]k_test_|AIza|hf_|npm_)[\w-]{16,}",
    r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
    r"\b(?:[Bb]earer|(?i:authorization): *\w+) +([\w.~+/=-]{8,})",
    // A password may hold `@`, so the last one before the path ends it. One with `/` is told from a port by its letters.
    r#"://[^\s/:@"']*:([^\s/"'?#]+|[0-9]*[^\s/@"'0-9][^\s@"']*)@"#,
];

/// A name and its secret. Of one without quotes it has only the first byte, since that may run on over many later names.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = r#""((?:[^"\\\n]|\\.)+)|\\+"([^"\\\n]+)|'([^'\n]+)"#;
    let bare = r#"(?P<bare>[^\s"'\\&,;{\[])"#;
    compile(&format!(r#"(?i:{SECRET_NAMES})\\*["']?[ \t]*(?:[:=]|%3[Dd])[ \t]*(?:{quoted}|{bare})"#))
});
static REST_OF_BARE: LazyLock<Regex> = LazyLock::new(|| compile(r#"^(?:[^\s"'\\]|\\[^\s"'\\nrt]|["'][\w])*"#));
static EACH_FORM: LazyLock<[Regex; FORMS.len()]> = LazyLock::new(|| FORMS.map(compile));
static ANY: LazyLock<Regex> = LazyLock::new(|| compile(&format!("{}|{}", FORMS.join("|"), SETTING.as_str())));
static NAME: LazyLock<Regex> = LazyLock::new(|| compile(&format!("(?i:{SECRET_NAMES})$")));

fn compile(pattern: &str) -> Regex {
    regex::bytes::RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is fixed")
}

/// Whether a field of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    NAME.is_match(name.as_bytes()) && !is_place(name.as_bytes())
}

fn is_place(name: &[u8]) -> bool {
    let letters: Vec<_> = name.iter().filter(|byte| byte.is_ascii_alphabetic()).map(u8::to_ascii_lowercase).collect();
    letters.strip_suffix(b"token").is_some_and(|rest| PLACES.iter().any(|place| rest.ends_with(place.as_bytes())))
}

/// The strings under secret names within `json`.
pub fn named_secrets(json: Json) -> Vec<String> {
    let members = json.containers().flat_map(Json::members).filter(|(key, _)| is_secret_name(&key.to_text()));
    members
        .flat_map(|(_, value)| value.strings())
        .map(|it| it.to_text().into_owned())
        .filter(|it| !it.is_empty())
        .collect()
}

/// A secret without quotes may hold `&`, `,` and `;`. They end it only where the text is a list of settings.
fn unquoted_length(secret: &[u8], name: &[u8], before_name: Option<&u8>) -> usize {
    static NEXT_SETTING: LazyLock<Regex> = LazyLock::new(|| compile(r"(?:[&,;]|%26)[\w.\[\]-]+(?:=|%3[Dd])|[&,;]+$"));
    let is_variable =
        !name.iter().any(u8::is_ascii_lowercase) && !matches!(before_name, Some(b'?' | b'&' | b';' | b','));
    NEXT_SETTING.find(secret).filter(|_| !is_variable).map_or(secret.len(), |next| next.start())
}

fn secret_of(found: &Captures) -> Range<usize> {
    found.iter().skip(1).flatten().next().unwrap_or(found.get_match()).range()
}

/// In order, and each from where the one before it ends.
fn apart(mut secrets: Vec<Range<usize>>) -> Vec<Range<usize>> {
    secrets.sort_by_key(|secret| secret.start);
    let mut covered = 0;
    for secret in &mut secrets {
        *secret = secret.start.max(covered)..secret.end.max(covered);
        covered = secret.end;
    }
    secrets
}

/// The secrets in free text, in order. Some may be empty.
pub fn find(text: &[u8]) -> Vec<Range<usize>> {
    // Nearly all text has none, and looking for groups costs more than looking for a match.
    if !ANY.is_match(text) {
        return Vec::new();
    }
    // Each form has a pass of its own. In one pattern, a near miss of one would be read again for each match of another.
    let forms = EACH_FORM.iter().flat_map(|form| form.captures_iter(text));
    let mut forms: Vec<_> = forms.map(|found| (found.get_match().range(), secret_of(&found))).collect();
    forms.sort_by_key(|(whole, _)| whole.start);
    let (mut forms, mut setting) = (forms.into_iter().peekable(), SETTING.captures(text));
    let (mut secrets, mut at, mut bare_ends) = (Vec::new(), 0, 0);
    loop {
        if setting.as_ref().is_some_and(|found| found.get_match().start() < at) {
            setting = SETTING.captures_at(text, at);
        }
        let starts = setting.as_ref().map_or(usize::MAX, |found| found.get_match().start());
        if let Some((whole, secret)) = forms.next_if(|(whole, _)| whole.start <= starts) {
            secrets.push(secret.start.max(at)..secret.end.max(at));
            // One that began within another match must not hide a name that follows that.
            at = if whole.start < at { at } else { whole.end };
            continue;
        }
        let Some(found) = &setting else { return apart(secrets) };
        let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
        let name_starts = starts - text[at..starts].iter().rev().take_while(is_in_name).count();
        let mut secret = secret_of(found);
        let name = &text[name_starts..secret.start];
        if found.name("bare").is_some() {
            if secret.end > bare_ends {
                bare_ends = secret.end + REST_OF_BARE.find(&text[secret.end..]).map_or(0, |rest| rest.end());
            }
            secret.end =
                secret.start + unquoted_length(&text[secret.start..bare_ends], name, text[..name_starts].last());
        }
        at = secret.end;
        secrets.extend((!is_place(name)).then_some(secret));
    }
}
