//! Clients, an upstream and a store, in virtual time and in seeded orders.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::engine::{Engine, Operation};
use crate::record::{Micros, Record, Status};
use crate::rewrite::rules::policy;
use crate::wire::json::{Doc, Json};
use crate::wire::origin::Origin;

/// `times` makes a result wait for its place in the run's history.
const POLICY: &str = "
    runs.idle = '60s'
    guidance.once = { tool = '*', text = 'Read on.', times = 1 }
    arms.guided = { guidance = ['once'] }
";
const PAST_EVERY_DEADLINE: Micros = 600_000_000;

/// A request that the upstream has, for the call of this number.
#[derive(Clone)]
struct Sent {
    number: u64,
    caller: &'static Caller,
    pending: Arc<Pending>,
}

/// What a client may yet do for a call.
enum FollowUp {
    GiveInput(u64),
    FetchTask(u64),
}

struct World {
    session: &'static Session,
    random: Rng,
    now: Micros,
    calls: u64,
    requests: u64,
    sent: Vec<Sent>,
    follow_ups: Vec<FollowUp>,
    /// Each with the request that it is on the way of, if any.
    waits: Vec<(Wait<'static>, Option<(u64, &'static Caller)>)>,
    /// The caller of each request that was forwarded. Each has one request.
    forwarded: Vec<u64>,
    records: Vec<crate::record::Call>,
    opened: Vec<Weak<OpenCall>>,
    stored_rounds: HashMap<CallKey, Operation>,
    settled: HashSet<CallKey>,
}

/// Waits borrow their messages, so these last as long as the test.
fn leaked(message: Value) -> Json<'static> {
    Box::leak(Box::new(Doc::parse(message.to_string()).unwrap())).root()
}

/// The calls take turns in three sessions, each of which is one run.
fn caller_of(number: u64) -> Caller {
    let name = format!("s{}", number % 3);
    let origin = Origin { given: Some((name.clone(), "header")), session: Some(name.clone()), ..Default::default() };
    Caller::new(origin, Scope::Session(name.into()))
}

impl World {
    fn new(seed: u64, is_shared: bool) -> Self {
        let mut engine = Engine::new(policy(POLICY).into(), crate::record::redact::Redactor::new(b""));
        engine.record_results = true;
        let sharing = if is_shared { Sharing::Fleet } else { Sharing::Nobody };
        let session = Session::new(None, Runs::new(engine, Arc::default(), sharing, false), "own".into());
        let (sent, follow_ups, waits, forwarded, records, opened, stored_rounds, settled) = Default::default();
        let (session, random, now) = (&*Box::leak(session.into()), Rng::with_seed(seed), 1);
        let (calls, requests) = (0, 0);
        Self {
            session,
            random,
            now,
            calls,
            requests,
            sent,
            follow_ups,
            waits,
            forwarded,
            records,
            opened,
            stored_rounds,
            settled,
        }
    }

