//! The subset of RFC 9535 (JSONPath) that policies use: names, indexes, wildcards and descendants, over spans.

use std::str::FromStr;

use super::json::{Doc, Edit, Json};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Name(String),
    /// Counts from the end when negative.
    Index(i64),
    Wildcard,
}

#[derive(Clone, Debug)]
struct Segment {
    descend: bool,
    selector: Selector,
}

#[derive(Clone, Debug)]
pub struct Path {
    segments: Vec<Segment>,
    text: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("a path starts with `$`")]
    NoRoot,
    #[error("{0} are not supported")]
    Unsupported(&'static str),
    #[error("cannot read the path at `{0}`")]
    Syntax(String),
}

impl FromStr for Path {
    type Err = PathError;

    fn from_str(text: &str) -> Result<Self, PathError> {
        let mut rest = text.strip_prefix('$').ok_or(PathError::NoRoot)?.trim_start();
        let mut segments = Vec::new();
        while !rest.is_empty() {
            let syntax = || PathError::Syntax(rest.to_owned());
            let descend = rest.starts_with("..");
            let bracket = if descend { rest.strip_prefix("..[") } else { rest.strip_prefix('[') };
            let (selector, after) = match (bracket, rest.strip_prefix(if descend { ".." } else { "." })) {
                (Some(inside), _) => bracketed(inside.trim_start())?,
                (None, Some(name)) => shorthand(name),
                (None, None) => None,
            }
            .ok_or_else(syntax)?;
            segments.push(Segment { descend, selector });
            rest = after.trim_start();
        }
        Ok(Self { segments, text: text.into() })
    }
}

fn shorthand(text: &str) -> Option<(Selector, &str)> {
    if let Some(rest) = text.strip_prefix('*') {
        return Some((Selector::Wildcard, rest));
    }
    let end = text.find(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    (end > 0 && !text.as_bytes()[0].is_ascii_digit()).then(|| (Selector::Name(text[..end].to_owned()), &text[end..]))
}

fn bracketed(text: &str) -> Result<Option<(Selector, &str)>, PathError> {
    let found = match text.chars().next() {
        Some('?') => return Err(PathError::Unsupported("filters")),
        Some(':') => return Err(PathError::Unsupported("slices")),
        Some('*') => Some((Selector::Wildcard, &text[1..])),
        Some(quote @ ('\'' | '"')) => quoted(&text[1..], quote),
        _ => {
            let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '-').unwrap_or(0));
            digits.parse().ok().filter(|index: &i64| index.to_string() == digits).map(|at| (Selector::Index(at), rest))
        }
    };
    let Some((selector, rest)) = found else { return Ok(None) };
    match rest.trim_start().split_at_checked(1) {
        Some(("]", rest)) => Ok(Some((selector, rest))),
        Some((":", _)) => Err(PathError::Unsupported("slices")),
        Some((",", _)) => Err(PathError::Unsupported("lists of selectors")),
        _ => Ok(None),
    }
}

/// A quoted name has JSON's escapes, so it is respelled as a JSON string and read as one.
fn quoted(text: &str, quote: char) -> Option<(Selector, &str)> {
    let (mut json, mut chars) = (String::from('"'), text.chars());
    loop {
        match chars.next()? {
            end if end == quote => break,
            '"' => json.push_str("\\\""),
            '\\' => match chars.next()? {
                '\'' if quote == '\'' => json.push('\''),
                other => json.extend(['\\', other]),
            },
            other => json.push(other),
        }
    }
    let name = Doc::parse(json + "\"").ok()?.root().to_text().into_owned();
    Some((Selector::Name(name), chars.as_str()))
}

