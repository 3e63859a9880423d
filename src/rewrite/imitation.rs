//! Labels upstream content that looks like our own handles, guidance or notices, so that it cannot pass for them.

use std::ops::Range;
use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, mask8x64, u8x64};
use regex::{Regex, bytes};

use crate::record::state::{Datum, Fact, Swap};
use crate::result::{Match, Place};
use crate::wire::json::{Edit, splice};

pub const LABEL: &str = "imitation of ";
/// What a label stands before.
pub const NAME: &str = "tooltap";
/// The keys that we add to results.
const KEYS: [&str; 4] = [NAME, "tooltap_notice", "tooltap_error", "tooltap_empty"];

/// The name in our mark, in the opening of a notice, or as a key in JSON that is quoted in text. Content that has a label already
/// gets one more, so that taking one off always gives back what was there.
static IN_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        format!(r"\[\s*(?:{LABEL})*(tooltap)\s*\]"),
        r"(tooltap)_read[\w-]* +[\w-]{8,}:".into(),
        format!(r#""(?:{LABEL})*(tooltap)(?:_notice|_error|_empty)?"\s*:"#),
    ];
    Regex::new(&format!("(?i-u){}", forms.join("|"))).expect("the pattern is fixed")
});

/// A quick test of spelled JSON that most results fail, which spares decoding them: the name, or an escaped letter of it.
pub fn is_possible(spelled: &str) -> bool {
    dispatch!(Level::new(), simd => has_name(simd, spelled.as_bytes()))
}

/// Every result is read for this, so the pattern is tried only where three bytes of it stand.
#[inline(always)]
fn has_name<S: Simd>(simd: S, bytes: &[u8]) -> bool {
    static SPELLED: LazyLock<bytes::Regex> =
        LazyLock::new(|| bytes::Regex::new(r"(?i-u)tooltap|u00(?:[46][1cf]|[57][04])").expect("the pattern is fixed"));
    const STEP: usize = 256;
    let holds_name = |at: usize| SPELLED.is_match(&bytes[at.saturating_sub(3)..bytes.len().min(at + STEP + 4)]);
    // From the end, which the pass before this one has left in the cache.
    let mut end = bytes.len();
    while let Some(window) = bytes[..end].last_chunk::<{ STEP + 3 }>() {
        end -= STEP;
        let near = suspects(simd, window) | suspects(simd, &window[64..]);
        let far = suspects(simd, &window[128..]) | suspects(simd, &window[192..]);
        if (near | far).any_true() && holds_name(end - 3) {
            return true;
        }
    }
    // What is left is shorter than a step, and may be all of a small result.
    holds_name(0)
}

/// Of the first 64 bytes, those that may be the `l` of the name or the `u` of an escaped letter.
#[inline(always)]
fn suspects<S: Simd>(simd: S, bytes: &[u8]) -> mask8x64<S> {
    let first = u8x64::from_slice(simd, &bytes[..64]) | 0x20;
    let second = u8x64::from_slice(simd, &bytes[1..65]) | 0x20;
    let fourth = u8x64::from_slice(simd, &bytes[3..67]) | 0x20;
    let name = first.simd_eq(b'l') & second.simd_eq(b't') & fourth.simd_eq(b'p');
    name | (first.simd_eq(b'u') & second.simd_eq(b'0') & (fourth | 3).simd_eq(b'7'))
}

pub fn find(text: &str, place: Place) -> Vec<Range<usize>> {
    let name = text.trim_start_matches(LABEL);
    match place {
        Place::Key if KEYS.iter().any(|key| key.eq_ignore_ascii_case(name)) => {
            let start = text.len() - name.len();
            std::iter::once(start..start + NAME.len()).collect()
        }
        Place::Text | Place::Key => {
            IN_TEXT.captures_iter(text).filter_map(|it| Some(it.iter().skip(1).flatten().next()?.range())).collect()
        }
        Place::Spelling => Vec::new(),
    }
}

/// Whether a request may hold a label, in any encoding.
pub fn may_be_labelled(text: &str) -> bool {
    text.contains("imitation")
}

/// `text` with one label taken off each imitation.
pub fn unlabelled(text: &str, place: Place) -> String {
    static IN_URL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(imitation(?:%20|\+)of(?:%20|\+))(?i-u:tooltap)").expect("the pattern is fixed"));
    let names = find(text, place).into_iter().filter(|name| text[..name.start].ends_with(LABEL));
    let in_urls = IN_URL.captures_iter(text).filter_map(|found| Some(found.get(1)?.range()));
    let labels = names.map(|name| name.start - LABEL.len()..name.start).chain(in_urls);
    splice(text, 0..text.len(), labels.map(|label| Edit::new(label, "")).collect())
}

pub fn label(hit: &Match) -> Edit {
    hit.replace(&[LABEL, &hit.datum.text].concat())
}

/// This has the label come off `name` again, even under a policy that gives none.
pub fn fact_of_label(name: &str) -> Fact {
    Fact::Swapped { swap: Swap::Marked, shown: [LABEL, name].concat(), original: Datum::string(name) }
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
            let places = (0..530).flat_map(|far| [0, 1, 5, 300].map(|near| [(far, near), (near, far)])).flatten();
            for (before, after) in places {
                assert_eq!(
                    is_possible(&["x".repeat(before), "x".repeat(after)].join(name)),
                    found,
                    "{name} {before} {after}"
                );
            }
        }
    }
}
