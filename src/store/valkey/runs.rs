//! The state of runs: their cells, logs, remainders and suspended calls. Each method is one round trip, unless
//! it has more than a page of a log to read.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::connection::{Connection, Failure};
use crate::store::shared::{self, Cut, Owner, spelled};
use redis::{Pipeline, pipe};
use serde::{Deserialize, Serialize};

use crate::base::clock::now;
use crate::base::large::step_aside;
use crate::engine::{Entry, LiveRun, Note, Operation, Stamp};
use crate::policy::Policy;
use crate::record::Micros;
use crate::rewrite::cap::remainder::{Layout, Remainder};

/// The log of calls in no run never goes idle, so it keeps about this many entries.
const MOST_UNASSIGNED: usize = 1024;
/// A log is read so many entries at a time, which is about a megabyte of aliases. Valkey serves nobody else while it writes an answer.
const PAGE: usize = 32;

/// Begins the run unless it has begun, gives a call its place, and reads the log on. A call's time is kept after the one
/// before it, since scores order calls by time and replicas' clocks differ. `born` changes when the store has lost the run.
const VISIT: &str = "
local run, log = KEYS[1], KEYS[2]
local ours, opens, run_lasts, log_lasts, seq, at, from, page, born = unpack(ARGV)
if opens == '1' then redis.call('HSETNX', run, 'stamp', ours) end
local stamp, last, latest = unpack(redis.call('HMGET', run, 'stamp', 'seq', 'at'))
if stamp then
  redis.call('HSETNX', run, 'born', born)
  born = redis.call('HGET', run, 'born')
end
if stamp and at ~= '0' then
  seq = string.format('%d', math.max(last or 0, seq) + 1)
  at = string.format('%d', math.max((latest or 0) + 1, at))
  redis.call('HSET', run, 'seq', seq, 'at', at)
end
if stamp and stamp ~= ours then from = '-' end
for key, ttl in pairs({[run] = run_lasts, [log] = log_lasts}) do
  if redis.call('PTTL', key) < tonumber(ttl) then redis.call('PEXPIRE', key, ttl) end
end
return {stamp, born, seq, at, redis.call('XRANGE', log, from, '+', 'COUNT', page)}";

/// A page of a stream's entries, each with its id, its author and its notes.
type Page = Vec<(String, (String, String))>;

pub struct Valkey {
    pub(super) connection: Connection,
}

pub struct Visited {
    /// `None` if the run has not begun.
    pub stamp: Option<Stamp>,
    /// Changes whenever the store may have lost some of the run: it is new there, or the connection is.
    pub born: Micros,
    /// A call's `seq` and time.
    pub place: Option<(u64, Micros)>,
    /// For [`Valkey::read_on`].
    pub page: Page,
}

/// A call that goes on under another request, which any replica may get.
#[derive(Serialize, Deserialize)]
pub struct Suspended {
    /// The key of its run.
    pub run: Option<String>,
    pub call: Operation,
}

/// What is to be stored before a result is released.
#[derive(Default)]
pub struct Appends(Pipeline);

pub(super) fn key(kind: &str, policy: &Policy, rest: &str) -> String {
    format!("tooltap:{}:{kind}:{rest}", policy.name.replace(':', "%3A"))
}

/// Valkey refuses a time that overflows when it is added to its clock.
pub(super) fn millis(time: Duration) -> u64 {
    time.as_millis().clamp(1, 1 << 48) as u64
}

impl Owner<'_> {
    fn keys(self) -> [String; 2] {
        ["run", "log"].map(|kind| key(kind, self.policy, self.key))
    }

    /// Where the part of the log starts that this process has not read.
    fn unread(self) -> String {
        let (time, count) = self.state.read_to();
        format!("({time}-{count}")
    }

    fn remainder(self, id: &str) -> [String; 2] {
        ["cut", "handle"].map(|kind| key(kind, self.policy, &format!("{id}:{}", self.key)))
    }
}

