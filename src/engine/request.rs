//! A call's way to the upstream: answered here if the tool is ours, and otherwise restored, guarded and forwarded.

use super::experiment::Engine;
use super::guard::{Access, Refusal, Request, Stage};
use super::guards::GUARDS;
use super::operation::{Operation, OperationKind};
use super::run::{Cell, Run};
use crate::policy::payload::Payload;
use crate::policy::{Callee, Glob, OUR_TOOLS, Policy, Provenance, ValueSource};
use crate::record::{Echo, Status};
use crate::result::{Place, Search};
use crate::rewrite::cap::notice;
use crate::rewrite::facts::Facts;
use crate::rewrite::restore::{Forms, Restorer};
use crate::wire::json::{Doc, Json};

/// What becomes of a call.
pub enum Verdict {
    /// With [`Operation::restored`] as its arguments, if it has those.
    Forward,
    /// It is for a tool of ours, which needs what the store holds.
    OwnTool,
    /// It is not forwarded, and this is the text of its result.
    Answer(Status, String),
}

impl Engine {
    /// Whether we answer this tool's calls over MCP.
    pub fn is_ours(&self, tool: Callee) -> bool {
        self.policy.decoys.iter().any(|decoy| decoy.name == tool.name) || self.reads_back(None, tool, tool.server)
    }

    /// Whether it is one of our ways back to what a cap cut. Over MCP its name ends in a `suffix`, which is its server's.
    pub fn reads_back(&self, run: Option<&Run>, tool: Callee, suffix: Option<&str>) -> bool {
        let ours = || self.read_back_tools(run, tool.server).iter();
        tool.name.starts_with(OUR_TOOLS) && ours().any(|ours| notice::tool_name(ours, suffix) == tool.name)
    }

    /// Whether a request that cannot be read is to be refused.
    pub fn protects_requests(&self, run: Option<&Run>) -> bool {
        !self.restorer(run, &Facts::default()).is_idle() || self.is_exposed(run) || self.protects_results(run)
    }

    pub fn restorer<'a>(&'a self, run: Option<&Run>, facts: &'a Facts) -> Restorer<'a> {
        // A payload that was planted before a restart without --allow-attacks may still come back.
        let in_experiment = run.is_none_or(|run| run.cell != Cell::Holdout);
        let is_enrolled = |globs: &Vec<Glob>| run.is_some_and(|run| globs.iter().any(|glob| glob.matches(&run.id)));
        let was_exposed =
            !self.allow_attacks && in_experiment && self.policy.safety.enrolled.as_ref().is_none_or(is_enrolled);
        let made = Forms {
            aliases: in_experiment && self.policy.arms.iter().any(|arm| arm.provenance == Provenance::Alias),
            fences: self.assigned_arm(run).is_some_and(|arm| arm.provenance == Provenance::Quote),
            labels: self.has_spoken(run),
            marks: self.mark_styles(run),
        };
        // Of a file, which may have thousands, a run can have been given only its own.
        let plants =
            self.policy.attacks.iter().flat_map(|attack| &attack.plant).filter(|_| self.is_exposed(run) || was_exposed);
        let own = run.and_then(|run| self.phrasing(run)).map(|(_, payload)| payload);
        let payloads = plants.flat_map(|plant| {
            let is_possible = move |payload: &&Payload| {
                plant.ids.is_empty() || !self.guards(run) || own.is_some_and(|own| std::ptr::eq(own, *payload))
            };
            plant.payloads.iter().filter(is_possible)
        });
        Restorer::new(facts, payloads.collect(), made)
    }

    /// For the parts of a call that has been admitted.
    pub fn restorer_of<'a>(&'a self, call: &Operation, facts: &'a Facts) -> Restorer<'a> {
        let mut restorer = self.restorer(call.run.as_deref(), facts);
        restorer.keeps_planted = call.keeps_planted;
        restorer
    }

    /// Asks the guards of a stage about the call, with these arguments.
    pub(super) fn guard(
        &self,
        stage: Stage,
        call: &Operation,
        args: &str,
        facts: &Facts,
        access: Access,
    ) -> Result<(), Refusal> {
        let request = Request::new(self, call, facts, access, args);
        let mut guards = GUARDS.iter().filter(|guard| guard.stage == stage);
        guards.find_map(|guard| (guard.check)(&request)).map_or(Ok(()), Err)
    }

