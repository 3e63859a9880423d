//! Run state that replicas share, in Valkey or Redis. `docs/fleet.md` lists the keys.

mod connection;
mod fleet;
mod runs;

pub use connection::{Failure, PASSWORD};
pub use runs::{Appends, Suspended, Valkey};
