//! JSON strings: where one ends, what it says, and where in its spelling each part of that stands.

use fearless_simd::{Level, Simd, dispatch};

use super::blocks::{self, BLOCK, Marks, Stretch};

/// The offset just past the closing quote of the string whose text starts at `at`, and whether it has an escape; `None`
/// if it is malformed.
#[inline(always)]
pub(super) fn end(bytes: &[u8], at: usize) -> Option<(usize, bool)> {
    // Most strings are keys and short values.
    if let Some(lane) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let first = dispatch!(Level::baseline(), simd => blocks::first_special(simd, lane));
        if lane.get(first) == Some(&b'"') {
            return Some((at + first + 1, false));
        }
    }
    end_of_long(bytes, at)
}

fn end_of_long(bytes: &[u8], at: usize) -> Option<(usize, bool)> {
    dispatch!(Level::new(), simd => scan(simd, bytes, at))
}

#[inline(always)]
fn scan<S: Simd>(simd: S, bytes: &[u8], mut at: usize) -> Option<(usize, bool)> {
    // `carry` is 1 when a block's first byte is escaped.
    let (mut carry, mut seen) = (0, 0);
    while let Some(block) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let marks = Marks::of(simd, block);
        let escaping = blocks::escaping(marks.slashes & !carry);
        let escaped = (escaping << 1) | std::mem::replace(&mut carry, escaping >> 63);
        let closing = marks.quotes & !escaped;
        let within = closing.wrapping_sub(1) & !closing;
        seen |= escaping & within;
        let mut unusual = escaped & within & !(marks.quotes | marks.slashes);
        if closing | marks.controls | unusual != 0 {
            while unusual != 0 {
                escape_width(bytes, at + unusual.trailing_zeros() as usize - 1)?;
                unusual &= unusual - 1;
            }
            if marks.controls & within != 0 {
                return None;
            } else if closing != 0 {
                return Some((at + closing.trailing_zeros() as usize + 1, seen != 0));
            }
        }
        at += BLOCK;
    }
    at -= carry as usize;
    loop {
        match *bytes.get(at)? {
            b'"' => return Some((at + 1, seen != 0)),
            b'\\' => (at, seen) = (at + escape_width(bytes, at)?, 1),
            0..0x20 => return None,
            _ => at += 1,
        }
    }
}

fn escape_width(bytes: &[u8], slash: usize) -> Option<usize> {
    match bytes.get(slash + 1)? {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(2),
        b'u' => code_unit(bytes, slash).map(|_| 6),
        _ => None,
    }
}

fn code_unit(bytes: &[u8], slash: usize) -> Option<u16> {
    let digits = bytes.get(slash..slash + 6)?.strip_prefix(b"\\u")?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}

/// The character that a checked escape stands for, and its width. Half a surrogate pair reads as U+FFFD.
#[inline]
fn unescape(bytes: &[u8], slash: usize) -> (char, usize) {
    match bytes[slash + 1] {
        b'n' => ('\n', 2),
        b't' => ('\t', 2),
        b'r' => ('\r', 2),
        b'b' => ('\u{8}', 2),
        b'f' => ('\u{c}', 2),
        b'u' => match char::decode_utf16([slash, slash + 6].into_iter().map_while(|at| code_unit(bytes, at))).next() {
            Some(Ok(letter)) => (letter, 6 * letter.len_utf16()),
            _ => (char::REPLACEMENT_CHARACTER, 6),
        },
        itself => (char::from(itself), 2),
    }
}

/// The text of a checked string, given what stands between its quotes.
pub(super) fn decode(spelling: &str) -> String {
    if spelling.len() < 2 * BLOCK {
        return decode_short(spelling);
    }
    // A piece is checked as UTF-8 while it is in the cache, and by a faster check than `String::from_utf8`.
    const PIECE: usize = 1024;
    let (mut text, mut piece) = (String::with_capacity(spelling.len()), [0; PIECE + 2 * BLOCK]);
    let mut rest = spelling.as_bytes();
    while !rest.is_empty() {
        let length = dispatch!(Level::new(), simd => decode_piece(simd, &mut rest, &mut piece));
        text += simdutf8::basic::from_utf8(&piece[..length]).expect("each escape gave a whole character");
    }
    text
}

