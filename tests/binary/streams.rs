//! Event streams under `tooltap serve`: their spellings, their ends, and their resumption.

use crate::harness::*;

const PRIMING: &str = "id: e1\nretry: 10\ndata:\n\n";

fn numbered_answer() -> String {
    format!("id: e2\ndata: {}\n\n", answer(1))
}

fn resume(serve: &Serve, path: &str, headers: Headers) -> String {
    let (sent, received) = serve.get(path, &[headers, &[ACCEPT, ("last-event-id", "e1")]].concat());
    assert_eq!(received.header("last-event-id"), "e1");
    received.reply(200, &[SSE], numbered_answer());
    sent.text()
}

#[test]
fn each_event_and_comment_arrives_before_the_next_is_sent() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        let (mut stream, flow) = open_stream(serve.post(R1, &[], &call(1)));
        for piece in [event(PROGRESS), ": ping\n".into(), format!("data: {PROGRESS}\r\r"), event(&answer(1))] {
            flow.send(&piece);
            stream.expect(&lab.expected(&piece));
        }
        lab.assert_recorded(&["ok"]);
    });
}

#[test]
fn every_spelling_of_an_event_is_treated_whole_or_byte_by_byte() {
    let whole = answer(1);
    let (first, second) = whole.split_at(whole.find(r#""structuredContent""#).unwrap());
    let spellings = [
        format!("event: message\r\ndata: {whole}\r\n\r\n"),
        format!("data:{whole}\r\r"),
        format!("data: {first}\r\n: between\r\nid: 7\r\ndata:{second}\r\nevent: message\r\n\r\n"),
        format!("\u{feff}data: {whole}\n\n"),
        format!("\n: hello\n\nretry: 5\n\ndata\n\nunknown: x\ndata\ndata:  {whole}\ndata:\n\n\n"),
        format!("data: {whole}"),
    ];
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        for (spelling, size) in spellings.iter().flat_map(|it| [(it, it.len()), (it, 1)]) {
            let (sent, received) = serve.post(R1, &[], &call(1));
            let flow = received.stream(&[("content-type", "Text/Event-Stream; charset=utf-8")]);
            spelling.as_bytes().chunks(size).for_each(|chunk| flow.send(chunk));
            drop(flow);
            assert_eq!(sent.text(), lab.expected(spelling));
        }
        serve.stop();
        lab.assert_recorded(&["ok"; 12]);
    });
}

