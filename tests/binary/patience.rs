//! Calls and streams have no time limit. The proxy runs within the test here, on a clock that the test can move.

use std::time::Duration;

use tooltap::engine::Engine;
use tooltap::policy::Policy;
use tooltap::record::redact::Redactor;
use tooltap::runtime::{Runtime, Setup};
use tooltap::store::write::Writer;
use tooltap::transport::http::{Connections, HostCheck, Router, connect_service};

use crate::harness::*;

async fn gateway(lab: &Lab, upstream: &Upstream) -> Router {
    let policy = if lab.has_policy() {
        tooltap::cli::vocabulary().read("policy", POLICY.as_bytes()).0.unwrap()
    } else {
        Policy::default()
    };
    let engine = Engine::new(policy.into(), Redactor::new(b""));
    let (trace, limits) = (Writer::create(&lab.path("trace")).unwrap(), Default::default());
    let setup = Setup { engine, trace, limits, fleet: None, role: Default::default(), connect: connect_service };
    let runtime = Runtime::start(setup).await.unwrap();
    let upstream = tooltap::transport::http::Upstream::new(&upstream.url, None, false).unwrap();
    Router::new(&runtime, vec![upstream], HostCheck::new(std::iter::empty(), true), &Connections::of(&runtime))
}

#[test]
fn a_slow_call_and_a_silent_stream_are_not_cut() {
    plain_and_treated(|lab| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (upstream, clock) = (Upstream::start(), runtime.handle().clone());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let client = Client::new(listener.local_addr().unwrap());
        runtime.spawn(runtime.block_on(gateway(lab, &upstream)).serve(listener, None));
        let (_running, stopped) = tokio::sync::oneshot::channel::<()>();
        std::thread::spawn(move || runtime.block_on(stopped));

        let (slow, received) = (client.post(R1, &[], &call(1)), upstream.next());
        let (mut silent, flow) = open_stream((client.post(R1, &[], &call(2)), upstream.next()));
        let silence = clock.spawn(async {
            tokio::time::pause();
            tokio::time::sleep(Duration::from_secs(301)).await;
            tokio::time::resume();
        });
        until(|| silence.is_finished().then_some(()));
        clock.block_on(silence).unwrap();

        received.json(&answer(1));
        assert_eq!(slow.text(), lab.expected(&answer(1)));
        flow.send(event(&answer(2)));
        silent.expect(&lab.expected(&event(&answer(2))));
        lab.assert_recorded(&["ok"; 2]);
    });
}
