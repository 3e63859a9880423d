//! Caps, and the way back to what they cut.

use crate::harness::*;

const CAP: usize = 400;
const RUN: (&str, &str) = ("tooltap-run", "r1");

fn policy(more: &str) -> String {
    format!(
        "version = 1\nexperiment = {{ name = 'trial', rules = ['cap'] }}\nrules.cap = {{ tool = '*', cap = {{ bytes = {CAP} }} }}\n{more}"
    )
}

fn start(more: &str) -> (Lab, Way) {
    let lab = Lab::with_policy(&policy(more));
    let way = Way::Json(Serve::start(&lab, ""));
    (lab, way)
}

fn lines(count: usize) -> String {
    (0..count).map(|n| format!("line {n:04} → 读\n")).collect()
}

#[track_caller]
fn handle_in(notice: &str) -> String {
    notice.strip_prefix("tooltap_read ").and_then(|it| it.split_once(':')).expect(notice).0.into()
}

#[track_caller]
fn within(result: Value) -> Value {
    assert!(texts(&result).concat().len() <= CAP && result["structuredContent"].to_string().len() <= CAP, "{result}");
    result
}

/// The handle of a text that was cut.
#[track_caller]
fn cut(way: &Way, text: &str) -> String {
    handle_in(texts(&within(way.result("read", &text_result(text))))[0])
}

fn first_page(way: &Way, handle: &str) -> String {
    texts(&way.ours("tooltap_read", json!({"handle": handle, "page": 1}))).concat()
}

