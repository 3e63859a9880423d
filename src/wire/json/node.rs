//! An entry of an index. There is one for most values and keys, and those may be a few bytes long, so it is kept to eight bytes.

/// No offset is this large, which leaves a bit of each word free.
pub(super) const LONGEST_TEXT: usize = FLAG as usize - 1;
const FLAG: u32 = 1 << 31;

/// An array or object has two in a row: one with its span, and a link that says which node follows all that it holds.
#[derive(Clone, Copy)]
pub(super) struct Node {
    /// Flagged for both nodes of an array or object.
    start: u32,
    /// Flagged for a link, and for a string that may have an escape.
    end: u32,
}

impl Node {
    #[inline(always)]
    pub fn leaf(start: usize, end: usize, is_escaped: bool) -> Self {
        Self { start: start as u32, end: end as u32 | (FLAG * u32::from(is_escaped)) }
    }

    #[inline(always)]
    pub fn container(start: usize, end: usize, next: usize) -> [Self; 2] {
        let start = start as u32 | FLAG;
        [Self { start, end: end as u32 }, Self { start, end: next as u32 | FLAG }]
    }

    #[inline(always)]
    pub fn start(self) -> usize {
        (self.start & !FLAG) as usize
    }

    /// For a link, it is an index.
    #[inline(always)]
    pub fn end(self) -> usize {
        (self.end & !FLAG) as usize
    }

    #[inline(always)]
    pub fn is_leaf(self) -> bool {
        self.start & FLAG == 0
    }

    #[inline(always)]
    pub fn is_link(self) -> bool {
        self.start & self.end & FLAG != 0
    }

    /// Of a leaf.
    #[inline(always)]
    pub fn is_escaped(self) -> bool {
        self.end & FLAG != 0
    }

    #[inline(always)]
    pub fn moved(self, start: usize, end: usize) -> Self {
        Self { start: start as u32 | (self.start & FLAG), end: end as u32 | (self.end & FLAG) }
    }
}