#[test]
fn an_event_that_loses_a_line_still_ends_when_its_line_ends_are_mixed() {
    let lab = Lab::with_policy(&POLICY.replace(r"pattern = '\n\nTip: .*'", "path = '$.n'"));
    let serve = Serve::start(&lab, "");
    let (sent, received) = serve.post(R1, &[], &call(1));
    received.reply(200, &[SSE], event(&answer(1).replace(r#""n" :"#, "\rdata: \"n\" :")));
    let got = sent.text().replace("\r\n", "\n").replace('\r', "\n");
    assert!(got.ends_with("\"next\":\"c2\"}}}\n\n"), "{got:?}");
}

#[test]
fn a_server_request_with_the_calls_id_is_relayed_and_so_is_its_answer() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        let (mut stream, flow) = open_stream(serve.post(R1, &[SESSION], &call(0)));
        let question = event(&request(0, "elicitation/create", r#""message":"Sure?""#));
        flow.send(&question);
        stream.expect(&question);
        let (sent, received) = serve.post(R1, &[SESSION], &reply(0, r#"{"action":"accept"}"#));
        received.accept();
        assert_eq!(sent.response().status, 202);
        flow.send(event(&answer(0)));
        stream.expect(&lab.expected(&event(&answer(0))));
        serve.stop();
        lab.assert_recorded(&["ok"]);
    });
}

#[test]
fn a_batch_is_answered_event_by_event_in_any_order() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        let (sent, received) = serve.post(R1, &[], &format!("[{},{}]", call(1), call(2)));
        let events = event(&answer(2)) + &event(&answer(1));
        received.reply(200, &[SSE], &events);
        assert_eq!(sent.text(), lab.expected(&events));
        assert_eq!(lab.table("call", "seq status"), ["2 ok", "1 ok"]);
    });
}

fn assert_resumes(path: &str, headers: Headers, params: &str, more_policy: &str) {
    for lab in [Lab::plain(), Lab::treated(more_policy)] {
        let serve = Serve::start(&lab, "");
        let (sent, received) = serve.post(path, headers, &call_with(1, params));
        received.reply(200, &[SSE], PRIMING);
        assert_eq!(sent.text(), PRIMING);
        for _ in 0..2 {
            assert_eq!(resume(&serve, path, headers), lab.expected(&numbered_answer()));
        }
        serve.stop();
        lab.assert_recorded(&["ok"]);
    }
}

#[test]
fn a_result_on_a_resumed_stream_is_treated_each_time_and_recorded_once() {
    assert_resumes(R1, &[SESSION], r#""arguments":{}"#, "");
}

#[test]
fn a_stream_resumes_without_a_session() {
    assert_resumes(R1, &[], r#""arguments":{}"#, "");
}

#[test]
fn a_resumed_result_keeps_a_run_that_only_its_call_named() {
    assert_resumes("/mcp", &[], r#""_meta":{"threadId":"t"}"#, "[runs]\nfrom = ['meta:threadId']");
}

#[test]
fn a_client_that_leaves_a_resumable_stream_can_come_back_for_its_result() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        let (mut stream, flow) = open_stream(serve.post(R1, &[SESSION], &call(1)));
        flow.send(PRIMING);
        stream.expect(PRIMING);
        drop(stream);
        flow.await_hang_up();
        assert_eq!(resume(&serve, R1, &[SESSION]), lab.expected(&numbered_answer()));
        serve.stop();
        lab.assert_recorded(&["ok"]);
    });
}

#[test]
fn large_calls_that_were_answered_shut_out_no_other_and_the_last_can_still_be_repeated() {
    let lab = Lab::treated("");
    let serve = Serve::start(&lab, "--max-buffered 1MiB");
    let large = call(1).replace(r#""arguments":{"#, &format!(r#""arguments":{{"text":"{}","#, "x ".repeat(100_000)));
    assert!(large.len() > 200_000);
    for _ in 0..10 {
        let (mut stream, flow) = open_stream(serve.post(R1, &[SESSION], &large));
        flow.send(PRIMING);
        flow.send(numbered_answer());
        stream.expect(&format!("{PRIMING}{}", lab.expected(&numbered_answer())));
    }
    assert_eq!(resume(&serve, R1, &[SESSION]), lab.expected(&numbered_answer()));
    serve.stop();
    lab.assert_recorded(&["ok"; 10]);
}

#[test]
fn a_stream_that_is_never_resumed_ends_as_the_upstreams_fault() {
    let lab = Lab::treated("[runs]\nidle = '1s'");
    let serve = Serve::start(&lab, "");
    let (sent, received) = serve.post(R1, &[SESSION], &call(1));
    received.reply(200, &[SSE], PRIMING);
    assert_eq!(sent.text(), PRIMING);
    assert_eq!(lab.await_statuses(), ["upstream_error"]);
}

#[test]
fn a_result_resumed_through_another_process_flags_its_run() {
    let lab = Lab::treated("");
    resume(&Serve::start(&lab, ""), R1, &[SESSION]);
    assert_eq!(lab.table("fault", "run"), ["r1"]);
}

#[test]
fn a_stream_that_breaks_within_an_event_ends_with_an_error_for_the_call() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        let (mut stream, flow) = open_stream(serve.post(R1, &[], &call(1)));
        flow.send(event(PROGRESS) + r#"data: {"jsonrpc":"#);
        stream.expect(&event(PROGRESS));
        flow.break_off();
        assert_error(&stream.text(), 1, "upstream");
        serve.stop();
        lab.assert_recorded(&["upstream_error"]);
    });
}

#[test]
fn a_cancellation_overtakes_its_call() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        for (path, headers) in [("/mcp", &[SESSION][..]), (R1, &[])] {
            let _open = serve.post(path, headers, &call(1));
            let (sent, received) = serve.post(path, headers, &cancel(1));
            received.accept();
            assert_eq!(sent.response().status, 202);
        }
        serve.stop();
        lab.assert_recorded(&["cancelled"; 2]);
    });
}

