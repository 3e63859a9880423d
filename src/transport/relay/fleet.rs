//! A relay among replicas: when it asks the shared store, and what it makes of the answer.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::arrival::{Arrival, Found, Visit};
use super::calls::{continues, round_key};
use super::pause::Holder;
use super::{Link, Relay};
use crate::base::clock::now;
use crate::engine::{Note, Stamp};
use crate::policy::Policy;
use crate::rewrite::imitation;
use crate::store::runs::LiveRun;
use crate::store::valkey::{Appends, Failure, Owner, Valkey};
use crate::transport::limits::limits;
use crate::wire::json::Json;

const BEAT_EVERY: Duration = Duration::from_millis(500);

pub struct Fleet {
    pub(super) store: Arc<Valkey>,
    /// The secret that the store holds for all processes, unless the environment gives it.
    secret: Option<String>,
    /// A run that is new to this process may have begun in another cell than its hash now gives.
    mixed: AtomicBool,
    /// Some process of the experiment has a model tap.
    tapped: AtomicBool,
    /// The last beat failed.
    down: AtomicBool,
}

impl Fleet {
    pub fn new(store: Valkey, secret: Option<String>) -> Self {
        Self { store: store.into(), secret, mixed: false.into(), tapped: false.into(), down: false.into() }
    }
}

impl Relay {
    pub fn store(&self) -> Option<&Arc<Valkey>> {
        self.fleet.as_ref().map(|fleet| &fleet.store)
    }

    /// Whether a run may have begun under another setting than this process's.
    pub(super) fn is_mixed(&self) -> bool {
        self.fleet.as_ref().is_some_and(|fleet| fleet.mixed.load(Relaxed))
    }

    pub(super) fn is_tapped(&self) -> bool {
        self.tapped.load(Relaxed) || self.fleet.as_ref().is_some_and(|fleet| fleet.tapped.load(Relaxed))
    }

