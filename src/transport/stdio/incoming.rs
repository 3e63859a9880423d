//! The client's lines, in the order in which they are admitted.

use std::collections::VecDeque;

use super::lines::{Line, Lines};
use super::streams::{self, Input};
use crate::base::limits::Limits;

/// While one line waits, about this many bytes of later ones are read ahead.
const MOST_AHEAD: usize = 1 << 20;

pub struct Incoming {
    lines: Lines<Input>,
    put_off: VecDeque<Line>,
    bytes_put_off: usize,
}

impl Incoming {
    pub fn new(limits: &Limits) -> Self {
        Self { lines: Lines::new(streams::input(), limits), put_off: VecDeque::new(), bytes_put_off: 0 }
    }

    /// `None` at the end of the stream. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Line> {
        if self.put_off.is_empty() {
            self.bytes_put_off = 0;
            return self.lines.next().await;
        }
        self.put_off.pop_front()
    }

    /// The next line that `is_urgent`. Those before it keep their turn.
    pub async fn next_urgent(&mut self, is_urgent: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
        while self.bytes_put_off < MOST_AHEAD {
            let line = self.lines.next().await?;
            match line {
                Line::Whole(line) if is_urgent(&line) => return Some(line),
                Line::Whole(ref bytes) | Line::Ends(ref bytes) => self.bytes_put_off += bytes.len(),
            }
            self.put_off.push_back(line);
        }
        None
    }
}
