//! Reads HTTP/1.1 requests and responses, as far as the benchmarks' own peers need.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, ensure};

pub struct Reader<S> {
    stream: BufReader<S>,
    start_line: String,
    line: String,
    /// Of the body that comes next; none if it is chunked.
    length: Option<usize>,
    /// Never shrinks, so that a large body costs no allocation and no zeroing after the first.
    buffer: Vec<u8>,
}

impl<S: Read> Reader<S> {
    pub fn new(stream: S) -> Self {
        let stream = BufReader::new(stream);
        Self { stream, start_line: String::new(), line: String::new(), length: Some(0), buffer: Vec::new() }
    }

    pub fn stream(&mut self) -> &mut S {
        self.stream.get_mut()
    }

    fn line(&mut self) -> Result<&str> {
        self.line.clear();
        ensure!(self.stream.read_line(&mut self.line)? > 0, "the connection closed within a message");
        Ok(self.line.trim_end())
    }

    /// Reads a head and gives its first line, or none if the peer has closed.
    pub fn head(&mut self) -> Result<Option<&str>> {
        self.start_line.clear();
        if self.stream.read_line(&mut self.start_line)? == 0 {
            return Ok(None);
        }
        self.length = Some(0);
        while let Some((name, value)) = self.line()?.split_once(':') {
            if name.eq_ignore_ascii_case("content-length") {
                self.length = Some(value.trim().parse()?);
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                self.length = None;
            }
        }
        Ok(Some(self.start_line.trim_end()))
    }

    fn fill(&mut self, from: usize, length: usize) -> Result<()> {
        if self.buffer.len() < from + length {
            self.buffer.resize(from + length, 0);
        }
        Ok(self.stream.read_exact(&mut self.buffer[from..from + length])?)
    }

    fn chunk_at(&mut self, from: usize) -> Result<usize> {
        let length = usize::from_str_radix(self.line()?, 16)?;
        self.fill(from, length)?;
        ensure!(self.line()?.is_empty(), "a chunk is longer than it says");
        Ok(length)
    }

    /// The next chunk of a body that stays open; empty at its end.
    pub fn chunk(&mut self) -> Result<&[u8]> {
        let length = self.chunk_at(0)?;
        Ok(&self.buffer[..length])
    }

    pub fn body(&mut self) -> Result<&[u8]> {
        let mut end = self.length.unwrap_or(0);
        if self.length.is_some() {
            self.fill(0, end)?;
        } else {
            while let length @ 1.. = self.chunk_at(end)? {
                end += length;
            }
        }
        Ok(&self.buffer[..end])
    }
}
