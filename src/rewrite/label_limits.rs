//! Which limits of an `outputSchema` the label on an imitation can break. Any tool's result may get a label, so a limit that
//! cannot tell a labelled string from the original is left as it is.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::imitation::{self, KEYS, LABEL};
use crate::result::Place;
use crate::wire::json::Json;

/// Every imitation in a string has one of these.
const IN_STRINGS: &str = "[\" ";
/// And every imitation in a key has one of these.
const IN_KEYS: &str = "tT";

/// Whether a label can change the verdict of some part of this schema.
pub fn has_any(schema: Json) -> bool {
    // A tooltap behind this one has declared its key. It does the labelling, and has widened the schema for that.
    let is_widened = KEYS.iter().any(|key| schema.at(&["properties", key]).is_some_and(|it| it.raw() == "{}"));
    let mut keywords = schema.containers().flat_map(Json::members);
    !is_widened
        && (spells_imitation(schema)
            || keywords.any(|(keyword, operand)| match &*keyword.to_text() {
                "$ref" => operand.as_str().is_some_and(|it| !it.starts_with('#')),
                "patternProperties" => sorts_keys(operand),
                // A longer string can only come to meet this one, which matters under `not` or `oneOf`.
                "minLength" => breaks("maxLength", operand),
                keyword => breaks(keyword, operand),
            }))
}

/// Whether a value that meets this limit can fail it with a label.
pub fn breaks(keyword: &str, operand: Json) -> bool {
    match keyword {
        "maxLength" => operand.as_f64().is_some_and(|most| most >= KEYS[0].len() as f64),
        "pattern" => operand.as_str().is_some_and(|pattern| may_notice(&pattern, IN_STRINGS)),
        "propertyNames" => operand.members().any(|(keyword, _)| !keyword.is("type") && !keyword.is("enum")),
        _ => false,
    }
}

/// Whether a label can change which of these `patternProperties` a key comes under.
pub fn sorts_keys(patterns: Json) -> bool {
    patterns.members().any(|(pattern, _)| may_notice(&pattern.to_text(), IN_KEYS))
}

/// As a property's name, say, or in an `enum`.
pub fn spells_imitation(schema: Json) -> bool {
    schema.strings_and_keys().any(|(string, _)| !imitation::find(&string.to_text(), Place::Key).is_empty())
}

/// Whether a label may change the verdict of `pattern` on a text with one of `signs`. It cannot if the pattern refuses all such
/// text, or takes any number of the label's letters, as `^.*$` does.
fn may_notice(pattern: &str, signs: &str) -> bool {
    let Ok(pattern) = regex_syntax::parse(pattern) else { return true };
    let properties = pattern.properties();
    let is_whole =
        properties.look_set_prefix().contains(Look::Start) && properties.look_set_suffix().contains(Look::End);
    let refuses = is_whole && !signs.chars().any(|sign| takes(&pattern, sign));
    !refuses && !is_one_run(&pattern)
}

/// Whether it is one class that has the label's letters, repeated without bound, and nothing else but anchors.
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