impl std::fmt::Display for Path {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl Path {
    pub fn has_index(&self) -> bool {
        self.segments.iter().any(|segment| matches!(segment.selector, Selector::Index(_)))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| match &segment.selector {
            Selector::Name(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// The name that its first step selects, and the path from there on.
    pub fn after_first_name(&self) -> Option<(&str, Self)> {
        let [Segment { descend: false, selector: Selector::Name(name) }, rest @ ..] = &self.segments[..] else {
            return None;
        };
        Some((name, Self { segments: rest.into(), text: self.text.clone() }))
    }

    /// What the path's last step selects; `None` for `$`.
    pub fn last(&self) -> Option<&Selector> {
        self.segments.last().map(|segment| &segment.selector)
    }

    /// The values that the path selects, each once, in the order of the text. Up to a `..`, only those that are asked for are
    /// looked for.
    pub fn find<'a: 'p, 'p>(&'p self, root: Json<'a>) -> Found<'a, 'p> {
        let (mut found, mut may_nest): (Found, _) = (Box::new(std::iter::once(root)), false);
        for segment in &self.segments {
            may_nest |= segment.descend;
            found = if may_nest { Box::new(root.sorted(segment.apply(found))) } else { segment.apply(found) };
        }
        found
    }

    /// Where the values that the paths select start, in order. There may be millions, and no text is too long for 32 bits.
    pub fn starts(paths: &[Self], root: Json) -> Vec<u32> {
        let mut starts: Vec<_> =
            paths.iter().flat_map(|path| path.find(root)).map(|it| it.span().start as u32).collect();
        starts.sort_unstable();
        starts
    }

    /// Edits that remove what the paths select.
    pub fn remove(paths: &[Self], root: Json) -> Vec<Edit> {
        let unwanted = Self::starts(paths, root);
        if unwanted.is_empty() {
            return Vec::new();
        }
        root.containers()
            .flat_map(|parent| parent.remove(|_, value| unwanted.binary_search(&(value.span().start as u32)).is_ok()))
            .collect()
    }
}

pub type Found<'a, 'p> = Box<dyn Iterator<Item = Json<'a>> + 'p>;

impl Segment {
    fn apply<'a: 'p, 'p>(&'p self, nodes: Found<'a, 'p>) -> Found<'a, 'p> {
        if !self.descend {
            return self.selector.pick(nodes);
        }
        // A node within one already searched adds nothing, and would make `$..a..b` quadratic.
        let mut visited = 0;
        let outermost = nodes.filter(move |node| {
            let is_new = node.span().start >= visited;
            visited = visited.max(node.span().end);
            is_new
        });
        self.selector.pick(outermost.flat_map(Json::containers))
    }
}

impl Selector {
    fn pick<'a: 'p, 'p>(&'p self, parents: impl Iterator<Item = Json<'a>> + 'p) -> Found<'a, 'p> {
        match self {
            Self::Name(name) => Box::new(parents.flat_map(|parent| parent.named(name))),
            Self::Wildcard => Box::new(parents.flat_map(Json::values)),
            &Self::Index(index) => Box::new(parents.filter_map(move |parent| {
                let index = if index < 0 { index + parent.items().count() as i64 } else { index };
                parent.items().nth(usize::try_from(index).ok()?)
            })),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::wire::spellings;

    fn path() -> impl Strategy<Value = String> {
        let steps = vec![".a", ".b", "['d e']", "[\"c\"]", "[0]", "[ -1 ]", "[*]", ".*", "..a", "..*", "..[1]"];
        prop::collection::vec(prop::sample::select(steps), 0..4).prop_map(|steps| format!("${}", steps.concat()))
    }

    proptest! {
        #![proptest_config(spellings::seeded(1024))]

        #[test]
        fn selects_what_the_oracle_selects(path in path(), text in spellings::json()) {
            let value: Value = serde_json::from_str(&text).unwrap();
            let nodes = serde_json_path::JsonPath::parse(&path).unwrap().query_located(&value).dedup();
            let mut expected: Vec<_> = nodes.nodes().map(Value::to_string).collect();
            let doc = Doc::parse(text).unwrap();
            let found: Vec<_> = path.parse::<Path>().unwrap().find(doc.root()).collect();
            prop_assert!(found.is_sorted_by_key(|json| json.span().start));
            let mut found: Vec<_> = found.iter().map(|json| serde_json::from_str::<Value>(json.raw()).unwrap().to_string()).collect();
            expected.sort();
            found.sort();
            prop_assert_eq!(found, expected);
        }

        #[test]
        fn removal_leaves_valid_json_without_the_name(text in spellings::json()) {
            let path: Path = "$..a".parse().unwrap();
            let doc = Doc::parse(text).unwrap();
            let edited = Doc::parse(doc.edited(Path::remove(std::slice::from_ref(&path), doc.root()))).unwrap();
            prop_assert!(path.find(edited.root()).next().is_none());
        }
    }

    #[test]
    fn the_rest_of_the_standard_is_an_error() {
        let error = |text: &str| text.parse::<Path>().unwrap_err().to_string();
        assert_eq!(error("$.rows[?@.id]"), "filters are not supported");
        assert_eq!(error("$.rows[1:2]"), "slices are not supported");
        assert_eq!(error("$['a','b']"), "lists of selectors are not supported");
        assert_eq!(error("next"), "a path starts with `$`");
        assert_eq!(error("$.next-page"), "cannot read the path at `-page`");
        assert_eq!(error("$[01]"), "cannot read the path at `[01]`");
        assert_eq!(error("$.."), "cannot read the path at `..`");
    }
}
