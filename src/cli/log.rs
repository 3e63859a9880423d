//! What a command says on standard error.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static AS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// One object a line
    Json,
}

pub fn start(format: Format) {
    // A log that cannot be written, as on a full disk, must not end the process.
    let logs = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match format {
        Format::Text => logs.init(),
        Format::Json => {
            AS_JSON.store(true, Relaxed);
            logs.json().flatten_event(true).init();
        }
    }
}

/// Writes a line. It may quote a file, so it is made safe for a terminal.
pub fn note(text: &str) {
    let text = text.lines().map(crate::report::printable).collect::<Vec<_>>().join("\n");
    match text.trim_start().split_once(": ") {
        _ if !AS_JSON.load(Relaxed) => drop(writeln!(std::io::stderr(), "{text}")),
        Some(("error", cause)) => tracing::error!("{cause}"),
        Some(("warning", cause)) => tracing::warn!("{cause}"),
        _ => tracing::info!("{}", text.strip_prefix("tooltap: ").unwrap_or(&text)),
    }
}