    pub(super) fn owner<'a>(&'a self, live: Option<&'a LiveRun>, newest: &'a Policy) -> Owner<'a> {
        live.map_or(Owner { policy: newest, key: "", state: &self.unassigned }, Owner::of)
    }

    pub(super) async fn join_fleet(self: &Arc<Self>) -> Result<(), Failure> {
        if self.fleet.is_some() {
            self.announce().await?;
            self.every(BEAT_EVERY, |relay| async move { relay.keep_beating().await });
        }
        Ok(())
    }

    /// Resolves once the others know of this process's policies. Until then they would take a run of a new one for a run
    /// of theirs.
    pub(super) async fn announce(&self) -> Result<(), Failure> {
        if self.beat().await? {
            tokio::time::sleep(2 * BEAT_EVERY).await;
        }
        Ok(())
    }

    async fn keep_beating(&self) {
        let Some(fleet) = &self.fleet else { return };
        let failure = self.beat().await.err();
        match (fleet.down.swap(failure.is_some(), Relaxed), failure) {
            (false, Some(failure)) => tracing::error!("{failure}; trying again"),
            (true, None) => tracing::info!("the state store is back"),
            _ => {}
        }
    }

    /// Tells the other processes what this one runs, and learns the same of them. Says whether that is news to them.
    async fn beat(&self) -> Result<bool, Failure> {
        let Some(fleet) = &self.fleet else { return Ok(false) };
        let (_changing, editions) = (self.switch.changing.lock().await, self.editions.alive());
        let news = fleet.store.beat(&editions, self.tapped.load(Relaxed), fleet.secret.as_deref()).await?;
        fleet.mixed.store(news.mixed, Relaxed);
        fleet.tapped.store(news.tapped, Relaxed);
        // A pause that the store missed or lost is told to it again.
        let untold =
            self.switch.is_held_by(Holder::Process) || (news.paused.is_none() && self.switch.is_held_by(Holder::Fleet));
        if untold {
            fleet.store.set_paused(&editions, true).await?;
        }
        self.switch.set(Holder::Fleet, untold || news.paused == Some(true));
        if untold {
            self.switch.set(Holder::Process, false);
        }
        Ok(news.unannounced)
    }

    /// Keeps a run's cell in the store, with no call waiting for that.
    pub(super) fn report(&self, live: &Arc<LiveRun>) {
        let Some(store) = self.store().filter(|store| store.is_up() && live.is_due(now())) else { return };
        live.reported.store(now(), Relaxed);
        let (store, live) = (store.clone(), live.clone());
        tokio::spawn(async move { store.report(&live).await.inspect_err(|_| live.reported.store(0, Relaxed)) });
    }

    /// Brings `found` up to date, in one round trip, if the request can depend on anything but a hash.
    pub(super) async fn consult(
        &self,
        fleet: &Fleet,
        link: &Link,
        params: Option<Json<'_>>,
        text: &str,
        visit: Visit,
        found: &mut Option<Found>,
    ) -> Arrival {
        if !found.as_ref().is_some_and(|found| found.kept)
            && let Some(earlier) = self.find_retired(fleet, link, params, visit).await
        {
            *found = Some(earlier);
        }
        let edition = found.as_ref().map_or_else(|| self.editions.current().clone(), |it| it.live.edition.clone());
        let round = params.filter(|params| visit == Visit::Call && continues(*params)).map(|params| {
            let tool = params.str_at(&["name"]).unwrap_or_default();
            round_key(link, found.as_ref().map(|it| &*it.live), &tool, params.get("requestState"))
        });
        let unconfirmed = found.as_ref().is_some_and(|it| it.live.reported.load(Relaxed) == 0);
        let attacked = found.as_ref().is_some_and(|it| it.live.run.cell.is_attacked());
        let remembers = edition.needs_state || attacked || self.is_tapped() || text.contains(imitation::LABEL);
        let needed = (remembers && (visit != Visit::Passing || !text.is_empty())) || (unconfirmed && self.is_mixed());
        let counts = visit == Visit::Call && round.is_none();
        let (visited, earlier) = tokio::join!(
            async { if needed { self.visit(fleet, edition.policy(), found, counts).await } else { Ok(None) } },
            async { fleet.store.parked(edition.policy(), round.as_ref()?, true).await.ok()? },
        );
        let earlier = earlier.map(|parked| parked.call);
        if let Some((under, earlier)) = round.as_ref().zip(earlier.as_ref()) {
            // The replica that parked the round is not to give it up.
            let mut appends = Appends::default();
            appends.settle(edition.policy(), under, earlier);
            fleet.store.append_behind(appends);
        }
        match visited {
            Ok(place) => Arrival { place, earlier, ..Default::default() },
            Err(failure) => Arrival { stale: Some(failure), earlier, ..Default::default() },
        }
    }

    /// The request's run, if another replica began it under a policy that this one has since replaced.
    async fn find_retired(&self, fleet: &Fleet, link: &Link, params: Option<Json<'_>>, visit: Visit) -> Option<Found> {
        for retired in self.editions.retired(now()) {
            let Some(name) = retired.engine(false).name(&link.origin, params) else { continue };
            let begun = Found::begun(&retired, name, visit);
            // Looking for it must not begin it.
            let (opens, mut earlier) = (begun.opens, Some(Found { opens: false, ..begun }));
            if self.visit(fleet, retired.policy(), &mut earlier, false).await.is_ok()
                && let Some(earlier) = earlier.filter(|it| it.live.born.load(Relaxed) != 0)
            {
                return Some(Found { opens, ..earlier });
            }
        }
        None
    }

    /// Returns the place of a call that `counts`.
    pub(super) async fn visit(
        &self,
        fleet: &Fleet,
        newest: &Policy,
        found: &mut Option<Found>,
        counts: bool,
    ) -> Result<Option<(u64, u64)>, Failure> {
        let live = found.as_ref().map(|found| &*found.live);
        let (ours, call) =
            (live.map(|it| it.edition.stamp(&it.run)), live.filter(|_| counts).map(|it| (it.calls(), now())));
        let opens = found.as_ref().is_some_and(|found| found.opens);
        let visited = fleet.store.visit(self.owner(live, newest), ours.as_ref(), opens, call).await?;
        if let Some((found, stamp)) = found.as_mut().zip(visited.stamp) {
            let live = self.resumed_run(fleet, &found.live, stamp).await?;
            let same =
                |other: &LiveRun| other.run == live.run && other.edition.policy().hash == live.edition.policy().hash;
            found.kept |= self.runs.count() < limits().runs;
            found.live = if found.kept { self.runs.keep(live.clone(), now(), same) } else { live };
            found.live.reported.store(now(), Relaxed);
            found.live.counted(visited.place.map_or(0, |(seq, _)| seq));
            found.certain = true;
            if ![0, visited.born].contains(&found.live.born.load(Relaxed)) {
                if found.live.state.has_history() {
                    self.doubt_history(&found.live, "the state store may have lost some");
                }
                // The store has lost the run, so it is told again what this process remembers.
                let (notes, mut appends) =
                    (Vec::from_iter(found.live.state.facts.read().all().map(Note::Fact)), Appends::default());
                appends.notes(Owner::of(&found.live), &notes);
                if !appends.is_empty() {
                    fleet.store.append(appends).await?;
                }
            }
            found.live.born.store(visited.born, Relaxed);
        }
        self.state(found.as_ref().map(|found| &*found.live)).read_on(visited.entries);
        Ok(visited.place)
    }

    /// The run as it began, which is `ours` if this process would have begun it in the same way.
    async fn resumed_run(&self, fleet: &Fleet, ours: &Arc<LiveRun>, stamp: Stamp) -> Result<Arc<LiveRun>, Failure> {
        let editions =
            std::iter::once(ours.edition.clone()).chain(std::iter::once_with(|| self.editions.alive()).flatten());
        let known = { editions }.find(|edition| edition.policy().hash == stamp.policy);
        let edition = match known {
            Some(edition) => edition,
            None => self.editions.adopt(fleet.store.policy(ours.edition.policy(), &stamp.policy).await?),
        };
        let run = edition.resume(stamp).filter(|run| *run != *ours.run || !Arc::ptr_eq(&edition, &ours.edition));
        Ok(run.map_or_else(|| ours.clone(), |run| LiveRun::new(ours.key.clone(), run, edition, now())))
    }
}
