//! Calls that no request stands for at present, such as a task, each with its deadline.

use std::collections::VecDeque;
use std::sync::Arc;

use dashmap::DashMap;

use super::call::{CallKey, OpenCall};
use crate::record::Micros;

#[derive(Default)]
pub struct SuspendedCalls(DashMap<CallKey, VecDeque<(Arc<OpenCall>, Micros)>, foldhash::fast::RandomState>);

impl SuspendedCalls {
    pub fn add(&self, key: CallKey, open: Arc<OpenCall>, deadline: Micros) {
        self.0.entry(key).or_default().push_back((open, deadline));
    }

    /// The oldest under `key`.
    pub fn take(&self, key: &CallKey) -> Option<Arc<OpenCall>> {
        let mut found = None;
        self.0.remove_if_mut(key, |_, calls| {
            found = calls.pop_front();
            calls.is_empty()
        });
        found.map(|(open, _)| open)
    }

    /// The newest under `key`, which stays there until the new deadline.
    pub fn prolong(&self, key: &CallKey, deadline: Micros) -> Option<Arc<OpenCall>> {
        let mut calls = self.0.get_mut(key)?;
        let (open, until) = calls.back_mut()?;
        *until = deadline;
        Some(open.clone())
    }

    pub fn all(&self) -> Vec<Arc<OpenCall>> {
        self.0.iter().flat_map(|calls| calls.iter().map(|(open, _)| open.clone()).collect::<Vec<_>>()).collect()
    }

    /// Forgets those that are past their deadline, and returns them.
    pub fn expire(&self, now: Micros) -> Vec<Arc<OpenCall>> {
        let mut expired = Vec::new();
        self.0.retain(|_, calls| {
            expired.extend(calls.iter().filter(|(_, deadline)| *deadline <= now).map(|(open, _)| open.clone()));
            calls.retain(|(_, deadline)| *deadline > now);
            !calls.is_empty()
        });
        expired
    }
}
