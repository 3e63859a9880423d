//! What a session asks to be done.

use std::sync::Arc;
use std::time::Duration;

use super::call::{CallKey, OpenCall};
use super::lookup::Lookup;
use super::pending::Pending;
use super::runs::Runs;
use super::state::Session;
use crate::base::clock::micros;
use crate::engine::history::Step;
use crate::engine::{Batch, LiveRun, Screening, Verdict};
use crate::record::{Micros, Record};
use crate::rewrite::cap::remainder::Remainder;
use crate::wire::json::Edit;

/// Unless an effect says otherwise, a message goes on as it came.
pub enum Effect<'a> {
    Edit(Vec<Edit>),
    /// The message goes no further.
    Withhold,
    /// A message of ours for the client.
    Reply(String),
    /// The replies, or the edits, say that something was turned away.
    Refuse,
    /// Imitations of our marks are labelled in this answer.
    Labelled,
    /// The upstream is to answer this request.
    Await(Arc<Pending>),
    /// This is a call of a tool of ours. `Event::ReadBack` gives its answer.
    ReadBack(Arc<Pending>),
    /// The run of a request that is no message.
    Found(Arc<LiveRun>),
    /// A plain HTTP call has begun.
    Began(Arc<OpenCall>, Verdict),
    /// With the run, if it is a call's record.
    Record(Record, Option<Arc<LiveRun>>),
    Warn(String),
    /// What a cap cut is to be kept in this process, by its id.
    KeepRemainder(Arc<OpenCall>, String, Arc<Remainder>),
    /// To the shared store or the folder, for this run, with nobody waiting.
    Append(Option<Arc<LiveRun>>, Vec<Write>),
    /// The shared store is to hear that this run goes on.
    Report(Arc<LiveRun>),
    /// A request of our own for the tool list has ended.
    Listed,
    /// Clients are to list the tools again.
    ListChanged,
    /// So may those of one run, as [`Session::takes_attacks_change`] says.
    AttackBegun,
    Wait(Wait<'a>),
}

/// A question for something outside. The session goes on when it is [resumed](Session::resume) with the answer. Whoever drops
/// one that is about a call is to say that the call's client has left.
pub enum Wait<'a> {
    /// What does the shared store know of these requests' runs?
    Load(Vec<Lookup<'a>>, Then<'a, Vec<Lookup<'a>>>),
    /// Send this request of ours to the upstream, and wait for [`Effect::Listed`].
    ListTools(Arc<Pending>, String, Then<'a, ()>),
    /// Append the step to the log of the call's run, and read the log on to it.
    Order(Arc<OpenCall>, Step, Then<'a, Result<(), String>>),
    /// The run has the facts among these once they are written. The answer is false if another replica has the right to record the call.
    Append(Arc<OpenCall>, Vec<Write>, Then<'a, Result<bool, String>>),
    /// The answer is the label of the first rule whose classifier flags its text.
    Screen(Arc<OpenCall>, Vec<Screening>, Then<'a, Result<Option<String>, String>>),
    /// How long will the store keep this suspended call?
    TimeLeft(Arc<OpenCall>, CallKey, Then<'a, Option<Duration>>),
}

impl Wait<'_> {
    pub fn call(&self) -> Option<&Arc<OpenCall>> {
        match self {
            Self::Order(open, ..) | Self::Append(open, ..) | Self::Screen(open, ..) | Self::TimeLeft(open, ..) => {
                Some(open)
            }
            Self::Load(..) | Self::ListTools(..) => None,
        }
    }
}

pub enum Write {
    Notes(Batch),
    Remainder(Arc<OpenCall>, String, Arc<Remainder>),
    /// Any replica may go on with this call, for the idle time from now.
    Suspend(Arc<OpenCall>, CallKey),
    /// Asks for the right to record a suspended call.
    Settle(Arc<OpenCall>, CallKey),
}

impl Write {
    pub fn notes(batches: Vec<Batch>) -> Vec<Self> {
        batches.into_iter().map(Self::Notes).collect()
    }
}

/// What is left to do once an answer has come.
pub struct Then<'a, Answer>(Box<dyn Next<'a, Answer>>);

pub trait Next<'a, Answer>: FnOnce(&mut Context<'a>, Answer) + Send + 'a {}
impl<'a, Answer, F: FnOnce(&mut Context<'a>, Answer) + Send + 'a> Next<'a, Answer> for F {}

impl<'a, Answer> Then<'a, Answer> {
    pub(super) fn new(next: impl Next<'a, Answer>) -> Self {
        Self(Box::new(next))
    }

    pub(super) fn run(self, cx: &mut Context<'a>, answer: Answer) {
        self.0(cx, answer);
    }
}

/// A session at one moment, and the effects so far.
pub struct Context<'a> {
    pub session: &'a Session,
    pub runs: &'a Runs,
    pub now: Micros,
    pub effects: Vec<Effect<'a>>,
}

impl<'a> Context<'a> {
    pub fn emit(&mut self, effect: Effect<'a>) {
        self.effects.push(effect);
    }

    pub fn edit(&mut self, edits: Vec<Edit>) {
        self.effects.extend((!edits.is_empty()).then_some(Effect::Edit(edits)));
    }

    /// When a run that has no further call is over.
    pub fn deadline(&self, live: Option<&LiveRun>) -> Micros {
        self.now.saturating_add(micros(self.runs.engine(live).policy.runs.idle))
    }

    /// The call stays known while it waits, so that it is recorded if the process stops meanwhile.
    pub fn about<Answer>(
        &self,
        open: &Arc<OpenCall>,
        next: impl FnOnce(&mut Self, &Arc<OpenCall>, Answer) + Send + 'a,
    ) -> Then<'a, Answer> {
        let (key, open) = (CallKey::InHand(open.number), open.clone());
        self.session.suspended.add(key.clone(), open.clone(), Micros::MAX);
        Then::new(move |cx, answer| {
            cx.session.suspended.take(&key);
            next(cx, &open, answer);
        })
    }
}

impl Session {
    pub(super) fn act<'a>(&'a self, now: Micros, action: impl FnOnce(&mut Context<'a>)) -> Vec<Effect<'a>> {
        let mut cx = Context { session: self, runs: &self.runs, now, effects: Vec::new() };
        action(&mut cx);
        cx.effects
    }

    pub fn resume<'a, Answer>(&'a self, then: Then<'a, Answer>, answer: Answer, now: Micros) -> Vec<Effect<'a>> {
        self.act(now, |cx| then.run(cx, answer))
    }
}
