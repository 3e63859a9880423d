//! Where things are kept: the state of live runs, and traces.

mod expiry;
pub mod find;
mod journal;
pub mod key;
pub mod memory;
pub mod read;
pub mod remainders;
pub mod runs;
mod segment;
pub mod sheet;
mod upkeep;
pub mod valkey;
pub mod write;

use crate::record::Micros;

pub fn now() -> Micros {
    std::time::UNIX_EPOCH.elapsed().map_or(0, micros)
}

pub fn micros(time: std::time::Duration) -> Micros {
    time.as_micros().try_into().unwrap_or(Micros::MAX)
}

/// Unguessable, in lower-case hexadecimal.
pub fn random_hex(digits: usize) -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the operating system has randomness");
    blake3::Hash::from_bytes(bytes).to_hex()[..digits].to_owned()
}
