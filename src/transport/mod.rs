//! The only place where traffic moves: over stdio or HTTP, through the [`relay`] that both share.

pub mod http;
pub mod limits;
pub mod metrics;
mod mirror;
pub mod relay;
pub mod signals;
pub mod stdio;
