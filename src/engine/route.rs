//! Plain HTTP requests as calls: what of them is forwarded.

use super::experiment::Engine;
use super::guard::Refusal;
use super::guards::copied_guidance;
use super::operation::Operation;
use crate::record::Status;
use crate::record::state::Facts;
use crate::rewrite::restore::{Encoding, Unknown};
use crate::wire::json::Doc;
use crate::wire::payload::Payload;

/// A request as it is to be forwarded.
pub struct Restored {
    pub path_and_query: String,
    /// `None` for a body that is not read.
    pub body: Option<String>,
}

impl Engine {
    /// The guards that need more of a request than its arguments. `is_malformed` says that its JSON cannot be read.
    pub fn guard_body(&self, call: &Operation, payload: &Payload, is_malformed: bool) -> Result<(), Refusal> {
        let run = call.run.as_deref();
        let upload = if let Payload::Upload(bytes) = payload { Some(String::from_utf8_lossy(bytes)) } else { None };
        if let Some(text) = &upload
            && let Some(words) = self.wording(run).and_then(|wording| wording.in_text(text))
        {
            return Err(copied_guidance::refusal(&text[words]));
        }
        if (upload.is_some() && self.guards(run)) || (is_malformed && self.protects_requests(run)) {
            return Err((Status::Blocked, "tooltap: this body cannot be checked, and was not sent".into()));
        }
        Ok(())
    }

    /// The request with values restored and tokens taken out, if it can hold any. The arguments hold only one of several
    /// with the same name, so the request itself is searched.
    pub fn restore_request(
        &self,
        call: &Operation,
        facts: &Facts,
        path_and_query: &str,
        payload: &Payload,
    ) -> Result<Option<Restored>, Unknown> {
        let restorer = self.restorer(call.run.as_deref(), facts);
        if call.restored.is_none() && restorer.is_idle() {
            return Ok(None);
        }
        let tokens: Vec<_> =
            self.policy.mints().filter(|mint| mint.tool.matches(&call.tool)).map(|mint| &*mint.parameter).collect();
        let pairs = |encoded: &str| {
            let is_token =
                |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| tokens.contains(&&*name));
            restorer
                .text(&encoded.split('&').filter(|pair| !is_token(pair)).collect::<Vec<_>>().join("&"), Encoding::Url)
        };
        let target = match path_and_query.split_once('?') {
            Some((path, query)) => format!("{}?{}", restorer.text(path, Encoding::Url)?, pairs(query)?),
            None => restorer.text(path_and_query, Encoding::Url)?,
        };
        let body = match payload {
            Payload::Form(bytes) => std::str::from_utf8(bytes).ok().map(pairs).transpose()?,
            Payload::Json(bytes) => match Doc::from_bytes(bytes) {
                Ok(doc) => Some(doc.edited([doc.root().remove_keys(&tokens), restorer.json(doc.root())?].concat())),
                Err(_) => None,
            },
            Payload::Upload(_) | Payload::Empty => None,
        };
        Ok(Some(Restored { path_and_query: target, body }))
    }
}
