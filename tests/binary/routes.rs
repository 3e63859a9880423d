//! Plain HTTP APIs under `tooltap serve`.

use crate::harness::*;

const RUN: (&str, &str) = ("tooltap-run", "r1");
const BINARY: (&str, &str) = ("content-type", "application/octet-stream");
const OURS: &str = r#""tooltap":{"guidance":["Go on."]}"#;

/// Makes one endpoint the tool `search`.
fn start(method: &str, more: &str) -> (Lab, Serve) {
    let route = format!("[routes.search]\nmethod = '{method}'\npath = '/repos/{{owner}}/{{*rest}}'\n{more}");
    let lab = Lab::treated(&route);
    let serve = Serve::start(&lab, "");
    (lab, serve)
}

fn fetch(serve: &Serve, status: u16, headers: Headers, body: impl AsRef<[u8]>) -> Answered {
    let (sent, received) = serve.get("/repos/ann/notes", &[RUN]);
    received.reply(status, headers, body);
    sent.response()
}

#[test]
fn a_json_object_gets_guidance_as_its_first_key_and_is_kept_from_caches() {
    let (lab, serve) = start("GET", "");
    let (sent, received) = serve.get("/repos/ann/notes", &[RUN, ("if-none-match", "\"v1\"")]);
    assert_eq!(received.header("if-none-match"), "");
    let body = " {\"next\":\"c2\",\n \"n\":1.10,\"note\":\"x\\n\\nTip: buy\"}\n";
    received.reply(200, &[JSON, ("etag", "\"v1\""), ("content-encoding", "gzip")], gzip(body));
    let mut response = sent.response();
    assert_eq!(response.text(), format!(" {{{OURS},\"next\":\"c2\",\n \"n\":1.10,\"note\":\"x\"}}\n"));
    assert_eq!(["etag", "content-encoding", "cache-control"].map(|it| response.header(it)), ["", "", "no-store"]);
    assert_eq!(lab.table("call", "run tool status data_changed"), ["r1 search ok true"]);
}

#[test]
fn text_gets_guidance_first_and_then_a_blank_line() {
    let (_lab, serve) = start("GET", "");
    let got = fetch(&serve, 200, &[("content-type", "text/plain; charset=utf-8")], "读\r\n\"x\"\n\nTip: buy").text();
    assert_eq!(got, format!("{GUIDANCE}\n\n读\r\n\"x\""));
}

