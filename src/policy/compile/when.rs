//! The conditions under which guidance fires and a rule applies.

use super::tasks;
use crate::policy::checker::Checker;
use crate::policy::file::{self, File};
use crate::policy::pick::Pick;
use crate::policy::places::At;
use crate::policy::when::When;

pub fn when(check: &mut Checker, at: &At, written: Option<&file::When>, file: &File) -> When {
    let Some(when) = written else { return When::default() };
    let path = when.path.as_ref().and_then(|path| check.path(&at.key("path"), path)).map(Pick::Path);
    let pattern = check.pattern_in(at, &when.pattern).map(Pick::Pattern);
    let is_error = when.error == Some(true) || when.failures.is_some();
    let is_success = when.error == Some(false) || when.empty == Some(true);
    if is_error && is_success {
        let help = "`failures` and `error = true` are for tool errors; `empty = true` is for calls that succeed";
        check.error(at, "no result can meet all these conditions", help);
    }
    if when.empty == Some(true) && when.rows_over.is_some() {
        check.error(at, "no result can meet all these conditions", "keep one of `empty` and `rows_over`");
    }
    When {
        error: (is_error || is_success).then_some(is_error),
        picks: path.into_iter().chain(pattern).collect(),
        empty: when.empty,
        rows_over: when.rows_over,
        failures: check.at_least(&at.key("failures"), when.failures, 1),
        after: when.after.as_ref().and_then(|test| tasks::matcher(check, &at.key("after"), test, file)),
        unless: when.unless.as_ref().and_then(|test| tasks::matcher(check, &at.key("unless"), test, file)),
        times: None,
    }
}
