//! Finds and opens trace files, while a proxy may be compressing or expiring them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::journal::gap_line;
use super::local;
use super::segment::{Form, Segment};

/// The trace files among `traces`, each once and in one form.
pub fn files(traces: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
    let mut found = BTreeSet::new();
    for trace in traces {
        // A listing may miss a file that changes its name meanwhile, but the next one then has it.
        let mut paths = BTreeSet::new();
        (0..2)
            .try_for_each(|_| list(trace, &mut paths))
            .with_context(|| format!("cannot read the trace {}", trace.display()))?;
        if paths.is_empty() {
            bail!("{} holds no .jsonl or .jsonl.gz file", trace.display());
        }
        found.extend(paths.into_iter().map(canonical));
    }
    let later_forms = |path: &PathBuf| forms(Segment::at(path)).skip(1).map(|segment| segment.path());
    let copies: Vec<_> = found.iter().flat_map(later_forms).collect();
    copies.iter().for_each(|copy| _ = found.remove(copy));
    Ok(found)
}

fn list(trace: &Path, paths: &mut BTreeSet<PathBuf>) -> Result<(), walkdir::Error> {
    // Run state may be another user's, who alone can list it.
    for entry in
        walkdir::WalkDir::new(trace).follow_links(true).into_iter().filter_entry(|it| it.file_name() != local::FOLDER)
    {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let is_trace = name.ends_with(".jsonl")
            || name.ends_with(".jsonl.gz")
            || Segment::at(entry.path()).is_some_and(|segment| segment.form == Form::Gap);
        if !entry.file_type().is_dir() && (entry.depth() == 0 || is_trace) {
            paths.insert(entry.into_path());
        }
    }
    Ok(())
}

/// A pipe has no canonical path, and of a file that has just gone only the folder has.
fn canonical(path: PathBuf) -> PathBuf {
    let by_folder = || Some(path.parent()?.canonicalize().ok()?.join(Segment::at(&path).and(path.file_name())?));
    path.canonicalize().ok().or_else(by_folder).unwrap_or(path)
}

fn forms(first: Option<Segment>) -> impl Iterator<Item = Segment> + use<> {
    std::iter::successors(first, |segment| Some(segment.with(segment.form.next()?)))
}

/// The lines of a file, in whatever form it has by now. `wrap` passes on the bytes as they are stored.
pub fn open<R: Read + 'static>(path: &Path, wrap: impl FnOnce(File) -> R) -> io::Result<Box<dyn Read>> {
    let unpack = |path: &Path, file| -> Box<dyn Read> {
        match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
            true => Box::new(flate2::read::MultiGzDecoder::new(wrap(file))),
            false => Box::new(wrap(file)),
        }
    };
    let segment = Segment::at(path);
    if let Some(gap) = segment.as_ref().filter(|segment| segment.form == Form::Gap) {
        return Ok(Box::new(io::Cursor::new(gap_line(gap))));
    }
    for later in forms(segment).map(|segment| segment.path()) {
        match File::open(&later) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            file => return Ok(unpack(&later, file?)),
        }
    }
    Ok(unpack(path, File::open(path)?))
}
