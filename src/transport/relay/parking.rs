//! Calls that go on under a later request, as a task or a further round. Among replicas, any may get that request, and one
//! of them writes the record.

use std::sync::Arc;

use super::Relay;
use super::arrival::Visit;
use super::ledger::OpenCall;
use super::outbound::UNFETCHED;
use crate::base::clock::{micros, now};
use crate::engine::Operation;
use crate::record::Status;
use crate::store::runs::LiveRun;
use crate::store::valkey::{Appends, Parked};
use crate::wire::origin::Origin;

impl Relay {
    fn to_park(&self, under: &str, open: &OpenCall) -> Appends {
        let (live, mut appends) = (open.live.as_deref(), Appends::default());
        appends.park(
            &self.engine(live).policy,
            under,
            &Parked { run: live.map(|it| it.key.clone()), call: open.call.clone() },
        );
        appends
    }

    /// Leaves a call to a later request, which has the key `under`. If none comes, it was cancelled for the reason `fate`.
    pub(super) async fn park(&self, under: String, open: &Arc<OpenCall>, fate: &'static str) {
        let (live, mut parked) = (open.live.as_deref(), open.clone());
        open.set_fate(Status::Cancelled, fate);
        if let Some(store) = self.store().filter(|_| !open.is_settled()) {
            // If the client leaves while the store is asked, the call is still given up in time.
            let meanwhile = format!("parking {:p}", *open);
            self.ledger.park(meanwhile.clone(), open.clone(), self.deadline(live));
            if store.append(self.to_park(&under, open)).await.is_ok() && open.claim() {
                parked = OpenCall::shared(open.call.clone(), open.live.clone(), under.clone());
                parked.set_fate(Status::Cancelled, fate);
            }
            self.ledger.unpark(&meanwhile);
        }
        self.ledger.park(under, parked, self.deadline(live));
    }

    /// A task is asked for, by a request of the run `live`. That keeps it alive, and makes it known here if another replica
    /// saw it begin.
    pub(super) async fn poll_task(&self, under: String, live: Option<&Arc<LiveRun>>) {
        let (Some(fleet), deadline) = (&self.fleet, self.deadline(live.map(|live| &**live))) else { return };
        let open = match self.ledger.parked(&under, deadline) {
            Some(open) => open,
            None => {
                let policy = self.engine(live.map(|live| &**live)).policy.clone();
                let Ok(Some(Parked { run, call })) = fleet.store.parked(&policy, &under, false).await else { return };
                let mut live = live.filter(|live| Some(&live.key) == run.as_ref()).cloned();
                // A key that comes only with calls does not come with a request for a task.
                if let Some(key) = run.filter(|_| live.is_none()) {
                    let mut found =
                        self.find(&Origin { given: Some((key, "task")), ..Default::default() }, None, Visit::Passing);
                    let _ = self.visit(fleet, &policy, &mut found, false).await;
                    live = found.map(|found| found.live);
                }
                let open = OpenCall::shared(
                    Operation { run: live.as_ref().map(|live| live.run.clone()), ..call },
                    live,
                    under.clone(),
                );
                open.set_fate(Status::Cancelled, UNFETCHED);
                self.ledger.park(under.clone(), open.clone(), deadline);
                open
            }
        };
        if open.shared.is_some() {
            fleet.store.append_behind(self.to_park(&under, &open));
        }
    }

    /// Whether a call that has expired here has been asked for at another replica since. It is then kept for that long.
    pub(super) async fn goes_on_elsewhere(&self, open: &Arc<OpenCall>) -> bool {
        let Some((store, under)) = self.store().zip(open.shared.as_ref()).filter(|_| !open.is_settled()) else {
            return false;
        };
        let Ok(Some(left)) = store.parked_for(&self.engine(open.live.as_deref()).policy, under).await else {
            return false;
        };
        self.ledger.park(under.clone(), open.clone(), now().saturating_add(micros(left)));
        true
    }

    /// Before a call that replicas share is ended: takes the right to record it, or learns that another has. If the store
    /// is down, a second record is better than none.
    pub(super) async fn settle(&self, open: &OpenCall) {
        let Some((store, under)) = self.store().zip(open.shared.as_ref()).filter(|_| !open.is_settled()) else {
            return;
        };
        let mut appends = Appends::default();
        appends.settle(&self.engine(open.live.as_deref()).policy, under, &open.call);
        if matches!(store.append(appends).await, Ok(false)) {
            open.claim();
        }
    }
}
