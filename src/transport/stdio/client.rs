//! The client's side of the standard streams.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::RwLock;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::incoming::Incoming;
use super::lines::Line;
use super::outgoing::Outgoing;
use super::streams;
use crate::base::large::movable;
use crate::base::limits::{Limit, Limits};
use crate::record::Status;
use crate::runtime::{Relayed, Runtime, SendRequest};
use crate::session::{Caller, Event, Fate, Pending, Scope};
use crate::wire::chain::Inner;
use crate::wire::json::{Doc, splice_shared};
use crate::wire::origin::Origin;
use crate::wire::rpc;

/// How long the server has to finish once the client has closed its end.
pub const GRACE: Duration = Duration::from_secs(3);

/// What of a line is to go to the server, and the requests in that.
pub(super) type Admitted = (Vec<u8>, Vec<Arc<Pending>>);

/// The way to the server. An async closure would do, but a task that holds one cannot move to another thread.
pub(super) trait Forward: Send {
    fn forward(&mut self, admitted: Admitted) -> impl Future<Output = ()> + Send;
}

pub struct Client {
    pub(super) runtime: Arc<Runtime>,
    pub(super) caller: Caller,
    output: Outgoing,
    /// The calls of our own tools that are under way.
    answering: TaskTracker,
    /// Each large answer holds this for reading, until it is recorded and queued.
    treating: RwLock<()>,
    /// From then on the server's last lines are queued without waiting for the client to read.
    pub(super) server_ended: CancellationToken,
}

impl Client {
    /// `is_bridged` says that the server is at a URL, and `is_tooltap` that the client is another tooltap.
    pub fn new(runtime: Arc<Runtime>, origin: Origin, is_bridged: bool, is_tooltap: bool) -> Arc<Self> {
        let caller = Caller { shared: true, lacks_mirrors: is_bridged, ..Caller::new(origin, Scope::Stdio) };
        let output = Outgoing::new(is_tooltap);
        let (answering, treating, server_ended) = Default::default();
        Arc::new(Self { runtime, caller, output, answering, treating, server_ended })
    }

    pub(super) fn limits(&self) -> &Arc<Limits> {
        &self.runtime.runs.limits
    }

    /// The next line, with its line end. One that is over the limit is refused on the way.
    pub(super) async fn next_line(&self, input: &mut Incoming) -> Option<Vec<u8>> {
        loop {
            let ends = match input.next().await? {
                Line::Whole(line) => return Some(line),
                Line::Ends(ends) => ends,
            };
            let cause = self.limits().refuse(Limit::Message, "the request").cause;
            self.tell(Event::RefusedRequest(&self.caller, &ends, &cause)).await;
        }
    }

    /// Admits a line. If that has to wait, as for the server's tool list, the lines that may overtake it go to the `server`.
    pub(super) async fn admit_in_turn(
        self: &Arc<Self>,
        line: Vec<u8>,
        input: &mut Incoming,
        send: &SendRequest<'_>,
        server: &mut impl Forward,
    ) {
        let _aside = self.runtime.step_aside(line.len()).await;
        let mut admitting = std::pin::pin!(self.admit(line, send));
        let admitted = match admitting.as_mut().now_or_never() {
            Some(admitted) => admitted,
            None => {
                let (session, over) = (&self.runtime.session, CancellationToken::new());
                let is_urgent =
                    |line: &[u8]| Doc::from_bytes(line).is_ok_and(|it| session.may_overtake(&Scope::Stdio, it.root()));
                let overtaking = async {
                    while let Some(Some(line)) = over.run_until_cancelled(input.next_urgent(is_urgent)).await {
                        if let Some(admitted) = self.admit(line, send).await {
                            server.forward(admitted).await;
                        }
                    }
                };
                // A large line has only paused to change threads. It is admitted before any other is read.
                tokio::join!(biased; admitting.inspect(|_| over.cancel()), overtaking).0
            }
        };
        if let Some(admitted) = admitted {
            server.forward(admitted).await;
        }
    }

