//! Secrets become keyed digests before they reach a trace: equal secrets stay equal, and none can be read back.

use std::ops::Range;

use serde_json::value::RawValue;

use super::secrets;
pub use super::secrets::{is_secret_name, named_secrets};
use crate::wire::json::{Edit, Json, Kind, Tape, quote, splice};

const MARK: &str = "[redacted:";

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
        splice(text, 0..text.len(), self.edits(text))
    }

    /// Puts digests in the place of the secrets that `text` shows by their form.
    pub fn edits(&self, text: &str) -> Vec<Edit> {
        secrets_in(text).map(|range| Edit::new(range.clone(), self.digest(&text[range]))).collect()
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

/// Those that are not digests already.
fn secrets_in(text: &str) -> impl Iterator<Item = Range<usize>> {
    let is_new =
        |secret: &Range<usize>| text.get(secret.clone()).is_some_and(|it| !it.is_empty() && !it.starts_with(MARK));
    secrets::find(text.as_bytes()).into_iter().filter(is_new)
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
            ("https://x-access-token:abc@host/repo", "https://x-access-token:#@host/repo"),
            ("?token=a&token=b&x=1 pwd=c", "?token=#&token=#&x=1 pwd=#"),
            ("token=Bearer PASSWORD=a@b", "token=# ##"),
            ("?token=x://u:a&b=c@host", "?token=##@host"),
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
