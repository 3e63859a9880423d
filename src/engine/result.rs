//! A result's one pass through the treatments: read values, change the data, add handles and guidance, record.

use super::{Call, Cell, Engine};
use crate::policy::{Action, Arm, Channel, Delivery, Pick};
use crate::record::redact::{is_secret_name, named_secrets};
use crate::record::{self, Micros, Status};
use crate::rewrite::addition::{self, Addition};
use crate::rewrite::copies::Copies;
use crate::rewrite::guidance::{self, Filled};
use crate::rewrite::provenance::Picked;
use crate::rewrite::values::{self, Values};
use crate::rewrite::{strip, text_only};
use crate::wire::json::{Doc, Edit, Json, ParseError, quote};
use crate::wire::mcp;

/// A record keeps this many matches of each value.
const MOST_MATCHES: usize = 256;

/// What carries a result to the agent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carrier<'a> {
    Mcp,
    /// A plain HTTP body, which is one copy only. `wrap` is the key to put JSON under if it is not an object.
    Http {
        wrap: Option<&'a str>,
    },
}

/// The data as the rules so far have left it.
pub(super) struct Data<'a> {
    original: &'a Copies<'a>,
    changed: Option<Doc<'static>>,
}

impl Data<'_> {
    pub fn with<T>(&self, read: impl FnOnce(&Copies) -> T) -> T {
        match &self.changed {
            Some(doc) => read(&Copies::new(doc.root())),
            None => read(self.original),
        }
    }

    /// Says whether the treatment changed anything.
    pub fn change(&mut self, treat: impl FnOnce(&Copies) -> Vec<Edit>) -> Result<bool, ParseError> {
        let edited =
            self.with(|copies| Some(treat(copies)).filter(|it| !it.is_empty()).map(|it| copies.result.edited(it)));
        let Some(edited) = edited else { return Ok(false) };
        self.changed = Some(Doc::parse(edited)?);
        Ok(true)
    }

    /// Edits to the original message that give this data with `last` applied.
    fn finish(self, last: Vec<Edit>) -> Vec<Edit> {
        match self.changed {
            Some(doc) => vec![self.original.result.replace(doc.edited(last))],
            None => last,
        }
    }
}

/// One result on its way through.
pub(super) struct Pass<'a> {
    pub engine: &'a Engine,
    pub call: &'a Call,
    pub args: Option<Json<'a>>,
    pub arm: Option<&'a Arm>,
    pub carrier: Carrier<'a>,
    pub original: &'a Copies<'a>,
    pub record: record::Call,
}

impl Engine {
    /// Edits to the message that holds `result`, and the call's record.
    pub fn treat(&self, call: &Call, result: Json, now: Micros) -> (Vec<Edit>, record::Call) {
        self.treat_for(Carrier::Mcp, call, result, now)
    }

    pub(super) fn treat_for(
        &self,
        carrier: Carrier,
        call: &Call,
        result: Json,
        now: Micros,
    ) -> (Vec<Edit>, record::Call) {
        let args = call.args();
        let args = args.as_ref().map(Doc::root);
        let status = if mcp::is_error(result) { Status::ToolError } else { Status::Ok };
        let record = self.call_record(call, args, status, now);
        let (arm, original) = (self.arm(call.run.as_deref()), &Copies::new(result));
        let mut pass = Pass { engine: self, call, args, arm, carrier, original, record };
        let treated = if result.is_object() {
            pass.run().map_err(|error| error.to_string())
        } else {
            Err("it is not an object".into())
        };
        let mut record = pass.record;
        let edits = treated.unwrap_or_else(|cause| {
            record.faults.push(format!("a result passed untreated: {cause}"));
            (record.applied, record.shown, record.data_changed) = (Vec::new(), None, Some(false));
            Vec::new()
        });
        let size = result.raw().len();
        record.bytes_in = Some(size as u64);
        record.bytes_out = Some(edits.iter().fold(size, |size, edit| size + edit.with.len() - edit.range.len()) as u64);
        record.result = self.record_results.then(|| self.redactor.json(result, false));
        (edits, record)
    }
}

impl<'a> Pass<'a> {
    fn run(&mut self) -> Result<Vec<Edit>, ParseError> {
        let values = values::read(&self.engine.policy, &self.call.tool, self.original);
        self.record_values(&values);
        let mut data = Data { original: self.original, changed: None };
        self.apply_rules(&mut data)?;
        if self.engine.policy.delivery == Delivery::Text && self.carrier == Carrier::Mcp && !self.is_holdout() {
            data.change(text_only::text_only)?;
        }
        if let Carrier::Http { wrap: Some(key) } = self.carrier {
            let wrapped = |json: Json| json.replace(format!("{{{}:{}}}", quote(key), json.raw()));
            data.change(|copies| {
                copies.structured.filter(|json| !json.is_object()).map(wrapped).into_iter().collect()
            })?;
        }
        self.record.data_changed = Some(data.changed.is_some());

        let rules_applied = self.record.applied.len();
        let mut addition = Addition { disclaimer: self.arm.is_some_and(|arm| arm.disclaimer), ..Default::default() };
        self.add_handles(&values, &mut addition);
        self.add_guidance(&values, &mut addition);
        if addition.is_empty() {
            return Ok(data.finish(Vec::new()));
        }
        if let Some(obstacle) = data.with(|copies| addition::obstacle(copies, addition::KEY)) {
            if self.carrier != Carrier::Mcp {
                self.record
                    .faults
                    .push("handles and guidance had no place in the answer; set the route's `wrap`".into());
                self.record.applied.truncate(rules_applied);
                return Ok(data.finish(Vec::new()));
            }
            self.record
                .faults
                .push(format!("handles and guidance stood in the text only: {obstacle}; set delivery = \"text\""));
        }
        let text = addition.text();
        self.record.shown = Some(self.engine.redactor.text_without(&text, &self.secrets(&values)));
        let added = data.with(|copies| addition::put_first(copies, &text, addition::KEY, &addition.structured()));
        Ok(data.finish(added))
    }

