//! Messages that are large, deep, ambiguous or not JSON.

use crate::harness::*;

const LIMIT: usize = 64 << 20;

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

fn padded_answer(size: usize) -> String {
    answer(1).replace("c2", &"x".repeat(size))
}

#[test]
fn three_mebibytes_pass_in_both_directions() {
    let request = call_with(1, &format!(r#""padding":"{}""#, "x".repeat(3 << 20)));
    let answer = answer(1).replace(r#""id""#, &format!(r#""padding":"{}","id""#, "x".repeat(3 << 20)));
    every_way_plain_and_treated(|lab, way| {
        assert!(way.exchange(&request, &answer) == lab.expected(&answer));
        lab.assert_recorded(&["ok"]);
    });
}

#[test]
fn a_line_past_the_limit_gets_an_error_that_names_it_and_stdio_goes_on() {
    plain_and_treated(|lab| {
        let stdio = Stdio::start(lab, "");
        assert_error(&stdio.client.ask(&call(7).replace("launch", &"x".repeat(LIMIT))), 7, "64 MiB");
        stdio.up(&call(1));
        assert_error(&stdio.down(&padded_answer(LIMIT)), 1, "64 MiB");
        stdio.up(&call(2));
        assert_eq!(stdio.down(&answer(2)), lab.expected(&answer(2)));
        assert_eq!(lab.statuses(), ["proxy_error", "ok"]);
    });
}

#[test]
fn a_body_or_an_event_past_the_limit_gets_an_error_that_names_it() {
    plain_and_treated(|lab| {
        let (serve, length) = (Serve::start(lab, ""), (LIMIT + 1).to_string());
        let (flow, body) = Outflow::open();
        flow.send("{");
        let mut refused = serve.client.send("POST /mcp", &[JSON, ("content-length", &length)], body).response();
        assert_eq!(refused.status, 413);
        assert_has(&refused.text(), "64 MiB");

        let (sent, received) = serve.post(R1, &[], &call(1));
        let _flow = received.stream(&[JSON, ("content-length", &length)]);
        assert_error(&sent.text(), 1, "64 MiB");

        let (mut stream, flow) = open_stream(serve.post(R1, &[], &call(1)));
        flow.send(event(&padded_answer(LIMIT + (2 << 20))));
        assert_error(&stream.text(), 1, "64 MiB");
        serve.stop();
        assert_eq!(lab.statuses(), ["proxy_error"; 2]);
    });
}

#[test]
fn nesting_within_the_limit_is_treated_and_scored() {
    every_way_plain_and_treated(|lab, way| {
        let request = call_with(1, &format!(r#""arguments":{{"q":{}}}"#, nested(500)));
        let deep = answer(1).replace("1.10", &nested(500));
        assert_eq!(way.exchange(&request, &deep), lab.expected(&deep));
        assert_eq!(lab.score("--final trace")[0]["runs"], 1);
    });
}

#[test]
fn an_answer_nested_past_the_limit_becomes_an_error_that_names_it() {
    every_way_plain_and_treated(|lab, way| {
        assert_error(&way.exchange(&call(1), &answer(1).replace("1.10", &nested(513))), 1, "512");
        assert_eq!(lab.statuses(), ["proxy_error"]);
    });
}

#[test]
fn a_request_that_is_too_deep_or_reads_two_ways_never_reaches_the_server() {
    let twice = |member: &str| call(1).replace(r#""params""#, &format!(r#"{member},"params""#));
    let requests = [
        (twice(r#""method":"ping""#), "`method`"),
        (twice(r#""\u006dethod":"ping""#), "`method`"),
        (twice(r#""params":{"name":"other"}"#), "`params`"),
        (twice(r#""id":1"#), "`id`"),
        (call(1).replace("method", "Method"), "`method`"),
        (call_with(1, r#""name":"other""#), "`name`"),
        (call_with(1, r#""NAME":"other""#), "`name`"),
        (call_with(1, r#""arguments":{},"arguments":{"q":1}"#), "`arguments`"),
        (call_with(1, &format!(r#""arguments":{}"#, nested(513))), "512"),
    ];
    plain_and_treated(|lab| {
        let (stdio, serve) = (Stdio::start(lab, ""), Serve::start(lab, ""));
        for (request, cause) in &requests {
            assert_error(&stdio.client.ask(request), 1, cause);
            assert_error(&serve.client.post(R1, &[], request).text(), 1, cause);
        }
        // An argument's own keys are the tool's business.
        stdio.up(&call_with(2, r#""arguments":{"name":1,"name":2,"Method":3}"#));
        serve.stop();
        assert_eq!(lab.records("fault").len(), 2 * requests.len());
    });
}

#[test]
fn a_request_that_is_not_json_is_the_upstreams_to_reject() {
    let rejection = r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"Parse error"}}"#;
    every_way_plain_and_treated(|lab, way| {
        // The bridge keeps from its client an error that has no id.
        if !matches!(way, Way::Bridge(..)) {
            assert_eq!(way.exchange(r#"{"jsonrpc":"2.0","id":1,"#, rejection), rejection);
            assert_eq!(lab.table("fault", "run"), ["r1"]);
        }
    });
}

#[test]
fn an_answer_that_is_not_json_is_not_the_agents_fault() {
    let broken = answer(1).replace("1.10", "NaN");
    every_way_plain_and_treated(|lab, way| {
        match (way.exchange(&call(1), &broken), &way) {
            (got, Way::Bridge(..)) => assert_error(&got, 1, "upstream"),
            (got, _) => assert_eq!(got, broken),
        }
        way.stop();
        assert_eq!(lab.statuses(), ["upstream_error"]);
    });
}
