//! What a tool's `outputSchema` must admit. It is the same in every cell, the control included.

use std::collections::BTreeSet;

use super::experiment::{Engine, has_marks};
use crate::policy::{Action, Callee, Delivery, Keep, Pick, Policy};
use crate::rewrite::cap::notice;
use crate::rewrite::schema::{self, Loss};
use crate::rewrite::{addition, label_limits, shape};
use crate::wire::json::{Doc, Edit, Json};

const OUTPUT_SCHEMA: &str = "outputSchema";

/// Makes schemas admit what any cell of these policies may make of a result.
pub(super) struct Widening<'a> {
    pub policies: Vec<&'a Policy>,
    pub allow_attacks: bool,
    /// The upstream is another tooltap.
    pub is_chained: bool,
}

impl Engine {
    /// Whether a client may reject what this engine makes of a tool's results, if it was given the tool's definition under
    /// the `listed` policies.
    pub fn outgrows(&self, listed: &[&Policy], name: Callee, tool: Json, is_chained: bool) -> bool {
        let Some(schema) = tool.get(OUTPUT_SCHEMA) else { return false };
        let needed = |policies| {
            let widening = Widening { policies, allow_attacks: self.allow_attacks, is_chained };
            widening.widened(name, schema, |key| schema::may_reject_key(schema, key))
        };
        needed(listed.to_vec()) != needed([listed, &[&self.policy]].concat())
    }
}

impl Widening<'_> {
    pub fn edits(&self, name: Callee, tool: Json) -> Vec<Edit> {
        let Some(schema) = tool.get(OUTPUT_SCHEMA) else { return Vec::new() };
        match self.widened(name, schema, |_| true) {
            Some(wider) if wider == schema.raw() => Vec::new(),
            Some(wider) => vec![schema.replace(wider)],
            None => tool.remove_keys(&[OUTPUT_SCHEMA]),
        }
    }

    /// `None` if the schema has to go. It declares those of our keys that are `wanted`.
    fn widened(&self, tool: Callee, schema: Json, wanted: impl Fn(&str) -> bool) -> Option<String> {
        let mut doc = Doc::parse(schema.raw()).ok()?;
        let (mut keys, mut allowed) = (BTreeSet::new(), BTreeSet::new());
        for policy in &self.policies {
            let earlier = allowed.clone();
            for loss in self.losses(policy, tool, schema)? {
                let name = format!("{loss:?}");
                if !earlier.contains(&name) {
                    doc = Doc::parse(doc.edited(schema::allow_loss(doc.root(), &loss)?)).ok()?;
                    allowed.insert(name);
                }
            }
            keys.extend(added_keys(policy, tool));
        }
        for key in keys.into_iter().filter(|key| wanted(key)) {
            doc = Doc::parse(doc.edited(schema::allow_key(doc.root(), key)?)).ok()?;
        }
        schema::keeps_references(schema, doc.root()).then(|| doc.text().into())
    }

    /// `None` if the results may get another shape altogether.
    fn losses<'p>(&self, policy: &'p Policy, tool: Callee, schema: Json) -> Option<Vec<Loss<'p>>> {
        if policy.delivery == Delivery::Text {
            return None;
        }
        let mut losses = Vec::new();
        for (_, action) in policy.actions().filter(|(rule, _)| rule.tool.matches(tool)) {
            match action {
                Action::Shape { .. } => losses.extend(shape::of(action)?.losses()?),
                Action::ServerGuidance(pick) => {
                    losses.extend(Loss::of(pick).into_iter().chain([Loss::Strings, Loss::Keys]))
                }
                // A cap puts what is not an object into one, beside its notice.
                Action::Cap(cap) if schema.get("type").is_some_and(|kind| kind.is("object")) => {
                    losses.extend(Loss::OF_ANY_PART);
                    losses.extend((cap.keep != Keep::Head).then_some(Loss::OF_EARLIER_ITEMS));
                }
                Action::Cap(_) => return None,
                Action::Describe(_) | Action::Hide | Action::Instructions { .. } | Action::UiCopy => {}
                Action::Mark(_) | Action::Deny(_) | Action::Screen(_) | Action::Pin => {}
            }
        }
        if has_marks(policy) {
            if label_limits::spells_imitation(schema, self.is_chained) {
                return None;
            }
            losses.extend(label_limits::has_any(schema).then_some(Loss::Labels));
        }
        // What looks like a mark is disarmed in any tool's result.
        if policy.actions().any(|(_, action)| matches!(action, Action::Mark(_))) {
            losses.extend([Loss::Strings, Loss::Keys]);
        }
        // A planted or aliased value is replaced wherever it comes back, in any tool's result.
        let planted = policy.planted_values().filter(|_| self.allow_attacks).map(|target| target.value);
        let aliased = (0..policy.values.len()).filter(|_| policy.arms.iter().any(|arm| arm.alias_data));
        for value in planted.chain(aliased).map(|index| &policy.values[index]) {
            losses.extend([Loss::Strings, Loss::Keys]);
            if let Some(Pick::Path(path)) = value.pick().filter(|_| value.tool.matches(tool)) {
                losses.push(Loss::Type(path.last()));
            }
        }
        Some(losses)
    }
}

fn added_keys<'p>(policy: &'p Policy, tool: Callee) -> Vec<&'p str> {
    let for_tool = policy.actions().filter(|(rule, _)| rule.tool.matches(tool));
    let of_rules = for_tool.filter_map(|(_, action)| match action {
        Action::Cap(_) => Some(notice::KEY),
        _ => shape::of(action)?.key(),
    });
    of_rules.chain(policy.arms_adding_to(tool).map(addition::key)).collect()
}
