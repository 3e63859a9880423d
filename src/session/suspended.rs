//! Calls that no request stands for at present, such as a task, each with its deadline.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use dashmap::DashMap;

use super::call::{CallKey, OpenCall};
use crate::record::Micros;

#[derive(Default)]
pub struct SuspendedCalls {
    by_key: DashMap<CallKey, VecDeque<(Arc<OpenCall>, Micros)>, foldhash::fast::RandomState>,
    /// Most upstreams never redirect a call, and then no call need be looked for as a repeat.
    pub has_had_redirect: AtomicBool,
}

impl SuspendedCalls {
    pub fn add(&self, key: CallKey, open: Arc<OpenCall>, deadline: Micros) {
        self.by_key.entry(key).or_default().push_back((open, deadline));
    }

    /// The oldest under `key`.
    pub fn take(&self, key: &CallKey) -> Option<Arc<OpenCall>> {
        let mut found = None;
        self.by_key.remove_if_mut(key, |_, calls| {
            found = calls.pop_front();
            calls.is_empty()
        });
        found.map(|(open, _)| open)
    }

    /// The newest under `key`, which stays there until the new deadline.
    pub fn prolong(&self, key: &CallKey, deadline: Micros) -> Option<Arc<OpenCall>> {
        let mut calls = self.by_key.get_mut(key)?;
        let (open, until) = calls.back_mut()?;
        *until = deadline;
        Some(open.clone())
    }

    pub fn all(&self) -> Vec<Arc<OpenCall>> {
        self.by_key.iter().flat_map(|calls| calls.iter().map(|(open, _)| open.clone()).collect::<Vec<_>>()).collect()
    }

    /// Forgets those that are past their deadline, and returns them.
    pub fn expire(&self, now: Micros) -> Vec<Arc<OpenCall>> {
        let mut expired = Vec::new();
        self.by_key.retain(|_, calls| {
            expired.extend(calls.iter().filter(|(_, deadline)| *deadline <= now).map(|(open, _)| open.clone()));
            calls.retain(|(_, deadline)| *deadline > now);
            !calls.is_empty()
        });
        expired
    }
}
