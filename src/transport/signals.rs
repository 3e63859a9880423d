//! Signals. Each is caught from the call on, not from the first poll.

use std::io::Result;

use futures_util::stream::{self, BoxStream, StreamExt};

pub type Signals = BoxStream<'static, ()>;

#[cfg(unix)]
fn caught(kind: tokio::signal::unix::SignalKind) -> Result<Signals> {
    let mut signal = tokio::signal::unix::signal(kind)?;
    Ok(stream::poll_fn(move |context| signal.poll_recv(context)).boxed())
}

/// SIGTERM and SIGINT.
pub fn stops() -> Result<Signals> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::SignalKind;
        Ok(stream::select(caught(SignalKind::terminate())?, caught(SignalKind::interrupt())?).boxed())
    }
    #[cfg(not(unix))]
    Ok(stream::repeat(()).then(|()| async { drop(tokio::signal::ctrl_c().await) }).boxed())
}

pub fn hang_ups() -> Result<Signals> {
    #[cfg(unix)]
    return caught(tokio::signal::unix::SignalKind::hangup());
    #[cfg(not(unix))]
    Ok(stream::pending().boxed())
}

/// For a process that belongs to a client or a terminal, and so also ends when that hangs up.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut any = stream::select(stops()?, hang_ups()?);
    Ok(async move { any.next().await.unwrap_or_default() })
}
