//! Plain HTTP endpoints as tools. An answer is dressed as an MCP result, treated as one, and undressed again.

use indexmap::IndexMap;

use super::Engine;
use super::call::Call;
use super::result::{Carrier, Known, Treated};
use crate::policy::route::Route;
use crate::record::state::Facts;
use crate::record::{Micros, Status};
use crate::result::ResultView;
use crate::rewrite::restore::{Encoding, Unknown};
use crate::wire::json::{Doc, quote};
use crate::wire::mcp;

/// What a request carries beside its path and query.
pub enum Payload<'a> {
    Json(&'a [u8]),
    Form(&'a [u8]),
    Other,
}

pub enum Answer<'a> {
    Json(&'a Doc<'a>),
    Text(&'a str),
}

impl Answer<'_> {
    /// As an MCP result. `None` if that is nested too deep.
    pub fn dressed(&self, status: Status) -> Option<Doc<'static>> {
        let error = if status == Status::Ok { "" } else { r#","isError":true"# };
        let dressed = match self {
            Self::Json(doc) => format!(r#"{{"content":[],"structuredContent":{}{error}}}"#, doc.root().raw()),
            Self::Text(text) => format!(r#"{{"content":[{}]{error}}}"#, mcp::text_block(text)),
        };
        Doc::parse(dressed).ok()
    }
}

/// The call's arguments, as one spelled object. Of two with one name, the path's wins, then the query's.
pub fn arguments(from_path: &[(&str, String)], query: &str, payload: &Payload) -> String {
    let mut members: IndexMap<String, String> =
        from_path.iter().map(|(name, value)| (name.to_string(), quote(value))).collect();
    let mut add = |name: String, spelled: String| {
        members.entry(name).or_insert(spelled);
    };
    let mut add_pairs = |encoded: &[u8]| {
        let mut pairs = IndexMap::<_, Vec<_>>::new();
        url::form_urlencoded::parse(encoded)
            .for_each(|(name, value)| pairs.entry(name).or_default().push(quote(&value)));
        for (name, values) in pairs {
            add(name.into_owned(), if values.len() == 1 { values.concat() } else { format!("[{}]", values.join(",")) });
        }
    };
    add_pairs(query.as_bytes());
    match payload {
        Payload::Form(bytes) => add_pairs(bytes),
        Payload::Json(bytes) => match Doc::from_bytes(bytes).as_ref().map(Doc::root) {
            Ok(body) if body.is_object() => {
                let last_wins: IndexMap<_, _> =
                    body.members().map(|(key, value)| (key.to_text(), value.raw())).collect();
                last_wins.into_iter().for_each(|(name, spelled)| add(name.into_owned(), spelled.into()));
            }
            Ok(body) => add("body".into(), body.raw().into()),
            Err(_) => {}
        },
        Payload::Other => {}
    }
    let members: Vec<_> = members.iter().map(|(name, spelled)| format!("{}:{spelled}", quote(name))).collect();
    format!("{{{}}}", members.join(","))
}

pub fn status(head: &http::response::Parts) -> Status {
    // Some APIs, such as GitHub's, answer 403 past a rate limit.
    let is_spent = head.headers.get("x-ratelimit-remaining").is_some_and(|left| left == "0");
    match head.status.as_u16() {
        403 if is_spent || head.headers.contains_key(http::header::RETRY_AFTER) => Status::UpstreamError,
        401 | 408 | 429 | 500.. => Status::UpstreamError,
        400.. => Status::ToolError,
        _ => Status::Ok,
    }
}

impl Engine {
    /// The request's path and query, and its body if that changes, with values restored and tokens taken out.
    pub fn restore_request(
        &self,
        call: &Call,
        facts: &Facts,
        path_and_query: &str,
        payload: &Payload,
    ) -> Result<(String, Option<String>), Unknown> {
        let restorer = self.restorer(call.run.as_deref(), facts);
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
            Payload::Other => None,
        };
        Ok((target, body))
    }

    /// The answer's new body, if it changes, in place of the edits. `dressed` is the answer as a result.
    pub fn treat_answer(
        &self,
        call: &Call,
        route: &Route,
        status: Status,
        (answer, dressed): (&Answer, &Doc),
        known: Known,
        now: Micros,
    ) -> (Option<String>, Treated) {
        let carrier = Carrier::Http { wrap: route.wrap.as_deref() };
        let Treated { edits, mut record, facts, remainder, paused } =
            self.treat_for(carrier, call, dressed.root(), known, now);
        let treated = (!edits.is_empty()).then(|| Doc::parse(dressed.edited(edits)).ok()).flatten();
        let body = treated.map(|treated| {
            let view = ResultView::new(treated.root());
            match (answer, view.structured) {
                (Answer::Json(doc), Some(json)) => doc.edited(vec![doc.root().replace(json.raw())]),
                _ => view.texts.iter().map(|text| text.text()).collect::<Vec<_>>().join("\n\n"),
            }
        });
        let size = match answer {
            Answer::Json(doc) => doc.text().len(),
            Answer::Text(text) => text.len(),
        };
        if record.status != Status::ProxyError {
            record.status = status;
        }
        record.bytes_in = Some(size as u64);
        record.bytes_out = Some(body.as_ref().map_or(size, String::len) as u64);
        (body, Treated { edits: Vec::new(), record, facts, remainder, paused })
    }
}
