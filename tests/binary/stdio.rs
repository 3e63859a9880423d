//! `tooltap stdio` around a command.

use std::io::Write;

use crate::harness::*;

fn around(lab: &Lab, script: &str) -> Process {
    Process::start(lab.proxy("stdio", "").args(["--", "sh", "-c", script]))
}

#[test]
fn a_banner_passes_and_nothing_of_ours_joins_it() {
    plain_and_treated(|lab| {
        let stdio = Stdio::start(lab, "");
        for line in ["Server v1 ready", "", "[info] listening"] {
            assert_eq!(stdio.down(line), line);
        }
        stdio.up(&initialize());
        assert_eq!(stdio.down(&reply(0, "{}")), reply(0, "{}"));
        stdio.up(&call(1));
        assert_eq!(stdio.down(&answer(1)), lab.expected(&answer(1)));
        assert_eq!(stdio.stop().stdout, "");
        lab.assert_recorded(&["ok"]);
    });
}

#[test]
fn a_line_written_one_byte_at_a_time_arrives_intact_with_its_crlf() {
    plain_and_treated(|lab| {
        let mut stdio = Stdio::start(lab, "");
        stdio.up(&(call(1) + "\r"));
        for byte in answer(1).bytes() {
            stdio.server_output.write_all(&[byte]).unwrap();
            // Gives the proxy the chance to read a character in parts. The test holds either way.
            std::thread::sleep(std::time::Duration::from_millis(if byte.is_ascii() { 0 } else { 20 }));
        }
        assert_eq!(stdio.down("\r"), lab.expected(&answer(1)) + "\r");
    });
}

