//! Looks after a trace folder, away from the traffic: compresses finished files, and expires old ones.
//!
//! Any step may be cut short. A file's next form gets its name only once it is whole, and readers take one form of each.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use tokio_util::sync::CancellationToken;

use super::expiry::{self, Marks};
use super::journal::Journal;
use super::segment::{self, Form, Segment};

/// How soon a closed file is taken up, and marks are tried again.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub async fn run(journal: Arc<Journal>, keep: Option<Duration>, closing: CancellationToken) {
    let period = keep.map(expiry::period);
    let (mut swept, mut complaint) = (None::<Instant>, None);
    loop {
        let is_last = closing.is_cancelled();
        journal.mark();
        let is_due = period.is_some_and(|period| swept.is_none_or(|swept| swept.elapsed() >= period));
        if is_due {
            // Files expire whole, so a quiet proxy's must be closed before it is full.
            if swept.is_some() {
                journal.rotate();
            }
            swept = Some(Instant::now());
        }
        if journal.rotated.swap(false, Relaxed) || is_due {
            let trouble = sweep(&journal, keep).err().map(|error| error.to_string());
            if let Some(trouble) = trouble.as_ref().filter(|_| trouble != complaint) {
                tracing::warn!("cannot compress or expire the trace in {}: {trouble}", journal.folder.display());
            }
            complaint = trouble;
        }
        if is_last {
            return;
        }
        let _ = tokio::time::timeout(period.unwrap_or(LOOK_EVERY).min(LOOK_EVERY), closing.cancelled()).await;
    }
}

/// Goes on past a file that it cannot deal with, and returns the first such error.
fn sweep(journal: &Journal, keep: Option<Duration>) -> io::Result<()> {
    let horizon = keep.and_then(|keep| SystemTime::now().checked_sub(keep));
    let (mut outcome, mut plain, mut marks, mut oldest) = (Ok(()), Vec::new(), Vec::new(), SystemTime::now());
    let mut note = |segment: &Segment, done: io::Result<()>| {
        if let (Ok(()), Err(error)) = (&outcome, done) {
            outcome = Err(io::Error::other(format!("{}: {error}", segment.name())));
        }
    };
    // Expiry comes first, since it makes the room that compression needs.
    for segment in Segment::list(&journal.folder)? {
        let Ok((changed, size)) = segment.path().metadata().and_then(|it| Ok((it.modified()?, it.len()))) else {
            oldest = oldest.min(segment.began);
            continue;
        };
        let is_old = horizon.is_some_and(|horizon| changed < horizon);
        match segment.form {
            Form::Plain | Form::Compressed => {
                if size > 0 {
                    oldest = oldest.min(segment.began);
                }
                if is_old {
                    note(&segment, expire(journal, &segment));
                } else if segment.form == Form::Plain {
                    plain.push(segment);
                }
            }
            Form::Expired | Form::Gap if is_old => marks.push((segment, changed)),
            Form::Expired | Form::Gap | Form::Spooled => {}
        }
    }
    // Marks are needed for as long as any file from their time is left.
    for (segment, _) in marks.iter().filter(|(_, changed)| *changed < oldest) {
        note(segment, segment.claim().and_then(|file| file.map_or(Ok(()), |_file| segment::remove(&segment.path()))));
    }
    plain.iter().for_each(|segment| note(segment, compress(segment)));
    outcome
}

fn compress(segment: &Segment) -> io::Result<()> {
    let Some(file) = segment.claim()? else { return Ok(()) };
    // Its age is that of its last record, in any form.
    publish(&segment.with(Form::Compressed), BufReader::with_capacity(1 << 16, &file), file.metadata()?.modified()?)?;
    segment::remove(&segment.path())
}

fn expire(journal: &Journal, segment: &Segment) -> io::Result<()> {
    let Some(file) = segment.claim()? else { return Ok(()) };
    let text: Box<dyn Read> =
        if segment.form == Form::Compressed { Box::new(MultiGzDecoder::new(&file)) } else { Box::new(&file) };
    let mut marks = Marks::default();
    // A damaged file must expire too.
    BufReader::with_capacity(1 << 16, text).split(b'\n').map_while(Result::ok).for_each(|line| marks.note(&line));
    let lines: Vec<_> = marks.records().flat_map(|mark| journal.line(&mark)).collect();
    let leave_marks = || publish(&segment.with(Form::Expired), &lines[..], SystemTime::now());
    let remove = || {
        let paths = [segment.draft(), segment.with(Form::Compressed).path(), segment.with(Form::Plain).path()];
        paths.iter().try_for_each(|path| segment::remove(path))
    };
    match leave_marks() {
        // On a full disk, the room for the marks has to come from the records.
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            remove()?;
            drop(file);
            // If that made none, they go the way of any record: their runs are marked when there is room.
            leave_marks().inspect_err(|_| marks.records().for_each(|mark| journal.write(&mark)))
        }
        left => left.and_then(|()| remove()),
    }
}

/// Makes `segment` of `text`, compressed, and sees it onto the disk, so that what it replaces can go.
fn publish(segment: &Segment, mut text: impl BufRead, changed: SystemTime) -> io::Result<()> {
    let draft = segment.draft();
    let mut write = || {
        let file = segment::private().write(true).create(true).truncate(true).open(&draft)?;
        // This shares the processor with the traffic.
        let mut packed = GzEncoder::new(file, Compression::fast());
        io::copy(&mut text, &mut packed)?;
        let file = packed.finish()?;
        file.set_modified(changed)?;
        file.sync_all()?;
        std::fs::rename(&draft, segment.path())
    };
    write().inspect_err(|_| drop(segment::remove(&draft)))?;
    // Not every file system can do this for a folder.
    let _ = draft.parent().map(|folder| File::open(folder).and_then(|folder| folder.sync_all()));
    Ok(())
}
