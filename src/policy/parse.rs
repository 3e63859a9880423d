//! TOML to [`File`], going on past each mistake.

use std::ops::Range;

use miette::Severity;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::file::File;
use super::places::{At, Places};
use super::problems::{Problems, suggest};
use super::vocabulary::RuleKey;

const VERSIONS: [&str; 2] = ["1", "2"];
/// The keys that every rule has, whatever it does.
const COMMON_KEYS: [&str; 4] = ["tool", "resource", "server", "when"];
/// Each mistake costs another pass, and a file with this many is not a policy.
const MOST_MISTAKES: usize = 100;

pub fn parse<'a>(text: &'a str, keys: &[RuleKey], problems: &mut Problems) -> Option<(File, Places<'a>)> {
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
        let (span, cause) = match read(&places.root, keys) {
            Ok(file) => return Some((file, places)),
            Err(mistake) => mistake,
        };
        let (message, help) = reword(&cause);
        problems.add(Severity::Error, span.clone(), &message, &help);
        places.mended.push(take_out(places.root.get_mut(), &span, &At::default())?);
    }
    None
}

/// The file, or else the place and the cause of its first mistake.
fn read(root: &Spanned<DeValue>, keys: &[RuleKey]) -> Result<File, (Range<usize>, String)> {
    let mistake = |error: toml::de::Error| (error.span().unwrap_or(0..0), error.message().to_owned());
    let file = File::deserialize(ValueDeserializer::from(root.clone())).map_err(mistake)?;
    let rules = root.get_ref().get("rules").and_then(|rules| rules.get_ref().as_table());
    let tables = rules.into_iter().flatten().filter_map(|(_, rule)| rule.get_ref().as_table());
    for (name, value) in tables.flatten().filter(|(name, _)| !COMMON_KEYS.contains(&&**name.get_ref())) {
        let Some(key) = keys.iter().find(|key| key.name == name.get_ref()) else {
            let known: Vec<_> = COMMON_KEYS.into_iter().chain(keys.iter().map(|key| key.name)).collect();
            return Err((
                name.span(),
                format!("unknown field `{}`, expected `{}`", name.get_ref(), known.join("`, `")),
            ));
        };
        (key.validate)(value.clone().into()).map_err(mistake)?;
    }
    Ok(file)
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
