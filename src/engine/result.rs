//! A result's one pass through the treatments, in the one order: read values, plant poison, alias, strip and shape,
//! cap, add handles and guidance, record.

use std::sync::Arc;

use super::Engine;
use super::assign::Cell;
use super::call::Call;
use crate::policy::{Arm, Delivery, Pick, Provenance, Rule, When};
use crate::record::redact::{is_redacted, is_secret_name, named_secrets};
use crate::record::state::{Datum, Fact, Facts, Swap};
use crate::record::{self, Micros, Status};
use crate::result::{Edited, Part, Place, ResultView, verdict};
use crate::rewrite::alias::Aliases;
use crate::rewrite::cap::remainder::Remainder;
use crate::rewrite::provenance::{Gate, Picked};
use crate::rewrite::substitute::Substitution;
use crate::rewrite::values::{self, Values};
use crate::rewrite::{condition, imitation, poison, text_only};
use crate::wire::json::{Doc, Edit, Json, ParseError, quote};
use crate::wire::mcp;

/// What carries a result to the agent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carrier<'a> {
    Mcp,
    /// A plain HTTP body, which is one copy only. `wrap` is the key to put JSON under if it is not an object.
    Http {
        wrap: Option<&'a str>,
    },
}

/// What the treatment of a result depends on, apart from the result itself.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub facts: &'a Facts,
    /// The verdict of the run's [`super::history::History`] on the call.
    pub fired: &'a [String],
}

/// What is to be done with a result.
pub struct Treated {
    /// To the message that holds it.
    pub edits: Vec<Edit>,
    pub record: record::Call,
    /// For the run to remember, before the result is released.
    pub facts: Vec<Fact>,
    /// To be stored by its handle, before the result is released.
    pub remainder: Option<(String, Arc<Remainder>)>,
    /// Experimental treatment was switched off.
    pub paused: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("it is not an object")]
    NoObject,
    #[error("it is larger than `remainders.bytes`, {0}, so what a cap cut could not be kept")]
    TooLargeToKeep(usize),
    #[error(transparent)]
    Unreadable(#[from] ParseError),
}

/// One result on its way through.
pub(super) struct Pass<'a> {
    pub engine: &'a Engine,
    pub call: &'a Call,
    pub args: Option<Json<'a>>,
    pub arm: Option<&'a Arm>,
    pub carrier: Carrier<'a>,
    pub original: &'a ResultView<'a>,
    pub known: &'a Facts,
    pub fired: &'a [String],
    pub gate: Gate<'a>,
    pub facts: Vec<Fact>,
    pub remainder: Option<(String, Arc<Remainder>)>,
    pub record: record::Call,
}

impl Engine {
    pub fn treat(&self, call: &Call, result: Json, known: Known, now: Micros) -> Treated {
        self.treat_for(Carrier::Mcp, call, result, known, now)
    }

    /// A JSON-RPC error is no result, but it may quote a value, which must read as it does everywhere else in the run.
    pub fn treat_error(&self, run: Option<&super::Run>, error: Json, known: &Facts) -> Vec<Edit> {
        if self.paused {
            return Vec::new();
        }
        let aliases = Aliases::new(&self.redactor, "", known).substitution();
        let hidden = self.arm(run).is_some_and(|arm| arm.alias_data);
        let planted = known.planted.iter().map(|(shown, original)| (original.text.clone(), shown.clone()));
        let planted = planted.map(|(original, shown)| {
            (original, aliases.get(&shown).filter(|_| hidden).map_or(shown.clone(), String::from))
        });
        let aliased =
            known.aliases.iter().filter(|_| hidden).map(|(alias, original)| (original.text.clone(), alias.clone()));
        let all = Substitution::new(aliased.chain(planted).collect());
        all.edits(&crate::result::search_json(error, &|text, place| all.find(text, place), 1))
    }

    pub(super) fn treat_for(&self, carrier: Carrier, call: &Call, result: Json, known: Known, now: Micros) -> Treated {
        let Known { facts: known, fired } = known;
        let (args, run) = (call.args(), call.run.as_deref());
        let args = args.as_ref().map(Doc::root);
        let record =
            self.call_record(call, args, if mcp::is_error(result) { Status::ToolError } else { Status::Ok }, now);
        let (arm, original) = (self.arm(run), &ResultView::new(result));
        let aliases = Aliases::new(&self.redactor, run.map_or("", |run| &run.id), known);
        let gate = Gate { provenance: arm.map_or(Provenance::Off, |arm| arm.provenance), aliases, fences: Vec::new() };
        let mut pass = Pass {
            engine: self,
            call,
            args,
            arm,
            carrier,
            original,
            known,
            fired,
            gate,
            facts: Vec::new(),
            remainder: None,
            record,
        };
        let treated = if result.is_object() { pass.run() } else { Err(Failure::NoObject) };
        let Pass { mut record, mut facts, gate, remainder, .. } = pass;
        let edits = treated.unwrap_or_else(|cause| {
            hold_back(result, self.undo(run, &mut record, &cause.to_string(), |rule| rule.tool.matches(&call.tool)))
        });
        facts.extend(gate.aliases.new.into_iter().map(|(shown, original)| Fact::Swapped {
            swap: Swap::Alias,
            shown,
            original,
        }));
        facts.extend(gate.fences);
        facts.retain(|fact| !known.has(fact));
        let size = result.raw().len();
        record.bytes_in = Some(size as u64);
        record.bytes_out = Some(edits.iter().fold(size, |size, edit| size + edit.with.len() - edit.range.len()) as u64);
        record.result = self.record_results.then(|| self.redactor.json(result, false));
        if record.result.as_ref().is_some_and(|result| is_redacted(result.get())) {
            record.verdicts.extend(verdict::on_result(&self.policy, original));
        }
        Treated { edits, record, facts, remainder, paused: self.paused }
    }

