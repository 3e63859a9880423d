//! `tooltap schema`

use super::output::print;
pub fn run() -> anyhow::Result<u8> {
    print(&super::common::vocabulary().schema()).map(|()| 0)
}
