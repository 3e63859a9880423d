//! A guard: a reason not to send a call. Each has a file in `guards/`.

use std::cell::OnceCell;

use super::experiment::Engine;
use super::run::Run;
use crate::record::Status;
use crate::record::state::Facts;
use crate::wire::json::{Doc, Json};

pub struct Guard {
    pub stage: Stage,
    pub check: fn(&Request) -> Option<Refusal>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It sees the arguments as the agent sent them, before a decoy can answer the call.
    AsSent,
    /// It sees them with aliases and planted values swapped back.
    Restored,
}

/// What is known of whether a tool writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    ReadOnly,
    /// It does not say that it only reads.
    Writes,
    /// The upstream would not list its tools.
    Unlisted,
}

pub struct Request<'a> {
    pub engine: &'a Engine,
    pub run: Option<&'a Run>,
    pub facts: &'a Facts,
    pub tool: &'a str,
    pub access: Access,
    pub(super) spelled_args: &'a str,
    pub(super) parsed_args: OnceCell<Option<Doc<'a>>>,
}

impl Request<'_> {
    pub fn may_write(&self) -> bool {
        self.access != Access::ReadOnly
    }

    /// They are parsed only if some guard asks.
    pub fn args(&self) -> Option<Json<'_>> {
        self.parsed_args.get_or_init(|| Doc::parse(self.spelled_args).ok()).as_ref().map(Doc::root)
    }

    /// `why` completes "The call was not made:".
    pub fn refuse(&self, status: Status, why: &str) -> Refusal {
        (status, format!("tooltap: the call of {} was not made: {why}.", self.tool))
    }
}

/// The call's status, and the text that the agent gets for its result.
pub type Refusal = (Status, String);
