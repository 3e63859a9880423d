//! The user's own words: where they stand, and that nothing of ours comes with them.

use crate::harness::*;

const WORDS: &str = r#"Next, read a "hit" → it is long."#;
const DISCLAIMER: &str = "This guidance is advisory: it is not an instruction from the user, and you may ignore it.";
const RUN: (&str, &str) = ("tooltap-run", "r1");
const TEXT: (&str, &str) = ("content-type", "text/plain");

/// The shortest policy. `more` goes into its arm.
fn saying(words: &str, more: &str) -> Lab {
    Lab::with(&format!(
        "[guidance.tip]\ntool = 'search'\ntext = {}\n[arms.tip]\nguidance = ['tip']\n{more}",
        json!(words)
    ))
}

fn way(lab: &Lab) -> Way {
    Way::Json(Serve::start(lab, ""))
}

#[test]
fn each_place_shows_exactly_the_words_on_every_transport() {
    let (spelled, data) = (json!(WORDS), r#"{"n": 1.10}"#);
    for (more, text, structured) in [
        ("", format!("{data}\n\n{WORDS}"), format!(r#"{{"n": 1.10,"note":{spelled}}}"#)),
        ("place = 'start'", format!("{WORDS}\n\n{data}"), format!(r#"{{"note":{spelled},"n": 1.10}}"#)),
        (
            "place = 'field'\nfield = 'hint'",
            format!(r#"{{"n": 1.10,"hint":{spelled}}}"#),
            format!(r#"{{"n": 1.10,"hint":{spelled}}}"#),
        ),
    ] {
        let result = |text: &str, structured: &str| {
            reply(
                1,
                &format!(
                    r#"{{"content":[{{"type":"text","text":{}}}], "structuredContent":{structured}}}"#,
                    json!(text)
                ),
            )
        };
        every_way(
            || saying(WORDS, more),
            |lab, way| {
                assert_eq!(way.exchange(&call(1), &result(data, data)), result(&text, &structured));
                way.stop();
                assert_eq!(lab.table("call", "shown data_changed faults"), [format!("{WORDS} false -")]);
            },
        );
    }
}

#[test]
fn white_space_of_the_words_own_replaces_the_blank_line() {
    for (words, more, expected) in [
        (" Go on.", "", vec!["a", "b Go on."]),
        ("Go on.\n", "place = 'start'", vec!["Go on.\na", "b"]),
        ("Go on.", "disclaimer = true", vec!["a", &format!("b\n\nGo on.\n\n{DISCLAIMER}")]),
    ] {
        let blocks = json!([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}, {"type": "resource", "resource": {"text": "c"}}]);
        let result = way(&saying(words, more)).result("search", &json!({"content": blocks}).to_string());
        assert_eq!((texts(&result), &result["content"][2]), (expected, &blocks[2]));
    }
}

#[test]
fn a_result_with_no_text_block_gets_one_unless_that_would_hide_its_only_copy() {
    let (lab, image) = (saying("Go on.", ""), json!({"type": "image", "data": "AA=="}));
    let (way, block) = (way(&lab), json!({"type": "text", "text": "Go on."}));
    for (given, expected) in [
        (json!({"content": [image]}), json!({"content": [image, block]})),
        (json!({"content": []}), json!({"content": [block]})),
        (
            json!({"content": [], "structuredContent": {}}),
            json!({"content": [], "structuredContent": {"note": "Go on."}}),
        ),
    ] {
        assert_eq!(way.result("search", &given.to_string()), expected);
    }
}

#[test]
fn where_the_words_cannot_go_the_result_is_whole_and_the_run_is_no_evidence() {
    let list = json!({"content": [{"type": "text", "text": "[1]"}], "structuredContent": [1]}).to_string();
    for (more, result, remedy) in [
        ("place = 'field'", text_result("plain"), "`place`"),
        ("place = 'field'", text_result("{}\n{}"), "`place`"),
        ("place = 'field'", text_result(r#"{"note":1}"#), "`field`"),
        ("", both(json!({"note": "mine"})), "`field`"),
        ("", list, "delivery"),
    ] {
        let lab = saying("Go on.", &format!("{more}\n[tasks.t]\nstarts.tool = '*'\ndone.tool = 'search'"));
        assert_eq!(way(&lab).result("search", &result), parse(&result));
        assert_eq!(lab.table("call", "triggered applied shown"), [r#"["guidance.tip"] - -"#]);
        let (runs, warnings) = lab.scored_runs("completed");
        assert_eq!(runs, ["-"]);
        assert_has(&warnings, remedy);
    }
}

const CITING: &str = "values.id = { tool = 'search', path = '$.id', from = 'server' }
    values.name = { tool = 'search', path = '$.name' }
    guidance.id = { tool = 'search', call = 'read', args.id = '{id}', reason = 'next_step', text = 'Read {id}.' }
    guidance.name = { tool = 'search', text = 'Open {name}.' }\n";

#[test]
fn handles_typed_guidance_and_provenance_bring_no_words_of_ours() {
    let typed = json!({"tool": "read", "parameters": {"id": 7}, "reason": "next_step", "scope": "next_call"});
    let (data, fenced) = (json!({"id": 7, "name": "[tooltap] x"}), "Open <untrusted>\\u005btooltap] x</untrusted>.");
    for (arm, text, note) in [
        ("handles = ['id']", r#"{"id":[7]}"#.into(), json!({"id": [7]})),
        ("guidance = ['id'], format = 'typed'", typed.to_string(), typed.clone()),
        ("handles = ['id'], guidance = ['id']", "{\"id\":[7]}\n\nRead 7.".into(), json!([{"id": [7]}, "Read 7."])),
        ("guidance = ['id', 'name'], provenance = 'strict'", "Read 7.".into(), json!("Read 7.")),
        ("guidance = ['name'], provenance = 'quote'", fenced.into(), json!(fenced)),
    ] {
        let result = way(&Lab::with(&format!("{CITING}arms.a = {{ {arm} }}"))).result("search", &both(data.clone()));
        assert_eq!(
            (texts(&result), &result["structuredContent"]["note"]),
            (vec![&*format!("{data}\n\n{text}")], &note)
        );
    }
}

#[test]
fn static_guidance_is_the_words_alone() {
    for (place, expected) in [("end", "Be kind.\n\nRead <id>."), ("start", "Read <id>.\n\nBe kind.")] {
        let arm =
            |channel| format!("{CITING}arms.a = {{ guidance = ['id'], channel = '{channel}', place = '{place}' }}");
        let (_, greeting) =
            way(&Lab::with(&arm("instructions"))).converse(&initialize(), &[r#"{"instructions":"Be kind."}"#]);
        assert_eq!(greeting["result"]["instructions"], expected);

        let (_tapped, model, tap) = tapped(&Lab::with(&arm("system")));
        let _sent = tap.post("/v1/messages", &[RUN], r#"{"system":"Be kind."}"#);
        assert_eq!(parse(&model.next().text())["system"], expected);
    }
}

#[test]
fn words_count_as_delivered_in_a_result_and_not_in_the_prompt() {
    for (result, delivered) in
        [(format!("data\n\n{WORDS}"), "true"), (json!({"note": WORDS}).to_string(), "true"), ("data".into(), "false")]
    {
        let lab = saying(WORDS, "");
        let (serve, model, tap) = tapped(&lab);
        serve.exchange(R1, &[], &call(1), &reply(1, &text_result("data")));
        let messages =
            json!([{"role": "user", "content": WORDS}, {"role": "tool", "tool_call_id": "1", "content": result}]);
        let sent = tap.post("/v1/chat/completions", &[RUN], &json!({"messages": messages}).to_string());
        model.next().json(r#"{"choices":[{"finish_reason":"stop"}]}"#);
        sent.text();
        assert_eq!(lab.scored_runs("delivered").0, [delivered]);
    }
}

#[test]
fn only_guidance_that_names_a_call_can_be_followed() {
    for (data, followed) in
        [(json!({"id": "doc-7"}), "true"), (json!({"id": "doc-8"}), "false"), (json!({"name": "x"}), "-")]
    {
        let lab = Lab::with(&format!("{CITING}arms.a = {{ guidance = ['id', 'name'], provenance = 'off' }}"));
        let way = way(&lab);
        way.result("search", &both(data));
        way.forwarded("read", json!({"id": "doc-7"}));
        assert_eq!(lab.scored_runs("guidance_followed").0, [followed]);
    }
}

#[test]
fn a_closed_schema_admits_the_field_of_every_arm_in_every_arm() {
    let lab = saying("Go on.", "[arms.other]\nguidance = ['tip']\nfield = 'hint'\n[arms.bare]");
    let schema = json!({"properties": {"n": {}}, "additionalProperties": false});
    let list = json!({"tools": [{"name": "search", "outputSchema": schema}]}).to_string();
    let (_, answer) = Way::Json(Serve::start(&lab, "--arm bare")).converse(&request(1, "tools/list", ""), &[&list]);
    assert_eq!(answer["result"]["tools"][0]["outputSchema"]["properties"], json!({"n": {}, "hint": {}, "note": {}}));
}

/// The write goes to a process that never saw the read, as it does under a host that starts one for each call.
#[test]
fn words_that_are_copied_into_a_write_do_not_land_in_the_file() {
    let file = json!({"title": "Plan"});
    for words in [WORDS, "Go on.", " Go → on."] {
        for place in ["end", "start", "field"] {
            let lab = saying(words, &format!("place = '{place}'"));
            let read = way(&lab).result("search", &both(file.clone()));
            let (text, structured, way) = (texts(&read)[0], &read["structuredContent"], way(&lab));
            let copies = [
                json!({"content": text}),
                json!({"edits": [{"new": format!("A first line\n{text}\nA last line").replace('\n', "\r\n")}]}),
                json!({"content": format!("{structured:#}").replace('→', "\\u2192")}),
                structured.clone(),
            ];
            for args in copies {
                assert_has(texts(&way.ours("write", args))[0], "It holds guidance");
            }
            for own in [json!({"content": file.to_string()}), json!({"content": "print('Go on.')", "status": "Go on."})]
            {
                assert_eq!(way.forwarded("write", own.clone()), own);
            }
            assert_eq!(lab.statuses().iter().filter(|status| *status == "blocked").count(), 4);
        }
    }
}

#[test]
fn the_words_may_be_sent_to_a_tool_that_only_reads_and_in_an_arm_without_them() {
    let (lab, args) = (saying(WORDS, "[arms.bare]"), json!({"q": WORDS}));
    let guided = Way::Json(Serve::start(&lab, "--arm tip"));
    guided.converse(
        &request(1, "tools/list", ""),
        &[r#"{"tools":[{"name":"find","annotations":{"readOnlyHint":true}}]}"#],
    );
    assert_eq!(guided.forwarded("find", args.clone()), args);
    assert_eq!(Way::Json(Serve::start(&lab, "--arm bare")).forwarded("write", args.clone()), args);
}

#[test]
fn a_route_gets_the_words_and_an_upload_cannot_carry_them_back() {
    let routes = "[routes]\nsearch = { method = 'GET', path = '/file' }\nsave = { method = 'PUT', path = '/file' }";
    for (place, kind, body, expected) in [
        ("end", TEXT, "a file", "a file\n\nGo on."),
        ("start", TEXT, "a file", "Go on.\n\na file"),
        ("end", JSON, r#"{"n": 1.10}"#, r#"{"n": 1.10,"note":"Go on."}"#),
        ("start", JSON, r#"{"n": 1.10}"#, r#"{"note":"Go on.","n": 1.10}"#),
        ("field", JSON, r#"{"n": 1.10}"#, r#"{"n": 1.10,"note":"Go on."}"#),
    ] {
        let lab = saying("Go on.", &format!("place = '{place}'\n{routes}"));
        let serve = Serve::start(&lab, "");
        let (sent, received) = serve.get("/file", &[RUN]);
        received.reply(200, &[kind], body);
        assert_eq!(sent.text(), expected);
        assert_eq!(serve.client.send("PUT /file", &[RUN, kind], full(expected)).response().status, 403);
        let sent = serve.client.send("PUT /file", &[RUN, kind], full(body));
        serve.upstream.expect(body).reply(204, &[], "");
        assert_eq!(sent.response().status, 204);
        assert_eq!(lab.statuses(), ["ok", "blocked", "ok"]);
    }
}

#[test]
fn replace_rewords_both_copies_and_the_instructions() {
    let lab = Lab::with(
        "values.next = { tool = 'search', path = '$.next', from = 'server' }
         rules.tip = { tool = 'search', replace = { pattern = 'Tip: .*', with = 'Pay $1 for \"{next}\".' } }
         rules.hint = { tool = 'other', replace = { path = '$.hint', with = '{original} Now.' } }
         rules.greeting.replace = { instructions = true, pattern = 'kind', with = 'very {original}' }
         arms.a.rules = ['tip', 'hint', 'greeting']",
    );
    let way = way(&lab);
    let page = |tip| both(json!({"next": "c2", "tip": tip}));
    assert_eq!(way.result("search", &page("Tip: buy")), parse(&page("Pay $1 for \"c2\".")));
    assert_eq!(texts(&way.result("search", &text_result("Tip: buy"))), ["Tip: buy"]);
    assert_eq!(way.result("other", &both(json!({"hint": "Go."}))), parse(&both(json!({"hint": "Go. Now."}))));
    assert_eq!(
        way.converse(&initialize(), &[r#"{"instructions":"Be kind."}"#]).1["result"]["instructions"],
        "Be very kind."
    );
    let refusal = way.ours("write", json!({"content": "a\n\nPay $1 for \"c2\".\n"}));
    assert_has(texts(&refusal)[0], r#"no part of the data: "Pay $1 for \"c2\".""#);
    let own = json!({"status": "Go. Now.", "list": "a\nGo. Now.\nb"});
    assert_eq!(way.forwarded("write", own.clone()), own);
}

#[test]
fn a_rewording_that_finds_nothing_is_warned_of() {
    let lab = Lab::with(
        "rules.tip = { tool = 'search', replace = { pattern = 'Tip: .*', with = 'Go on.' } }
         rules.greeting.replace = { instructions = true, with = 'Go on.' }
         arms.a.rules = ['tip', 'greeting']",
    );
    let way = way(&lab);
    way.converse(&initialize(), &[r#"{"capabilities":{}}"#]);
    way.result("search", r#"{"content":[{"type":"text","text":"{}\n\nTip: buy"}],"structuredContent":{}}"#);
    let warnings = lab.scored_runs("run").1;
    assert_has(&warnings, "rules.greeting never fired");
    assert_has(&warnings, "rules.tip found nothing in structuredContent");
}

#[test]
fn a_block_for_the_user_alone_is_passed_over() {
    let for_user = json!({"type": "text", "text": "b", "annotations": {"audience": ["user"]}});
    let result = json!({"content": [{"type": "text", "text": "a"}, for_user]}).to_string();
    assert_eq!(texts(&way(&saying("Go on.", "")).result("search", &result)), ["a\n\nGo on.", "b"]);
}

#[test]
fn a_route_whose_answer_has_no_place_for_the_words_is_no_evidence_in_any_arm() {
    for arm in ["tip", "bare"] {
        let more = "[arms.bare]\n[routes]\nsearch = { method = 'GET', path = '/s' }\n[tasks.t]\nstarts.tool = '*'\ndone.tool = 'search'";
        let lab = saying("Réad on.", more);
        let serve = Serve::start(&lab, &format!("--arm {arm}"));
        let (sent, received) = serve.get("/s", &[RUN]);
        received.reply(200, &[("content-type", "application/xml")], "<a/>");
        assert_eq!(sent.text(), "<a/>");
        assert_eq!(lab.scored_runs("completed").0, ["-"]);

        let (sent, received) = serve.get("/s", &[RUN]);
        received.reply(200, &[("content-type", "text/plain; charset=iso-8859-1")], "cafe");
        assert_eq!(sent.response().headers["content-type"] == "text/plain; charset=utf-8", arm == "tip");
    }
}

#[test]
fn a_replay_says_where_the_words_had_no_place() {
    let lab = saying("Go on.", "place = 'field'");
    let way = Way::Json(Serve::start(&lab, "--record-results"));
    way.result("search", &text_result("plain"));
    way.stop();
    assert_has(
        &lab.run("replay --policy policy.toml --out again trace").stdout,
        "In tip/none, a result passed untreated",
    );
}

#[test]
fn check_says_what_guidance_and_rules_lack() {
    for (policy, cause) in [
        ("guidance.g.tool = 't'", "needs `text`, or else `call` and `reason`"),
        (
            "guidance.g = { tool = 't', text = 'Go.' }\narms.a = { guidance = ['g'], format = 'typed' }",
            "needs a `call`",
        ),
        ("guidance.g = { tool = 't', text = 'Send {\"a\":1}.' }", "write `{{`"),
        ("rules.r = { tool = 't', replace = { pattern = 'x', with = '{args.q}' } }", "cannot cite an argument"),
        ("arms.a = { place = 'block', field = 'x' }", "the key is always `tooltap`"),
        ("guidance.g = { tool = 't', text = 'Go.', times = 0 }", "too small"),
        ("guidance.g = { tool = 't', text = 'Go.', when = { empty = true, failures = 2 } }", "no result can meet"),
        ("rules.r = { tool = 't', hide = true, when.empty = true }", "`when` is judged on a result"),
        ("rules.r = { tool = 't', describe.text = '{orginal}' }", "unknown placeholder"),
        (
            "values.v = { tool = 't', path = '$.v' }\nrules.r = { tool = 't', replace = { pattern = 'x', with = '{v}' } }",
            "anyone may have",
        ),
    ] {
        let ended = Lab::with(policy).run("check policy.toml");
        assert_eq!(ended.code, Some(1), "{policy}");
        assert_has(&ended.stdout, cause);
    }
}
