//! The switch that stops all experimental treatment. It is kept outside the process, so that a restart does not undo it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::session::Runs;
use crate::store::valkey::Valkey;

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
    runs: Arc<Runs>,
    /// A look at the file, or at the store, that began before the switch was set here must not undo that.
    looking: parking_lot::Mutex<()>,
    pub changing: tokio::sync::Mutex<()>,
}

impl Switch {
    pub fn new(folder: &Path, runs: Arc<Runs>) -> Self {
        let (looking, changing) = Default::default();
        let switch = Self { file: folder.join("paused"), runs, looking, changing };
        switch.look();
        switch
    }

    pub fn look(&self) {
        let _looking = self.looking.lock();
        self.set(Holder::File, self.file.exists());
    }

    pub fn is_held_by(&self, holder: Holder) -> bool {
        self.runs.pauses.load(Relaxed) & holder as u8 != 0
    }

    pub fn set(&self, holder: Holder, held: bool) {
        let changed = |holders: u8| if held { holders | holder as u8 } else { holders & !(holder as u8) };
        let before = self.runs.pauses.update(Relaxed, Relaxed, changed);
        match (before, changed(before)) {
            (0, 1..) => tracing::warn!("treatment is paused"),
            (1.., 0) => tracing::info!("treatment is resumed"),
            _ => {}
        }
    }

    /// On an error, this process is paused all the same.
    pub async fn pause(&self, store: Option<&Valkey>) -> Result<()> {
        self.set(Holder::Process, true);
        let _changing = self.changing.lock().await;
        match store {
            Some(store) => store.set_paused(&self.runs.policies.alive(), true).await?,
            None => std::fs::write(&self.file, "").with_context(|| format!("cannot write {}", self.file.display()))?,
        }
        self.set(Holder::Fleet, store.is_some());
        self.look();
        self.set(Holder::Process, false);
        Ok(())
    }

    pub async fn resume(&self, store: Option<&Valkey>) -> Result<()> {
        let _changing = self.changing.lock().await;
        if let Some(store) = store {
            store.set_paused(&self.runs.policies.alive(), false).await?;
        }
        if let Some(error) = std::fs::remove_file(&self.file).err().filter(|it| it.kind() != ErrorKind::NotFound) {
            return Err(error).with_context(|| format!("cannot remove {}", self.file.display()));
        }
        [Holder::Fleet, Holder::Process].into_iter().for_each(|holder| self.set(holder, false));
        self.look();
        Ok(())
    }
}
