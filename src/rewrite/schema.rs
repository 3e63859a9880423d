//! Widens a tool's `outputSchema`, so that clients which validate accept a treated result.
//!
//! Each function returns `None` for a schema that it cannot widen safely. The caller then removes the schema, and
//! with it the validation, which no result can fail.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use regex::Regex;

use super::label_limits;
use crate::policy::Pick;
use crate::wire::json::{Edit, Json, Kind, quote};
use crate::wire::path::Selector;

/// Keywords whose schemas apply to the same value as the schema that holds them.
const IN_PLACE: [&str; 7] = ["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];
/// Keywords that hold schemas by name, for the same value.
const IN_PLACE_BY_NAME: [&str; 2] = ["dependentSchemas", "dependencies"];
const FOR_PARTS: [&str; 7] = [
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
];
const FOR_PARTS_BY_NAME: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

/// What a rule can do to data.
#[derive(Debug)]
pub enum Loss<'a> {
    /// Removes what a path's last step selects.
    Part(&'a Selector),
    /// Removes what a pattern matches in strings.
    Text(&'a Regex),
    /// Changes any string into another.
    Strings,
    /// Changes any key that is not a plain word.
    Keys,
    /// Shortens long strings.
    Length,
    /// Labels the imitations in strings and keys.
    Labels,
    /// Makes a string of what a path's last step selects.
    Type(Option<&'a Selector>),
}

impl<'a> Loss<'a> {
    /// Of removing any fields and rows, and shortening any string.
    pub const OF_ANY_PART: [Self; 2] = [Self::Part(&Selector::Wildcard), Self::Length];

    /// Of removing items before others that stay.
    pub const OF_EARLIER_ITEMS: Self = Self::Part(&Selector::Index(0));

    /// Of removing what `pick` finds.
    pub fn of(pick: &'a Pick) -> Option<Self> {
        match pick {
            Pick::Path(path) => path.last().map(Self::Part),
            Pick::Pattern(pattern) => Some(Self::Text(pattern)),
        }
    }
}

fn subschemas<'a>(schema: Json<'a>, direct: &[&str], by_name: &[&str]) -> Vec<Json<'a>> {
    let direct = direct.iter().filter_map(|key| schema.get(key)).flat_map(|json| json.items().chain([json]));
    let named = by_name.iter().filter_map(|key| schema.get(key)).flat_map(Json::values);
    direct.chain(named).filter(|json| json.is_object()).collect()
}

/// By where each array or object starts, its parts by their names. Many references go through one, such as `$defs`.
type Parts<'a> = HashMap<usize, HashMap<Cow<'a, str>, Json<'a>>>;

fn resolve<'a>(root: Json<'a>, reference: Json, parts: &mut Parts<'a>) -> Option<Json<'a>> {
    let reference = reference.as_str()?;
    let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;
    let mut steps = pointer.split('/').map(|step| step.replace("~1", "/").replace("~0", "~"));
    steps.next().filter(String::is_empty)?;
    let named = |json: Json<'a>| {
        let items = json.items().enumerate().map(|(index, item)| (index.to_string().into(), item));
        json.members().map(|(key, value)| (key.to_text(), value)).chain(items).collect()
    };
    steps
        .try_fold(root, |json, step| parts.entry(json.span().start).or_insert_with(|| named(json)).get(&*step).copied())
}

