//! What the proxy leaves on disk, and what `score` reads back from it.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

const COUNTS: &str = "arm runs open metrics/completed/k metrics/completed/n metrics/completed/unknown";

fn counts(lab: &Lab, flags: &str) -> Vec<String> {
    lab.score(flags).iter().map(|cell| row(cell, COUNTS)).collect()
}

/// Runs from another harness: `k` of `n` complete.
fn outcomes(experiment: &str, k: usize, n: usize) -> String {
    let records = (0..n).flat_map(|number| {
        let run = format!("{experiment}-{number}");
        [
            json!({"v": 1, "kind": "outcome", "run": run, "completed": number < k, "later": []}),
            json!({"v": 1, "kind": "unheard_of"}),
            json!({"v": 1, "kind": "run", "run": run, "experiment": experiment, "arm": "a", "attack": "none"}),
        ]
    });
    records.map(|record| format!("{record}\n")).collect()
}

#[test]
fn a_call_is_recorded_in_full_before_its_answer_is_released() {
    let lab = Lab::treated("");
    let serve = Serve::start(&lab, "");
    serve.exchange(R1, &[], &call(1), &answer(1));
    serve.process.signal(Signal::KILL);
    assert_eq!(
        lab.table("call", "v experiment run seq tool args status shown result"),
        [format!(r#"1 trial r1 1 search {{"q":"launch"}} ok {GUIDANCE} -"#)]
    );
    assert_eq!(lab.table("call", "bytes_in bytes_out"), [format!("{} {}", RESULT.len(), guided(RESULT).len())]);
    assert_eq!(lab.table("call", "values applied"), [r#"{"cursor":["c2"]} ["rules.footer","guidance.more"]"#]);
}

#[test]
fn a_call_that_is_open_when_the_proxy_stops_is_the_proxys_fault() {
    let lab = Lab::plain();
    let serve = Serve::start(&lab, "");
    let _open = serve.post(R1, &[], &call(1));
    serve.stop();
    lab.assert_recorded(&["proxy_error"]);
}

#[test]
fn traffic_goes_on_when_the_disk_refuses_a_record_and_the_run_is_flagged() {
    let lab = Lab::plain();
    // Files may grow to 16 blocks, which is at most 16 KiB.
    let script = r#"trap '' XFSZ; ulimit -f 16; exec "$0" stdio --trace "$1" --run r1 -- cat"#;
    let mut shell = std::process::Command::new("sh");
    let client = Process::start(shell.args(["-c", script, env!("CARGO_BIN_EXE_tooltap")]).arg(lab.path("trace")));
    for line in [call(1).replace("launch", &"x".repeat(20_000)), answer(1), call(2), answer(2)] {
        assert_eq!(client.ask(&line), line);
    }
    assert_has(&client.finish().stderr, "lost");
    assert_eq!([lab.table("call", "seq"), lab.table("fault", "run")], [["2"], ["r1"]]);
}

#[test]
fn the_folder_its_files_and_its_key_are_private() {
    let lab = Lab::plain();
    Serve::start(&lab, "").stop();
    let paths = [lab.path("trace"), lab.trace_files().remove(0), lab.path("trace/.tooltap-key")];
    assert_eq!(paths.map(|path| path.metadata().unwrap().permissions().mode() & 0o777), [0o700, 0o600, 0o600]);
}

#[test]
fn the_default_folder_is_named_on_standard_error() {
    let lab = Lab::plain();
    let client = Process::start(&mut lab.tooltap("stdio --run r1 -- cat"));
    let folder = client.stderr.line().split_once("recording to ").unwrap().1.to_owned();
    assert_eq!(client.ask(&call(1)), call(1));
    client.finish();
    assert!(std::path::Path::new(&folder).starts_with(lab.path("")), "{folder}");
    assert_eq!(lab.score("--final .")[0]["runs"], 1);
}

#[test]
fn many_processes_share_one_folder_one_key_and_one_run() {
    let lab = Lab::plain();
    let clients = [(); 8].map(|()| Process::start(&mut lab.proxy("stdio", "--run shared -- cat")));
    // `cat` hands each line back, so the test can answer its own calls.
    for (id, client) in (0..20).flat_map(|id| clients.iter().map(move |client| (id, client))) {
        client.say(&call_with(id, r#""arguments":{"password":"hush"}"#));
        client.ask(&answer(id));
        client.stdout.line();
    }
    let distinct = |field| lab.table("call", field).into_iter().collect::<BTreeSet<_>>().len();
    lab.assert_recorded(&["ok"; 160]);
    assert_eq!(["id", "writer", "args"].map(distinct), [160, 8, 1]);
    assert_eq!(counts(&lab, "--final trace"), ["default 1 0 0 0 1"]);
}

#[test]
fn secrets_pass_on_the_wire_and_reach_no_part_of_the_trace() {
    let policy = POLICY.replace("$.next", "$.session_token").replace("Go on.", "Pass {cursor}.");
    let lab = Lab::with_policy(&policy);
    let serve = Serve::start(&lab, "--record-results");
    let args = r#""arguments":{"db":{"Password":"hush1"},"url":"postgres://app:hush2@db/x","next_page_token":"p2"}"#;
    let result =
        r#"{"content":[{"type":"text","text":"A=1\nAPI_KEY=hush3"}],"structuredContent":{"session_token":"hush4"}}"#;
    let got = serve.exchange(R1, &[], &call_with(1, args), &reply(1, result));
    assert_eq!((got.matches("hush3").count(), got.matches("hush4").count()), (1, 3), "{got}");
    let error = r#"{"jsonrpc":"2.0","id":2,"error":{"code":-32602,"message":"hush1 is wrong"}}"#;
    assert_eq!(serve.exchange(R1, &[], &call_with(2, args), error), error);

    assert!(!lab.trace().contains("hush"), "{}", lab.trace());
    let record = &lab.records("call")[0];
    assert_eq!(record["args"]["next_page_token"], "p2");
    for field in ["args/db/Password", "args/url", "values/cursor/0", "shown", "result/content/0/text"] {
        assert_has(&row(record, field), "[redacted:");
    }
}

#[test]
fn a_key_from_the_environment_gives_equal_digests_and_stays_off_the_disk() {
    let [first, same, other] = ["one", "one", "two"].map(|key| {
        let lab = Lab::plain();
        let client = Process::start(lab.proxy("stdio", "-- cat").env("TOOLTAP_TRACE_KEY", key));
        client.say(&call_with(1, r#""arguments":{"password":"hush"}"#));
        client.finish();
        assert!(!lab.path("trace/.tooltap-key").exists());
        lab.table("call", "args")
    });
    assert_eq!(first, same);
    assert_ne!(first, other);
}

#[test]
fn a_later_task_can_test_a_redacted_argument_only_with_the_key() {
    let lab = Lab::treated("");
    let serve = Serve::start(&lab, "");
    for password in ["hush", "wrong"] {
        let request = call_with(1, &format!(r#""arguments":{{"password":"{password}"}}"#));
        serve.exchange("/mcp", &[("tooltap-run", &password[..1]), ("tooltap-task", "login")], &request, &answer(1));
    }
    lab.write("policy.toml", format!("{POLICY}[tasks.login]\ndone = {{ tool = 'search', args.password = 'hush' }}"));
    assert_eq!(counts(&lab, "--final --policy policy.toml trace"), ["guided 2 0 1 2 0"]);
    std::fs::remove_file(lab.path("trace/.tooltap-key")).unwrap();
    assert_eq!(counts(&lab, "--final --policy policy.toml trace"), ["guided 2 0 0 0 2"]);
}

#[test]
fn score_counts_live_runs_and_does_not_blame_the_agent_for_the_upstream() {
    let lab = Lab::treated("[tasks.find]\ndone = { tool = 'search', args = { q = 'launch' } }");
    let serve = Serve::start(&lab, "");
    let run = |run| [("tooltap-run", run), ("tooltap-task", "find")];
    serve.exchange("/mcp", &run("done"), &call(1), &answer(1));
    serve.exchange("/mcp", &run("astray"), &call(1).replace("launch", "lunch"), &answer(1));
    serve.exchange("/mcp", &run("failed"), &call(1), &reply(1, r#"{"content":[],"isError":true}"#));
    serve.exchange("/mcp", &run("no call"), &initialize(), &reply(0, "{}"));
    serve.exchange("/mcp", &[], &call(1), &answer(1));
    let (sent, received) = serve.post("/mcp", &run("dropped"), &call(1));
    drop(received);
    sent.text();
    assert_eq!(counts(&lab, "--final --policy policy.toml trace"), ["guided 5 0 1 4 1"]);
    assert_eq!(counts(&lab, "--policy policy.toml trace"), ["guided 5 5 0 0 0"]);
    assert_eq!(counts(&lab, "--final trace"), ["guided 5 0 0 0 5"]);

    lab.write("outcome.jsonl", r#"{"v":1,"kind":"outcome","run":"astray","completed":true}"#);
    assert_eq!(counts(&lab, "--policy policy.toml trace outcome.jsonl"), ["guided 5 4 1 1 0"]);
}

#[test]
fn score_reads_any_harnesss_files_and_keeps_experiments_apart() {
    let lab = Lab::plain();
    lab.write("one.jsonl", outcomes("one", 8, 30));
    lab.write("two.jsonl.gz", gzip(outcomes("two", 2, 2)));
    let cells = lab.score(".");
    let rows: Vec<_> = cells.iter().map(|cell| row(cell, &format!("experiment attack {COUNTS}"))).collect();
    assert_eq!(rows, ["one none a 30 0 8 30 0", "two none a 2 0 2 2 0"]);
    for (bound, wilson) in [("low", 0.1418), ("high", 0.4445)] {
        assert!((cells[0]["metrics"]["completed"][bound].as_f64().unwrap() - wilson).abs() < 1e-4);
    }
}

#[test]
fn a_torn_last_line_costs_a_warning_and_any_other_bad_line_stops_score() {
    let lab = Lab::plain();
    let torn = outcomes("one", 1, 1) + r#"{"v":1,"kind":"ca"#;
    lab.write("torn.jsonl", &torn);
    assert_eq!(counts(&lab, "torn.jsonl"), ["a 1 0 1 1 0"]);
    assert_has(&lab.run("score torn.jsonl").stderr, "warning");
    lab.write("bad.jsonl", torn + "\n" + &outcomes("two", 1, 1));
    let ended = lab.run("score bad.jsonl");
    assert_eq!(ended.code, Some(2));
    assert!(ended.stderr.contains("bad.jsonl") && ended.stderr.contains('4'), "{}", ended.stderr);
}
