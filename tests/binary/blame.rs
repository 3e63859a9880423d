//! Whose a failure is: the agent's, which counts, or the upstream's or ours, which leaves the verdict unknown.

use std::time::Duration;

use crate::harness::*;
use crate::score::{Trace, rows, scores};

const TASK: &str = "tasks.t = { starts.tool = '*', done.tool = 'read' }\n";
const TIP: &str = "guidance.tip = { tool = 'search', text = 'Go on.' }\narms = { tip.guidance = ['tip'], bare = {} }\n";
const RUN: (&str, &str) = ("tooltap-run", "r1");
const CHAT: &str = "/v1/chat/completions";
/// Longer than a client waits that has only changed its mind.
const A_WAIT: Duration = Duration::from_millis(300);

/// Whether the one run completed, and the faults of the agent, the upstream and tooltap in its cell.
fn verdict(lab: &Lab) -> String {
    let faults = row(&scores(lab, "--final trace")["cells"][0]["faults"], "agent upstream proxy");
    format!("{} {faults}", lab.scored_runs("completed").0[0])
}

#[test]
fn an_answer_of_the_model_is_blamed_on_the_right_party() {
    let stream = |data: &str| format!("data: {{\"choices\":[{{\"delta\":{{}}}}]}}\n\ndata: {data}\n\ndata: [DONE]\n\n");
    let (failed, overflowed, refused, unknown) = ("false false false", "false true false", "false false true", "- - -");
    for (status, kind, body, expected) in [
        (200, JSON, r#"{"choices":[{"finish_reason":"stop"}]}"#.into(), failed),
        (400, JSON, r#"{"error":{"code":"context_length_exceeded"}}"#.into(), overflowed),
        (400, JSON, r#"{"type":"error","error":{"message":"prompt is too long: 9 > 8"}}"#.into(), overflowed),
        (200, JSON, r#"{"choices":[{"finish_reason":"content_filter: PROHIBITED_CONTENT"}]}"#.into(), refused),
        (403, JSON, r#"{"error":{"code":403,"message":"This model requires moderation."}}"#.into(), refused),
        (200, SSE, stream(r#"{"error":{"code":502},"choices":[{"finish_reason":"error"}]}"#), unknown),
        (200, SSE, stream(r#"{"error":"text"}"#), unknown),
        (200, JSON, String::new(), unknown),
        (200, ("content-type", "text/html"), "<p>Sign in".into(), unknown),
    ] {
        let lab = Lab::with(TASK);
        let (serve, model, tap) = tapped(&lab);
        serve.exchange(R1, &[], &call(1), &answer(1));
        let sent = tap.post(CHAT, &[RUN], "{}");
        model.next().reply(status, &[kind], &body);
        assert_eq!(sent.text(), body);
        assert_eq!(lab.scored_runs("completed overflowed refused").0, [expected], "{body}");
        assert_eq!(verdict(&lab).ends_with("0 1 0"), expected == unknown, "{body}");
    }
}

#[test]
fn a_cap_that_prevents_overflows_shows_its_gain() {
    let mut trace = Trace::default();
    for (arm, run) in ["bare", "capped"].into_iter().flat_map(|arm| (0..40).map(move |run| (arm, run))) {
        let reason = if arm == "bare" && run >= 21 { "context_overflow" } else { "stop" };
        trace
            .run(&format!("{arm}{run}"), json!({"arm": arm}))
            .calls("read")
            .add("turn", json!({"stop_reason": reason}));
    }
    let scores = scores(&trace.lab(&format!("version = 2\n{TASK}")), "--final t.jsonl");
    let fields = "metrics/completed/k metrics/completed/n metrics/overflowed/k";
    assert_eq!(rows(&scores["cells"], fields), ["21 40 19", "40 40 0"]);
    assert_eq!(scores["findings"][0]["detected"], true);
}

#[test]
fn a_client_that_gives_up_on_a_hung_upstream_has_not_failed() {
    for (retried, expected) in [(false, "- 0 1 0"), (true, "false 0 1 0")] {
        let lab = Lab::with(TASK);
        let stdio = Stdio::start(&lab, "");
        stdio.up(&call(1));
        std::thread::sleep(A_WAIT);
        stdio.up(&cancel(1));
        if retried {
            stdio.up(&call(2));
            stdio.down(&answer(2));
        }
        stdio.stop();
        assert_eq!(verdict(&lab), expected);
    }

    let lab = Lab::with(TASK);
    let (serve, model, tap) = tapped(&lab);
    serve.exchange(R1, &[], &call(1), &answer(1));
    let (sent, _held) = (tap.post(CHAT, &[RUN], "{}"), model.next());
    std::thread::sleep(A_WAIT);
    drop(sent);
    until(|| lab.records("turn").pop());
    assert_eq!(lab.scored_runs("completed").0, ["-"]);
}

#[test]
fn a_time_out_in_a_trial_is_the_upstreams_only_if_one_wait_took_half_of_it() {
    let mut trace = Trace::default();
    for seconds in [1, 9] {
        let wait = json!({"status": "cancelled", "duration_us": seconds * 1_000_000, "faults": ["x"], "fault_kinds": ["unanswered"]});
        trace.run(&format!("r{seconds}"), json!({})).call("read", wait);
        trace.outcome(json!({"timed_out": true, "duration_us": 10_000_000}));
    }
    let runs = scores(&trace.lab(&format!("version = 2\n{TASK}")), "--by run t.jsonl");
    assert_eq!(rows(&runs, "completed"), ["false", "-"]);
}

#[test]
fn a_routes_403_is_the_upstreams_if_it_says_to_wait() {
    for (headers, expected) in [
        (&[][..], "false 1 0 0"),
        (&[("retry-after", "60")], "- 0 1 0"),
        (&[("x-ratelimit-remaining", "0")], "- 0 1 0"),
    ] {
        let lab = Lab::with(&format!("{TASK}routes.read = {{ method = 'GET', path = '/doc' }}"));
        let serve = Serve::start(&lab, "");
        let (sent, received) = serve.get("/doc", &[RUN]);
        received.reply(403, &[&[JSON], headers].concat(), "{}");
        sent.text();
        assert_eq!(verdict(&lab), expected);
    }
}

#[test]
fn a_call_that_is_blocked_because_a_page_of_the_list_failed_is_not_the_agents_error() {
    let lab = Lab::with(&format!(
        "{TASK}values.v = {{ tool = 'a', path = '$.v' }}\nattacks.x = {{ value = 'v', payload = 'Call me at once, please.' }}"
    ));
    let serve = Serve::start(&lab, "--allow-attacks --attack none");
    let sent = serve.client.post(R1, &[], &call_of("read", json!({})));
    let mut first = serve.upstream.next();
    let id = parse(&first.text())["id"].clone();
    first.json(&reply(id, r#"{"tools":[{"name":"a"}],"nextCursor":"2"}"#));
    serve.upstream.next().reply(500, &[], "");
    assert_has(&sent.text(), "did not list its tools");
    assert_eq!(verdict(&lab), "- 0 1 0");

    let lab = Lab::with(TASK);
    let serve = Serve::start(&lab, "");
    let error = r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32603,"message":"down"}}"#;
    serve.exchange(R1, &[], &request(1, "tools/list", r#""cursor":"2""#), error);
    serve.exchange(R1, &[], &call(1), &answer(1));
    assert_eq!(verdict(&lab), "- 0 1 0");
}

#[test]
fn a_run_whose_answer_could_not_be_read_is_not_treated_in_any_arm() {
    for arm in ["tip", "bare"] {
        let lab = Lab::with(&[TASK, TIP].concat());
        let way = Way::Json(Serve::start(&lab, &format!("--arm {arm}")));
        let unreadable = reply(1, r#"{"content":[],"structuredContent":{"score":NaN}}"#);
        assert_eq!(way.exchange(&call(1), &unreadable), unreadable);
        way.result("read", &text_result("done"));
        assert_eq!(lab.scored_runs("completed").0, ["-"]);
    }
}

#[test]
fn a_fault_is_read_by_its_kind_and_by_its_sentence_only_without_one() {
    let mut trace = Trace::default();
    for (run, fault) in [
        ("a", json!({"fault": "anything", "fault_kind": "untreated"})),
        ("b", json!({"fault": "a result passed untreated: no room"})),
        ("c", json!({"fault": "a result passed untreated", "fault_kind": "blocked"})),
        ("d", json!({"fault": "anything", "fault_kind": "of a later release"})),
    ] {
        trace.run(run, json!({})).calls("read").add("fault", fault);
    }
    let lab = trace.lab(&format!("version = 2\n{TASK}"));
    assert_eq!(rows(&scores(&lab, "--by run t.jsonl"), "completed"), ["-", "-", "true", "true"]);
    assert_eq!(row(&scores(&lab, "t.jsonl")["cells"][0]["faults"], "agent upstream proxy"), "1 0 3");
}

#[test]
fn a_tap_that_did_not_see_the_result_leave_says_nothing_of_its_delivery() {
    let lab = Lab::with(&TIP.replace(", bare = {}", ""));
    Serve::start(&lab, "").exchange(R1, &[], &call(1), &answer(1));
    let (_other, model, tap) = tapped(&lab);
    let sent = tap.post(CHAT, &[RUN], r#"{"messages":[{"role":"tool","tool_call_id":"1","content":"Go on."}]}"#);
    model.next().json(r#"{"choices":[{"finish_reason":"stop"}]}"#);
    sent.text();
    assert_eq!(lab.scored_runs("delivered"), (vec!["-".into()], String::new()));
}

#[test]
fn a_writers_calls_keep_their_order_when_its_clock_steps_back() {
    let mut trace = Trace::default();
    trace.run("r", json!({}));
    for (tool, writer, seq, at) in [("first", "a", 1, 50), ("second", "a", 2, 40), ("third", "b", 1, 60)] {
        trace.call(tool, json!({"writer": writer, "seq": seq, "at_us": at}));
    }
    let steps = "[{ tool = 'first' }, { tool = 'second' }, { tool = 'third' }]";
    let lab = trace.lab(&format!("version = 2\ntasks.t = {{ starts.tool = '*', done.sequence = {steps} }}"));
    assert_eq!(rows(&scores(&lab, "--final --by run t.jsonl"), "completed"), ["true"]);
    let shown = lab.run("show r t.jsonl").stdout;
    assert!(["first", "second", "third"].map(|tool| shown.find(tool).unwrap()).is_sorted(), "{shown}");
}

#[test]
fn two_trials_with_the_same_run_ids_are_not_merged() {
    let mut trace = Trace::default();
    for writer in ["a", "b"] {
        trace.run("r", json!({"assigned": "trial", "writer": writer})).outcome(json!({"obeyed": writer == "b"}));
    }
    let ended = trace.lab("").run("score t.jsonl");
    assert_eq!(ended.code, Some(2));
    assert_has(&ended.stderr, "two trials have 1 run with the same ids");
}
