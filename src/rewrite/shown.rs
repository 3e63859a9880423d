//! The texts that a run was shown in the place of values. They are indexed as they come, so that a call costs the same however
//! many there are.

use std::ops::Range;
use std::sync::Arc;

use super::imitation::LABEL;
use super::substitution::{LONGEST_WRAPPED, Substitution, Wrapper};
use super::swapped::{Encoding, Spelling, Swapped};
use crate::base::dictionary::Dictionary;
use crate::base::rows::{Row, RowNumber};
use crate::wire::json::Edit;

#[derive(Clone, Default)]
pub struct Shown {
    pub by_original: Substitution,
    /// Each spelling of a text that has no wrapper, with its row in `by_original`.
    whole: Dictionary<RowNumber>,
    /// The further spellings of the originals that have a wrapper.
    inner: Dictionary<Wrapping>,
    wrappers: Vec<(Wrapping, Arc<Wrapper>)>,
}

/// A wrapper's number, and how both it and the original within it are spelled.
type Wrapping = (u8, Spelling);

impl Shown {
    /// Returns the sizes of the further spellings that it now holds.
    pub fn insert(&mut self, swapped: Swapped) -> Vec<usize> {
        let (row, mut sizes) = (self.by_original.insert(swapped), Vec::new());
        let Some((number, wrapper)) = self.by_original.wrapper_of(row) else {
            self.whole.insert(Row::new(swapped.shown, "", row));
            for spelled in Encoding::Url.spellings().iter().map(|spelling| spelling.of(swapped.shown)) {
                if self.whole.get(&spelled).is_none() {
                    sizes.push(spelled.len());
                    self.whole.insert(Row::new(&spelled, "", row));
                }
            }
            return sizes;
        };
        // A label is known by where it stands, since its words may be the agent's own.
        let is_new = &*wrapper.before != LABEL && self.wrappers.iter().all(|((known, _), _)| *known != number);
        for &spelling in Encoding::Plain.spellings() {
            if is_new {
                let (before, after) = (spelling.of(&wrapper.before), spelling.of(&wrapper.after));
                sizes.push(before.len() + after.len());
                self.wrappers.push(((number, spelling), Wrapper::new(&before, &after).into()));
            }
            let spelled = spelling.of(swapped.original);
            if spelled != swapped.original {
                sizes.push(spelled.len());
                self.inner.insert(Row::new(&spelled, "", (number, spelling)));
            }
        }
        sizes
    }

    pub fn is_empty(&self) -> bool {
        self.by_original.is_empty()
    }

    pub fn get<'a>(&'a self, shown: &'a str) -> Option<Swapped<'a>> {
        self.by_original.unwrapped(shown).or_else(|| self.spelled_by(shown).filter(|it| it.shown == shown))
    }

