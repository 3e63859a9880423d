//! Many SSE streams that stay open: a server that holds them over HTTP/2, and a client with a connection for each.
//!
//! Over HTTP/2 the upstream's side of a stream costs the proxy no descriptor. Each stream gets one event when it opens
//! and another when the server reads a line, so the client can show that every one was still live after the reading.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use h2::SendStream;
use tokio::net::{TcpListener, TcpStream};

use crate::http1::Reader;

const EVENT: &[u8] = b"event: message\ndata: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/tools/list_changed\"}\n\n";

static OPEN: Mutex<Vec<SendStream<Bytes>>> = Mutex::new(Vec::new());

async fn converse(socket: TcpStream) -> Result<()> {
    socket.set_nodelay(true)?;
    let mut connection = h2::server::handshake(socket).await?;
    while let Some(request) = connection.accept().await {
        let head = http::Response::builder().header("content-type", "text/event-stream").body(())?;
        let mut stream = request?.1.send_response(head, false)?;
        stream.send_data(EVENT.into(), false)?;
        OPEN.lock().expect("no holder panics").push(stream);
    }
    Ok(())
}

pub fn upstream() -> Result<()> {
    std::thread::spawn(|| {
        for _ in std::io::stdin().lines() {
            // A stream that the proxy has dropped is left for its client to report.
            OPEN.lock().expect("no holder panics").retain_mut(|stream| stream.send_data(EVENT.into(), false).is_ok());
        }
    });
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        println!("{}", listener.local_addr()?);
        loop {
            let (socket, _) = listener.accept().await?;
            tokio::spawn(async { converse(socket).await.unwrap_or_else(|error| eprintln!("upstream: {error:#}")) });
        }
    })
}

fn expect_event(reader: &mut Reader<impl Read>) -> Result<()> {
    let mut event = Vec::new();
    while event.len() < EVENT.len() {
        let chunk = reader.chunk()?;
        ensure!(!chunk.is_empty(), "the stream has ended");
        event.extend(chunk);
    }
    ensure!(event == EVENT, "the event is {}", event.escape_ascii());
    Ok(())
}

/// Opens the streams, each in a run of its own, prints `open` and waits; then reads each one's second event.
pub fn hold(address: SocketAddr, count: usize) -> Result<()> {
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
