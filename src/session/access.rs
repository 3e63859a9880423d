//! Which tools only read. A server may say so to one client and not to another, so each is held to a list of its own.

use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;

use foldhash::HashMap;
use indexmap::IndexMap;
use parking_lot::RwLock;

use super::caller::{Caller, Scope};
use crate::engine::Access;
use crate::wire::json::Json;

/// The lists of at least this many of the latest audiences are remembered.
const LEAST_AUDIENCES: usize = 4096;

/// Clients that are taken to get the same list.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Audience {
    credentials: u64,
    client: Option<u64>,
}

impl Audience {
    /// All who come to the same URL with the same credentials.
    pub fn of(caller: &Caller) -> Self {
        Self { credentials: caller.origin.audience, client: None }
    }

    /// A run that may be attacked trusts only what its own connection, session or run was told, since a server can tell
    /// clients apart by more than we know of.
    pub fn of_guarded(caller: &Caller, run: Option<&str>) -> Self {
        let client = match &caller.scope {
            Scope::Stdio => None,
            Scope::Session(_) => Some(hash(&caller.scope)),
            Scope::Run(_) | Scope::Unnamed => Some(hash(run)),
        };
        Self { client, ..Self::of(caller) }
    }
}

fn hash(value: impl Hash) -> u64 {
    static KEY: LazyLock<std::hash::RandomState> = LazyLock::new(Default::default);
    KEY.hash_one(value)
}

#[derive(Default)]
pub struct Accesses(RwLock<IndexMap<Audience, Listed, foldhash::fast::RandomState>>);

#[derive(Default)]
struct Listed {
    /// By a hash of each tool's name.
    tools: HashMap<u64, Access>,
    /// Every page has been seen.
    is_whole: bool,
}

impl Accesses {
    pub fn learn(&self, audience: Audience, page: Json) {
        let mut all = self.0.write();
        if all.len() > 2 * LEAST_AUDIENCES {
            all.drain(..LEAST_AUDIENCES);
        }
        let listed = all.entry(audience).or_default();
        for tool in page.get("tools").into_iter().flat_map(Json::items) {
            let only_reads = tool.at(&["annotations", "readOnlyHint"]).is_some_and(Json::is_true);
            let access = if only_reads { Access::ReadOnly } else { Access::Writes };
            listed.tools.insert(hash(&*tool.str_at(&["name"]).unwrap_or_default()), access);
        }
        listed.is_whole = page.str_at(&["nextCursor"]).is_none();
    }

    pub fn get(&self, audience: Audience, tool: &str) -> Access {
        let in_list = |it: &Listed| it.tools.get(&hash(tool)).copied().or(it.is_whole.then_some(Access::Writes));
        self.0.read().get(&audience).and_then(in_list).unwrap_or(Access::Unlisted)
    }

    pub fn forget(&self) {
        self.0.write().clear();
    }
}
