//! Connections to one origin. Each worker has its own, so that a connection is used on the thread that drives it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::header::HOST;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Body as _;
use hyper::client::conn::{http1, http2};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tower_service::Service;

use super::body::{self, Body, Holding};
use super::workers;

pub const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Under the 5 s after which Node and uvicorn close an idle connection. A request that crossed their closing would
/// fail, and we could not send it again.
const KEEP_IDLE: Duration = Duration::from_secs(4);
/// For each worker. A further one is closed.
const MOST_IDLE: usize = 256;

/// A server may queue the streams of a connection past this many, so a further one gets a new connection.
const MOST_STREAMS: usize = 100;
/// What the upstream may send ahead on one stream. A connection has space for that on all, so that a stream whose client
/// does not read holds up no other.
const STREAM_WINDOW: u32 = 1 << 20;
/// For an HTTP/1.1 connection, whose answer's head must fit. hyper's own is larger than a core's cache, so that joining
/// a long answer's chunks would read each from memory again.
const READ_BUFFER: usize = 128 << 10;
const MOST_REFUSALS: usize = 3;

pub enum Failure {
    Connect(anyhow::Error),
    Answer(hyper::Error),
}

pub struct Pool {
    origin: Uri,
    host: HeaderValue,
    connector: HttpsConnector<HttpConnector>,
    only_http2: bool,
    workers: Box<[Arc<Worker>]>,
}

#[derive(Default)]
struct Worker {
    /// Oldest first, each with when it was last used.
    idle: Mutex<VecDeque<(http1::SendRequest<Body>, Instant)>>,
    shared: Mutex<Vec<Shared>>,
    /// The last new connection was HTTP/2.
    is_http2: AtomicBool,
    /// Requests that arrive together wait for one HTTP/2 connection.
    connecting: tokio::sync::Mutex<()>,
}

enum Sender {
    Own(http1::SendRequest<Body>),
    Shared(Shared),
}

/// An HTTP/2 connection. Each of its streams holds a clone.
type Shared = Arc<http2::SendRequest<Body>>;

/// A connection whose answer is being read. It is idle again when this is dropped, or closed if the answer was not over.
struct Lease(Option<http1::SendRequest<Body>>, Arc<Worker>);

impl Drop for Lease {
    fn drop(&mut self) {
        let (mut idle, now) = (self.1.idle.lock(), Instant::now());
        idle.extend(self.0.take().filter(|sender| !sender.is_closed()).map(|sender| (sender, now)));
        while idle.len() > MOST_IDLE || idle.front().is_some_and(|(_, since)| now - *since > KEEP_IDLE) {
            idle.pop_front();
        }
    }
}

impl Worker {
    fn take(&self) -> Option<Sender> {
        let mut idle = self.idle.lock();
        let usable =
            std::iter::from_fn(|| idle.pop_back()).find(|(it, since)| it.is_ready() && since.elapsed() < KEEP_IDLE);
        usable.map(|(sender, _)| Sender::Own(sender)).or_else(|| {
            let mut shared = self.shared.lock();
            shared.retain(|sender| !sender.is_closed());
            let free = shared.iter().position(|sender| Arc::strong_count(sender) <= MOST_STREAMS)?;
            shared.extract_if(free + 1.., |spare| Arc::strong_count(spare) == 1).for_each(drop);
            Some(Sender::Shared(shared[free].clone()))
        })
    }
}

/// The request, and a copy of it if all of its body is at hand.
fn with_copy(request: Request<Body>) -> (Request<Body>, Option<Request<Body>>) {
    let (head, mut body) = request.into_parts();
    let first = (!body.is_end_stream()).then(|| body.frame().now_or_never()).flatten().flatten();
    let whole = match first {
        None if body.is_end_stream() => Bytes::new(),
        None => return (Request::from_parts(head, body), None),
        Some(Ok(frame)) if body.is_end_stream() && frame.is_data() => frame.into_data().unwrap_or_default(),
        Some(first) => {
            let again = StreamBody::new(stream::iter([first]).chain(BodyStream::new(body)));
            return (Request::from_parts(head, again.boxed_unsync()), None);
        }
    };
    (Request::from_parts(head.clone(), body::full(whole.clone())), Some(Request::from_parts(head, body::full(whole))))
}

/// RFC 9113, 8.7: the upstream guarantees that it did nothing with a stream that it refused, or that came after the last
/// one of its GOAWAY. Servers send that routinely, after so many requests.
fn was_not_processed(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.filter(|cause| cause.is_remote()).is_some_and(|cause| match cause.reason() {
        Some(h2::Reason::NO_ERROR) => cause.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM) && cause.is_reset(),
    })
}

