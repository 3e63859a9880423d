//! Requests that the upstream has not answered: ended with an error, or kept for an answer that comes another way.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::call::{CallKey, Fate, OpenCall};
use super::caller::Scope;
use super::effect::{Context, Effect, Wait};
use super::pending::{Pending, RequestKind};
use super::state::Session;
use super::{records, results};
use crate::base::clock::micros;
use crate::record::fault::NO_TOOLS;
use crate::record::{FaultKind, Micros, Status};
use crate::wire::rpc;

/// How long a client has to follow a redirect.
const REPEAT_WITHIN: Micros = 10_000_000;

pub fn end(cx: &mut Context, pending: &Arc<Pending>, ending: (Status, &str)) {
    cx.session.pending.remove(pending);
    match &pending.kind {
        RequestKind::Call(open) => records::end(cx, open, ending),
        RequestKind::OwnList(_, next) => cx.effects.extend(next.set(Err(())).map(|()| Effect::Listed)),
        // A modern greeting fails on every legacy server, and the client then tries the other.
        RequestKind::Hello(_) if pending.modern => {}
        RequestKind::Hello(_) | RequestKind::List { .. } if ending.0.is_fault() => flag_missing_tools(cx, pending),
        _ => {}
    }
}

/// The same, with an error for the client, unless the request was our own.
pub fn fail(cx: &mut Context, pending: &Arc<Pending>, ending: (Status, &str)) {
    end(cx, pending, ending);
    if !matches!(pending.kind, RequestKind::OwnList(..)) {
        cx.emit(Effect::Reply(rpc::error(Some(&pending.id), rpc::INTERNAL_ERROR, &format!("tooltap: {}", ending.1))));
    }
}

/// The upstream failed this handshake, or this page of its list.
pub fn flag_missing_tools(cx: &mut Context, pending: &Pending) {
    let (kind, fault) = match pending.kind {
        RequestKind::List { first: false } => {
            (FaultKind::MissingTools, "the upstream failed a later page of its tool list")
        }
        _ => (FaultKind::NoTools, NO_TOOLS),
    };
    pending.live.iter().for_each(|live| records::flag_run(cx, Some(live), kind, fault));
}

/// Ends every request of a scope, with errors for those that a client still waits for.
pub fn close(cx: &mut Context, scope: &Scope, ending: (Status, &str)) {
    for pending in cx.session.pending.close(scope) {
        if pending.is_awaited() { fail(cx, &pending, ending) } else { end(cx, &pending, ending) }
    }
}

/// The answer may yet arrive on another stream.
pub fn keep(cx: &Context, pending: &Pending, fate: Fate) {
    pending.expire_at(cx.deadline(pending.live.as_deref()));
    pending.call().inspect(|open| *open.fate.lock() = fate);
}

pub fn left(cx: &mut Context, open: &OpenCall) {
    while cx.session.suspended.take(&CallKey::InHand(open.number)).is_some() {}
    records::end(cx, open, Fate::Left.ending());
}

/// A call that the client then repeats is the same call. Over plain HTTP there is no `request`.
pub fn redirected(cx: &mut Context, open: Option<&Arc<OpenCall>>, request: Option<&Arc<Pending>>) {
    request.inspect(|request| cx.session.pending.remove(request));
    let Some(open) = open.filter(|open| open.claim(cx.now)) else { return };
    let awaited = OpenCall::new(open.call.clone(), open.live.clone(), None, &cx.runs.limits);
    *awaited.fate.lock() = Fate::NotRepeated;
    let key = CallKey::redirected(&open.call, request.map(|request| (&request.scope, &request.id)));
    cx.session.suspended.has_had_redirect.store(true, Relaxed);
    cx.session.suspended.add(key, awaited, cx.now + REPEAT_WITHIN);
}

/// Forgets idle runs, and gives up the calls that are past their deadline, unless another replica has been asked for them.
pub fn sweep(cx: &mut Context) {
    cx.effects.extend(cx.runs.live.expire(cx.now).into_iter().map(Effect::Report));
    for open in expire(cx.session, cx.now) {
        let Some(key) = open.shared.clone().filter(|_| !open.is_settled()) else {
            give_up(cx, &open);
            continue;
        };
        let asked = key.clone();
        let then = cx.about(&open, |cx, open, left| match left {
            Some(left) => cx.session.suspended.add(key, open.clone(), cx.now.saturating_add(micros(left))),
            None => results::settle(cx, open, Vec::new(), |cx, open, _| give_up(cx, open)),
        });
        cx.emit(Effect::Wait(Wait::TimeLeft(open, asked, then)));
    }
}

/// Records every call that is still open, but for those that another replica can take over. `clients_left` says that nobody
/// would have come back for one.
pub fn stop(cx: &mut Context, clients_left: bool) {
    for open in expire(cx.session, Micros::MAX).iter().filter(|open| open.shared.is_none()) {
        let was_hopeless = clients_left || matches!(*open.fate.lock(), Fate::Left | Fate::NotRepeated);
        if was_hopeless { give_up(cx, open) } else { records::end(cx, open, Fate::Stopped.ending()) }
    }
}

fn expire(session: &Session, now: Micros) -> Vec<Arc<OpenCall>> {
    [session.pending.expire(now), session.suspended.expire(now)].concat()
}

fn give_up(cx: &mut Context, open: &OpenCall) {
    let fate = *open.fate.lock();
    match fate {
        // The upstream did not carry it out, and another replica may have got the repeat.
        Fate::NotRepeated if cx.runs.is_in_fleet() => _ = open.claim(cx.now),
        _ => records::end(cx, open, fate.ending()),
    }
}
