//! A JSON text with its index, and the values within it.

use std::borrow::Cow;
use std::ops::Range;

use super::node::Node;
use super::string;
use super::tape::{Kind, MAX_DEPTH, NEAR, ParseError, Tape};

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
        Json::indexed(&self.text, self.tape.nodes(), 0)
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
        let root = move |index: u32| ((index as usize) < nodes.len()).then(|| Json::indexed(text, nodes, index));
        std::iter::successors(root(0), move |last| root(last.next()))
    }
}

/// A value within a text.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    pub(super) text: &'a str,
    /// Empty for a value that the index leaves out.
    nodes: &'a [Node],
    pub(super) index: u32,
    pub(super) node: Node,
}

impl<'a> Json<'a> {
    #[inline(always)]
    fn indexed(text: &'a str, nodes: &'a [Node], index: u32) -> Self {
        Self { text, nodes, index, node: nodes[index as usize] }
    }

    /// Another value of its text.
    #[inline(always)]
    fn at_index(self, index: u32) -> Self {
        Self::indexed(self.text, self.nodes, index)
    }

    /// The value of its text that starts at `start`. `index` is that of the first node which does not start before it.
    #[inline(always)]
    fn starting_at(self, start: usize, index: u32) -> Self {
        if self.nodes.get(index as usize).is_some_and(|node| node.start() == start) {
            return self.at_index(index);
        }
        let is_part = |byte: &&u8| **byte > b' ' && !matches!(byte, b',' | b']');
        let length = self.text.as_bytes()[start..].iter().take_while(is_part).count();
        Self { text: self.text, nodes: &[], index: 0, node: Node::leaf(start, start + length, false) }
    }

    /// The index of the first node that is not within it.
    #[inline(always)]
    fn next(self) -> u32 {
        match self.node.is_leaf() {
            true => self.index + u32::from(!self.nodes.is_empty()),
            false => self.nodes[self.index as usize + 1].end() as u32,
        }
    }

    pub(super) fn own_nodes(self) -> &'a [Node] {
        &self.nodes[self.index as usize..self.next() as usize]
    }

    #[inline]
    pub fn span(self) -> Range<usize> {
        self.node.start()..self.node.end()
    }

    /// The value as it is spelled.
    pub fn raw(self) -> &'a str {
        &self.text[self.span()]
    }

    #[inline]
    pub fn kind(self) -> Kind {
        Kind::opening_with(self.text.as_bytes()[self.node.start()])
    }

    pub fn is_object(self) -> bool {
        self.kind() == Kind::Object
    }

    pub fn is_true(self) -> bool {
        self.raw() == "true"
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let text = || if self.node.is_escaped() { string::decode(self.inside()).into() } else { self.inside().into() };
        (self.kind() == Kind::String).then(text)
    }

    pub fn as_f64(self) -> Option<f64> {
        self.raw().parse().ok()
    }

    /// Whether this is the string `expected`, however it is escaped.
    #[inline(always)]
    pub fn is(self, expected: &str) -> bool {
        let node = self.node;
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

    /// The values of this object or array, if it `has` any.
    #[inline(always)]
    fn walk(self, has: bool) -> impl Iterator<Item = Json<'a>> {
        let (mut at, mut index, end) = (self.span().start + 1, self.index + 2, if has { self.next() } else { 0 });
        let keys = u32::from(has && self.is_object());
        std::iter::from_fn(move || {
            let indexed = (index < end).then(|| self.at_index(index + keys));
            // A value that is left out takes two bytes with its comma.
            let has_room = has && keys == 0 && indexed.is_none_or(|it| it.span().start > at + 1);
            let value = if has_room { self.item_near(at, index).or(indexed) } else { indexed }?;
            (at, index) = (value.span().end, index.max(value.next()));
            Some(value)
        })
    }

    /// This array's next item after `at`, if it starts so near that the index may have left it out.
    fn item_near(self, at: usize, index: u32) -> Option<Self> {
        let near = &self.text.as_bytes()[at..(at + NEAR).min(self.span().end - 1)];
        Some(self.starting_at(at + near.iter().position(|byte| *byte > b' ' && *byte != b',')?, index))
    }

    /// An object's keys and values; nothing for another kind.
    pub fn members(self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> {
        self.walk(self.is_object()).map(|value| (value.at_index(value.index - 1), value))
    }

    /// The values of each of an object's members that has this key.
    pub fn named(self, key: &str) -> impl Iterator<Item = Json<'a>> {
        let Self { text, nodes, .. } = self;
        let (mut index, end) = (self.index + 2, if self.is_object() { self.next() } else { 0 });
        std::iter::from_fn(move || {
            while index < end {
                let (name, value) = (Self::indexed(text, nodes, index), Self::indexed(text, nodes, index + 1));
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
        let before = Some(self.at_index(self.index.checked_sub(1)?)).filter(|it| it.node.is_leaf())?;
        self.text.get(before.span().end..self.span().start)?.trim_ascii().eq(":").then_some(before)
    }

    /// An array's items; nothing for another kind.
    pub fn items(self) -> impl Iterator<Item = Json<'a>> {
        self.walk(self.kind() == Kind::Array)
    }

    /// An array's items or an object's values.
    pub fn values(self) -> impl Iterator<Item = Json<'a>> {
        self.walk(!self.node.is_leaf())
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
            .map(move |index| self.at_index(index))
            .filter(|json| !json.node.is_leaf() && !json.node.is_link())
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
            let found = self
                .string_at(self.index + after.checked_sub(1)? as u32)
                .filter(|(string, _)| at < string.span().end)?;
            passed = found.0.span().end;
            Some(found)
        })
    }

    #[inline]
    fn string_at(self, index: u32) -> Option<(Json<'a>, bool)> {
        let string = Some(self.at_index(index)).filter(|json| json.kind() == Kind::String)?;
        // In valid JSON, a key is a string that a colon follows.
        let is_key = || self.text.as_bytes()[string.span().end..].trim_ascii_start().first() == Some(&b':');
        Some((string, index != self.index && is_key()))
    }

    /// `values`, which lie within this one, in the order of the text. Only where they start is held meanwhile.
    pub fn sorted(self, values: impl Iterator<Item = Json<'a>>) -> impl Iterator<Item = Json<'a>> {
        let mut starts: Vec<_> = values.map(|value| value.span().start as u32).collect();
        starts.sort();
        let index_of = move |start: usize| self.nodes.partition_point(|node| node.start() < start) as u32;
        starts.into_iter().map(move |start| self.starting_at(start as usize, index_of(start as usize)))
    }

    /// The length of [`Self::compact`], or some length over `limit` as soon as it is known to be over. `of_leaf` gives the length
    /// of a key, or of a value that holds no other.
    #[inline]
    pub fn compact_length(self, limit: usize, of_leaf: impl Fn(Json) -> usize) -> usize {
        // Each value counts with the comma, colon or bracket that follows it.
        let left_out = |json: Json| if json.nodes.is_empty() { of_leaf(json) + 1 } else { 0 };
        let (mut length, mut items) = (left_out(self), 0);
        for json in (self.index..self.next()).map(|index| self.at_index(index)).filter(|json| !json.node.is_link()) {
            length +=
                if json.node.is_leaf() { of_leaf(json) + 1 } else { 2 + usize::from(json.values().next().is_none()) };
            for item in json.items() {
                (length, items) = (length + left_out(item), items + 1);
                // Each of them takes a byte or more.
                if items > limit {
                    return items;
                }
            }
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
