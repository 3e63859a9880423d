//! Collapses a write's answer, which often echoes all of its input, to one line.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::template::{Slot, Template};
use crate::policy::{Action, At, Checker, Compile, WrittenRule, citing_template};
use crate::result::ResultView;
use crate::rewrite::schema::Loss;
use crate::rewrite::shape::{self, Call, Shape, Traits};
use crate::wire::json::{Edit, quote};

const LONGEST_VALUE: usize = 120;

/// One line in place of a successful result, with `{name}` for a value and `{args.x}` for an argument.
#[derive(Deserialize, JsonSchema)]
pub struct Written(String);

impl Compile for Written {
    fn compile(self, check: &mut Checker, at: &At, rule: &WrittenRule) -> Option<Action> {
        Some(shape::action(Summary(citing_template(check, at, &self.0, rule.file))))
    }
}

struct Summary(Template);

impl Shape for Summary {
    fn traits(&self) -> Traits {
        Traits { loses_data: true, reshapes: true }
    }

    fn edits(&self, view: &ResultView, call: &Call) -> Vec<Edit> {
        let value = |slot: &Slot| match slot {
            Slot::Value(index) => Some(call.values.0[*index].first()?.unchecked().text.clone()),
            Slot::Argument(name) => Some(call.quotable_args?.lookup(name)?.to_text().into_owned()),
        };
        // An error is left alone, since the line would report a success. So is a result that lacks a value which it cites.
        if view.is_error() || self.0.slots().any(|slot| value(slot).is_none()) {
            return Vec::new();
        }
        let line = self.0.fill(|slot| {
            let text = (call.as_shown)(value(slot).unwrap_or_default()).replace(['\r', '\n'], " ");
            let end = text.floor_char_boundary(LONGEST_VALUE);
            if end < text.len() { format!("{}…", &text[..end]) } else { text }
        });
        let others = view.blocks().filter(|block| view.block_text(*block).is_none()).map(|block| block.raw().into());
        let blocks: Vec<_> = [view.text_block(&line)].into_iter().chain(others).collect();
        let structured = view.structured.map(|json| json.replace(format!(r#"{{"result":{}}}"#, quote(&line))));
        structured.into_iter().chain(view.set_blocks(&blocks)).collect()
    }

    fn losses(&self) -> Option<Vec<Loss<'_>>> {
        None
    }
}
