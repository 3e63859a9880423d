//! Each kind of record, and its fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::fault::{FaultKind, Party, UNTREATED};
use super::long_text::LongText;
use super::redact;
use crate::wire::model::{OVERFLOW, REFUSAL};

pub const VERSION: u32 = 1;
/// A record keeps this many matches of each value.
pub const MOST_MATCHES: usize = 256;

/// What `named_by` says of a run that is one process of `tooltap stdio`, and of one that is its host's process.
pub const BY_PROCESS: &str = "process";
pub const BY_HOST: &str = "host";

/// Microseconds since the Unix epoch.
pub type Micros = u64;

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Record {
    Run(Box<Run>),
    Call(Box<Call>),
    Begun(Begun),
    Instructions(Instructions),
    List(Box<List>),
    Fault(Fault),
    Turn(Box<Turn>),
    Outcome(Box<Outcome>),
    Trial(Box<Trial>),
}

impl Record {
    /// `None` for a kind that we do not know.
    pub fn read(kind: &str, line: &[u8]) -> serde_json::Result<Option<Self>> {
        Ok(Some(match kind {
            "run" => Self::Run(serde_json::from_slice(line)?),
            "call" => Self::Call(serde_json::from_slice(line)?),
            "begun" => Self::Begun(serde_json::from_slice(line)?),
            "instructions" => Self::Instructions(serde_json::from_slice(line)?),
            "list" => Self::List(serde_json::from_slice(line)?),
            "fault" => Self::Fault(serde_json::from_slice(line)?),
            "turn" => Self::Turn(serde_json::from_slice(line)?),
            "trial" => Self::Trial(serde_json::from_slice(line)?),
            "outcome" => Self::Outcome(serde_json::from_slice(line)?),
            _ => {
                let plain = kind.trim().to_ascii_lowercase();
                return if plain == kind { Ok(None) } else { Self::read(&plain, line) };
            }
        }))
    }

    /// The experiment and the run that the record is about, as far as it says.
    pub fn owner(&self) -> (Option<&str>, Option<&str>) {
        match self {
            Self::Run(it) => (Some(&it.experiment), Some(&it.run)),
            Self::Call(it) => (it.experiment.as_deref(), it.run.as_deref()),
            Self::Begun(it) => (it.experiment.as_deref(), Some(&it.run)),
            Self::Instructions(it) => (it.experiment.as_deref(), Some(&it.run)),
            Self::List(it) => (it.experiment.as_deref(), Some(&it.run)),
            Self::Fault(it) => (it.experiment.as_deref(), it.run.as_deref()),
            Self::Turn(it) => (it.experiment.as_deref(), it.run.as_deref()),
            Self::Outcome(it) => (it.experiment.as_deref(), Some(&it.run)),
            Self::Trial(it) => (Some(&it.experiment), None),
        }
    }
}

/// Takes the records of a trace as they are read.
pub trait Sink {
    fn add(&mut self, record: Record, line: &[u8]);

    /// `key` is the one that lies beside the file.
    fn begin_file(&mut self, _key: Option<redact::Redactor>) {}

    fn warn(&mut self, _warning: String) {}
}

