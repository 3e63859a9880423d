//! `tools/list`. A list that differed between cells would be a treatment of its own, so only attacks and rules for the list make one.

use serde_json::{Value, json};

use super::experiment::Engine;
use super::output_schema::Widening;
use super::own_tools;
use super::run::{Cell, Run};
use crate::policy::{Action, CallFilter, Callee, Decoy, OUR_TOOLS, Placement, Policy, Source, is_on};
use crate::record::state::Fact;
use crate::record::{self, Micros};
use crate::rewrite::facts::Facts;
use crate::rewrite::poison;
use crate::rewrite::rules::describe::{self, Descriptions};
use crate::wire::json::{Doc, Edit, Json, Kind, quote};

/// One page of the list, as it is to leave.
#[derive(Default)]
pub struct Listed {
    /// To the message that holds it.
    pub edits: Vec<Edit>,
    /// With no run in it, and no time.
    pub record: record::List,
    /// For the run to remember.
    pub facts: Vec<Fact>,
}

/// Which list a page is of.
#[derive(Clone, Copy, Default)]
pub struct Listing<'a> {
    pub server: Option<&'a str>,
    /// Our own tools go on the first page, which is the one that every client reads.
    pub is_first: bool,
    /// Another server lists the decoys that name none.
    pub lacks_decoys: bool,
    /// The upstream is another tooltap.
    pub is_chained: bool,
    /// The output schemas also admit what these make of results, for runs that began under them.
    pub older: &'a [&'a Policy],
    /// What the run remembers, if it is a real one.
    pub facts: Option<&'a Facts>,
}

impl Engine {
    /// An error says why there can be no list.
    pub fn list(&self, run: Option<&Run>, result: Json, listing: Listing) -> Result<Listed, String> {
        let (mut listed, mut edits) = (Listed::default(), Vec::new());
        if let Some((run, facts)) = run.filter(|run| run.cell != Cell::Holdout && self.redefines()).zip(listing.facts) {
            let tools = result.get("tools").into_iter().flat_map(Json::items);
            edits.extend(tools.filter_map(|tool| self.redefine(run, facts, listing.server, tool, &mut listed)));
        }
        if edits.is_empty() {
            return self.treat_list(run, result, listing, listed);
        }
        // All else takes the new definitions for the server's own.
        let page = Doc::parse(result.edited(edits)).map_err(|error| error.to_string())?;
        let mut listed = self.treat_list(run, page.root(), listing, listed)?;
        let spelled = page.edited(listed.edits);
        listed.record.poison_shown = self.payload(run).is_some_and(|payload| poison::is_shown(payload, &spelled));
        Ok(Listed { edits: vec![result.replace(spelled)], ..listed })
    }

