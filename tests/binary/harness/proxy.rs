//! The proxy on each of its transports, with the test on both sides of it.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use super::*;

/// The MCP endpoint, for the run `r1`.
pub const R1: &str = "/_tooltap/run/r1/mcp";

/// `tooltap serve`
pub struct Serve {
    pub client: Client,
    pub upstream: Upstream,
    pub process: Process,
}

impl Serve {
    pub fn start(lab: &Lab, flags: &str) -> Self {
        Self::before(Upstream::start(), lab, flags)
    }

    pub fn before(upstream: Upstream, lab: &Lab, flags: &str) -> Self {
        let (process, client) = listen(lab, &format!("--upstream {} {flags}", upstream.url));
        Self { client, upstream, process }
    }

    /// A message that reaches the upstream as it was sent.
    #[track_caller]
    pub fn post(&self, path: &str, headers: Headers, body: &str) -> (Sent, Received) {
        (self.client.post(path, headers, body), self.upstream.expect(body))
    }

    pub fn get(&self, path: &str, headers: Headers) -> (Sent, Received) {
        (self.client.get(path, headers), self.upstream.next())
    }

    /// What the client gets when the upstream answers with JSON.
    #[track_caller]
    pub fn exchange(&self, path: &str, headers: Headers, request: &str, answer: &str) -> String {
        let (sent, received) = self.post(path, headers, request);
        received.json(answer);
        sent.text()
    }

    /// Loads a new policy, and waits until it stands.
    pub fn reload(&self, lab: &Lab, policy: &str) {
        lab.write("policy.toml", policy);
        self.process.send(Signal::HUP);
        while !self.process.stderr.line().contains("new runs get") {}
    }

    /// Checks on the way that no request is left unseen at the upstream, as one sent twice would be.
    #[track_caller]
    pub fn stop(self) -> Ended {
        let ended = self.process.signal(Signal::TERM);
        assert_eq!(ended.code, Some(0), "{}", ended.stderr);
        self.upstream.assert_idle();
        ended
    }
}

/// It gives up its calls when it is stopped, unless the flags say otherwise.
pub fn serve_command(lab: &Lab, flags: &str) -> Command {
    let drain = if flags.contains("--drain") { "" } else { "--drain 0" };
    lab.proxy("serve", &format!("--listen 127.0.0.1:0 {drain} {flags}"))
}

/// A client of the address that the process names after these words.
pub fn await_address(process: &Process, words: &str) -> Client {
    let pattern = regex::Regex::new(&format!(r"{words} https?://([\d.:]+)")).unwrap();
    let mut lines = std::iter::repeat_with(|| process.stderr.line()).inspect(|line| println!("{line}"));
    Client::new(lines.find_map(|line| pattern.captures(&line)?[1].parse().ok()).unwrap())
}

pub fn listen(lab: &Lab, flags: &str) -> (Process, Client) {
    let process = Process::start(&mut serve_command(lab, flags));
    let client = await_address(&process, "listening on");
    (process, client)
}

/// Answers a request with an event stream, and returns its two ends.
pub fn open_stream((sent, received): (Sent, Received)) -> (Answered, Outflow) {
    let flow = received.stream(&[SSE]);
    (sent.response(), flow)
}

/// `tooltap stdio`, around a command that hands its streams to the test through named pipes.
pub struct Stdio {
    pub client: Process,
    pub server_input: Lines,
    /// The server ends when this is dropped.
    pub server_output: File,
}

impl Stdio {
    pub fn start(lab: &Lab, flags: &str) -> Self {
        Self::behind(lab, lab.proxy("stdio", flags))
    }

    /// `proxy` is a command line that the server's is to end.
    pub fn behind(lab: &Lab, mut proxy: Command) -> Self {
        let folder = tempfile::tempdir_in(lab.path("")).unwrap().keep();
        let (input, output) = (folder.join("in"), folder.join("out"));
        assert!(Command::new("mkfifo").args([&input, &output]).status().unwrap().success());
        // Opened for reading too, which does not wait for the other end.
        let server_output = File::options().read(true).write(true).open(&output).unwrap();
        let script = "exec 3<&0 <$0/out; cat <&3 >$0/in & exec cat";
        let client = Process::start(proxy.args(["--", "sh", "-c", script]).arg(folder));
        Self { client, server_input: Lines::read(|| File::open(input).unwrap()), server_output }
    }

    /// A line that reaches the server as it was sent.
    #[track_caller]
    pub fn up(&self, line: &str) {
        self.client.say(line);
        assert_eq!(self.server_input.line(), line);
    }

    /// What the client gets for a line of the server's.
    #[track_caller]
    pub fn down(&self, line: &str) -> String {
        (&self.server_output).write_all([line, "\n"].concat().as_bytes()).unwrap();
        self.client.stdout.line()
    }

    pub fn stop(self) -> Ended {
        self.client.signal(Signal::TERM)
    }
}

/// `tooltap stdio --upstream`
pub fn bridge(lab: &Lab, flags: &str) -> (Process, Upstream) {
    let upstream = Upstream::start();
    (Process::start(&mut lab.proxy("stdio", &format!("--upstream {} {flags}", upstream.url))), upstream)
}

/// The run `r1` on some transport.
pub enum Way {
    Stdio(Stdio),
    Json(Serve),
    Events(Serve),
    Bridge(Process, Upstream),
}

/// Runs `test` on every transport, each time in a new lab.
pub fn every_way(lab: impl Fn() -> Lab, test: impl Fn(&Lab, Way)) {
    every_way_with("", lab, test);
}

