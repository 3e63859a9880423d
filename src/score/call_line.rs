//! A call's record, read from spans. Calls are most of a trace, and building each one's whole record would take most of
//! the time.

use std::hash::BuildHasher;

use serde_json::value::RawValue;

use crate::record::{Call, Micros};
use crate::wire::json::{Doc, Json, Kind};

/// What differs from one call to the next.
#[derive(Default)]
pub struct Particulars {
    pub seq: u64,
    pub at_us: Option<Micros>,
    pub duration_us: Option<Micros>,
    pub bytes_out: Option<u64>,
    /// The arguments as forwarded, and then the values.
    pub json: Box<str>,
    pub args_end: u32,
    /// The arguments as sent, if they were restored.
    pub sent: Option<Box<RawValue>>,
    pub result: Option<Box<str>>,
    pub checksum: u32,
    /// A hash of the process's id.
    pub writer: u16,
}

fn writer_hash(writer: &str) -> u16 {
    foldhash::fast::FixedState::default().hash_one(writer) as u16
}

/// A call that is spelled in the usual way.
pub struct CallLine {
    pub(super) run: String,
    pub(super) particulars: Particulars,
    /// Its other fields, which many calls share and which are not checked here.
    pub(super) rest: Vec<u8>,
}

/// The fields that hold JSON.
#[derive(Default)]
struct Texts<'a> {
    args: Option<&'a str>,
    restored: Option<&'a str>,
    values: &'a str,
    result: Option<&'a str>,
}

impl Particulars {
    pub fn of(call: &Call, line: &[u8]) -> Self {
        let values = Some(&call.values).filter(|it| !it.is_empty()).and_then(|it| serde_json::to_string(it).ok());
        let [args, restored, result] = [&call.args, &call.restored, &call.result].map(|it| Some(it.as_ref()?.get()));
        let Call { seq, at_us, duration_us, bytes_out, .. } = *call;
        let texts = Texts { args, restored, values: values.as_deref().unwrap_or_default(), result };
        let writer = call.writer.as_deref().map_or(0, writer_hash);
        Self { seq, at_us, duration_us, bytes_out, writer, ..Default::default() }.with(texts, line)
    }

    fn with(self, texts: Texts, line: &[u8]) -> Self {
        let args = texts.restored.or(texts.args).unwrap_or("{}");
        let mut checksum = flate2::Crc::new();
        checksum.update(line);
        Self {
            json: [args, texts.values].concat().into(),
            args_end: args.len() as u32,
            sent: texts.restored.and(texts.args).and_then(|json| RawValue::from_string(json.into()).ok()),
            result: texts.result.map(Into::into),
            checksum: checksum.sum(),
            ..self
        }
    }
}

impl CallLine {
    pub fn read(line: &[u8]) -> Option<Self> {
        line.array_windows().position(|part| part == br#""call""#)?;
        Self::of(Doc::from_bytes(line).ok()?.root(), line)
    }

    fn of(record: Json, line: &[u8]) -> Option<Self> {
        let (mut call, mut run, mut is_call, mut is_current) = (Particulars::default(), None, false, false);
        let (mut texts, mut rest) = (Texts::default(), Vec::with_capacity(512));
        for (key, value) in record.members() {
            let (raw, kind) = (value.raw(), value.kind());
            match &key.raw()[1..key.raw().len() - 1] {
                "v" => is_current = raw.parse() == Ok(crate::record::VERSION),
                "kind" => is_call = raw == "\"call\"",
                "run" => run = value.as_str(),
                "seq" => call.seq = raw.parse().ok()?,
                "at_us" => call.at_us = Some(raw.parse().ok()?),
                "duration_us" => call.duration_us = Some(raw.parse().ok()?),
                "bytes_out" => call.bytes_out = Some(raw.parse().ok()?),
                "bytes_in" => _ = raw.parse::<u64>().ok()?,
                "args" if kind == Kind::Object => texts.args = Some(raw),
                "restored" if kind == Kind::Object => texts.restored = Some(raw),
                "result" if kind == Kind::Object => texts.result = Some(raw),
                "values" if kind == Kind::Object && value.values().all(|list| list.kind() == Kind::Array) => {
                    texts.values = value.members().next().map_or("", |_| raw)
                }
                "args" | "restored" | "result" | "values" => return None,
                "writer" => call.writer = writer_hash(&value.as_str()?),
                "id" => {}
                // Only whether these are there matters.
                "shown" | "error" if kind == Kind::String => rest.extend_from_slice(key.raw().as_bytes()),
                name if name.contains('\\') => return None,
                _ => [key.raw(), ":", raw].iter().for_each(|part| rest.extend_from_slice(part.as_bytes())),
            }
        }
        let run = run.filter(|_| is_call && is_current)?.into_owned();
        Some(Self { run, particulars: call.with(texts, line), rest })
    }
}
