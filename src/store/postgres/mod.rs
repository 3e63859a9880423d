//! A trace in PostgreSQL.

mod add;
mod database;
mod expire;
mod read;
mod row;
mod schema;
mod ship;
pub mod spool;
mod trust;

pub use add::add;
pub use database::Database;
pub use read::lines;
pub(super) use ship::run as ship;
