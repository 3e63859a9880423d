//! Words that are looked for in texts. Neither adding a word nor searching a text costs more for the words that it has already,
//! and a copy costs nothing. An automaton would be built anew for each word, at some hundred times the size of the words.

use std::ops::Range;
use std::sync::Arc;

use super::fingerprints::Fingerprints;
use super::hash_index::{HashIndex, hash_of};
use super::rows::{Row, RowNumber, Rows};
use super::table::Table;

/// A shorter word is looked up by each length that such words have. A longer one is found through its first so many bytes.
const HEAD: usize = 16;
/// A word this long also has heads of this size, of twice that, and so on. They are compared by fingerprint, since a text that
/// repeats itself could have us hash most of such a word at each offset.
const LONG: usize = 128;

#[derive(Clone)]
pub struct Dictionary<Note = ()>(Option<Arc<Index<Note>>>);

#[derive(Clone)]
struct Index<Note> {
    words: Table<Note>,
    /// By the hash of a head: the lengths of the words whose largest head it is, and 0 if it is a smaller head of some word. A long
    /// word is such a head of itself too.
    heads: HashIndex,
    /// A bit for each length below [`HEAD`] that some word has.
    short_lengths: u16,
    /// A bit for how each word opens, which spares looking anything up at most offsets.
    openings: [u64; 16],
}

impl<Note> Default for Dictionary<Note> {
    fn default() -> Self {
        Self(None)
    }
}

/// The place in [`Index::openings`] for a word's first four bytes, or for its first one if it has fewer.
fn opening(bytes: &[u8]) -> (usize, u64) {
    let first = bytes.first_chunk().map_or(bytes[0].into(), |four| u32::from_le_bytes(*four));
    let bit = first.wrapping_mul(0x9e37_79b1) >> 22;
    (bit as usize / 64, 1 << (bit % 64))
}

fn head_sizes() -> impl Iterator<Item = usize> {
    std::iter::successors(Some(HEAD), |size| Some(LONG.max(2 * size)))
}

fn hash(text: &mut Fingerprints, range: Range<usize>) -> u32 {
    if range.len() < LONG { hash_of(&text.bytes[range]) } else { text.of(range) as u32 }
}

impl<Note: Copy + PartialEq> Dictionary<Note> {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The latest row with this word.
    pub fn get(&self, word: &str) -> Option<Row<'_, Note>> {
        self.0.as_ref()?.words.get(word).next()
    }

    /// The rows with this word, the latest first.
    pub fn all(&self, word: &str) -> impl Iterator<Item = Row<'_, Note>> {
        self.0.iter().flat_map(move |index| index.words.get(word))
    }

    pub fn has(&self, row: Row<Note>) -> bool {
        self.0.as_ref().is_some_and(|index| index.words.has(row))
    }

    pub fn row(&self, number: RowNumber) -> Option<Row<'_, Note>> {
        Some(self.0.as_ref()?.words.rows().get(number))
    }

    /// Each later row will have at least this number.
    pub fn next_number(&self) -> RowNumber {
        self.0.as_ref().map_or(0, |index| index.words.rows().next_number())
    }

    /// In the order in which they came.
    pub fn starting_at(&self, number: RowNumber) -> impl Iterator<Item = Row<'_, Note>> {
        self.0.iter().flat_map(move |index| index.words.rows().starting_at(number))
    }

    pub fn into_rows(self) -> Rows<Note> {
        self.0.map(|index| index.words.rows().clone()).unwrap_or_default()
    }

    pub fn insert(&mut self, row: Row<Note>) -> RowNumber {
        let empty =
            || Index { words: Table::default(), heads: HashIndex::default(), short_lengths: 0, openings: [0; 16] };
        let index = Arc::make_mut(self.0.get_or_insert_with(|| empty().into()));
        if !row.word.is_empty() {
            index.add_word(row.word.as_bytes());
        }
        index.words.push(row)
    }

    /// Where `wanted` words stand in `text`, without overlap. At each offset the longest that `fits` there is taken.
    pub fn find(
        &self,
        text: &str,
        fits: impl Fn(Range<usize>) -> bool,
        wanted: impl Fn(Row<Note>) -> bool,
    ) -> Vec<Range<usize>> {
        let Some(index) = &self.0 else { return Vec::new() };
        let (bytes, mut found, mut at) = (text.as_bytes(), Vec::new(), 0);
        let mut fingerprints = Fingerprints::new(bytes);
        let is_word = |range: Range<usize>| {
            text.get(range.clone()).is_some_and(|it| fits(range) && self.get(it).is_some_and(&wanted))
        };
        while let Some(start) = (at..bytes.len()).find(|start| index.may_open(&bytes[*start..])) {
            let longest = index.longest_at(&mut fingerprints, start, &is_word);
            found.extend(longest.map(|length| start..start + length));
            at = start + longest.unwrap_or(1);
        }
        found
    }
}

