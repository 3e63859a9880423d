//! Scores for people to read.

pub mod change;
pub mod table;

/// Text from a trace, made safe for a terminal: what would move the cursor or reorder the line is shown escaped.
pub fn printable(text: &str) -> String {
    let acts = |c: char| {
        c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
    };
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.into() }).collect()
}
