//! The body of a plain HTTP request: read as far as the guards need, and then sent on as it came or as it was restored.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use hyper::body::Body as _;

use super::body::{self, Body, BodyError};
use crate::base::limits::Limits;
use crate::wire::payload::Payload;

pub struct RequestBody {
    body: Body,
    format: Format,
    /// As much as has been read, decoded.
    start: Bytes,
    is_whole: bool,
}

#[derive(PartialEq, Eq)]
enum Format {
    Json,
    Form,
    Other,
    Empty,
}

impl RequestBody {
    pub fn unread(headers: &HeaderMap, body: Body) -> Self {
        let format = match &*body::media_type(headers) {
            "application/x-www-form-urlencoded" => Format::Form,
            _ if body::is_json(headers) => Format::Json,
            _ if body.is_end_stream() => Format::Empty,
            _ => Format::Other,
        };
        Self { body, format, start: Bytes::new(), is_whole: false }
    }

    pub fn is_open_ended(&self) -> bool {
        self.body.size_hint().exact().is_none()
    }

    /// Reads all of a body that holds arguments.
    pub async fn read_arguments(self, headers: &HeaderMap, limits: &Arc<Limits>) -> Result<Self, BodyError> {
        if !matches!(self.format, Format::Json | Format::Form) {
            return Ok(self);
        }
        let (sent, start) = body::read_request(headers, self.body, limits).await?;
        Ok(Self { body: body::full(sent), start, is_whole: true, ..self })
    }

    /// Reads as much as the limits allow.
    pub async fn peek(self, headers: &HeaderMap, limits: &Arc<Limits>) -> Result<Self, BodyError> {
        if self.is_whole || self.format == Format::Empty {
            return Ok(self);
        }
        // As a stream, so that the start is read even of a body that says it is past the limit.
        let stream = body::streamed(http_body_util::BodyExt::into_data_stream(self.body));
        let (sent, rest) = body::read_within_limit(stream, "the request", limits).await?;
        let decoded = body::read_request(headers, body::full(sent.clone()), limits).await.ok();
        let is_whole = rest.is_none() && decoded.is_some();
        let body = rest.map_or_else(|| body::full(sent.clone()), |(_, rest)| body::rejoined(sent.clone(), rest));
        Ok(Self { body, start: decoded.map_or(sent, |(_, plain)| plain), is_whole, ..self })
    }

    pub fn payload(&self) -> Payload<'_> {
        match self.format {
            Format::Json if self.is_whole => Payload::Json(&self.start),
            Format::Form if self.is_whole => Payload::Form(&self.start),
            Format::Empty => Payload::Empty,
            _ => Payload::Upload { start: &self.start, is_whole: self.is_whole },
        }
    }

    /// The body to send, and the headers to match.
    pub fn replaced(self, restored: Option<String>, headers: &mut HeaderMap) -> Body {
        let Some(changed) = restored.filter(|restored| self.start != restored) else { return self.body };
        body::forget_body(headers);
        headers.remove(CONTENT_ENCODING);
        body::full(changed)
    }
}
