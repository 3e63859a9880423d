//! A list of words, each with a meaning and a small note. A row takes four bytes beside those, since a result may have millions
//! that are a few bytes each. The list only grows, and a copy shares all but its last page.

use std::ops::RangeInclusive;

use rpds::VectorSync;

/// A page has at most so many rows. It has at most so many bytes, unless it is one long row.
const PAGE_ROWS: usize = 256;
const PAGE_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a, Note> {
    pub word: &'a str,
    pub meaning: &'a str,
    pub note: Note,
}

/// Where a row stands. A later row has a greater number, though not always the next one.
pub type RowNumber = u32;

#[derive(Clone)]
pub struct Rows<Note> {
    /// Most lists fit in one page, and a vector takes memory even when it is empty.
    full: Option<VectorSync<Page<Note>>>,
    last: Page<Note>,
}

#[derive(Clone)]
struct Page<Note> {
    texts: String,
    places: Vec<Place<Note>>,
    /// The length of the word, if the page is one long row.
    long_word: Option<usize>,
}

#[derive(Clone)]
struct Place<Note> {
    start: u16,
    word_length: u16,
    note: Note,
}

impl<Note> Default for Rows<Note> {
    fn default() -> Self {
        Self { full: None, last: Page { texts: String::new(), places: Vec::new(), long_word: None } }
    }
}

impl<Note: Copy> Rows<Note> {
    pub fn push(&mut self, Row { word, meaning, note }: Row<Note>) -> RowNumber {
        let size = word.len() + meaning.len();
        if self.last.places.len() == PAGE_ROWS
            || (self.last.texts.len() + size > PAGE_BYTES && !self.last.places.is_empty())
        {
            // A copy has no room to spare, which shrinking would not give back.
            self.full.get_or_insert_default().push_back_mut(self.last.clone());
            self.last.texts.clear();
            self.last.places.clear();
        }
        let (number, Page { texts, places, .. }) = (self.next_number(), &mut self.last);
        if size > PAGE_BYTES {
            let (texts, places) = ([word, meaning].concat(), vec![Place { start: 0, word_length: 0, note }]);
            self.full.get_or_insert_default().push_back_mut(Page { texts, places, long_word: Some(word.len()) });
        } else {
            places.push(Place { start: texts.len() as u16, word_length: word.len() as u16, note });
            texts.reserve(size);
            texts.extend([word, meaning]);
        }
        number
    }

    pub fn is_empty(&self) -> bool {
        self.next_number() == 0
    }

    /// Each later row will have at least this number.
    pub fn next_number(&self) -> RowNumber {
        (self.full_pages() * PAGE_ROWS + self.last.places.len()) as RowNumber
    }

    pub fn get(&self, number: RowNumber) -> Row<'_, Note> {
        self.page(number as usize / PAGE_ROWS).row(number as usize % PAGE_ROWS)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Row<'_, Note>> {
        self.starting_at(0)
    }

    pub fn starting_at(&self, number: RowNumber) -> impl DoubleEndedIterator<Item = Row<'_, Note>> {
        self.pages_from(number).flat_map(move |page| self.of_page(page, number))
    }

    /// What `make` gives for each row from this number on.
    pub fn into_mapped<T>(self, number: RowNumber, make: impl Fn(Row<Note>) -> T) -> impl Iterator<Item = T> {
        self.pages_from(number).flat_map(move |page| Vec::from_iter(self.of_page(page, number).map(&make)))
    }

    fn pages_from(&self, number: RowNumber) -> RangeInclusive<usize> {
        number as usize / PAGE_ROWS..=self.full_pages()
    }

    fn of_page(&self, index: usize, from: RowNumber) -> impl DoubleEndedIterator<Item = Row<'_, Note>> {
        let page = self.page(index);
        ((from as usize).saturating_sub(index * PAGE_ROWS)..page.places.len()).map(|place| page.row(place))
    }

    fn full_pages(&self) -> usize {
        self.full.as_ref().map_or(0, VectorSync::len)
    }

    fn page(&self, index: usize) -> &Page<Note> {
        self.full.as_ref().and_then(|full| full.get(index)).unwrap_or(&self.last)
    }
}

impl<Note: Copy> Page<Note> {
    fn row(&self, index: usize) -> Row<'_, Note> {
        let Place { start, word_length, note } = self.places[index];
        let end = self.places.get(index + 1).map_or(self.texts.len(), |next| next.start.into());
        let (word, meaning) = self.texts[start.into()..end].split_at(self.long_word.unwrap_or(word_length.into()));
        Row { word, meaning, note }
    }
}

impl<'a, Note> Row<'a, Note> {
    pub fn new(word: &'a str, meaning: &'a str, note: Note) -> Self {
        Self { word, meaning, note }
    }
}
