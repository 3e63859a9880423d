//! `tooltap serve` as HTTP: headers, statuses, redirects, versions and TLS.

use std::sync::Arc;

use http::Version;
use rustls::crypto::aws_lc_rs::default_provider;

use crate::harness::*;

#[test]
fn headers_pass_both_ways_but_for_ours_and_the_connections() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        let theirs =
            [("mcp-method", "tools/call"), ("mcp-name", "search"), ("mcp-param-q", "=?base64?6K+7?="), SESSION];
        let ours = [("tooltap-run", "r1"), ("tooltap-task", "t"), ("connection", "x-hop"), ("x-hop", "1")];
        let headers = [&theirs[..], &ours, &[("accept-encoding", "gzip, zstd")]].concat();
        let (sent, received) = serve.post("/_tooltap/run/r1/mcp?a=%2F&b", &headers, &call(1));
        assert_eq!(received.line, "POST /mcp?a=%2F&b");
        theirs.iter().for_each(|(name, value)| assert_eq!(received.header(name), *value));
        ours.iter().for_each(|(name, _)| assert_eq!(received.header(name), "", "{name}"));
        assert_eq!(received.header("host"), serve.upstream.address.to_string());
        assert_eq!(received.header("accept-encoding"), "identity");
        received.reply(200, &[JSON, SESSION, ("set-cookie", "a=1"), ("set-cookie", "b=2")], answer(1));
        let mut response = sent.response();
        assert_eq!(response.text(), lab.expected(&answer(1)));
        assert_eq!(response.header("content-length"), lab.expected(&answer(1)).len().to_string());
        assert_eq!(response.header(SESSION.0), SESSION.1);
        assert_eq!(response.headers.get_all("set-cookie").iter().count(), 2);
    });
}

#[test]
fn statuses_are_relayed_and_no_reply_is_invented() {
    let mismatch = r#"{"jsonrpc":"2.0","id":2,"error":{"code":-32020,"message":"Header mismatch"}}"#;
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        for (method, request, status, body) in [
            ("POST", notification("notifications/initialized", ""), 202, ""),
            ("GET", String::new(), 405, "no stream here"),
            ("POST", call(1), 404, "Session not found"),
            ("POST", call_with(2, MODERN), 400, mismatch),
            ("POST", call(3), 503, "<html>busy</html>"),
            ("DELETE", String::new(), 200, ""),
        ] {
            let sent = serve.client.send(&format!("{method} {R1}"), &[JSON, ACCEPT, SESSION], full(&request));
            let received = serve.upstream.expect(&request);
            assert_eq!(received.line, format!("{method} /mcp"));
            received.reply(status, &[], body);
            let mut response = sent.response();
            assert_eq!((response.status, &*response.text()), (status, body));
        }
        serve.stop();
        lab.assert_recorded(&["upstream_error", "rpc_error", "upstream_error"]);
    });
}

#[test]
fn ending_a_session_cancels_its_open_calls() {
    let lab = Lab::plain();
    let serve = Serve::start(&lab, "");
    let _open = serve.post(R1, &[SESSION], &call(1));
    let sent = serve.client.send(&format!("DELETE {R1}"), &[SESSION], full(""));
    serve.upstream.next().reply(204, &[], "");
    assert_eq!(sent.response().status, 204);
    lab.assert_recorded(&["cancelled"]);
}

#[test]
fn an_answer_compressed_against_our_wish_is_treated_with_true_headers() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        for (kind, body) in [(JSON, answer(1)), (SSE, event(&answer(1)))] {
            let (sent, received) = serve.post(R1, &[], &call(1));
            received.reply(200, &[kind, ("content-encoding", "gzip"), ("etag", "\"zipped\"")], gzip(&body));
            let mut response = sent.response();
            assert_eq!(response.text(), lab.expected(&body));
            assert_eq!([response.header("content-encoding"), response.header("etag")], ["", ""]);
        }
        lab.assert_recorded(&["ok"; 2]);
    });
}