/// Where a remainder's `structuredContent` starts, its page size, its call, and where its part for the user starts.
#[derive(serde::Deserialize)]
struct About(usize, usize, String, #[serde(default)] Option<usize>);

fn suspension(policy: &Policy, under: &str) -> String {
    key("parked", policy, &blake3::hash(under.as_bytes()).to_hex()[..32])
}

/// Whoever sets this key has the right to record the call. A store that loses it gives a second record, never none.
fn settling(policy: &Policy, under: &str, call: &Operation) -> (String, u64) {
    let identity = blake3::hash(format!("{} {} {} {under}", call.at, call.seq, call.rounds).as_bytes());
    // It outlasts the copies of the call that replicas hold, each for the idle time after its last request.
    (key("settled", policy, &identity.to_hex()[..32]), 2 * millis(policy.runs.idle) + 10_000)
}

impl Appends {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn notes(&mut self, owner: Owner, notes: &[Note]) {
        if notes.is_empty() {
            return;
        }
        let [_, log] = owner.keys();
        self.0.cmd("XADD").arg(&log);
        if owner.key.is_empty() {
            self.0.arg("MAXLEN").arg("~").arg(MOST_UNASSIGNED);
        }
        self.0.arg("*").arg(owner.state.author()).arg(spelled(&notes)).ignore();
        self.0.cmd("PEXPIRE").arg(log).arg(millis(owner.policy.state_lasts())).ignore();
    }

    /// `call` says how to get it again, and outlasts it.
    pub fn remainder(&mut self, owner: Owner, id: &str, remainder: &Remainder, call: &str) {
        let ([text, about], keep) = (owner.remainder(id), millis(owner.policy.remainders.keep));
        self.0.cmd("SET").arg(text).arg(&remainder.text).arg("PX").arg(keep).ignore();
        let Layout { structured, page_size, .. } = remainder.layout();
        self.0.cmd("SET").arg(about).arg(shared::about((structured, page_size, call), remainder));
        self.0.arg("PX").arg(keep + millis(owner.policy.runs.idle)).ignore();
    }

    /// For the idle time from now.
    pub fn suspend(&mut self, policy: &Policy, under: &str, suspended: &Suspended) {
        let (settled, lasts) = settling(policy, under, &suspended.call);
        self.0
            .cmd("SET")
            .arg(suspension(policy, under))
            .arg(spelled(suspended))
            .arg("PX")
            .arg(millis(policy.runs.idle))
            .ignore();
        self.0.cmd("PEXPIRE").arg(settled).arg(lasts).ignore();
    }

    /// Asks for the right to record a suspended call.
    pub fn settle(&mut self, policy: &Policy, under: &str, call: &Operation) {
        let (settled, lasts) = settling(policy, under, call);
        self.0.cmd("SET").arg(settled).arg(1).arg("NX").arg("PX").arg(lasts);
    }
}

impl Valkey {
    pub async fn connect(url: &str, ca: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self { connection: Connection::open(url, ca).await? })
    }

    pub fn is_up(&self) -> bool {
        self.connection.is_up()
    }

    pub fn errors(&self) -> u64 {
        self.connection.errors()
    }

    fn read<T: serde::de::DeserializeOwned>(&self, text: &str) -> Result<T, Failure> {
        serde_json::from_str(text).map_err(|_| self.unreadable())
    }

    fn unreadable(&self) -> Failure {
        self.connection.failure("it holds state that this tooltap cannot read")
    }

    /// `ours` is how the run began as far as this process knows, which stands if it `opens` the run and nobody else has.
    /// `call` is the count of calls that this process knows of, and the time of a new one.
    pub async fn visit(
        &self,
        owner: Owner<'_>,
        ours: Option<&Stamp>,
        opens: bool,
        call: Option<(u64, Micros)>,
    ) -> Result<Visited, Failure> {
        type Answer = (Option<String>, Micros, u64, Micros, Page);
        let mut commands = pipe();
        commands.cmd("EVAL").arg(VISIT).arg(2).arg(&owner.keys()).arg(spelled(&ours)).arg(u8::from(opens));
        commands
            .arg(millis(owner.policy.runs.idle))
            .arg(millis(owner.policy.state_lasts()))
            .arg(call.unwrap_or_default())
            .arg(owner.unread())
            .arg(PAGE)
            .arg(now());
        let ((stamp, born, seq, at, page),): (Answer,) = self.connection.send(&commands).await?;
        Ok(Visited {
            born: born.wrapping_add(self.connection.count()),
            place: call.and(stamp.as_ref()).map(|_| (seq, at)),
            stamp: stamp.map(|stamp| self.read(&stamp)).transpose()?,
            page,
        })
    }

    /// Appends notes to a run's log, and reads the log on to them, so that they have their place among the other replicas'.
    pub async fn append_and_read(&self, owner: Owner<'_>, notes: &[Note]) -> Result<(), Failure> {
        let mut appends = Appends::default();
        appends.notes(owner, notes);
        self.read_on(owner, self.next_page(owner, appends.0).await?).await
    }

    /// Gives the run this page of its log, and all that follows it.
    pub async fn read_on(&self, owner: Owner<'_>, mut page: Page) -> Result<(), Failure> {
        loop {
            let is_last = page.len() < PAGE;
            self.take_in(owner, page).await?;
            if is_last {
                return Ok(());
            }
            page = self.next_page(owner, pipe()).await?;
        }
    }

    /// It is asked for after these `commands`.
    async fn next_page(&self, owner: Owner<'_>, mut commands: Pipeline) -> Result<Page, Failure> {
        let [_, log] = owner.keys();
        commands.cmd("XRANGE").arg(log).arg(owner.unread()).arg("+").arg("COUNT").arg(PAGE);
        self.connection.send(&commands).await.map(|(page,)| page)
    }

    async fn take_in(&self, owner: Owner<'_>, page: Page) -> Result<(), Failure> {
        let _aside = step_aside(Entry::work_of(page.iter().map(|(_, (_, notes))| notes.len()).sum())).await;
        for (id, (author, notes)) in page {
            let position = id.split_once('-').and_then(|(time, count)| time.parse().ok().zip(count.parse().ok()));
            let position = position.ok_or_else(|| self.unreadable())?;
            if position > owner.state.read_to() {
                owner.state.read_on(Entry { position, author, notes: self.read(&notes)? });
            }
        }
        Ok(())
    }

    /// Says that a run is going on, with no call waiting for the answer. It is said again when [`LiveRun::is_due`].
    pub async fn report(&self, live: &LiveRun) -> Result<(), Failure> {
        let (keys, mut commands) = (Owner::of(live).keys(), pipe());
        commands.cmd("HSETNX").arg(&keys[0]).arg("stamp").arg(spelled(&live.loaded.stamp(&live.run)));
        let policy = live.loaded.policy();
        for (key, lasts) in keys.into_iter().zip([policy.runs.idle, policy.state_lasts()]) {
            commands.cmd("PEXPIRE").arg(key).arg(millis(lasts) / 4 * 5 + 1);
        }
        self.connection.send(&commands).await
    }

    /// Says whether this process has the right that it asked for with [`Appends::settle`], if it did.
    pub async fn append(&self, appends: Appends) -> Result<bool, Failure> {
        let rights: Vec<bool> = self.connection.send(&appends.0).await?;
        Ok(!rights.contains(&false))
    }

    pub async fn remainder(&self, owner: Owner<'_>, id: &str) -> Result<Option<Cut>, Failure> {
        let ([text, about], mut commands) = (owner.remainder(id), pipe());
        commands.cmd("GET").arg(&text).cmd("PTTL").arg(text).cmd("GET").arg(about);
        let (text, left, about): (Option<String>, i64, Option<String>) = self.connection.send(&commands).await?;
        let Some(About(structured, page_size, call, for_user)) = about.map(|about| self.read(&about)).transpose()?
        else {
            return Ok(None);
        };
        let remainder = text.and_then(|text| Remainder::from_parts(text, structured, page_size, for_user));
        Ok(Some(Cut { call, kept: remainder.zip(u64::try_from(left).ok().map(Duration::from_millis)) }))
    }

    /// If `take`, the call is this process's from now on, and nobody else gets it.
    pub async fn suspended(&self, policy: &Policy, under: &str, take: bool) -> Result<Option<Suspended>, Failure> {
        let mut commands = pipe();
        commands.cmd(if take { "GETDEL" } else { "GET" }).arg(suspension(policy, under));
        let (call,): (Option<String>,) = self.connection.send(&commands).await?;
        call.map(|call| self.read(&call)).transpose()
    }

    /// How long until nobody has asked for a suspended call for the idle time.
    pub async fn time_left(&self, policy: &Policy, under: &str) -> Result<Option<Duration>, Failure> {
        let (left,): (i64,) = self.connection.send(pipe().cmd("PTTL").arg(suspension(policy, under))).await?;
        Ok(u64::try_from(left).ok().map(Duration::from_millis))
    }

    /// For what no call waits for.
    pub fn append_behind(self: &Arc<Self>, appends: Appends) {
        let store = self.clone();
        tokio::spawn(async move { store.append(appends).await });
    }
}
