//! What holds for a message on every transport.

use crate::harness::*;

/// The result reaches the client with its treatment and no other change.
#[track_caller]
fn assert_treated(lab: &Lab, way: &Way, request: &str, answer: &str) {
    assert_eq!(way.exchange(request, answer), lab.expected(answer));
}

#[track_caller]
fn assert_untouched(way: &Way, request: &str, answer: &str) {
    assert_eq!(way.exchange(request, answer), answer);
}

fn complete() -> String {
    RESULT.replacen('{', r#"{"resultType":"complete","#, 1)
}

#[test]
fn images_meta_and_unknown_keys_stay_in_their_order() {
    let image = r#"{"type":"image","data":"AAAA","mimeType":"image/png"}"#;
    let result = format!(
        r#"{{"zebra":[ ],"_meta":{{"b":1,"a":2}},"structuredContent":{{"z":0,"a":-0.0}},"content":[{image} ,{}]}}"#,
        r#"{"text":"x\n\nTip: buy","type":"text","later":true}"#
    );
    every_way_plain_and_treated(|lab, way| {
        assert_treated(lab, &way, &call(1), &format!(r#"{{"result":{result},"extra":null, "id":1,"jsonrpc":"2.0"}}"#));
        way.stop();
        lab.assert_recorded(&["ok"]);
        assert_eq!(lab.records("call")[0]["data_changed"], lab.has_policy());
    });
}

#[test]
fn numbers_keep_their_digits_on_the_wire_and_in_the_trace() {
    every_way_plain_and_treated(|lab, way| {
        for number in ["9223372036854775807", "1.10", "1e400"] {
            let request = call_with(number, &format!(r#""arguments":{{"given":{number}}}"#));
            let result = RESULT.replace(r#""n" : 1.10"#, &format!(r#""found":{number}"#));
            assert_treated(lab, &way, &request, &reply(number, &result));
            assert_has(&lab.trace(), &format!(r#""args":{{"given":{number}}}"#));
            assert_has(&lab.trace(), &format!(r#""found":{number}}}"#));
        }
        assert_eq!(lab.score("--final trace")[0]["runs"], 1);
    });
}

#[test]
fn an_answer_finds_its_call_when_the_server_respells_the_id() {
    every_way_plain_and_treated(|lab, way| {
        for (sent, echoed) in [("1.0", "1"), ("9223372036854775807", "9223372036854776000"), (r#""\u0061""#, r#""a""#)]
        {
            assert_treated(lab, &way, &call(sent), &answer(echoed));
        }
        way.stop();
        lab.assert_recorded(&["ok"; 3]);
    });
}

#[test]
fn escapes_and_spaces_do_not_hide_a_call() {
    let request = r#"{ "params" : {"n\u0061me":"se\u0061rch"},	"m\u0065thod":"tools\/call", "id":1, "jsonrpc":"2.0" }"#;
    every_way_plain_and_treated(|lab, way| {
        assert_treated(lab, &way, request, &answer(1).replace("result", r"r\u0065sult"));
        assert_eq!(lab.table("call", "tool status"), ["search ok"]);
    });
}

#[test]
fn errors_are_relayed_unchanged_and_recorded_by_kind() {
    every_way_plain_and_treated(|lab, way| {
        let error = r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"no","data":{"x":1.0}}}"#;
        assert_untouched(&way, &request(1, "server/discover", MODERN), error);
        assert_untouched(&way, &call(1), error);
        assert_untouched(&way, &call(2), &reply(2, r#"{"content":[{"type":"text","text":"no"}],"isError":true}"#));
        way.stop();
        lab.assert_recorded(&["rpc_error", "tool_error"]);
    });
}

#[test]
fn a_batch_answered_out_of_order_is_matched_by_id() {
    let other = request(r#""1""#, "tools/call", r#""name":"other""#);
    let batch = format!("[{}, {other},{PROGRESS},{}]", call(1), request(2, "ping", ""));
    let answers = |search: &str| format!("[{} ,{},{search}]", reply(2, "{}"), answer(r#""1""#));
    every_way_plain_and_treated(|lab, way| {
        assert_eq!(way.exchange(&batch, &answers(&answer(1))), answers(&lab.expected(&answer(1))));
        way.stop();
        assert_eq!(lab.table("call", "seq tool status"), ["2 other ok", "1 search ok"]);
    });
}

#[test]
fn rounds_of_input_are_one_call() {
    every_way_plain_and_treated(|lab, way| {
        let asks =
            |state| RESULT.replacen('{', &format!(r#"{{"resultType":"input_required","requestState":"{state}","#), 1);
        let again = |id, state| call_with(id, &format!(r#"{MODERN},"requestState":"{state}","inputResponses":{{}}"#));
        assert_untouched(&way, &call_with(1, MODERN), &reply(1, &asks("s1")));
        assert_untouched(&way, &again(2, "s1"), &reply(2, &asks("s2")));
        assert_treated(lab, &way, &again(3, "s2"), &reply(3, &complete()));
        way.stop();
        assert_eq!(lab.table("call", "seq status rounds"), ["1 ok 2"]);
    });
}

#[test]
fn a_call_whose_input_never_comes_is_cancelled() {
    every_way(
        || Lab::with_policy("version = 1\nexperiment.name = 't'\nruns.idle = '1s'"),
        |lab, way| {
            assert_untouched(
                &way,
                &call_with(1, MODERN),
                &reply(1, r#"{"resultType":"input_required","inputRequests":{}}"#),
            );
            lab.await_statuses();
            way.stop();
            lab.assert_recorded(&["cancelled"]);
        },
    );
}

#[test]
fn a_result_of_an_unknown_type_passes_and_is_not_the_agents_fault() {
    every_way_plain_and_treated(|lab, way| {
        assert_untouched(&way, &call_with(1, MODERN), &reply(1, &complete().replace("complete", "partial")));
        assert_eq!(lab.statuses(), ["proxy_error"]);
    });
}

#[test]
fn a_legacy_tasks_result_is_treated_at_each_fetch_and_recorded_once() {
    every_way_plain_and_treated(|lab, way| {
        let (task, working) = (r#""taskId":"t1""#, r#"{"taskId":"t1","status":"working"}"#);
        assert_untouched(
            &way,
            &call_with(1, r#""task":{"ttl":60000}"#),
            &reply(1, &format!(r#"{{"task":{working}}}"#)),
        );
        assert_untouched(&way, &request(2, "tasks/get", task), &reply(2, working));
        lab.assert_recorded(&[]);
        for id in [3, 4] {
            assert_treated(lab, &way, &request(id, "tasks/result", task), &answer(id));
        }
        way.stop();
        lab.assert_recorded(&["ok"]);
    });
}

#[test]
fn a_modern_tasks_result_is_treated_at_each_delivery_and_recorded_once() {
    let poll = |id| request(id, "tasks/get", &format!(r#""taskId":"t1",{MODERN}"#));
    let done = format!(r#""taskId":"t1","status":"completed","result":{}"#, complete());
    every_way_plain_and_treated(|lab, way| {
        let state = |kind| format!(r#"{{"resultType":"{kind}","taskId":"t1","status":"working"}}"#);
        assert_untouched(&way, &call_with(1, MODERN), &reply(1, &state("task")));
        assert_untouched(&way, &poll(2), &reply(2, &state("complete")));
        for id in [3, 4] {
            assert_treated(lab, &way, &poll(id), &reply(id, &format!(r#"{{"resultType":"complete",{done}}}"#)));
        }
        if matches!(way, Way::Stdio(_) | Way::Events(_)) {
            let listen = request(5, "subscriptions/listen", MODERN);
            assert_treated(lab, &way, &listen, &notification("notifications/tasks", &done));
        }
        way.stop();
        lab.assert_recorded(&["ok"]);
    });
}

#[test]
fn a_cancelled_task_is_a_cancelled_call() {
    every_way(Lab::plain, |lab, way| {
        assert_untouched(&way, &call(1), &reply(1, r#"{"task":{"taskId":"t1","status":"working"}}"#));
        let cancelled = reply(2, r#"{"taskId":"t1","status":"cancelled"}"#);
        assert_untouched(&way, &request(2, "tasks/cancel", r#""taskId":"t1""#), &cancelled);
        lab.assert_recorded(&["cancelled"]);
    });
}

#[test]
fn a_paged_list_keeps_its_cursors_and_its_schema_admits_the_treated_result() {
    let schema = r#"{"type":"object","properties":{"next":{},"n":{}},"additionalProperties":false}"#;
    let pages =
        [("", "read", r#","nextCursor":"p\u0032""#), ("p2", "search", r#","nextCursor":"""#), ("", "write", "")];
    every_way_plain_and_treated(|lab, way| {
        for (id, (cursor, tool, next)) in pages.into_iter().enumerate() {
            let page = reply(id, &format!(r#"{{"tools":[{{"name":"{tool}","outputSchema":{schema}}}]{next}}}"#));
            let got = way.exchange(&request(id, "tools/list", &format!(r#""cursor":"{cursor}""#)), &page);
            if tool == "search" && lab.has_policy() {
                let (listed, data) = (parse(&got)["result"]["tools"].clone(), parse(&guided(RESULT)));
                assert_eq!(listed.as_array().unwrap().len(), 1);
                assert!(is_valid(&listed[0]["outputSchema"], &data["structuredContent"]), "{got}");
                assert!(!is_valid(&listed[0]["outputSchema"], &json!({"other": 1})), "{got}");
                assert!(got.ends_with(&[next, "}}"].concat()), "{got}");
            } else {
                assert_eq!(got, page);
            }
        }
    });
}

#[test]
fn a_list_is_kept_from_caches_only_if_it_depends_on_the_run() {
    let tools = r#""tools":[{"name":"search","outputSchema":{"type":"object","additionalProperties":false}}]"#;
    let page = reply(1, &format!(r#"{{"resultType":"complete",{tools},"ttlMs":60000,"cacheScope":"public"}}"#));
    for (share, fields) in [("", "60000 public"), ("share = 0.5", "0 private")] {
        every_way(
            || Lab::treated(share),
            |_, way| {
                let got = parse(&way.exchange(&request(1, "tools/list", MODERN), &page));
                assert_eq!(row(&got["result"], "ttlMs cacheScope"), fields);
            },
        );
    }
}

#[test]
fn static_guidance_stands_in_the_instructions_of_both_eras_and_in_no_result() {
    let policy = POLICY.replace(r#"rules = ["footer"]"#, r#"channel = "instructions""#);
    every_way(
        || Lab::with_policy(&policy),
        |_, way| {
            let modern = r#"{"resultType":"complete","instructions":"Theirs.","ttlMs":9,"cacheScope":"public"}"#;
            for (hello, result, cache) in [
                (request(0, "server/discover", MODERN), modern, "0 private"),
                (initialize(), r#"{"instructions":"Theirs."}"#, "- -"),
            ] {
                let got = &parse(&way.exchange(&hello, &reply(0, result)))["result"];
                let instructions = row(got, "instructions");
                assert!(instructions.contains("Go on.") && instructions.ends_with("Theirs."), "{instructions}");
                assert_eq!(row(got, "ttlMs cacheScope"), cache);
            }
            assert_untouched(&way, &call(1), &answer(1));
        },
    );
}

#[test]
fn text_delivery_removes_the_structured_copy_and_its_schema() {
    every_way(
        || Lab::treated(r#"delivery = "text""#),
        |_, way| {
            let page = reply(1, r#"{"tools":[{"name":"search","outputSchema":{"type":"object"}}]}"#);
            assert_eq!(
                way.exchange(&request(1, "tools/list", ""), &page),
                reply(1, r#"{"tools":[{"name":"search"}]}"#)
            );
            let got = parse(&way.exchange(&call(2), &answer(2)));
            assert_eq!(row(&got["result"], "structuredContent content/0/text"), format!("- {GUIDANCE}"));
        },
    );
}

#[test]
fn prompts_and_other_tools_pass_untouched() {
    every_way_plain_and_treated(|lab, way| {
        let prompt = r#"{"messages":[{"role":"user","content":{"type":"text","text":"x\n\nTip: buy"}}]}"#;
        assert_untouched(&way, &request(1, "prompts/get", r#""name":"search""#), &reply(1, prompt));
        assert_untouched(&way, &request(2, "tools/call", r#""name":"other""#), &answer(2));
        way.stop();
        assert_eq!(lab.table("call", "tool data_changed shown"), ["other false -"]);
    });
}