pub fn every_way_with(flags: &str, lab: impl Fn() -> Lab, test: impl Fn(&Lab, Way)) {
    let (flags, with_run) = (format!("--record-results {flags}"), format!("--run r1 --record-results {flags}"));
    for name in ["stdio", "json", "events", "bridge"] {
        let lab = lab();
        println!("over {name}, with a policy: {}", lab.has_policy());
        let way = match name {
            "stdio" => Way::Stdio(Stdio::start(&lab, &with_run)),
            "json" => Way::Json(Serve::start(&lab, &flags)),
            "events" => Way::Events(Serve::start(&lab, &flags)),
            _ => {
                let (client, upstream) = bridge(&lab, &with_run);
                Way::Bridge(client, upstream)
            }
        };
        test(&lab, way);
    }
}

pub fn every_way_plain_and_treated(test: impl Fn(&Lab, Way)) {
    every_way(Lab::plain, &test);
    every_way(|| Lab::treated(""), &test);
}

impl Way {
    /// Checks that the server gets `request` as it was sent, and returns what the client gets for `answer`.
    #[track_caller]
    pub fn exchange(&self, request: &str, answer: &str) -> String {
        match self {
            Self::Stdio(stdio) => {
                stdio.up(request);
                stdio.down(answer)
            }
            Self::Json(serve) => serve.exchange(R1, &[], request, answer),
            Self::Events(serve) => {
                let (sent, received) = serve.post(R1, &[], request);
                received.reply(200, &[SSE], event(answer));
                sent.text().strip_prefix("event: message\ndata: ").unwrap().strip_suffix("\n\n").unwrap().into()
            }
            Self::Bridge(client, upstream) => {
                client.say(request);
                let mut received = upstream.next();
                // The bridge lists the tools itself before a modern call, to learn which headers to mirror.
                if received.header("mcp-method") == "tools/list" && !request.contains("tools/list") {
                    let id = parse(&received.text())["id"].clone();
                    received.json(&reply(id, r#"{"tools":[{"name":"search"}]}"#));
                    received = upstream.next();
                }
                assert_eq!(received.text().trim_end(), request);
                received.json(answer);
                client.stdout.line()
            }
        }
    }

    /// Sends `request`, and gives `results` in turn to what then reaches the server. Returns those requests, and the
    /// client's answer. With no results, it is for tooltap to answer.
    #[track_caller]
    pub fn converse(&self, request: &str, results: &[&str]) -> (Vec<Value>, Value) {
        let mut seen = Vec::new();
        let mut answer_to = |request: &str, result| {
            seen.push(parse(request));
            reply(&parse(request)["id"], result)
        };
        let answer = match self {
            Self::Stdio(stdio) => {
                stdio.client.say(request);
                for result in results {
                    writeln!(&stdio.server_output, "{}", answer_to(&stdio.server_input.line(), result)).unwrap();
                }
                stdio.client.stdout.line()
            }
            Self::Json(serve) | Self::Events(serve) => {
                let sent = serve.client.post(R1, &[], request);
                for result in results {
                    let mut received = serve.upstream.next();
                    match (answer_to(&received.text(), result), self) {
                        (answer, Self::Json(_)) => received.json(&answer),
                        (answer, _) => received.reply(200, &[SSE], event(&answer)),
                    }
                }
                sent.text().trim_start_matches("event: message\ndata: ").into()
            }
            Self::Bridge(client, upstream) => {
                client.say(request);
                for result in results {
                    let mut received = upstream.next();
                    let answer = answer_to(&received.text(), result);
                    received.json(&answer);
                }
                client.stdout.line()
            }
        };
        let answer = parse(&answer);
        assert_eq!(answer["id"], parse(request)["id"], "{answer}");
        (seen, answer)
    }

    /// What the client gets when a tool gives `result`.
    #[track_caller]
    pub fn result(&self, tool: &str, result: &str) -> Value {
        self.converse(&call_of(tool, json!({})), &[result]).1["result"].take()
    }

    /// The result of a call that tooltap answers itself.
    #[track_caller]
    pub fn ours(&self, tool: &str, args: Value) -> Value {
        self.converse(&call_of(tool, args), &[]).1["result"].take()
    }

    /// The arguments of a call, as they reach the server.
    #[track_caller]
    pub fn forwarded(&self, tool: &str, args: Value) -> Value {
        self.converse(&call_of(tool, args), &[&text_result("done")]).0[0]["params"]["arguments"].take()
    }

    /// The call is not forwarded, and the agent is told this.
    #[track_caller]
    pub fn assert_refused(&self, tool: &str, args: Value, cause: &str) {
        let result = self.ours(tool, args);
        assert_eq!(result["isError"], true);
        assert_has(texts(&result)[0], cause);
    }

    /// The text of each page behind a cap's notice.
    pub fn pages(&self, notice: &str) -> Vec<String> {
        let (tool, handle) = way_back(notice);
        let pages = (1..).map(|page| self.ours(tool, json!({"handle": handle, "page": page})));
        pages.take_while(|page| page["isError"] == false).map(|page| texts(&page)[1].into()).collect()
    }

    pub fn stop(self) {
        let ended = match self {
            Self::Stdio(stdio) => stdio.stop(),
            Self::Json(serve) | Self::Events(serve) => serve.stop(),
            Self::Bridge(client, _) => client.finish(),
        };
        assert_eq!(ended.stdout, "", "the client got more than it asked for");
    }
}

/// A proxy with its model tap, the model, and a client of the tap.
pub fn tapped(lab: &Lab) -> (Serve, Upstream, Client) {
    let (upstream, model) = (Upstream::start(), Upstream::start());
    let flags = format!("--upstream {} --model-listen 0 --model-upstream http://{}", upstream.url, model.address);
    let process = Process::start(&mut serve_command(lab, &flags));
    let tap = await_address(&process, "tap is at");
    (Serve { client: await_address(&process, "listening on"), upstream, process }, model, tap)
}