    /// What does not go to the server is answered here.
    pub(super) async fn admit(self: &Arc<Self>, line: Vec<u8>, send: &SendRequest<'_>) -> Option<Admitted> {
        let Relayed { edits, withheld, mut replies, pending, read_backs, batch, .. } =
            self.runtime.request(&self.caller, &line, send).await;
        if read_backs.is_empty() {
            self.say(&replies, batch).await;
        } else {
            // A model may take minutes, and the client's next message does not wait for that.
            let client = self.clone();
            self.answering.spawn(movable(async move {
                replies.extend(client.runtime.read_back_all(&read_backs).await);
                client.say(&replies, batch).await;
            }));
        }
        let line = if edits.is_empty() { line } else { splice_shared(&line.into(), edits).concat() };
        (!withheld).then_some((line, pending))
    }

    /// Passes on a line from the server.
    pub(super) async fn pass(&self, line: Vec<u8>) {
        let inner = *self.caller.inner.lock();
        let aside = self.runtime.step_aside(line.len()).await;
        let treating = if aside.is_large() { Some(self.treating.read().await) } else { None };
        let relayed = self.runtime.answer(&self.caller, &line, false).await;
        self.queue(self.runtime.news_of_attack(&self.caller).as_slice(), false);
        match relayed {
            Relayed { withheld: true, replies, .. } => self.queue(&replies, false),
            Relayed { edits, labelled, .. } => {
                let parts = if edits.is_empty() { vec![line.into()] } else { splice_shared(&line.into(), edits) };
                self.output.push(inner.through_us(labelled), parts);
            }
        }
        drop((treating, aside));
        self.server_ended.run_until_cancelled(self.flush()).await;
    }

    /// Gives the server, or the client, so much `time` for `work`. If a large answer is being treated when that is over, the
    /// delay was ours, and the time starts again after it.
    pub(super) async fn within<T>(&self, time: Duration, work: impl Future<Output = T>) -> Option<T> {
        let patience = async {
            sleep(time).await;
            if self.treating.try_write().is_err() {
                self.await_treatment().await;
                sleep(time).await;
            }
        };
        tokio::select! {
            done = work => Some(done),
            () = patience => None,
        }
    }

    /// Work on another thread goes on even if its task is dropped.
    async fn await_treatment(&self) {
        drop(self.treating.write().await);
    }

    /// Tells the session of an event, and the client of the errors that follow from it.
    pub(super) async fn tell<'a>(&'a self, event: Event<'a>) {
        self.say(&self.runtime.tell(event).replies, false).await;
    }

    /// Answers every open request with an error.
    pub(super) async fn fail_all(&self, cause: &str) {
        self.await_treatment().await;
        self.tell(Event::Closed(&Scope::Stdio, (Status::UpstreamError, cause))).await;
    }

    /// Sends messages of our own.
    async fn say(&self, messages: &[String], batch: bool) {
        if !messages.is_empty() {
            self.queue(messages, batch);
            self.flush().await;
        }
    }

    fn queue(&self, messages: &[String], batch: bool) {
        if !messages.is_empty() {
            let text = if batch { rpc::join(messages, true) } else { messages.join("\n") };
            self.output.push(Inner::Labelling, vec![(text + "\n").into()]);
        }
    }

    /// A client that has gone also closes our input, which is where that is noticed.
    pub(super) async fn flush(&self) {
        if self.output.flush().await.is_err() {
            self.caller.gone.store(true, Relaxed);
        }
    }

    /// Records what the client left unanswered, and sends what is still queued.
    pub(super) async fn finish(&self) {
        self.answering.close();
        self.await_treatment().await;
        let _ = timeout(GRACE, self.answering.wait()).await;
        self.runtime.tell(Event::Closed(&Scope::Stdio, Fate::Left.ending()));
        self.runtime.stop(true).await;
        let _ = timeout(GRACE, self.flush()).await;
        streams::release();
    }
}
