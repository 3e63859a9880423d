//! Scores for people to read.

pub mod change;
pub mod flat;
pub mod html;
pub mod story;
pub mod table;

use crate::score::metrics::METRICS;
use crate::score::{Figure, percent};

/// Whether a character would move a terminal's cursor, or reorder its line.
fn acts(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}

/// Text from a trace, made safe for a terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    text.chars().for_each(|letter| if acts(letter) { safe.extend(letter.escape_default()) } else { safe.push(letter) });
    safe
}

/// Takes JSON in whole characters, as serde_json writes it, and escapes those that act although JSON allows them.
pub struct Harmless<W>(pub W);

impl<W: std::io::Write> std::io::Write for Harmless<W> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        for letter in String::from_utf8_lossy(bytes).chars() {
            if letter >= ' ' && acts(letter) {
                write!(self.0, "\\u{:04x}", letter as u32)
            } else {
                write!(self.0, "{letter}")
            }?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

fn is_rate(metric: &str) -> bool {
    METRICS.iter().any(|it| it.name == metric && it.is_rate())
}

fn number(value: f64) -> String {
    if value.abs() >= 100.0 { format!("{value:.0}") } else { format!("{value:.2}") }
}

/// A count of a count, or a mean.
fn figure(it: &Figure) -> String {
    it.mean.map(number).or(it.k.filter(|_| it.n > 0).map(|k| format!("{k}/{}", it.n))).unwrap_or_else(|| "-".into())
}

/// The one that findings and gates go by.
fn interval(it: &Figure) -> String {
    match (it.decided().filter(|it| it.high.is_finite()), it.k) {
        (None, _) => "-".into(),
        (Some(it), Some(_)) => format!("{} to {}", percent(it.low, 1), percent(it.high, 1)),
        (Some(it), None) => format!("{} to {}", number(it.low), number(it.high)),
    }
}
