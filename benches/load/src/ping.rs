//! Bare round trips to Valkey, which no client of it can beat.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

pub fn run(address: SocketAddr, count: usize) -> Result<()> {
    let mut socket = crate::link::connect(address)?;
    let trip = |_| {
        let (began, mut answer) = (Instant::now(), [0; 7]);
        socket.write_all(b"*1\r\n$4\r\nPING\r\n")?;
        socket.read_exact(&mut answer)?;
        ensure!(&answer == b"+PONG\r\n", "the answer to PING begins {}", answer.escape_ascii());
        Ok(began.elapsed())
    };
    let [p50, p99] = crate::percentiles((0..count).map(trip).collect::<Result<_>>()?)?;
    println!("{}", json!({"p50": p50, "p99": p99}));
    Ok(())
}
