//! Messages from the client, on their way to the upstream.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::call::CallKey;
use super::caller::{Caller, Scope};
use super::effect::{Context, Effect};
use super::lookup::{Lookup, Visit};
use super::pending::{Pending, RequestKind};
use super::resources::{self, Reads};
use super::{calls, lists, records, visits};
use crate::record::{FaultKind, Status};
use crate::wire::json::{Json, ParseError};
use crate::wire::mcp;
use crate::wire::rpc::{self, Id, Message};

fn invalid<'a>(id: Option<&Id>, cause: &str) -> Effect<'a> {
    Effect::Reply(rpc::error(id, rpc::INVALID_REQUEST, &format!("tooltap: {cause}")))
}

/// `root` is one message, or a batch.
pub fn request<'a>(cx: &mut Context<'a>, caller: &'a Caller, root: Json<'a>) {
    if let Some(key) = rpc::messages(root).find_map(rpc::ambiguous_key) {
        let cause = format!("the key `{key}` is repeated or in another letter case, which servers read differently");
        return refuse(cx, caller, rpc::messages(root).map(|it| it.get("id").and_then(Id::read)), &cause);
    }
    // All waiting comes first, so that a client that leaves meanwhile leaves no request pending.
    lists::learn_tools(cx, caller, root, move |cx, ()| {
        resources::find_reads(cx, caller, root, move |cx, reads| {
            let messages: Vec<_> = rpc::messages(root).map(|json| (json, Message::read(json))).collect();
            let lookups =
                messages.iter().filter_map(|(json, message)| lookup(caller, *json, message, &reads)).collect();
            visits::load(cx, lookups, move |cx, lookups| admit_all(cx, caller, root, messages, lookups));
        });
    });
}

/// `None` for a notification.
fn lookup<'a>(caller: &'a Caller, json: Json<'a>, message: &Message<'a>, reads: &Reads) -> Option<Lookup<'a>> {
    let Message::Request { id, method, params } = message else {
        return Some(Lookup::new(caller, None, json.get("result").map_or("", Json::raw), Visit::Passing));
    };
    id.as_ref()?;
    let resource = params.and_then(|params| reads.get(&params.span().start)).cloned();
    let visit = match &**method {
        _ if resource.is_some() => Visit::Call,
        "tools/call" => Visit::Call,
        "initialize" | "tools/list" => Visit::Opening,
        // A client may probe with a process or a connection that it then drops.
        "server/discover" if caller.origin.given.is_some() => Visit::Opening,
        _ => Visit::Passing,
    };
    let task = params.filter(|_| method.starts_with("tasks/")).and_then(|params| params.str_at(&["taskId"]));
    let task = task.map(|id| CallKey::task(caller, &id));
    Some(Lookup { task, resource, ..Lookup::new(caller, *params, params.map_or("", Json::raw), visit) })
}

fn admit_all(cx: &mut Context, caller: &Caller, root: Json, messages: Vec<(Json, Message)>, lookups: Vec<Lookup>) {
    let (mut lookups, mut kept_back, count) = (lookups.iter(), HashSet::new(), messages.len());
    for (json, message) in messages {
        let is_forwarded = match message {
            Message::Request { id: None, method, params } => notification(cx, caller, &method, params),
            message => lookups.next().is_some_and(|lookup| admit(cx, json, message, lookup)),
        };
        kept_back.extend((!is_forwarded).then(|| json.span().start));
    }
    match kept_back.len() {
        0 => {}
        all if all == count => cx.emit(Effect::Withhold),
        _ => cx.edit(root.remove(|_, message| kept_back.contains(&message.span().start))),
    }
}