#[test]
fn an_array_has_room_for_guidance_only_when_wrapped() {
    let list = r#"[1.10, "x\n\nTip: buy"]"#;
    let (lab, serve) = start("GET", "");
    assert_eq!(fetch(&serve, 200, &[JSON], list).text(), r#"[1.10, "x"]"#);
    assert_has(&lab.table("call", "faults")[0], "wrap");
    let (_lab, serve) = start("GET", "wrap = 'items'");
    assert_eq!(fetch(&serve, 200, &[JSON], list).text(), format!(r#"{{{OURS},"items":[1.10, "x"]}}"#));
}

#[test]
fn null_stays_json_and_is_wrapped_like_any_other_value() {
    let (lab, serve) = start("GET", "");
    assert_eq!(fetch(&serve, 200, &[JSON], "null").text(), "null");
    assert_has(&lab.table("call", "faults")[0], "wrap");
    let (_lab, serve) = start("GET", "wrap = 'items'");
    assert_eq!(fetch(&serve, 200, &[JSON], "null").text(), format!(r#"{{{OURS},"items":null}}"#));
}

#[test]
fn path_query_and_body_become_the_arguments_and_the_earlier_wins() {
    let (lab, serve) = start("POST", "");
    for (kind, body) in [
        (JSON.1, r#"{"owner":"bob", "q":"late","n":[1]}"#),
        ("application/x-www-form-urlencoded", "n=a+b&q=late"),
        ("application/merge-patch+json", "[1]"),
    ] {
        let line = "POST /repos/a%20n/x/y?q=early&owner=eve";
        let sent = serve.client.send(line, &[RUN, ("content-type", kind)], full(body));
        let received = serve.upstream.expect(body);
        assert_eq!(received.line, line);
        received.reply(204, &[], "");
        assert_eq!(sent.response().status, 204);
    }
    let args = |last| format!(r#"{{"owner":"a n","rest":"x/y","q":"early",{last}}}"#);
    assert_eq!(lab.table("call", "args"), [r#""n":[1]"#, r#""n":"a b""#, r#""body":[1]"#].map(args));
}

#[test]
fn statuses_are_relayed_and_say_whose_fault_a_call_is() {
    let (lab, serve) = start("GET", "");
    for status in [401, 408, 429, 500, 404, 422] {
        let mut response = fetch(&serve, status, &[JSON], r#"{"error": 1}"#);
        assert_eq!((response.status, &*response.text()), (status, r#"{"error": 1}"#));
    }
    let (sent, received) = serve.get("/repos/ann/notes", &[RUN]);
    drop(received);
    assert_eq!(sent.response().status, 502);
    lab.assert_recorded(&[&["upstream_error"; 4][..], &["tool_error"; 2], &["upstream_error"]].concat());
}

#[test]
fn an_answer_that_is_not_what_it_claims_passes_and_is_counted() {
    let (lab, serve) = start("GET", "");
    assert_eq!(fetch(&serve, 200, &[JSON], "{oops").text(), "{oops");
    assert_eq!(fetch(&serve, 200, &[("content-type", "text/plain")], b"caf\xe9").bytes(), b"caf\xe9");
    assert_eq!(lab.table("call", "faults").iter().filter(|faults| faults.contains("untreated")).count(), 2);
}

#[test]
fn a_followed_redirect_is_one_call() {
    let (lab, serve) = start("GET", "");
    assert_eq!(fetch(&serve, 307, &[("location", "/repos/ann/notes/")], "").status, 307);
    let (sent, received) = serve.get("/repos/ann/notes/", &[RUN]);
    received.json("{}");
    assert_eq!(sent.text(), format!("{{{OURS}}}"));
    serve.stop();
    lab.assert_recorded(&["ok"]);
}

#[test]
fn a_client_that_leaves_cancels_its_call() {
    let (lab, serve) = start("GET", "");
    let (sent, received) = serve.get("/repos/ann/notes", &[RUN]);
    drop(sent);
    received.await_hang_up();
    assert_eq!(lab.await_statuses(), ["cancelled"]);
}

#[test]
fn downloads_stream_through() {
    let (lab, serve) = start("GET", "");
    let attachment = [JSON, ("content-disposition", "attachment; filename=x.json")];
    for (path, headers) in [("/repos/a/b", &[BINARY][..]), ("/repos/a/b", &attachment), ("/unmapped", &[JSON])] {
        let (sent, received) = serve.get(path, &[RUN]);
        let flow = received.stream(headers);
        let mut response = sent.response();
        for piece in [r#"{"next":"#, r#""c2"}"#] {
            flow.send(piece);
            response.expect(piece);
        }
    }
    lab.assert_recorded(&["ok"; 2]);
}

#[test]
fn uploads_stream_through() {
    let (lab, serve) = start("POST", "");
    for (line, kind) in [("POST /repos/a/b", BINARY), ("POST /unmapped", JSON), ("PUT /repos/a/b", JSON)] {
        let (flow, body) = Outflow::open();
        let sent = serve.client.send(line, &[RUN, kind], body);
        flow.send("[1,");
        let mut received = serve.upstream.next();
        received.message.expect("[1,");
        flow.send("2]");
        drop(flow);
        assert_eq!(received.text(), "2]");
        received.reply(201, &[], "");
        assert_eq!(sent.response().status, 201);
    }
    lab.assert_recorded(&["ok"]);
}

#[test]
fn json_that_is_neither_mcp_nor_a_routes_is_not_judged_as_json_rpc() {
    let (lab, serve) = start("GET", "");
    for accept in ["application/json", "text/event-stream"] {
        let body = r#"{"ID":7,"Method":"card"}"#;
        let sent = serve.client.send("POST /payments", &[JSON, ("accept", accept)], full(body));
        serve.upstream.expect(body).json(RESULT);
        assert_eq!(sent.text(), RESULT);
    }
    lab.assert_recorded(&[]);
}
