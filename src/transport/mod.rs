//! The only place where traffic moves: over stdio or HTTP, through the [`relay`] that both share.

pub mod http;
mod mirror;
pub mod relay;
pub mod stdio;

/// The largest message that is held in order to treat it. A larger one is refused.
pub const MAX_MESSAGE: usize = 64 << 20;

fn too_large(what: &str) -> String {
    format!("{what} is larger than the message limit of {} MiB", MAX_MESSAGE >> 20)
}

/// Resolves when the process is asked to stop. Signals are caught from this call on, not from the first poll.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut hang_up = signal(SignalKind::hangup())?;
        Ok(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                _ = hang_up.recv() => {}
            }
        })
    }
    #[cfg(not(unix))]
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
