//! Our standard streams. tokio hands each read and write of them to another thread, which would be most of what a call
//! costs, so a pipe or a socket is polled instead.

use tokio::io::{AsyncRead, AsyncWrite};

#[cfg(unix)]
use super::polled;

pub type Input = Box<dyn AsyncRead + Send + Unpin>;
pub type Output = Box<dyn AsyncWrite + Send + Unpin>;

pub fn input() -> Input {
    #[cfg(unix)]
    if let Some(input) = polled::input() {
        return input;
    }
    Box::new(tokio::io::stdin())
}

pub fn output() -> Output {
    #[cfg(unix)]
    if let Some(output) = polled::output() {
        return output;
    }
    Box::new(tokio::io::stdout())
}

/// Leaves the streams as they were found, for whoever else has them.
pub fn release() {
    #[cfg(unix)]
    polled::release();
}
