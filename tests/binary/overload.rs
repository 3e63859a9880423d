//! The limits on what clients can make a proxy hold.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::harness::*;

const MIB: usize = 1 << 20;

#[track_caller]
fn assert_refused((head, body): (String, String), status: u16, flag: &str) {
    assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{head}{body}");
    assert_has(&body, flag);
}

/// Sends `start`, then `piece` so many times with a pause before each, and reads the answer meanwhile.
fn push(address: std::net::SocketAddr, start: &str, piece: &str, times: usize, pause: Duration) -> (String, String) {
    let mut raw = Raw::connect(address).unwrap();
    raw.send(start).unwrap();
    let mut stream = raw.0.get_ref().try_clone().unwrap();
    std::thread::scope(|threads| {
        threads.spawn(move || {
            (0..times).try_for_each(|_| (std::thread::sleep(pause), stream.write_all(piece.as_bytes())).1)
        });
        raw.read().unwrap()
    })
}

/// All of the input together is ten times the memory that the process may have.
#[test]
fn oversized_nested_and_dripping_input_is_refused_under_a_memory_cap_while_others_are_served() {
    let lab = Lab::treated("");
    let flags = format!(
        "--upstream {} --max-message 8MiB --max-buffered 48MiB --max-depth 64 --client-timeout 2s",
        answering()
    );
    let (serve, mut capped) = (serve_command(&lab, &flags), Command::new("sh"));
    capped.args(["-c", "ulimit -d 262144 && exec \"$@\"", "sh"]).arg(serve.get_program()).args(serve.get_args());
    let (_process, client, admin) = Admin::start(capped.current_dir(lab.path("")));
    let (address, load) = (client.address, Load::start(client.address, "others"));
    let (chunked, chunk) =
        (Raw::head("big", "transfer-encoding: chunked"), format!("{MIB:x}\r\n{}\r\n", " ".repeat(MIB)));
    let bomb = gzip(" ".repeat(16 * MIB)).repeat(16);
    let drip = Duration::from_millis(100);
    std::thread::scope(|threads| {
        for _ in 0..40 {
            threads.spawn(|| {
                let (head, body) = push(address, &chunked, &chunk, 64, Duration::ZERO);
                let (status, flag) =
                    if head.contains("503") { (503, "48 MiB") } else { (413, "8 MiB (--max-message)") };
                assert_refused((head, body), status, flag);
            });
            threads.spawn(|| {
                assert_refused(push(address, "POST /mcp HTTP/1.1\r\nx: ", "x", 300, drip), 408, "2s (--client-timeout)")
            });
            threads.spawn(|| {
                assert_refused(
                    push(address, &Raw::head("slow", "content-length: 8000000"), " ", 300, drip),
                    408,
                    "--client-timeout",
                )
            });
            threads.spawn(|| {
                assert_eq!(Raw::connect(address).unwrap().0.read(&mut [0]).unwrap(), 0, "a silent client is dropped")
            });
        }
    });
    assert_refused(push(address, &Raw::head("big", "content-length: 99999999999"), "", 0, drip), 413, "--max-message");
    assert_refused(
        Raw::connect(address).unwrap().post("deep", &"[".repeat(4 * MIB)).unwrap(),
        400,
        "64 levels (--max-depth)",
    );
    let mut inflated = client.send("POST /mcp", &[JSON, ("content-encoding", "gzip")], full(bomb)).response();
    assert_has(&inflated.text(), "--max-message");

    load.await_more(10);
    assert_eq!(load.stop().1, 0);
    assert_eq!((admin.refused("client_timeout"), admin.refused("depth")), (80, 1));
    assert_eq!(admin.refused("message") + admin.refused("buffered"), 42);
    until(|| (admin.metric("buffered_bytes") == 0 && admin.metric("connections") == 0).then_some(()));
}