    fn take(&mut self, effects: Vec<Effect<'static>>, request: Option<(u64, &'static Caller)>) {
        for effect in effects {
            match (effect, request) {
                (Effect::Await(pending), Some((number, caller))) => {
                    self.forwarded.push(caller.number);
                    self.opened.extend(pending.call().map(Arc::downgrade));
                    self.sent.push(Sent { number, caller, pending });
                }
                (Effect::Await(pending), None) => panic!("{} was sent without a request", pending.id.raw),
                (Effect::Record(Record::Call(call), _), _) => self.records.push(*call),
                (Effect::Wait(wait), _) => self.waits.push((wait, request)),
                _ => {}
            }
        }
    }

    /// For an event that borrows, and so waits for nothing.
    fn tell<'a>(&mut self, event: Event<'a>) {
        for effect in self.session.receive(event, self.now) {
            match effect {
                Effect::Record(Record::Call(call), _) => self.records.push(*call),
                Effect::Wait(_) | Effect::Await(_) => panic!("a notice neither waits nor sends"),
                _ => {}
            }
        }
    }

    /// Different sessions use the same ids.
    fn request(&mut self, number: u64, method: &str, params: Value, id: Option<Value>) {
        self.requests += 1;
        let is_first = params.get("name").is_some() && params.get("requestState").is_none();
        let id = id.unwrap_or(json!(if is_first { number / 3 } else { 1000 + self.requests }));
        let (caller, message) =
            (&*Box::leak(caller_of(number).into()), json!({"id": id, "method": method, "params": params}));
        self.take(self.session.receive(Event::Request(caller, leaked(message)), self.now), Some((number, caller)));
    }

    fn call(&mut self, number: u64, state: Option<String>, id: Option<Value>) {
        let mut params = json!({"name": "search", "arguments": {"n": number}});
        state.into_iter().for_each(|state| params["requestState"] = state.into());
        self.request(number, "tools/call", params, id);
    }

    fn answer(&mut self, sent: &Sent, caller: &'static Caller, (key, value): (&str, Value)) {
        let message = leaked(json!({"id": serde_json::from_str::<Value>(&sent.pending.id.raw).unwrap(), key: value}));
        self.take(self.session.receive(Event::Answer { caller, message, repeatable: true }, self.now), None);
    }

    fn finish(&mut self, sent: Sent) {
        let (number, task) = (sent.number, format!("t{}", sent.number));
        let result = ("result", json!({"content": [{"type": "text", "text": format!("for {number}.")}]}));
        let goes_on = sent.pending.is_awaited() && sent.pending.call().is_some();
        match self.random.u8(..10) {
            0 => self.answer(&sent, sent.caller, ("error", json!({"code": 1, "message": "no"}))),
            1 if goes_on => {
                self.answer(
                    &sent,
                    sent.caller,
                    ("result", json!({"resultType": "input_required", "requestState": task})),
                );
                self.follow_ups.push(FollowUp::GiveInput(number));
            }
            2 if goes_on => {
                self.answer(&sent, sent.caller, ("result", json!({"task": {"taskId": task}})));
                self.follow_ups.extend([FollowUp::FetchTask(number), FollowUp::FetchTask(number)]);
            }
            3 if goes_on => {
                self.tell(Event::Redirected(sent.pending.call(), Some(&sent.pending)));
                self.call(number, None, serde_json::from_str(&sent.pending.id.raw).ok());
            }
            4 => {
                let cancelled = json!({"method": "notifications/cancelled", "params": {"requestId": number / 3}});
                self.take(self.session.receive(Event::Request(sent.caller, leaked(cancelled)), self.now), None);
                // The answer may cross the cancellation.
                self.sent.push(sent);
            }
            5 => self.tell(Event::Failed(&sent.pending, Fate::Left.ending())),
            6 => {
                self.tell(Event::Kept(&sent.pending, Fate::Left));
                let resumed =
                    Box::leak(Box::new(Caller { shared: true, number: sent.caller.number, ..caller_of(number) }));
                (0..self.random.u8(..3)).for_each(|_| self.answer(&sent, resumed, result.clone()));
            }
            _ => self.answer(&sent, sent.caller, result),
        }
    }

    fn end_wait(&mut self, at: usize) {
        let ((wait, request), session, now) = (self.waits.swap_remove(at), self.session, self.now);
        if let Some(open) = wait.call().filter(|_| self.random.u8(..8) == 0) {
            let args: Value = serde_json::from_str(&open.call.args).unwrap();
            self.follow_ups.retain(|it| !matches!(it, FollowUp::GiveInput(number) if args["n"] == *number));
            return self.tell(Event::Left(open));
        }
        let fails = self.random.u8(..8) == 0;
        let effects = match wait {
            Wait::Load(mut lookups, then) => {
                for lookup in &mut lookups {
                    lookup.stored.round = lookup.round().and_then(|key| self.stored_rounds.remove(&key));
                }
                session.resume(then, lookups, now)
            }
            Wait::Order(_, _, then) => session.resume(then, if fails { Err("down".into()) } else { Ok(()) }, now),
            Wait::Append(_, _, then) if fails => session.resume(then, Err("down".into()), now),
            Wait::Append(_, writes, then) => {
                let has_right = writes.into_iter().all(|write| match write {
                    Write::Suspend(open, key) => (self.stored_rounds.insert(key, open.call.clone()), true).1,
                    Write::Settle(_, key) => self.settled.insert(key),
                    Write::Notes(_) | Write::Remainder(..) => true,
                });
                session.resume(then, Ok(has_right), now)
            }
            Wait::TimeLeft(_, _, then) => session.resume(then, None, now),
            Wait::Screen(_, _, then) => session.resume(then, Ok(None), now),
            Wait::ListTools(..) => panic!("no guard needs the list"),
        };
        self.take(effects, request);
    }

    fn end_waits(&mut self) {
        while !self.waits.is_empty() {
            let at = self.random.usize(..self.waits.len());
            self.end_wait(at);
        }
    }

    /// Clients that are away for so long do not come back.
    fn pass_every_deadline(&mut self) {
        self.end_waits();
        self.follow_ups.clear();
        self.now += PAST_EVERY_DEADLINE;
        self.take(self.session.receive(Event::Sweep, self.now), None);
    }

    fn step(&mut self) {
        self.now += self.random.u64(..20_000);
        let mut any_of = |count: usize| (count > 0).then(|| self.random.usize(..count));
        let (sent, wait, follow_up) =
            (any_of(self.sent.len()), any_of(self.waits.len()), any_of(self.follow_ups.len()));
        match (self.random.u8(..100), sent, wait, follow_up) {
            (0..30, _, Some(wait), _) => self.end_wait(wait),
            (30..60, Some(sent), ..) => {
                let sent = self.sent.swap_remove(sent);
                self.finish(sent);
            }
            (60..75, _, _, Some(at)) => {
                // A client goes on only once it has been given the answer before.
                self.end_waits();
                match (at < self.follow_ups.len()).then(|| self.follow_ups.swap_remove(at)) {
                    Some(FollowUp::GiveInput(number)) => self.call(number, Some(format!("t{number}")), None),
                    Some(FollowUp::FetchTask(number)) => {
                        self.request(number, "tasks/result", json!({"taskId": format!("t{number}")}), None)
                    }
                    None => {}
                }
            }
            (75, ..) => self.tell(Event::Closed(&caller_of(self.calls).scope, Fate::Left.ending())),
            (76, ..) => self.pass_every_deadline(),
            (77..80, ..) => self.tell(Event::Tick),
            (80.., ..) => {
                self.calls += 1;
                self.call(self.calls, None, None);
            }
            _ => {}
        }
    }

    fn assert_each_call_has_one_record(&self, seed: u64) {
        for number in 1..=self.calls {
            let args = json!({"n": number}).to_string();
            let records: Vec<_> = self.records.iter().filter(|it| it.args.as_ref().unwrap().get() == args).collect();
            assert_eq!(records.len(), 1, "call {number} with the seed {seed}: {records:?}");
            let is_its_own = records[0].result.as_ref().is_none_or(|it| it.get().contains(&format!("for {number}.")));
            assert!(is_its_own, "call {number} with the seed {seed}: {records:?}");
        }
        assert_eq!(self.records.len() as u64, self.calls, "with the seed {seed}");
    }
}

