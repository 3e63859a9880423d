//! The trace's records: the one meeting place of the proxy, which writes them, and `score`, which reads them.
//!
//! Only what `docs/trace.md` calls required is required here, so that any harness can write a trace.

pub mod fault;
mod long_text;
mod order;
mod records;
pub mod redact;
mod secrets;
pub mod state;

pub use fault::FaultKind;
pub use long_text::LongText;
pub use order::order_each_writer;
pub use records::*;

pub use crate::wire::model::{OVERFLOW, REFUSAL, UNANSWERED};