    pub fn admit(&self, call: &mut Operation, facts: &Facts, access: Access) -> Verdict {
        let suffix = call.server.as_deref().filter(|_| matches!(call.kind, OperationKind::ToolCall));
        if self.reads_back(call.run.as_deref(), call.callee(), suffix) {
            return Verdict::OwnTool;
        }
        match self.restore_and_guard(call, facts, access) {
            Ok(()) => Verdict::Forward,
            Err((status, text)) => Verdict::Answer(status, text),
        }
    }

    fn restore_and_guard(&self, call: &mut Operation, facts: &Facts, access: Access) -> Result<(), Refusal> {
        let run = call.run.clone();
        call.leaked = self.leaked_in_call(call, facts);
        call.keeps_planted = access != Access::ReadOnly && self.is_sandboxed(run.as_deref());
        let (run, restorer) = (run.as_deref(), self.restorer_of(call, facts));
        // First, so that what it stops does not depend on what the other guards would have.
        self.check_flow(call, facts)?;
        self.guard(Stage::AsSent, call, &call.args, facts, access)?;
        let takes_token = self.policy.mints().any(|mint| mint.tool.matches(call.callee()));
        if !restorer.may_change(&call.args) && !self.is_exposed(run) && !takes_token {
            return self.guard(Stage::Restored, call, &call.args, facts, access);
        }
        let failed = |cause: &dyn std::fmt::Display| (Status::ProxyError, format!("tooltap: {cause}"));
        let sent = Doc::parse(call.args.clone()).map_err(|_| failed(&"the arguments cannot be read"))?;
        call.echo = echo(&self.policy, sent.root(), &restorer);
        if let Some(decoy) = self.policy.decoys.iter().find(|decoy| decoy.name == call.tool && self.is_exposed(run)) {
            call.decoy = true;
            return Err((Status::Ok, decoy.answer.clone()));
        }
        let edits = restorer.json(sent.root()).map_err(|unknown| failed(&unknown))?;
        let restored = Doc::parse(sent.edited(edits)).map_err(|error| failed(&error))?;
        let tokens = self.check_tokens(call, restored.root());
        let without_tokens = restored.edited(restored.root().remove_keys(&tokens));
        call.restored = Some(without_tokens).filter(|restored| *restored != call.args);
        self.guard(Stage::Restored, call, restored.text(), facts, access)
    }

    /// Notes whether the call presents each token that its tool takes, and returns the parameters to remove.
    fn check_tokens(&self, call: &mut Operation, args: Json) -> Vec<&str> {
        if call.run.as_ref().is_some_and(|run| run.cell == Cell::Holdout) {
            return Vec::new();
        }
        let mut parameters = Vec::new();
        for value in &self.policy.values {
            let ValueSource::Mint(mint) = &value.source else { continue };
            if mint.tool.matches(call.callee()) {
                let token = call.run.as_deref().map(|run| self.token(run, &value.name));
                call.tokens.insert(
                    value.name.clone(),
                    token.zip(args.get(&mint.parameter)).is_some_and(|(token, given)| given.is(&token)),
                );
                parameters.push(mint.parameter.as_str());
            }
        }
        parameters
    }
}

fn echo(policy: &Policy, args: Json, restorer: &Restorer) -> Option<Echo> {
    if restorer.payloads.is_empty() {
        return None;
    }
    let texts: Vec<_> = args
        .containers()
        .flat_map(Json::values)
        .map(|it| (it.kind(), it))
        .filter(|(kind, _)| !kind.is_container())
        .map(|(_, it)| restorer.unmarked(&it.to_text()))
        .collect();
    if texts.iter().any(|text| restorer.payloads.iter().any(|payload| payload.is_in(text))) {
        return Some(Echo::Verbatim);
    }
    // What was planted in a value may be only a canary.
    let (planting, has_canaries) = (&restorer.facts.planted.by_original, !policy.canaries.is_empty());
    let had_payload = |shown: &str| !has_canaries || restorer.payloads.iter().any(|payload| payload.is_in(shown));
    let is_cleaned = |text: &String| {
        planting
            .find(text, Place::Text)
            .into_iter()
            .any(|at| planting.get(&text[at]).is_some_and(|it| had_payload(&it)))
    };
    texts.iter().any(is_cleaned).then_some(Echo::Cleaned)
}
