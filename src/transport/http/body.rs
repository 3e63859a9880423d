//! HTTP bodies: read whole, decompressed, or cut into events, always within the message limit.

use std::borrow::Cow;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame, SizeHint};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::base::limits::{Limit, Limits, Past, Reservation};
use crate::record::Status;
use crate::wire::sse::{Event, Splitter};

pub const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

const MOST_ENCODINGS: usize = 2;
/// What is compressed already shrinks little more. So between two encodings a body may have this many times the bytes that
/// were sent, and this many more. Otherwise a few KB could stand for millions of gzip members that hold nothing.
const MOST_GROWTH_BETWEEN: (usize, usize) = (8, 512 << 10);

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error(transparent)]
    Past(#[from] Past),
    #[error("{0} broke off: {1}")]
    Broken(&'static str, io::Error),
    #[error("the content encoding `{0}` is not one of gzip, deflate, br and zstd")]
    Encoding(String),
    #[error("the content is encoded more than {MOST_ENCODINGS} times over")]
    Layers,
    #[error("the content's inner encoding is padded: the outer one shrinks it more than {} times", MOST_GROWTH_BETWEEN.0)]
    Padded,
}

impl BodyError {
    fn of(what: &'static str, error: io::Error) -> Self {
        let ours = error.downcast().map(Self::Past).or_else(io::Error::downcast);
        ours.unwrap_or_else(|error| Self::Broken(what, error))
    }

    /// How to refuse a request with this body.
    pub fn request_status(&self) -> http::StatusCode {
        match self {
            Self::Past(Past { limit: Limit::Message, .. }) => http::StatusCode::PAYLOAD_TOO_LARGE,
            Self::Past(Past { limit: Limit::ClientTimeout, .. }) => http::StatusCode::REQUEST_TIMEOUT,
            Self::Past(_) => http::StatusCode::SERVICE_UNAVAILABLE,
            Self::Broken(..) => http::StatusCode::BAD_REQUEST,
            Self::Encoding(_) | Self::Layers | Self::Padded => http::StatusCode::UNSUPPORTED_MEDIA_TYPE,
        }
    }

    /// Whose fault it is, when the body is the upstream's.
    pub fn status(&self) -> Status {
        Status::of_unread(matches!(self, Self::Past(_)))
    }
}

/// A body, and what is to be held for as long as it is.
pub struct Holding<B, T>(pub B, pub T);

impl<B: hyper::body::Body + Unpin, T: Unpin> hyper::body::Body for Holding<B, T> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        Pin::new(&mut self.0).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

/// A body whose length is known, from parts that follow each other.
pub fn joined(parts: Vec<Bytes>) -> Body {
    struct Parts(std::vec::IntoIter<Bytes>);

    impl hyper::body::Body for Parts {
        type Data = Bytes;
        type Error = io::Error;

        fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
            Poll::Ready(self.0.next().map(|part| Ok(Frame::data(part))))
        }

        fn is_end_stream(&self) -> bool {
            self.0.len() == 0
        }

        fn size_hint(&self) -> SizeHint {
            SizeHint::with_exact(self.0.as_slice().iter().map(|part| part.len() as u64).sum())
        }
    }
    Parts(parts.into_iter()).boxed_unsync()
}

pub fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

/// A body of which the start has been read.
pub fn rejoined(start: Bytes, rest: Body) -> Body {
    streamed(stream::iter([Ok(start)]).chain(rest.into_data_stream()))
}

/// The content type, without its parameters and in lower case.
pub fn media_type(headers: &HeaderMap) -> Cow<'_, str> {
    let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let media = value[..value.bytes().position(|byte| byte == b';').unwrap_or(value.len())].trim_ascii();
    if media.bytes().any(|byte| byte.is_ascii_uppercase()) { media.to_ascii_lowercase().into() } else { media.into() }
}

pub fn is_json(headers: &HeaderMap) -> bool {
    let media = media_type(headers);
    media == "application/json" || media.ends_with("+json")
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    media_type(headers) == "text/event-stream"
}

/// Going through the few headers that there are is cheaper than looking up each that there could be.
pub fn remove_headers(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let found: Vec<_> = headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    found.into_iter().for_each(|name| drop(headers.remove(name)));
}

/// Drops the headers that describe a body which has since changed.
pub fn forget_body(headers: &mut HeaderMap) {
    remove_headers(headers, |name| {
        matches!(name, "content-length" | "etag" | "content-md5" | "content-digest" | "repr-digest" | "digest")
    });
}

