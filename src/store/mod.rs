//! Where things are kept: the state of live runs, and traces.

mod expiry;
pub mod find;
mod journal;
pub mod key;
mod line;
pub mod local;
pub mod outcomes_csv;
pub mod postgres;
pub mod read;
pub mod remainders;
mod segment;
pub mod selection;
pub mod shared;
pub mod tls;
mod upkeep;
pub mod valkey;
pub mod write;
