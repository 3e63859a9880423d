//! Secrets become keyed digests before they reach a trace: equal secrets stay equal, and none can be read back.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::value::RawValue;

use crate::wire::json::{Edit, Json, Kind, Tape, quote, splice};

const MARK: &str = "[redacted:";

/// A name that ends in one of these holds a secret.
const SECRET_NAMES: &str = "password|passwd|pwd|passphrase|secret|token|api.?key|access.?key|secret.?key|private.?key|\
                            signing.?key|authorization|cookie|credentials?";
/// These tokens are places in a list, not credentials.
const PLACES: [&str; 6] = ["page", "next", "continuation", "cursor", "progress", "pagination"];

/// Secrets in free text. Where an alternative has a group, only that is the secret.
static IN_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = r#""((?:[^"\\\n]|\\.)+)|\\+"([^"\\\n]+)|'([^'\n]+)"#;
    let bare = r#"(?P<bare>[^\s"'\\&,;{\[](?:[^\s"'\\]|\\[^\s"'\\nrt]|["'][\w])*)"#;
    let alternatives = [
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-[^-]+)*(?:-----END [A-Z ]*PRIVATE KEY-----)?",
        r"\b(?:AKIA|ASIA)[0-9A-Z]{16}\b",
        r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|sk-|[sr]k_live_|[sr]k_test_|AIza|hf_|npm_)[\w-]{16,}",
        r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
        r"\b(?:[Bb]earer|(?i:authorization): *\w+) +([\w.~+/=-]{8,})",
        // A password may hold `@`, so the last one before the path ends it. One with `/` is told from a port by its letters.
        r#"://[^\s/:@"']*:([^\s/"'?#]+|[0-9]*[^\s/@"'0-9][^\s@"']*)@"#,
        &format!(r#"(?i:{SECRET_NAMES})\\*["']?[ \t]*(?:[:=]|%3[Dd])[ \t]*(?:{quoted}|{bare})"#),
    ];
    Regex::new(&format!("(?-u){}", alternatives.join("|"))).expect("the pattern is fixed")
});

static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("(?i-u)(?:{SECRET_NAMES})$")).expect("the pattern is fixed"));

/// Whether a field of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    NAME.is_match(name.as_bytes()) && !is_place(name.as_bytes())
}

fn is_place(name: &[u8]) -> bool {
    let letters: Vec<_> = name.iter().filter(|byte| byte.is_ascii_alphabetic()).map(u8::to_ascii_lowercase).collect();
    letters.strip_suffix(b"token").is_some_and(|rest| PLACES.iter().any(|place| rest.ends_with(place.as_bytes())))
}

/// Whether `text` holds a digest in place of a secret.
pub fn is_redacted(text: &str) -> bool {
    text.contains(MARK)
}

/// The parts of a text that lie between its digests.
pub fn around_secrets(text: &str) -> impl Iterator<Item = &str> {
    text.split(MARK)
        .enumerate()
        .map(|(index, part)| if index == 0 { part } else { part.split_once(']').map_or("", |(_, rest)| rest) })
}

#[derive(Clone, PartialEq, Eq)]
pub struct Redactor {
    key: [u8; 32],
    minting: [u8; 32],
    /// Tells a reader which key made a digest.
    id: String,
}

impl Redactor {
    pub fn new(secret: &[u8]) -> Self {
        let key = blake3::derive_key("tooltap trace redaction, version 1", secret);
        let minting = blake3::derive_key("tooltap minting, version 1", &key);
        Self { key, minting, id: blake3::hash(&key).to_hex()[..6].to_owned() }
    }

    /// Redacts as before, and mints as `other` does.
    pub fn minting_as(self, other: &Self) -> Self {
        Self { minting: other.minting, ..self }
    }

    /// Whether this key made the digests in `text`.
    pub fn made(&self, text: &str) -> bool {
        text.split(MARK).skip(1).all(|digest| digest.starts_with(&self.id))
    }