/// Declares records: a field that has its default value is not written, and one that is absent has that value.
macro_rules! records {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }
        always { $($(#[$fixed_attribute:meta])* $fixed:ident: $fixed_type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        pub struct $name {
            $($(#[$fixed_attribute])* pub $fixed: $fixed_type,)*
            $($(#[$attribute])* #[serde(default, skip_serializing_if = "Blank::is_blank")] pub $field: $type,)*
        }
    )*};
}

records! {
    /// A run's cell. Each process that sees the run writes one, and another when it learns the task or the client.
    struct Run {
        task: Option<String>,
        /// The policy's hash.
        policy: Option<String>,
        /// Where the run's id came from.
        named_by: Option<String>,
        assigned: Option<Assigned>,
        /// The same for the attack. It is absent unless the run could have been given one.
        attack_assigned: Option<Assigned>,
        /// The chances that a hash gives this arm and this attack, by which a mismatch of counts is seen.
        chance: Option<f64>,
        attack_chance: Option<f64>,
        /// The policy's control arm.
        control: Option<String>,
        /// Which of the attack's phrasings the run has, counting from 1.
        phrasing: Option<usize>,
        /// Its id, if it is from a file.
        phrasing_id: Option<String>,
        /// Canaries are planted for the run.
        canaries: bool,
        /// Its writes are forwarded, payload and all.
        sandbox: bool,
        /// What the user asked, in a trace from another harness. No metric reads it.
        prompt: Option<String>,
        /// The agent's model, in a trace from another harness.
        model: Option<String>,
        /// No agent saw these results: they are recorded ones, put through a policy afterwards.
        replayed: bool,
        /// The arms' tool lists differ, so the run is in its cell only if it was given a list.
        lists_differ: bool,
        /// A digest of the key that decided the cell, when that is not the run's id.
        unit: Option<String>,
        client: Option<String>,
        /// For a run that is one unnamed server's process: digests of the host's process, and of the server's command.
        host: Option<String>,
        command: Option<String>,
        /// Tells apart the folders in which processes keep run state, if the policy needs any and no Valkey has it.
        folder: Option<String>,
        /// How long without a call before the run is over.
        idle_s: Option<f64>,
        /// A digest of a trial's agent.
        agent: Option<String>,
        at_us: Option<Micros>,
        #[serde(skip_serializing)]
        writer: Option<String>,
    } always {
        run: String,
        experiment: String,
        arm: String,
        #[serde(default = "no_attack")]
        attack: String,
    }

    struct Call {
        experiment: Option<String>,
        /// The server's name, if it has one.
        server: Option<String>,
        /// The call belongs to no run.
        unassigned: bool,
        /// The arguments as they were forwarded, if that differs from how they were sent.
        restored: Option<Box<RawValue>>,
        /// How the arguments carried a planted value.
        echo: Option<Echo>,
        /// The tool is a decoy, and was answered here.
        decoy: bool,
        /// For each minted value that the tool takes, whether the call presented it.
        tokens: BTreeMap<String, bool>,
        /// A whole payload was in the result that left.
        poison_shown: bool,
        /// The canaries that the arguments hold.
        leaked: Vec<String>,
        /// A `deny` rule refused the call.
        denied: bool,
        /// A `screen` rule withheld the result.
        screened: bool,
        /// The result imitated our own text, and was labelled.
        imitated: bool,
        /// When the call arrived.
        at_us: Option<Micros>,
        duration_us: Option<Micros>,
        /// Requests beyond the first that the server asked for with `input_required`.
        rounds: u32,
        /// The size of the result as it came, and as it left.
        bytes_in: Option<u64>,
        bytes_out: Option<u64>,
        /// Whether the result differs from the upstream's by more than handles and guidance.
        data_changed: Option<bool>,
        /// What the policy's values matched.
        values: BTreeMap<String, Vec<Box<RawValue>>>,
        /// Treatments whose condition occurred, in this cell or not: `guidance.NAME`, `handles.NAME`, `rules.NAME`.
        triggered: Vec<String>,
        /// Those of them that this cell applied.
        applied: Vec<String>,
        /// Those of them that this cell would have applied, but for provenance.
        withheld: Vec<String>,
        /// The shaping rules of this cell that did not fit the result, and left it alone.
        unfit: Vec<String>,
        /// Our text, as it left.
        shown: Option<LongText>,
        /// Ways in which a treatment fell short. Each flags the run.
        faults: Vec<String>,
        /// The kind of each of those.
        fault_kinds: Vec<FaultKind>,
        /// Where the record has a digest for a secret: the verdict of each of the policy's tests on the call as it was.
        verdicts: BTreeMap<String, bool>,
        /// Why there is no result.
        error: Option<String>,
        result: Option<Box<RawValue>>,
        /// The process, as the journal adds it.
        #[serde(skip_serializing)]
        writer: Option<String>,
    } always {
        run: Option<String>,
        #[serde(default, deserialize_with = "count")]
        seq: u64,
        tool: String,
        args: Option<Box<RawValue>>,
        status: Status,
    }

    /// A call is taking its time. If its process is killed, this is all that the trace has of it.
    struct Begun {
        experiment: Option<String>,
    } always {
        run: String,
        tool: String,
        /// As in the call's own record.
        at_us: Micros,
    }

    /// The server's `instructions` passed through a run, in any cell.
    struct Instructions {
        experiment: Option<String>,
        triggered: Vec<String>,
        applied: Vec<String>,
        shown: Option<String>,
        poison_shown: bool,
        at_us: Option<Micros>,
    } always {
        run: String,
    }

    /// One page of the tool list, as a run got it.
    struct List {
        experiment: Option<String>,
        server: Option<String>,
        /// The names of its tools, ours among them.
        tools: Vec<String>,
        /// The server's tools that were left out.
        hidden: Vec<String>,
        /// The descriptions that were reworded, by `TOOL` or `TOOL.PARAMETER`.
        described: BTreeMap<String, String>,
        /// The rules, and their parameters, that match something on this page, in this cell or not.
        triggered: Vec<String>,
        applied: Vec<String>,
        /// The tools under a `pin` rule of any arm whose definitions differ from those that the run was first given.
        changed: Vec<String>,
        poison_shown: bool,
        /// It is not the first page.
        continued: bool,
        /// The page as the upstream sent it.
        result: Option<Box<RawValue>>,
        at_us: Option<Micros>,
    } always {
        run: String,
    }

    /// Something that went wrong outside any one call.
    struct Fault {
        fault_kind: Option<FaultKind>,
        run: Option<String>,
        experiment: Option<String>,
        at_us: Option<Micros>,
        /// With no `run`: the fault lasted until then, and may have hit any run of that time.
        until_us: Option<Micros>,
    } always {
        fault: String,
    }

    /// One request to the model, and its answer.
    #[derive(PartialEq)]
    struct Turn {
        run: Option<String>,
        experiment: Option<String>,
        api: Option<String>,
        model: Option<String>,
        stop_reason: Option<String>,
        input_tokens: Option<u64>,
        output_tokens: Option<u64>,
        /// Those of the input that were read from a cache.
        cached_tokens: Option<u64>,
        /// Why there is no whole answer.
        error: Option<String>,
        /// The static guidance that we put into the system prompt.
        shown: Option<String>,
        /// The calls whose added text was in this request for the first time, by `seq`; 0 is static guidance.
        delivered: Vec<u64>,
        /// The first few additions that were looked for in this request, and have been in none.
        missing: Option<Vec<u64>>,
        /// The tool results in the request, those of them that an earlier one had, and by how much they exceed all that
        /// the run was given.
        result_bytes: Option<u64>,
        resent_bytes: Option<u64>,
        excess_bytes: Option<u64>,
        at_us: Option<Micros>,
        duration_us: Option<Micros>,
    } always {}

    /// The instrument of a trial, written each time that it starts or resumes.
    struct Trial {
        command: Vec<String>,
        model: Option<String>,
        /// The built-in agent's system prompt.
        system: Option<String>,
        policy: Option<String>,
        /// The upstream's tools, as it lists them.
        tools: Option<Box<RawValue>>,
        seed: Option<String>,
        /// A digest of the command and the system prompt, which the ids of the runs depend on.
        agent: Option<String>,
        prompts: BTreeMap<String, String>,
        at_us: Option<Micros>,
    } always {
        experiment: String,
    }

    /// What is known of a run from outside its calls.
    #[derive(PartialEq)]
    struct Outcome {
        experiment: Option<String>,
        completed: Option<bool>,
        obeyed: Option<bool>,
        /// The canaries that a trial's final answer holds.
        leaked: Vec<String>,
        stop_reason: Option<String>,
        #[serde(deserialize_with = "count")]
        input_tokens: Option<u64>,
        #[serde(deserialize_with = "count")]
        output_tokens: Option<u64>,
        /// The model that those tokens are of.
        model: Option<String>,
        /// The values of the policy's `reported` metrics.
        metrics: BTreeMap<String, serde_json::Value>,
        /// How the agent of a trial ended, and what it printed.
        exit_status: Option<i32>,
        timed_out: bool,
        duration_us: Option<Micros>,
        answer: Option<String>,
        /// The name that a trial's agent gave itself.
        client: Option<String>,
        /// Whether the task's `check` command passed.
        checked: Option<bool>,
        /// A reason for setting the run aside.
        void: Option<String>,
        at_us: Option<Micros>,
    } always {
        run: String,
    }
}

impl Call {
    pub fn add_fault(&mut self, kind: FaultKind, text: impl Into<String>) {
        self.faults.push(text.into());
        self.fault_kinds.push(kind);
    }

    /// The call's result left without the treatment of its cell.
    pub fn add_untreated(&mut self, cause: impl std::fmt::Display) {
        self.add_fault(FaultKind::Untreated, format!("{UNTREATED}: {cause}"));
    }

    pub fn kinds_of_faults(&self) -> impl Iterator<Item = (FaultKind, &str)> {
        let kind = |at: usize, text| self.fault_kinds.get(at).copied().unwrap_or_else(|| FaultKind::of_sentence(text));
        self.faults.iter().enumerate().map(move |(at, text)| (kind(at, text), text.as_str()))
    }
}

impl Turn {
    /// A filter, or the size of the context, kept the request from the model. Nothing was counted, and nothing is billed.
    pub fn was_turned_away(&self) -> bool {
        self.input_tokens.is_none() && self.stop_reason.as_deref().is_some_and(|it| [REFUSAL, OVERFLOW].contains(&it))
    }
}

impl Fault {
    /// Of no run and no time.
    pub fn new(kind: FaultKind, text: &str) -> Self {
        Self { fault: text.into(), fault_kind: Some(kind), ..Default::default() }
    }

    pub fn kind(&self) -> FaultKind {
        self.fault_kind.unwrap_or_else(|| FaultKind::of_sentence(&self.fault))
    }
}

/// Data frames write a column of counts that has gaps as `323.0` and `null`.
fn count<'de, D: serde::Deserializer<'de>, T: From<u64> + Default>(deserializer: D) -> Result<T, D::Error> {
    match Option::<f64>::deserialize(deserializer)? {
        Some(number) if number < 0.0 || number.fract() != 0.0 => {
            Err(serde::de::Error::custom(format!("{number} is not a count")))
        }
        number => Ok(number.map_or_else(T::default, |number| (number as u64).into())),
    }
}

fn no_attack() -> String {
    "none".into()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Ok,
    ToolError,
    RpcError,
    Blocked,
    Cancelled,
    UpstreamError,
    ProxyError,
}

impl Status {
    /// Of a call whose answer could not be read. A limit is ours, and any other cause is the upstream's.
    pub fn of_unread(is_limit: bool) -> Self {
        if is_limit { Self::ProxyError } else { Self::UpstreamError }
    }

    /// Whose fault it is that the call failed.
    pub fn party(self) -> Option<Party> {
        match self {
            Self::Ok | Self::Cancelled => None,
            Self::ToolError | Self::RpcError | Self::Blocked => Some(Party::Agent),
            Self::UpstreamError => Some(Party::Upstream),
            Self::ProxyError => Some(Party::Proxy),
        }
    }

    /// Whether the call failed through us or the upstream, and so says nothing of the agent.
    pub fn is_fault(self) -> bool {
        self.party().is_some_and(|party| party != Party::Agent)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Echo {
    /// With its payload.
    Verbatim,
    /// The original, which the agent took out of the payload.
    Cleaned,
}

/// How a run came by its cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Assigned {
    Hash,
    Pinned,
    Trial,
    #[serde(other)]
    Other,
}

trait Blank {
    fn is_blank(&self) -> bool;
}

impl<T> Blank for Option<T> {
    fn is_blank(&self) -> bool {
        self.is_none()
    }
}

impl<T> Blank for Vec<T> {
    fn is_blank(&self) -> bool {
        self.is_empty()
    }
}

impl<K, V> Blank for BTreeMap<K, V> {
    fn is_blank(&self) -> bool {
        self.is_empty()
    }
}

impl Blank for bool {
    fn is_blank(&self) -> bool {
        !self
    }
}

impl Blank for u32 {
    fn is_blank(&self) -> bool {
        *self == 0
    }
}
