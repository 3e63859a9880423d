//! Carries an index over edits within strings, which are most edits, so that the edited text need not be read again.

use super::edit::{Edit, splice_in_order};
use super::node::{LONGEST_TEXT, Node};
use super::string;
use super::tape::{ParseError, Tape};
use super::value::{Doc, Json};

/// The index of `text` once `edits` are made. `nodes` are one or more whole values of it, which then start at `offset` less.
/// `first` is the index of the first. `None` unless each edit puts whole characters in the place of whole characters of one
/// string. The edits are in their order, and do not overlap.
fn patched(nodes: &[Node], first: u32, offset: usize, text: &str, edits: &[Edit]) -> Option<Tape> {
    // For each edit, where it ends and how much longer the text is from there on.
    let (mut growth, mut escaped, mut grown) = (Vec::with_capacity(edits.len()), Vec::new(), -(offset as isize));
    for edit @ Edit { range, with } in edits {
        let index = nodes.partition_point(|node| node.start() < range.start).checked_sub(1)?;
        let is_within = text.as_bytes()[nodes[index].start()] == b'"' && range.end < nodes[index].end();
        if !is_within || !string::is_between_letters(text, range.start) || !string::is_between_letters(text, range.end)
        {
            return None;
        }
        escaped.extend(string::is_whole_and_escaped(with)?.then_some(index));
        grown += edit.growth();
        growth.push((range.end, grown));
    }
    (text.len() + offset).checked_add_signed(grown).filter(|length| *length <= LONGEST_TEXT)?;
    // Nodes start in their order, and most end before the next edit.
    let (mut later, mut shift) = (&growth[..], -(offset as isize));
    let moved = |node: &Node| {
        while let [(end, grown), rest @ ..] = later
            && *end <= node.start()
        {
            (later, shift) = (rest, *grown);
        }
        let end = match later.first() {
            _ if node.is_link() => node.end() - first as usize,
            Some((end, _)) if *end < node.end() => {
                node.end().wrapping_add_signed(later[later.partition_point(|(end, _)| *end < node.end()) - 1].1)
            }
            _ => node.end().wrapping_add_signed(shift),
        };
        node.moved(node.start().wrapping_add_signed(shift), end)
    };
    let mut nodes: Vec<_> = nodes.iter().map(moved).collect();
    escaped.into_iter().for_each(|index| nodes[index] = Node::leaf(nodes[index].start(), nodes[index].end(), true));
    Some(Tape(nodes))
}

impl Json<'_> {
    /// This value by itself and with its index, after edits that fall within it and are [in order](super::in_order).
    pub fn with_edits(self, edits: &[Edit]) -> Result<Doc<'static>, ParseError> {
        let text = splice_in_order(self.text, self.span(), edits);
        match patched(self.own_nodes(), self.index, self.span().start, self.text, edits) {
            Some(tape) => Ok(Doc { text: text.into(), tape }),
            None => Doc::parse(text),
        }
    }

    /// The same for one edit that is most of the new text, and is therefore not copied.
    pub fn with_long_edit(self, Edit { range, with: mut text }: Edit) -> Result<Doc<'static>, ParseError> {
        text.insert_str(0, &self.text[self.span().start..range.start]);
        Doc::parse(text + &self.text[range.end..self.span().end])
    }
}

impl Tape {
    /// The index of `text` once it has these [ordered](super::in_order) edits, if they all lie within its strings.
    pub fn patched(&self, text: &str, edits: &[Edit]) -> Option<Self> {
        patched(self.nodes(), 0, 0, text, edits)
    }
}
