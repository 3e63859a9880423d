//! Which limits of an `outputSchema` the label on an imitation can break. Any tool's result may get a label, so a limit that
//! cannot tell a labelled string from the original is left as it is.

use std::collections::HashSet;

use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::imitation::{self, LABEL, NAME};
use crate::result::{Place, search_json};
use crate::wire::json::Json;

/// Every imitation in a string has one of these.
const IN_STRINGS: &str = "[\" ";
/// And every imitation in a key has one of these.
const IN_KEYS: &str = "tT";

/// Whether a label can change the verdict of some limit of this schema.
pub fn has_any(schema: Json) -> bool {
    let keywords = || schema.containers().flat_map(Json::members);
    let ids: HashSet<_> = keywords().filter(|(keyword, _)| keyword.is("$id")).map(|(_, id)| id.to_text()).collect();
    keywords().any(|(keyword, operand)| match &*keyword.to_text() {
        "$ref" => operand.as_str().is_some_and(|it| !it.starts_with('#') && !ids.contains(&it)),
        "patternProperties" => sorts_keys(operand),
        // A label may make a string long enough for this, and so make it fail a `not` or a `oneOf`.
        "minLength" => has_room(operand),
        keyword => breaks(keyword, operand),
    })
}

/// Whether a value that meets this limit can fail it with a label.
pub fn breaks(keyword: &str, operand: Json) -> bool {
    let limits_names = |(keyword, limit): (Json, Json)| match &*keyword.to_text() {
        "type" | "format" | "minLength" | "title" | "description" => false,
        "enum" | "const" => names_imitation(limit),
        "pattern" => may_notice(&limit.to_text(), IN_KEYS),
        _ => true,
    };
    match keyword {
        "maxLength" => has_room(operand),
        "pattern" => operand.as_str().is_some_and(|pattern| may_notice(&pattern, IN_STRINGS)),
        "propertyNames" => operand.members().any(limits_names),
        _ => false,
    }
}

/// Whether the shortest imitation fits in this length.
fn has_room(length: Json) -> bool {
    length.as_f64().is_some_and(|length| length >= NAME.len() as f64)
}

fn names_imitation(names: Json) -> bool {
    names.strings().iter().any(|name| !imitation::find(&name.to_text(), Place::Key).is_empty())
}

/// Whether a label can change which of these `patternProperties` a key comes under.
pub fn sorts_keys(patterns: Json) -> bool {
    patterns.members().any(|(pattern, _)| may_notice(&pattern.to_text(), IN_KEYS))
}

/// As a property's name, say, or in an `enum`.
pub fn spells_imitation(schema: Json, is_chained: bool) -> bool {
    // A tooltap behind this one declares its keys so, and we do not label its results.
    let declared =
        schema.get("properties").into_iter().flat_map(Json::members).filter(|(_, it)| is_chained && it.raw() == "{}");
    let declared: HashSet<_> = declared.map(|(key, _)| key.span().start + 1).collect();
    let requires = |(keyword, names): (Json, Json)| {
        ["required", "dependentRequired", "dependencies"].iter().any(|it| keyword.is(it)) && names_imitation(names)
    };
    search_json(schema, &imitation::find, 1).any(|hit| !(hit.is_key && declared.contains(&hit.range.start)))
        || schema.containers().flat_map(Json::members).any(requires)
}

/// Whether a label may change the verdict of `pattern` on a text with one of `signs`.
fn may_notice(pattern: &str, signs: &str) -> bool {
    let Ok(pattern) = regex_syntax::parse(pattern) else { return true };
    let takes_none = |signs: &str| !signs.chars().any(|sign| takes(&pattern, sign));
    let is_from_start = pattern.properties().look_set_prefix().contains(Look::Start);
    let is_to_end = pattern.properties().look_set_suffix().contains(Look::End);
    let refuses_all_such = is_from_start && is_to_end && takes_none(signs);
    // The letter in a label's place is the name's first or the label's.
    let stops_before_label = is_from_start && takes_none("tTi");
    !refuses_all_such && !stops_before_label && !is_one_run(&pattern)
}

/// Whether it is one class that has the label's letters, repeated without bound, and nothing else but anchors, as `^.*$` is.
fn is_one_run(pattern: &Hir) -> bool {
    match pattern.kind() {
        HirKind::Capture(group) => is_one_run(&group.sub),
        HirKind::Concat(parts) => match &parts[..] {
            [start, run, end] => *start == Hir::look(Look::Start) && *end == Hir::look(Look::End) && is_one_run(run),
            _ => false,
        },
        HirKind::Repetition(run) => {
            let is_class = matches!(run.sub.kind(), HirKind::Class(_));
            run.min <= 1 && run.max.is_none() && is_class && LABEL.chars().all(|letter| takes(&run.sub, letter))
        }
        _ => false,
    }
}

/// Whether some part of the pattern matches this ASCII character.
fn takes(pattern: &Hir, sign: char) -> bool {
    match pattern.kind() {
        HirKind::Literal(literal) => literal.0.contains(&(sign as u8)),
        HirKind::Class(Class::Unicode(class)) => class.iter().any(|it| (it.start()..=it.end()).contains(&sign)),
        HirKind::Class(Class::Bytes(_)) => true,
        other => other.subs().iter().any(|part| takes(part, sign)),
    }
}
