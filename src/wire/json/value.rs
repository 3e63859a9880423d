//! A JSON text with its index, and the values within it.

use std::borrow::Cow;
use std::ops::Range;

use super::node::{self, Node};
use super::string;
use super::tape::{Kind, MAX_DEPTH, ParseError, Tape};

/// One JSON text with its index.
pub struct Doc<'a> {
    pub(super) text: Cow<'a, str>,
    pub(super) tape: Tape,
}

impl<'a> Doc<'a> {
    pub fn parse(text: impl Into<Cow<'a, str>>) -> Result<Self, ParseError> {
        let text = text.into();
        let tape = Tape::whole(&text, MAX_DEPTH)?;
        Ok(Self { text, tape })
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self, ParseError> {
        Self::within(bytes, MAX_DEPTH)
    }

    /// Refuses what is nested more than `deepest` levels.
    pub fn within(bytes: &'a [u8], deepest: usize) -> Result<Self, ParseError> {
        let text = simdutf8::compat::from_utf8(bytes).map_err(|error| ParseError::Syntax(error.valid_up_to()))?;
        Ok(Self { tape: Tape::whole(text, deepest.min(MAX_DEPTH))?, text: text.into() })
    }

    pub fn root(&self) -> Json<'_> {
        Json { text: &self.text, nodes: self.tape.nodes(), index: 0 }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn into_text(self) -> Cow<'a, str> {
        self.text
    }
}

impl Tape {
    /// The outermost values. `text` is what the tape was made from.
    pub fn roots<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Json<'a>> {
        let nodes = self.nodes();
        let within = |index: u32| ((index as usize) < nodes.len()).then_some(index);
        let starts = std::iter::successors(within(0), move |&index| within(node::next(nodes, index)));
        starts.map(move |index| Json { text, nodes, index })
    }
}

/// A value within a text.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    pub(super) text: &'a str,
    nodes: &'a [Node],
    pub(super) index: u32,
}

impl<'a> Json<'a> {
    #[inline]
    pub(super) fn node(self) -> Node {
        self.nodes[self.index as usize]
    }

    #[inline]
    fn next(self) -> u32 {
        node::next(self.nodes, self.index)
    }

