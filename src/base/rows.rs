//! A list of words, each with a meaning and a small note. A row takes eight bytes beside its texts, since a result may have millions
//! that are a few bytes each. The list only grows, and a copy shares all but its last page.

use rpds::VectorSync;

/// A page is full with so many rows, or with so many bytes.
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
}

#[derive(Clone)]
struct Place<Note> {
    start: u16,
    word_length: u32,
    note: Note,
}

impl<Note> Default for Rows<Note> {
    fn default() -> Self {
        Self { full: None, last: Page { texts: String::new(), places: Vec::new() } }
    }
}

impl<Note: Copy> Rows<Note> {
    pub fn push(&mut self, Row { word, meaning, note }: Row<Note>) -> RowNumber {
        let (number, Page { texts, places }) = (self.next_number(), &mut self.last);
        places.push(Place { start: texts.len() as u16, word_length: word.len() as u32, note });
        texts.reserve(word.len() + meaning.len());
        texts.extend([word, meaning]);
        if places.len() == PAGE_ROWS || texts.len() >= PAGE_BYTES {
            let mut page = std::mem::replace(&mut self.last, Self::default().last);
            page.texts.shrink_to_fit();
            page.places.shrink_to_fit();
            self.full.get_or_insert_default().push_back_mut(page);
        }
        number
    }

    pub fn is_empty(&self) -> bool {
        self.next_number() == 0
    }

    /// The number that the next row will get.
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
        (number as usize / PAGE_ROWS..=self.full_pages()).flat_map(move |index| {
            let (page, first) = (self.page(index), (number as usize).saturating_sub(index * PAGE_ROWS));
            (first..page.places.len()).map(|place| page.row(place))
        })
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
        let both = &self.texts[start.into()..end];
        // Only the length of a word of 4 GiB could be wrong.
        let (word, meaning) = both.split_at_checked(word_length as usize).unwrap_or((both, ""));
        Row { word, meaning, note }
    }
}

impl<'a, Note> Row<'a, Note> {
    pub fn new(word: &'a str, meaning: &'a str, note: Note) -> Self {
        Self { word, meaning, note }
    }
}