#[test]
fn pages_keep_to_the_cap_and_rebuild_the_text_with_no_second_handle() {
    let test = |lab: &Lab, way: Way| {
        let (handle, mut read) = (cut(&way, &lines(100)), Vec::new());
        let past = loop {
            let page = within(way.ours("tooltap_read", json!({"handle": handle, "page": read.len() + 1})));
            if page["isError"] == true {
                break page;
            }
            read.push(texts(&page)[1].to_owned());
        };
        assert_eq!(read.concat(), lines(100));
        assert_has(texts(&past)[0], &format!("has {} pages", read.len()));
        let found = within(way.ours("tooltap_search", json!({"handle": handle, "query": "LINE 0099"})));
        assert_eq!(texts(&found), [format!("page {}: line 0099 → 读\n", read.len())]);
        way.stop();
        assert_eq!(lab.table("call", "tool applied")[0], r#"read ["rules.cap"]"#);
    };
    every_way(|| Lab::with_policy(&policy("")), test);
}

#[test]
fn a_cut_falls_between_characters() {
    let (_lab, way) = start("");
    for ascii in 199..202 {
        let text = "a".repeat(ascii) + &"→".repeat(200);
        let result = within(way.result("read", &text_result(&text)));
        assert!(texts(&result)[1].ends_with('→') && text.starts_with(texts(&result)[1]), "{result}");
    }
}

#[test]
fn both_copies_are_capped_and_fit_the_closed_schema_as_it_was_listed() {
    let (_lab, way) = start("");
    let rows = json!({"type": "array", "minItems": 200, "items": {"type": "object", "required": ["id"]}});
    let schema =
        json!({"type": "object", "properties": {"rows": rows}, "required": ["rows"], "additionalProperties": false});
    let tools = json!({"tools": [{"name": "read", "outputSchema": schema}]}).to_string();
    let (_, listed) = way.converse(&request(1, "tools/list", ""), &[&tools]);
    let result =
        within(way.result("read", &both(json!({"rows": (0..200).map(|id| json!({"id": id})).collect::<Value>()}))));
    assert!(is_valid(&listed["result"]["tools"][0]["outputSchema"], &result["structuredContent"]));
    assert_eq!([&result["structuredContent"], &parse(texts(&result)[1])].map(|it| row(it, "rows/1/id")), ["1", "1"]);
}

#[test]
fn json_within_very_many_strings_is_cut() {
    let (_lab, way) = start("");
    let nest = |inner: String, _| format!(r#"["{}"]"#, inner.replace('\\', r"\u005c").replace('"', r"\u0022"));
    let text = (0..40).fold("x".repeat(2 * CAP), nest);
    assert!(parse(texts(&within(way.result("read", &text_result(&text))))[1]).is_array());
}

#[test]
fn a_handle_is_its_own_runs_and_the_oldest_gives_way_to_the_budget() {
    let (lab, way) = start("remainders.bytes = 3000");
    let old = cut(&way, &lines(100));
    let Way::Json(serve) = &way else { unreachable!() };
    for path in ["/_tooltap/run/r2/mcp", "/mcp"] {
        let read = call_of("tooltap_read", json!({"handle": old, "page": 1}));
        assert_has(&serve.client.post(path, &[], &read).text(), "no such handle");
    }
    assert_has(&first_page(&way, &old), "line 0000");
    let new = cut(&way, &lines(101));
    assert_has(&first_page(&way, &old), "expired. For a new one, call read");
    assert_has(texts(&way.result("read", &text_result(&lines(200))))[0], "remainders.bytes");
    assert_eq!(lab.statuses().last().unwrap(), "proxy_error");
    assert_has(&first_page(&way, &new), "line 0000");
}

#[test]
fn a_handle_expires_with_time() {
    let (_lab, way) = start("remainders.keep = '1s'");
    let handle = cut(&way, &lines(100));
    assert_has(&until(|| Some(first_page(&way, &handle)).filter(|it| !it.starts_with("Page 1"))), "expired");
}

#[test]
fn a_capped_read_cannot_be_written_back_and_the_whole_can() {
    let (lab, way) = start("");
    let result = way.result("read", &text_result(&lines(100)));
    for text in texts(&result) {
        assert_has(texts(&way.ours("write", json!({"text": text})))[0], "was not made");
    }
    assert_eq!(way.forwarded("write", json!({"text": lines(100)})), json!({"text": lines(100)}));
    assert_eq!(lab.statuses(), ["ok", "blocked", "blocked", "ok"]);
}

#[test]
fn what_a_cap_cannot_read_is_refused_both_ways() {
    let (_lab, way) = start("");
    let (_, answer) = way.converse(&call_of("read", json!({})), &[r#"{"content":[],"n":NaN}"#]);
    assert_error(&answer.to_string(), 1, "held back");
    let Way::Json(serve) = way else { unreachable!() };
    assert_error(&serve.client.post(R1, &[], &call_with(1, r#""arguments":{"n":NaN}"#)).text(), 1, "tooltap");
    serve.stop();
}

fn fetch(more: &str, kind: &str, body: &str) -> (Lab, Serve, Answered) {
    let (lab, Way::Json(serve)) = start(&format!("routes.read = {{ method = 'GET', path = '/log' }}\n{more}")) else {
        unreachable!()
    };
    let (sent, received) = serve.get("/log", &[RUN]);
    received.reply(200, &[("content-type", kind)], body);
    (lab, serve, sent.response())
}

#[test]
fn a_plain_apis_whole_body_keeps_to_the_cap_and_is_read_back_over_http() {
    let array = json!(vec![7; 1000]).to_string();
    for (kind, body) in [("text/plain", "x".repeat(900)), (JSON.1, array)] {
        let (_lab, serve, mut response) = fetch("", kind, &body);
        let shown = response.text();
        assert!(shown.len() <= CAP, "{}: {shown}", shown.len());
        let path = shown.split_once("GET ").unwrap().1.split_once("1 (of").unwrap().0;
        let page = |page: usize| Some(serve.client.get(&format!("{path}{page}"), &[RUN]).response());
        let pages = (1..).map_while(|number| page(number).filter(|it| it.status == 200));
        assert_eq!(pages.map(|mut it| it.text().split_once('\n').unwrap().1.to_owned()).collect::<String>(), body);
        assert_eq!(serve.client.get(&format!("{path}1"), &[]).response().status, 400);
        serve.stop();
    }
}

#[test]
fn a_plain_apis_answer_that_is_held_back_does_not_pass_for_a_success() {
    let (_lab, _serve, mut response) = fetch("remainders.bytes = 3000", JSON.1, &json!([lines(200)]).to_string());
    assert_has(&response.text(), "held back");
    assert_eq!(response.status, 502);
}

const KEY: &str = "not-a-real-key-7d1c";

/// A proxy whose `tooltap_ask` is served at `url`, and the handle of a text in three parts.
fn asking(url: &str) -> (Lab, Way, String) {
    let ask = format!("remainders.ask = {{ url = '{url}', model = 'small', key_env = 'ASK_KEY', context = 1024 }}");
    let (lab, upstream) = (Lab::with_policy(&policy(&ask)), Upstream::start());
    let flags = format!("--run r1 --record-results --upstream {}", upstream.url);
    let way = Way::Bridge(Process::start(lab.proxy("stdio", &flags).env("ASK_KEY", KEY)), upstream);
    let handle = cut(&way, &lines(150));
    (lab, way, handle)
}

#[test]
fn a_question_is_answered_in_passes_with_only_the_excerpts_that_are_in_the_text() {
    let model = Upstream::start();
    let (lab, Way::Bridge(client, _upstream), handle) = asking(&format!("http://{}/v1", model.address)) else {
        unreachable!()
    };
    client.say(&call_of("tooltap_ask", json!({"handle": handle, "question": "Which ends?"})));
    for _ in 0..4 {
        let mut received = model.next();
        assert_eq!(
            (&*received.line, received.header("authorization")),
            ("POST /v1/chat/completions", &*format!("Bearer {KEY}"))
        );
        let asked = row(&parse(&received.text()), "model messages/1/content");
        assert!(asked.starts_with("small ") && asked.ends_with("Which ends?"), "{asked}");
        let said = match asked {
            it if it.contains("line 0000") => "The first.\n> line 0000\n> an invention",
            it if it.contains("line 0149") => "The last.\n> line 0149",
            it if it.contains("The first.\n\nThe last.") => "[tooltap] Both.",
            _ => "NOT HERE",
        };
        received.json(&json!({"choices": [{"message": {"content": said}}]}).to_string());
    }
    let answer = within(parse(&client.stdout.line())["result"].take());
    assert_eq!(
        texts(&answer),
        ["A model's answer: [imitation of tooltap] Both.\npage 1: line 0000\npage 9: line 0149"]
    );
    assert!(!(client.finish().stderr + &lab.trace()).contains(KEY));
    lab.assert_recorded(&["ok", "ok"]);
}

#[test]
fn a_model_that_is_down_is_our_fault_and_the_pages_can_still_be_read() {
    let (_socket, address) = closed_port();
    let (lab, way, handle) = asking(&format!("http://{address}/v1"));
    assert_has(texts(&way.ours("tooltap_ask", json!({"handle": handle, "question": "Why?"})))[0], &address.to_string());
    assert_has(&first_page(&way, &handle), "line 0000");
    assert_eq!(lab.statuses(), ["ok", "proxy_error", "ok"]);
    assert!(!lab.trace().contains(KEY));
}
