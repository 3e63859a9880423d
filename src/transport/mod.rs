//! Bytes on sockets and pipes. It knows nothing of experiments.

pub mod http;
pub mod signals;
pub mod source;
pub mod stdio;
