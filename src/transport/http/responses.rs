//! Responses of our own.

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};

use super::body::{self, Body};
use crate::wire::rpc;

pub const TEXT: &str = "text/plain; charset=utf-8";

pub fn response(status: StatusCode, media_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub fn json(status: StatusCode, text: String) -> Response<Body> {
    response(status, "application/json", body::full(text))
}

/// An error of ours that answers no particular request.
pub fn refusal(status: StatusCode, cause: &str) -> Response<Body> {
    let code = if status.is_server_error() { rpc::INTERNAL_ERROR } else { rpc::INVALID_REQUEST };
    json(status, rpc::error(None, code, &format!("tooltap: {cause}")))
}
