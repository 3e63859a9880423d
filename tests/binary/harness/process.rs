//! A process of the test's own, which does not outlive it.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};

pub use rustix::process::Signal;

use super::{PATIENCE, until};

/// Lines with their ends, read as they come so that their writer never blocks.
pub struct Lines(Receiver<String>);

impl Lines {
    pub fn read<R: Read>(open: impl FnOnce() -> R + Send + 'static) -> Self {
        let (sender, receiver) = channel();
        std::thread::spawn(move || {
            let (mut reader, mut line) = (BufReader::new(open()), String::new());
            while reader.read_line(&mut line).unwrap() > 0 && sender.send(std::mem::take(&mut line)).is_ok() {}
        });
        Self(receiver)
    }

    /// Without its `\n`.
    #[track_caller]
    pub fn line(&self) -> String {
        self.0.recv_timeout(PATIENCE).expect("a line").strip_suffix('\n').expect("a line end").into()
    }

    /// Returns once every process that could write has gone.
    #[track_caller]
    pub fn rest(&self) -> String {
        let mut text = String::new();
        loop {
            match self.0.recv_timeout(PATIENCE) {
                Ok(line) => text += &line,
                Err(RecvTimeoutError::Disconnected) => return text,
                Err(RecvTimeoutError::Timeout) => panic!("some process still holds the stream, after {text:?}"),
            }
        }
    }
}

pub struct Process {
    child: Child,
    pub stdout: Lines,
    pub stderr: Lines,
}

/// The streams hold what the test had not yet read.
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        Self { child, stdout: Lines::read(|| stdout), stderr: Lines::read(|| stderr) }
    }

    pub fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_child(&self.child)
    }

    pub fn say(&self, line: &str) {
        self.child.stdin.as_ref().unwrap().write_all([line, "\n"].concat().as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn ask(&self, line: &str) -> String {
        self.say(line);
        self.stdout.line()
    }

    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    #[track_caller]
    pub fn wait(mut self) -> Ended {
        let code = until(|| self.child.try_wait().unwrap()).code();
        Ended { code, stdout: self.stdout.rest(), stderr: self.stderr.rest() }
    }

    #[track_caller]
    pub fn finish(mut self) -> Ended {
        self.close_input();
        self.wait()
    }

    pub fn send(&self, signal: Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    #[track_caller]
    pub fn signal(self, signal: Signal) -> Ended {
        self.send(signal);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
