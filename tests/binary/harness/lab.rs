//! One test's folder: its policy, and the trace that its proxies leave.

use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;

use super::*;

/// `[experiment]` comes last, so that a test can append keys to it, and then further tables.
pub const POLICY: &str = r#"version = 1
[values.cursor]
tool = "search"
path = "$.next"
from = "server"
[guidance.more]
tool = "search"
call = "search"
reason = "more_results"
text = "Go on."
[rules.footer]
tool = "search"
strip = { pattern = '\n\nTip: .*' }
[arms.guided]
rules = ["footer"]
guidance = ["more"]
disclaimer = false
[experiment]
name = "trial"
"#;

#[derive(Clone)]
pub struct Lab {
    folder: Rc<tempfile::TempDir>,
}

/// Runs `test` with no policy, and again with treatments that fire on [`RESULT`].
pub fn plain_and_treated(test: impl Fn(&Lab)) {
    println!("with no policy");
    test(&Lab::plain());
    println!("with treatments");
    test(&Lab::treated(""));
}

impl Lab {
    pub fn plain() -> Self {
        Self { folder: Rc::new(tempfile::tempdir().unwrap()) }
    }

    pub fn with_policy(policy: &str) -> Self {
        let lab = Self::plain();
        lab.write("policy.toml", policy);
        lab
    }

    /// A policy of version 2.
    pub fn with(policy: &str) -> Self {
        Self::with_policy(&format!("version = 2\n{policy}"))
    }

    pub fn treated(more: &str) -> Self {
        Self::with_policy(&[POLICY, more].concat())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn has_policy(&self) -> bool {
        self.path("policy.toml").exists()
    }

    /// What the client is to get when the server sends `text`.
    pub fn expected(&self, text: &str) -> String {
        if self.has_policy() { guided(text) } else { text.into() }
    }

    /// The program, in this folder, which is also its home. `line` is split at spaces. `TOOLTAP` names another build to test.
    pub fn tooltap(&self, line: &str) -> Command {
        let program = std::env::var_os("TOOLTAP").unwrap_or(env!("CARGO_BIN_EXE_tooltap").into());
        let (mut command, home) = (Command::new(program), self.folder.path());
        command.args(line.split_whitespace()).current_dir(home).env("HOME", home);
        command.env_remove("XDG_DATA_HOME").env_remove("TOOLTAP_TRACE_KEY").env_remove("TOOLTAP_ADMIN_TOKEN");
        command
    }

    /// `stdio` or `serve`, with this folder's policy and trace.
    pub fn proxy(&self, verb: &str, flags: &str) -> Command {
        let policy = if self.has_policy() { "--policy policy.toml" } else { "" };
        self.tooltap(&format!("{verb} --trace trace {policy} {flags}"))
    }

    pub fn run(&self, line: &str) -> Ended {
        Process::start(&mut self.tooltap(line)).finish()
    }

    /// The cells of `score --format json`.
    pub fn score(&self, flags: &str) -> Vec<Value> {
        let ended = self.run(&format!("score --format json {flags}"));
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        parse(&ended.stdout)["cells"].as_array().unwrap().clone()
    }

    /// The runs as `score` sees them, each as these fields, and its warnings.
    pub fn scored_runs(&self, fields: &str) -> (Vec<String>, String) {
        let policy = if self.has_policy() { "--policy policy.toml" } else { "" };
        let ended = self.run(&format!("score --final --by run --format json {policy} trace"));
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        (parse(&ended.stdout).as_array().unwrap().iter().map(|run| row(run, fields)).collect(), ended.stderr)
    }

    pub fn trace_files(&self) -> Vec<PathBuf> {
        let paths = std::fs::read_dir(self.path("trace")).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|it| it == "jsonl")).collect()
    }

    pub fn trace(&self) -> String {
        self.trace_files().iter().map(|path| std::fs::read_to_string(path).unwrap()).collect()
    }

    pub fn records(&self, kind: &str) -> Vec<Value> {
        let trace = self.trace();
        let whole = trace.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(parse).filter(|record| record["kind"] == kind).collect()
    }

    /// Each record of a kind as these fields, with spaces between.
    pub fn table(&self, kind: &str, fields: &str) -> Vec<String> {
        self.records(kind).iter().map(|record| row(record, fields)).collect()
    }

    pub fn statuses(&self) -> Vec<String> {
        self.table("call", "status")
    }

    /// For a call that ends with nothing sent to its client.
    pub fn await_statuses(&self) -> Vec<String> {
        until(|| Some(self.statuses()).filter(|statuses| !statuses.is_empty()))
    }

    /// The trace holds just these calls, and no fault. Stop the proxy first, which records any that are still open.
    #[track_caller]
    pub fn assert_recorded(&self, statuses: &[&str]) {
        assert_eq!(self.statuses(), statuses, "{}", self.trace());
        assert_eq!(self.table("fault", "fault"), [""; 0]);
    }
}

/// `a/b` names a nested field, and one that is missing reads `-`.
pub fn row(record: &Value, fields: &str) -> String {
    let cell = |field| match record.pointer(&format!("/{field}")) {
        None | Some(Value::Null) => "-".into(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    };
    fields.split(' ').map(cell).collect::<Vec<_>>().join(" ")
}
