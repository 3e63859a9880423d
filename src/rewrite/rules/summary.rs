//! Collapses a write's answer, which often echoes all of its input, to one line.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::template::{Slot, Template};
use crate::policy::{Action, At, Checker, Compile, WrittenRule, citing_template};
use crate::record::state::Datum;
use crate::result::ResultView;
use crate::rewrite::provenance::Picked;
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
            Slot::Value(index) => call.values.of(*index).next(),
            Slot::Argument(name) => Some(Picked::Content(Datum::of(call.quotable_args?.lookup(name)?))),
        };
        // An error is left alone, since the line would report a success. So is a result that lacks a value which it cites.
        let cited: Option<Vec<_>> = self.0.slots().map(value).collect();
        let quoted = |cited: Vec<Picked>| {
            cited.into_iter().map(|it| (call.quote)(it, LONGEST_VALUE)).collect::<Option<Vec<_>>>()
        };
        let Some(mut quoted) = cited.filter(|_| !view.is_error()).and_then(quoted).map(Vec::into_iter) else {
            return Vec::new();
        };
        let line = self.0.fill(|_| quoted.next().unwrap_or_default());
        let others = view.blocks().filter(|block| view.block_text(*block).is_none()).map(|block| block.raw().into());
        let blocks: Vec<_> = [view.text_block(&line)].into_iter().chain(others).collect();
        let structured = view.structured.map(|json| json.replace(format!(r#"{{"result":{}}}"#, quote(&line))));
        structured.into_iter().chain(view.set_blocks(&blocks)).collect()
    }

    fn losses(&self) -> Option<Vec<Loss<'_>>> {
        None
    }
}
