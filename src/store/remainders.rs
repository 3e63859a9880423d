//! Results that were cut, by handle, within a budget of bytes and until they expire.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::record::Micros;
use crate::rewrite::cap::remainder::Remainder;

/// Of this many handles that have expired, the call is remembered.
const MOST_EXPIRED: usize = 50_000;

pub enum Found {
    Live(Arc<Remainder>),
    /// With the call that gave it.
    Expired(String),
    Unknown,
}

struct Entry {
    run: Option<String>,
    call: String,
    remainder: Option<Arc<Remainder>>,
    /// When it expires, and a count that makes that unique.
    due: (Micros, u64),
}

#[derive(Default)]
struct Shelf {
    entries: HashMap<String, Entry>,
    live: BTreeMap<(Micros, u64), String>,
    expired: BTreeMap<(Micros, u64), String>,
    bytes: usize,
    count: u64,
}

#[derive(Default)]
pub struct Remainders {
    shelf: Mutex<Shelf>,
}

impl Remainders {
    /// Past the `budget`, the handles that are nearest to expiring do so now.
    pub fn put(
        &self,
        handle: String,
        run: Option<&str>,
        call: String,
        remainder: Arc<Remainder>,
        until: Micros,
        budget: usize,
    ) {
        let shelf = &mut *self.shelf.lock();
        shelf.count += 1;
        shelf.bytes += remainder.text.len();
        let due = (until, shelf.count);
        shelf.live.insert(due, handle.clone());
        if let Some(old) =
            shelf.entries.insert(handle, Entry { run: run.map(String::from), call, remainder: Some(remainder), due })
        {
            shelf.bytes -= old.remainder.map_or(0, |remainder| remainder.text.len());
            shelf.live.remove(&old.due).or_else(|| shelf.expired.remove(&old.due));
        }
        shelf.expire(0, budget);
    }

    /// Another run's handle is unknown.
    pub fn get(&self, handle: &str, run: Option<&str>, now: Micros) -> Found {
        let mut shelf = self.shelf.lock();
        shelf.expire(now, usize::MAX);
        match shelf.entries.get(handle).filter(|entry| entry.run.as_deref() == run) {
            Some(Entry { remainder: Some(remainder), .. }) => Found::Live(remainder.clone()),
            Some(Entry { call, .. }) => Found::Expired(call.clone()),
            None => Found::Unknown,
        }
    }

    pub fn expire(&self, now: Micros) {
        self.shelf.lock().expire(now, usize::MAX);
    }
}

impl Shelf {
    fn expire(&mut self, now: Micros, budget: usize) {
        while let Some(first) = self.live.first_entry().filter(|first| first.key().0 <= now || self.bytes > budget) {
            let (due, handle) = first.remove_entry();
            self.bytes -=
                self.entries.get_mut(&handle).and_then(|entry| entry.remainder.take()).map_or(0, |it| it.text.len());
            self.expired.insert(due, handle);
        }
        while let Some((_, handle)) = (self.expired.len() > MOST_EXPIRED).then(|| self.expired.pop_first()).flatten() {
            self.entries.remove(&handle);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::result::ResultView;
    use crate::wire::json::Doc;

    #[test]
    fn a_handle_is_its_runs_and_expires_by_time_or_budget() {
        let doc = Doc::parse(r#"{"content":[{"type":"text","text":"0123456789"}]}"#).unwrap();
        let store = Remainders::default();
        for (now, handle) in ["a", "b", "b", "c"].into_iter().enumerate() {
            store.put(
                handle.into(),
                Some("r"),
                format!("call {handle}"),
                Remainder::new(&ResultView::of_mcp(doc.root()), None).into(),
                now as Micros + 100,
                25,
            );
        }
        assert!(matches!(store.get("a", Some("r"), 3), Found::Expired(call) if call == "call a"));
        assert!(matches!(store.get("b", Some("r"), 101), Found::Live(_)));
        assert!(matches!(store.get("b", Some("other"), 101), Found::Unknown));
        assert!(matches!(store.get("b", Some("r"), 102), Found::Expired(_)));
    }
}
