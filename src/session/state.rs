//! What is known of the exchanges with one server.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::catalog::Catalog;
use super::held_lists::HeldLists;
use super::pending::PendingRequests;
use super::runs::Runs;
use super::suspended::SuspendedCalls;
use crate::record::Status;

pub struct Session {
    pub runs: Arc<Runs>,
    pub catalog: Catalog,
    pub pending: PendingRequests,
    pub held_lists: HeldLists,
    pub(super) suspended: SuspendedCalls,
    /// For the ids of our own requests: what no client's starts with, and a count.
    pub(super) own_ids: (String, AtomicU64),
}

impl Session {
    pub fn new(runs: Arc<Runs>, id_prefix: String) -> Self {
        let (catalog, pending, held_lists, suspended) = Default::default();
        Self { runs, catalog, pending, held_lists, suspended, own_ids: (id_prefix, 0.into()) }
    }

    /// Whether some client is waiting for the result of a call.
    pub fn has_open_calls(&self) -> bool {
        self.pending.open_calls().iter().any(|open| open.fate.lock().ending().0 != Status::Cancelled)
    }
}
