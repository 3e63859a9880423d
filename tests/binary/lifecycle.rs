//! A proxy under signals: reloaded, drained and killed.

use std::collections::{HashMap, HashSet};

use crate::harness::*;

/// Every edition has other arms, another salt and other words.
fn edition(number: usize) -> String {
    let arms = ["a", "b"].map(|arm| {
        format!(
            "guidance.{arm} = {{ tool = 'search', call = 'search', reason = 'verify', text = 'Arm {arm}{number}.' }}\narms.{arm}{number}.guidance = ['{arm}']\n"
        )
    });
    format!("version = 1\nexperiment = {{ name = 'trial', salt = 's{number}' }}\n{}", arms.concat())
}

/// The arm whose guidance an answer has.
fn arm_of(text: &str) -> &str {
    text.split("Arm ").nth(1).and_then(|rest| rest.split('.').next()).unwrap_or("none")
}

fn hang_up(process: &Process, awaited: &str) {
    process.send(Signal::HUP);
    while !process.stderr.line().contains(awaited) {}
}

fn recorded_marks(lab: &Lab) -> Vec<String> {
    lab.records("call").iter().filter(|call| call["status"] == "ok").map(|call| row(call, "args/q")).collect()
}

#[test]
fn a_hundred_reloads_under_load_drop_no_call_and_move_no_run() {
    let lab = Lab::with_policy(&edition(0));
    let (process, client) = listen(&lab, &format!("--upstream {}", answering()));
    let load = Load::start(client.address, "load");
    for number in 1..=100 {
        load.await_more(40);
        lab.write("policy.toml", edition(number));
        hang_up(&process, "new runs get");
    }
    load.await_more(40);
    let (answers, lost) = load.stop();
    assert_eq!((lost, recorded_marks(&lab).len()), (0, answers.len()));

    let runs = lab.records("run");
    let arms: HashMap<_, _> = runs.iter().map(|run| (row(run, "run"), row(run, "arm"))).collect();
    assert_eq!(arms.len(), runs.len(), "a run was begun twice");
    answers.iter().for_each(|answer| assert_eq!(arm_of(&answer.text), arms[&answer.run], "{}", answer.mark));
    assert_eq!(runs.iter().map(|run| row(run, "policy")).collect::<HashSet<_>>().len(), 101);
}

