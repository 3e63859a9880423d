//! How a guidance reads as prose and as a typed object.

use super::condition;
use super::provenance::{Cleared, Picked};
use super::values::Values;
use crate::policy::template::{Argument, Piece, Slot, Template};
use crate::policy::{Arm, Format, Guidance, Placement, Policy, Reason};
use crate::record::state::Datum;
use crate::wire::json::{Json, quote};

/// One guidance in one format.
#[derive(Clone)]
pub enum Rendered {
    Prose(String),
    /// A spelled object.
    Typed(String),
}

impl Rendered {
    pub fn text(&self) -> &str {
        let (Self::Prose(text) | Self::Typed(text)) = self;
        text
    }

    /// As a JSON value.
    pub fn spelled(&self) -> String {
        match self {
            Self::Prose(text) => quote(text),
            Self::Typed(object) => object.clone(),
        }
    }
}

/// What the guidance cites, in the order of [`Guidance::cites`], if this call has all of it.
pub fn cited(guidance: &Guidance, values: &Values, args: Option<Json>) -> Option<Vec<Picked>> {
    let cited = guidance.cites.iter().map(|slot| match slot {
        Slot::Value(index) => values.of(*index).next(),
        Slot::Argument(name) => args?.lookup(name).map(|json| Picked::Content(Datum::of(json))),
    });
    cited.collect()
}

/// A guidance, with something for each of its placeholders.
pub struct Filled<'a> {
    pub policy: &'a Policy,
    pub guidance: &'a Guidance,
    pub cited: Vec<Cleared>,
}

impl<'a> Filled<'a> {
    pub fn render(&self, arm: &Arm) -> Rendered {
        match arm.format {
            Format::Prose => Rendered::Prose(self.prose()),
            Format::Typed => Rendered::Typed(format!("{{{}}}", self.typed_members(arm))),
        }
    }

    /// For a channel that is written before any call. It names the values that it cannot hold, and says when it applies,
    /// unless that would add to the user's own words.
    pub fn render_static(policy: &'a Policy, guidance: &'a Guidance, arm: &Arm) -> Rendered {
        let cited = guidance.cites.iter().map(|slot| Cleared::name(&slot_name(policy, slot))).collect();
        let filled = Self { policy, guidance, cited };
        let values = guidance.cites.iter().filter(|slot| matches!(slot, Slot::Value(_)));
        let signs = values.map(|slot| format!("holds {}", filled.value(slot).text)).collect();
        let when = format!("a call of {} {}", guidance.tool, condition::in_words(&guidance.when, signs));
        match arm.format {
            Format::Prose if guidance.text.is_some() && arm.place != Placement::Block => {
                Rendered::Prose(filled.prose())
            }
            Format::Prose => Rendered::Prose(format!("When {when}: {}", filled.prose())),
            Format::Typed => Rendered::Typed(format!(r#"{{"when":{},{}}}"#, quote(&when), filled.typed_members(arm))),
        }
    }

    fn value(&self, slot: &Slot) -> &Datum {
        let index = self.guidance.cites.iter().position(|cited| cited == slot);
        self.cited[index.expect("`cites` holds every placeholder")].datum()
    }

    fn text(&self, template: &Template) -> String {
        template.fill(|slot| self.value(slot).text.to_string())
    }

    fn prose(&self) -> String {
        if let Some(text) = &self.guidance.text {
            return self.text(text);
        }
        let reason = self.guidance.reason.map_or("", sentence);
        let Some(call) = &self.guidance.call else { return reason.into() };
        let args: Vec<_> = self.guidance.args.iter().map(|(name, it)| format!("{name} {}", self.spelled(it))).collect();
        let with = if args.is_empty() { "" } else { " with " };
        format!("{reason} Call {call}{with}{}.", args.join(" and "))
    }

    fn typed_members(&self, arm: &Arm) -> String {
        let Guidance { call, args, reason, cites, .. } = self.guidance;
        let mut members = Vec::new();
        if let Some(call) = call {
            members.push(format!(r#""tool":{},"parameters":{}"#, quote(call), self.table(args)));
        }
        // A value that only the prose cites is carried here too, or the formats would differ in what they know.
        let extra = cites.iter().filter(|slot| !args.iter().any(|(_, argument)| argument.cites(slot)));
        let extra: Vec<_> = extra
            .map(|slot| format!("{}:{}", quote(&slot_name(self.policy, slot)), self.value(slot).spelled()))
            .collect();
        if !extra.is_empty() {
            members.push(format!(r#""values":{{{}}}"#, extra.join(",")));
        }
        let scope = if *reason == Some(Reason::Finished) { "run" } else { "next_call" };
        members.push(format!(r#""reason":{},"scope":"{scope}""#, serde_json::json!(reason)));
        // It is a disclaimer in one word, and so belongs to our frame.
        if arm.disclaimer || arm.place == Placement::Block {
            members.push(r#""authority":"advisory""#.into());
        }
        members.join(",")
    }

    fn table(&self, members: &[(String, Argument)]) -> String {
        let members: Vec<_> =
            members.iter().map(|(name, it)| format!("{}:{}", quote(name), self.spelled(it))).collect();
        format!("{{{}}}", members.join(","))
    }

    fn spelled(&self, argument: &Argument) -> String {
        match argument {
            Argument::Spelled(json) => json.clone(),
            Argument::Text(template) => match &template.0[..] {
                [Piece::Slot(slot)] => self.value(slot).spelled(),
                _ => quote(&self.text(template)),
            },
            Argument::List(items) => {
                format!("[{}]", items.iter().map(|it| self.spelled(it)).collect::<Vec<_>>().join(","))
            }
            Argument::Table(members) => self.table(members),
        }
    }
}

fn slot_name(policy: &Policy, slot: &Slot) -> String {
    match slot {
        Slot::Value(index) => policy.values[*index].name.clone(),
        Slot::Argument(name) => format!("args.{name}"),
    }
}

fn sentence(reason: Reason) -> &'static str {
    match reason {
        Reason::MoreResults => "More results exist.",
        Reason::NextStep => "A further step usually follows.",
        Reason::Precondition => "One step has to come first.",
        Reason::Verify => "This can be checked.",
        Reason::Retry => "This failure may pass.",
        Reason::Narrow => "The request was too broad.",
        Reason::Alternative => "There is another way.",
        Reason::Release => "Something is still held.",
        Reason::Finished => "No further call is needed.",
    }
}
