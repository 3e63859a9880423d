//! A spool as a whole: which database it is for, and whether records are stranded in it.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::database::Database;
use crate::store::journal::Journal;
use crate::store::segment::{Form, Segment};

/// Any process ships any file of its spool, so all that use one must record to one database.
pub(super) fn dedicate(journal: &Journal, database: &Database) -> Result<()> {
    let (path, ours) = (journal.folder.join("database"), database.to_string());
    match std::fs::read_to_string(&path) {
        Ok(theirs) if theirs == ours => return Ok(()),
        Ok(theirs)
            if !theirs.is_empty()
                && Segment::unshipped(&journal.folder)?.iter().any(|it| it.writer() != journal.writer) =>
        {
            bail!(
                "the spool has files for {theirs}. Name another with --spool or, if that is the same database, delete {}",
                path.display()
            )
        }
        _ => {}
    }
    // Another process that starts just now must not read half of it.
    let draft = path.with_extension(&journal.writer);
    let written = std::fs::write(&draft, ours).and_then(|()| std::fs::rename(&draft, &path));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Whether the spool holds records that no process is writing or shipping.
pub fn has_backlog(spool: &Path) -> bool {
    let waits = |it: &Segment| {
        let file = it.claim().ok().flatten();
        file.is_some_and(|file| it.form == Form::Gap || file.metadata().is_ok_and(|about| about.len() > 0))
    };
    Segment::unshipped(spool).is_ok_and(|files| files.iter().any(waits))
}
