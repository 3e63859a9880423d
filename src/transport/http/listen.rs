//! A listener's connections: accepted within the limit, served, and drained.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::header::{CONNECTION, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::body::{Body, Holding};
use super::slow::{Activity, Paced, Watched};
use super::target::Target;
use super::window::{Offered, Streams};
use super::{refusal, workers};
use crate::transport::limits::{Limit, Past, limits};
use crate::transport::relay::{Link, Relay};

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

pub enum Purpose {
    /// With the relay that is to hear of the requests that are turned away.
    Traffic(Option<Arc<Relay>>),
    /// It answers while traffic is at its limits, or being drained.
    Admin,
}

#[derive(Clone)]
struct Listener<H> {
    server: Arc<auto::Builder<Streams>>,
    tls: Option<TlsAcceptor>,
    purpose: Arc<Purpose>,
    /// The connection is past the limit, and its requests are only told so.
    past: Option<Past>,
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
    let mut server = auto::Builder::new(Streams);
    server.http1().auto_date_header(false).header_read_timeout(None);
    server.http2().auto_date_header(false).timer(TokioTimer::new());
    let is_traffic = matches!(purpose, Purpose::Traffic(_));
    let listener = Listener { server: server.into(), tls, purpose: purpose.into(), past: None, handle };
    let closing = if is_traffic { CLOSING.clone() } else { CancellationToken::new() };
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
        let (taken, most) = if is_traffic { (&CONNECTIONS, limits().connections) } else { (&ADMINS, MOST_ADMINS) };
        if let Some(seat) = Seat::take(taken, most) {
            let runtime = if is_traffic { workers::next() } else { tokio::runtime::Handle::current() };
            runtime.spawn(async move { (listener.connect(socket, closing).await, drop(seat)) });
        } else {
            let listener = Listener { past: Some(Limit::Connections.refuses("this connection")), ..listener };
            let Some(seat) = Seat::take(&TURNED_AWAY, MOST_TURNED_AWAY) else { continue };
            tokio::spawn(
                async move { (timeout(TURN_AWAY_WITHIN, listener.connect(socket, closing)).await, drop(seat)) },
            );
        }
    }
}

impl Purpose {
    /// A request that may be a call is a fault of its run.
    fn turn_away(&self, mut head: Parts, past: Past) -> Response<Body> {
        if let Self::Traffic(Some(relay)) = self
            && (head.method == Method::POST || relay.has_routes())
            && let Ok(target) = Target::take(&mut head, relay.reads_headers())
        {
            relay.flag_refusal(&Link::new(target.origin, ""), past);
        }
        let mut response = refusal(StatusCode::SERVICE_UNAVAILABLE, &past.to_string());
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        response
    }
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
        let Self { server, purpose, past, handle, .. } = self;
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let version = request.version();
            // Over HTTP/1.1, the limit on connections bounds requests as well.
            let seat = (version == Version::HTTP_2 && matches!(*purpose, Purpose::Traffic(_)))
                .then(|| Seat::take(&REQUESTS, limits().connections));
            let under_way = activity.begin();
            let answer =
                match past.or_else(|| matches!(seat, Some(None)).then(|| Limit::Connections.refuses("this request"))) {
                    None => Ok(handle(request.map(Paced::boxed))),
                    Some(past) => Err(purpose.turn_away(request.into_parts().0, past)),
                };
            Box::pin(async move {
                let mut response = match answer {
                    Ok(answer) => answer.await,
                    Err(busy) => busy,
                };
                if version == Version::HTTP_2 {
                    response = response.map(Offered::boxed);
                }
                if version < Version::HTTP_2 && (is_draining() || response.status() == StatusCode::SERVICE_UNAVAILABLE)
                {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response.map(|body| Holding(body, (under_way, seat))))
            })
        });
        let mut connection = pin!(server.serve_connection(socket, service));
        tokio::select! {
            biased;
            ended = &mut connection => return ended.ok(),
            () = closing.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.ok()
    }
}