impl<Note> Index<Note> {
    fn add_word(&mut self, word: &[u8]) {
        let (slot, bit) = opening(word);
        self.openings[slot] |= bit;
        if word.len() < HEAD {
            self.short_lengths |= 1 << word.len();
        }
        let mut fingerprints = Fingerprints::new(word);
        let mut sizes = head_sizes().take_while(|size| *size <= word.len()).peekable();
        while let Some(size) = sizes.next() {
            let length = if sizes.peek().is_none() { word.len() } else { 0 };
            self.heads.insert(hash(&mut fingerprints, 0..size), length as u32);
        }
        if word.len() >= LONG {
            self.heads.insert(hash(&mut fingerprints, 0..word.len()), 0);
        }
    }

    fn is_head(&self, hash: u32) -> bool {
        self.heads.get(hash).next().is_some()
    }

    #[inline(always)]
    fn may_open(&self, rest: &[u8]) -> bool {
        let is_set = |(slot, bit): (usize, u64)| self.openings[slot] & bit != 0;
        is_set(opening(rest)) || (self.short_lengths & 0b1110 != 0 && is_set(opening(&rest[..1])))
    }

    fn longest_at(&self, text: &mut Fingerprints, at: usize, is_word: &impl Fn(Range<usize>) -> bool) -> Option<usize> {
        let left = text.bytes.len() - at;
        let sizes = head_sizes().take_while(|size| *size <= left && !self.heads.is_empty());
        let heads: Vec<_> = sizes.map(|size| hash(text, at..at + size)).take_while(|it| self.is_head(*it)).collect();
        let by_head = heads.into_iter().rev().flat_map(|head| self.heads.get(head)).map(|length| length as usize);
        let short = (1..HEAD).rev().filter(|length| self.short_lengths & (1 << length) != 0);
        by_head
            .chain(short)
            .filter(|length| (1..=left).contains(length))
            .find(|&length| (length < LONG || self.is_head(hash(text, at..at + length))) && is_word(at..at + length))
    }
}

#[cfg(test)]
mod tests {
    use aho_corasick::{AhoCorasick, MatchKind};

    use super::*;

    #[test]
    fn it_finds_what_an_automaton_finds() {
        let mut random = fastrand::Rng::with_seed(18);
        let mut matches = 0;
        for _ in 0..300 {
            // Few letters, and mostly one, so that words share their heads and overlap.
            let letters: Vec<_> =
                (0..1200).map(|_| if random.u8(..) < 8 { ['b', 'é', '读'][random.usize(..3)] } else { 'a' }).collect();
            let mut word = || {
                let (start, most) = (random.usize(..600), [4, 20, 140, 600][random.usize(..4)]);
                let last = (random.u8(..4) == 0).then_some('b');
                letters[start..start + random.usize(1..most)].iter().copied().chain(last).collect::<String>()
            };
            let (words, text) = ((0..6).map(|_| word()).collect::<Vec<_>>(), String::from_iter(&letters));
            let oracle = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&words).unwrap();
            let expected: Vec<_> = oracle.find_iter(&text).map(|found| found.range()).collect();
            let mut dictionary = Dictionary::default();
            for word in &words {
                dictionary.insert(Row::new(word, "", ()));
            }
            assert_eq!(dictionary.find(&text, |_| true, |_| true), expected, "{words:?} in {text}");
            matches += expected.iter().filter(|range| range.len() >= LONG).count();
        }
        assert!(matches > 100, "only {matches} long words were found");
    }

    #[test]
    fn a_copy_does_not_see_later_words() {
        let mut words = Dictionary::default();
        words.insert(Row::new("one", "", ()));
        let copy = words.clone();
        words.insert(Row::new("one more", "", ()));
        let ends =
            |words: &Dictionary| Vec::from_iter(words.find("one more", |_| true, |_| true).iter().map(|it| it.end));
        assert_eq!((ends(&copy), ends(&words)), (vec![3], vec![8]));
    }
}