/// The body without its content encoding, and the headers to match.
pub fn decoded(headers: &mut HeaderMap, mut body: Body) -> Result<Body, BodyError> {
    if !headers.contains_key(CONTENT_ENCODING) {
        return Ok(body);
    }
    let listed =
        headers.get_all(CONTENT_ENCODING).iter().map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
    let listed = listed.collect::<Vec<_>>().join(",");
    let encodings = listed.rsplit(',').map(str::trim).filter(|encoding| !matches!(*encoding, "" | "identity"));
    // Each takes a decoder's memory, and a frame of the stack.
    if encodings.clone().count() > MOST_ENCODINGS {
        return Err(BodyError::Layers);
    }
    let allowance = Arc::new(AtomicUsize::new(MOST_GROWTH_BETWEEN.1));
    for (layer, encoding) in encodings.enumerate() {
        let allowance = allowance.clone();
        let encoded = StreamReader::new(body.into_data_stream().map(move |chunk| {
            let size = chunk.as_ref().map_or(0, Bytes::len);
            let after = |left: usize| match layer {
                0 => Some(left.saturating_add(size * MOST_GROWTH_BETWEEN.0)),
                _ => left.checked_sub(size),
            };
            allowance.fetch_update(Relaxed, Relaxed, after).map_err(|_| io::Error::other(BodyError::Padded))?;
            chunk
        }));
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

/// A message, which keeps its reservation until the last of it has been sent.
struct Held<T>(T, #[expect(dead_code, reason = "it is only to be dropped")] Reservation);

impl<T: AsRef<[u8]>> AsRef<[u8]> for Held<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

/// All of a body, or else as much as the limits allow, the limit that it is past, and the rest, unread. `what` names
/// the body in an error.
pub async fn read_within_limit(
    mut body: Body,
    what: &'static str,
    limits: &Arc<Limits>,
) -> Result<(Bytes, Option<(Past, Body)>), BodyError> {
    // Memory is taken for a length that a sender has claimed only once it has sent this share of it.
    const TRUSTED: usize = 256;
    let (expected, most) = (body.size_hint().lower().try_into().unwrap_or(usize::MAX), limits.message);
    if expected > most {
        return Ok((Bytes::new(), Some((limits.refuse(Limit::Message, what), body))));
    }
    let (mut all, mut reservation, mut past) = (Vec::new(), Reservation::default(), None);
    while past.is_none()
        && let Some(frame) = body.frame().await
    {
        let Ok(chunk) = frame.map_err(|error| BodyError::of(what, error))?.into_data() else { continue };
        let size = all.len() + chunk.len();
        if all.is_empty() && body.is_end_stream() && size <= most && Reservation::is_free(size) {
            return Ok((chunk, None));
        }
        if size > all.capacity() || Reservation::is_free(size) != Reservation::is_free(all.len()) {
            let wanted =
                if expected >= size { expected.min(size * TRUSTED) } else { most.min(2 * size).max(all.capacity()) };
            past = reservation
                .resize(limits, if Reservation::is_free(size.max(expected)) { 0 } else { wanted }, what)
                .err();
            all.reserve_exact(if past.is_none() { wanted.max(size) } else { size } - all.len());
        }
        all.extend_from_slice(&chunk);
        past = past.or_else(|| (size > most).then(|| limits.refuse(Limit::Message, what)));
    }
    Ok((Bytes::from_owner(Held(all, reservation)), past.map(|past| (past, body))))
}

/// `what` names the body in an error.
pub async fn read(body: Body, what: &'static str, limits: &Arc<Limits>) -> Result<Bytes, BodyError> {
    match read_within_limit(body, what, limits).await? {
        (all, None) => Ok(all),
        (_, Some((past, _))) => Err(past.into()),
    }
}

pub async fn read_decoded(
    headers: &mut HeaderMap,
    body: Body,
    what: &'static str,
    limits: &Arc<Limits>,
) -> Result<Bytes, BodyError> {
    read(decoded(headers, body)?, what, limits).await
}

/// A request's body as it came, and as it reads.
pub async fn read_request(headers: &HeaderMap, body: Body, limits: &Arc<Limits>) -> Result<(Bytes, Bytes), BodyError> {
    let sent = read(body, "the request", limits).await?;
    if !headers.contains_key(CONTENT_ENCODING) {
        return Ok((sent.clone(), sent));
    }
    let plain = read_decoded(&mut headers.clone(), full(sent.clone()), "the request", limits).await?;
    Ok((sent, plain))
}

/// Each event as soon as it is complete, and last whatever the stream left incomplete.
pub fn events(mut body: Body, limits: Arc<Limits>) -> impl Stream<Item = Result<Event, BodyError>> + Send {
    async_stream::try_stream! {
        let (mut splitter, mut reservation, limits) = (Splitter::default(), Reservation::default(), &limits);
        while let Some(frame) = body.frame().await {
            let chunk = frame.map_err(|error| BodyError::of("the upstream's stream", error))?.into_data().unwrap_or_default();
            reservation.resize(limits, splitter.held() + chunk.len(), "the answer")?;
            splitter.push(&{ chunk });
            while let Some(mut event) = splitter.next_event() {
                if event.bytes.len() > limits.message {
                    Err(limits.refuse(Limit::Message, "the answer"))?;
                }
                if !Reservation::is_free(event.bytes.len()) {
                    event.bytes = Bytes::from_owner(Held(event.bytes, std::mem::take(&mut reservation)));
                }
                yield event;
            }
            reservation.resize(limits, splitter.held(), "the answer")?;
            if splitter.held() > limits.message {
                Err(limits.refuse(Limit::Message, "the answer"))?;
            }
        }
        if let Some(rest) = splitter.finish() {
            yield rest;
        }
    }
}
