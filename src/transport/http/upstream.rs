//! The HTTP client: one origin, pooled connections, and no request ever sent twice.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::header::{ACCEPT_ENCODING, CONNECTION, COOKIE, HOST};
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use url::Url;

use super::body::{self, Body};
use super::workers;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Under the 5 s after which Node and uvicorn close an idle connection. A request that crossed their closing would
/// fail, and we could not send it again.
const KEEP_IDLE: Duration = Duration::from_secs(4);
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone)]
pub struct Upstream {
    pub url: Url,
    origin: Uri,
    /// One for each worker, so that a connection is used on the thread that drives it.
    clients: Arc<[Client<HttpsConnector<HttpConnector>, Body>]>,
}

impl Upstream {
    /// `http2` is for an `http` upstream that speaks nothing else; over TLS the two sides agree by themselves.
    pub fn new(url: &str, ca: Option<&Path>, http2: bool) -> Result<Self> {
        // The URL is not quoted: it may hold a password.
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("the upstream is not an http or https URL, such as http://127.0.0.1:3000/mcp")?;
        if !url.username().is_empty() || url.password().is_some() {
            bail!("the upstream URL holds a user or a password; send credentials in an Authorization header");
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIME));
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        let tls = crate::store::tls::client(ca, url.scheme() == "https", "--upstream-ca")?;
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_all_versions().wrap_connector(tcp);
        let mut client = Client::builder(TokioExecutor::new());
        client.timer(TokioTimer::new()).pool_timer(TokioTimer::new()).pool_idle_timeout(KEEP_IDLE).http2_only(http2);
        let clients = (0..=workers::count()).map(|_| client.build(connector.clone())).collect();
        Ok(Self { origin: url.origin().ascii_serialization().parse()?, url, clients })
    }

    /// Opens a connection and sends nothing, to see that something is there.
    pub async fn reach(&self) -> Result<()> {
        let address =
            format!("{}:{}", self.url.host_str().unwrap_or_default(), self.url.port_or_known_default().unwrap_or(80));
        let connected = tokio::time::timeout(CONNECT_TIME, tokio::net::TcpStream::connect(address)).await;
        connected
            .map_err(std::io::Error::from)
            .flatten()
            .map(drop)
            .with_context(|| format!("cannot reach the upstream {self}"))
    }

    /// Whether a URL that the upstream gave is its own. Behind a TLS terminator it may not know its scheme.
    pub fn owns(&self, url: &Url) -> bool {
        url.host() == self.url.host() && url.port() == self.url.port()
    }

    pub async fn send(
        &self,
        method: Method,
        path_and_query: &str,
        mut headers: HeaderMap,
        body: Body,
    ) -> Result<Response<Body>> {
        let mut uri = self.origin.clone().into_parts();
        uri.path_and_query = Some(path_and_query.try_into()?);
        end_to_end(&mut headers);
        headers.remove(HOST);
        // HTTP/2 may split cookies over several fields, which HTTP/1.1 may not.
        let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if cookies.len() > 1 {
            headers.insert(COOKIE, cookies.join(&b"; "[..]).try_into()?);
        }
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, Uri::from_parts(uri)?, headers);
        let mut response = self.clients[workers::current()].request(request).await.map_err(|error| {
            let what = if error.is_connect() { "cannot reach" } else { "no answer from" };
            let cause = anyhow::Error::new(error).root_cause().to_string();
            anyhow::anyhow!("{what} the upstream {self}: {cause}")
        })?;
        end_to_end(response.headers_mut());
        // The client's own version decides how we answer it.
        *response.version_mut() = http::Version::default();
        Ok(response.map(body::boxed))
    }
}

/// Whether an MCP server's status says that it could not take the call, whatever the body says.
pub fn is_failure(status: http::StatusCode) -> bool {
    matches!(status.as_u16(), 401 | 403 | 404 | 408 | 429 | 500..)
}

/// Asks for an answer that we need not decompress.
pub fn ask_uncompressed(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
}

/// Removes the headers that belong to one connection.
fn end_to_end(headers: &mut HeaderMap) {
    let listed =
        headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(','));
    let listed: Vec<_> = listed.map(|name| name.trim().to_owned()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// Without the path and the query, which may hold a key.
impl std::fmt::Display for Upstream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.url.origin().ascii_serialization())
    }
}
