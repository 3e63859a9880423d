//! How a policy points at tools, and at parts of their results.

use regex::Regex;

use crate::wire::path::Path;

/// A tool's name, in which `*` and `?` are wildcards.
pub type Glob = wildmatch::WildMatch;

#[derive(Debug)]
pub enum Pick {
    Path(Path),
    Pattern(Regex),
}
