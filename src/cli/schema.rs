//! `tooltap schema`

pub fn run() -> anyhow::Result<u8> {
    super::print(&crate::policy::Policy::schema()).map(|()| 0)
}