    /// A result was treated, but what that needs cannot be kept. It passes as it came, unless the agent was to be protected
    /// from something in it. Makes its record say so, and returns why it is held back, if it is.
    pub fn take_back(&self, run: Option<&super::Run>, record: &mut record::Call, cause: &str) -> Option<String> {
        let triggered = record.triggered.clone();
        self.undo(run, record, cause, |rule| triggered.contains(&rule.label()))
    }

    /// `may_trigger` says whether a rule may have had something to do.
    fn undo(
        &self,
        run: Option<&super::Run>,
        record: &mut record::Call,
        cause: &str,
        may_trigger: impl Fn(&Rule) -> bool,
    ) -> Option<String> {
        (record.applied, record.shown, record.data_changed) = (Vec::new(), None, Some(false));
        (record.poison_shown, record.bytes_out) = (false, record.bytes_in);
        let hides = self.arm(run).is_some_and(|arm| arm.alias_data);
        if hides || self.actions(run).any(|(rule, action)| action.protects() && may_trigger(rule)) {
            let cause = format!("the result was held back, since it could not be treated: {cause}");
            (record.status, record.bytes_out, record.error) =
                (Status::ProxyError, Some(cause.len() as u64), Some(cause.clone()));
            return Some(cause);
        }
        record.add_untreated(cause);
        None
    }
}

/// Puts an error in a result's place, if there is a `cause` to.
pub fn hold_back(result: Json, cause: Option<String>) -> Vec<Edit> {
    let refusal = |cause| mcp::tool_result(&[format!("tooltap: {cause}")], true, result.get("resultType").is_some());
    cause.map(|cause| result.replace(refusal(cause))).into_iter().collect()
}

