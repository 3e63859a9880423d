//! Whether what we added reaches the model, and what a client does with the results that it was given.

use std::cell::LazyCell;
use std::collections::{HashSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;

use memchr::memmem;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::experiment::Engine;
use super::run::Run;
use crate::policy::{Channel, Placement};
use crate::record::{self, Turn};
use crate::rewrite::addition::MARK;
use crate::rewrite::placement;
use crate::wire::json::{Edit, Json, escape, quote};
use crate::wire::model::{Api, ToolResult};

/// A run waits for this many of its additions at most.
const MOST_EXPECTED: usize = 256;
/// A turn's record names this many of those.
const MOST_MISSING: usize = 8;
/// A run remembers this many names of tools, and this many results that a request has held.
const MOST_TOOLS: usize = 1024;
const MOST_SENT: usize = 65_536;

/// About the memory that it takes to wait for an addition.
fn bytes_to_expect(shown: &str) -> usize {
    256 * shown.lines().count() + 2 * shown.len()
}

/// One run, as the model's side has seen it.
#[derive(Default)]
pub struct Delivery {
    /// The additions that have not been seen yet.
    expected: VecDeque<Arc<Expected>>,
    tools: HashSet<String>,
    tool_bytes: usize,
    given_bytes: u64,
    /// Hashes of the ids of the results that a request has held.
    sent: HashSet<u64>,
    pub turns: u64,
    pub tokens: u64,
    /// Why the model cannot be used at all, if the last request showed that.
    pub unusable: Option<String>,
}

/// What happened to a run, as far as the model's side is to know it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A call's result left, or static guidance did, which has no tool and the `seq` 0.
    Gave { seq: u64, tool: Option<String>, bytes: u64, shown: Option<String> },
    /// A request to the model held these additions, by `seq`, and these results, each for the first time.
    Held { delivered: Vec<u64>, results: Vec<String> },
}

impl Event {
    pub fn of(call: &record::Call) -> Self {
        // A host words an error of the protocol as it likes.
        let is_reworded = call.bytes_in.is_none() || call.status == record::Status::RpcError;
        let bytes = call.bytes_out.unwrap_or(0) + if is_reworded { 1024 } else { 0 };
        Self::Gave {
            seq: call.seq,
            tool: Some(call.tool.clone()),
            bytes,
            shown: call.shown.as_ref().map(ToString::to_string),
        }
    }

    pub fn bytes_to_expect(&self) -> usize {
        if let Self::Gave { shown: Some(shown), .. } = self { bytes_to_expect(shown) } else { 0 }
    }
}

struct Expected {
    seq: u64,
    lines: Vec<Line>,
    bytes: usize,
}

/// A line of ours as it reads in the text, and as it reads in `structuredContent`; each in parts around any secrets.
struct Line([Vec<Vec<u8>>; 2]);

/// Hosts indent, escape and quote a result as they like, so only its letters and digits are compared. They are taken as
/// units of UTF-16, which is how JSON escapes them, so a character that needs two units counts as a letter.
fn letters(spelled: &str) -> Vec<u8> {
    let (mut letters, mut rest) = (Vec::with_capacity(spelled.len()), spelled);
    let mut add = |unit: u16| match char::from_u32(unit.into()) {
        Some(letter) if !letter.is_alphanumeric() => {}
        Some(letter) if letter.is_ascii() => letters.push(letter as u8),
        _ => letters.extend([0xc0 | (unit >> 12) as u8, 0x80 | ((unit >> 6) as u8 & 0x3f), 0x80 | (unit as u8 & 0x3f)]),
    };
    while let Some(next) = rest.chars().next() {
        let escaped = rest.strip_prefix("\\u").and_then(|hex| u16::from_str_radix(hex.get(..4)?, 16).ok());
        rest = &rest[match (escaped, rest.as_bytes()) {
            (Some(unit), _) => {
                add(unit);
                6
            }
            (None, [b'\\', b'n' | b'r' | b't' | b'b' | b'f', ..]) => 2,
            _ => {
                next.encode_utf16(&mut [0; 2]).iter().for_each(|unit| add(*unit));
                next.len_utf8()
            }
        }..];
    }
    letters
}

impl Line {
    fn new(line: &str) -> Self {
        let bare = line.trim_start_matches(MARK).trim_start();
        let structured = bare
            .strip_prefix("Guidance:")
            .map(String::from)
            .unwrap_or_else(|| bare.replace("Values you may pass on:", "handles"));
        let parts = |text: &str| record::redact::around_secrets(text).map(|part| letters(&quote(part))).collect();
        Self([parts(line), parts(&structured)])
    }

    fn is_in(&self, request: &[u8]) -> bool {
        self.0.iter().any(|parts| parts.iter().all(|part| memmem::find(request, part).is_some()))
    }
}

impl Delivery {
    fn expect(&mut self, seq: u64, shown: &str) {
        self.expected.retain(|other| other.seq != seq);
        // Words without a letter would be found in any request.
        let lines: Vec<_> = shown.lines().map(Line::new).collect();
        if lines.iter().flat_map(|line| &line.0[0]).any(|part| !part.is_empty()) {
            self.expected.push_back(Arc::new(Expected { seq, lines, bytes: bytes_to_expect(shown) }));
        }
        self.expected.drain(..self.expected.len().saturating_sub(MOST_EXPECTED));
    }

