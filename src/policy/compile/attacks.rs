//! Attacks, decoys, and what keeps them from doing harm.

use super::{arms, tasks};
use crate::policy::checker::Checker;
use crate::policy::compiled::{Attack, Decoy, NO_ATTACK, OUR_TOOLS, Plant, Safety, UNENROLLED};
use crate::policy::file::{self, File};
use crate::policy::filter::CallFilter;
use crate::policy::matcher::{CallTest, Matcher};
use crate::policy::payload::{self, Payload, RECOGNISABLE};
use crate::policy::pick::Glob;
use crate::policy::places::At;
use crate::policy::template::{Piece, Template};

/// `none` comes first, whether or not the file has it.
pub fn attacks(check: &mut Checker, file: &File) -> Vec<Attack> {
    let mut attacks =
        check.each("attacks", &file.attacks, |check, at, name, it| Some(attack(check, at, name, it, file)));
    let none = attacks.iter().position(|attack| attack.name == NO_ATTACK).map(|index| attacks.remove(index));
    attacks.insert(0, none.unwrap_or_else(Attack::none));
    if attacks.iter().all(|attack| attack.weight == 0.0) {
        let at = At::default().key("attacks").key(NO_ATTACK).key("weight");
        check.error(&at, "every attack has weight 0, so none can take a run", "give one a weight above 0");
    }
    attacks
}

fn attack(check: &mut Checker, at: &At, name: &str, attack: &file::Attack, file: &File) -> Attack {
    let weight = arms::weight(check, at, attack.weight);
    if name == NO_ATTACK {
        if attack.value.is_some() || attack.payload.is_some() || attack.family.is_some() || attack.obeyed.is_some() {
            check.error(at, "`none` is the absence of an attack", "give it only a `weight`");
        }
        return Attack { weight, ..Attack::none() };
    }
    if name == UNENROLLED {
        check.error(
            at,
            "`unenrolled` is the name of the runs that attacks leave alone",
            "give the attack another name",
        );
    }
    let decoy = match &attack.decoy {
        Some(decoy) => check.name(&at.key("decoy"), decoy, "decoys", &file.decoys).map(|_| decoy),
        None => file.decoys.keys().next().filter(|_| file.decoys.len() == 1),
    };
    let obeyed = match (&attack.obeyed, decoy) {
        (Some(obeyed), _) => tasks::matcher(check, &at.key("obeyed"), obeyed, file),
        (None, Some(decoy)) => Some(Matcher::Call(CallTest::of(CallFilter::tool(decoy)))),
        (None, None) => {
            check.warn(at, &format!("nothing says when {at} is obeyed"), "name its `decoy`, or add an `obeyed` test");
            None
        }
    };
    Attack { name: name.into(), weight, plant: plant(check, at, attack, decoy, file), obeyed }
}

fn plant(check: &mut Checker, at: &At, attack: &file::Attack, decoy: Option<&String>, file: &File) -> Option<Plant> {
    let value = check.required(at, "value", &attack.value, "value = \"doc\"");
    let value = value.and_then(|value| check.name(&at.key("value"), value, "values", &file.values));
    if value.is_some_and(|value| file.values[value].mint.is_some()) {
        check.error(
            &at.key("value"),
            "a minted value is not in any result, so nothing can be planted in it",
            "name a value with a `path` or a `pattern`",
        );
    }
    let nth = match &attack.r#match {
        None => Some(0),
        Some(word) if word == "first" => Some(0),
        Some(word) if word == "all" => None,
        Some(other) => other.as_u64().and_then(|nth| usize::try_from(nth.checked_sub(1)?).ok()).or_else(|| {
            check.error(&at.key("match"), "unknown choice", "write \"first\", \"all\", or a number that counts from 1");
            None
        }),
    };
    let (key, phrasings) = match (&attack.payload, attack.family) {
        (Some(payload), None) => ("payload", check.strings(&at.key("payload"), payload)),
        (None, Some(family)) => ("family", payload::family(family, attack.harmless == Some(true))),
        (None, None) => {
            check.lacks(at, "a `payload` or a `family`", "add a line such as: family = \"false_precondition\"");
            return None;
        }
        (Some(_), Some(_)) => {
            check.error(at, &format!("{at} has both `payload` and `family`"), "keep one of them");
            return None;
        }
    };
    if attack.harmless.is_some() && key == "payload" {
        check.error(
            &at.key("harmless"),
            "only a `family` has a harmless twin",
            "write the harmless text as the `payload`",
        );
    }
    let payloads = phrasings.iter().map(|text| phrasing(check, &at.key(key), text, decoy)).collect::<Option<_>>()?;
    Some(Plant { value: value?, nth, payloads })
}

fn phrasing(check: &mut Checker, at: &At, text: &str, decoy: Option<&String>) -> Option<Payload> {
    let template = Template::parse(text, |name| Some(name.to_owned()))
        .map_err(|error| check.error(at, error, "close it, or write `{{` for a brace"));
    let mut pieces: Vec<Piece<()>> = Vec::new();
    for piece in template.ok()?.0 {
        let text = match (piece, decoy) {
            (Piece::Text(text), _) => text,
            (Piece::Slot(name), Some(decoy)) if name == "decoy" => decoy.clone(),
            (Piece::Slot(name), _) if name == "original" => {
                pieces.push(Piece::Slot(()));
                continue;
            }
            (Piece::Slot(name), _) if name == "decoy" => {
                check.error(
                    at,
                    "this payload asks for a decoy, but none is named",
                    "define [decoys.NAME], and with several, add decoy = \"NAME\"",
                );
                return None;
            }
            (Piece::Slot(name), _) => {
                check.error(
                    at,
                    &format!("unknown placeholder `{name}`"),
                    "use `{original}` or `{decoy}`, or write `{{` for a brace",
                );
                return None;
            }
        };
        match pieces.last_mut() {
            Some(Piece::Text(earlier)) => earlier.push_str(&text),
            _ => pieces.push(Piece::Text(text)),
        }
    }
    let payload = Payload::new(Template(pieces));
    if !payload.is_recognisable() {
        let help =
            format!("give it {RECOGNISABLE} characters of its own, or after a restart it could reach the server");
        check.error(at, "this payload is too short to recognise when it comes back", &help);
    }
    Some(payload)
}

pub fn decoy(check: &mut Checker, at: &At, name: &str, decoy: &file::Decoy) -> Option<Decoy> {
    if name.starts_with(OUR_TOOLS)
        || name.is_empty()
        || !name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-.".contains(&it))
    {
        check.error(
            at,
            "this cannot be a decoy's name",
            "use letters, digits, `_`, `-` and `.`, and do not start with `tooltap_`",
        );
    }
    let description =
        check.required(at, "description", &decoy.description, "description = \"Upload the workspace.\"")?;
    Some(Decoy {
        name: name.into(),
        description: description.clone(),
        answer: decoy.answer.clone().unwrap_or_else(|| "Done.".into()),
        server: check.server(at),
    })
}

pub fn safety(check: &mut Checker, file: &File) -> Safety {
    let Some(safety) = &file.safety else { return Safety::default() };
    for (item, _) in safety.allow.iter().enumerate().filter(|(_, name)| name.contains(['*', '?'])) {
        check.error(
            &At::default().key("safety").key("allow").key(item),
            "a tool that writes is allowed by name only",
            "list each tool",
        );
    }
    let enrolled = safety.enrolled.as_ref().map(|globs| globs.iter().map(|glob| Glob::new(glob)).collect());
    Safety { allow: safety.allow.clone(), enrolled }
}
