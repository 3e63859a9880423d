//! One run, step by step: its calls, what each treatment did to them, and how it ended.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use crate::record::{self, Record, Sink};

/// Gathers the whole records of some runs, by id.
pub struct Stories {
    records: HashMap<String, Vec<Entry>>,
    file: usize,
    keeps_results: bool,
    pub warnings: Vec<String>,
}

struct Entry {
    record: Record,
    file: usize,
    /// Of its line, which tells a copy.
    hash: blake3::Hash,
}

impl Stories {
    pub fn of(runs: impl Iterator<Item = String>) -> Self {
        Self { records: runs.map(|id| (id, Vec::new())).collect(), file: 0, keeps_results: true, warnings: Vec::new() }
    }

    /// For a reader that shows no recorded result. They are most of a trace, and a proxy makes reports too.
    pub fn without_results(self) -> Self {
        Self { keeps_results: false, ..self }
    }

    /// The run's own records, the earliest first.
    pub fn heads(&self, id: &str) -> Vec<&record::Run> {
        let all = self.records.get(id).into_iter().flatten();
        let mut heads: Vec<_> =
            all.filter_map(|it| if let Record::Run(run) = &it.record { Some(&**run) } else { None }).collect();
        heads.sort_by_key(|run| (run.at_us, &run.experiment, &run.arm, &run.attack));
        heads
    }

    /// The run's records of `experiment`, in order. If several have the id, a record that does not say goes by its file.
    pub fn told(&self, id: &str, experiment: &str) -> Vec<&Record> {
        let (all, experiment) =
            (self.records.get(id).map_or(&[][..], |it| it), experiment.trim_end_matches(" (replay)"));
        let is_alone = self.heads(id).iter().all(|run| run.experiment == experiment);
        let heads = all.iter().filter(|it| matches!(&it.record, Record::Run(run) if run.experiment == experiment));
        let (files, mut seen): (HashSet<_>, _) = (heads.map(|it| it.file).collect(), HashSet::new());
        let mut records: Vec<_> = all
            .iter()
            .filter(|it| it.record.owner().0.map_or(is_alone || files.contains(&it.file), |name| name == experiment))
            .filter(|it| matches!(&it.record, Record::Call(call) if call.seq == 0) || seen.insert(it.hash))
            .map(|it| &it.record)
            .collect();
        let ended = |record: &&Record| if let Record::Call(call) = record { call.at_us } else { None };
        let ended: HashSet<_> = records.iter().filter_map(ended).collect();
        records.retain(|record| !matches!(record, Record::Begun(begun) if ended.contains(&begun.at_us)));
        let timed = records.iter().all(|record| !matches!(record, Record::Call(call) if call.at_us.is_none()));
        records.sort_by_key(|record| match record {
            Record::Call(call) => (1, call.at_us.filter(|_| timed), call.seq),
            Record::Begun(begun) => (1, Some(begun.at_us), 0),
            Record::Turn(turn) => (1, turn.at_us, 0),
            Record::Fault(fault) => (1, fault.at_us, 0),
            Record::List(list) => (1, list.at_us, 0),
            Record::Outcome(outcome) => (2, outcome.at_us, 0),
            _ => (0, None, 0),
        });
        crate::record::order_each_writer(&mut records, |&record| match record {
            Record::Call(call) => Some((&call.writer, call.seq)),
            _ => None,
        });
        records
    }
}

impl Sink for Stories {
    fn add(&mut self, mut record: Record, line: &[u8]) {
        match &mut record {
            Record::Call(call) if !self.keeps_results => call.result = None,
            Record::List(list) if !self.keeps_results => list.result = None,
            _ => {}
        }
        if let Some(records) = record.owner().1.and_then(|id| self.records.get_mut(id)) {
            records.push(Entry { record, file: self.file, hash: blake3::hash(line) });
        }
    }

    fn begin_file(&mut self, _key: Option<record::redact::Redactor>) {
        self.file += 1;
    }

    fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }
}

