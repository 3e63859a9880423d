//! A listener's connections: accepted within the limit, served, and drained.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::header::{CONNECTION, RETRY_AFTER};
use http::{HeaderValue, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::body::{Body, Holding};
use super::slow::{Activity, Paced, Watched};
use super::{refusal, workers};
use crate::transport::limits::{Limit, limits};
use crate::transport::relay::Relay;

/// Of the connections past the limit, this many at a time are told so, and each has this long to ask.
const MOST_TURNED_AWAY: usize = 256;
const TURN_AWAY_WITHIN: Duration = Duration::from_secs(2);
/// For this long after a drain begins, a request that was already on its way is still taken.
const LAST_REQUESTS: Duration = Duration::from_millis(500);

static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);
static TURNED_AWAY: AtomicUsize = AtomicUsize::new(0);
static REQUESTS: AtomicUsize = AtomicUsize::new(0);
static DRAINING: AtomicBool = AtomicBool::new(false);
static CLOSING: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);
static CALLS_OVER: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

pub fn open_connections() -> usize {
    CONNECTIONS.load(Relaxed)
}

pub fn is_draining() -> bool {
    DRAINING.load(Relaxed)
}

/// Resolves when a stream that waits for nothing in particular is to end.
pub fn calls_over() -> impl Future<Output = ()> {
    CALLS_OVER.child_token().cancelled_owned()
}

/// Takes no more connections, and resolves once every call has been answered and every connection has closed.
pub async fn drain(relay: &Relay) {
    let while_ = async |holds: &dyn Fn() -> bool| {
        while holds() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    DRAINING.store(true, Relaxed);
    let _ = timeout(LAST_REQUESTS, while_(&|| open_connections() > 0)).await;
    CLOSING.cancel();
    while_(&|| relay.has_open_calls()).await;
    CALLS_OVER.cancel();
    while_(&|| open_connections() > 0).await;
}

/// One of a limited number, until it is dropped.
struct Seat(&'static AtomicUsize);

impl Seat {
    fn take(taken: &'static AtomicUsize, most: usize) -> Option<Self> {
        let seat = Self(taken);
        (taken.fetch_add(1, Relaxed) < most).then_some(seat)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Traffic,
    /// It answers while traffic is at its limits, or being drained.
    Admin,
}

#[derive(Clone)]
struct Listener<H> {
    server: Arc<auto::Builder<TokioExecutor>>,
    tls: Option<TlsAcceptor>,
    purpose: Purpose,
    handle: H,
}

/// Serves HTTP/1.1 and HTTP/2 until the future is dropped or, for traffic, until a drain.
pub async fn listen<H, F>(socket: TcpListener, tls: Option<TlsAcceptor>, purpose: Purpose, handle: H)
where
    H: Fn(Request<Body>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    static ADMINS: AtomicUsize = AtomicUsize::new(0);
    const MOST_ADMINS: usize = 256;
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().auto_date_header(false).header_read_timeout(None);
    server.http2().auto_date_header(false).timer(TokioTimer::new());
    let listener = Listener { server: server.into(), tls, purpose, handle };
    let closing = if purpose == Purpose::Traffic { CLOSING.clone() } else { CancellationToken::new() };
    while let Some(accepted) = closing.run_until_cancelled(socket.accept()).await {
        let socket = match accepted.and_then(|(socket, _)| socket.into_std()) {
            Ok(socket) => socket,
            Err(error) => {
                // Usually we are out of file descriptors, and another attempt at once would only spin.
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (listener, closing) = (listener.clone(), closing.child_token());
        let seat = match purpose {
            Purpose::Traffic => Seat::take(&CONNECTIONS, limits().connections),
            Purpose::Admin => Seat::take(&ADMINS, MOST_ADMINS),
        };
        if let Some(seat) = seat {
            let runtime = if purpose == Purpose::Traffic { workers::next() } else { tokio::runtime::Handle::current() };
            runtime.spawn(async move { (listener.connect(socket, closing).await, drop(seat)) });
        } else {
            let past = Limit::Connections.refuses("this connection").to_string();
            let Some(seat) = Seat::take(&TURNED_AWAY, MOST_TURNED_AWAY) else { continue };
            let Listener { server, tls, .. } = listener;
            let listener =
                Listener { server, tls, purpose: Purpose::Admin, handle: move |_| std::future::ready(busy(&past)) };
            tokio::spawn(
                async move { (timeout(TURN_AWAY_WITHIN, listener.connect(socket, closing)).await, drop(seat)) },
            );
        }
    }
}

fn busy(cause: &str) -> Response<Body> {
    let mut response = refusal(StatusCode::SERVICE_UNAVAILABLE, cause);
    response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    response
}

impl<H, F> Listener<H>
where
    H: Fn(Request<Body>) -> F + Send + Sync + 'static,
    F: Future<Output = Response<Body>> + Send + 'static,
{
    /// A connection's errors are its client's: it left, or did not speak HTTP.
    async fn connect(self, socket: std::net::TcpStream, closing: CancellationToken) -> Option<()> {
        socket.set_nodelay(true).ok()?;
        let socket = TcpStream::from_std(socket).ok()?;
        // Each is boxed, so that a plain connection does not carry the room for TLS.
        match self.tls.clone() {
            None => Box::pin(self.serve(socket, closing)).await,
            Some(tls) => {
                let accepted = Box::pin(timeout(limits().client_timeout, tls.accept(socket))).await;
                let socket = accepted.map_err(|_| Limit::ClientTimeout.refuses("the handshake")).ok()?.ok()?;
                Box::pin(self.serve(socket, closing)).await
            }
        }
    }

    async fn serve(
        self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        closing: CancellationToken,
    ) -> Option<()> {
        let activity = Arc::new(Activity::default());
        let socket = TokioIo::new(Watched::new(socket, activity.clone()));
        let (handle, purpose) = (self.handle, self.purpose);
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let version = request.version();
            // Over HTTP/1.1, the limit on connections bounds requests as well.
            let seat = (version == Version::HTTP_2 && purpose == Purpose::Traffic)
                .then(|| Seat::take(&REQUESTS, limits().connections));
            let under_way = activity.begin();
            let answer = (!matches!(seat, Some(None))).then(|| handle(request.map(Paced::boxed)));
            Box::pin(async move {
                let mut response = match answer {
                    Some(answer) => answer.await,
                    None => busy(&Limit::Connections.refuses("this request").to_string()),
                };
                if version < Version::HTTP_2 && (is_draining() || response.status() == StatusCode::SERVICE_UNAVAILABLE)
                {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response.map(|body| Holding(body, (under_way, seat))))
            })
        });
        let mut connection = pin!(self.server.serve_connection(socket, service));
        tokio::select! {
            biased;
            ended = &mut connection => return ended.ok(),
            () = closing.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.ok()
    }
}
