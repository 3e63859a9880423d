//! The flags that set a proxy's limits.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;

use crate::base::limits::{Limits, spell_size};
use crate::wire::json::MAX_DEPTH;

/// Our own answers and a tool's schema need some depth.
const LEAST_DEPTH: u64 = 16;
const LEAST_BYTES: u64 = 1 << 10;
/// Spans are counted in 32 bits, and a treatment may make a message larger.
const LARGEST_MESSAGE: usize = 1 << 30;

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct MessageLimits {
    /// The largest request or answer that is held in order to treat it
    #[arg(long, value_name = "SIZE", default_value = spelled(Limits::default().message), value_parser = message_size)]
    max_message: usize,
    /// How deep its JSON may be nested
    #[arg(long, value_name = "N", default_value_t = Limits::default().depth)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(LEAST_DEPTH..=MAX_DEPTH as u64))]
    max_depth: usize,
    /// How many runs may be live at a time
    #[arg(long, value_name = "N", default_value_t = Limits::default().runs, value_parser = count())]
    max_runs: usize,
    /// How much they may remember of aliases and planted values
    #[arg(long, value_name = "SIZE", default_value = spelled(Limits::default().stored), value_parser = size)]
    max_stored: usize,
    /// How much of large messages may be held at a time
    #[arg(long, value_name = "SIZE", default_value = spelled(Limits::default().buffered), value_parser = size)]
    max_buffered: usize,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct ClientLimits {
    /// How many connections may be open, and how many requests under way over HTTP/2
    #[arg(long, value_name = "N", default_value_t = Limits::default().connections, value_parser = count())]
    max_connections: usize,
    /// How long a client may keep tooltap waiting, for a request or to take an answer
    #[arg(long, value_name = "TIME", value_parser = patience)]
    #[arg(default_value = humantime::format_duration(Limits::default().client_timeout).to_string())]
    client_timeout: Duration,
}

fn spelled(bytes: usize) -> String {
    spell_size(bytes).replace(' ', "")
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

fn size(text: &str) -> Result<usize> {
    let size: ByteSize = text.parse().map_err(|_| anyhow!("write a size such as 512KiB or 64MiB"))?;
    ensure!(size.0 >= LEAST_BYTES, "the least is 1KiB; a number alone counts bytes");
    Ok(size.0.try_into()?)
}

fn message_size(text: &str) -> Result<usize> {
    Some(size(text)?).filter(|size| *size <= LARGEST_MESSAGE).context("the most is 1GiB")
}

/// A number alone counts seconds.
pub fn time(text: &str) -> Result<Duration> {
    let time = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    time.ok().filter(|time| time.as_secs() < u32::MAX.into()).context("write a time such as 90s or 10m")
}

fn patience(text: &str) -> Result<Duration> {
    Some(time(text)?).filter(|time| time.as_millis() >= 100).context("the least is 100ms")
}

impl MessageLimits {
    pub fn limits(&self) -> Limits {
        let Self { max_message: message, max_depth: depth, max_runs: runs, max_stored: stored, max_buffered: buffered } =
            *self;
        Limits { message, depth, runs, stored, buffered, ..Limits::default() }
    }
}

impl ClientLimits {
    pub fn over(&self, limits: Limits) -> Limits {
        Limits { connections: self.max_connections, client_timeout: self.client_timeout, ..limits }
    }
}