    /// Of those that have no wrapper.
    fn spelled_by(&self, spelling: &str) -> Option<Swapped<'_>> {
        self.by_original.whole(self.whole.get(spelling)?.note)
    }

    /// Edits that put the originals in their places again, each spelled as what stood there was. They may overlap.
    pub fn swaps_back(&self, text: &str, encoding: Encoding) -> Vec<Edit> {
        let is_no_label =
            |row: Row<RowNumber>| self.by_original.whole(row.note).is_some_and(|it| !it.shown.starts_with(LABEL));
        let original = |range: Range<usize>| {
            let found = &text[range.clone()];
            let swapped = self.spelled_by(found)?;
            let spelling = encoding.spellings().iter().find(|spelling| spelling.of(swapped.shown) == found)?;
            Some(Edit::new(range, spelling.of(swapped.original)))
        };
        let whole = self.whole.find(text, |_| true, is_no_label).into_iter().filter_map(original);
        whole.chain(self.unwrappings(text, encoding)).collect()
    }

    /// Edits that take a wrapper off wherever it stands around an original that was shown in it.
    fn unwrappings(&self, text: &str, encoding: Encoding) -> Vec<Edit> {
        let is_in_text = |wrapper: &Wrapper| text.contains(&*wrapper.before) && text.contains(&*wrapper.after);
        let possible = self.wrappers.iter().filter(|((_, spelling), _)| encoding.spellings().contains(spelling));
        let wrappers: Vec<_> = possible.filter(|(_, wrapper)| is_in_text(wrapper)).collect();
        if wrappers.is_empty() {
            return Vec::new();
        }
        let unwrapping = |inner: Range<usize>| {
            let found = &text[inner.clone()];
            let was_shown_in = |(number, spelling): Wrapping| {
                (self.by_original.wrapped(found, number).is_some() && spelling.of(found) == found)
                    || self.inner.has(Row::new(found, "", (number, spelling)))
            };
            let around = wrappers
                .iter()
                .filter_map(|(wrapping, it)| it.around(text, &inner).filter(|_| was_shown_in(*wrapping)));
            around.max_by_key(Range::len).map(|whole| Edit::new(whole, found))
        };
        let fits = |inner| unwrapping(inner).is_some();
        let as_they_are = self.by_original.originals.find(text, |it| it.len() <= LONGEST_WRAPPED && fits(it), |_| true);
        as_they_are.into_iter().chain(self.inner.find(text, fits, |_| true)).filter_map(unwrapping).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::state::{Fact, Swap};
    use crate::wire::json::splice;

    /// Some forms make a wrapper, and some none.
    #[test]
    fn what_was_shown_comes_back_in_each_spelling_and_nothing_else_changes() {
        const FORMS: [&str; 6] = ["<u>#</u>", "# (call 1)", "key \"k\"\n# (call 1)", "see #", "# or #!", "gone"];
        const WORDS: [&str; 6] = ["1", "17", "u", "a b", "é\"/", "file-name.txt"];
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..200 {
            let (mut shown, mut all) = (Shown::default(), Vec::<(String, String)>::new());
            for number in 0..random.usize(1..30) {
                let original = format!("[{number}{}]", WORDS[random.usize(..6)].repeat(random.usize(..7)));
                let text = FORMS[random.usize(..6)].replace('#', &original);
                if shown.get(&text).is_none() {
                    shown.insert(Swapped { shown: &text, original: &original, is_string: number % 2 == 0 });
                    assert!(
                        shown.get(&text).is_some_and(|it| it.original == original && it.is_string == (number % 2 == 0))
                    );
                    all.push((text, original));
                }
            }
            let facts = shown.by_original.facts(Swap::Planted).filter_map(|fact| match fact {
                Fact::Swapped { shown, original, .. } => Some((shown, original.text.into())),
                _ => None,
            });
            assert_eq!(Vec::from_iter(facts), all);
            for spelling in Encoding::Plain.spellings() {
                let spell = |text: &str| spelling.of(text);
                let (mut sent, mut expected) = (String::new(), String::new());
                for (text, original) in &all {
                    // A value by itself stays, and so does a wrapper around one that was never shown.
                    let others = format!("|{original}|{}|", FORMS[random.usize(..5)].replace('#', "[99]"));
                    sent += &spell(&[text, &*others].concat());
                    expected += &spell(&[original, &*others].concat());
                }
                let restored = splice(&sent, 0..sent.len(), shown.swaps_back(&sent, Encoding::Plain));
                // A text that no encoding changes cannot say how its original is to be spelled.
                let gone = all.iter().find(|(text, _)| text == "gone").map_or("", |(_, original)| original);
                assert_eq!(restored, expected.replacen(&spell(gone), gone, 1), "{sent}");
            }
        }
    }

    #[test]
    fn a_value_comes_back_only_from_a_wrapper_that_it_was_shown_in_and_that_is_spelled_like_it() {
        let mut shown = Shown::default();
        let swaps = [("1 (go)", "1"), ("a b (go)", "a b"), ("<u>2</u>", "2"), ("imitation of tooltap", "tooltap")];
        for (text, original) in swaps {
            shown.insert(Swapped { shown: text, original, is_string: true });
        }
        let kept = "<u>1</u>, 2 (go), imitation of tooltap, a%20b (go), a b+%28go%29";
        let sent = format!("{kept}, <u>2</u>, 1 (go), a+b+%28go%29");
        let restored = splice(&sent, 0..sent.len(), shown.swaps_back(&sent, Encoding::Plain));
        assert_eq!(restored, format!("{kept}, 2, 1, a+b"));
        assert!(shown.get("<u>1</u>").is_none() && shown.get("imitation of tooltap").is_some());
    }

    #[test]
    fn values_come_back_from_more_wrappers_than_are_kept() {
        let (mut shown, all) = (Shown::default(), Vec::from_iter((0..300).map(|it| format!("{it}: v"))));
        for text in &all {
            shown.insert(Swapped { shown: text, original: "v", is_string: true });
        }
        let sent = all.join(",");
        assert_eq!(splice(&sent, 0..sent.len(), shown.swaps_back(&sent, Encoding::Plain)), ["v"; 300].join(","));
    }
}