impl Pool {
    pub fn new(origin: Uri, tls: rustls::ClientConfig, only_http2: bool) -> anyhow::Result<Arc<Self>> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        tcp.set_connect_timeout(Some(CONNECT_TIME));
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_all_versions().wrap_connector(tcp);
        let host = origin.authority().map_or("", |authority| authority.as_str()).try_into()?;
        let workers = (0..=workers::count()).map(|_| Arc::default()).collect();
        Ok(Arc::new(Self { origin, host, connector, only_http2, workers }))
    }

    async fn connect(&self, worker: &Worker) -> anyhow::Result<Sender> {
        let is_http2 = self.only_http2 || worker.is_http2.load(Relaxed);
        let _turn = if is_http2 { Some(worker.connecting.lock().await) } else { None };
        if let Some(sender) = is_http2.then(|| worker.take()).flatten() {
            return Ok(sender);
        }
        let stream = self.connector.clone().call(self.origin.clone()).await.map_err(anyhow::Error::from_boxed)?;
        let is_http2 = self.only_http2 || stream.connected().is_negotiated_h2();
        worker.is_http2.store(is_http2, Relaxed);
        if is_http2 {
            let mut settings = http2::Builder::new(TokioExecutor::new());
            settings.timer(TokioTimer::new()).initial_stream_window_size(STREAM_WINDOW);
            settings.initial_connection_window_size(STREAM_WINDOW * (MOST_STREAMS as u32 + 1));
            let (sender, connection) = settings.handshake(stream).await?;
            tokio::spawn(connection);
            return Ok(Sender::Shared(worker.shared.lock().push_mut(Arc::new(sender)).clone()));
        }
        // A plain connection is not to carry the memory for TLS.
        let sender = match stream {
            hyper_rustls::MaybeHttpsStream::Http(plain) => drive(plain).await,
            secure => drive(secure).await,
        };
        Ok(Sender::Own(sender?))
    }

    /// `request` has a path and no origin. It is tried on another connection only if none of it was written, or the upstream
    /// guarantees that it did nothing with it.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, Failure> {
        let (worker, mut refusals) = (&self.workers[workers::current()], 0);
        loop {
            let (known, connect) =
                (worker.take(), || Box::pin(tokio::time::timeout(CONNECT_TIME, self.connect(worker))));
            let reused = known.is_some();
            let sender = match known {
                Some(sender) => sender,
                None => connect()
                    .await
                    .unwrap_or_else(|_| Err(anyhow::anyhow!("it took too long")))
                    .map_err(Failure::Connect)?,
            };
            let (sent, copy, held) = match sender {
                Sender::Own(mut sender) => {
                    request.headers_mut().insert(HOST, self.host.clone());
                    if request.uri().authority().is_some() {
                        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
                    }
                    (sender.try_send_request(request).await, None, (Lease(Some(sender), worker.clone()), None))
                }
                Sender::Shared(sender) => {
                    let mut uri = self.origin.clone().into_parts();
                    uri.path_and_query = request.uri().path_and_query().cloned();
                    *request.uri_mut() = Uri::from_parts(uri).map_err(|error| Failure::Connect(error.into()))?;
                    request.headers_mut().remove(HOST);
                    let (request, copy) = with_copy(request);
                    let (copy, sent) = (copy.map(Box::new), Box::pin((*sender).clone().try_send_request(request)));
                    (sent.await, copy, (Lease(None, worker.clone()), Some(sender)))
                }
            };
            let mut error = match sent {
                Ok(response) => {
                    return Ok(response.map(|body| Holding(body, held).map_err(std::io::Error::other).boxed_unsync()));
                }
                Err(error) => error,
            };
            let (unsent, error) = (error.take_message().filter(|_| reused), error.into_error());
            held.1.iter().for_each(|failed| worker.shared.lock().retain(|other| !Arc::ptr_eq(other, failed)));
            refusals += usize::from(unsent.is_none());
            let unprocessed = copy.filter(|_| refusals <= MOST_REFUSALS && was_not_processed(&error));
            request = unsent.or(unprocessed.map(|copy| *copy)).ok_or(Failure::Answer(error))?;
        }
    }
}

async fn drive(
    stream: impl hyper::rt::Read + hyper::rt::Write + Unpin + Send + 'static,
) -> hyper::Result<http1::SendRequest<Body>> {
    let (sender, connection) = http1::Builder::new().max_buf_size(READ_BUFFER).handshake(stream).await?;
    tokio::spawn(connection);
    Ok(sender)
}
