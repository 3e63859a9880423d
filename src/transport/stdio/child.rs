//! A server that is a command of ours to start, and to end with all that it started.

use std::ffi::{OsStr, OsString};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::client::{Admitted, Client, Forward, GRACE};
use super::incoming::Incoming;
use super::lines::{Line, Lines};
use crate::base::large::movable;
use crate::base::limits::Limit;
use crate::record::Status;
use crate::session::Event;
use crate::store::{key, valkey};
use crate::transport::http::admin;
use crate::transport::signals::stop_signal;
use crate::wire::chain::Inner;

/// How long a server has between being told to end and being killed.
const NOTICE: Duration = Duration::from_secs(1);

/// A server does not get our secrets, since it may have a tool that shows its environment to the agent.
pub fn server_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    [key::VARIABLE, valkey::PASSWORD, admin::TOKEN].iter().for_each(|name| _ = command.env_remove(name));
    command
}

/// Relays until either side ends, and returns the exit status to end with.
pub async fn run(client: &Arc<Client>, program: &OsString, arguments: &[OsString]) -> std::io::Result<u8> {
    let mut stop = std::pin::pin!(stop_signal()?);
    let input = Arc::new(Mutex::new(Incoming::new(client.limits())));
    // Only the program is named: its arguments may hold credentials.
    let name = program.to_string_lossy();
    let spoke = Arc::<AtomicBool>::default();
    let mut command = server_command(program);
    let (cause, status) = match Server::start(command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped())) {
        Err(error) => (format!("cannot start the server command `{name}`: {error}"), 2),
        Ok(mut server) => {
            let (to, from) = (server.child.stdin.take(), server.child.stdout.take());
            let mut down = Box::pin(movable(downward(client.clone(), from, spoke.clone())));
            let (mut drained, mut client_left) = (false, true);
            tokio::select! {
                () = &mut stop => {}
                () = movable(upward(client.clone(), input.clone(), to)) => tokio::select! {
                    () = &mut stop => {}
                    ended = client.within(GRACE, &mut down) => drained = ended.is_some(),
                },
                () = &mut down => (drained, client_left) = (true, false),
                _ = server.child.wait() => client_left = false,
            }
            let exit = server.end(if drained { NOTICE } else { Duration::ZERO }).await;
            client.server_ended.cancel();
            if !drained {
                client.within(NOTICE, down).await;
            }
            let status = exit.and_then(|exit| exit.code()).map(|code| code as u8);
            let how = exit.map_or("it closed its output".into(), |exit| exit.to_string());
            let cause = format!("the server command `{name}` ended ({how})");
            if client_left {
                if status.is_some_and(|status| status != 0) {
                    client.fail_all(&cause).await;
                }
                client.finish().await;
                return Ok(status.unwrap_or(0));
            }
            (cause, status.unwrap_or(1))
        }
    };
    tracing::error!("{cause}");
    client.fail_all(&cause).await;
    // A client restarts a server that ends. One that never got an answer is told why, for as long as it asks.
    let explain = async {
        client.flush().await;
        let mut input = input.lock().await;
        while !spoke.load(Ordering::Relaxed)
            && let Some(line) = client.next_line(&mut input).await
        {
            client.admit(line, &|_, _| client.fail_all(&cause).boxed()).await;
            client.fail_all(&cause).await;
        }
    };
    tokio::select! {
        () = stop => {}
        () = explain => {}
    }
    client.finish().await;
    Ok(status)
}

/// Ends when the client closes its end, and closes the server's input with it.
async fn upward(client: Arc<Client>, input: Arc<Mutex<Incoming>>, to: Option<ChildStdin>) {
    let (Some(to), input) = (to.map(Mutex::new), &mut *input.lock().await) else { return };
    let mut server = ServerInput(&to);
    let ask = move |_, request: String| server.write((request + "\n").into()).boxed();
    while let Some(line) = client.next_line(input).await {
        client.admit_in_turn(line, input, &ask, &mut server).await;
    }
}

#[derive(Clone, Copy)]
struct ServerInput<'a>(&'a Mutex<ChildStdin>);

impl ServerInput<'_> {
    /// A server that no longer reads is about to end, which answers the request.
    async fn write(self, line: Vec<u8>) {
        let _ = self.0.lock().await.write_all(&line).await;
    }
}

impl Forward for ServerInput<'_> {
    async fn forward(&mut self, (line, _): Admitted) {
        self.write(line).await;
    }
}

/// Lines keep their order, since what a run remembers of one result decides how the next is treated.
async fn downward(client: Arc<Client>, from: Option<ChildStdout>, spoke: Arc<AtomicBool>) {
    let Some(mut lines) = from.map(|from| Lines::new(from, client.limits())) else { return };
    while let Some(line) = lines.next().await {
        match line {
            Line::Whole(line) if let Some(inner) = Inner::of_line(&line) => {
                client.runtime.session.note_inner(&client.caller, inner);
            }
            Line::Whole(line) => {
                spoke.fetch_or(line.trim_ascii_start().starts_with(b"{"), Ordering::Relaxed);
                // What a dying server left of a line must not run into our error.
                let line = if line.ends_with(b"\n") { line } else { [&line[..], b"\n"].concat() };
                client.pass(line).await;
            }
            Line::Ends(ends) => {
                let cause = client.limits().refuse(Limit::Message, "the answer").cause;
                client.tell(Event::HeldBack(&client.caller, &ends, (Status::ProxyError, &cause))).await;
            }
        }
    }
}

/// A process in a group of its own, so that what it starts (`npx` starts two more) can be ended with it.
pub struct Server {
    pub child: Child,
    #[cfg(unix)]
    group: Option<rustix::process::Pid>,
}

impl Server {
    pub fn start(command: &mut Command) -> std::io::Result<Self> {
        #[cfg(unix)]
        command.process_group(0);
        let child = command.kill_on_drop(true).spawn()?;
        Ok(Self {
            #[cfg(unix)]
            group: child.id().and_then(|id| rustix::process::Pid::from_raw(id as i32)),
            child,
        })
    }

    /// Lets what the process started live on.
    pub fn release(&mut self) {
        #[cfg(unix)]
        self.group.take();
    }

    /// Waits up to `patience`, and then ends the group. Returns the status if the process ended by itself.
    pub async fn end(&mut self, patience: Duration) -> Option<std::process::ExitStatus> {
        let exit = timeout(patience, self.child.wait()).await.ok().and_then(Result::ok);
        #[cfg(unix)]
        if let Some(group) = self.group.take() {
            use rustix::process::{Signal, kill_process_group};
            if kill_process_group(group, Signal::TERM).is_ok() {
                let _ = timeout(NOTICE, self.child.wait()).await;
                let _ = kill_process_group(group, Signal::KILL);
            }
        }
        let _ = self.child.kill().await;
        exit
    }
}

#[cfg(unix)]
impl Drop for Server {
    fn drop(&mut self) {
        self.group.map(|group| rustix::process::kill_process_group(group, rustix::process::Signal::KILL));
    }
}
