//! Finds text or a pattern in a result that was cut.

use regex::RegexBuilder;

use super::remainder::Remainder;

/// One search is linear in the text, and so is a bounded number of them. Iterating over all matches need not be.
const MOST_MATCHES: usize = 50;
/// Bounds the pattern's share of the time.
const PATTERN_BYTES: usize = 256 << 10;
/// How much of a long line is shown on each side of a match.
const CONTEXT: usize = 100;
/// Room for the line that says where to go on.
const FOOTER: usize = 72;

pub fn search(remainder: &Remainder, query: &str, is_pattern: bool, from_page: usize) -> Result<String, String> {
    let pattern = if is_pattern { query.into() } else { regex::escape(query) };
    let built =
        RegexBuilder::new(&pattern).case_insensitive(!is_pattern).multi_line(true).size_limit(PATTERN_BYTES).build();
    let pattern = built
        .map_err(|error| format!("Bad pattern: {}", error.to_string().rsplit("error: ").next().unwrap_or_default()))?;
    let (text, budget) = (&remainder.text, remainder.page_size - FOOTER);
    let mut at = remainder.start_of(from_page).ok_or_else(|| remainder.no_such_page())?;
    let mut answer = String::new();
    for count in 0.. {
        let Some(found) = (at < text.len()).then(|| pattern.find_at(text, at)).flatten() else { break };
        let context = CONTEXT.min(budget / 6);
        let before = text.floor_char_boundary(found.start().saturating_sub(context));
        let start = text[before..found.start()].rfind('\n').map_or(before, |line| before + line + 1);
        let after = text.floor_char_boundary(found.end().min(found.start() + 2 * context) + context);
        let end = text[found.start()..after].find('\n').map_or(after, |line| found.start() + line);
        let page = remainder.page_at(found.start());
        let row = format!("page {page}: {}\n", &text[start..end]);
        if count == MOST_MATCHES || answer.len() + row.len() > budget {
            return Ok(format!("{answer}More match. Narrow the query, or search from page {page}."));
        }
        answer += &row;
        at = text.ceil_char_boundary(end.max(found.start() + 1));
    }
    Ok(if answer.is_empty() {
        format!("Nothing matches in pages {from_page} to {}.", remainder.pages())
    } else {
        answer
    })
}