    pub(super) fn own_nodes(self) -> &'a [Node] {
        &self.nodes[self.index as usize..self.next() as usize]
    }

    #[inline]
    pub fn span(self) -> Range<usize> {
        self.node().start()..self.node().end()
    }

    /// The value as it is spelled.
    pub fn raw(self) -> &'a str {
        &self.text[self.span()]
    }

    #[inline]
    pub fn kind(self) -> Kind {
        Kind::opening_with(self.text.as_bytes()[self.node().start()])
    }

    pub fn is_object(self) -> bool {
        self.kind() == Kind::Object
    }

    pub fn is_true(self) -> bool {
        self.raw() == "true"
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let text =
            || if self.node().is_escaped() { string::decode(self.inside()).into() } else { self.inside().into() };
        (self.kind() == Kind::String).then(text)
    }

    pub fn as_f64(self) -> Option<f64> {
        self.raw().parse().ok()
    }

    /// Whether this is the string `expected`, however it is escaped.
    #[inline(always)]
    pub fn is(self, expected: &str) -> bool {
        let node = self.node();
        if node.is_escaped() {
            return self.decodes_to(expected);
        }
        node.end() - node.start() == expected.len() + 2
            && self.text.as_bytes()[node.start()..]
                .strip_prefix(b"\"")
                .is_some_and(|it| it.starts_with(expected.as_bytes()))
    }

    #[cold]
    fn decodes_to(self, expected: &str) -> bool {
        // No escape is more than six times as long as what it stands for.
        self.raw().len() <= 2 + 6 * expected.len() && self.to_text() == expected
    }

    /// A string's text, or any other value's compact spelling.
    pub fn to_text(self) -> Cow<'a, str> {
        self.as_str().unwrap_or_else(|| self.compact())
    }

    /// What stands between the quotes or brackets.
    #[inline]
    pub fn inside(self) -> &'a str {
        let raw = self.raw();
        &raw[1..raw.len() - 1]
    }

    /// Keys and values in turn for an object, items for an array.
    pub fn children(self) -> impl Iterator<Item = Json<'a>> {
        self.walk(!self.node().is_leaf(), 0)
    }

    /// Its children if it `has` any, passing over `keys` leaves before each.
    fn walk(self, has: bool, keys: u32) -> impl Iterator<Item = Json<'a>> {
        let (mut index, end) = (self.index + 2, if has { self.next() } else { 0 });
        std::iter::from_fn(move || {
            let child = (index < end).then_some(Json { index: index + keys, ..self })?;
            index = child.next();
            Some(child)
        })
    }

    /// An object's keys and values; nothing for another kind.
    pub fn members(self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> {
        self.walk(self.is_object(), 1).map(|value| (Json { index: value.index - 1, ..value }, value))
    }

    /// The values of each of an object's members that has this key.
    pub fn named(self, key: &str) -> impl Iterator<Item = Json<'a>> {
        let (mut index, end) = (self.index + 2, if self.is_object() { self.next() } else { 0 });
        std::iter::from_fn(move || {
            while index < end {
                let (name, value) = (Json { index, ..self }, Json { index: index + 1, ..self });
                index = value.next();
                if name.is(key) {
                    return Some(value);
                }
            }
            None
        })
    }

    /// The key of a value that is an object's member.
    pub fn key(self) -> Option<Json<'a>> {
        let before = Some(Json { index: self.index.checked_sub(1)?, ..self }).filter(|it| it.node().is_leaf())?;
        self.text.get(before.span().end..self.span().start)?.trim_ascii().eq(":").then_some(before)
    }

    /// An array's items; nothing for another kind.
    pub fn items(self) -> impl Iterator<Item = Json<'a>> {
        self.walk(self.kind() == Kind::Array, 0)
    }

    /// An array's items or an object's values.
    pub fn values(self) -> impl Iterator<Item = Json<'a>> {
        self.walk(!self.node().is_leaf(), self.is_object().into())
    }

    /// Of duplicate keys the last wins, as in JavaScript and Python.
    pub fn get(self, key: &str) -> Option<Json<'a>> {
        self.named(key).last()
    }

    pub fn at(self, keys: &[&str]) -> Option<Json<'a>> {
        keys.iter().try_fold(self, |json, key| json.get(key))
    }

    /// The member `name` or, if there is none, the one that its dots lead to.
    pub fn lookup(self, name: &str) -> Option<Json<'a>> {
        self.get(name).or_else(|| name.split('.').try_fold(self, |json, key| json.get(key)))
    }

    pub fn str_at(self, keys: &[&str]) -> Option<Cow<'a, str>> {
        self.at(keys)?.as_str()
    }

    /// This value and every array and object within it, in the order of the text.
    pub fn containers(self) -> impl Iterator<Item = Json<'a>> {
        (self.index..self.next())
            .map(move |index| Json { index, ..self })
            .filter(|json| !json.node().is_leaf() && !json.node().is_link())
    }

    /// Every string within this value, keys aside, in the order of the text.
    pub fn strings(self) -> Vec<Json<'a>> {
        self.strings_and_keys().filter(|(_, is_key)| !is_key).map(|(string, _)| string).collect()
    }

    /// The same with the keys, and whether each is one.
    pub fn strings_and_keys(self) -> impl Iterator<Item = (Json<'a>, bool)> {
        (self.index..self.next()).filter_map(move |index| self.string_at(index))
    }

    /// Of those, the ones in which one of these rising offsets into [`Self::raw`] lies.
    pub fn strings_and_keys_at(self, offsets: Vec<usize>) -> impl Iterator<Item = (Json<'a>, bool)> {
        let mut passed = 0;
        offsets.into_iter().map(move |offset| self.span().start + offset).filter_map(move |at| {
            let after = (at >= passed).then(|| self.own_nodes().partition_point(|node| node.start() <= at))?;
            let found = self.string_at(self.index + after as u32 - 1).filter(|(string, _)| at < string.span().end)?;
            passed = found.0.span().end;
            Some(found)
        })
    }

    #[inline]
    fn string_at(self, index: u32) -> Option<(Json<'a>, bool)> {
        let string = Some(Json { index, ..self }).filter(|json| json.kind() == Kind::String)?;
        // In valid JSON, a key is a string that a colon follows.
        let is_key = || self.text.as_bytes()[string.span().end..].trim_ascii_start().first() == Some(&b':');
        Some((string, index != self.index && is_key()))
    }

    /// `values`, which lie within this one, in the order of the text. They are held as their indexes meanwhile.
    pub fn sorted(self, values: impl Iterator<Item = Json<'a>>) -> impl Iterator<Item = Json<'a>> {
        let mut indexes: Vec<_> = values.map(|value| value.index).collect();
        indexes.sort();
        indexes.into_iter().map(move |index| Json { index, ..self })
    }

    /// The length of [`Self::compact`], or some length over `limit` as soon as it is known to be over. `of_leaf` gives the length
    /// of a key, or of a value that holds no other.
    #[inline]
    pub fn compact_length(self, limit: usize, of_leaf: impl Fn(Json) -> usize) -> usize {
        // Each value counts with the comma, colon or bracket that follows it.
        let mut length = 0;
        for (index, node) in (self.index..).zip(self.own_nodes()) {
            length += match node.is_leaf() {
                true => of_leaf(Json { index, ..self }) + 1,
                false if node.is_link() => usize::from(node.end() == index as usize + 1),
                false => 2,
            };
            if length - 1 > limit {
                break;
            }
        }
        length - 1
    }

    /// The same spelling without the space between tokens.
    pub fn compact(self) -> Cow<'a, str> {
        let span = self.span();
        let leaves = self.own_nodes().iter().filter(|node| node.is_leaf());
        let leaves = leaves.map(|leaf| leaf.start()..leaf.end());
        let (mut out, mut copied, mut gap) = (String::new(), span.start, span.start);
        leaves.chain(std::iter::once(span.end..span.end)).for_each(|leaf| {
            // A gap of one byte is a comma or a colon, or else the opening or closing bracket.
            for at in (gap..leaf.start).filter(|&at| leaf.start - gap > 1 && self.text.as_bytes()[at] <= b' ') {
                out.push_str(&self.text[copied..at]);
                copied = at + 1;
            }
            gap = leaf.end;
        });
        if copied == span.start { Cow::Borrowed(self.raw()) } else { Cow::Owned(out + &self.text[copied..span.end]) }
    }
}

impl std::fmt::Debug for Json<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.raw())
    }
}