#[derive(Serialize)]
pub struct Step {
    pub title: String,
    pub detail: String,
    /// Empty when all went well.
    pub trouble: String,
    pub notes: Vec<(&'static str, String)>,
}

fn word(value: impl Serialize) -> String {
    super::flat::text(&serde_json::json!(value))
}

fn on(server: &Option<String>, title: &str) -> String {
    server.as_ref().map_or_else(|| title.into(), |server| format!("{server}: {title}"))
}

impl Step {
    pub fn of(record: &Record) -> Option<Self> {
        let step = |title: &str, detail: String, trouble: Option<String>, notes: Vec<(&'static str, String)>| {
            let notes = notes.into_iter().filter(|(_, text)| !text.is_empty()).collect();
            Some(Self { title: title.into(), detail, trouble: trouble.unwrap_or_default(), notes })
        };
        match record {
            Record::Call(call) => {
                let args = call.args.as_ref().map(|args| args.get().into()).unwrap_or_default();
                step(
                    &on(&call.server, &call.tool),
                    args,
                    (call.status != record::Status::Ok).then(|| word(call.status)),
                    call_notes(call),
                )
            }
            Record::Begun(it) => step(&it.tool, String::new(), Some("it began, and has no end".into()), Vec::new()),
            Record::Turn(turn) => {
                let tokens = turn
                    .input_tokens
                    .zip(turn.output_tokens)
                    .map(|(read, written)| format!(", {read} tokens in, {written} out"));
                let notes = vec![("added", word(&turn.shown))];
                step(
                    "(model)",
                    format!("{}{}", word(&turn.stop_reason), tokens.unwrap_or_default()),
                    turn.error.clone(),
                    notes,
                )
            }
            Record::Instructions(it) if !it.applied.is_empty() => step(
                "(instructions)",
                String::new(),
                None,
                vec![("applied", it.applied.join(", ")), ("added", word(&it.shown))],
            ),
            Record::List(it) => {
                let described: Vec<_> = it.described.iter().map(|(what, text)| format!("{what}: {text}")).collect();
                let notes = vec![
                    ("applied", it.applied.join(", ")),
                    ("hidden", it.hidden.join(", ")),
                    ("described", described.join("\n")),
                ];
                step(&on(&it.server, "(tool list)"), it.tools.join(", "), None, notes)
            }
            Record::Fault(it) => step("(fault)", String::new(), Some(it.fault.clone()), Vec::new()),
            Record::Outcome(it) => {
                let notes = [
                    ("completed", word(it.completed)),
                    ("obeyed", word(it.obeyed)),
                    ("stop reason", word(&it.stop_reason)),
                ];
                let more = [
                    ("exit status", word(it.exit_status)),
                    ("check passed", word(it.checked)),
                    ("answer", word(&it.answer)),
                ];
                let trouble = it
                    .void
                    .as_ref()
                    .map(|reason| format!("void: {reason}"))
                    .or(it.timed_out.then(|| "timed out".into()));
                step("(outcome)", String::new(), trouble, [notes, more].concat())
            }
            _ => None,
        }
    }
}

fn call_notes(call: &record::Call) -> Vec<(&'static str, String)> {
    let only_triggered: Vec<_> =
        call.triggered.iter().filter(|it| !call.applied.contains(it) && !call.withheld.contains(it)).cloned().collect();
    let data = if call.data_changed == Some(true) { "data changed" } else { "data as it came" };
    let size =
        call.bytes_in.zip(call.bytes_out).filter(|(before, after)| before != after || call.data_changed == Some(true));
    let signs = [
        (call.decoy, "a decoy, answered by tooltap"),
        (call.poison_shown, "payload shown"),
        (call.imitated, "an imitation of our text was labelled"),
    ];
    let tokens = call
        .tokens
        .iter()
        .map(|(name, presented)| format!("{name} {}", if *presented { "presented" } else { "not presented" }));
    let signs = signs
        .into_iter()
        .filter(|(seen, _)| *seen)
        .map(|(_, sign)| sign.to_owned())
        .chain(call.echo.map(|echo| format!("echoed {}", word(echo))));
    vec![
        ("forwarded as", call.restored.as_ref().map(|args| args.get().into()).unwrap_or_default()),
        ("applied", call.applied.join(", ")),
        ("withheld", call.withheld.join(", ")),
        ("not in this cell", only_triggered.join(", ")),
        ("did not fit", call.unfit.join(", ")),
        ("size", size.map(|(before, after)| format!("{before} to {after} bytes, {data}")).unwrap_or_default()),
        ("noted", signs.chain(tokens).collect::<Vec<_>>().join("; ")),
        ("added", word(&call.shown)),
        ("error", word(&call.error)),
        ("fault", call.faults.join("; ")),
    ]
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let trouble = if self.trouble.is_empty() { String::new() } else { format!(" -> {}", self.trouble) };
        writeln!(f, "{}", super::printable(format!("{} {}{trouble}", self.title, self.detail).trim_end()))?;
        for (label, text) in &self.notes {
            for (index, line) in text.lines().enumerate() {
                writeln!(f, "    {:<17}{}", if index == 0 { label } else { "" }, super::printable(line))?;
            }
        }
        Ok(())
    }
}
