//! The switch that stops all experimental treatment. It is kept outside the process, so that a restart does not undo it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Relay;
use crate::engine::Cell;
use crate::record::FaultKind;
use crate::record::fault::PAUSED;
use crate::store::runs::LiveRun;

pub const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Who can hold the switch down. Any one of them is enough.
#[derive(Clone, Copy)]
pub enum Holder {
    File = 1,
    Fleet = 2,
    /// It was pressed here, and could not be kept in either of those.
    Process = 4,
}

pub struct Switch {
    file: PathBuf,
    holders: AtomicU8,
    /// A look at the file, or at the store, that began before the switch was set here must not undo that.
    looking: parking_lot::Mutex<()>,
    pub changing: tokio::sync::Mutex<()>,
}

impl Switch {
    pub fn new(folder: &Path) -> Self {
        let (holders, looking, changing) = Default::default();
        let switch = Self { file: folder.join("paused"), holders, looking, changing };
        switch.look();
        switch
    }

    pub fn look(&self) {
        let _looking = self.looking.lock();
        self.set(Holder::File, self.file.exists());
    }

    pub fn is_held_by(&self, holder: Holder) -> bool {
        self.holders.load(Relaxed) & holder as u8 != 0
    }

    pub fn set(&self, holder: Holder, held: bool) {
        let changed = |holders: u8| if held { holders | holder as u8 } else { holders & !(holder as u8) };
        let before = self.holders.update(Relaxed, Relaxed, changed);
        match (before, changed(before)) {
            (0, 1..) => tracing::warn!("treatment is paused"),
            (1.., 0) => tracing::info!("treatment is resumed"),
            _ => {}
        }
    }
}

impl Relay {
    pub fn is_paused(&self) -> bool {
        self.switch.holders.load(Relaxed) != 0
    }

    /// On an error, this process is paused all the same.
    pub async fn pause(&self) -> Result<()> {
        let switch = &self.switch;
        switch.set(Holder::Process, true);
        let _changing = switch.changing.lock().await;
        match self.store() {
            Some(store) => store.set_paused(&self.editions.alive(), true).await?,
            None => {
                std::fs::write(&switch.file, "").with_context(|| format!("cannot write {}", switch.file.display()))?
            }
        }
        switch.set(Holder::Fleet, self.store().is_some());
        switch.look();
        switch.set(Holder::Process, false);
        Ok(())
    }

    pub async fn resume(&self) -> Result<()> {
        let switch = &self.switch;
        let _changing = switch.changing.lock().await;
        if let Some(store) = self.store() {
            store.set_paused(&self.editions.alive(), false).await?;
        }
        if let Some(error) = std::fs::remove_file(&switch.file).err().filter(|it| it.kind() != ErrorKind::NotFound) {
            return Err(error).with_context(|| format!("cannot remove {}", switch.file.display()));
        }
        [Holder::Fleet, Holder::Process].into_iter().for_each(|holder| switch.set(holder, false));
        switch.look();
        Ok(())
    }

    /// The run was just served by an engine that is `paused`, or not. The trace says so once, since the run is then no
    /// evidence about its cell.
    pub fn note_pause(&self, live: Option<&LiveRun>, paused: bool) {
        let treated = |live: &&LiveRun| paused && live.run.cell != Cell::Holdout;
        if live.filter(treated).is_some_and(|live| !live.paused.swap(true, Relaxed)) {
            self.write_fault(live, FaultKind::Untreated, PAUSED);
        }
    }
}
