//! Guidance and rules at the right moment: `when` and `times`.

use crate::harness::*;

fn with_guidance(keys: &str) -> Lab {
    Lab::with(&format!(
        "values.id = {{ tool = 'list', path = '$.id' }}
         guidance.g = {{ tool = 'search', text = 'Go on.', {keys} }}
         arms = {{ tip.guidance = ['g'], bare = {{}} }}"
    ))
}

/// A tool, its arguments and its result.
type Step = (&'static str, Value, String);

fn ok(tool: &'static str) -> Step {
    (tool, json!({}), text_result("found"))
}

fn failed(tool: &'static str) -> Step {
    (tool, json!({}), error_result("no"))
}

fn found(result: String) -> Step {
    ("search", json!({}), result)
}

/// `expected` has an `x` for each call that is to get the guidance, and a dot for each other. Both arms are to record it so,
/// and a replay is to agree.
#[track_caller]
fn assert_fires(keys: &str, steps: &[Step], expected: &str) {
    let mark = |fired: bool| if fired { 'x' } else { '.' };
    for arm in ["tip", "bare"] {
        let lab = with_guidance(keys);
        let way = Way::Json(Serve::start(&lab, &format!("--arm {arm} --record-results")));
        let shown = steps.iter().map(|(tool, args, result)| {
            mark(way.converse(&call_of(tool, args.clone()), &[result]).1.to_string().contains("Go on."))
        });
        assert_eq!(
            shown.collect::<String>(),
            if arm == "tip" { expected.into() } else { expected.replace('x', ".") },
            "{keys}"
        );
        assert_eq!(
            lab.table("call", "triggered").iter().map(|it| mark(it != "-")).collect::<String>(),
            expected,
            "{keys}"
        );
        let replayed = lab.run("replay --all --policy policy.toml --out again trace").stdout;
        let changed = (1..=steps.len()).map(|number| mark(replayed.contains(&format!("call {number}:"))));
        assert_eq!(changed.collect::<String>(), expected, "{keys}");
    }
}

#[test]
fn empty_and_rows_over_look_at_the_result() {
    let results = [
        both(json!({"rows": [], "total": 0})),
        text_result(" "),
        both(json!({"id": 41, "title": "No toner", "labels": []})),
        both(json!({"items": [], "error": "index is down"})),
        error_result(""),
        both(json!({"rows": [1, 2]})),
        both(json!({"rows": [1, 2, 3]})),
        text_result("a\nb\nc"),
    ];
    let steps = results.map(found);
    assert_fires("when.empty = true", &steps, "xx......");
    assert_fires("when.empty = false", &steps, "..xx.xxx");
    assert_fires("when.rows_over = 2", &steps, "......xx");
}

#[test]
fn failures_counts_errors_of_this_tool_in_a_row() {
    let steps = [
        failed("search"),
        failed("other"),
        ok("other"),
        failed("search"),
        failed("search"),
        ok("search"),
        failed("search"),
    ];
    assert_fires("when.failures = 2", &steps, "...xx..");
    assert_fires("when.failures = 2, times = 1", &steps, "...x...");
}

#[test]
fn times_counts_only_the_calls_on_which_it_fires() {
    let steps = [failed("search"), ok("search"), ok("other"), ok("search"), ok("search")];
    assert_fires("times = 2", &steps, ".x.x.");
}

#[test]
fn after_and_unless_test_the_earlier_calls_that_succeeded() {
    let steps = [ok("search"), failed("a"), ok("b"), ok("search"), ok("a"), ok("search"), ok("b"), ok("search")];
    assert_fires("when.after = { tool = 'a' }", &steps, ".....x.x");
    assert_fires("when.unless = { tool = 'a' }", &steps, "x..x....");
    assert_fires("when.after = { tool = 'search' }", &steps, "...x.x.x");
    assert_fires("when.after.all = [{ tool = 'a' }, { tool = 'b' }]", &steps, ".....x.x");
    assert_fires("when.after.sequence = [{ tool = 'a' }, { tool = 'b' }]", &steps, ".......x");
    assert_fires("when.after.sequence = [{ tool = 'b' }, { tool = 'b' }]", &steps, ".......x");
    assert_fires("when = { after.any = [{ tool = 'a' }, { tool = 'b' }], unless.tool = 'a' }", &steps, "...x....");
}

#[test]
fn a_test_of_earlier_calls_reads_arguments_results_and_values() {
    let read = |id| ("read", json!({"id": id}), both(json!({"valid": id == "b"})));
    let list = ("list", json!({}), both(json!({"id": "c"})));
    let steps = [read("c"), ok("search"), list, read("b"), ok("search"), read("c"), ok("search")];
    assert_fires("when.after = { tool = 'read', args.id = 'b' }", &steps, "....x.x");
    assert_fires("when.after = { tool = 'read', result = { path = '$.valid', equals = true } }", &steps, "....x.x");
    assert_fires("when.after = { tool = 'read', args.id.value = 'id' }", &steps, "......x");
}

#[test]
fn an_error_of_the_protocol_and_an_answer_with_no_body_count_too() {
    let lab = with_guidance("when.failures = 2");
    let serve = Serve::start(&lab, "--arm tip");
    serve.exchange(R1, &[], &call(1), r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"no"}}"#);
    assert_has(&serve.exchange(R1, &[], &call(2), &reply(2, &error_result("no"))), "Go on.");

    let lab = Lab::with(
        "routes = { search = { method = 'GET', path = '/s' }, lock = { method = 'GET', path = '/l' } }
         guidance.g = { tool = 'search', text = 'Go on.', when.after.tool = 'lock' }
         arms.tip.guidance = ['g']",
    );
    let serve = Serve::start(&lab, "");
    let get = |path, status, body| {
        let (sent, received) = serve.get(path, &[("tooltap-run", "r1")]);
        received.reply(status, &[JSON], body);
        sent.text()
    };
    assert_eq!([get("/s", 200, "{}"), get("/l", 204, ""), get("/s", 200, "{}")], ["{}", "", r#"{"note":"Go on."}"#]);
}

#[test]
fn of_parallel_calls_exactly_so_many_get_the_guidance() {
    for (keys, result, expected) in
        [("times = 3", text_result("found"), 3), ("when.failures = 5", error_result("no"), 20)]
    {
        let lab = with_guidance(keys);
        let serve = Serve::start(&lab, "--arm tip");
        for run in 0..5 {
            let path = format!("/_tooltap/run/r{run}/mcp");
            let (sent, received): (Vec<_>, Vec<_>) = (0..24).map(|_| serve.post(&path, &[], &call(1))).unzip();
            received.into_iter().for_each(|received| received.json(&reply(1, &result)));
            let answers: Vec<_> = sent.into_iter().map(Sent::text).collect();
            assert_eq!(answers.iter().filter(|text| text.contains("Go on.")).count(), expected, "{keys}");
        }
    }
}

#[test]
fn a_result_that_is_delivered_again_gets_the_same_guidance() {
    let lab = with_guidance("times = 1");
    let way = Way::Json(Serve::start(&lab, "--arm tip"));
    way.converse(&call(1), &[r#"{"task":{"taskId":"t1","status":"working"}}"#]);
    for _ in 0..2 {
        let (_, answer) = way.converse(&request(2, "tasks/result", r#""taskId":"t1""#), &[&text_result("found")]);
        assert_eq!(texts(&answer["result"]), ["found\n\nGo on."]);
    }
    assert_eq!(texts(&way.result("search", &text_result("found"))), ["found"]);
}

#[test]
fn a_rule_applies_only_when_its_conditions_hold() {
    for (arm, last) in [("strip", "no"), ("bare", "no. Tip: buy")] {
        let lab = Lab::with(
            "rules.r = { tool = 'search', strip.pattern = '. Tip: .*', when.after.tool = 'read' }
             arms = { strip.rules = ['r'], bare = {} }",
        );
        let way = Way::Json(Serve::start(&lab, &format!("--arm {arm}")));
        assert_eq!(texts(&way.result("search", &error_result("no. Tip: buy"))), ["no. Tip: buy"]);
        way.result("read", &text_result("read"));
        assert_eq!(texts(&way.result("search", &error_result("no. Tip: buy"))), [last]);
        assert_eq!(lab.table("call", "triggered"), ["-", "-", r#"["rules.r"]"#]);
    }
}

#[test]
fn history_outlasts_a_restart_and_score_warns_of_a_run_in_two_folders() {
    let (lab, elsewhere) = (with_guidance("times = 1"), with_guidance("times = 1"));
    let search = |lab| Way::Json(Serve::start(lab, "--arm tip")).result("search", &text_result("found"));
    assert_eq!([search(&lab), search(&lab)].map(|it| texts(&it).concat()), ["found\n\nGo on.", "found"]);
    assert!(!lab.scored_runs("run").1.contains("different trace folders"));
    search(&elsewhere);
    lab.write("trace/elsewhere.jsonl", elsewhere.trace());
    assert_has(&lab.scored_runs("run").1, "different trace folders");
}