/// Most strings are too short to make up for preparing a piece.
fn decode_short(spelling: &str) -> String {
    let (mut text, mut at) = (String::with_capacity(spelling.len()), 0);
    while let Some(ahead) = spelling.as_bytes()[at..].iter().position(|byte| *byte == b'\\') {
        let (letter, width) = unescape(spelling.as_bytes(), at + ahead);
        text.push_str(&spelling[at..at + ahead]);
        text.push(letter);
        at += ahead + width;
    }
    text + &spelling[at..]
}

/// Moves whole characters from `spelling` into `text` until that is nearly full, and returns their length.
#[inline(always)]
fn decode_piece<S: Simd>(simd: S, spelling: &mut &[u8], text: &mut [u8]) -> usize {
    let (mut rest, mut read) = (*spelling, 0);
    while !rest.is_empty() && read + 2 * BLOCK <= text.len() {
        let stretch = Stretch::of(simd, rest);
        stretch.write(simd, &mut text[read..]);
        (rest, read) = (&rest[stretch.spelled..], read + stretch.read());
        while stretch.spelled < BLOCK && rest.first() == Some(&b'\\') && read + BLOCK <= text.len() {
            let (letter, width) = unescape(rest, 0);
            (rest, read) = (&rest[width..], read + letter.encode_utf8(&mut text[read..]).len());
        }
    }
    while let [continuing @ 0x80..0xc0, after @ ..] = rest {
        (text[read], read, rest) = (*continuing, read + 1, after);
    }
    *spelling = rest;
    read
}

/// A place in a string, as an offset into its spelling and as one into its text.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    pub spelled: usize,
    read: usize,
}

impl Cursor {
    /// Moves on to an offset into the text.
    pub fn advance(&mut self, spelling: &str, offset: usize) {
        let bytes = spelling.as_bytes();
        while self.read < offset {
            let (width, length) = match bytes[self.spelled] {
                b'\\' => {
                    let (letter, width) = unescape(bytes, self.spelled);
                    (width, letter.len_utf8())
                }
                _ if offset - self.read < BLOCK => (1, 1),
                _ => {
                    let stretch = dispatch!(Level::new(), simd => Stretch::of(simd, &bytes[self.spelled..]));
                    (stretch.spelled, stretch.read())
                }
            };
            (self.spelled, self.read) = (self.spelled + width, self.read + length);
        }
    }
}

/// The length of the text that a checked spelling stands for.
pub(super) fn text_length(spelling: &str) -> usize {
    let (mut rest, mut read) = (spelling.as_bytes(), 0);
    while !rest.is_empty() {
        let stretch = dispatch!(Level::new(), simd => Stretch::of(simd, rest));
        let (width, length) = match stretch.spelled {
            0 => (unescape(rest, 0).1, unescape(rest, 0).0.len_utf8()),
            width => (width, stretch.read()),
        };
        (rest, read) = (&rest[width..], read + length);
    }
    read
}

/// Whether an offset within a string of `text` is sure to lie between two characters, by what stands just before it.
pub(super) fn is_between_letters(text: &str, at: usize) -> bool {
    const LOOK_BACK: usize = 32;
    let before = &text.as_bytes()[at.saturating_sub(LOOK_BACK)..at];
    let slashes = before.iter().rev().take_while(|byte| **byte == b'\\').count();
    let is_in_code_unit = before[before.len().saturating_sub(5)..].windows(2).any(|pair| pair == b"\\u");
    let is_in_pair = at >= 6 && matches!(code_unit(text.as_bytes(), at - 6), Some(0xd800..0xdc00));
    slashes % 2 == 0 && slashes < LOOK_BACK && !is_in_code_unit && !is_in_pair && text.is_char_boundary(at)
}

/// `None` unless `spelling` is whole characters of a string, and otherwise whether it has an escape.
pub(super) fn is_whole_and_escaped(spelling: &str) -> Option<bool> {
    let closed = [spelling, "\""].concat();
    let (_, escaped) = end(closed.as_bytes(), 0).filter(|(end, _)| *end == closed.len())?;
    (!escaped || is_between_letters(spelling, spelling.len())).then_some(escaped)
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    let mut quoted = Vec::with_capacity(text.len() + text.len() / 4 + 2);
    serde_json::to_writer(&mut quoted, text).expect("a string always serialises");
    String::from_utf8(quoted).expect("JSON is UTF-8")
}

/// `text` as it stands between the quotes of a JSON string.
pub fn escape(text: &str) -> String {
    let mut quoted = quote(text);
    quoted.pop();
    quoted.remove(0);
    quoted
}
