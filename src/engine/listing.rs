//! `tools/list`. Every cell gets the same list, since a list that differed would be a treatment of its own.

use super::{Cell, Engine, Run};
use crate::policy::{Action, Delivery, Pick};
use crate::rewrite::addition;
use crate::rewrite::schema::{self, Loss};
use crate::wire::json::{Doc, Edit, Json};

const OUTPUT_SCHEMA: &str = "outputSchema";

impl Engine {
    /// Edits to the message that holds one page of the list.
    pub fn list(&self, run: Option<&Run>, result: Json) -> Vec<Edit> {
        let tools = result.get("tools").into_iter().flat_map(Json::items);
        let mut edits: Vec<_> = tools.flat_map(|tool| self.widen(tool)).collect();
        let differs = !edits.is_empty() && self.policy.share < 1.0;
        if run.is_some_and(|run| run.cell == Cell::Holdout) {
            edits.clear();
        }
        if differs {
            edits.extend(uncacheable(result));
        }
        edits
    }

    fn widen(&self, tool: Json) -> Vec<Edit> {
        let (Some(name), Some(schema)) = (tool.str_at(&["name"]), tool.get(OUTPUT_SCHEMA)) else { return Vec::new() };
        match (self.policy.delivery == Delivery::Both).then(|| self.widened(&name, schema)).flatten() {
            Some(wider) if wider == schema.raw() => Vec::new(),
            Some(wider) => vec![schema.replace(wider)],
            None => tool.remove_keys(&[OUTPUT_SCHEMA]),
        }
    }

    /// A schema that admits what any cell may make of the tool's results.
    fn widened(&self, tool: &str, schema: Json) -> Option<String> {
        let policy = &self.policy;
        let rules =
            policy.rules.iter().enumerate().filter(|(index, rule)| policy.uses_rule(*index) && rule.tool.matches(tool));
        let losses = rules.flat_map(|(_, rule)| &rule.actions).filter_map(|action| match action {
            Action::Strip(Pick::Path(path)) => path.last().map(Loss::Part),
            Action::Strip(Pick::Pattern(pattern)) => Some(Loss::Text(pattern)),
            Action::StripInstructions(_) => None,
        });
        let mut doc = Doc::parse(schema.raw()).ok()?;
        for loss in losses {
            doc = Doc::parse(doc.edited(schema::allow_loss(doc.root(), &loss)?)).ok()?;
        }
        if policy.adds_to(tool) {
            doc = Doc::parse(doc.edited(schema::allow_key(doc.root(), addition::KEY)?)).ok()?;
        }
        Some(doc.into_text().into_owned())
    }
}

/// Keeps a result that depends on the run out of caches. Only modern results have the fields.
pub(super) fn uncacheable(result: Json) -> Vec<Edit> {
    if ["resultType", "ttlMs", "cacheScope"].iter().all(|key| result.get(key).is_none()) {
        return Vec::new();
    }
    vec![result.set("ttlMs", "0"), result.set("cacheScope", "\"private\"")]
}