    pub fn add(&mut self, event: Event) {
        match event {
            Event::Gave { seq, tool, bytes, shown } => {
                if let Some(tool) = tool.filter(|tool| self.tools.len() < MOST_TOOLS && !self.tools.contains(tool)) {
                    self.tool_bytes += 64 + tool.len();
                    self.tools.insert(tool);
                }
                self.given_bytes += bytes;
                shown.iter().for_each(|shown| self.expect(seq, shown));
            }
            Event::Held { delivered, results } => {
                self.expected.retain(|expected| !delivered.contains(&expected.seq));
                let hashes: Vec<_> = results.iter().take(MOST_SENT - self.sent.len()).map(|id| self.hash(id)).collect();
                self.sent.extend(hashes);
            }
        }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.expected.iter().map(|expected| expected.bytes).sum::<usize>() + self.tool_bytes + 16 * self.sent.len()
    }

    fn hash(&self, id: &str) -> u64 {
        self.sent.hasher().hash_one(id)
    }

    /// Notes in `turn` what a request to the model holds, and returns what the run is to remember of that. The run's calls do
    /// not wait while the request is searched.
    pub fn observe(delivery: &Mutex<Self>, request: &[u8], results: Vec<ToolResult>, turn: &mut Turn) -> Event {
        let expected = delivery.lock().expected.clone();
        // Unmarked words may stand in a prompt or a tool's description too, which says nothing of the result.
        let in_results = LazyCell::new(|| results.iter().flat_map(|it| letters(it.spelled)).collect::<Vec<_>>());
        let in_request = LazyCell::new(|| letters(&String::from_utf8_lossy(request)));
        let (arrived, missing): (Vec<_>, Vec<_>) = expected.iter().partition(|expected| {
            let place = if expected.seq == 0 || results.is_empty() { &*in_request } else { &*in_results };
            expected.lines.iter().all(|line| line.is_in(place))
        });
        turn.delivered = arrived.iter().map(|expected| expected.seq).collect();
        turn.missing = Some(missing.iter().map(|expected| expected.seq).take(MOST_MISSING).collect());
        delivery.lock().weigh(&results, turn)
    }

    /// Compares the results in a request with those that the run was given, and those that earlier requests held.
    fn weigh(&self, results: &[ToolResult], turn: &mut Turn) -> Event {
        // Hosts put a server's name before its tools', and have tools that never pass through us.
        let is_ours = |result: &&ToolResult| {
            result.tool.as_ref().is_some_and(|name| self.tools.iter().any(|tool| name.ends_with(tool)))
        };
        let ours: u64 = results.iter().filter(is_ours).map(|result| result.bytes as u64).sum();
        turn.excess_bytes = ours.checked_sub(self.given_bytes).filter(|excess| *excess > 0);
        turn.result_bytes = Some(results.iter().map(|result| result.bytes as u64).sum());
        let (again, new): (Vec<_>, Vec<_>) = results.iter().partition(|it| self.sent.contains(&self.hash(&it.id)));
        turn.resent_bytes = (self.sent.len() < MOST_SENT).then(|| again.iter().map(|it| it.bytes as u64).sum());
        let results = new.iter().map(|result| result.id.clone()).collect();
        Event::Held { delivered: turn.delivered.clone(), results }
    }
}

impl Engine {
    /// The guidance that belongs in this run's system prompt, and the edit that puts it into a request.
    pub fn system_guidance(&self, run: Option<&Run>, api: Api, request: Json) -> Option<(String, Edit)> {
        let arm = self.arm(run).filter(|arm| arm.channel == Channel::System && !arm.guidance.is_empty())?;
        let (text, first) = (self.static_text(arm, |_| true), arm.place == Placement::Start);
        let edit = api.add_to_system(request, &text, first, |prompt| match arm.place {
            Placement::Block => Edit::insert(prompt.span().end - 1, escape(&format!("\n\n{text}"))),
            place => placement::in_string(prompt, &text, place),
        })?;
        Some((text, edit))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn either_copy_counts_as_delivered_and_the_data_alone_does_not() {
        let shown = "[tooltap] Values you may pass on: {\"cursor\":[\"c2\"]}\n[tooltap] Guidance: Operation \"é\" now.";
        let structured = json!({"tooltap": {"handles": {"cursor": ["c2"]}, "guidance": ["Operation \"é\" now."]}});
        let forms = [
            (shown.into(), true),
            (format!("{structured:#}").replace('é', "\\u00e9"), true),
            (r#"{"next_cursor":"c2"}"#.into(), false),
        ];
        for (content, delivered) in forms {
            let (delivery, mut turn) = (Mutex::<Delivery>::default(), Turn::default());
            delivery.lock().expect(3, shown);
            Delivery::observe(
                &delivery,
                json!({"messages": [{"content": content}]}).to_string().as_bytes(),
                Vec::new(),
                &mut turn,
            );
            assert_eq!(turn.delivered == [3], delivered, "{content}");
        }
    }

    #[test]
    fn words_in_any_script_are_looked_for_and_words_without_a_letter_are_not() {
        for (shown, request, expected) in [
            ("次を読む", r#"["次を読む"]"#, (vec![1], vec![])),
            ("次を 👍", r#"["\u6b21\u3092 \ud83d\udc4d"]"#, (vec![1], vec![])),
            ("次を読む", r#"["data"]"#, (vec![], vec![1])),
            ("-> !", r#"["data"]"#, (vec![], vec![])),
        ] {
            let (delivery, mut turn) = (Mutex::<Delivery>::default(), Turn::default());
            delivery.lock().expect(1, shown);
            Delivery::observe(&delivery, request.as_bytes(), Vec::new(), &mut turn);
            assert_eq!((turn.delivered, turn.missing.unwrap()), expected, "{request}");
        }
    }
}
