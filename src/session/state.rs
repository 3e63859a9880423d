//! What is known of the exchanges with one server.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::access::Accesses;
use super::caller::{Caller, Scope};
use super::catalog::Catalog;
use super::held_lists::HeldLists;
use super::pending::PendingRequests;
use super::runs::Runs;
use super::suspended::SuspendedCalls;
use crate::record::Status;
use crate::wire::chain::Inner;
use crate::wire::json::Json;
use crate::wire::mcp;
use crate::wire::rpc::{Id, Message};

pub struct Session {
    /// The server's.
    pub name: Option<Arc<str>>,
    pub runs: Arc<Runs>,
    pub catalog: Catalog,
    pub pending: PendingRequests,
    pub held_lists: HeldLists,
    /// Another of the agent's servers lists the decoys that name no server. A host refuses a name that two servers have.
    pub lacks_decoys: AtomicBool,
    /// The upstream is another tooltap.
    pub is_chained: AtomicBool,
    pub(super) accesses: Accesses,
    pub(super) suspended: SuspendedCalls,
    /// For the ids of our own requests: what no client's starts with, and a count.
    pub(super) own_ids: (String, AtomicU64),
}

impl Session {
    pub fn new(name: Option<Arc<str>>, runs: Arc<Runs>, id_prefix: String) -> Self {
        let (catalog, pending, held_lists, lacks_decoys, is_chained, accesses, suspended) = Default::default();
        let own_ids = (id_prefix, 0.into());
        Self { name, runs, catalog, pending, held_lists, lacks_decoys, is_chained, accesses, suspended, own_ids }
    }

    /// Whether some client is waiting for the result of a call.
    pub fn has_open_calls(&self) -> bool {
        self.pending.open_calls().iter().any(|open| open.fate.lock().ending().0 != Status::Cancelled)
    }

    /// The upstream has said what it is, for the answers that follow to this caller.
    pub fn note_inner(&self, caller: &Caller, inner: Inner) {
        *caller.inner.lock() = inner;
        if inner != Inner::Server {
            self.is_chained.store(true, Relaxed);
        }
    }

    /// Whether a client's message may go on while an earlier one waits. A cancellation may not pass the request that it is for.
    pub fn may_overtake(&self, scope: &Scope, message: Json) -> bool {
        match Message::read(message) {
            Message::Request { id: None, method, params: Some(params) } if method == mcp::CANCELLED => {
                params.get("requestId").and_then(Id::read).is_some_and(|id| self.pending.only(scope, &id).is_some())
            }
            Message::Request { method, .. } => method == "ping",
            Message::Response { .. } => true,
            Message::Other => false,
        }
    }
}