#[test]
fn a_steady_upload_a_slow_call_and_an_idle_connection_outlast_the_time_limit() {
    let lab = Lab::plain();
    let serve = Serve::start(&lab, "--client-timeout 1s");
    let (mut raw, piece) = (Raw::connect(serve.client.address).unwrap(), " ".repeat(8 << 10));
    raw.send(&(Raw::head("r1", &format!("content-length: {}", call(1).len() + 30 * piece.len())) + &call(1))).unwrap();
    (0..30).for_each(|_| (std::thread::sleep(Duration::from_millis(50)), raw.send(&piece).unwrap()).1);
    for id in [1, 2] {
        let received = serve.upstream.next();
        std::thread::sleep(Duration::from_millis(if id == 1 { 1500 } else { 0 }));
        received.json(&answer(id));
        assert_eq!(raw.read().unwrap().1, answer(id));
        if id == 1 {
            std::thread::sleep(Duration::from_millis(1500));
            raw.send(&(Raw::head("r1", &format!("content-length: {}", call(2).len())) + &call(2))).unwrap();
        }
    }
}

#[test]
fn a_reader_that_stops_holds_the_upstream_back_and_is_then_cut_off() {
    const OFFERED: usize = 1024 * MIB;
    let (lab, listener) = (Lab::treated(""), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let flags = format!("--upstream http://{}/mcp --client-timeout 1s", listener.local_addr().unwrap());
    let (_process, client, admin) = Admin::start(&mut serve_command(&lab, &flags));
    let mut raw = Raw::connect(client.address).unwrap();
    raw.send("GET /mcp HTTP/1.1\r\nhost: localhost\r\naccept: text/event-stream\r\n\r\n").unwrap();
    let (mut upstream, taken) = (listener.accept().unwrap().0, AtomicUsize::new(0));
    assert!(upstream.read(&mut [0; 1024]).unwrap() > 0);
    upstream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n").unwrap();
    let event = event(&notification("notifications/message", &format!(r#""data":"{}""#, "x".repeat(60_000))));
    while taken.fetch_add(event.len(), Relaxed) < OFFERED && upstream.write_all(event.as_bytes()).is_ok() {}
    // What was taken lies in the kernel's buffers of two connections.
    assert!(taken.load(Relaxed) < OFFERED / 10, "{taken:?}");
    assert_eq!(admin.refused("client_timeout"), 1);
}

#[test]
fn an_http2_stream_that_is_not_read_is_ended_and_gives_its_room_back() {
    let lab = Lab::plain();
    let (mut serve, admin) = Admin::serve(&lab, "--client-timeout 700ms");
    serve.client.http2 = true;
    let large = answer(1).replace("c2", &"x".repeat(8 * MIB));
    let (mut silent, flow) = open_stream(serve.post(R1, &[], &call(2)));
    flow.send(": a comment\n\n");
    let [_unread, mut late] = [1, 1].map(|id| {
        let (sent, received) = serve.post(R1, &[], &call(id));
        received.json(&large);
        sent.response()
    });
    // Its window held enough to be busy with for longer than the limit.
    std::thread::sleep(Duration::from_millis(1500));
    assert!(late.text() == large);
    until(|| (admin.refused("client_timeout") > 0 && admin.metric("buffered_bytes") == 0).then_some(()));
    flow.send(event(&answer(2)));
    silent.expect(&format!(": a comment\n\n{}", event(&answer(2))));
    assert_eq!(admin.refused("client_timeout"), 1);
}

#[test]
fn a_run_that_a_limit_turned_away_has_not_failed() {
    let lab = Lab::treated("[tasks.find]\ndone = { tool = 'never' }\n[routes.put]\nmethod = 'POST'\npath = '/files'");
    let (serve, admin) = Admin::serve(&lab, "--max-connections 1 --max-message 1KiB --max-depth 16");
    let headers = |run| [("tooltap-run", run), ("tooltap-task", "find"), JSON];
    let alone = || until(|| (admin.metric("connections") == 0).then_some(()));
    for run in ["crowded", "deep", "large", "routed", "served"] {
        alone();
        serve.exchange("/mcp", &headers(run), &call(1), &answer(1));
    }
    let (large, deep) = (call(1).replace("launch", &"x".repeat(2000)), "[".repeat(20));
    for (run, path, body, status) in
        [("large", "/mcp", &large, 413), ("routed", "/files", &large, 413), ("deep", "/mcp", &deep, 400)]
    {
        alone();
        assert_eq!(serve.client.post(path, &headers(run), body).response().status, status);
    }
    alone();
    let _open = serve.post("/mcp", &[], &call(1));
    assert_eq!(serve.client.post("/mcp", &headers("crowded"), &call(1)).response().status, 503);
    let (runs, _) = lab.scored_runs("run completed");
    assert_eq!(runs, ["crowded -", "deep -", "large -", "routed -", "served false"]);
}

#[test]
fn a_connection_past_the_limit_is_told_so_and_the_operator_still_gets_in() {
    let lab = Lab::plain();
    let (serve, admin) = Admin::serve(&lab, "--max-connections 2");
    let open = [serve.post(R1, &[], &call(1)), serve.post(R1, &[], &call(2))];
    let mut third = serve.client.post(R1, &[], &call(3)).response();
    assert_eq!((third.status, third.header("retry-after")), (503, "1"));
    assert_has(&third.text(), "2 at a time (--max-connections)");
    assert_eq!((admin.metric("connections"), admin.refused("connections")), (2, 1));
    drop(open);
    until(|| (admin.metric("connections") == 0).then_some(()));
    assert_eq!(serve.exchange(R1, &[], &call(4), &answer(4)), answer(4));
}

#[test]
fn a_run_past_the_limit_is_refused_as_our_fault_until_another_goes_idle() {
    let lab = Lab::treated("[runs]\nidle = '1s'");
    let (serve, admin) = Admin::serve(&lab, "--max-runs 1");
    let (sent, received) = serve.post(R1, &[], &call(1));
    let second = [("tooltap-run", "r2")];
    assert_has(&serve.client.post("/mcp", &second, &call(1)).text(), "1 live runs (--max-runs)");
    received.json(&answer(1));
    assert_eq!(sent.text(), guided(&answer(1)));
    until(|| (admin.metric("runs") == 0).then_some(()));
    assert_eq!(serve.exchange("/mcp", &second, &call(1), &answer(1)), guided(&answer(1)));
    assert_eq!(lab.table("call", "run status"), ["r2 proxy_error", "r1 ok", "r2 ok"]);
}

#[test]
fn what_cannot_be_remembered_is_held_back_if_it_was_to_be_hidden_and_otherwise_passes_untreated() {
    let policy = "version = 1\nexperiment.name = 't'\nvalues.file = { tool = 'list', path = '$.files[*]' }\n\
                  arms.hidden = { provenance = 'alias', alias_data = true }\narms.offered = { provenance = 'alias', handles = ['file'] }";
    let files =
        |count| both(json!({"files": (0..count).map(|number| format!("file{number}.txt")).collect::<Vec<_>>()}));
    for (arm, status) in [("hidden", "proxy_error"), ("offered", "ok")] {
        let lab = Lab::with_policy(policy);
        let way = Way::Json(Serve::start(&lab, &format!("--arm {arm} --max-stored 2KiB")));
        assert_has(&way.result("list", &files(3)).to_string(), "tt_");
        match way.result("list", &files(30)) {
            result if arm == "offered" => assert_eq!(result, parse(&files(30))),
            result => assert_has(texts(&result)[0], "2 KiB that runs may remember (--max-stored)"),
        }
        assert_has(&way.result("list", &files(4)).to_string(), "tt_");
        assert_eq!(lab.statuses(), ["ok", status, "ok"]);
        assert_has(&lab.records("call")[1].to_string(), "--max-stored");
        let measured = &lab.score("--final trace")[0]["metrics"]["calls"]["n"];
        assert_eq!(measured, u8::from(arm == "hidden"), "a run that went without its treatment is no evidence");
    }
}

#[test]
fn a_limit_that_makes_no_sense_stops_the_start() {
    let lab = Lab::plain();
    for (flag, cause) in [
        ("--max-message 64", "bytes"),
        ("--max-message 2GiB", "1GiB"),
        ("--max-depth 513", "512"),
        ("--max-stored lots", "64MiB"),
        ("--client-timeout 0", "100ms"),
        ("--max-runs 0", "1.."),
    ] {
        let ended = lab.run(&format!("serve --upstream http://127.0.0.1:1 {flag}"));
        assert_eq!(ended.code, Some(2));
        assert_has(&ended.stderr, cause);
    }
}

#[test]
fn no_header_and_no_name_can_take_the_stack_or_the_memory() {
    let lab = Lab::plain();
    let (serve, long) = (Serve::start(&lab, ""), "x".repeat(2000));
    let layers = vec!["gzip"; 5000].join(",");
    for (header, status, cause) in [
        (("content-encoding", &*layers), 415, "2 times"),
        (("tooltap-run", &long), 400, "1024"),
        (("tooltap-task", &long), 400, "1024"),
    ] {
        let mut refused = serve.client.post("/mcp", &[header], &call(1)).response();
        assert_eq!(refused.status, status);
        assert_has(&refused.text(), cause);
    }
    serve.exchange(R1, &[], &initialize().replace("host", &long), &reply(0, "{}"));
    assert_eq!(lab.table("run", "client"), [&long[..256]]);
}

#[test]
fn a_small_message_passes_however_little_may_be_held_and_however_it_is_framed() {
    let lab = Lab::plain();
    let serve = Serve::start(&lab, "--max-buffered 1KiB");
    for (pieces, passes) in [(12, true), (14, false)] {
        let (sent, received) = serve.post(R1, &[], &call(1));
        let flow = received.stream(&[JSON]);
        flow.send(answer(1));
        (0..pieces).for_each(|_| flow.send(" ".repeat(10_000)));
        drop(flow);
        assert_eq!(!sent.text().contains("--max-buffered"), passes);
    }
}

#[test]
fn an_encoding_within_another_is_read_unless_it_is_padded() {
    let (lab, twice) = (Lab::plain(), [JSON, ("content-encoding", "gzip, gzip")]);
    let serve = Serve::start(&lab, "");
    let padded = gzip([gzip("").repeat(100_000), gzip(call(1))].concat());
    let mut refused = serve.client.send("POST /mcp", &twice, full(padded)).response();
    assert_eq!(refused.status, 415);
    assert_has(&refused.text(), "padded");

    // Its inner encoding is larger than what any body is allowed, whatever was sent.
    let (sent, received) = serve.post(R1, &[], &call(2));
    let large = reply(2, &text_result(&(0..400_000_u64).map(|n| (n * n % 999_983).to_string()).collect::<String>()));
    assert!(gzip(&large).len() > MIB / 2);
    received.stream(&twice).send(gzip(gzip(&large)));
    assert!(sent.text() == large);
}

#[test]
fn a_call_whose_client_left_counts_as_a_connection_and_leaves_room_for_others() {
    let lab = Lab::plain();
    let (serve, admin) = Admin::serve(&lab, "--max-connections 8");
    let session = [("mcp-session-id", "s")];
    let mut hung = Vec::new();
    for id in 1..=6 {
        let (sent, received) = serve.post(R1, &session, &call(id));
        let flow = received.stream(&[("content-type", "text/event-stream")]);
        drop(sent.response());
        hung.push(flow);
        until(|| (admin.metric("connections") + admin.refused("connections") == id).then_some(()));
    }
    let followed = admin.metric("connections") as usize;
    // Its client's connection may or may not have closed by the time that a call asks for a place.
    assert!((3..=4).contains(&followed), "{followed}");
    hung.pop().unwrap().await_hang_up();
    assert_eq!(serve.exchange(R1, &session, &call(7), &answer(7)), answer(7));
    hung[0].send(event(&answer(1)));
    until(|| (lab.statuses().len() == 8 - followed).then_some(()));
    assert_eq!(lab.statuses(), [vec!["proxy_error"; 6 - followed], vec!["ok"; 2]].concat());
}