fn worlds(is_shared: bool) -> impl Iterator<Item = (u64, World)> {
    (0..60).map(move |seed| {
        let mut world = World::new(seed, is_shared);
        (0..200).for_each(|_| world.step());
        (seed, world)
    })
}

#[test]
fn each_call_gets_one_record_none_is_sent_twice_and_no_state_is_left() {
    let mut endings = HashSet::new();
    for (seed, mut world) in worlds(false).chain(worlds(true)) {
        world.end_waits();
        std::mem::take(&mut world.sent)
            .iter()
            .for_each(|sent| world.tell(Event::Kept(&sent.pending, Fate::Unanswered)));
        // A run stays for the idle time after its last call was given up.
        (0..3).for_each(|_| world.pass_every_deadline());
        world.assert_each_call_has_one_record(seed);

        let distinct: HashSet<_> = world.forwarded.iter().collect();
        assert_eq!((distinct.len(), world.forwarded.len() as u64), (world.requests as usize, world.requests), "{seed}");

        let Session { pending, suspended, runs, .. } = world.session;
        assert!(pending.is_empty() && suspended.all().is_empty() && runs.live.count() == 0, "with the seed {seed}");
        assert!(world.opened.iter().all(|open| open.strong_count() == 0), "with the seed {seed}");
        endings.extend(world.records.iter().map(|it| (it.status, it.rounds.min(1))));
    }
    let statuses = [Status::Ok, Status::RpcError, Status::Cancelled, Status::UpstreamError];
    assert!(statuses.iter().all(|status| endings.contains(&(*status, 0)) && endings.contains(&(*status, 1))));
}

#[test]
fn a_stop_at_any_moment_records_each_open_call_once() {
    for (seed, mut world) in worlds(false) {
        world.tell(Event::Stop { clients_left: seed % 2 == 0 });
        world.assert_each_call_has_one_record(seed);
    }
}

#[test]
fn a_call_that_waits_for_the_store_is_recorded_at_a_stop() {
    let mut world = World::new(0, true);
    world.calls = 1;
    world.call(1, None, None);
    world.end_waits();
    let sent = world.sent.remove(0);
    world.answer(&sent, sent.caller, ("result", json!({"content": []})));
    assert!(matches!(world.waits[..], [(Wait::Order(..), _)]));
    world.tell(Event::Stop { clients_left: false });
    world.assert_each_call_has_one_record(0);
    assert_eq!(world.records[0].status, Status::ProxyError);
}

/// Replicas of different releases must find each other's calls.
#[test]
fn the_shared_keys_are_spelled_as_released() {
    let (caller, state) = (caller_of(1), leaked(json!({"requestState": "x"})));
    assert_eq!(CallKey::task(&caller, "t 1").in_store(None), r#"task Some("s1") t 1"#);
    let round = CallKey::round(&Caller::default(), None, "search", state).in_store(None);
    assert_eq!(round, format!(r#"round None "" "search" {}"#, blake3::hash(b"x")));
}
