//! TOML to [`File`], going on past each mistake, and back from a key to its place in the text.

use std::ops::Range;

use miette::Severity;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::file::File;
use super::problems::{Problems, suggest};

const VERSIONS: [&str; 2] = ["1", "2"];
/// Each mistake costs another pass, and a file with this many is not a policy.
const MOST_MISTAKES: usize = 100;

/// The keys and indexes that lead to a value.
#[derive(Clone, Default, PartialEq)]
pub struct At(Vec<String>);

impl At {
    pub fn key(&self, key: impl ToString) -> Self {
        Self([&self.0[..], &[key.to_string()]].concat())
    }
}

impl std::fmt::Display for At {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let keys: Vec<_> = self.0.iter().map(String::as_str).filter(|key| key.parse::<usize>().is_err()).collect();
        if keys.is_empty() { f.write_str("the policy") } else { write!(f, "`{}`", keys.join(".")) }
    }
}

pub struct Places<'a> {
    root: Spanned<DeValue<'a>>,
    /// Tables and arrays that lost an entry to a mistake.
    mended: Vec<At>,
}

impl Places<'_> {
    /// Where a value stands or, if it is absent, the nearest table above it.
    pub fn span(&self, at: &At) -> Range<usize> {
        let steps = at.0.iter().scan(&self.root, |value, key| {
            *value = value.get_ref().get(key.as_str()).or_else(|| value.get_ref().get(key.parse::<usize>().ok()?))?;
            Some(value.span())
        });
        steps.last().unwrap_or(0..0)
    }

    /// Whether what this table lacks may be an entry that is already reported as wrong.
    pub fn was_mended(&self, at: &At) -> bool {
        self.mended.contains(at)
    }

    pub fn hash(&self) -> String {
        let mut content =
            serde_json::Value::deserialize(ValueDeserializer::from(self.root.clone())).unwrap_or_default();
        if let Some(sections) = content.as_object_mut() {
            sections.retain(|name, _| !["tasks", "examples", "analysis"].contains(&name.as_str()));
        }
        blake3::hash(content.to_string().as_bytes()).to_hex()[..16].to_owned()
    }
}

pub fn parse<'a>(text: &'a str, problems: &mut Problems) -> Option<(File, Places<'a>)> {
    let (table, errors) = DeTable::parse_recoverable(text);
    for error in errors.iter().take(MOST_MISTAKES) {
        let span = error.span().unwrap_or(0..0);
        let near = &text[text.floor_char_boundary(span.start.saturating_sub(1))..text.ceil_char_boundary(span.end + 1)];
        let help = if error.message().contains("escape") {
            "write a pattern or a Windows path in single quotes, where a backslash is itself"
        } else if near.contains(|it: char| it.is_whitespace() && !it.is_ascii()) {
            "this has a no-break or another special space, as text copied from a page may; type a plain one"
        } else if near.contains(['“', '”', '‘', '’']) {
            "TOML's quotes are the straight ones"
        } else {
            "this is not valid TOML; keys and names are checked once it is"
        };
        problems.add(Severity::Error, span, error.message(), help);
    }
    if !errors.is_empty() {
        return None;
    }
    let root = Spanned::new(0..0, DeValue::Table(table.into_inner()));
    if let Some(version) = root.get_ref().get("version")
        && let Some(number) = version.get_ref().as_integer().filter(|number| !VERSIONS.contains(&number.as_str()))
    {
        let help = format!("this tooltap reads versions {}", VERSIONS.join(" and "));
        problems.add(Severity::Error, version.span(), &format!("unknown policy version {}", number.as_str()), &help);
        return None;
    }
    // serde stops at the first mistake, so each is taken out of the tree and the rest is read again.
    let mut places = Places { root, mended: Vec::new() };
    for _ in 0..MOST_MISTAKES {
        let error = match File::deserialize(ValueDeserializer::from(places.root.clone())) {
            Ok(file) => return Some((file, places)),
            Err(error) => error,
        };
        let span = error.span().unwrap_or(0..0);
        let (message, help) = reword(error.message());
        problems.add(Severity::Error, span.clone(), &message, &help);
        places.mended.push(take_out(places.root.get_mut(), &span, &At::default())?);
    }
    None
}

fn reword(message: &str) -> (String, String) {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, "something else"));
    let quoted = |text| str::split(text, '`').skip(1).step_by(2);
    if found.starts_with("unknown ")
        && let Some(help) = quoted(found).next().and_then(|name| suggest(name, quoted(expected)))
    {
        return (found.replace("unknown field", "unknown key").replace("unknown variant", "unknown choice"), help);
    }
    let expected = match expected {
        "a sequence" => "a list, in square brackets",
        "a string" => "a string, in quotes",
        "a boolean" => "true or false",
        "a map" => "a table",
        "f64" => "a number",
        "u32" | "u64" | "usize" => "a whole number, 0 or more",
        _ if message.starts_with("wanted ") => return ("invalid type".into(), "write a string, in quotes".into()),
        other => other,
    };
    (found.replace("type: sequence", "type: list").replace("type: map", "type: table"), format!("write {expected}"))
}

/// Removes the entry whose key or value stands at `span`, and says from where.
fn take_out(value: &mut DeValue, span: &Range<usize>, at: &At) -> Option<At> {
    match value {
        DeValue::Table(table) => {
            let deeper =
                table.iter_mut().find_map(|(key, value)| take_out(value.get_mut(), span, &at.key(key.get_ref())));
            deeper.or_else(|| {
                let key = table.iter().find(|(key, value)| key.span() == *span || value.span() == *span)?.0.clone();
                table.remove(&key).map(|_| at.clone())
            })
        }
        DeValue::Array(array) => {
            let deeper =
                array.iter_mut().enumerate().find_map(|(index, item)| take_out(item.get_mut(), span, &at.key(index)));
            deeper.or_else(|| {
                let before = array.len();
                *array = array.iter().filter(|item| item.span() != *span).cloned().collect();
                (array.len() < before).then(|| at.clone())
            })
        }
        _ => None,
    }
}