/// Says whether the message is forwarded.
fn admit(cx: &mut Context, json: Json, message: Message, lookup: &Lookup) -> bool {
    let (caller, live) = (lookup.caller, lookup.live().map(|live| &**live));
    let Message::Request { id: Some(id), method, params } = message else {
        // An answer to the server's question may carry a value back too.
        let restored = calls::restored(cx, live, json.get("result"));
        return restored.map(|edits| cx.edit(edits)).map_err(|_| cx.emit(Effect::Refuse)).is_ok();
    };
    let text_at = |key| params.and_then(|params| params.str_at(&[key]));
    let kind = match &*method {
        _ if lookup.visit == Visit::Call => return calls::mcp_call(cx, id, lookup),
        "initialize" => RequestKind::Hello(params.and_then(mcp::client)),
        "server/discover" => RequestKind::Hello(None),
        "tools/list" => RequestKind::List { first: text_at("cursor").is_none() },
        "tasks/result" => RequestKind::TaskResult(text_at("taskId").unwrap_or_default().into()),
        "tasks/get" | "tasks/cancel" => RequestKind::TaskState,
        "subscriptions/listen" => {
            let asked = params.and_then(|params| params.at(&["notifications", "toolsListChanged"]));
            RequestKind::Other { standing: true, hears_list_changes: asked.is_some_and(Json::is_true) }
        }
        _ => RequestKind::Other { standing: false, hears_list_changes: false },
    };
    match calls::restored(cx, live, params) {
        Ok(edits) => cx.edit(edits),
        Err(cause) => {
            cx.emit(invalid(Some(&id), &cause));
            return false;
        }
    }
    let live = lookup.live().filter(|_| matches!(kind, RequestKind::Hello(_) | RequestKind::List { .. }));
    let pending = Pending::new(caller, id, kind, mcp::is_modern(params), live.cloned());
    // Over HTTP the answer to any other request streams through unread.
    if caller.shared || !matches!(pending.kind, RequestKind::Other { .. }) {
        cx.session.pending.add(&pending);
    }
    cx.emit(Effect::Await(pending));
    true
}

fn notification(cx: &mut Context, caller: &Caller, method: &str, params: Option<Json>) -> bool {
    if method == mcp::CANCELLED
        && let Some(id) = params.and_then(|params| Id::read(params.get("requestId")?))
    {
        cancel(cx, &caller.scope, &id);
    }
    // Some servers carry out a call that has no id.
    let is_refused = method == "tools/call" && protects_requests(cx, caller, params);
    if is_refused {
        records::flag_refusal(cx, caller, "it is a call without an id");
        cx.emit(Effect::Refuse);
    }
    !is_refused
}

/// The request is kept, since an answer that crosses the cancellation must still be treated.
fn cancel(cx: &mut Context, scope: &Scope, id: &Id) {
    // With no session and no run, another client's request may have this id.
    let is_senders = |pending: &Arc<Pending>| *scope != Scope::Unnamed || pending.live.is_none();
    let Some(pending) = cx.session.pending.only(scope, id).filter(is_senders) else { return };
    pending.cancelled.store(true, Relaxed);
    pending.expire_at(cx.deadline(pending.live.as_deref()));
    if let Some(open) = pending.call() {
        records::end(cx, open, (Status::Cancelled, "the client cancelled the call"));
    }
}

fn protects_requests(cx: &Context, caller: &Caller, params: Option<Json>) -> bool {
    let live = cx.runs.peek(&caller.origin, params, cx.now);
    cx.runs.with(live.as_deref(), |engine, run, _| engine.protects_requests(run))
}

pub fn unreadable(cx: &mut Context, caller: &Caller, bytes: &[u8], error: &ParseError) {
    match error {
        _ if bytes.trim_ascii().is_empty() => {}
        ParseError::Syntax(_) if !protects_requests(cx, caller, None) => {
            records::flag(cx, caller, FaultKind::Incomplete, "a request that is not valid JSON was relayed unread");
        }
        _ => refuse(cx, caller, [rpc::salvage_id(bytes)].into_iter(), &error.to_string()),
    }
}

/// Turns away requests that are past a limit, or that a protective rule cannot read.
pub fn refuse(cx: &mut Context, caller: &Caller, ids: impl Iterator<Item = Option<Id>>, cause: &str) {
    records::flag_refusal(cx, caller, cause);
    cx.effects.extend(ids.map(|id| invalid(id.as_ref(), cause)).chain([Effect::Withhold, Effect::Refuse]));
}