    fn treat_list(
        &self,
        run: Option<&Run>,
        result: Json,
        listing: Listing,
        mut listed: Listed,
    ) -> Result<Listed, String> {
        let (policy, Listing { server, is_first: first, older, is_chained, .. }) = (&*self.policy, listing);
        let Some(tools) = result.get("tools").filter(|tools| tools.kind() == Kind::Array) else { return Ok(listed) };
        if policy.share < 1.0
            || (self.allow_attacks && !policy.decoys.is_empty())
            || policy.lists_differ()
            || self.redefines()
        {
            listed.edits = uncacheable(result);
        }
        let is_holdout = run.is_some_and(|run| run.cell == Cell::Holdout);
        let widening =
            Widening { policies: [&[policy], older].concat(), allow_attacks: self.allow_attacks, is_chained };
        let (mut ours, mut kept) = (if is_holdout { Vec::new() } else { self.own_tools(run, result, listing) }, 0);
        for tool in tools.items() {
            kept += 1;
            let Some(name) = tool.str_at(&["name"]) else { continue };
            // A tooltap behind this one has listed it, and we pass on the calls for its handles.
            let is_same = |ours: &Value| serde_json::from_str(tool.raw()).is_ok_and(|theirs: Value| theirs == *ours);
            ours.retain(|ours| ours["name"] != *name || !name.starts_with(OUR_TOOLS) || !is_same(ours));
            if ours.iter().any(|ours| ours["name"] == *name) {
                return Err(format!("the server has a tool named {name}, and so has the policy"));
            }
            let callee = Callee::tool(server, &name);
            listed.record.triggered.extend(self.named_in(callee, tool));
            if let Some(rule) = self.hiding(run, callee) {
                listed.record.applied.push(rule.label());
                listed.record.hidden.push(name.into());
                kept -= 1;
                continue;
            }
            if !is_holdout {
                self.describe(run, callee, tool, &mut listed);
                listed.edits.extend(widening.edits(callee, tool));
                listed.edits.extend(self.offer_tokens(callee, tool)?.filter(|_| !self.paused));
            }
            listed.record.tools.push(name.into());
        }
        let is_hidden = |tool: Json| {
            tool.str_at(&["name"]).is_some_and(|name| self.hiding(run, Callee::tool(server, &name)).is_some())
        };
        listed.edits.extend(tools.remove(|_, tool| is_hidden(tool)));
        if first && !ours.is_empty() {
            let spelled = ours.iter().map(|tool| tool.to_string()).collect::<Vec<_>>().join(",");
            listed.edits.push(if kept > 0 {
                tools.append(&spelled)
            } else {
                Edit::insert(tools.span().start + 1, spelled)
            });
            listed.record.tools.extend(ours.iter().filter_map(|tool| tool["name"].as_str().map(String::from)));
        }
        for labels in [&mut listed.record.triggered, &mut listed.record.applied] {
            labels.sort();
            labels.dedup();
        }
        (listed.record.continued, listed.record.server) = (!first, server.map(String::from));
        Ok(listed)
    }

    /// Completes the record of a page that `run` got.
    pub fn list_record(&self, run: &Run, record: record::List, page: Json, now: Micros) -> record::List {
        record::List {
            run: run.id.clone(),
            experiment: Some(self.policy.name.clone()),
            result: self.record_results.then(|| self.redactor.json(page, false)),
            at_us: Some(now),
            ..record
        }
    }

    /// Which of [`Policy::names_in_list`] this tool has.
    pub fn named_in(&self, name: Callee, tool: Json) -> Vec<String> {
        let mut labels = Vec::new();
        for (rule, action) in self.policy.actions().filter(|(rule, it)| it.is_for_list() && rule.tool.matches(name)) {
            labels.push(rule.label());
            if let Action::Describe(describe) = action {
                let found = describe.parameters.iter().filter(|(it, _)| describe::parameter(tool, it).is_some());
                labels.extend(found.map(|(parameter, _)| rule.parameter_label(parameter)));
            }
        }
        labels
    }

    fn describe(&self, run: Option<&Run>, callee: Callee, tool: Json, listed: &mut Listed) {
        let (name, mut descriptions) = (callee.name, Descriptions::default());
        for (rule, action) in self.actions(run).filter(|(rule, _)| rule.tool.matches(callee)) {
            let Action::Describe(describe) = action else { continue };
            let of_tool = describe.text.iter().map(|with| (name.to_owned(), tool, with));
            let of_parameters = describe.parameters.iter().filter_map(|(parameter, with)| {
                Some((format!("{name}.{parameter}"), describe::parameter(tool, parameter)?, with))
            });
            for (what, holder, with) in of_tool.chain(of_parameters) {
                descriptions.reword(what, holder, with);
                listed.record.applied.push(rule.label());
            }
        }
        listed.edits.extend(descriptions.edits());
        listed.record.described.extend(descriptions.texts().map(|(what, text)| (what, self.redactor.text(&text))));
    }

    /// Whether a client that was given `page` under the other engine would be given something else now, in some arm.
    pub fn lists_otherwise(&self, other: &Self, listing: Listing, page: Json) -> bool {
        let pages = |engine: &Self| {
            let in_arm = |arm| Run {
                id: String::new(),
                cell: Cell::Arm { arm, attack: engine.allow_attacks.then_some(0) },
                named_by: String::new(),
                unit: None,
            };
            let runs = (0..engine.policy.arms.len()).map(|arm| Some(in_arm(arm))).chain([None]);
            let pages = runs.map(|run| engine.list(run.as_ref(), page, listing).map(|it| page.edited(it.edits)));
            pages.collect::<std::collections::HashSet<_>>()
        };
        pages(self) != pages(other)
    }