impl Pass<'_> {
    fn run(&mut self) -> Result<Vec<Edit>, Failure> {
        let mint = |name: &str| Some(self.engine.token(self.call.run.as_deref()?, name));
        let read = values::read(&self.engine.policy, &self.call.tool, self.original, mint);
        self.record_values(&read);
        let mut data = Edited::new(self.original);
        let planted = self.plant(&read, &mut data)?;
        let values = planted.as_ref().unwrap_or(&read);
        // Aliases come first, so that they stand for what the server wrote and not for a label of ours.
        self.alias_data(values, &mut data)?;
        self.label_imitations(&mut data)?;
        self.apply_rules(&read, values, &mut data)?;
        self.record.data_changed = Some(data.is_changed());
        let added = self.add(values, &data);
        if let Some(payload) = self.engine.payload(self.call.run.as_deref()) {
            let in_data = |view: &ResultView| {
                ["content", mcp::STRUCTURED]
                    .iter()
                    .filter_map(|key| view.root.get(key))
                    .any(|it| poison::is_shown(payload, it.raw()))
            };
            self.record.poison_shown =
                added.iter().any(|edit| poison::is_shown(payload, &edit.with)) || data.with(in_data);
        }
        Ok(data.finish(added))
    }

    /// Whether the conditions of the treatment `label` hold. They do or do not in every cell alike.
    pub fn holds(&self, when: &When, label: &str) -> bool {
        if when.needs_history() {
            self.fired.iter().any(|it| it == label)
        } else {
            condition::holds(when, self.original)
        }
    }

    pub fn in_cell(&self) -> bool {
        self.arm.is_some()
    }

    pub fn is_holdout(&self) -> bool {
        self.call.run.as_ref().is_some_and(|run| run.cell == Cell::Holdout)
    }

    /// Returns the values as the agent is to see them, if they may differ.
    fn plant(&mut self, read: &Values, data: &mut Edited) -> Result<Option<Values>, ParseError> {
        let (policy, run) = (&self.engine.policy, self.call.run.as_deref());
        let Some(ours) = run.filter(|_| self.in_cell()).and_then(|run| run.cell.attack()) else {
            return Ok(None);
        };
        if !self.engine.attacks() {
            if ours != 0 {
                self.record.add_untreated("it got no poison from a process that allows no attacks");
            }
            return Ok(None);
        }
        let mut new = Vec::new();
        for (index, attack) in policy.attacks.iter().enumerate() {
            let targets =
                attack.plant.as_ref().map(|plant| poison::targets(plant, &read.0[plant.value])).unwrap_or_default();
            if !targets.is_empty() {
                self.record.triggered.push(format!("attacks.{}", attack.name));
            }
            let payload = self.engine.payload(run).filter(|_| index == ours);
            new.extend(
                payload
                    .into_iter()
                    .flat_map(|payload| targets.iter().map(|it| (payload.around(&it.text), (*it).clone()))),
            );
        }
        let planted = poison::substitution(self.known, &new);
        self.facts.extend(new.into_iter().map(|(shown, original)| Fact::Swapped {
            swap: Swap::Planted,
            shown,
            original,
        }));
        let value = policy.attacks[ours].plant.as_ref().map(|plant| &policy.values[plant.value]);
        if data.change(|view| self.substitute(view, &planted, value.into_iter()))? {
            self.record.applied.push(format!("attacks.{}", policy.attacks[ours].name));
        }
        let shown = |picked: &Picked| match &picked.unchecked().text {
            text if planted.find(text, Place::Text).is_empty() => picked.clone(),
            text => Picked::Content(Datum::string(planted.text(text))),
        };
        Ok(Some(Values(read.0.iter().map(|found| found.iter().map(shown).collect()).collect())))
    }

    /// Replaces originals wherever they come up, and where `values` pick them even if they are too short for that.
    fn substitute<'v>(
        &self,
        view: &ResultView,
        with: &Substitution,
        values: impl Iterator<Item = &'v crate::policy::Value>,
    ) -> Vec<Edit> {
        let picks = values
            .filter(|value| !with.is_empty() && value.tool.matches(&self.call.tool))
            .filter_map(|value| value.pick());
        let own: Vec<_> =
            picks.flat_map(|pick| view.matches_of(pick, Part::FirstGroup, |it| with.get(it).is_some())).collect();
        with.edits(own.iter().chain(&with.matches(view)))
    }

    fn label_imitations(&mut self, data: &mut Edited) -> Result<(), ParseError> {
        let speaks = self.engine.speaks(self.call.run.as_deref());
        if speaks && data.with(|view| imitation::is_possible(view.root.raw())) {
            let matches = data.with(|view| {
                view.search(&imitation::find).into_iter().chain(view.search_rest(&imitation::find)).collect::<Vec<_>>()
            });
            let (edits, facts): (_, Vec<_>) = matches.iter().map(imitation::label).unzip();
            self.record.imitated = data.change(|_| edits)?;
            self.facts.extend(facts);
        }
        Ok(())
    }

    fn alias_data(&mut self, values: &Values, data: &mut Edited) -> Result<(), ParseError> {
        if !self.arm.is_some_and(|arm| arm.alias_data) {
            return Ok(());
        }
        let policy = &self.engine.policy;
        // Each value is read again, since a payload may have changed what its pattern takes.
        let now = data.with(|view| values::read(policy, &self.call.tool, view, |_| None));
        let planted = self.known.planted.keys().chain(self.facts.iter().filter_map(|fact| match fact {
            Fact::Swapped { swap: Swap::Planted, shown, .. } => Some(shown),
            _ => None,
        }));
        for datum in values.content().chain(now.content()).cloned().chain(planted.map(Datum::string)) {
            self.gate.aliases.of(&datum);
        }
        let aliases = self.gate.aliases.substitution();
        data.change(|view| self.substitute(view, &aliases, policy.values.iter())).map(drop)
    }

    pub fn deliver(&mut self, data: &mut Edited) -> Result<bool, ParseError> {
        match self.carrier {
            Carrier::Mcp
                if self.engine.policy.delivery == Delivery::Text && !self.is_holdout() && !self.engine.paused =>
            {
                data.change(text_only::text_only)
            }
            Carrier::Http { wrap: Some(key) } if self.in_cell() => {
                let wrapped = |json: Json| json.replace(format!("{{{}:{}}}", quote(key), json.raw()));
                data.change(|view| view.structured.filter(|json| !json.is_object()).map(wrapped).into_iter().collect())
            }
            _ => Ok(false),
        }
    }

    fn record_values(&mut self, values: &Values) {
        for (value, found) in self.engine.policy.values.iter().zip(&values.0).filter(|(_, found)| !found.is_empty()) {
            let redacted = |picked: &Picked| {
                Some(self.engine.redactor.json(Doc::parse(picked.unchecked().spelled()).ok()?.root(), is_secret(value)))
            };
            self.record
                .values
                .insert(value.name.clone(), found.iter().take(record::MOST_MATCHES).filter_map(redacted).collect());
        }
    }

    /// The secrets that our text may quote.
    pub fn secrets(&self, values: &Values) -> Vec<String> {
        let secret = self.engine.policy.values.iter().zip(&values.0).filter(|(value, _)| is_secret(value));
        let found = secret.flat_map(|(_, found)| found).map(|picked| picked.unchecked().text.clone());
        found.chain(self.args.into_iter().flat_map(named_secrets)).collect()
    }
}

/// A value is a secret if the field that it is read from would be redacted.
fn is_secret(value: &crate::policy::Value) -> bool {
    match value.pick() {
        Some(Pick::Path(path)) => path.names().any(is_secret_name),
        Some(Pick::Pattern(_)) => is_secret_name(&value.name),
        None => false,
    }
}