#[test]
fn ids_that_look_alike_are_distinct_calls() {
    let ids = ["0", "1", r#""1""#, "9007199254740992", "9007199254740993"];
    plain_and_treated(|lab| {
        let stdio = Stdio::start(lab, "");
        ids.iter().for_each(|id| stdio.up(&call(id)));
        for id in ids.iter().rev() {
            assert_eq!(stdio.down(&answer(id)), lab.expected(&answer(id)));
        }
        assert_eq!(lab.table("call", "seq"), ["5", "4", "3", "2", "1"]);
    });
}

#[test]
fn a_server_request_with_the_calls_id_is_not_its_answer() {
    plain_and_treated(|lab| {
        let (stdio, question) = (Stdio::start(lab, ""), request(0, "elicitation/create", r#""message":"Sure?""#));
        stdio.up(&call(0));
        assert_eq!(stdio.down(&question), question);
        stdio.up(&reply(0, r#"{"action":"accept","content":{}}"#));
        // The server takes back its own request, not the client's.
        assert_eq!(stdio.down(&cancel(0)), cancel(0));
        assert_eq!(stdio.down(&answer(0)), lab.expected(&answer(0)));
        stdio.stop();
        lab.assert_recorded(&["ok"]);
    });
}

#[test]
fn a_cancellation_is_forwarded_at_once_and_a_crossing_answer_is_still_treated() {
    plain_and_treated(|lab| {
        let stdio = Stdio::start(lab, "");
        stdio.up(&call(1));
        stdio.up(&cancel(1));
        lab.assert_recorded(&["cancelled"]);
        assert_eq!(stdio.down(&answer(1)), lab.expected(&answer(1)));
        stdio.stop();
        lab.assert_recorded(&["cancelled"]);
    });
}

#[test]
fn when_the_server_dies_every_open_request_gets_an_error() {
    plain_and_treated(|lab| {
        let client = around(lab, r#"read a; read b; read c; printf '{"jsonrpc":"2.0","resu'; exit 7"#);
        [call(1), call(2), request(3, "ping", "")].iter().for_each(|line| client.say(line));
        assert_eq!(client.stdout.line(), r#"{"jsonrpc":"2.0","resu"#);
        let mut errors = [(); 3].map(|()| client.stdout.line());
        errors.sort();
        errors.iter().zip(1..).for_each(|(error, id)| assert_error(error, id, "`sh` ended"));
        assert_eq!(client.finish().code, Some(7));
        assert_eq!(lab.statuses(), ["upstream_error"; 2]);
    });
}

#[test]
fn a_servers_last_answers_wait_for_a_client_that_is_slow_to_read() {
    let (lab, long) = (Lab::plain(), reply(1, &format!(r#"{{"content":[],"more":"{}"}}"#, "x".repeat(200_000))));
    let answers = format!("{long}\n{}\n", answer(2));
    lab.write("answers", &answers);
    let mut command = lab.proxy("stdio", "");
    command.args(["--", "sh", "-c", "read a; read b; cat answers"]);
    let mut proxy = command.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut input = proxy.stdin.take().unwrap();
    writeln!(input, "{}\n{}", call(1), call(2)).unwrap();
    until(|| (lab.path("trace").exists() && lab.statuses().len() == 2).then_some(()));
    lab.assert_recorded(&["ok", "ok"]);
    assert!(proxy.wait_with_output().unwrap().stdout == answers.as_bytes());
}

#[test]
fn a_command_that_cannot_start_is_named_in_an_error_without_its_arguments() {
    plain_and_treated(|lab| {
        let client = Process::start(&mut lab.proxy("stdio", "-- ./absent --key hunter2"));
        assert_error(&client.ask(&initialize()), 0, "./absent");
        assert_error(&client.ask(&call(1)), 1, "./absent");
        let ended = client.finish();
        assert_eq!(ended.code, Some(2));
        assert!(!(ended.stderr + &lab.trace()).contains("hunter2"));
        assert_eq!(lab.statuses(), ["upstream_error"]);
    });
}

#[test]
fn an_answer_still_arrives_after_the_client_closes_its_end() {
    plain_and_treated(|lab| {
        lab.write("answer", answer(1) + "\n");
        let client = around(lab, "cat >/dev/null; cat answer; echo theirs >&2");
        client.say(&call(1));
        let ended = client.finish();
        assert_eq!((ended.code, ended.stdout), (Some(0), lab.expected(&answer(1)) + "\n"));
        assert_has(&ended.stderr, "theirs");
        lab.assert_recorded(&["ok"]);
    });
}

/// The server and its own child ignore both the end of their input and SIGTERM. They hold the proxy's standard error,
/// whose end therefore shows that none is left.
fn assert_no_process_is_left(end: impl Fn(Process) -> Ended) {
    plain_and_treated(|lab| {
        let client = around(lab, "trap '' TERM; sleep 60 & read call; echo working; wait");
        assert_eq!(client.ask(&call(1)), "working");
        end(client);
        lab.assert_recorded(&["cancelled"]);
    });
}

#[test]
fn no_process_is_left_when_the_client_closes_its_end() {
    assert_no_process_is_left(Process::finish);
}

#[test]
fn no_process_is_left_when_the_proxy_is_told_to_stop() {
    assert_no_process_is_left(|client| client.signal(Signal::TERM));
}

#[test]
fn no_process_is_left_when_the_terminal_hangs_up() {
    assert_no_process_is_left(|client| client.signal(Signal::HUP));
}

#[test]
fn a_run_whose_handshake_failed_is_not_scored_as_the_agents_failure() {
    let lab = Lab::treated("[tasks.find]\ndone = { tool = 'search' }");
    let client = Process::start(&mut lab.proxy("stdio", "--task find -- ./absent"));
    assert_error(&client.ask(&initialize()), 0, "./absent");
    client.finish();
    let completed = &lab.score("--final --policy policy.toml trace")[0]["metrics"]["completed"];
    assert_eq!(row(completed, "n unknown"), "0 1");
}

#[test]
fn the_server_gets_the_environment_without_our_own_secrets() {
    let lab = Lab::plain();
    let mut command = lab.proxy("stdio", "-- env");
    command.env("TOOLTAP_STATE_PASSWORD", "hunter2").env("TOOLTAP_TRACE_KEY", "hunter2");
    let shown = Process::start(command.env("THEIRS", "kept")).finish().stdout;
    assert!(shown.contains("THEIRS=kept") && !shown.contains("hunter2"), "{shown}");
}
