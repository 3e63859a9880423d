//! Servers and an agent of our own: to show the proxy at work with nothing else installed, and to probe a host.

pub mod agent;
mod documents;
pub mod probe;
pub mod server;

/// The study's five arms, over the demo server.
pub const POLICY: &str = include_str!("../../policies/five-arms.toml");
