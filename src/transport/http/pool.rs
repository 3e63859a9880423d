//! Connections to one origin. Each worker has its own, so that a connection is used on the thread that drives it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::HOST;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::client::conn::{http1, http2};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tower_service::Service;

use super::body::{Body, Holding};
use super::workers;

pub const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Under the 5 s after which Node and uvicorn close an idle connection. A request that crossed their closing would
/// fail, and we could not send it again.
const KEEP_IDLE: Duration = Duration::from_secs(4);
/// For each worker. A further one is closed.
const MOST_IDLE: usize = 256;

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
    shared: Mutex<Option<http2::SendRequest<Body>>>,
    /// Requests that arrive together wait for one HTTP/2 connection.
    connecting: tokio::sync::Mutex<()>,
}

enum Sender {
    Own(http1::SendRequest<Body>),
    Shared(http2::SendRequest<Body>),
}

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
        usable
            .map(|(sender, _)| Sender::Own(sender))
            .or_else(|| self.shared.lock().clone().filter(|it| !it.is_closed()).map(Sender::Shared))
    }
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
        let is_http2 = self.only_http2 || worker.shared.lock().is_some();
        let _turn = if is_http2 { Some(worker.connecting.lock().await) } else { None };
        if let Some(sender) = is_http2.then(|| worker.take()).flatten() {
            return Ok(sender);
        }
        let stream = self.connector.clone().call(self.origin.clone()).await.map_err(anyhow::Error::from_boxed)?;
        if self.only_http2 || stream.connected().is_negotiated_h2() {
            let (sender, connection) =
                http2::Builder::new(TokioExecutor::new()).timer(TokioTimer::new()).handshake(stream).await?;
            tokio::spawn(connection);
            return Ok(Sender::Shared(worker.shared.lock().insert(sender).clone()));
        }
        worker.shared.lock().take();
        // A plain connection is not to carry the room for TLS.
        let sender = match stream {
            hyper_rustls::MaybeHttpsStream::Http(plain) => drive(plain).await,
            secure => drive(secure).await,
        };
        Ok(Sender::Own(sender?))
    }

    /// `request` has a path and no origin. It is tried on another connection only if none of it was written.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, Failure> {
        let worker = &self.workers[workers::current()];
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
            let (sent, own) = match sender {
                Sender::Own(mut sender) => {
                    request.headers_mut().insert(HOST, self.host.clone());
                    if request.uri().authority().is_some() {
                        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
                    }
                    (sender.try_send_request(request).await, Some(sender))
                }
                Sender::Shared(mut sender) => {
                    let mut uri = self.origin.clone().into_parts();
                    uri.path_and_query = request.uri().path_and_query().cloned();
                    *request.uri_mut() = Uri::from_parts(uri).map_err(|error| Failure::Connect(error.into()))?;
                    request.headers_mut().remove(HOST);
                    (sender.try_send_request(request).await, None)
                }
            };
            request = match sent {
                Ok(response) => {
                    let lease = Lease(own, worker.clone());
                    return Ok(response.map(|body| Holding(body, lease).map_err(std::io::Error::other).boxed_unsync()));
                }
                Err(mut error) => match error.take_message().filter(|_| reused) {
                    Some(unsent) => unsent,
                    None => return Err(Failure::Answer(error.into_error())),
                },
            };
        }
    }
}

async fn drive(
    stream: impl hyper::rt::Read + hyper::rt::Write + Unpin + Send + 'static,
) -> hyper::Result<http1::SendRequest<Body>> {
    let (sender, connection) = http1::handshake(stream).await?;
    tokio::spawn(connection);
    Ok(sender)
}
