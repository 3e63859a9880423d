//! Messages from a byte stream, one a line, in bounded memory.

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::base::limits::Limits;

/// How much of each end of an oversized line is kept, in which to look for its id.
const END: usize = 256;

pub enum Line {
    /// With its line end, unless the stream ended first.
    Whole(Vec<u8>),
    /// The two ends of a line that is over the limit.
    Ends(Vec<u8>),
}

pub struct Lines<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
    longest: usize,
    oversized: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R, limits: &Limits) -> Self {
        Self {
            reader: BufReader::with_capacity(1 << 16, reader),
            line: Vec::new(),
            longest: limits.message,
            oversized: false,
        }
    }

    /// `None` at the end of the stream. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            let buffer = self.reader.fill_buf().await.unwrap_or_default();
            let end = memchr::memchr(b'\n', buffer);
            let taken = end.map_or(buffer.len(), |at| at + 1);
            self.line.extend_from_slice(&buffer[..taken]);
            self.reader.consume(taken);
            self.oversized |= self.line.len() > self.longest;
            if self.oversized {
                self.line.drain(END..self.line.len() - END);
            }
            if end.is_some() || taken == 0 {
                let line = Some(std::mem::take(&mut self.line)).filter(|line| !line.is_empty())?;
                return Some(if std::mem::take(&mut self.oversized) { Line::Ends(line) } else { Line::Whole(line) });
            }
        }
    }
}
