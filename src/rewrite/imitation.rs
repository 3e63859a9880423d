//! Labels upstream content that looks like our own handles, guidance or notices, so that it cannot pass for them.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::copies::{Place, Spot};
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
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i-u)tooltap|u00(?:[46][1cf]|[57][04])").expect("the pattern is fixed"));
    NAME.is_match(spelled)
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