#[test]
fn a_file_that_cannot_be_run_keeps_the_old_policy() {
    let lab = Lab::with_policy(&edition(1));
    let (serve, admin) = Admin::serve(&lab, "--arm a1");
    let bad = [(edition(1) + "[arms", "has errors"), (edition(2), "no arm `a1`"), (String::new(), "has errors")];
    for (number, (text, cause)) in bad.into_iter().enumerate() {
        lab.write("policy.toml", text);
        hang_up(&serve.process, cause);
        let (status, text) = admin.ask("POST /reload", &[], "");
        assert_eq!(status, 422);
        assert_has(&text, "the old policy stays");
        let run = number.to_string();
        assert_eq!(arm_of(&serve.exchange("/mcp", &[("tooltap-run", &run)], &call(1), &answer(1))), "a1");
    }
    assert_eq!(admin.metric(r#"reloads_total{outcome="failed"}"#), 6);
}

#[test]
fn a_run_keeps_its_name_its_routes_and_its_aliases_when_the_new_policy_has_none_of_them() {
    let old = "version = 1\nexperiment.name = 'old'\nruns.from = ['header:x-chat']\nroutes.list = { method = 'GET', path = '/files' }\n\
               values.file = { tool = '*', path = '$.file' }\narms.a = { provenance = 'alias', alias_data = true }";
    let lab = Lab::with_policy(old);
    let (serve, admin) = Admin::serve(&lab, "");
    let list = |chat| {
        let (sent, received) = serve.get("/files", &[("x-chat", chat)]);
        received.json(r#"{"file":"notes.txt"}"#);
        row(&parse(&sent.text()), "file")
    };
    let alias = list("c1");
    assert!(alias.starts_with("tt_"), "{alias}");
    let (under_way, received) = serve.post("/mcp", &[("x-chat", "c1")], &call(1));
    lab.write("policy.toml", "version = 1\nexperiment.name = 'new'");
    assert_has(&admin.ok("POST /reload"), "experiment new");

    received.json(&reply(1, &text_result("see notes.txt")));
    assert_has(&under_way.text(), &format!("see {alias}"));
    assert_eq!((list("c1"), list("c2")), (alias.clone(), "notes.txt".into()));
    let _sent = serve.client.post("/mcp", &[("x-chat", "c1")], &call_of("read", json!({"path": alias})));
    serve.upstream.expect(&call_of("read", json!({"path": "notes.txt"})));
    assert_eq!(lab.table("run", "run experiment"), ["c1 old"]);
}

#[test]
fn twenty_kills_under_load_lose_no_answered_call() {
    let (lab, upstream, mut answered) = (Lab::treated(""), answering(), Vec::new());
    for round in 0..20 {
        let (process, client) = listen(&lab, &format!("--upstream {upstream}"));
        let load = Load::start(client.address, &round.to_string());
        load.await_more(20 + 7 * round);
        assert_eq!(process.signal(Signal::KILL).code, None);
        answered.extend(load.stop().0);
    }
    let recorded = recorded_marks(&lab);
    let distinct: HashSet<_> = recorded.iter().collect();
    assert_eq!(distinct.len(), recorded.len());
    answered.iter().for_each(|answer| assert!(distinct.contains(&answer.mark), "{} is lost", answer.mark));
    assert_eq!(lab.score("--final trace")[0]["runs"], lab.records("run").len());
}

#[test]
fn a_call_that_a_kill_cuts_short_is_not_the_agents_failure() {
    let lab = Lab::treated("[tasks.find]\ndone = { tool = 'search', args = { q = 'never asked' } }");
    let headers = |run| [("tooltap-run", run), ("tooltap-task", "find")];
    let serve = Serve::start(&lab, "");
    let [_cut, _retried, (sent, received)] =
        ["cut", "retried", "slow"].map(|run| serve.post("/mcp", &headers(run), &call(1)));
    until(|| (lab.records("begun").len() == 3).then_some(()));
    received.json(&answer(1));
    sent.text();
    serve.process.signal(Signal::KILL);
    Serve::start(&lab, "").exchange("/mcp", &headers("retried"), &call(1), &answer(1));

    let (runs, warnings) = lab.scored_runs("run completed");
    assert_eq!(runs, ["cut -", "retried false", "slow false"]);
    assert_has(&warnings, "in 1 run of arm guided, a call has no end");
    let shown = ["cut", "slow"].map(|run| lab.run(&format!("show {run} trace")).stdout.contains("has no end"));
    assert_eq!(shown, [true, false]);
}

#[test]
fn a_drain_under_load_closes_each_connection_between_two_calls() {
    let lab = Lab::treated("");
    let (process, client) = listen(&lab, &format!("--upstream {} --drain 1h", answering()));
    let load = Load::start(client.address, "load");
    load.await_more(100);
    assert_eq!(process.signal(Signal::TERM).code, Some(0));
    let (answers, lost) = load.stop();
    assert_eq!((lost, lab.statuses().len()), (0, answers.len()));
}

#[test]
fn a_drain_finishes_calls_and_then_ends_the_streams_that_wait_for_nothing() {
    let lab = Lab::treated("");
    let (serve, admin) = Admin::serve(&lab, "--drain 1h");
    let (mut standing, flow) = open_stream(serve.get(R1, &[ACCEPT, SESSION]));
    let (plain, received) = serve.post(R1, &[], &call(1));
    let (mut streamed, its_flow) = open_stream(serve.post(R1, &[], &call(2)));
    admin.ok("GET /readyz");
    serve.process.send(Signal::TERM);
    until(|| Raw::connect(serve.client.address).err());
    assert_eq!((admin.ask("GET /readyz", &[], "").0, admin.ask("GET /healthz", &[], "").0), (503, 200));

    flow.send(event(PROGRESS));
    standing.expect(&event(PROGRESS));
    received.json(&answer(1));
    assert_eq!(plain.text(), guided(&answer(1)));
    its_flow.send(event(&answer(2)));
    drop(its_flow);
    assert_eq!((streamed.text(), standing.text()), (guided(&event(&answer(2))), String::new()));
    assert_eq!(serve.process.wait().code, Some(0));
    lab.assert_recorded(&["ok"; 2]);
}

#[test]
fn a_call_that_outlasts_the_drain_or_a_second_signal_is_our_fault() {
    for (drain, signals) in [("200ms", 1), ("1h", 2)] {
        let lab = Lab::plain();
        let serve = Serve::start(&lab, &format!("--drain {drain}"));
        let _open = serve.post(R1, &[], &call(1));
        serve.process.send(Signal::TERM);
        assert_has(&serve.process.stderr.line(), "finishing the calls");
        (1..signals).for_each(|_| serve.process.send(Signal::INT));
        assert_eq!(serve.process.wait().code, Some(0));
        assert_eq!(lab.table("call", "status error"), ["proxy_error tooltap stopped during the call"]);
    }
}

#[test]
fn a_route_a_task_and_an_accepted_call_that_a_stop_cuts_short_are_our_fault_too() {
    let lab = Lab::treated("[routes.list]\nmethod = 'GET'\npath = '/files'");
    let serve = Serve::start(&lab, "");
    let _route = serve.get("/_tooltap/run/r1/files", &[]);
    serve.exchange(R1, &[], &call(1), &reply(1, r#"{"task":{"taskId":"t1","status":"working"}}"#));
    let (sent, received) = serve.post(R1, &[SESSION], &call(2));
    received.accept();
    assert_eq!(sent.response().status, 202);
    serve.stop();
    assert_eq!(lab.statuses(), ["proxy_error"; 3]);
}

#[test]
fn a_subscription_does_not_hold_up_a_drain() {
    let lab = Lab::plain();
    let serve = Serve::start(&lab, "--drain 1h");
    let (mut stream, _flow) = open_stream(serve.post(R1, &[], &request(1, "subscriptions/listen", MODERN)));
    assert_eq!((serve.process.signal(Signal::TERM).code, stream.text()), (Some(0), String::new()));
}
