//! The tool list: `describe` and `hide`, and what a reload does to a list that a client holds.

use crate::harness::*;

const TUNED: &str = "
    rules.clearer = { tool = 'search', describe = { text = '{original} Be \"brief\".', parameters = { q = 'Keywords.', 'page.size' = '{original} Few.' } } }
    rules.no_legacy = { tool = 'legacy_*', hide = true }
    arms = { bare = {}, tuned.rules = ['clearer', 'no_legacy'] }
    tasks.t = { starts.tool = '*', done.tool = 'search' }\n";

const SEARCH: &str = r#"{"name":"search", "description":"Finds \u00e9.","inputSchema":{"properties":{"q":{"description":"Query"},"page":{"properties":{"size":{"maximum":1.10}}}}}}"#;
const DESCRIBED: &str = r#"{"name":"search", "description":"Finds é. Be \"brief\".","inputSchema":{"properties":{"q":{"description":"Keywords."},"page":{"properties":{"size":{"maximum":1.10,"description":"Few."}}}}}}"#;

fn list(params: &str) -> String {
    request(1, "tools/list", params)
}

fn page(tools: &str, more: &str) -> String {
    reply(1, &format!(r#"{{"tools":[{tools}]{more}}}"#))
}

#[test]
fn an_arm_describes_and_hides_tools_on_every_page_and_transport() {
    let (first, second) = (
        page(r#"{"name":"legacy_a"}"#, r#","nextCursor":"2""#),
        page(&format!(r#"{SEARCH},{{"name":"legacy_b"}}"#), ""),
    );
    every_way_with(
        "--arm tuned",
        || Lab::with(TUNED),
        |lab, way| {
            assert_eq!(way.exchange(&list(""), &first), page("", r#","nextCursor":"2""#));
            assert_eq!(way.exchange(&list(r#""cursor":"2""#), &second), page(DESCRIBED, ""));
            assert_eq!(texts(&way.ours("legacy_a", json!({}))), ["Unknown tool: legacy_a"]);
            way.stop();
            assert_eq!(
                lab.table("list", "tools hidden described/search.q"),
                [r#"- ["legacy_a"] -"#, r#"["search"] ["legacy_b"] Keywords."#]
            );
            assert_eq!(lab.table("call", "status applied"), [r#"blocked ["rules.no_legacy"]"#]);
            assert_eq!(lab.scored_runs("triggered completed"), (vec!["true false".into()], String::new()));
        },
    );
    let lab = Lab::with(TUNED);
    let way = Way::Json(Serve::start(&lab, "--arm bare"));
    assert_eq!(way.exchange(&list(""), &second), second);
    way.result("legacy_b", &text_result("done"));
    assert_has(&lab.table("list", "triggered")[0], "rules.clearer");
    assert_eq!(lab.table("call", "status triggered applied"), [r#"ok ["rules.no_legacy"] -"#]);
}

#[test]
fn our_own_tools_stand_on_a_page_whose_others_are_all_hidden() {
    let lab = Lab::with(&format!("{TUNED}experiment.rules = ['cap']\nrules.cap = {{ tool = '*', cap.bytes = 900 }}"));
    let got = Serve::start(&lab, "--arm tuned").exchange(R1, &[], &list(""), &page(r#"{"name":"legacy_a"}"#, ""));
    assert_eq!(row(&parse(&got), "result/tools/0/name result/tools/1/name"), "tooltap_read tooltap_search");
}

#[test]
fn a_list_that_differs_by_arm_is_kept_from_caches_in_every_arm() {
    for arm in ["bare", "tuned"] {
        let cached = page(SEARCH, r#","resultType":"complete","ttlMs":60000,"cacheScope":"public""#);
        let got = Serve::start(&Lab::with(TUNED), &format!("--arm {arm}")).exchange(R1, &[], &list(MODERN), &cached);
        assert_eq!(row(&parse(&got), "result/ttlMs result/cacheScope"), "0 private");
    }
}

#[test]
fn a_run_that_was_given_no_list_of_its_own_is_no_evidence_in_any_arm() {
    for arm in ["bare", "tuned"] {
        let lab = Lab::with(&format!("{TUNED}runs.assign_by = 'header:x-user'"));
        let serve = Serve::start(&lab, &format!("--arm {arm}"));
        let headers = |run, user| [("tooltap-run", run), ("x-user", user)];
        serve.exchange("/mcp", &headers("r1", "ann"), &list(""), &page(SEARCH, ""));
        for (run, user) in [("r1", "ann"), ("r2", "ann"), ("r3", "bo")] {
            serve.exchange("/mcp", &headers(run, user), &call(1), &answer(1));
        }
        // Too late for the model to have seen it.
        serve.exchange("/mcp", &headers("r3", "bo"), &list(""), &page(SEARCH, ""));
        let (runs, warnings) = lab.scored_runs("run completed");
        assert_eq!(runs, ["r1 true", "r2 true", "r3 -"]);
        assert_has(&warnings, "not given a tool list");
    }
}

#[test]
fn a_nested_parameter_is_found_behind_a_reference_and_in_a_list() {
    let size = json!({"properties": {"size": {}}});
    for nested in [json!({"anyOf": [{"$ref": "#/$defs/P"}, {"type": "null"}]}), json!({"items": size})] {
        let schema = json!({"$defs": {"P": size}, "properties": {"page": nested, "q": {"$ref": "#/properties/q"}}});
        let tool = json!({"name": "search", "inputSchema": schema}).to_string();
        let got = Serve::start(&Lab::with(TUNED), "--arm tuned").exchange(R1, &[], &list(""), &page(&tool, ""));
        assert_eq!(got.matches(r#""size":{"description":"Few."}"#).count(), 1, "{got}");
    }
}

#[test]
fn a_condition_on_a_tool_that_is_not_listed_is_warned_of() {
    let lab = Lab::with(
        "guidance.g = { tool = 'search', text = 'Go.', when.unless.tool = 'serach' }\narms.a.guidance = ['g']",
    );
    Serve::start(&lab, "").exchange(R1, &[], &list(""), &page(SEARCH, ""));
    assert_has(&lab.scored_runs("run").1, "`serach`, which is in no run's tool list");
}

#[test]
fn check_refuses_a_list_by_arm_where_runs_are_named_after_the_list() {
    for (runs, code, said) in [
        ("from = ['meta:threadId']", 1, "cannot depend on the run"),
        ("from = ['header:x-run'], assign_by = 'baggage:user'", 1, "cannot depend on the run"),
        ("from = ['header:x-run', 'traceparent']", 0, "the runs that it names miss"),
        ("from = ['session']", 0, "policy.toml: ok\n"),
    ] {
        let ended = Lab::with(&format!("{TUNED}runs = {{ {runs} }}")).run("check policy.toml");
        assert_eq!(ended.code, Some(code), "{runs}");
        assert_has(&ended.stdout, said);
    }
}

#[test]
fn a_name_that_matches_nothing_is_warned_of_once_by_the_proxy_and_by_score() {
    let lab = Lab::with(&TUNED.replace("q = ", "query = "));
    let serve = Serve::start(&lab, "--arm bare");
    for _ in 0..2 {
        serve.exchange(R1, &[], &list(""), &page(SEARCH, ""));
    }
    assert_eq!(lab.records("list").len(), 1);
    for warnings in [serve.stop().stderr, lab.scored_runs("run").1] {
        let counts = ["`query`, which is no parameter", "`legacy_*`, which matches no tool", "page.size"];
        assert_eq!(counts.map(|part| warnings.matches(part).count()), [1, 1, 0], "{warnings}");
    }
}

#[test]
fn show_and_replay_tell_what_a_run_was_listed() {
    let listed = |lab: &Lab, flags| {
        let tools = page(&format!(r#"{SEARCH},{{"name":"legacy_a"}}"#), "");
        Serve::start(lab, flags).exchange(R1, &[], &list(""), &tools);
    };
    let lab = Lab::with(TUNED);
    listed(&lab, "--arm tuned");
    let shown = lab.run("show r1 trace").stdout;
    ["(tool list) search\n", "legacy_a", "search.q: Keywords."].iter().for_each(|part| assert_has(&shown, part));

    let lab = Lab::plain();
    listed(&lab, "--record-results");
    lab.write("new.toml", format!("version = 2\n{TUNED}"));
    let replayed = lab.run("replay --policy new.toml --out again trace").stdout;
    for part in [
        "in bare/none\n    unchanged",
        "- search.q: Query",
        "+ search.q: Keywords.",
        "- legacy_a",
        "Every treatment fired",
    ] {
        assert_has(&replayed, part);
    }
    assert_has(&lab.run("show replay:default:r1:tuned/none again").stdout, "search.q: Keywords.");
}

const BEFORE: &str =
    "version = 2\nruns.from = ['meta:threadId']\ntasks.t = { starts.tool = '*', done.tool = 'search' }\n";
const CLOSED: &str = r#"{"name":"search","outputSchema":{"properties":{"n":{}},"additionalProperties":false}}"#;
const CHANGED: &str = r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#;

fn guided_policy(words: &str) -> String {
    format!("{BEFORE}guidance.g = {{ tool = 'search', text = '{words}' }}\narms.default.guidance = ['g']")
}

fn call_in(thread: &str) -> String {
    call_with(1, &format!(r#""_meta":{{"threadId":"{thread}"}}"#))
}

#[test]
fn a_reload_that_changes_the_list_tells_each_stream_that_listens_for_that() {
    let lab = Lab::with_policy(BEFORE);
    let serve = Serve::start(&lab, "");
    let greeting = serve.exchange("/mcp", &[], &initialize(), &reply(0, r#"{"capabilities":{"tools":{}}}"#));
    assert_eq!(row(&parse(&greeting), "result/capabilities/tools/listChanged"), "true");
    serve.exchange("/mcp", &[SESSION], &list(""), &page(CLOSED, ""));
    let subscribe =
        |id, kind| request(id, "subscriptions/listen", &format!(r#"{MODERN},"notifications":{{"{kind}":true}}"#));
    let named = r#"changed","params":{"_meta":{"io.modelcontextprotocol/subscriptionId":7}}"#;
    let mut streams = [
        (open_stream(serve.get("/mcp", &[SESSION, ACCEPT])), event(CHANGED)),
        (
            open_stream(serve.post("/mcp", &[], &subscribe(7, "toolsListChanged"))),
            event(&CHANGED.replace("changed\"", named)),
        ),
        (open_stream(serve.post("/mcp", &[], &subscribe(8, "promptsListChanged"))), String::new()),
        (open_stream(serve.get("/prices", &[ACCEPT])), String::new()),
    ];
    let mut expect = |is_told: bool| {
        for ((client, server), told) in &mut streams {
            client.expect(if is_told { told } else { "" });
            server.send(event(PROGRESS));
            client.expect(&event(PROGRESS));
        }
    };
    expect(false);
    serve.reload(&lab, &guided_policy("Go on."));
    expect(true);
    serve.reload(&lab, &guided_policy("Other words, and the same list."));
    expect(false);
}

#[test]
fn a_client_that_has_not_listed_again_gets_nothing_that_it_would_reject() {
    for session in [&[SESSION][..], &[]] {
        let lab = Lab::with_policy(BEFORE);
        let (serve, result) = (Serve::start(&lab, ""), reply(1, &both(json!({"n": 1}))));
        serve.exchange("/mcp", session, &list(""), &page(CLOSED, ""));
        serve.reload(&lab, &guided_policy("Go on."));

        let (sent, received) = serve.post("/mcp", session, &call_in("stale"));
        received.reply(200, &[SSE], event(&result));
        assert_eq!(sent.text(), event(CHANGED) + &event(&result));
        assert_has(&serve.exchange("/mcp", session, &list(""), &page(CLOSED, "")), r#""note":{}"#);
        assert_has(&serve.exchange("/mcp", session, &call_in("fresh"), &result), "Go on.");

        // The run goes on under its own policy, so the new list must still admit its guidance.
        serve.reload(&lab, BEFORE);
        assert_has(&serve.exchange("/mcp", session, &list(""), &page(CLOSED, "")), r#""note":{}"#);
        assert_has(&serve.exchange("/mcp", session, &call_in("fresh"), &result), "Go on.");
        let (runs, warnings) = lab.scored_runs("run completed");
        assert_eq!(runs, ["fresh true", "stale -"]);
        assert_has(&warnings, "holds a tool list from before a reload");
    }
}

#[test]
fn an_open_schema_needs_no_new_list() {
    let lab = Lab::with_policy(BEFORE);
    let serve = Serve::start(&lab, "");
    serve.exchange("/mcp", &[SESSION], &list(""), &page(&CLOSED.replace("false", "true"), ""));
    serve.reload(&lab, &guided_policy("Go on."));
    assert_has(&serve.exchange("/mcp", &[SESSION], &call_in("next"), &reply(1, &both(json!({"n": 1})))), "Go on.");
}
