//! `tooltap stdio`: a client on our standard streams, and a server that is a command or a URL.

pub mod bridge;
pub mod child;
mod client;
pub mod front;
mod incoming;
mod lines;
mod outgoing;
#[cfg(unix)]
mod polled;
pub mod processes;
mod resumption;
mod streams;

pub use client::Client;