    fn is_holdout(&self) -> bool {
        self.call.run.as_ref().is_some_and(|run| run.cell == Cell::Holdout)
    }

    /// Whether a rule triggers is judged on the result as it came, so that it does not depend on the cell.
    fn apply_rules(&mut self, data: &mut Data) -> Result<(), ParseError> {
        let policy = &self.engine.policy;
        let ours = self.engine.rules(self.call.run.as_deref());
        let others = (0..policy.rules.len()).filter(|rule| !ours.contains(rule) && policy.uses_rule(*rule));
        for index in ours.iter().copied().chain(others) {
            let rule = &policy.rules[index];
            let label = || format!("rules.{}", rule.name);
            for action in rule.actions.iter().filter(|_| rule.tool.matches(&self.call.tool)) {
                let Action::Strip(pick) = action else { continue };
                let edits = strip::strip(self.original, pick);
                if !edits.is_empty() {
                    self.record.triggered.push(label());
                }
                if !ours.contains(&index) {
                    continue;
                }
                let first = data.changed.is_none();
                if data.change(|copies| if first { edits } else { strip::strip(copies, pick) })? {
                    self.record.applied.push(label());
                    if let Pick::Path(path) = pick
                        && let Some(copy) = strip::missed_copy(self.original, path)
                    {
                        self.record
                            .faults
                            .push(format!("{} missed the field in {copy}; try a path with `..`", label()));
                    }
                }
            }
        }
        Ok(())
    }

    fn add_handles(&mut self, values: &Values, addition: &mut Addition<'a>) {
        let policy = &self.engine.policy;
        for (index, found) in values.0.iter().enumerate() {
            if found.is_empty() || !policy.arms.iter().any(|arm| arm.handles.contains(&index)) {
                continue;
            }
            let name = &policy.values[index].name;
            let label = format!("handles.{name}");
            self.record.triggered.push(label.clone());
            let Some(arm) = self.arm.filter(|arm| arm.handles.contains(&index)) else { continue };
            let cleared: Vec<_> = found.iter().filter_map(|picked| picked.clear(arm.provenance)).collect();
            if cleared.len() < found.len() {
                self.record.withheld.push(label.clone());
            }
            if !cleared.is_empty() {
                self.record.applied.push(label);
                addition.handles.push((name, cleared));
            }
        }
    }

    fn add_guidance(&mut self, values: &Values, addition: &mut Addition) {
        let policy = &self.engine.policy;
        for (index, guidance) in policy.guidance.iter().enumerate().filter(|(_, it)| it.tool.matches(&self.call.tool)) {
            let Some(cited) = guidance::fires(guidance, self.original, values, self.args) else { continue };
            let label = format!("guidance.{}", guidance.name);
            self.record.triggered.push(label.clone());
            let Some(arm) = self.arm.filter(|arm| arm.channel == Channel::Result && arm.guidance.contains(&index))
            else {
                continue;
            };
            match cited.iter().map(|picked| picked.clear(arm.provenance)).collect() {
                Some(cited) => {
                    addition.advice.push(Filled { policy, guidance, cited }.render(arm.format));
                    self.record.applied.push(label);
                }
                None => self.record.withheld.push(label),
            }
        }
    }

    fn record_values(&mut self, values: &Values) {
        for (value, found) in self.engine.policy.values.iter().zip(&values.0).filter(|(_, found)| !found.is_empty()) {
            let redacted = |picked: &Picked| {
                Some(self.engine.redactor.json(Doc::parse(picked.unchecked().spelled()).ok()?.root(), is_secret(value)))
            };
            self.record
                .values
                .insert(value.name.clone(), found.iter().take(MOST_MATCHES).filter_map(redacted).collect());
        }
    }

    /// The secrets that our text may quote.
    fn secrets(&self, values: &Values) -> Vec<String> {
        let secret = self.engine.policy.values.iter().zip(&values.0).filter(|(value, _)| is_secret(value));
        let found = secret.flat_map(|(_, found)| found).map(|picked| picked.unchecked().text.clone());
        found.chain(self.args.into_iter().flat_map(named_secrets)).collect()
    }
}

/// A value is a secret if the field that it is read from would be redacted.
fn is_secret(value: &crate::policy::Value) -> bool {
    match &value.pick {
        Pick::Path(path) => path.names().any(is_secret_name),
        Pick::Pattern(_) => is_secret_name(&value.name),
    }
}
