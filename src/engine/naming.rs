//! Which run a request belongs to. MCP has no run id, so it comes from around the protocol.

use percent_encoding::percent_decode_str;

use super::experiment::Engine;
use crate::policy::Source;
use crate::record::redact::is_secret_name;
use crate::record::{BY_HOST, BY_PROCESS};
use crate::wire::json::{Json, Kind};
use crate::wire::origin::Origin;

/// A longer key from a policy's source is replaced by its digest.
const LONGEST_KEY: usize = 256;

pub struct Name {
    pub key: String,
    pub source: String,
    /// The policy's `assign_by` key.
    pub unit: Option<String>,
    /// A request other than a call may be named differently from the calls that follow it. Such a name must not open a
    /// run, which would stand in the counts as one that made no call.
    pub tentative: bool,
    /// The key itself may not have come with the request for the tool list.
    pub late: bool,
}

impl Engine {
    pub fn name(&self, origin: &Origin, params: Option<Json>) -> Option<Name> {
        let runs = &self.policy.runs;
        let meta = params.and_then(|params| params.get("_meta"));
        let given = origin.given.clone().map(|(key, source)| (key, source.to_owned(), false));
        let (key, source, tentative) = given
            .or_else(|| {
                runs.from.iter().find_map(|it| Some((self.key(it, origin, meta)?, it.to_string(), it.is_late())))
            })
            .or_else(|| {
                let process = origin.process.as_ref()?;
                let (key, source) = process.own_run.as_ref().map_or((&process.host, BY_HOST), |run| (run, BY_PROCESS));
                Some((key.clone(), source.into(), runs.from.iter().any(Source::is_late)))
            })?;
        let unit = runs.assign_by.as_ref().and_then(|source| self.key(source, origin, meta));
        Some(Name {
            late: tentative,
            key,
            source,
            tentative: tentative || (runs.assign_by.is_some() && unit.is_none()),
            unit,
        })
    }

    fn key(&self, source: &Source, origin: &Origin, meta: Option<Json>) -> Option<String> {
        let headers = |name: &str| {
            origin
                .headers
                .get_all(name)
                .iter()
                .map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned())
                .collect::<Vec<_>>()
        };
        let field = |key: &str| {
            let found = meta?.get(key).filter(|json| matches!(json.kind(), Kind::String | Kind::Number));
            Some(found?.to_text().into_owned())
        };
        let (key, secret) = match source {
            Source::Header(name) => {
                (headers(name).pop()?, is_secret_name(name) || name == crate::wire::mcp::SESSION_HEADER)
            }
            Source::Meta(key) => (field(key)?, is_secret_name(key)),
            Source::Env(name) => (origin.env.get(name)?.clone(), is_secret_name(name)),
            Source::Baggage(key) => {
                let mut lists = field("baggage").into_iter().chain(headers("baggage"));
                (lists.find_map(|list| baggage(&list, key))?, is_secret_name(key))
            }
            Source::Traceparent => {
                (field("traceparent").into_iter().chain(headers("traceparent")).find_map(trace_id)?, false)
            }
            // Whoever holds a session's id can take the session over.
            Source::Session => (origin.session.clone()?, true),
        };
        if secret || key.len() > LONGEST_KEY {
            let digest = blake3::Hasher::new().update(self.policy.salt.as_bytes()).update(key.as_bytes()).finalize();
            return Some(digest.to_hex()[..24].to_owned());
        }
        Some(key).filter(|key| !key.is_empty())
    }
}

/// One entry of a W3C baggage list: `key=value;property,other=value`.
fn baggage(list: &str, key: &str) -> Option<String> {
    let mut entries = list.split(',').filter_map(|entry| entry.split(';').next()?.split_once('='));
    let (_, value) = entries.find(|(name, _)| name.trim() == key)?;
    Some(percent_decode_str(value.trim()).decode_utf8_lossy().into_owned())
}

/// The second field of `version-trace-parent-flags`. All zeros is no trace.
fn trace_id(traceparent: String) -> Option<String> {
    let id = traceparent.trim().split('-').nth(1)?;
    let valid =
        id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) && id.bytes().any(|byte| byte != b'0');
    valid.then(|| id.to_ascii_lowercase())
}
