//! The client's side of the standard streams.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::incoming::Incoming;
use super::lines::Line;
use super::streams::{self, Output};
use crate::base::large::{LARGE, movable};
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

/// So many of a server's answers may be on their way to the client at once.
const ANSWERS_AT_ONCE: u32 = 4;

/// What of a line is to go to the server, and the requests in that.
pub(super) type Admitted = (Vec<u8>, Vec<Arc<Pending>>);

/// The way to the server.
pub(super) trait Forward: Send {
    fn forward(&mut self, admitted: Admitted) -> impl Future<Output = ()> + Send;
}

pub struct Client {
    pub(super) runtime: Arc<Runtime>,
    pub(super) caller: Caller,
    output: Mutex<Outgoing>,
    /// The calls of our own tools, and the large messages of the server's, that are under way.
    answering: TaskTracker,
    /// An answer takes one. Any other message takes all, so that it keeps its place among the answers.
    turns: Arc<Semaphore>,
}

struct Outgoing {
    stream: Output,
    /// What a write that was cancelled has left for the next one, so that no line is cut short.
    unwritten: VecDeque<Bytes>,
    /// What the client was last told that we are, if it is a tooltap.
    told: Option<Inner>,
}

impl Client {
    /// `is_bridged` says that the server is at a URL, and `is_tooltap` that the client is another tooltap.
    pub fn new(runtime: Arc<Runtime>, origin: Origin, is_bridged: bool, is_tooltap: bool) -> Arc<Self> {
        let caller = Caller { shared: true, lacks_mirrors: is_bridged, ..Caller::new(origin, Scope::Stdio) };
        let told = is_tooltap.then_some(Inner::Server);
        let output = Mutex::new(Outgoing { stream: streams::output(), unwritten: VecDeque::new(), told });
        let turns = Arc::new(Semaphore::new(ANSWERS_AT_ONCE as usize));
        Arc::new(Self { runtime, caller, output, answering: TaskTracker::new(), turns })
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
                tokio::join!(admitting.inspect(|_| over.cancel()), overtaking).0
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
            self.answering.spawn(async move {
                replies.extend(client.runtime.read_back_all(&read_backs).await);
                client.say(&replies, batch).await;
            });
        }
        let line = if edits.is_empty() { line } else { splice_shared(&line.into(), edits).concat() };
        (!withheld).then_some((line, pending))
    }

    /// Passes on a line from a server that has one stream for all. Later answers do not wait while a large one is treated. With
    /// no policy there is little to wait for, and the order is kept.
    pub(super) async fn pass_in_turn(self: &Arc<Self>, line: Vec<u8>) {
        let turns = if self.runtime.has_policy() && rpc::opens_as_answer(&line) { 1 } else { ANSWERS_AT_ONCE };
        let turn = self.turns.clone().acquire_many_owned(turns).await;
        if self.runtime.work_for(line.len()) < LARGE {
            return self.pass(line).await;
        }
        let client = self.clone();
        self.answering.spawn(movable(async move { (client.pass(line).await, drop(turn)) }));
    }

    /// Waits until those lines are out.
    pub(super) async fn catch_up(&self) {
        drop(self.turns.acquire_many(ANSWERS_AT_ONCE).await);
    }

    /// Passes on a line from the server.
    pub(super) async fn pass(&self, line: Vec<u8>) {
        let inner = *self.caller.inner.lock();
        let relayed = self.runtime.answer(&self.caller, &line, false).await;
        if let Some(news) = self.runtime.news_of_attack(&self.caller) {
            self.say(&[news], false).await;
        }
        match relayed {
            Relayed { withheld: true, replies, .. } => self.say(&replies, false).await,
            Relayed { edits, labelled, .. } if edits.is_empty() => {
                self.write(inner.through_us(labelled), vec![line.into()]).await
            }
            Relayed { edits, labelled, .. } => {
                self.write(inner.through_us(labelled), splice_shared(&line.into(), edits)).await
            }
        }
    }

    /// Tells the session of an event, and the client of the errors that follow from it.
    pub(super) async fn tell<'a>(&'a self, event: Event<'a>) {
        self.say(&self.runtime.tell(event).replies, false).await;
    }

    /// Answers every open request with an error.
    pub(super) async fn fail_all(&self, cause: &str) {
        self.catch_up().await;
        self.tell(Event::Closed(&Scope::Stdio, (Status::UpstreamError, cause))).await;
    }

    /// Sends messages of our own.
    async fn say(&self, messages: &[String], batch: bool) {
        if !messages.is_empty() {
            let text = if batch { rpc::join(messages, true) } else { messages.join("\n") };
            self.write(Inner::Labelling, vec![(text + "\n").into()]).await;
        }
    }

    /// A client that has gone also closes our input, which is where that is noticed.
    async fn write(&self, we_are: Inner, parts: Vec<Bytes>) {
        let Outgoing { stream, unwritten, told } = &mut *self.output.lock().await;
        if told.as_mut().is_some_and(|told| std::mem::replace(told, we_are) != we_are) {
            unwritten.push_back(we_are.line().into());
        }
        unwritten.extend(parts);
        let written = async {
            while let Some(part) = unwritten.front_mut() {
                stream.write_all_buf(part).await?;
                unwritten.pop_front();
            }
            stream.flush().await
        };
        if written.await.is_err() {
            unwritten.clear();
            self.caller.gone.store(true, Relaxed);
        }
    }

    /// Records what the client left unanswered.
    pub(super) async fn finish(&self) {
        self.answering.close();
        let _ = tokio::time::timeout(GRACE, self.answering.wait()).await;
        self.runtime.tell(Event::Closed(&Scope::Stdio, Fate::Left.ending()));
        self.runtime.stop(true).await;
        streams::release();
    }
}
