//! The connections of some listeners together: how many there may be, and how they are drained.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::base::limits::Limits;
use crate::runtime::Runtime;

/// Of the connections past the limit, this many at a time are told so.
const MOST_TURNED_AWAY: usize = 256;
/// For this long after a drain begins, a request that was already on its way is still taken.
const LAST_REQUESTS: Duration = Duration::from_millis(500);

pub struct Connections {
    pub(super) limits: Arc<Limits>,
    pub(super) free: Arc<Semaphore>,
    /// For HTTP/2. Over HTTP/1.1, the limit on connections bounds requests as well.
    pub(super) free_requests: Arc<Semaphore>,
    pub(super) free_to_turn_away: Arc<Semaphore>,
    /// It is closed when a drain begins.
    pub(super) open: TaskTracker,
    pub(super) closing: CancellationToken,
    /// A stream that waits for nothing in particular is to end.
    pub(super) calls_over: CancellationToken,
}

impl Connections {
    pub fn new(limits: Arc<Limits>, most: usize) -> Arc<Self> {
        let permits = |most: usize| Arc::new(Semaphore::new(most.min(Semaphore::MAX_PERMITS)));
        let [free, free_requests, free_to_turn_away] = [most, limits.connections, MOST_TURNED_AWAY].map(permits);
        let (open, closing, calls_over) = Default::default();
        Arc::new(Self { limits, free, free_requests, free_to_turn_away, open, closing, calls_over })
    }

    /// Within the runtime's limits.
    pub fn of(runtime: &Runtime) -> Arc<Self> {
        Self::new(runtime.runs.limits.clone(), runtime.runs.limits.connections)
    }

    /// How many places are taken, of those that [`Self::of`] gives.
    pub(super) fn count(&self) -> usize {
        self.limits.connections.min(Semaphore::MAX_PERMITS) - self.free.available_permits()
    }

    /// The place of a connection, for a call that goes on without its client. Such calls leave half of the places free, so
    /// that a tool which hangs does not shut out the callers of all others.
    pub(super) fn spare(&self) -> Option<OwnedSemaphorePermit> {
        let is_roomy = self.free.available_permits() > self.limits.connections / 2;
        is_roomy.then(|| self.free.clone().try_acquire_owned().ok())?
    }

    /// Takes no more, and resolves once every call has been answered and every connection has closed.
    pub async fn drain(&self, runtime: &Arc<Runtime>) {
        self.open.close();
        let _ = timeout(LAST_REQUESTS, self.open.wait()).await;
        self.closing.cancel();
        while runtime.all().any(|it| it.session.has_open_calls()) {
            sleep(Duration::from_millis(10)).await;
        }
        self.calls_over.cancel();
        self.open.wait().await;
    }
}
