//! A client that holds many SSE streams open, each on a connection and in a run of its own.

use std::io::{Read, Write};
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};

use crate::http1::Reader;
use crate::streams::EVENT;

fn expect_event(reader: &mut Reader<impl Read>) -> Result<()> {
    let mut event = Vec::new();
    while event.len() < EVENT.len() {
        let chunk = reader.chunk()?;
        ensure!(!chunk.is_empty(), "the stream has ended");
        event.extend(chunk);
    }
    ensure!(event == EVENT.as_bytes(), "the event is {}", event.escape_ascii());
    Ok(())
}

/// Opens the streams, prints `open` and waits; then reads each one's second event.
pub fn run(address: SocketAddr, count: usize) -> Result<()> {
    let open = |number| {
        let mut reader = Reader::new(crate::link::connect(address)?);
        let request = format!(
            "GET /mcp HTTP/1.1\r\nhost: {address}\r\naccept: text/event-stream\r\nmcp-protocol-version: 2025-11-25\r\n\
             mcp-session-id: session-{number}\r\ntooltap-run: stream-{number}\r\n\r\n"
        );
        reader.stream().write_all(request.as_bytes())?;
        let status = reader.head()?.context("the connection closed")?;
        ensure!(status.starts_with("HTTP/1.1 200"), "stream {number} got {status}");
        expect_event(&mut reader)?;
        Ok(reader)
    };
    let mut readers = (0..count).map(open).collect::<Result<Vec<_>>>()?;
    crate::pause("open")?;
    readers.iter_mut().try_for_each(expect_event)?;
    crate::pause("live")
}