#[test]
fn a_cancellation_leaves_another_sessions_call_alone() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        let (sent, received) = serve.post(R1, &[SESSION], &call(1));
        let _cancellation = serve.post(R1, &[("mcp-session-id", "session-2")], &cancel(1));
        received.json(&answer(1));
        assert_eq!(sent.text(), lab.expected(&answer(1)));
        lab.assert_recorded(&["ok"]);
    });
}

#[test]
fn a_modern_disconnect_cancels_the_call_at_the_upstream_too() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        let (sent, received) = serve.post(R1, &[], &call_with(1, MODERN));
        drop(sent);
        received.await_hang_up();
        let (stream, flow) = open_stream(serve.post(R1, &[], &call_with(2, MODERN)));
        drop(stream);
        flow.await_hang_up();
        until(|| (lab.statuses().len() >= 2).then_some(()));
        serve.stop();
        lab.assert_recorded(&["cancelled"; 2]);
    });
}

#[test]
fn a_legacy_call_is_followed_to_its_end_after_a_disconnect() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        let (sent, received) = serve.post(R1, &[SESSION], &call(1));
        let (stream, flow) = open_stream(serve.post(R1, &[SESSION], &call(2)));
        drop((sent, stream));
        // By the end of another exchange the proxy has had the chance to notice.
        serve.exchange(R1, &[SESSION], &request(3, "ping", ""), &reply(3, "{}"));
        received.json(&answer(1));
        flow.send(event(&answer(2)));
        until(|| (lab.statuses().len() >= 2).then_some(()));
        serve.stop();
        lab.assert_recorded(&["ok"; 2]);
    });
}

/// Opens an HTTP+SSE stream for `r1`, whose endpoint the upstream spells as `base` and a path.
fn open_endpoint(serve: &Serve, base: &str) -> (Answered, Outflow, &'static str) {
    let (mut stream, flow) = open_stream(serve.get("/_tooltap/run/r1/sse", &[ACCEPT]));
    let endpoint = "/_tooltap/run/r1/messages?session=1";
    flow.send(format!("event: endpoint\ndata: {base}messages?session=1\n\n"));
    stream.expect(&format!("event: endpoint\ndata: {endpoint}\n\n"));
    (stream, flow, endpoint)
}

fn assert_endpoint_works(base: impl Fn(&Upstream) -> String, status: u16) {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        let (mut stream, flow, endpoint) = open_endpoint(&serve, &base(&serve.upstream));
        let sent = serve.client.send(&format!("POST {endpoint}"), &[JSON], full(call(1)));
        let received = serve.upstream.expect(&call(1));
        assert_eq!(received.line, "POST /messages?session=1");
        received.reply(status, &[], "");
        assert_eq!(sent.response().status, status);
        flow.send(event(&answer(1)));
        stream.expect(&lab.expected(&event(&answer(1))));
        serve.stop();
        assert_eq!(lab.table("call", "run status"), ["r1 ok"]);
    });
}

#[test]
fn the_older_transports_endpoint_leads_through_the_proxy_and_keeps_the_run() {
    assert_endpoint_works(|_| "/".into(), 202);
    assert_endpoint_works(|_| "".into(), 202);
    assert_endpoint_works(|upstream| format!("http://{}/", upstream.address), 202);
}

/// Revision 2024-11-05 fixes no status for a post.
#[test]
fn the_older_transport_may_acknowledge_a_post_with_any_success() {
    assert_endpoint_works(|_| "/".into(), 200);
    assert_endpoint_works(|_| "/".into(), 204);
}

#[test]
fn the_older_transport_gives_each_open_call_an_error_when_its_stream_breaks() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        let (mut stream, flow, endpoint) = open_endpoint(&serve, "/");
        let (sent, received) = serve.post(endpoint, &[], &call(1));
        received.accept();
        assert_eq!(sent.response().status, 202);
        flow.break_off();
        assert_error(&stream.text(), 1, "upstream");
        lab.assert_recorded(&["upstream_error"]);
    });
}
