//! `tooltap stdio --upstream`, where the proxy is the HTTP client.

use crate::harness::*;

const HELLO: &str = r#"{"protocolVersion":"2025-06-18"}"#;

/// The bridge posts a line with its end.
#[track_caller]
fn pass(client: &Process, upstream: &Upstream, line: &str) -> Received {
    client.say(line);
    let mut received = upstream.next();
    assert_eq!(received.text().trim_end(), line);
    received
}

fn open_session(lab: &Lab) -> (Process, Upstream) {
    let (client, upstream) = bridge(lab, "");
    pass(&client, &upstream, &initialize()).reply(200, &[JSON, SESSION], reply(0, HELLO));
    assert_eq!(client.stdout.line(), reply(0, HELLO));
    (client, upstream)
}

#[test]
fn a_session_is_kept_listened_to_and_ended() {
    plain_and_treated(|lab| {
        let (mut client, upstream) = open_session(lab);
        pass(&client, &upstream, &notification("notifications/initialized", "")).accept();
        let listening = upstream.next();
        assert_eq!([&listening.line, listening.header(SESSION.0)], ["GET /mcp", SESSION.1]);
        let flow = listening.stream(&[SSE]);
        flow.send(event(PROGRESS));
        assert_eq!(client.stdout.line(), PROGRESS);

        let received = pass(&client, &upstream, &call(1));
        assert_eq!([received.header(SESSION.0), received.header("mcp-protocol-version")], [SESSION.1, "2025-06-18"]);
        received.json(&answer(1).replace(r#""id""#, "\r\n\"id\""));
        assert_eq!(client.stdout.line(), lab.expected(&answer(1)));

        client.close_input();
        let last = upstream.next();
        assert_eq!([&last.line, last.header(SESSION.0)], ["DELETE /mcp", SESSION.1]);
        last.reply(200, &[], "");
        assert_eq!(client.wait().code, Some(0));
        lab.assert_recorded(&["ok"]);
    });
}

#[test]
fn a_forgotten_session_fails_every_open_call_and_ends_the_process() {
    let lab = Lab::plain();
    let (client, upstream) = open_session(&lab);
    let _open = pass(&client, &upstream, &call(1));
    pass(&client, &upstream, &call(2)).reply(404, &[], "Session not found");
    assert_error(&client.stdout.line(), 2, "404");
    assert_error(&client.stdout.line(), 1, "session");
    assert_eq!(client.wait().code, Some(1));
    lab.assert_recorded(&["upstream_error"; 2]);
}

#[test]
fn a_server_request_is_answered_while_its_call_is_open() {
    plain_and_treated(|lab| {
        let ((client, upstream), question) = (open_session(lab), request(1, "elicitation/create", ""));
        let flow = pass(&client, &upstream, &call(1)).stream(&[SSE]);
        flow.send(event(&question));
        assert_eq!(client.stdout.line(), question);
        pass(&client, &upstream, &reply(1, r#"{"action":"accept"}"#)).accept();
        flow.send(event(&answer(1)));
        assert_eq!(client.stdout.line(), lab.expected(&answer(1)));
    });
}

#[test]
fn a_stream_that_ends_early_is_resumed_and_the_call_is_not_sent_again() {
    plain_and_treated(|lab| {
        let (client, upstream) = open_session(lab);
        pass(&client, &upstream, &call(1)).reply(200, &[SSE], "id: e1\nretry: 1\ndata:\n\n");
        let resumed = upstream.next();
        assert_eq!([&resumed.line, resumed.header("last-event-id")], ["GET /mcp", "e1"]);
        resumed.reply(200, &[SSE], format!("id: e2\ndata: {}\n\n", answer(1)));
        assert_eq!(client.stdout.line(), lab.expected(&answer(1)));
        lab.assert_recorded(&["ok"]);
    });
}

#[test]
fn a_header_from_the_environment_follows_redirects_within_the_origin_only() {
    let (lab, upstream, other) = (Lab::treated(""), Upstream::start(), Upstream::start());
    let flags = format!("--upstream {} --header-env Authorization=TOOLS_AUTH", upstream.url);
    let client = Process::start(lab.proxy("stdio", &flags).env("TOOLS_AUTH", "Bearer hush"));
    pass(&client, &upstream, &call(1)).reply(307, &[("location", "/mcp/")], "");
    let followed = upstream.next();
    assert_eq!([&followed.line, followed.header("authorization")], ["POST /mcp/", "Bearer hush"]);
    followed.json(&answer(1));
    assert_eq!(client.stdout.line(), guided(&answer(1)));

    pass(&client, &upstream, &call(2)).reply(307, &[("location", &other.url)], "");
    assert_error(&client.stdout.line(), 2, "another origin");
    other.assert_idle();
    assert!(!(client.finish().stderr + &lab.trace()).contains("hush"));
    lab.assert_recorded(&["ok", "upstream_error"]);
}

#[test]
fn a_modern_call_is_mirrored_into_headers_and_cancelled_by_closing_its_stream() {
    let lab = Lab::plain();
    let (client, upstream) = bridge(&lab, "");
    client.say(&call_with(1, &format!(r#""arguments":{{"q":"读"}},{MODERN}"#)));
    let tool = r#"{"name":"search","inputSchema":{"properties":{"q":{"type":"string","x-mcp-header":"Query"}}}}"#;
    for page in [r#"{"tools":[],"nextCursor":"p2"}"#.into(), format!(r#"{{"tools":[{tool}]}}"#)] {
        let mut listing = upstream.next();
        let id = parse(&listing.text())["id"].clone();
        listing.json(&reply(id, &page));
    }
    let received = upstream.next();
    let mirrored = ["mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-query"].map(|it| received.header(it));
    assert_eq!(mirrored, ["2026-07-28", "tools/call", "search", "=?base64?6K+7?="]);
    client.say(&cancel(1));
    received.await_hang_up();
    assert_eq!(client.finish().stdout, "");
    upstream.assert_idle();
    lab.assert_recorded(&["cancelled"]);
}

#[test]
fn a_legacy_cancellation_is_posted_while_its_call_is_open() {
    let lab = Lab::plain();
    let (client, upstream) = open_session(&lab);
    let _open = pass(&client, &upstream, &call(1));
    pass(&client, &upstream, &cancel(1)).accept();
    lab.assert_recorded(&["cancelled"]);
}

#[test]
fn a_cancelled_call_gets_no_error_when_its_stream_ends() {
    let lab = Lab::plain();
    let (client, upstream) = bridge(&lab, "");
    let flow = pass(&client, &upstream, &call(1)).stream(&[SSE]);
    pass(&client, &upstream, &cancel(1)).accept();
    drop(flow);
    assert_eq!(client.finish().stdout, "");
    lab.assert_recorded(&["cancelled"]);
}

fn assert_falls_back(status: u16) {
    plain_and_treated(|lab| {
        let (mut client, upstream) = bridge(lab, "");
        pass(&client, &upstream, &initialize()).reply(405, &[], "");
        let flow = upstream.next().stream(&[SSE]);
        flow.send("event: endpoint\ndata: /messages?session=1\n\n");
        upstream.next().reply(status, &[], "");
        // The bridge reads the next line only once it has dealt with the handshake's post.
        let received = pass(&client, &upstream, &call(1));
        assert_eq!(received.line, "POST /messages?session=1");
        received.reply(status, &[], "");
        flow.send(event(&reply(0, HELLO)) + &event(&answer(1)));
        assert_eq!([client.stdout.line(), client.stdout.line()], [reply(0, HELLO), lab.expected(&answer(1))]);
        client.close_input();
        assert_eq!(client.wait().code, Some(0));
        lab.assert_recorded(&["ok"]);
    });
}

#[test]
fn a_server_of_the_older_transport_is_reached_through_its_endpoint() {
    assert_falls_back(202);
}

#[test]
fn a_server_of_the_older_transport_may_acknowledge_with_200() {
    assert_falls_back(200);
}

#[test]
fn an_upstream_that_refuses_drops_or_is_down_gives_an_error_that_names_it() {
    let lab = Lab::plain();
    let (client, upstream) = bridge(&lab, "");
    pass(&client, &upstream, &call(1)).reply(401, &[JSON], r#"{"error":"invalid_token"}"#);
    assert_error(&client.stdout.line(), 1, "401");
    drop(pass(&client, &upstream, &call(2)));
    assert_error(&client.stdout.line(), 2, &upstream.address.to_string());
    upstream.assert_idle();

    let (_port, address) = closed_port();
    let client = Process::start(&mut lab.proxy("stdio", &format!("--upstream http://{address}/mcp?key=hush")));
    assert_error(&client.ask(&call(1)), 1, &address.to_string());
    assert!(!(client.finish().stderr + &lab.trace()).contains("hush"));
    lab.assert_recorded(&["upstream_error"; 3]);
}

/// Under `serve` these statuses are the upstream's fault whatever their body, and a score must not depend on the way.
#[test]
fn an_http_failure_is_the_upstreams_fault_even_with_a_json_rpc_body() {
    let lab = Lab::plain();
    let error = r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32603,"message":"overloaded"}}"#;
    let ((client, upstream), serve) = (bridge(&lab, ""), Serve::start(&lab, ""));
    pass(&client, &upstream, &call(1)).reply(503, &[JSON], error);
    let (sent, received) = serve.post(R1, &[], &call(1));
    received.reply(503, &[JSON], error);
    assert_eq!([client.stdout.line(), sent.text()], [error; 2]);
    lab.assert_recorded(&["upstream_error"; 2]);
}
