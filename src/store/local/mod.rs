//! Run state in the trace folder, for the processes that record there. `docs/servers.md` describes the files.

mod log;
mod runs;
mod seal;

pub use runs::{FOLDER, LocalState, Page};
