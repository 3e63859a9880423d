//! JSON strings: where one ends, what it says, and where in its spelling each part of that stands.

use std::borrow::Cow;

use wide::u8x16;

/// The offset just past the closing quote of the string whose text starts at `at`; `None` if it is malformed.
pub(super) fn end(bytes: &[u8], mut at: usize) -> Option<usize> {
    if let Some(lane) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        // Most strings are keys and short values.
        let marks = Marks::of_lane(lane);
        if marks.quotes.trailing_zeros() < (marks.slashes | marks.controls).trailing_zeros() {
            return Some(at + marks.quotes.trailing_zeros() as usize + 1);
        }
    }
    // JSON within a string has an escape every few bytes, so escapes are resolved 64 bytes at a time.
    let mut carry = 0;
    while let Some(block) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let marks = Marks::of_block(block);
        let escaped = escaped(marks.slashes, &mut carry);
        let closing = marks.quotes & !escaped;
        let within = closing.wrapping_sub(1) & !closing;
        if marks.controls & within != 0 {
            return None;
        }
        let mut unusual = escaped & within & !(marks.quotes | marks.slashes);
        while unusual != 0 {
            escape_width(bytes, at + unusual.trailing_zeros() as usize - 1)?;
            unusual &= unusual - 1;
        }
        if closing != 0 {
            return Some(at + closing.trailing_zeros() as usize + 1);
        }
        at += 64;
    }
    at -= carry as usize;
    loop {
        match *bytes.get(at)? {
            b'"' => return Some(at + 1),
            b'\\' => at += escape_width(bytes, at)?,
            0..0x20 => return None,
            _ => at += 1,
        }
    }
}

/// One bit a byte.
#[derive(Default)]
struct Marks {
    quotes: u64,
    slashes: u64,
    controls: u64,
}

impl Marks {
    #[inline]
    fn of_lane(lane: &[u8; 16]) -> Self {
        let lane = u8x16::from(*lane);
        let equal = |other: u8x16| u64::from(lane.simd_eq(other).to_bitmask());
        Self {
            quotes: equal(u8x16::splat(b'"')),
            slashes: equal(u8x16::splat(b'\\')),
            controls: equal(lane.min(u8x16::splat(0x1f))),
        }
    }

    #[inline]
    fn of_block(block: &[u8; 64]) -> Self {
        let mut all = Self::default();
        for (index, lane) in block.as_chunks().0.iter().enumerate() {
            let marks = Self::of_lane(lane);
            all.quotes |= marks.quotes << (16 * index);
            all.slashes |= marks.slashes << (16 * index);
            all.controls |= marks.controls << (16 * index);
        }
        all
    }
}

/// The bytes of a block that a backslash escapes. `carry` is 1 when that holds for the next block's first byte.
#[inline]
fn escaped(slashes: u64, carry: &mut u64) -> u64 {
    const EVEN: u64 = 0x5555_5555_5555_5555;
    let slashes = slashes & !*carry;
    let starts = slashes & !(slashes << 1);
    // Adding a run's first bit clears the run, which picks out the runs that start on an even bit. In those the even
    // backslashes escape; in the others, the odd ones.
    let even_runs = slashes & !slashes.wrapping_add(starts & EVEN);
    let escaping = (even_runs & EVEN) | (slashes & !even_runs & !EVEN);
    (escaping << 1) | std::mem::replace(carry, escaping >> 63)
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
pub(super) fn decode(spelling: &str) -> Cow<'_, str> {
    let bytes = spelling.as_bytes();
    if memchr::memchr(b'\\', bytes).is_none() {
        return Cow::Borrowed(spelling);
    }
    let (mut text, mut copied) = (String::with_capacity(bytes.len()), 0);
    for slash in memchr::memchr_iter(b'\\', bytes) {
        if slash >= copied {
            let (letter, width) = unescape(bytes, slash);
            text.push_str(&spelling[copied..slash]);
            text.push(letter);
            copied = slash + width;
        }
    }
    Cow::Owned(text + &spelling[copied..])
}

/// Turns rising offsets into a string's text into offsets into its spelling.
pub(super) fn respell<'a>(spelling: &str, offsets: impl Iterator<Item = &'a mut usize>) {
    let bytes = spelling.as_bytes();
    let (mut spelled, mut read) = (0, 0);
    for offset in offsets {
        while read < *offset {
            let ahead = &bytes[spelled..spelled + (*offset - read)];
            let plain = memchr::memchr(b'\\', ahead).unwrap_or(ahead.len());
            (spelled, read) = (spelled + plain, read + plain);
            if read < *offset {
                let (letter, width) = unescape(bytes, spelled);
                (spelled, read) = (spelled + width, read + letter.len_utf8());
            }
        }
        *offset = spelled;
    }
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("a string always serialises")
}

/// `text` as it stands between the quotes of a JSON string.
pub fn escape(text: &str) -> String {
    let mut quoted = quote(text);
    quoted.pop();
    quoted.remove(0);
    quoted
}