    pub fn digest(&self, secret: &str) -> String {
        format!("{MARK}{}:{}]", self.id, &blake3::keyed_hash(&self.key, secret.as_bytes()).to_hex()[..20])
    }

    /// Hexadecimal digits that follow from `parts`, and that nobody can work out without the key.
    pub fn mint(&self, parts: &[&str]) -> String {
        let mut hasher = blake3::Hasher::new_keyed(&self.minting);
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
        }
        hasher.finalize().to_hex().to_string()
    }

    pub fn text(&self, text: &str) -> String {
        let edits = secrets_in(text).map(|range| Edit::new(range.clone(), self.digest(&text[range])));
        splice(text, 0..text.len(), edits.collect())
    }

    /// `text` without the secrets that it shows by its form, or any of `known`.
    pub fn text_without(&self, text: &str, known: &[String]) -> String {
        let quoted = known
            .iter()
            .flat_map(|secret| [secret.clone(), crate::wire::json::escape(secret)].map(|form| (form, secret)));
        let mut edits: Vec<_> =
            secrets_in(text).map(|range| Edit::new(range.clone(), self.digest(&text[range]))).collect();
        for (form, secret) in quoted {
            edits.extend(text.match_indices(&form).map(|(at, _)| Edit::new(at..at + form.len(), self.digest(secret))));
        }
        splice(text, 0..text.len(), edits)
    }

    /// The value on one line, without its secrets and otherwise as it is spelled. `secret` says that all of it is one.
    pub fn json(&self, json: Json, secret: bool) -> Box<RawValue> {
        let mut edits = Vec::new();
        self.visit(json, secret, 3, &mut edits);
        let spelled = match edits.is_empty() {
            true => json.compact().into_owned(),
            false => crate::wire::json::Doc::parse(json.edited(edits))
                .map(|doc| doc.root().compact().into_owned())
                .unwrap_or_default(),
        };
        RawValue::from_string(spelled).unwrap_or_default()
    }

    /// `levels` of JSON within strings are read as JSON.
    fn visit(&self, json: Json, secret: bool, levels: usize, edits: &mut Vec<Edit>) {
        match json.kind() {
            Kind::Object => json
                .members()
                .for_each(|(key, value)| self.visit(value, secret || is_secret_name(&key.to_text()), levels, edits)),
            Kind::Array => json.items().for_each(|item| self.visit(item, secret, levels, edits)),
            Kind::String | Kind::Number if secret && json.raw() != "\"\"" => {
                edits.push(json.replace(quote(&self.digest(&json.to_text()))));
            }
            Kind::String => {
                let text = json.to_text();
                // JSON within a string has its secrets under names, as any other has.
                let (tape, mut found) = (Tape::leading(if levels > 0 { &text } else { "" }), Vec::new());
                tape.roots(&text).for_each(|root| self.visit(root, false, levels - 1, &mut found));
                let json_ends = tape.roots(&text).last().map_or(0, |root| root.span().end);
                let rest = secrets_in(&text[json_ends..]).map(|range| json_ends + range.start..json_ends + range.end);
                found.extend(rest.map(|range| Edit::new(range.clone(), self.digest(&text[range]))));
                edits.extend(json.lift(found));
            }
            _ => {}
        }
    }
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
    static NEXT_SETTING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(?:[&,;]|%26)[\w.\[\]-]+(?:=|%3[Dd])|[&,;]+$").expect("the pattern is fixed")
    });
    let is_variable =
        !name.iter().any(u8::is_ascii_lowercase) && !matches!(before_name, Some(b'?' | b'&' | b';' | b','));
    NEXT_SETTING.find(secret).filter(|_| !is_variable).map_or(secret.len(), |next| next.start())
}