#[test]
fn no_other_compression_hides_a_result() {
    use async_compression::tokio::bufread::{BrotliEncoder, ZlibEncoder, ZstdEncoder};
    use futures_util::FutureExt;
    use tokio::io::{AsyncRead, AsyncReadExt};

    let (lab, plain) = (Lab::treated(""), answer(1));
    let (serve, zipped) = (Serve::start(&lab, ""), gzip(&plain));
    let encoders: [(_, Box<dyn AsyncRead + Unpin>); 4] = [
        ("deflate", Box::new(ZlibEncoder::new(plain.as_bytes()))),
        ("br", Box::new(BrotliEncoder::new(plain.as_bytes()))),
        ("ZSTD", Box::new(ZstdEncoder::new(plain.as_bytes()))),
        ("gzip, zstd", Box::new(ZstdEncoder::new(&zipped[..]))),
    ];
    for (encoding, mut encoder) in encoders {
        let mut body = Vec::new();
        encoder.read_to_end(&mut body).now_or_never().unwrap().unwrap();
        let (sent, received) = serve.post(R1, &[], &call(1));
        received.reply(200, &[JSON, ("content-encoding", encoding)], body);
        assert_eq!(sent.text(), guided(&plain), "{encoding}");
    }
}

#[test]
fn an_answer_in_an_unknown_encoding_does_not_slip_past() {
    let lab = Lab::treated("");
    let serve = Serve::start(&lab, "");
    let (sent, received) = serve.post(R1, &[], &call(1));
    received.reply(200, &[JSON, ("content-encoding", "lzma")], answer(1));
    assert_error(&sent.text(), 1, "lzma");
    lab.assert_recorded(&["upstream_error"]);
}

#[test]
fn a_compressed_request_is_read_and_forwarded_as_it_came() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        let sent = serve.client.send(&format!("POST {R1}"), &[JSON, ("content-encoding", "gzip")], full(gzip(call(1))));
        let mut received = serve.upstream.next();
        assert_eq!(received.message.bytes(), gzip(call(1)));
        received.json(&answer(1));
        assert_eq!(sent.text(), lab.expected(&answer(1)));
    });
}

#[test]
fn a_redirect_keeps_the_client_on_the_proxy_and_in_its_run() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        for location in ["/mcp/".into(), format!("{}/", serve.upstream.url)] {
            let (sent, received) = serve.post(R1, &[], &call(1));
            received.reply(307, &[("location", &location)], "");
            let response = sent.response();
            assert_eq!((response.status, response.header("location")), (307, "/_tooltap/run/r1/mcp/"));
            assert_eq!(
                serve.exchange(response.header("location"), &[], &call(1), &answer(1)),
                lab.expected(&answer(1))
            );
        }
        serve.stop();
        assert_eq!(lab.table("call", "run seq status"), ["r1 1 ok", "r1 2 ok"]);
    });
}

#[test]
fn a_redirect_to_another_origin_is_the_clients_to_follow() {
    let (lab, other) = (Lab::plain(), Upstream::start());
    let serve = Serve::start(&lab, "");
    let (sent, received) = serve.get(R1, &[]);
    received.reply(302, &[("location", &other.url)], "");
    assert_eq!(sent.response().header("location"), other.url);
    other.assert_idle();
}

#[test]
fn a_call_is_not_sent_again_when_the_connection_drops() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        // The second call then goes over a pooled connection, where a retry is most tempting.
        assert_eq!(serve.exchange(R1, &[], &call(1), &answer(1)), lab.expected(&answer(1)));
        let (sent, received) = serve.post(R1, &[], &call(2));
        drop(received);
        assert_error(&sent.text(), 2, &serve.upstream.address.to_string());
        serve.stop();
        lab.assert_recorded(&["ok", "upstream_error"]);
    });
}

#[test]
fn an_upstream_that_is_down_is_named_in_an_error_for_each_request() {
    plain_and_treated(|lab| {
        let (_port, address) = closed_port();
        let (_process, client) = listen(lab, &format!("--upstream http://{address}/mcp"));
        let mut response = client.post(R1, &[], &call(1)).response();
        assert_eq!(response.status, 200);
        assert_error(&response.text(), 1, &address.to_string());
        let batch = parse(&client.post(R1, &[], &format!("[{},{}]", call(2), request(3, "ping", ""))).text());
        assert_eq!(row(&batch, "0/id 0/error/code 1/id"), "2 -32603 3");
        assert_eq!(client.post(R1, &[], PROGRESS).response().status, 502);
        lab.assert_recorded(&["upstream_error"; 2]);
    });
}

