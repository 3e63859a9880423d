//! Traffic that goes on by itself, and the operator's side of a proxy.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::JoinHandle;

use super::*;

/// An HTTP/1.1 connection that the test writes by hand.
pub struct Raw(pub BufReader<TcpStream>);

impl Raw {
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        Self::over(TcpStream::connect(address)?)
    }

    fn over(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn send(&mut self, text: &str) -> io::Result<()> {
        self.0.get_mut().write_all(text.as_bytes())
    }

    /// The head of a post for `run`, whose body is framed as this header says.
    pub fn head(run: &str, framing: &str) -> String {
        format!(
            "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ntooltap-run: {run}\r\n{framing}\r\n\r\n"
        )
    }

    /// The head and the body of the next message, which has a length.
    pub fn read(&mut self) -> io::Result<(String, String)> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        self.0.read_exact(&mut body)?;
        Ok((head, String::from_utf8(body).unwrap()))
    }

    pub fn post(&mut self, run: &str, body: &str) -> io::Result<(String, String)> {
        self.send(&(Self::head(run, &format!("content-length: {}", body.len())) + body))?;
        self.read()
    }
}

/// An upstream that gives [`RESULT`] for every request, for as long as the tests run. Returns its URL.
pub fn answering() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let serve = |stream| -> io::Result<()> {
        let mut raw = Raw::over(stream)?;
        loop {
            let body = answer(&parse(&raw.read()?.1)["id"]);
            raw.send(&format!(
                "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            ))?;
        }
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|it| drop(std::thread::spawn(move || serve(it))))
    });
    url
}

/// A call that got its whole answer.
pub struct Answer {
    pub run: String,
    /// Its argument `q`, which no other call has.
    pub mark: String,
    pub text: String,
}

/// Clients that call as fast as they can, each until it is stopped or its connection ends.
pub struct Load {
    clients: Vec<JoinHandle<(Vec<Answer>, io::Result<()>)>>,
    stopped: Arc<AtomicBool>,
    answered: Arc<AtomicUsize>,
}

impl Load {
    const CLIENTS: usize = 4;
    const MOST_CALLS: usize = 50_000;

    /// Each client calls for a run that lasts and, in between, for runs of a few calls.
    pub fn start(address: SocketAddr, name: &str) -> Self {
        let (stopped, answered) = <(Arc<AtomicBool>, Arc<AtomicUsize>)>::default();
        let client = |number| {
            let (stopped, answered, name) = (stopped.clone(), answered.clone(), format!("{name}-{number}"));
            let (mut raw, mut answers) = (Raw::connect(address).unwrap(), Vec::new());
            std::thread::spawn(move || {
                for count in (0..Self::MOST_CALLS).take_while(|_| !stopped.load(Relaxed)) {
                    let (run, mark) =
                        (format!("{name}-{}", if count % 2 == 0 { 0 } else { count / 8 }), format!("{name}/{count}"));
                    let (head, text) = match raw.post(&run, &call(count).replace("launch", &mark)) {
                        Ok(answer) => answer,
                        Err(error) => return (answers, Err(error)),
                    };
                    assert_eq!(parse(&text)["result"]["structuredContent"]["next"], "c2", "{text}");
                    answers.push(Answer { run, mark, text });
                    answered.fetch_add(1, Relaxed);
                    if head.contains("connection: close") {
                        break;
                    }
                }
                (answers, Ok(()))
            })
        };
        Self { clients: (0..Self::CLIENTS).map(client).collect(), stopped, answered }
    }

    #[track_caller]
    pub fn await_more(&self, calls: usize) {
        let wanted = self.answered.load(Relaxed) + calls;
        until(|| (self.answered.load(Relaxed) >= wanted).then_some(()));
    }

    /// The answers, and how many clients lost their connection.
    pub fn stop(self) -> (Vec<Answer>, usize) {
        self.stopped.store(true, Relaxed);
        let (answers, ends): (Vec<_>, Vec<_>) = self.clients.into_iter().map(|client| client.join().unwrap()).unzip();
        (answers.into_iter().flatten().collect(), ends.iter().filter(|end| end.is_err()).count())
    }
}

/// The admin listener of a proxy.
pub struct Admin(pub Client);

impl Admin {
    /// Starts `tooltap serve` with one.
    pub fn start(command: &mut std::process::Command) -> (Process, Client, Self) {
        let process = Process::start(command.args(["--admin-listen", "0"]));
        let admin = Self(await_address(&process, "admin listener is at"));
        let client = await_address(&process, "listening on");
        (process, client, admin)
    }

    /// The same, with the test as the upstream.
    pub fn serve(lab: &Lab, flags: &str) -> (Serve, Self) {
        let upstream = Upstream::start();
        let (process, client, admin) =
            Self::start(&mut serve_command(lab, &format!("--upstream {} {flags}", upstream.url)));
        (Serve { client, upstream, process }, admin)
    }

    /// The status and the text. `line` is the method and the path.
    pub fn ask(&self, line: &str, headers: Headers, body: &str) -> (u16, String) {
        let mut answer = self.0.send(line, headers, full(body)).response();
        (answer.status, answer.text())
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let (status, text) = self.ask(line, &[], "");
        assert_eq!(status, 200, "{text}");
        text
    }

    /// `series` is a name without `tooltap_`, and its labels.
    #[track_caller]
    pub fn metric(&self, series: &str) -> u64 {
        let (all, start) = (self.ok("GET /metrics"), format!("tooltap_{series} "));
        all.lines()
            .find_map(|line| line.strip_prefix(&start)?.parse().ok())
            .unwrap_or_else(|| panic!("no {series} in {all}"))
    }

    #[track_caller]
    pub fn refused(&self, limit: &str) -> u64 {
        self.metric(&format!("refused_total{{limit=\"{limit}\"}}"))
    }
}
