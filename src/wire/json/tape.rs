//! The span finder: one pass that checks a JSON text against RFC 8259 and notes where each value starts and ends.

use super::node::{LONGEST_TEXT, Node};
use super::string;

/// Deeper input is refused, which also bounds every recursion over a value.
pub const MAX_DEPTH: usize = 512;
/// Edits that add more bytes are refused. A long payload in the place of each of many tiny values would exhaust the memory.
pub const MOST_ADDED: isize = 256 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("not valid JSON at byte {0}")]
    Syntax(usize),
    #[error("JSON is nested deeper than the limit of {0} levels (--max-depth)")]
    TooDeep(usize),
    #[error("a treatment would add more than the limit of {} MiB to it", MOST_ADDED >> 20)]
    TooMuchAdded,
}

impl ParseError {
    pub fn is_limit(&self) -> bool {
        matches!(self, Self::TooDeep(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    /// Of a value that has been checked.
    #[inline(always)]
    pub(super) fn opening_with(byte: u8) -> Self {
        match byte {
            b'"' => Self::String,
            b'{' => Self::Object,
            b'[' => Self::Array,
            b't' | b'f' => Self::Bool,
            b'n' => Self::Null,
            _ => Self::Number,
        }
    }

    pub fn is_container(self) -> bool {
        matches!(self, Self::Array | Self::Object)
    }
}

/// A list's number, boolean or null is left out of the index if it ends within so many bytes of the item before it, or of the bracket.
/// It is quick to find again, and a span would take up to four times its size.
pub(super) const NEAR: usize = 32;

/// The spans of a text's values and keys, in the order of the text.
pub struct Tape(pub(super) Vec<Node>);

impl Tape {
    pub(super) fn whole(text: &str, deepest: usize) -> Result<Self, ParseError> {
        let mut scanner = Scanner { deepest, ..Scanner::new(text)? };
        scanner.value()?;
        match scanner.peek() {
            None => Ok(Self(scanner.nodes)),
            Some(_) => Err(ParseError::Syntax(scanner.at)),
        }
    }

    /// The objects and arrays that `text` opens with, each ending its line. Servers follow JSON with a footer, or
    /// write one value a line. Python writes `NaN` and `Infinity`, so here those are numbers.
    pub fn leading(text: &str) -> Self {
        let Ok(mut scanner) = Scanner::new(text) else { return Self(Vec::new()) };
        scanner.more_numbers = &[b"NaN", b"Infinity", b"-Infinity"];
        while matches!(scanner.peek(), Some(b'{' | b'[')) {
            let kept = scanner.nodes.len();
            let parsed = scanner.value().is_ok();
            let end = scanner.at;
            if !parsed || (scanner.peek().is_some() && !scanner.bytes[end..scanner.at].contains(&b'\n')) {
                scanner.nodes.truncate(kept);
                break;
            }
        }
        Self(scanner.nodes)
    }

    pub(super) fn nodes(&self) -> &[Node] {
        &self.0
    }
}

struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    nodes: Vec<Node>,
    deepest: usize,
    more_numbers: &'static [&'static [u8]],
}

impl<'a> Scanner<'a> {
    fn new(text: &'a str) -> Result<Self, ParseError> {
        if text.len() > LONGEST_TEXT {
            return Err(ParseError::Syntax(LONGEST_TEXT));
        }
        // Clients ignore a byte-order mark, so a message that has one must not escape us.
        let at = if text.starts_with('\u{feff}') { 3 } else { 0 };
        Ok(Self { bytes: text.as_bytes(), at, nodes: Vec::new(), deepest: MAX_DEPTH, more_numbers: &[] })
    }

    /// The next byte that is not space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.bytes.get(self.at) {
                Some(&byte) if byte > b' ' => return Some(byte),
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                other => return other.copied(),
            }
        }
    }

    fn value(&mut self) -> Result<(), ParseError> {
        self.nodes.reserve(32);
        self.nested(0, 0)
    }

    /// A number, a boolean or a null gets no node if it ends by `left_out_to`.
    #[inline(always)]
    fn nested(&mut self, depth: usize, left_out_to: usize) -> Result<(), ParseError> {
        let end = match self.peek() {
            Some(b'"') => return self.string(),
            Some(b'{') => return self.container(depth, b'}'),
            Some(b'[') => return self.container(depth, b']'),
            Some(b't') => self.word(b"true"),
            Some(b'f') => self.word(b"false"),
            Some(b'n') => self.word(b"null"),
            _ => self.number().or_else(|| self.more_numbers.iter().find_map(|it| self.word(it))),
        };
        let end = end.ok_or(ParseError::Syntax(self.at))?;
        if end > left_out_to {
            self.push(Node::leaf(self.at, end, false));
        }
        self.at = end;
        Ok(())
    }

    #[inline(always)]
    fn string(&mut self) -> Result<(), ParseError> {
        let (end, escaped) = string::end(self.bytes, self.at + 1).ok_or(ParseError::Syntax(self.at))?;
        self.push(Node::leaf(self.at, end, escaped));
        self.at = end;
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, node: Node) {
        if self.nodes.len() == self.nodes.capacity() {
            self.grow();
        }
        self.nodes.push(node);
    }

    /// To what the whole text will need if it goes on as it began. Doubling would copy a large index, and take twice its size.
    #[cold]
    fn grow(&mut self) {
        let (count, left) = (self.nodes.len(), self.bytes.len() - self.at);
        let expected = if count < 4096 { 3 * count } else { left.saturating_mul(count) / self.at * 9 / 8 };
        self.nodes.reserve_exact(expected.max(count / 2).min(left) + 1);
    }

    fn container(&mut self, depth: usize, close: u8) -> Result<(), ParseError> {
        if depth == self.deepest {
            return Err(ParseError::TooDeep(depth));
        }
        let (index, start) = (self.nodes.len(), self.at);
        Node::container(start, 0, 0).into_iter().for_each(|node| self.push(node));
        self.at += 1;
        let mut last_end = self.at;
        let mut more = self.peek() != Some(close);
        while more {
            if close == b'}' {
                if self.peek() != Some(b'"') {
                    return Err(ParseError::Syntax(self.at));
                }
                self.string()?;
                self.expect(b':')?;
            }
            self.nested(depth + 1, if close == b']' { last_end + NEAR } else { 0 })?;
            last_end = self.at;
            more = self.peek() == Some(b',');
            self.at += usize::from(more);
        }
        self.expect(close)?;
        let nodes = Node::container(start, self.at, self.nodes.len());
        self.nodes[index..index + 2].copy_from_slice(&nodes);
        Ok(())
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<(), ParseError> {
        if self.peek() != Some(byte) {
            return Err(ParseError::Syntax(self.at));
        }
        self.at += 1;
        Ok(())
    }

    fn word(&self, word: &[u8]) -> Option<usize> {
        self.bytes[self.at..].starts_with(word).then_some(self.at + word.len())
    }

    fn number(&self) -> Option<usize> {
        let is = |at: usize, any: &[u8]| self.bytes.get(at).is_some_and(|byte| any.contains(byte));
        let digits = |from: usize| {
            let count = self.bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            (count > 0).then_some(from + count)
        };
        let mut at = self.at + usize::from(is(self.at, b"-"));
        at = if is(at, b"0") { at + 1 } else { digits(at)? };
        if is(at, b".") {
            at = digits(at + 1)?;
        }
        if is(at, b"eE") {
            at = digits(at + 1 + usize::from(is(at + 1, b"+-")))?;
        }
        Some(at)
    }
}
