//! Where things are kept: the state of live runs, and traces.

mod expiry;
pub mod find;
mod journal;
pub mod key;
pub mod memory;
pub mod postgres;
pub mod read;
pub mod remainders;
pub mod runs;
mod segment;
pub mod selection;
pub mod sheet;
pub mod tls;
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

/// No later than the year 9999, which can still be written as a date.
fn time(at: Micros) -> std::time::SystemTime {
    std::time::UNIX_EPOCH + std::time::Duration::from_micros(at.min(253_402_300_799_000_000))
}

/// Unguessable, in lower-case hexadecimal.
pub fn random_hex(digits: usize) -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the operating system has randomness");
    blake3::Hash::from_bytes(bytes).to_hex()[..digits].to_owned()
}
