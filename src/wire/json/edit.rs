//! Changes to a JSON text that leave every other byte where it was.

use std::ops::Range;

use bytes::Bytes;

use super::string::{self, Cursor, escape, quote};
use super::value::{Doc, Json};

/// Puts `with` in the place of `range`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub range: Range<usize>,
    pub with: String,
}

impl Edit {
    pub fn new(range: Range<usize>, with: impl Into<String>) -> Self {
        Self { range, with: with.into() }
    }

    pub fn insert(at: usize, text: impl Into<String>) -> Self {
        Self::new(at..at, text)
    }

    /// How much longer it makes the text.
    pub fn growth(&self) -> isize {
        self.with.len() as isize - self.range.len() as isize
    }
}

/// How much longer they make the text together.
pub fn growth(edits: &[Edit]) -> isize {
    edits.iter().map(Edit::growth).sum()
}

/// The edits in the order of the text. One that starts within an earlier one is dropped: what it changes is gone.
pub fn in_order(mut edits: Vec<Edit>) -> Vec<Edit> {
    edits.sort_by_key(|edit| (edit.range.start, !edit.range.is_empty(), usize::MAX - edit.range.end));
    let mut changed_to = 0;
    edits.retain(|edit| {
        let stays = edit.range.start >= changed_to;
        changed_to = if stays { edit.range.end } else { changed_to };
        stays
    });
    edits
}

/// The part `span` of `text`, edited.
pub fn splice(text: &str, span: Range<usize>, edits: Vec<Edit>) -> String {
    splice_in_order(text, span, &in_order(edits))
}

/// The same, for edits that are [`in_order`].
pub fn splice_in_order(text: &str, span: Range<usize>, edits: &[Edit]) -> String {
    let size = edits.iter().fold(span.len(), |size, edit| (size + edit.with.len()).saturating_sub(edit.range.len()));
    spliced_parts(text, span, edits).fold(String::with_capacity(size), |out, part| out + part)
}

/// The same, in parts that follow each other.
pub fn spliced_parts<'t>(text: &'t str, span: Range<usize>, edits: &'t [Edit]) -> impl Iterator<Item = &'t str> {
    let (mut copied, rest) = (span.start, edits.last().map_or(span.start, |last| last.range.end)..span.end);
    let up_to =
        move |edit: &'t Edit| [&text[std::mem::replace(&mut copied, edit.range.end)..edit.range.start], &edit.with];
    edits.iter().flat_map(up_to).chain([&text[rest]])
}

/// `bytes`, edited, in parts that follow each other. Long stretches, of `bytes` or of an edit, are not copied.
pub fn splice_shared(bytes: &Bytes, edits: Vec<Edit>) -> Vec<Bytes> {
    const LONG: usize = 8 << 10;
    let added: usize = edits.iter().map(|edit| edit.with.len()).filter(|size| *size < LONG).sum();
    let (mut parts, mut short) = (Vec::with_capacity(3), Vec::with_capacity(bytes.len().min(LONG) + added));
    let mut copied = 0;
    for Edit { range, with } in in_order(edits).into_iter().chain([Edit::insert(bytes.len(), "")]) {
        let kept = std::mem::replace(&mut copied, range.end)..range.start;
        match kept.len() {
            LONG.. => parts.extend([std::mem::take(&mut short).into(), bytes.slice(kept)]),
            _ => short.extend_from_slice(&bytes[kept]),
        }
        match with.len() {
            LONG.. => parts.extend([std::mem::take(&mut short).into(), with.into()]),
            _ => short.extend_from_slice(with.as_bytes()),
        }
    }
    parts.push(short.into());
    parts.retain(|part: &Bytes| !part.is_empty());
    parts
}

/// Finds parts of a string's text in the text that the string stands in. It only moves forward.
#[derive(Clone)]
pub struct Locator<'a> {
    string: Json<'a>,
    cursor: Cursor,
}

impl Locator<'_> {
    fn offset(&mut self, offset: usize) -> usize {
        let start = self.string.span().start + 1;
        if !self.string.node.is_escaped() {
            return start + offset;
        }
        self.cursor.advance(self.string.inside(), offset);
        start + self.cursor.spelled
    }

    /// The next range may start within this one.
    pub fn range(&mut self, range: Range<usize>) -> Range<usize> {
        self.offset(range.start)..self.clone().offset(range.end)
    }
}