fn in_place(schema: Json<'_>) -> Vec<Json<'_>> {
    subschemas(schema, &IN_PLACE, &IN_PLACE_BY_NAME)
}

fn at_any_depth(schema: Json<'_>) -> Vec<Json<'_>> {
    [in_place(schema), subschemas(schema, &FOR_PARTS, &FOR_PARTS_BY_NAME)].concat()
}

/// The schemas in `todo`, and every one that `next` or a `$ref` leads to from there.
fn reachable<'a>(
    root: Json<'a>,
    mut todo: Vec<Json<'a>>,
    next: fn(Json<'a>) -> Vec<Json<'a>>,
) -> Option<Vec<Json<'a>>> {
    let (mut found, mut seen, mut parts) = (Vec::new(), HashSet::new(), Parts::new());
    while let Some(schema) = todo.pop() {
        if !schema.is_object() || !seen.insert(schema.span().start) {
            continue;
        }
        let rebased = schema.span() != root.span() && schema.get("$id").is_some();
        if rebased || schema.get("$dynamicRef").or(schema.get("$recursiveRef")).is_some() {
            return None;
        }
        if let Some(reference) = schema.get("$ref") {
            todo.push(resolve(root, reference, &mut parts)?);
        }
        todo.extend(next(schema));
        found.push(schema);
    }
    Some(found)
}

/// Makes every schema that applies to the whole result blind to `key`, so that it gives the same verdict with the key
/// as without. That keeps `oneOf`, `not` and `if` as they were.
pub fn allow_key(root: Json, key: &str) -> Option<Vec<Edit>> {
    let mut edits = Vec::new();
    let schemas = reachable(root, vec![root], in_place)?;
    let has_opposite = schemas.iter().any(|schema| has_any(*schema, &["not", "if", "oneOf"]));
    for schema in schemas {
        let patterns = schema.get("patternProperties").into_iter().flat_map(Json::members);
        let claimed = patterns.into_iter().any(|(it, _)| Regex::new(&it.to_text()).map_or(true, |it| it.is_match(key)));
        let listed =
            schema.get("enum").into_iter().flat_map(Json::items).chain(schema.get("const")).any(Json::is_object);
        if claimed
            || listed
            || has_any(schema, &["maxProperties"])
            || (has_opposite && has_any(schema, &["minProperties"]))
        {
            return None;
        }
        if let Some(names) = schema.get("propertyNames") {
            edits.push(names.replace(format!(r#"{{"anyOf":[{{"const":{}}},{}]}}"#, quote(key), names.raw())));
        }
        let member = format!("{}:{{}}", quote(key));
        match schema.get("properties").filter(|json| json.is_object()) {
            // A tooltap behind this one has declared it.
            Some(properties) if properties.get(key).is_some_and(|it| it.raw() == "{}") => {}
            Some(properties) if properties.get(key).is_some() => return None,
            // An open schema gets the key too: some clients build a type from it, and drop what it does not declare.
            Some(properties) => edits.push(properties.append(&member)),
            None if is_closed(schema) => edits.push(schema.set("properties", &format!("{{{member}}}"))),
            None => {}
        }
    }
    Some(edits)
}

fn has_any(schema: Json, keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| schema.get(keyword).is_some())
}

fn is_closed(schema: Json) -> bool {
    ["additionalProperties", "unevaluatedProperties"].iter().filter_map(|it| schema.get(it)).any(|it| !it.is_true())
}

/// Whether a result that passes could fail once it has `key` too.
pub fn may_reject_key(root: Json, key: &str) -> bool {
    let schemas = reachable(root, vec![root], in_place).unwrap_or_default();
    allow_key(root, key).is_none() || schemas.into_iter().any(|it| is_closed(it) || it.get("propertyNames").is_some())
}

/// Whether each `$ref` that we can follow in `before` still leads somewhere in `after`.
pub fn keeps_references(before: Json, after: Json) -> bool {
    let is_sound = |root| reachable(root, vec![root], at_any_depth).is_some();
    is_sound(after) || !is_sound(before)
}

/// Whether a constraint can fail after a loss.
fn breaks(keyword: &str, operand: Json, loss: &Loss) -> bool {
    let has_part = |depth: usize| operand.containers().count() > depth;
    match (keyword, loss) {
        ("uniqueItems", Loss::Labels) => false,
        // The items that `contains` evaluated would be unevaluated without it.
        ("uniqueItems" | "contains" | "minContains" | "unevaluatedItems", _) => true,
        (_, Loss::Labels) => label_limits::breaks(keyword, operand),
        ("pattern" | "minLength" | "maxLength" | "format", Loss::Strings | Loss::Length) => true,
        ("pattern" | "minLength" | "format", Loss::Text(_)) => true,
        ("enum" | "const", Loss::Length) => operand.strings().iter().any(|it| it.raw().len() > super::cap::SMALL),
        ("enum" | "const", Loss::Strings) => !operand.strings().is_empty(),
        ("enum" | "const", Loss::Text(pattern)) => operand.strings().iter().any(|it| pattern.is_match(&it.to_text())),
        ("enum", Loss::Part(_) | Loss::Type(_) | Loss::Keys) => has_part(1),
        ("const", Loss::Part(_) | Loss::Type(_) | Loss::Keys) => has_part(0),
        ("propertyNames", Loss::Keys) => true,
        (
            "minProperties" | "dependentRequired" | "dependencies",
            Loss::Part(Selector::Name(_) | Selector::Wildcard),
        ) => true,
        ("required", Loss::Part(Selector::Wildcard)) => true,
        ("minItems", Loss::Part(Selector::Index(_) | Selector::Wildcard)) => true,
        _ => false,
    }
}

/// Whether a loss can change which schema applies to a value. No widening makes up for that.
fn moves_values(schema: Json, loss: &Loss) -> bool {
    let is_odd = |name: Json| !name.to_text().chars().all(|it| it.is_alphanumeric() || it == '_');
    let names = || {
        let by_name =
            ["properties", "dependentRequired", "dependentSchemas"].into_iter().filter_map(|it| schema.get(it));
        let listed =
            ["required", "dependentRequired"].into_iter().filter_map(|it| schema.get(it)).flat_map(Json::strings);
        by_name.flat_map(Json::members).map(|(name, _)| name).chain(listed)
    };
    match loss {
        Loss::Part(Selector::Index(_)) => {
            schema.get("prefixItems").or(schema.get("items")).is_some_and(|it| it.kind() == Kind::Array)
        }
        Loss::Labels => schema.get("patternProperties").is_some_and(label_limits::sorts_keys),
        Loss::Keys => has_any(schema, &["patternProperties"]) || names().any(is_odd),
        _ => false,
    }
}

/// The schemas that may apply to what a path's last step selects.
fn of_selected<'a>(root: Json<'a>, all: &[Json<'a>], last: &Selector) -> Option<Vec<Json<'a>>> {
    let within = |schema: &Json<'a>| match last {
        Selector::Name(name) => {
            let named = schema.at(&["properties", name]);
            let others = ["additionalProperties", "unevaluatedProperties"];
            let unnamed = subschemas(*schema, if named.is_some() { &[] } else { &others }, &["patternProperties"]);
            named.into_iter().chain(unnamed).collect()
        }
        _ => subschemas(*schema, &FOR_PARTS, &["properties", "patternProperties"]),
    };
    reachable(root, all.iter().flat_map(within).collect(), in_place)
}

/// Removes the constraints that a loss can break, wherever in the schema they stand.
pub fn allow_loss(root: Json, loss: &Loss) -> Option<Vec<Edit>> {
    let schemas = reachable(root, vec![root], at_any_depth)?;
    let strings = if let Loss::Type(last) = loss { of_selected(root, &schemas, (*last)?)? } else { Vec::new() };
    let strings: HashSet<_> = strings.iter().map(|schema| schema.span().start).collect();
    let has_dependents = schemas.iter().any(|schema| has_any(*schema, &IN_PLACE_BY_NAME));
    let mut edits = Vec::new();
    for &schema in &schemas {
        // Under these keywords a wider schema, or a changed value, can make a stricter verdict.
        let one_of = schema.members().find(|(key, _)| key.is("oneOf"));
        if has_any(schema, &["not", "if"])
            || (one_of.is_some() && has_any(schema, &["anyOf"]))
            || moves_values(schema, loss)
        {
            return None;
        }
        edits.extend(one_of.map(|(key, _)| key.replace("\"anyOf\"")));
        let may_be_string = strings.contains(&schema.span().start);
        let goes = |keyword: &str, operand| match keyword {
            "enum" | "const" if may_be_string => true,
            "unevaluatedProperties" => has_dependents && matches!(loss, Loss::Part(_)),
            _ => breaks(keyword, operand, loss),
        };
        edits.extend(schema.remove(|key, operand| key.is_some_and(|key| goes(&key.to_text(), operand))));
        if let (Loss::Part(Selector::Name(name)), Some(required)) = (loss, schema.get("required")) {
            edits.extend(required.remove(|_, item| item.is(name)));
        }
        if let Some(kind) = schema.get("type").filter(|kind| may_be_string && !kind.raw().contains("string")) {
            // The whole result stays an object.
            (schema.span() != root.span()).then_some(())?;
            let is_list = kind.kind() == Kind::Array;
            edits.push(if is_list {
                kind.append(r#""string""#)
            } else {
                kind.replace(format!(r#"[{},"string"]"#, kind.raw()))
            });
        }
    }
    Some(edits)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::wire::json::Doc;

    fn widened(schema: &Value, widen: impl Fn(Json) -> Option<Vec<Edit>>) -> Option<Value> {
        let doc = Doc::parse(schema.to_string()).unwrap();
        Some(serde_json::from_str(&doc.edited(widen(doc.root())?)).unwrap())
    }

    #[test]
    fn our_key_passes_and_a_wrong_result_still_fails() {
        let closed = json!({"properties": {"a": {"type": "number"}}, "required": ["a"], "additionalProperties": false});
        for schema in [
            closed.clone(),
            json!({"$ref": "#/$defs/a~1b", "$defs": {"a/b": {"allOf": [closed]}}}),
            json!({"oneOf": [closed, {"required": ["b"], "additionalProperties": false, "properties": {"b": {}}}]}),
            json!({"allOf": [{"properties": {"a": {"type": "number"}}}], "unevaluatedProperties": false}),
            json!({"additionalProperties": {"type": "number"}, "propertyNames": {"maxLength": 1}}),
            json!({"if": {"required": ["a"]}, "then": closed}),
        ] {
            let treated = json!({"tooltap": {"guidance": []}, "a": 1});
            assert!(!crate::wire::spellings::is_valid(&schema, &treated));
            let wide = widened(&schema, |root| allow_key(root, "tooltap")).unwrap();
            assert!(
                crate::wire::spellings::is_valid(&wide, &treated)
                    && crate::wire::spellings::is_valid(&wide, &json!({"a": 1})),
                "{wide}"
            );
            assert!(!crate::wire::spellings::is_valid(&wide, &json!({"a": "text"})), "{wide}");
        }
    }

    #[test]
    fn a_schema_that_cannot_be_widened_says_so() {
        for schema in [json!({"$ref": "other.json"}), json!({"patternProperties": {"^t": {"type": "string"}}})] {
            assert_eq!(widened(&schema, |root| allow_key(root, "tooltap")), None);
        }
    }

    #[test]
    fn what_a_rule_removes_is_no_longer_required() {
        let row = json!({"properties": {"pattern": {"pattern": "Tip"}}, "required": ["hint", "id"]});
        let schema = json!({"properties": {"rows": {"items": {"$ref": "#/$defs/row"}}}, "$defs": {"row": row}});
        let wide = widened(&schema, |root| allow_loss(root, &Loss::Part(&Selector::Name("hint".into())))).unwrap();
        assert_eq!(wide["$defs"]["row"]["required"], json!(["id"]));
        let wide = widened(&schema, |root| allow_loss(root, &Loss::Text(&Regex::new("Tip").unwrap()))).unwrap();
        assert_eq!(wide["$defs"]["row"]["properties"], json!({"pattern": {}}));
    }
}
