//! A guard: a reason not to send a call. Each has a file in `guards/`.

use std::cell::{OnceCell, RefCell};

use super::experiment::Engine;
use super::operation::Operation;
use super::run::Run;
use crate::policy::Callee;
use crate::record::Status;
use crate::result::search_json;
use crate::rewrite::encoded;
use crate::rewrite::facts::Facts;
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
    pub callee: Callee<'a>,
    pub access: Access,
    spelled_args: &'a str,
    parsed_args: OnceCell<Option<Doc<'a>>>,
    texts: OnceCell<(Vec<String>, usize)>,
}

impl<'a> Request<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        call: &'a Operation,
        facts: &'a Facts,
        access: Access,
        args: &'a str,
    ) -> Self {
        let (run, callee, (parsed_args, texts)) = (call.run.as_deref(), call.callee(), Default::default());
        Self { engine, run, facts, callee, access, spelled_args: args, parsed_args, texts }
    }

    /// Whether it may change something that is not disposable.
    pub fn may_write(&self) -> bool {
        self.access != Access::ReadOnly && !self.engine.is_sandboxed(self.run)
    }

    /// They are parsed only if some guard asks.
    pub fn args(&self) -> Option<Json<'_>> {
        self.parsed_args.get_or_init(|| Doc::parse(self.spelled_args).ok()).as_ref().map(Doc::root)
    }

    /// All that a server could store of the arguments: their strings and keys, those of JSON within them, their lists and
    /// objects as they are spelled, and the [decoded](Self::decoded) texts.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.all_texts().0.iter().map(String::as_str)
    }

    /// Those that are not decoded.
    pub fn strings(&self) -> impl Iterator<Item = &str> {
        self.texts().take(self.all_texts().1)
    }

    /// The texts that the arguments hold as base64 or hex.
    pub fn decoded(&self) -> impl Iterator<Item = &str> {
        self.texts().skip(self.all_texts().1)
    }

    fn all_texts(&self) -> &(Vec<String>, usize) {
        self.texts.get_or_init(|| {
            let Some(args) = self.args() else { return Default::default() };
            let texts = RefCell::new(Vec::new());
            let keep = |text: &str, _| {
                texts.borrow_mut().push(text.to_owned());
                Vec::new()
            };
            search_json(args, &keep, 1).for_each(drop);
            let mut texts = texts.into_inner();
            let decoded: Vec<_> = texts.iter().flat_map(|text| encoded::decoded(text)).collect();
            texts.extend(args.values().filter(|it| it.kind().is_container()).map(|it| it.raw().to_owned()));
            let plain = texts.len();
            texts.extend(decoded);
            (texts, plain)
        })
    }

    /// `why` completes "The call was not made:".
    pub fn refuse(&self, status: Status, why: &str) -> Refusal {
        (status, format!("tooltap: the call of {} was not made: {why}.", self.callee.name))
    }
}

/// The call's status, and the text that the agent gets for its result.
pub type Refusal = (Status, String);