impl Doc<'_> {
    pub fn edited(&self, edits: Vec<Edit>) -> String {
        splice(self.text(), 0..self.text().len(), edits)
    }

    /// The same. A few edits are made in place, so that the text is not held twice.
    pub fn into_edited(self, edits: Vec<Edit>) -> String {
        const FEW: usize = 4;
        if edits.len() > FEW {
            return self.edited(edits);
        }
        let mut text = self.into_text().into_owned();
        in_order(edits).into_iter().rev().for_each(|edit| text.replace_range(edit.range, &edit.with));
        text
    }
}

impl<'a> Json<'a> {
    /// This value's spelling, with edits that all fall within it.
    pub fn edited(self, edits: Vec<Edit>) -> String {
        splice(self.text, self.span(), edits)
    }

    pub fn replace(self, with: impl Into<String>) -> Edit {
        Edit::new(self.span(), with)
    }

    /// Puts spelled items or members before those of this array or object.
    pub fn prepend(self, spelled: &str) -> Edit {
        let comma = if self.values().next().is_some() { "," } else { "" };
        Edit::insert(self.span().start + 1, [spelled, comma].concat())
    }

    /// Puts spelled items or members after those of this array or object.
    pub fn append(self, spelled: &str) -> Edit {
        match self.values().last() {
            Some(last) => Edit::insert(last.span().end, [",", spelled].concat()),
            None => self.prepend(spelled),
        }
    }

    /// Gives this object's `key` a spelled value. Of the edits to an empty object, only one may add to it.
    pub fn set(self, key: &str, spelled: &str) -> Edit {
        match self.get(key) {
            Some(value) => value.replace(spelled),
            None => self.append(&format!("{}:{spelled}", quote(key))),
        }
    }

    /// Removes the members or items for which `unwanted(key, value)` holds, with their commas.
    pub fn remove(self, mut unwanted: impl FnMut(Option<Json<'a>>, Json<'a>) -> bool) -> Vec<Edit> {
        let entries =
            self.members().map(|(key, value)| (Some(key), value)).chain(self.items().map(|item| (None, item)));
        let mut edits = Vec::new();
        let mut kept_end = None;
        let mut dropped: Option<Range<usize>> = None;
        for (key, value) in entries {
            let span = key.unwrap_or(value).span().start..value.span().end;
            if unwanted(key, value) {
                dropped = Some(dropped.map_or(span.start, |run| run.start)..span.end);
            } else {
                edits.extend(dropped.take().map(|run| Edit::new(run.start..span.start, "")));
                kept_end = Some(span.end);
            }
        }
        edits.extend(dropped.map(|run| Edit::new(kept_end.unwrap_or(run.start)..run.end, "")));
        edits
    }

    pub fn remove_keys(self, keys: &[&str]) -> Vec<Edit> {
        self.remove(|key, _| key.is_some_and(|key| keys.iter().any(|name| key.is(name))))
    }

    pub fn locator(self) -> Locator<'a> {
        Locator { string: self, cursor: Cursor::default() }
    }

    /// The inverse of [`Self::lift`], for edits that are [`in_order`]. `None` unless they lie within the quotes, and change
    /// whole characters.
    pub fn lower(self, edits: &[Edit]) -> Option<Vec<Edit>> {
        let (mut spelled, mut read) = (self.span().start + 1, 0);
        let mut lowered = |at: usize| {
            let is_within = (spelled..self.span().end).contains(&at) && string::is_between_letters(self.text, at);
            read += is_within.then(|| string::text_length(&self.text[std::mem::replace(&mut spelled, at)..at]))?;
            Some(read)
        };
        let edit = |Edit { range, with }: &Edit| {
            let text = if string::is_whole_and_escaped(with)? { string::decode(with) } else { with.clone() };
            Some(Edit::new(lowered(range.start)?..lowered(range.end)?, text))
        };
        edits.iter().map(edit).collect()
    }

    /// Turns edits to this string's text into edits to the text that the string stands in.
    pub fn lift(self, mut edits: Vec<Edit>) -> Vec<Edit> {
        let mut offsets: Vec<_> = edits.iter_mut().flat_map(|it| [&mut it.range.start, &mut it.range.end]).collect();
        offsets.sort();
        let mut locator = self.locator();
        offsets.into_iter().for_each(|offset| *offset = locator.offset(*offset));
        edits.iter_mut().filter(|edit| !edit.with.is_empty()).for_each(|edit| edit.with = escape(&edit.with));
        edits
    }
}
