//! HTTP bodies: read whole, decompressed, or cut into events, always within the message limit.

use std::io;

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG};
use http::{HeaderMap, HeaderName};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::record::Status;
use crate::transport::{MAX_MESSAGE, too_large};
use crate::wire::sse::{Event, Splitter};

pub const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("{}", too_large(.0))]
    TooLarge(&'static str),
    #[error("{0} broke off: {1}")]
    Broken(&'static str, io::Error),
    #[error("the content encoding `{0}` is not one of gzip, deflate, br and zstd")]
    Encoding(String),
}

impl BodyError {
    /// How to refuse a request with this body.
    pub fn request_status(&self) -> http::StatusCode {
        match self {
            Self::TooLarge(_) => http::StatusCode::PAYLOAD_TOO_LARGE,
            Self::Broken(..) => http::StatusCode::BAD_REQUEST,
            Self::Encoding(_) => http::StatusCode::UNSUPPORTED_MEDIA_TYPE,
        }
    }

    /// Whose fault it is, when the body is the upstream's.
    pub fn status(&self) -> Status {
        if matches!(self, Self::TooLarge(_)) { Status::ProxyError } else { Status::UpstreamError }
    }
}

pub fn boxed(body: hyper::body::Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

/// The content type, without its parameters and in lower case.
pub fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn is_json(headers: &HeaderMap) -> bool {
    let media = media_type(headers);
    media == "application/json" || media.ends_with("+json")
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    media_type(headers) == "text/event-stream"
}

/// Drops the headers that describe a body which has since changed.
pub fn forget_body(headers: &mut HeaderMap) {
    for name in [CONTENT_LENGTH.as_str(), ETAG.as_str(), "content-md5", "content-digest", "repr-digest", "digest"] {
        headers.remove(name);
    }
}

/// The body without its content encoding, and the headers to match.
pub fn decoded(headers: &mut HeaderMap, mut body: Body) -> Result<Body, BodyError> {
    let listed =
        headers.get_all(CONTENT_ENCODING).iter().map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
    let listed = listed.collect::<Vec<_>>().join(",");
    for encoding in listed.rsplit(',').map(str::trim).filter(|encoding| !matches!(*encoding, "" | "identity")) {
        let encoded = StreamReader::new(body.into_data_stream());
        let decoder: Box<dyn AsyncRead + Send + Unpin> = match encoding {
            "gzip" | "x-gzip" => {
                let mut decoder = GzipDecoder::new(encoded);
                decoder.multiple_members(true);
                Box::new(decoder)
            }
            "deflate" => Box::new(ZlibDecoder::new(encoded)),
            "br" => Box::new(BrotliDecoder::new(encoded)),
            "zstd" => {
                let mut decoder = ZstdDecoder::new(encoded);
                decoder.multiple_members(true);
                Box::new(decoder)
            }
            other => return Err(BodyError::Encoding(other.into())),
        };
        body = streamed(ReaderStream::with_capacity(decoder, 1 << 16));
        headers.remove(CONTENT_ENCODING);
        forget_body(headers);
    }
    Ok(body)
}

/// All of a body, or else as much as the limit allows and the rest, unread.
pub async fn read_within_limit(mut body: Body) -> io::Result<(Bytes, Option<Body>)> {
    let expected = body.size_hint().lower() as usize;
    if expected > MAX_MESSAGE {
        return Ok((Bytes::new(), Some(body)));
    }
    let mut all = Vec::new();
    while let Some(frame) = body.frame().await {
        let Ok(chunk) = frame?.into_data() else { continue };
        if all.is_empty() && body.is_end_stream() {
            return Ok((chunk, None));
        }
        all.reserve(expected.saturating_sub(all.len()));
        all.extend_from_slice(&chunk);
        if all.len() > MAX_MESSAGE {
            return Ok((all.into(), Some(body)));
        }
    }
    Ok((all.into(), None))
}

/// `what` names the body in an error.
pub async fn read(body: Body, what: &'static str) -> Result<Bytes, BodyError> {
    match read_within_limit(body).await.map_err(|error| BodyError::Broken(what, error))? {
        (all, None) => Ok(all),
        _ => Err(BodyError::TooLarge(what)),
    }
}

/// A request's body as it came, and as it reads.
pub async fn read_request(headers: &HeaderMap, body: Body) -> Result<(Bytes, Bytes), BodyError> {
    let sent = read(body, "the request").await?;
    if !headers.contains_key(CONTENT_ENCODING) {
        return Ok((sent.clone(), sent));
    }
    let plain = read(decoded(&mut headers.clone(), full(sent.clone()))?, "the request").await?;
    Ok((sent, plain))
}

/// Each event as soon as it is complete, and last whatever the stream left incomplete.
pub fn events(mut body: Body) -> impl Stream<Item = Result<Event, BodyError>> + Send {
    async_stream::try_stream! {
        let mut splitter = Splitter::default();
        while let Some(frame) = body.frame().await {
            splitter.push(&frame.map_err(|error| BodyError::Broken("the upstream's stream", error))?.into_data().unwrap_or_default());
            while let Some(event) = splitter.next_event() {
                yield event;
            }
            if splitter.held() > MAX_MESSAGE {
                Err(BodyError::TooLarge("the answer"))?;
            }
        }
        if let Some(rest) = splitter.finish() {
            yield rest;
        }
    }
}
