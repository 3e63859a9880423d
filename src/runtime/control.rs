//! A runtime's life: its start, its chores, what an operator or a trial asks of it, and its end.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::ask::{Connect, Models};
use super::driver::Runtime;
use super::fleet::{BEAT_EVERY, Fleet};
use super::pause::{LOOK_EVERY, Switch};
use crate::base::clock::now;
use crate::base::limits::Limits;
use crate::base::random::random_hex;
use crate::engine::{Engine, Labels, LiveRun, LoadedPolicy, Pins, Run};
use crate::policy::Policy;
use crate::record::{self, Record};
use crate::session::{Caller, Event, LINGERS_AFTER, Runs, Scope, Session, Visit};
use crate::store::write::Writer;
use crate::wire::origin::Origin;

const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub struct Setup {
    pub engine: Engine,
    pub trace: Writer,
    pub limits: Limits,
    pub fleet: Option<Fleet>,
    /// The process will have a model tap.
    pub has_tap: bool,
    pub connect: Connect,
}

impl Runtime {
    pub async fn start(Setup { engine, trace, limits, fleet, has_tap, connect }: Setup) -> Result<Arc<Self>> {
        let models = Models::new(connect);
        models.prepare(&engine.policy)?;
        let runs = Runs::new(engine, limits.into(), fleet.is_some(), has_tap);
        let (session, switch) = (Session::new(runs.clone(), random_hex(16)), Switch::new(trace.folder(), runs.clone()));
        let (metrics, model_answered, list_changes, pages_listed, remainders) = Default::default();
        let runtime = Arc::new(Self {
            session,
            runs,
            trace,
            metrics,
            model_answered,
            list_changes,
            pages_listed,
            fleet,
            switch,
            remainders,
            models,
        });
        if let Some(fleet) = &runtime.fleet {
            fleet.announce(&runtime.runs, &runtime.switch).await?;
            runtime.every(BEAT_EVERY, |it| async move { it.shared().keep_beating(&it.runs, &it.switch).await });
        }
        runtime.every(SWEEP_EVERY, |runtime| async move {
            runtime.remainders.expire(now());
            runtime.run(Event::Sweep).await;
        });
        runtime.every(LOOK_EVERY, |runtime| async move { runtime.switch.look() });
        runtime.every(LINGERS_AFTER, |runtime| async move { drop(runtime.tell(Event::Tick)) });
        Ok(runtime)
    }

    /// Does a chore for as long as there is a runtime.
    fn every<F: Future<Output = ()> + Send + 'static>(self: &Arc<Self>, period: Duration, chore: fn(Arc<Self>) -> F) {
        let weak = Arc::downgrade(self);
        tokio::spawn(async move {
            while let ((), Some(runtime)) = (tokio::time::sleep(period).await, weak.upgrade()) {
                chore(runtime).await;
            }
        });
    }

    /// The policy that new runs get.
    pub fn policy(&self) -> Arc<Policy> {
        self.runs.loaded(None).policy().clone()
    }

    /// Gives new runs another policy. On an error nothing has changed.
    pub async fn reload(&self, policy: Policy, pins: Pins) -> Result<()> {
        self.models.prepare(&policy)?;
        let loaded = self.runs.policies.add(LoadedPolicy::new(self.runs.engine(None).under(policy, pins)));
        if let Some(fleet) = &self.fleet {
            // A store that is down must not keep an operator from changing the policy.
            let _ = fleet.announce(&self.runs, &self.switch).await;
        }
        self.tell(Event::Reloaded(loaded));
        Ok(())
    }

    pub async fn set_paused(&self, paused: bool) -> Result<()> {
        if paused { self.switch.pause(self.store()).await } else { self.switch.resume(self.store()).await }
    }

    /// `connections` are those that clients have open.
    pub fn render_metrics(&self, connections: usize) -> String {
        self.metrics.render(&self.runs, &self.trace, self.store(), connections)
    }

    /// The id and the experiment of the live run that has this key.
    pub async fn identify(&self, key: &str) -> Option<(String, String)> {
        let origin = Origin { given: Some((key.into(), "outcome")), ..Default::default() };
        self.run(Event::Visit(&Caller::new(origin, Scope::Unnamed), key, Visit::Passing)).await;
        self.runs.live.get(key, now()).map(|live| (live.run.id.clone(), live.loaded.policy().name.clone()))
    }

    /// Begins a trial's run in the cell that it is given. It does not go idle until the caller ends its call.
    pub fn register(&self, run: Run, task: &str, agent: Option<String>) -> Arc<LiveRun> {
        let record = self.runs.engine(None).run_record(&run, Some(task.into()), None, now());
        self.trace.write(&Record::Run(Box::new(record::Run { agent, ..record })));
        let live = LiveRun::new(run.id.clone(), run, self.runs.loaded(None), &self.runs.limits, now());
        *live.labels.lock() = Some(Labels { task: Some(task.into()), client: None });
        live.call_began();
        self.runs.live.keep(live, now(), |_| false)
    }

    /// `clients_left` says that nobody would have come back for a call that is still open.
    pub async fn stop(&self, clients_left: bool) {
        self.tell(Event::Stop { clients_left });
        self.trace.close().await;
    }
}
