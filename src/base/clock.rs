//! Time, in microseconds since the Unix epoch.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, micros)
}

pub fn micros(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}

/// No later than the year 9999, which can still be written as a date.
pub fn time(at: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(at.min(253_402_300_799_000_000))
}
