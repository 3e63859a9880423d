//! The limits of this process. Each says here what happens past it; `docs/operation.md` lists them for operators.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytesize::ByteSize;

use super::metrics::METRICS;
use crate::wire::json::{Doc, MAX_DEPTH, ParseError};

#[derive(Clone, Copy)]
pub struct Limits {
    /// A larger message is refused.
    pub message: usize,
    /// So is one that is nested deeper.
    pub depth: usize,
    /// With this many live, the calls of a new run are refused.
    pub runs: usize,
    /// With this much remembered, a result that would add to it is not treated.
    pub stored: usize,
    /// A further connection, or a further request under way, is answered with 503.
    pub connections: usize,
    /// With this much of messages held, one that is not small is refused.
    pub buffered: usize,
    /// A client that keeps us waiting for this long is cut off.
    pub client_timeout: Duration,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        message: 64 << 20,
        depth: MAX_DEPTH,
        runs: 1_000_000,
        stored: 1 << 30,
        connections: 20_000,
        buffered: 1 << 30,
        client_timeout: Duration::from_secs(30),
    };

    /// Once, before any traffic.
    pub fn apply(self) {
        LIMITS.get_or_init(|| self);
    }
}

static LIMITS: OnceLock<Limits> = OnceLock::new();

pub fn limits() -> &'static Limits {
    LIMITS.get().unwrap_or(&Limits::DEFAULT)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Message,
    Depth,
    Runs,
    Stored,
    Connections,
    Buffered,
    ClientTimeout,
}

/// A limit that was met, and has been counted.
#[derive(Clone, Copy, Debug)]
pub struct Past {
    pub limit: Limit,
    what: &'static str,
}

impl Limit {
    pub const ALL: [Self; 7] =
        [Self::Message, Self::Depth, Self::Runs, Self::Stored, Self::Connections, Self::Buffered, Self::ClientTimeout];

    /// As the metrics have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Message => "message",
            Self::Depth => "depth",
            Self::Runs => "runs",
            Self::Stored => "stored",
            Self::Connections => "connections",
            Self::Buffered => "buffered",
            Self::ClientTimeout => "client_timeout",
        }
    }

    /// `what` is the subject of the error, such as "the request".
    pub fn refuses(self, what: &'static str) -> Past {
        METRICS.refused(self.name());
        Past { limit: self, what }
    }
}

impl std::error::Error for Past {}

impl std::fmt::Display for Past {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Limits { message, depth, runs, stored, connections, buffered, client_timeout } = *limits();
        let [message, stored, buffered] = [message, stored, buffered].map(spell_size);
        let (what, time) = (self.what, humantime::format_duration(client_timeout));
        match self.limit {
            Limit::Message => write!(f, "{what} is larger than the message limit of {message} (--max-message)"),
            Limit::Depth => write!(f, "{what}: {}", ParseError::TooDeep(depth)),
            Limit::Runs => write!(f, "{what} is past the limit of {runs} live runs (--max-runs)"),
            Limit::Stored => write!(f, "{what} is past the limit of {stored} that runs may remember (--max-stored)"),
            Limit::Connections => write!(f, "{what} is past the limit of {connections} at a time (--max-connections)"),
            Limit::Buffered => {
                write!(f, "{what} is past the limit of {buffered} of messages held at once (--max-buffered)")
            }
            Limit::ClientTimeout => write!(f, "{what} came too slowly for the limit of {time} (--client-timeout)"),
        }
    }
}

pub fn spell_size(bytes: usize) -> String {
    ByteSize(bytes as u64).to_string().replace(".0 ", " ")
}

/// Reads a message from outside.
pub fn parse(bytes: &[u8]) -> Result<Doc<'_>, ParseError> {
    Doc::within(bytes, limits().depth)
}

/// Counts a message that is turned away for `error`, if that is a limit, and says whether it is.
pub fn is_too_deep(error: &ParseError) -> bool {
    let deep = matches!(error, ParseError::TooDeep(_));
    if deep {
        Limit::Depth.refuses("the message");
    }
    deep
}

static BUFFERED: AtomicUsize = AtomicUsize::new(0);
/// A message up to this size is held whatever else is, so that large ones cannot shut the usual ones out.
const SMALL: usize = 128 << 10;

pub fn buffered_bytes() -> usize {
    BUFFERED.load(Relaxed)
}

/// The room that one message takes, until this is dropped.
#[derive(Default)]
pub struct Room(usize);

impl Room {
    pub fn is_free(bytes: usize) -> bool {
        bytes <= SMALL
    }

    /// For what is held already, and so cannot be refused.
    pub fn taken(bytes: usize) -> Self {
        if Self::is_free(bytes) {
            return Self(0);
        }
        BUFFERED.fetch_add(bytes, Relaxed);
        Self(bytes)
    }

    pub fn resize(&mut self, bytes: usize, what: &'static str) -> Result<(), Past> {
        let bytes = if Self::is_free(bytes) { 0 } else { bytes };
        if bytes != self.0 {
            let fits =
                |all: usize| Some(all - self.0 + bytes).filter(|all| bytes < self.0 || *all <= limits().buffered);
            BUFFERED.fetch_update(Relaxed, Relaxed, fits).map_err(|_| Limit::Buffered.refuses(what))?;
            self.0 = bytes;
        }
        Ok(())
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if self.0 > 0 {
            BUFFERED.fetch_sub(self.0, Relaxed);
        }
    }
}
