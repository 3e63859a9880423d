//! Labels upstream content that looks like our own handles, guidance or notices, so that it cannot pass for them.

use std::ops::Range;
use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};
use regex::{Regex, bytes};

use crate::policy::copies::{Place, Spot};
use crate::record::state::{Datum, Fact, Swap};
use crate::wire::json::{Edit, splice};

pub const LABEL: &str = "imitation of ";

/// The name in our mark, in the opening of a notice, or as a key in JSON that is quoted in text.
static IN_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)\[\s*(tooltap)\s*\]|(tooltap)_read +[\w-]{8,}:|"(tooltap)(?:_notice|_error|_empty)?"\s*:"#)
        .expect("the pattern is fixed")
});

/// A quick test of spelled JSON that most results fail, which spares decoding them: the name, or an escaped letter of it.
pub fn is_possible(spelled: &str) -> bool {
    dispatch!(Level::new(), simd => has_name(simd, spelled.as_bytes()))
}

/// Every result is read for this, so the pattern is tried only where three bytes of it stand.
#[inline(always)]
fn has_name<S: Simd>(simd: S, bytes: &[u8]) -> bool {
    static NAME: LazyLock<bytes::Regex> =
        LazyLock::new(|| bytes::Regex::new(r"(?i-u)tooltap|u00(?:[46][1cf]|[57][04])").expect("the pattern is fixed"));
    const WINDOW: usize = 64 + 3;
    if bytes.len() < WINDOW {
        return NAME.is_match(bytes);
    }
    // From the end, which the pass before this one has left in the cache.
    for at in (0..bytes.len() - WINDOW).step_by(64).chain([bytes.len() - WINDOW]).rev() {
        let window = &bytes[at..at + WINDOW];
        let first = u8x64::from_slice(simd, &window[..64]) | 0x20;
        let second = u8x64::from_slice(simd, &window[1..65]) | 0x20;
        let fourth = u8x64::from_slice(simd, &window[3..]) | 0x20;
        let name = first.simd_eq(b'l') & second.simd_eq(b't') & fourth.simd_eq(b'p');
        let escape = first.simd_eq(b'u') & second.simd_eq(b'0') & (fourth | 3).simd_eq(b'7');
        if (name | escape).any_true() && NAME.is_match(&bytes[at.saturating_sub(3)..bytes.len().min(at + WINDOW + 1)]) {
            return true;
        }
    }
    false
}

pub fn find(text: &str, place: Place) -> Vec<Range<usize>> {
    match place {
        Place::Key
            if ["tooltap", "tooltap_notice", "tooltap_error", "tooltap_empty"]
                .iter()
                .any(|key| key.eq_ignore_ascii_case(text)) =>
        {
            std::iter::once(0..7).collect()
        }
        Place::Text | Place::Key => {
            IN_TEXT.captures_iter(text).filter_map(|it| Some(it.iter().skip(1).flatten().next()?.range())).collect()
        }
        Place::Spelling => Vec::new(),
    }
}

/// The label comes off again if the agent writes the text back.
pub fn label(spot: &Spot) -> (Edit, Fact) {
    let shown = [LABEL, &spot.datum.text].concat();
    (spot.replace(&shown), Fact::Swapped { swap: Swap::Marked, shown, original: Datum::string(&spot.datum.text) })
}

/// `text` with each imitation labelled.
pub fn labelled(text: &str) -> String {
    splice(text, 0..text.len(), find(text, Place::Text).into_iter().map(|it| Edit::insert(it.start, LABEL)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_test_finds_the_name_at_every_offset() {
        for (name, found) in
            [("ToolTap", true), (r"\u0074", true), (r"\u004F", true), ("toolta", false), (r"\u0062", false)]
        {
            for (before, after) in (0..140).flat_map(|before| [0, 1, 5, 70].map(|after| (before, after))) {
                assert_eq!(
                    is_possible(&["x".repeat(before), "x".repeat(after)].join(name)),
                    found,
                    "{name} {before} {after}"
                );
            }
        }
    }
}