fn secrets_in(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    // Nearly all text has none, and looking for groups costs more than looking for a match.
    let has_any = IN_TEXT.is_match(bytes);
    let found = std::iter::from_fn(move || {
        let found = has_any.then(|| IN_TEXT.captures_at(bytes, at))??;
        let whole = found.get_match();
        let mut secret = found.iter().skip(1).flatten().next().unwrap_or(whole).range();
        let name_starts = whole.start() - bytes[at..whole.start()].iter().rev().take_while(is_in_name).count();
        let name = &bytes[name_starts..secret.start];
        at = whole.end();
        if let Some(bare) = found.name("bare") {
            secret.end = secret.start + unquoted_length(bare.as_bytes(), name, bytes[..name_starts].last());
            at = secret.end;
        }
        Some((!is_place(name)).then_some(secret))
    });
    found.flatten().filter(|secret| text.get(secret.clone()).is_some_and(|it| !it.is_empty() && !it.starts_with(MARK)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::json::Doc;

    fn redacted(text: &str) -> String {
        let digests = regex::Regex::new(r"\[redacted:\w+:\w+\]").unwrap();
        let raw = Redactor::new(b"key").json(Doc::parse(text).unwrap().root(), false);
        digests.replace_all(raw.get(), "#").into_owned()
    }

    #[test]
    fn secrets_go_by_name_and_the_rest_keeps_its_spelling() {
        assert_eq!(
            redacted(
                r#"{"apiKey": "a", "db": {"PASSWORD": 1234}, "credentials": {"a": ["b"]}, "n": 1.10, "max_tokens": 9}"#
            ),
            r##"{"apiKey":"#","db":{"PASSWORD":"#"},"credentials":{"a":["#"]},"n":1.10,"max_tokens":9}"##
        );
    }

    #[test]
    fn secrets_go_by_form() {
        for (text, expected) in [
            (r"A=1\nAWS_SECRET_ACCESS_KEY=abc/é\nB=2", r"A=1\nAWS_SECRET_ACCESS_KEY=#\nB=2"),
            (r#"{\"password\": \"two words\"}"#, r##"{\"password\": \"#\"}"##),
            ("postgres://app:hunter2@db/x", "postgres://app:#@db/x"),
            ("postgres://u:p@X@db/x?to=a@b", "postgres://u:#@db/x?to=a@b"),
            ("redis://:p/X@db https://host:8080/a@b", "redis://:#@db https://host:8080/a@b"),
            ("?page=2&token=X&n=1&api_key=Y", "?page=2&token=#&n=1&api_key=#"),
            ("next=/x%3Fpage%3D2%26token%3DX%26n%3D1", "next=/x%3Fpage%3D2%26token%3D#%26n%3D1"),
            (r"PASSWORD=ab&X=y;z\npassword=a,b{c'd Pwd=x;Server=s", r"PASSWORD=#\npassword=# Pwd=#;Server=s"),
            (
                r#"{\"page\": 1, \"token\": \"X\", \"credentials\": {\"a\": \"b\\\"c\"}}"#,
                r##"{\"page\": 1, \"token\": \"#\", \"credentials\": {\"a\": \"#\"}}"##,
            ),
            (r#"see {\"page\": 1, \"token\": \"X\\\"Y\"}"#, r##"see {\"page\": 1, \"token\": \"#\"}"##),
            ("Authorization: Basic dXNlcjpwYXNz", "Authorization: Basic #"),
            ("use ghp_0123456789abcdefghij here", "use # here"),
            (r"-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\nrest", r"#\nrest"),
        ] {
            assert_eq!(redacted(&format!("\"{text}\"")), format!("\"{expected}\""));
        }
    }

    #[test]
    fn a_place_in_a_list_is_no_secret() {
        let text = r#"{"nextPageToken":"a","url":"/x?page_token=b","note":"the task-0123456789abcdefgh is a token"}"#;
        assert_eq!(redacted(text), text);
    }

    #[test]
    fn digests_are_equal_under_one_key_only() {
        let (one, other) = (Redactor::new(b"one"), Redactor::new(b"other"));
        assert_eq!(one.text("password=x"), format!("password={}", one.digest("x")));
        assert_ne!(one.digest("x"), other.digest("x"));
        assert!(one.made(&one.digest("x")) && !other.made(&one.digest("x")));
    }
}
