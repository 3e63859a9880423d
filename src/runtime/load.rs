//! Brings what this process knows of a request's run up to date with the shared store.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::fleet::{Fleet, append, owner};
use crate::base::clock::now;
use crate::base::large::step_aside;
use crate::engine::{LiveRun, LoadedPolicy, NewNotes, Operation, Stamp};
use crate::record::Micros;
use crate::session::{Found, Lookup, Runs, Visit, Write};
use crate::store::valkey::{Appends, Failure, Suspended};
use crate::wire::origin::Origin;

impl Fleet {
    /// It takes one round trip, and none unless the request can depend on anything but a hash.
    pub(super) async fn load(&self, runs: &Runs, server: Option<&str>, lookup: &mut Lookup<'_>) {
        if !lookup.found.as_ref().is_some_and(|found| found.kept)
            && let Some(earlier) = self.find_retired(runs, lookup).await
        {
            lookup.found = Some(earlier);
        }
        let (live, round) =
            (lookup.found.as_ref().map(|found| &*found.live), lookup.round().map(|key| key.in_store(server)));
        let loaded = runs.loaded(live);
        let is_unconfirmed = live.is_some_and(|live| live.reported.load(Relaxed) == 0) && runs.is_mixed.load(Relaxed);
        let is_needed = is_unconfirmed || lookup.needs_log(runs);
        let counts = lookup.visit == Visit::Call && round.is_none();
        let (visited, earlier) = tokio::join!(
            async { if is_needed { self.visit(runs, &loaded, &mut lookup.found, counts).await } else { Ok(None) } },
            async { self.store.suspended(loaded.policy(), round.as_ref()?, true).await.ok()? },
        );
        if let Some((key, earlier)) = round.as_ref().zip(earlier.as_ref()) {
            // The replica that suspended the round is not to give it up.
            let mut appends = Appends::default();
            appends.settle(loaded.policy(), key, &earlier.call);
            self.store.append_behind(appends);
        }
        lookup.stored.task = self.find_task(runs, server, lookup).await;
        (lookup.stored.round, lookup.stored.is_down) = (earlier.map(|earlier| earlier.call), !self.store.is_up());
        match visited {
            Ok(place) => lookup.stored.place = place,
            Err(failure) => lookup.stored.failure = Some(failure.to_string()),
        }
    }

    /// The request's run, if another replica began it under a policy that this one has since replaced.
    async fn find_retired(&self, runs: &Runs, lookup: &Lookup<'_>) -> Option<Found> {
        for retired in runs.policies.retired(now()) {
            let Some(name) = retired.engine(false).name(&lookup.caller.origin, lookup.params) else { continue };
            let begun = runs.begin(&retired, name, lookup.visit, now());
            // Looking for it must not begin it.
            let (opens, mut earlier) = (begun.opens, Some(Found { opens: false, ..begun }));
            if self.visit(runs, &retired, &mut earlier, false).await.is_ok()
                && let Some(earlier) = earlier
                && *earlier.live.born.lock().await != 0
            {
                return Some(Found { opens, ..earlier });
            }
        }
        None
    }

    /// The call that began the task which a request asks for, and its run, if another replica saw that.
    async fn find_task(
        &self,
        runs: &Runs,
        server: Option<&str>,
        lookup: &Lookup<'_>,
    ) -> Option<(Operation, Option<Found>)> {
        let key = lookup.task.as_ref().filter(|_| !lookup.is_task_known)?;
        let loaded = runs.loaded(lookup.live().map(|live| &**live));
        let Suspended { run, call } =
            self.store.suspended(loaded.policy(), &key.in_store(server), false).await.ok()??;
        let Some(run) = run else { return Some((call, None)) };
        // A key that comes only with calls does not come with a request for a task.
        let mut found = lookup.found.clone().filter(|_| lookup.live().is_some_and(|live| live.key == run));
        if found.is_none() {
            found =
                runs.find(&Origin { given: Some((run, "task")), ..Default::default() }, None, Visit::Passing, now());
            let _ = self.visit(runs, &loaded, &mut found, false).await;
        }
        Some((call, found))
    }

    /// Returns the place of a call that `counts`.
    async fn visit(
        &self,
        runs: &Runs,
        loaded: &LoadedPolicy,
        found: &mut Option<Found>,
        counts: bool,
    ) -> Result<Option<(u64, Micros)>, Failure> {
        let (live, opens) = (found.as_ref().map(|found| &*found.live), found.as_ref().is_some_and(|found| found.opens));
        let ours = live.map(|live| live.loaded.stamp(&live.run));
        let call = live.filter(|_| counts).map(|live| (live.calls(), now()));
        let visited = self.store.visit(owner(runs, live, loaded), ours.as_ref(), opens, call).await?;
        if let Some((found, stamp)) = found.as_mut().zip(visited.stamp) {
            let live = self.resumed_run(runs, &found.live, stamp).await?;
            let same =
                |other: &LiveRun| other.run == live.run && other.loaded.policy().hash == live.loaded.policy().hash;
            found.kept |= runs.live.count() < runs.limits.runs;
            found.live = if found.kept { runs.live.keep(live.clone(), now(), same) } else { live };
            found.live.reported.store(now(), Relaxed);
            found.live.counted(visited.place.map_or(0, |(seq, _)| seq));
            found.certain = true;
            let mut born = found.live.born.lock().await;
            if ![0, visited.born].contains(&born) {
                // The store has lost the run, so it is told again what this process remembers.
                found.lost_history = found.live.state.has_history();
                let facts = found.live.state.facts();
                let _aside = step_aside(facts.bytes()).await;
                let notes = NewNotes::of(facts.all(), &Default::default());
                if notes.has_facts {
                    append(&self.store, runs, Some(&found.live), Write::notes(notes.batches)).await?;
                }
            }
            *born = visited.born;
        }
        self.store.read_on(owner(runs, found.as_ref().map(|found| &*found.live), loaded), visited.page).await?;
        Ok(visited.place)
    }

    /// The run as it began, which is `ours` if this process would have begun it in the same way.
    async fn resumed_run(&self, runs: &Runs, ours: &Arc<LiveRun>, stamp: Stamp) -> Result<Arc<LiveRun>, Failure> {
        let is_its = |loaded: &Arc<LoadedPolicy>| loaded.policy().hash == stamp.policy;
        let known = Some(ours.loaded.clone()).filter(is_its).or_else(|| runs.policies.alive().into_iter().find(is_its));
        let loaded = match known {
            Some(loaded) => loaded,
            None => {
                let policy = self.store.policy(ours.loaded.policy(), &stamp.policy).await?;
                runs.policies.add(runs.loaded(None).under(policy))
            }
        };
        let run = loaded.resume(stamp).filter(|run| *run != *ours.run || !Arc::ptr_eq(&loaded, &ours.loaded));
        Ok(run.map_or_else(|| ours.clone(), |run| LiveRun::new(ours.key.clone(), run, loaded, &runs.limits, now())))
    }
}
