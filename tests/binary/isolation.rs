//! What one run does, or waits for, holds up no other. A lock on a run's state stands for work that takes long.

use std::fs::File;
use std::io::Write;

use crate::harness::*;

const HIDDEN: &str = "version = 1\nexperiment.name = 't'\nvalues.file = { tool = 'list', path = '$.files[*]' }\n\
                      arms.hidden = { provenance = 'alias', alias_data = true }";
const BIG: &str = "/_tooltap/run/big/mcp";

fn files(count: usize) -> String {
    both(json!({"files": (0..count).map(|number| format!("file{number}.txt")).collect::<Vec<_>>()}))
}

fn list_files() -> String {
    call_of("list", json!({}))
}

/// The only run that has state so far.
fn lock_state(lab: &Lab) -> File {
    let all = walkdir::WalkDir::new(lab.path("")).into_iter().flatten();
    let log = all.map(|file| file.into_path()).find(|path| path.extension().is_some_and(|it| it == "log")).unwrap();
    let file = File::open(log).unwrap();
    file.lock().unwrap();
    file
}

fn await_a_wait_for_the_lock(serve: &Serve) {
    let pid = format!(" {} ", serve.process.pid());
    let waits = |locks: String| locks.lines().any(|line| line.contains("->") && line.contains(&pid));
    until(|| waits(std::fs::read_to_string("/proc/locks").unwrap()).then_some(()));
}

#[test]
fn calls_on_every_thread_are_answered_while_a_large_result_is_being_treated() {
    let lab = Lab::with_policy(HIDDEN);
    let serve = Serve::start(&lab, "");
    serve.exchange(BIG, &[], &list_files(), &reply(1, &files(1)));
    let (sent, received) = serve.post(BIG, &[], &list_files());
    let lock = lock_state(&lab);
    received.json(&reply(1, &files(10_000)));
    await_a_wait_for_the_lock(&serve);
    for other in 0..std::thread::available_parallelism().unwrap().get() {
        assert_has(
            &serve.exchange(&format!("/_tooltap/run/{other}/mcp"), &[], &list_files(), &reply(1, &files(1))),
            "tt_",
        );
    }
    assert!(!sent.is_answered());
    drop(lock);
    let answer = parse(&sent.text());
    let aliases = answer["result"]["structuredContent"]["files"].as_array().unwrap();
    assert!(!answer.to_string().contains(".txt") && aliases.len() == 10_000);

    // Another process reads them from the log, where they stand in many entries.
    serve.stop();
    let serve = Serve::start(&lab, "");
    let read = |files| call_of("read", json!({"files": files}));
    let _sent = serve.client.post(BIG, &[], &read(json!([aliases[0], aliases[9_999]])));
    serve.upstream.expect(&read(json!(["file0.txt", "file9999.txt"])));
}

#[test]
fn probes_and_new_connections_are_served_while_a_write_of_the_admin_listener_waits_for_the_disk() {
    let lab = Lab::with_policy(HIDDEN);
    let (serve, admin) = Admin::serve(&lab, "");
    serve.exchange(BIG, &[], &list_files(), &reply(1, &files(1)));
    let lock = lock_state(&lab);
    let outcome = admin.0.post("/outcome", &[], r#"{"run":"big","completed":true}"#);
    await_a_wait_for_the_lock(&serve);
    assert_eq!(admin.ok("GET /healthz"), "ok\n");
    assert_has(&serve.exchange("/_tooltap/run/other/mcp", &[], &list_files(), &reply(1, &files(1))), "tt_");
    drop(lock);
    assert_eq!(outcome.text(), "recorded\n");
}

#[test]
fn what_the_tap_waits_for_counts_as_stored_until_the_model_has_had_it() {
    let (lab, model) = (Lab::treated(""), Upstream::start());
    let flags = format!("--model-listen 0 --model-upstream http://{} --max-stored 1KiB", model.address);
    let (upstream, mut command) = (Upstream::start(), serve_command(&lab, &flags));
    let process = Process::start(command.args(["--upstream", &upstream.url]));
    let tap = await_address(&process, "tap is at");
    let serve = Serve { client: await_address(&process, "listening on"), upstream, process };
    let is_guided = || serve.exchange(BIG, &[], &call(1), &answer(1)).contains("Go on.");
    assert_eq!([(); 4].map(|()| is_guided()), [true, true, true, false]);
    assert_has(&lab.records("call")[3].to_string(), "--max-stored");

    let request = r#"{"messages":[{"role":"tool","tool_call_id":"1","content":"[tooltap] Guidance: Go on."}]}"#;
    let _sent = tap.post("/_tooltap/run/big/v1/chat/completions", &[], request);
    let _asked = model.next();
    assert!(is_guided());
}

/// An answer to `list_files` whose treatment takes as long as thousands of pings do.
fn slow_answer() -> String {
    reply(1, &files(30_000))
}

#[track_caller]
fn assert_is_treated(answer: &str) {
    assert!(parse(answer)["id"] == 1 && answer.contains("tt_") && !answer.contains(".txt"));
}

#[test]
fn on_stdio_requests_go_on_while_a_large_answer_is_treated_and_later_answers_get_its_aliases() {
    let lab = Lab::with_policy(HIDDEN);
    let stdio = Stdio::start(&lab, "");
    [list_files(), call(2)].iter().for_each(|line| stdio.up(line));
    writeln!(&stdio.server_output, "{}\n{}", slow_answer(), reply(2, &text_result("see file7.txt"))).unwrap();
    (3..20).for_each(|id| stdio.up(&request(id, "ping", "")));
    assert!(lab.statuses().is_empty(), "the pings waited");
    assert_is_treated(&stdio.client.stdout.line());
    assert_has(&stdio.client.stdout.line(), "see tt_");
}

#[test]
fn on_stdio_no_end_loses_a_large_answer_that_is_being_treated_or_its_record() {
    for end in ["server", "client", "signal"] {
        let lab = Lab::with_policy(HIDDEN);
        let stdio = Stdio::start(&lab, "");
        [list_files(), call(2)].iter().for_each(|line| stdio.up(line));
        let Stdio { mut client, server_output, .. } = stdio;
        // It takes longer than tooltap waits for a server, in a debug build. The test holds either way.
        writeln!(&server_output, "{}\n{}", reply(1, &files(80_000)), answer(2)).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(500));
        match end {
            "server" => drop(server_output),
            "client" => client.close_input(),
            _ => client.send(Signal::TERM),
        }
        assert_is_treated(&client.stdout.line());
        assert_eq!(client.stdout.line(), answer(2), "{end}");
        client.wait();
        assert_eq!(lab.statuses(), ["ok", "ok"], "{end}");
    }
}

#[test]
fn a_bridge_passes_other_answers_while_a_large_one_is_being_treated() {
    let lab = Lab::with_policy(HIDDEN);
    let (client, upstream) = bridge(&lab, "");
    client.say(&list_files());
    upstream.next().json(&slow_answer());
    for id in 2..20 {
        client.say(&request(id, "ping", ""));
        upstream.next().json(&reply(id, "{}"));
        assert!(client.stdout.line() == reply(id, "{}"), "ping {id} waited");
    }
    assert_is_treated(&client.stdout.line());
}
