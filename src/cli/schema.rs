//! `tooltap schema`

use super::output::print;
pub fn run() -> anyhow::Result<u8> {
    print(&crate::policy::Policy::schema()).map(|()| 0)
}
