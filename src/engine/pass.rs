//! One result on its way through the treatments: what they all read, and what they leave for the run and the trace.

use std::sync::Arc;

use super::experiment::Engine;
use super::new_notes::NewNotes;
use super::operation::Operation;
use super::run::Cell;
use crate::policy::{Arm, Screen, When};
use crate::record;
use crate::record::redact::named_secrets;
use crate::record::state::Fact;
use crate::result::{Carrier, ResultView};
use crate::rewrite::cap::remainder::Remainder;
use crate::rewrite::condition;
use crate::rewrite::facts::Facts;
use crate::rewrite::provenance::{Gate, Picked};
use crate::rewrite::values::{self, Values, is_secret};
use crate::wire::chain::Inner;
use crate::wire::json::{Doc, Json, ParseError};

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("it is not an object")]
    NoObject,
    #[error("it is larger than `remainders.bytes`, {0}, so what a cap cut could not be kept")]
    TooLargeToKeep(usize),
    #[error("its text may hold the value `{0}` in JSON that is malformed, follows other text or is nested too deep")]
    Unhidden(String),
    #[error("its aliases are more than runs may remember (--max-stored)")]
    TooManyAliases,
    #[error(transparent)]
    Unreadable(#[from] ParseError),
}

/// What a classifier is to read before a result is released.
pub struct Screening {
    pub label: String,
    pub screen: Screen,
    pub text: String,
}

/// One result on its way through.
pub(super) struct Pass<'a, 'j> {
    pub engine: &'a Engine,
    pub call: &'a Operation,
    pub args: Option<Json<'a>>,
    pub arm: Option<&'a Arm>,
    pub original: &'a ResultView<'j>,
    pub known: &'a Facts,
    pub fired: &'a [String],
    pub inner: Inner,
    pub free_to_store: usize,
    pub gate: Gate<'a>,
    pub notes: NewNotes,
    pub remainder: Option<(String, Arc<Remainder>)>,
    pub screenings: Vec<Screening>,
    pub record: record::Call,
}

impl Pass<'_, '_> {
    /// Whether the conditions of the treatment `label` hold. They do or do not in every cell alike.
    pub fn holds(&self, when: &When, label: &str) -> bool {
        if when.needs_history() {
            self.fired.iter().any(|it| it == label)
        } else {
            condition::holds(when, self.original)
        }
    }

    /// A JSON-RPC error is no result. It is capped, and a value that it quotes reads as it does everywhere else in the run.
    pub fn is_rpc_error(&self) -> bool {
        self.original.carrier == Carrier::RpcError
    }

    /// Whether the text may hold this value where its path cannot be followed. `structuredContent` can always be read.
    pub fn is_unread(&self, value: usize) -> bool {
        let value = std::iter::once(&self.engine.policy.values[value]);
        self.original.structured.is_none() && values::unread(value, self.call.callee(), self.original).is_some()
    }

    pub fn in_cell(&self) -> bool {
        self.arm.is_some()
    }

    pub fn is_holdout(&self) -> bool {
        self.call.run.as_ref().is_some_and(|run| run.cell == Cell::Holdout)
    }

    /// The run is to remember these before the result is released.
    pub fn remember(&mut self, facts: impl IntoIterator<Item = Fact>) {
        self.notes.add(facts, self.known);
    }

    pub fn record_values(&mut self, values: &Values) {
        for (index, value) in self.engine.policy.values.iter().enumerate().filter(|(index, _)| values.has(*index)) {
            let is_secret = is_secret(value);
            let redacted = |picked: Picked| {
                Some(self.engine.redactor.json(Doc::parse(picked.unchecked().spelled()).ok()?.root(), is_secret))
            };
            let recorded = values.of(index).take(record::MOST_MATCHES).filter_map(redacted).collect();
            self.record.values.insert(value.name.clone(), recorded);
        }
    }

    /// The secrets that our text may quote.
    pub fn secrets(&self, values: &Values) -> Vec<String> {
        let secret = self.engine.policy.values.iter().enumerate().filter(|(_, value)| is_secret(value));
        let found = secret.flat_map(|(index, _)| values.of(index)).map(|picked| picked.into_unchecked().text.into());
        found.chain(self.args.into_iter().flat_map(named_secrets)).collect()
    }
}