#[test]
fn each_users_token_reaches_the_upstream_and_no_log_or_trace() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "--record-results");
        let [(first, answered), (second, dropped)] = ["Bearer hush-ann", "Bearer hush-bob"].map(|token| {
            let (sent, received) = serve.post(R1, &[("authorization", token), ("cookie", "hush")], &call(1));
            assert_eq!(received.header("authorization"), token);
            (sent, received)
        });
        answered.json(&answer(1));
        drop(dropped);
        assert_eq!(first.text(), lab.expected(&answer(1)));
        let written = second.text() + &serve.stop().stderr + &lab.trace();
        assert!(!written.contains("hush"), "{written}");
    });
}

#[test]
fn an_oauth_challenge_and_its_metadata_are_relayed() {
    plain_and_treated(|lab| {
        let serve = Serve::start(lab, "");
        let challenge = r#"Bearer error="insufficient_scope", scope="files:read""#;
        for status in [401, 403] {
            let (sent, received) = serve.post(R1, &[], &call(1));
            received.reply(status, &[JSON, ("www-authenticate", challenge)], r#"{"error":"no"}"#);
            let mut response = sent.response();
            assert_eq!((response.status, response.header("www-authenticate")), (status, challenge));
            assert_eq!(response.text(), r#"{"error":"no"}"#);
        }
        for path in ["/mcp", R1] {
            let (sent, received) = serve.get(&format!("/.well-known/oauth-protected-resource{path}"), &[]);
            assert_eq!(received.line, "GET /.well-known/oauth-protected-resource/mcp");
            received.json(r#"{"resource": "x"}"#);
            assert_eq!(sent.text(), r#"{"resource": "x"}"#);
        }
        lab.assert_recorded(&["upstream_error"; 2]);
    });
}

#[test]
fn only_loopback_and_allowed_names_pass_as_host_or_origin() {
    let lab = Lab::plain();
    let mut serve = Serve::start(&lab, "--allow-host tools.test");
    for http2 in [false, true] {
        serve.client.http2 = http2;
        for header in [
            ("host", "other.test"),
            ("host", "localhost.other.test:80"),
            ("origin", "http://other.test"),
            ("origin", "http://127.0.0.1.other.test"),
            ("origin", "null"),
        ] {
            assert_eq!(serve.client.post(R1, &[header], &call(1)).response().status, 403, "{header:?}");
        }
        for header in
            [("host", "localhost:1"), ("host", "[::1]"), ("host", "Tools.Test"), ("origin", "https://tools.test:8443")]
        {
            assert_eq!(serve.exchange(R1, &[header], &call(1), &answer(1)), answer(1));
        }
    }
    serve.stop();
}

#[test]
fn either_side_may_speak_either_version_of_http() {
    plain_and_treated(|lab| {
        for (flags, upstream) in [("", Version::HTTP_11), ("--upstream-http2", Version::HTTP_2)] {
            let mut serve = Serve::start(lab, flags);
            for client in [Version::HTTP_11, Version::HTTP_2] {
                serve.client.http2 = client == Version::HTTP_2;
                assert_eq!(streamed_call(lab, &serve), (client, upstream));
            }
        }
        lab.assert_recorded(&["ok"; 4]);
    });
}

/// HTTP/2 may split the cookie header, and HTTP/1.1 allows only one (RFC 9113, section 8.2.3).
#[test]
fn cookies_split_by_http2_are_joined_for_the_upstream() {
    let lab = Lab::plain();
    let mut serve = Serve::start(&lab, "");
    serve.client.http2 = true;
    let (_sent, received) = serve.post(R1, &[("cookie", "a=1"), ("cookie", "b=2")], &call(1));
    assert_eq!(received.header("cookie"), "a=1; b=2");
}

/// Returns the versions that the client and the upstream spoke.
fn streamed_call(lab: &Lab, serve: &Serve) -> (Version, Version) {
    let (sent, received) = serve.post(R1, &[], &call(1));
    let version = received.message.version;
    let (mut stream, flow) = open_stream((sent, received));
    for message in [PROGRESS.into(), answer(1)] {
        flow.send(event(&message));
        stream.expect(&lab.expected(&event(&message)));
    }
    (stream.version, version)
}

/// Writes a new certificate for `host` to `NAME.pem` and `NAME.key`, and returns a server and a client that use it.
fn certificate(lab: &Lab, name: &str, host: &str, protocol: &str) -> (rustls::ServerConfig, rustls::ClientConfig) {
    let made = rcgen::generate_simple_self_signed([host.into()]).unwrap();
    lab.write(&format!("{name}.pem"), made.cert.pem());
    lab.write(&format!("{name}.key"), made.signing_key.serialize_pem());
    let (provider, mut roots) = (Arc::new(default_provider()), rustls::RootCertStore::empty());
    roots.add(made.cert.der().clone()).unwrap();
    let server = rustls::ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let client = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let key = made.signing_key.serialize_der().try_into().unwrap();
    let mut server = server.unwrap().with_no_client_auth().with_single_cert(vec![made.cert.into()], key).unwrap();
    let mut client = client.unwrap().with_root_certificates(roots).with_no_client_auth();
    (server.alpn_protocols, client.alpn_protocols) = (vec![protocol.into()], vec![protocol.into()]);
    (server, client)
}

#[test]
fn tls_works_on_both_sides_and_negotiates_the_version() {
    plain_and_treated(|lab| {
        for (protocol, version) in [("http/1.1", Version::HTTP_11), ("h2", Version::HTTP_2)] {
            let upstream = Upstream::with_tls(Some(certificate(lab, "theirs", "127.0.0.1", protocol).0));
            let tls = certificate(lab, "ours", "127.0.0.1", protocol).1;
            let flags = "--upstream-ca theirs.pem --tls-cert ours.pem --tls-key ours.key";
            let mut serve = Serve::before(upstream, lab, flags);
            (serve.client.tls, serve.client.http2) = (Some(tls.into()), protocol == "h2");
            assert_eq!(streamed_call(lab, &serve), (version, version));
        }
    });
}

#[test]
fn an_upstream_with_an_untrusted_or_misnamed_certificate_is_sent_nothing() {
    for (host, trusted) in [("127.0.0.1", "other"), ("tools.test", "theirs")] {
        let lab = Lab::plain();
        certificate(&lab, "other", host, "h2");
        let upstream = Upstream::with_tls(Some(certificate(&lab, "theirs", host, "h2").0));
        let serve = Serve::before(upstream, &lab, &format!("--upstream-ca {trusted}.pem"));
        assert_error(&serve.client.post(R1, &[], &call(1)).text(), 1, "certificate");
        serve.stop();
        lab.assert_recorded(&["upstream_error"]);
    }
}

/// The upstream takes one request on each connection, says GOAWAY with this last stream, and closes it.
#[test]
fn after_a_goaway_a_call_is_sent_again_only_if_the_upstream_says_that_it_never_began() {
    use std::io::{Read, Write};

    for (last_stream, attempts) in [(1, 1), (0, 4)] {
        let (lab, listener) = (Lab::plain(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let (_process, client) =
            listen(&lab, &format!("--upstream-http2 --upstream http://{}/mcp", listener.local_addr().unwrap()));
        let sent = client.post(R1, &[], &call(1));
        for _ in 0..attempts {
            let (mut socket, mut seen) = (listener.accept().unwrap().0, Vec::new());
            socket.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0]).unwrap();
            while !String::from_utf8_lossy(&seen).contains("launch") {
                let mut buffer = [0; 1024];
                let length = socket.read(&mut buffer).unwrap();
                assert!(length > 0);
                seen.extend(&buffer[..length]);
            }
            socket.write_all(&[0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, last_stream, 0, 0, 0, 0]).unwrap();
            socket.shutdown(std::net::Shutdown::Write).unwrap();
            let _ = socket.read_to_end(&mut seen);
        }
        assert_error(&sent.text(), 1, "no answer from the upstream");
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err());
        lab.assert_recorded(&["upstream_error"]);
    }
}
