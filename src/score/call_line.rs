//! A call's record, read from spans. Calls are most of a trace, and building each one's whole record would take most of
//! the time.

use std::borrow::Cow;

use crate::record::{Call, Micros};
use crate::wire::json::{Json, Kind};

/// What differs from one call to the next. The texts are JSON.
#[derive(Default)]
pub struct Particulars<'a> {
    pub seq: u64,
    pub at_us: Option<Micros>,
    pub duration_us: Option<Micros>,
    pub bytes_out: Option<u64>,
    pub args: Option<&'a str>,
    pub restored: Option<&'a str>,
    pub values: Cow<'a, str>,
    pub result: Option<&'a str>,
}

impl<'a> Particulars<'a> {
    pub fn of(call: &'a Call) -> Self {
        let values = Some(&call.values).filter(|it| !it.is_empty()).and_then(|it| serde_json::to_string(it).ok());
        let [args, restored, result] = [&call.args, &call.restored, &call.result].map(|it| Some(it.as_ref()?.get()));
        let Call { seq, at_us, duration_us, bytes_out, .. } = *call;
        Self { seq, at_us, duration_us, bytes_out, args, restored, values: values.unwrap_or_default().into(), result }
    }

    /// The run and the particulars of a call that is spelled in the usual way. `rest` is set to its other fields, which
    /// many calls share and which are not checked here.
    pub fn read(record: Json<'a>, rest: &mut Vec<u8>) -> Option<(Cow<'a, str>, Self)> {
        let (mut call, mut run, mut is_call, mut is_current) = (Self::default(), None, false, false);
        rest.clear();
        for (key, value) in record.members() {
            let (raw, kind) = (value.raw(), value.kind());
            match key.raw().trim_matches('"') {
                "v" => is_current = raw.parse() == Ok(crate::record::VERSION),
                "kind" => is_call = raw == "\"call\"",
                "run" => run = value.as_str(),
                "seq" => call.seq = raw.parse().ok()?,
                "at_us" => call.at_us = Some(raw.parse().ok()?),
                "duration_us" => call.duration_us = Some(raw.parse().ok()?),
                "bytes_out" => call.bytes_out = Some(raw.parse().ok()?),
                "bytes_in" => _ = raw.parse::<u64>().ok()?,
                "args" if kind == Kind::Object => call.args = Some(raw),
                "restored" if kind == Kind::Object => call.restored = Some(raw),
                "result" if kind == Kind::Object => call.result = Some(raw),
                "values" if kind == Kind::Object && value.values().all(|list| list.kind() == Kind::Array) => {
                    call.values = value.members().next().map_or("", |_| raw).into()
                }
                "args" | "restored" | "result" | "values" => return None,
                "id" | "writer" => {}
                // Only whether these are there matters.
                "shown" | "error" if kind == Kind::String => rest.extend_from_slice(key.raw().as_bytes()),
                name if name.contains('\\') => return None,
                _ => [key.raw(), ":", raw].iter().for_each(|part| rest.extend_from_slice(part.as_bytes())),
            }
        }
        Some((run?, call)).filter(|_| is_call && is_current)
    }
}