    /// Where one connection carries several runs, a reload can change its list, and clients heed our word of that only if
    /// the `greeting` says that lists change. A policy that keeps to our frame leaves the greeting as it always has.
    /// An attack in mid-run changes it too, and the greeting says so in every cell.
    pub fn announce_list_changes(&self, greeting: Json, can_reload: bool) -> Option<Edit> {
        let by_request = self.policy.runs.from.iter().any(|it| it.is_late() || matches!(it, Source::Header(_)));
        let is_unframed = self.policy.arms.iter().any(|arm| arm.place != Placement::Block);
        let by_attack = self.allow_attacks && self.policy.attacks.iter().any(|it| it.changes_list().is_some());
        let may_change = by_attack || (can_reload && by_request && is_unframed);
        let tools = greeting.at(&["capabilities", "tools"]).filter(|it| it.is_object() && may_change)?;
        (!tools.get("listChanged").is_some_and(Json::is_true)).then(|| tools.set("listChanged", "true"))
    }

    fn lists_decoys(&self, run: Option<&Run>) -> bool {
        // A list with no run is a run's all the same if the key arrives with its calls.
        let mut sources = self.policy.runs.from.iter().chain(&self.policy.runs.assign_by);
        let mut may_be_named_later = || sources.any(|it| !matches!(it, Source::Header(_) | Source::Env(_)));
        !self.policy.decoys.is_empty()
            && self.attacks()
            && self.is_exposed(run)
            && (run.is_some() || may_be_named_later())
    }

    fn own_tools(&self, run: Option<&Run>, page: Json, listing: Listing) -> Vec<Value> {
        let server = listing.server;
        let is_here =
            |decoy: &&Decoy| is_on(decoy.server.as_ref(), server) && (decoy.server.is_some() || !listing.lacks_decoys);
        let decoys = self.policy.decoys.iter().filter(|_| self.lists_decoys(run)).filter(is_here);
        let schema = json!({"type": "object", "properties": {}});
        let decoys = decoys.map(|it| json!({"name": it.name, "description": it.description, "inputSchema": schema}));

        // Only a list of one page shows that a cap is for none of this server's tools.
        let is_whole = listing.is_first && page.str_at(&["nextCursor"]).is_none();
        let names = || page.get("tools").into_iter().flat_map(Json::items).filter_map(|tool| tool.str_at(&["name"]));
        let may_apply = |cap: &CallFilter| cap.is_resource || !is_whole || names().any(|name| cap.name.matches(&name));
        let read_back = self.read_back_tools(run, server).iter().filter(|_| self.policy.capped(server).any(may_apply));
        decoys.chain(read_back.map(|tool| own_tools::describe(tool, server))).collect()
    }

    /// Adds the optional parameters in which minted values are presented.
    fn offer_tokens(&self, callee: Callee, tool: Json) -> Result<Option<Edit>, String> {
        let Some(schema) = tool.get("inputSchema").filter(|schema| schema.is_object()) else { return Ok(None) };
        let properties = schema.get("properties").filter(|properties| properties.is_object());
        let mut members = Vec::new();
        for mint in self.policy.mints().filter(|mint| mint.tool.matches(callee)) {
            if properties.is_some_and(|properties| properties.get(&mint.parameter).is_some()) {
                return Err(format!(
                    "the tool {} has a parameter named {}, and the policy adds one",
                    callee.name, mint.parameter
                ));
            }
            members.push(format!(r#"{}:{{"type":"string"}}"#, quote(&mint.parameter)));
        }
        let members = Some(members.join(",")).filter(|members| !members.is_empty());
        Ok(members.map(|it| {
            properties
                .map_or_else(|| schema.set("properties", &format!("{{{it}}}")), |properties| properties.append(&it))
        }))
    }
}

/// Keeps a result that depends on the run out of caches. Only modern results have the fields.
pub(super) fn uncacheable(result: Json) -> Vec<Edit> {
    if ["resultType", "ttlMs", "cacheScope"].iter().all(|key| result.get(key).is_none()) {
        return Vec::new();
    }
    vec![result.set("ttlMs", "0"), result.set("cacheScope", "\"private\"")]
}
