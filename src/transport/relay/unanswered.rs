//! Requests that the upstream has not answered: ended with an error, or kept for an answer that comes another way.

use std::sync::Arc;
use std::time::Duration;

use super::calls::{redirect_key, repeat_key};
use super::ledger::{OpenCall, Pending, Purpose};
use super::{Link, Relay};
use crate::base::clock::micros;
use crate::base::clock::now;
use crate::record::fault::{NO_TOOLS, UNTREATED};
use crate::record::{self, Begun, FaultKind, Micros, Record, Status};
use crate::wire::rpc;

/// How long a client has to follow a redirect.
const REPEAT_WITHIN: Micros = 10_000_000;
/// A call is noted in the trace once it has taken this long. Quick calls are spared the second write.
pub const LINGERS_AFTER: Duration = Duration::from_millis(250);

pub const LEFT: &str = "the client left during the call";
const STOPPED: &str = "tooltap stopped during the call";
const UNFOLLOWED: &str = "the upstream redirected the call, and the client did not follow";

/// A client that leaves at once has changed its mind. One that has waited may have given up on the upstream.
pub(super) fn blame_the_wait(record: &mut record::Call) {
    if record.duration_us >= Some(micros(LINGERS_AFTER)) {
        record.add_fault(FaultKind::Unanswered, "the client gave up waiting for the upstream");
    }
}

impl Relay {
    /// If this process is killed now, the trace shows that these calls were not the agent's to finish.
    pub(super) fn note_lingering(&self) {
        for open in self.ledger.lingering(now().saturating_sub(micros(LINGERS_AFTER))) {
            let Some(live) = &open.live else { continue };
            self.trace.write(&Record::Begun(Begun {
                run: live.run.id.clone(),
                experiment: Some(live.edition.policy().name.clone()),
                tool: open.call.tool.clone(),
                at_us: open.call.at,
            }));
        }
    }

    /// Records a call whose answer will not come, as what last happened to it says.
    pub(super) fn give_up(&self, open: &OpenCall) {
        match open.fate().unwrap_or((Status::ProxyError, STOPPED)) {
            // The upstream did not carry it out, and another replica may have got the repeat.
            (_, UNFOLLOWED) if self.fleet.is_some() => drop(open.claim()),
            (status, cause) => self.end(open, status, cause),
        }
    }

    /// Records a call that might yet have been answered, had this process gone on.
    pub(super) fn cut_short(&self, open: &OpenCall) {
        match open.fate() {
            Some((_, LEFT | UNFOLLOWED)) => self.give_up(open),
            _ => self.end(open, Status::ProxyError, STOPPED),
        }
    }

    /// Ends a request that the upstream did not answer, and returns an error to answer it with.
    pub fn fail(&self, pending: &Arc<Pending>, status: Status, cause: &str) -> String {
        self.ledger.remove(pending);
        match &pending.purpose {
            Purpose::Call(open) => self.end(open, status, cause),
            Purpose::Ours(sender) => drop(sender.lock().take()),
            // A modern greeting fails on every legacy server, and the client then tries the other.
            Purpose::Hello(_) if pending.modern => {}
            Purpose::Hello(_) | Purpose::List { .. } if status.is_fault() => self.flag_missing_tools(pending),
            _ => {}
        }
        rpc::error(Some(&pending.id), rpc::INTERNAL_ERROR, &format!("tooltap: {cause}"))
    }

    /// The upstream failed this handshake, or this page of its list.
    pub(super) fn flag_missing_tools(&self, pending: &Pending) {
        let (kind, fault) = match pending.purpose {
            Purpose::List { first: false } => {
                (FaultKind::MissingTools, "the upstream failed a later page of its tool list")
            }
            _ => (FaultKind::NoTools, NO_TOOLS),
        };
        pending.live.iter().for_each(|live| self.flag_run(Some(live), kind, fault));
    }

    /// Ends every request of a scope, and returns errors for those that a client still waits for.
    pub fn close(&self, scope: &str, status: Status, cause: &str) -> Vec<String> {
        let open = self.ledger.close(scope).into_iter().filter(|pending| !matches!(pending.purpose, Purpose::Ours(_)));
        let errors = open.filter_map(|pending| {
            let awaited = pending.is_awaited();
            Some(self.fail(&pending, status, cause)).filter(|_| awaited)
        });
        errors.collect()
    }

    /// An answer that could not be read goes to the client as it came.
    pub(super) fn pass_unread(&self, link: &Link, bytes: &[u8]) {
        const CAUSE: &str = "an answer that is not valid JSON was relayed unread";
        let pending = rpc::salvage_id(bytes).and_then(|id| self.ledger.answer(link, &id, false));
        match pending.as_ref().map(|pending| &pending.purpose) {
            Some(Purpose::Call(open)) => self.end_unread(open, Status::UpstreamError, CAUSE),
            // It may have been the result of any tool.
            None if !self.engine(self.peek(link, None).as_deref()).policy.treatments().is_empty() => {
                self.flag(link, FaultKind::Untreated, &format!("{UNTREATED}: {CAUSE}"));
            }
            _ => self.flag(link, FaultKind::Shortfall, CAUSE),
        }
        pending.iter().for_each(|pending| drop(self.fail(pending, Status::UpstreamError, CAUSE)));
    }

    /// The agent got a result that we could not read. If any cell would have treated it, the run is no evidence in any.
    pub(super) fn end_unread(&self, open: &OpenCall, status: Status, cause: &str) {
        let (engine, tool) = (self.engine(open.live.as_deref()), &open.call.tool);
        let mut record = engine.ended(&open.call, status, cause, now());
        if engine.policy.treats(tool) || (engine.guards(open.call.run.as_deref()) && engine.policy.poisons(tool)) {
            record.add_untreated(cause);
        }
        self.record(open, record);
    }

    /// Ends the request of `link` that an answer was for which is held back, as far as that can be told.
    pub fn fail_unread(&self, link: &Link, bytes: &[u8], status: Status, cause: &str) -> Option<String> {
        let pending = rpc::salvage_id(bytes).and_then(|id| self.ledger.answer(link, &id, false));
        if !pending.as_ref().is_some_and(|pending| matches!(pending.purpose, Purpose::Call(_))) {
            self.flag(link, FaultKind::Refused, cause);
        }
        Some(self.fail(&pending?, status, cause))
    }

    /// Keeps a request whose answer may yet arrive on another stream. If none does, it ends as stated.
    pub fn keep(&self, pending: &Pending, status: Status, cause: &'static str) {
        pending.expire_at(self.deadline(pending.live.as_deref()));
        if let Purpose::Call(open) = &pending.purpose {
            open.set_fate(status, cause);
        }
    }

    /// The upstream redirected the request. A call that the client then repeats is the same call.
    pub fn await_repeat(&self, link: &Link, pending: &Arc<Pending>) {
        self.ledger.remove(pending);
        if let Purpose::Call(open) = &pending.purpose {
            open.set_fate(Status::UpstreamError, UNFOLLOWED);
            self.ledger.park(repeat_key(link, &pending.id, &open.call), open.clone(), now() + REPEAT_WITHIN);
        }
    }

    /// The upstream redirected a call that is not MCP's to the same tool, so its repeat is the same call.
    pub fn await_redirected(&self, open: &OpenCall) {
        let parked = OpenCall::new(open.call.clone(), open.live.clone());
        parked.set_fate(Status::UpstreamError, UNFOLLOWED);
        self.ledger.park(redirect_key(&open.call), parked, now() + REPEAT_WITHIN);
        open.claim();
    }
}
