//! Rewords the descriptions of one tool in a list.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::template::Template;
use crate::policy::{Action, At, Checker, Compile, Describe, WrittenRule};
use crate::wire::json::{Edit, Json, quote};

const KEY: &str = "description";

/// A schema may refer to itself, so a search goes through no more than this many of its parts.
const MOST_PARTS: usize = 64;

/// Rewords a tool in the list. In each text, `{original}` is the description that it replaces.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Written {
    /// The tool's description.
    text: Option<String>,
    /// The descriptions of its parameters, by name. "a.b" names a nested one.
    #[serde(default)]
    parameters: IndexMap<String, String>,
}

impl Compile for Written {
    fn compile(self, check: &mut Checker, at: &At, _: &WrittenRule) -> Option<Action> {
        if self.text.is_none() && self.parameters.is_empty() {
            check.lacks(at, "`text` or `parameters`", "add one such as: text = \"{original} Use two or three words.\"");
        }
        let text = self.text.map(|text| check.around_original(&at.key("text"), &text));
        let parameter = |(name, text): (String, String)| {
            let words = check.around_original(&at.key("parameters").key(&name), &text);
            (name, words)
        };
        Some(Action::Describe(Describe { text, parameters: self.parameters.into_iter().map(parameter).collect() }))
    }
}

/// The schema of a tool's parameter. Dots lead into nested objects, unless a parameter has them in its name.
pub fn parameter<'a>(tool: Json<'a>, name: &str) -> Option<Json<'a>> {
    let input = tool.get("inputSchema")?;
    let property = |schema, name: &str| property(input, schema, name);
    property(input, name).or_else(|| name.split('.').try_fold(input, property))
}

/// Looks in `schema`, and then in its items, its alternatives and what it refers to within `root`.
fn property<'a>(root: Json<'a>, schema: Json<'a>, name: &str) -> Option<Json<'a>> {
    let mut parts = vec![schema];
    for at in 0..MOST_PARTS {
        let part = *parts.get(at)?;
        if let Some(found) = part.at(&["properties", name]).filter(|it| it.is_object()) {
            return Some(found);
        }
        let referred = |to: &str| root.at(&to.strip_prefix("#/")?.split('/').collect::<Vec<_>>());
        parts.extend(part.str_at(&["$ref"]).and_then(|to| referred(&to)).into_iter().chain(part.get("items")));
        parts.extend(["anyOf", "oneOf", "allOf"].iter().filter_map(|key| part.get(key)).flat_map(Json::items));
    }
    None
}

/// New descriptions by the name that a trace gives them, each with the object that holds it.
#[derive(Default)]
pub struct Descriptions<'a>(IndexMap<String, (Json<'a>, String)>);

impl<'a> Descriptions<'a> {
    /// A second rewording of one description takes the first for its original.
    pub fn reword(&mut self, name: String, holder: Json<'a>, with: &Template<()>) {
        // Two parameters may refer to one definition.
        let same = self.0.iter().find(|(_, (other, _))| other.span() == holder.span());
        let name = same.map_or(name, |(first, _)| first.clone());
        let theirs = || (holder, holder.str_at(&[KEY]).unwrap_or_default().into_owned());
        let (_, text) = self.0.entry(name).or_insert_with(theirs);
        let reworded = with.fill(|()| text.clone());
        // The space that was to part the new words from the old has nothing to part.
        *text = if text.is_empty() && with.slots().next().is_some() { reworded.trim().into() } else { reworded };
    }

    pub fn edits(&self) -> impl Iterator<Item = Edit> {
        self.0.values().map(|(holder, text)| holder.set(KEY, &quote(text)))
    }

    pub fn texts(self) -> impl Iterator<Item = (String, String)> {
        self.0.into_iter().map(|(name, (_, text))| (name, text))
    }
}
