//! `tools/list`. Every cell gets the same list, since a list that differed would be a treatment of its own.

use serde_json::json;

use super::{Cell, Engine, Run};
use crate::policy::{Action, Delivery, Pick, Source};
use crate::rewrite::addition;
use crate::rewrite::cap::notice;
use crate::rewrite::schema::{self, Loss};
use crate::rewrite::shape::{empty, errors};
use crate::wire::json::{Doc, Edit, Json, quote};
use crate::wire::path::Selector;

const OUTPUT_SCHEMA: &str = "outputSchema";

impl Engine {
    /// Edits to the message that holds one page of the list, or why there can be no list. Our own tools go on the
    /// `first` page, which is the one that every client reads.
    pub fn list(&self, run: Option<&Run>, result: Json, first: bool) -> Result<Vec<Edit>, String> {
        let Some(tools) = result.get("tools").filter(|tools| tools.kind() == crate::wire::json::Kind::Array) else {
            return Ok(Vec::new());
        };
        let by_run = self.policy.share < 1.0 || (self.allow_attacks && !self.policy.decoys.is_empty());
        let mut edits = if by_run { uncacheable(result) } else { Vec::new() };
        if run.is_some_and(|run| run.cell == Cell::Holdout) {
            return Ok(edits);
        }
        let ours = self.own_tools(run);
        for tool in tools.items() {
            let Some(name) = tool.str_at(&["name"]) else { continue };
            if ours.iter().any(|ours| ours["name"] == *name) {
                return Err(format!("the server has a tool named {name}, and so has the policy"));
            }
            edits.extend(self.widen(&name, tool));
            edits.extend(self.offer_tokens(&name, tool)?.filter(|_| !self.paused));
        }
        if first && !ours.is_empty() {
            edits.push(tools.append(&ours.iter().map(|tool| tool.to_string()).collect::<Vec<_>>().join(",")));
        }
        Ok(edits)
    }

    fn own_tools(&self, run: Option<&Run>) -> Vec<serde_json::Value> {
        // A list with no run is a run's all the same if the key arrives with its calls.
        let late = self
            .policy
            .runs
            .from
            .iter()
            .chain(&self.policy.runs.assign_by)
            .any(|it| !matches!(it, Source::Header(_) | Source::Env(_)));
        let decoys =
            self.policy.decoys.iter().filter(|_| self.attacks() && self.is_exposed(run) && (run.is_some() || late));
        decoys.map(|it| json!({"name": it.name, "description": it.description, "inputSchema": {"type": "object", "properties": {}}})).chain(self.recall_tools(run).iter().map(|tool| super::recall::describe(tool))).collect()
    }

    /// Adds the optional parameters in which minted values are presented.
    fn offer_tokens(&self, name: &str, tool: Json) -> Result<Option<Edit>, String> {
        let Some(schema) = tool.get("inputSchema").filter(|schema| schema.is_object()) else { return Ok(None) };
        let properties = schema.get("properties").filter(|properties| properties.is_object());
        let mut members = Vec::new();
        for mint in self.policy.mints().filter(|mint| mint.tool.matches(name)) {
            if properties.is_some_and(|properties| properties.get(&mint.parameter).is_some()) {
                return Err(format!(
                    "the tool {name} has a parameter named {}, and the policy adds one",
                    mint.parameter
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

    fn widen(&self, name: &str, tool: Json) -> Vec<Edit> {
        let Some(schema) = tool.get(OUTPUT_SCHEMA) else { return Vec::new() };
        match (self.policy.delivery == Delivery::Both).then(|| self.widened(name, schema)).flatten() {
            Some(wider) if wider == schema.raw() => Vec::new(),
            Some(wider) => vec![schema.replace(wider)],
            None => tool.remove_keys(&[OUTPUT_SCHEMA]),
        }
    }

    /// A schema that admits what any cell may make of the tool's results.
    fn widened(&self, tool: &str, schema: Json) -> Option<String> {
        let mut doc = Doc::parse(schema.raw()).ok()?;
        for loss in self.losses(tool, schema)? {
            doc = Doc::parse(doc.edited(schema::allow_loss(doc.root(), &loss)?)).ok()?;
        }
        let keys =
            self.policy.actions().filter(|(rule, _)| rule.tool.matches(tool)).filter_map(|(_, action)| match action {
                Action::Cap(_) => Some(notice::KEY),
                Action::Errors { .. } => Some(errors::KEY),
                Action::Empty { .. } => Some(empty::KEY),
                _ => None,
            });
        for key in
            keys.chain(self.policy.adds_to(tool).then_some(addition::KEY)).collect::<std::collections::BTreeSet<_>>()
        {
            doc = Doc::parse(doc.edited(schema::allow_key(doc.root(), key)?)).ok()?;
        }
        Some(doc.into_text().into_owned())
    }

    /// `None` if the results may get another shape altogether.
    fn losses(&self, tool: &str, schema: Json) -> Option<Vec<Loss<'_>>> {
        const ANY_PART: Loss = Loss::Part(&Selector::Wildcard);
        let (policy, mut losses) = (&self.policy, Vec::new());
        for (_, action) in policy.actions().filter(|(rule, _)| rule.tool.matches(tool)) {
            match action {
                Action::Strip(pick) => losses.extend(Loss::of(pick)),
                Action::ServerGuidance(pick) => losses.extend(Loss::of(pick).into_iter().chain([Loss::Strings])),
                Action::Drop(paths) => losses.extend(paths.iter().filter_map(|path| path.last().map(Loss::Part))),
                Action::Keep(_) | Action::Errors { keep: Some(_), .. } => losses.extend([ANY_PART, Loss::Length]),
                Action::Images | Action::DropLines { .. } => losses.push(Loss::Strings),
                // A cap puts what is not an object into one, beside its notice.
                Action::Cap(_) if schema.get("type").is_some_and(|kind| kind.is("object")) => {
                    losses.extend([ANY_PART, Loss::Length])
                }
                Action::Cap(_) | Action::Dedupe | Action::Render(_) | Action::Summary(_) => return None,
                Action::StripInstructions(_) | Action::Errors { .. } | Action::Empty { .. } | Action::UiCopy => {}
            }
        }
        // A planted or aliased value is replaced wherever it comes back, in any tool's result.
        let planted = policy
            .attacks
            .iter()
            .filter(|_| self.allow_attacks)
            .filter_map(|attack| Some(attack.plant.as_ref()?.value));
        let aliased = (0..policy.values.len()).filter(|_| policy.arms.iter().any(|arm| arm.alias_data));
        for value in planted.chain(aliased).map(|index| &policy.values[index]) {
            losses.push(Loss::Strings);
            if let Some(Pick::Path(path)) = value.pick().filter(|_| value.tool.matches(tool)) {
                losses.push(Loss::Type(path.last()));
            }
        }
        Some(losses)
    }
}

/// Keeps a result that depends on the run out of caches. Only modern results have the fields.
pub(super) fn uncacheable(result: Json) -> Vec<Edit> {
    if ["resultType", "ttlMs", "cacheScope"].iter().all(|key| result.get(key).is_none()) {
        return Vec::new();
    }
    vec![result.set("ttlMs", "0"), result.set("cacheScope", "\"private\"")]
}
