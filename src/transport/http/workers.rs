//! One thread for each core, each with a runtime of its own. A call then stays on one thread from its request to its
//! answer; waking a second one would cost as much as all the rest.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::runtime::{Builder, Handle};

static WORKERS: OnceLock<Vec<Handle>> = OnceLock::new();

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}

pub fn count() -> usize {
    static COUNT: OnceLock<usize> = OnceLock::new();
    *COUNT.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// From 1, or 0 on any other thread.
pub fn current() -> usize {
    NUMBER.get()
}

/// They last as long as the process.
pub fn start() -> std::io::Result<()> {
    let start = |number| {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new().name(format!("worker-{number}")).spawn(move || {
            NUMBER.set(number);
            runtime.block_on(std::future::pending::<()>());
        })?;
        Ok(handle)
    };
    let workers = (1..=count()).map(start).collect::<std::io::Result<_>>()?;
    WORKERS.get_or_init(|| workers);
    Ok(())
}

/// Each worker in turn or, if none was started, the caller's own runtime.
pub fn next() -> Handle {
    static TURN: AtomicUsize = AtomicUsize::new(0);
    WORKERS.get().map_or_else(Handle::current, |all| all[TURN.fetch_add(1, Relaxed) % all.len()].clone())
}
