//! Tool lists: on their way to clients, after a reload, and when we need one that no client has asked for.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::access::Audience;
use super::caller::Caller;
use super::effect::{Context, Effect, Next, Then, Wait};
use super::lookup::Visit;
use super::pending::{Pending, RequestKind};
use super::records;
use super::state::Session;
use crate::engine::{Access, Engine, Listing, LiveRun, LoadedPolicy};
use crate::policy::Callee;
use crate::record::{self, Micros, Record};
use crate::wire::json::{Doc, Json, quote};
use crate::wire::mcp;
use crate::wire::rpc::{self, Id, IdKey, Message};

/// Our own listing gives up after this many pages.
const MOST_PAGES: usize = 1000;

/// An error says why there can be no list.
pub fn page(
    cx: &mut Context,
    caller: &Caller,
    live: Option<&Arc<LiveRun>>,
    page: Json,
    first: bool,
) -> Result<(), String> {
    let Session { catalog, accesses, .. } = cx.session;
    catalog.learn(page);
    accesses.learn(Audience::of(caller), page);
    if may_guard(cx) {
        accesses.learn(Audience::of_guarded(caller, live.map(|live| &*live.key)), page);
    }
    // A list with no run may serve any run that is named later: one under an older policy, or one that could then not be
    // flagged for a pause.
    let (engine, loaded) = match live {
        Some(live) => (cx.runs.engine(Some(live)), vec![live.loaded.clone()]),
        None => (cx.runs.loaded(None).engine(false).clone(), cx.runs.policies.alive()),
    };
    let policies: Vec<_> = loaded.iter().map(|loaded| loaded.policy().clone()).collect();
    let older: Vec<_> = policies.iter().filter(|it| !Arc::ptr_eq(it, &engine.policy)).map(|it| &**it).collect();
    let facts = live.map(|live| live.state.facts());
    let listing = Listing { is_first: first, older: &older, facts: facts.as_deref(), ..cx.session.listing() };
    let listed = engine.list(live.map(|live| &*live.run), page, listing)?;
    if let Some(live) = live {
        cx.session.takes_attacks_change(live);
        records::remember(cx, live, listed.facts);
        record_page(cx, &engine, live, listed.record, page);
    }
    if page.str_at(&["nextCursor"]).is_none() {
        warn_of_unmatched_names(cx, &engine);
    }
    if caller.origin.session.is_some() || live.is_none() {
        cx.session.held_lists.note_given(&caller.origin, policies);
    }
    cx.edit(listed.edits);
    Ok(())
}

/// Some hosts list the tools before every turn, so a page that the trace has for the run is not written again.
fn record_page(cx: &mut Context, engine: &Engine, live: &LiveRun, record: record::List, page: Json) {
    let tools = page.get("tools").map_or("", Json::raw);
    let digest = blake3::Hasher::new()
        .update(&[engine.is_paused().into(), live.state.facts().has_attack_begun.into()])
        .update(tools.as_bytes())
        .finalize();
    let mut of_servers = live.listed.lock();
    let recorded = of_servers.entry(cx.session.name.clone()).or_default();
    if !record.continued && recorded.first() != Some(&digest) {
        recorded.clear();
    }
    if !recorded.contains(&digest) {
        recorded.push(digest);
        cx.emit(Effect::Record(Record::List(Box::new(engine.list_record(&live.run, record, page, cx.now))), None));
    }
}

fn warn_of_unmatched_names(cx: &mut Context, engine: &Engine) {
    // On a named server, a rule that names none may be meant for another.
    let server = cx.session.name.as_deref();
    let names = engine.policy.names_in_list(|it| it.tool.is_on(server) && it.tool.server.is_some() == server.is_some());
    let Some(Ok(page)) = (!names.is_empty()).then(|| Doc::parse(cx.session.catalog.page())) else { return };
    let tools = page.root().get("tools").into_iter().flat_map(Json::items);
    let matched: HashSet<_> = tools
        .flat_map(|tool| engine.named_in(Callee::tool(server, &tool.str_at(&["name"]).unwrap_or_default()), tool))
        .collect();
    for (label, warning) in names {
        if !matched.contains(&label) && cx.session.held_lists.warned.lock().insert(warning.clone()) {
            cx.emit(Effect::Warn(warning));
        }
    }
}

/// Connected clients are told to list again, unless they are known to get the same list as under the `old` policy.
pub fn replaced(cx: &mut Context, old: &LoadedPolicy) {
    let (new, Session { catalog, held_lists, .. }) = (cx.runs.loaded(None), cx.session);
    let differs = |page: Doc| new.engine(false).lists_otherwise(old.engine(false), cx.session.listing(), page.root());
    if old.policy().hash != new.policy().hash && (!catalog.is_listed() || Doc::parse(catalog.page()).is_ok_and(differs))
    {
        held_lists.note_change();
        cx.emit(Effect::ListChanged);
    }
}

impl Session {
    /// The first page of this server's list.
    fn listing(&self) -> Listing<'_> {
        let (lacks_decoys, is_chained) = (self.lacks_decoys.load(Relaxed), self.is_chained.load(Relaxed));
        Listing { server: self.name.as_deref(), is_first: true, lacks_decoys, is_chained, ..Listing::default() }
    }

    /// Whether the run's attack has changed this server's list, and its client does not know. The caller is to tell it.
    pub fn takes_attacks_change(&self, live: &LiveRun) -> bool {
        let has_changed =
            live.loaded.engine(false).has_changed_list(&live.run, &live.state.facts(), self.name.as_deref());
        let mut told = live.told_of_change.lock();
        let is_news = has_changed && !told.contains(&self.name);
        told.extend(is_news.then(|| self.name.clone()));
        is_news
    }

    /// The same for a client on stdio, with the notification. A modern client hears of it only on a subscription.
    pub fn news_of_attack(&self, caller: &Caller, now: Micros) -> Option<String> {
        let live = self.runs.peek(&caller.origin, None, now).filter(|live| self.takes_attacks_change(live));
        live.map(|_| mcp::list_changed(self.pending.list_subscription(&caller.scope).as_ref()))
    }
}

/// Whether some run may have an attack, from this process or from another replica.
fn may_guard(cx: &Context) -> bool {
    cx.runs.is_mixed.load(Relaxed) || cx.runs.policies.newest.load().engine(false).allow_attacks
}

/// Lists the tools ourselves if a request calls one of which its client was told nothing, and it matters what the list says:
/// to a guard, or for the headers that we are to add.
pub fn learn_tools<'a>(cx: &mut Context<'a>, caller: &'a Caller, root: Json<'a>, next: impl Next<'a, ()>) {
    let unlisted = |message| {
        let Message::Request { method, params: Some(params), .. } = Message::read(message) else { return None };
        let tool = params.str_at(&["name"]).filter(|_| method == "tools/call")?;
        let live = cx.runs.find(&caller.origin, Some(params), Visit::Passing, cx.now).map(|found| found.live);
        let engine = cx.runs.engine(live.as_deref());
        // Another replica may have given the run an attack, which is not known until the call is admitted.
        let is_unsure = cx.runs.is_mixed.load(Relaxed) && engine.policy.attacks.len() > 1;
        let is_guarded = engine.guards(live.as_ref().map(|it| &*it.run)) || is_unsure;
        let matters = is_guarded || (caller.lacks_mirrors && mcp::is_modern(Some(params)));
        let audience = Audience::of_guarded(caller, live.as_ref().map(|live| &*live.key));
        let is_unknown = || cx.session.accesses.get(audience, &tool) == Access::Unlisted;
        let is_ours = engine.is_ours(Callee::tool(cx.session.name.as_deref(), &tool));
        (matters && (!is_ours || cx.session.is_chained.load(Relaxed)) && is_unknown()).then_some((params, audience))
    };
    match (caller.lacks_mirrors || may_guard(cx)).then(|| rpc::messages(root).find_map(unlisted)).flatten() {
        Some(asked) => ask_for_page(cx, caller, asked, None, MOST_PAGES, Then::new(next)),
        None => next(cx, ()),
    }
}

/// The request is made in the manner of the client's `call`.
fn ask_for_page<'a>(
    cx: &mut Context<'a>,
    caller: &'a Caller,
    (call, audience): (Json<'a>, Audience),
    cursor: Option<&str>,
    pages_left: usize,
    then: Then<'a, ()>,
) {
    let (modern, (prefix, count)) = (mcp::is_modern(Some(call)), &cx.session.own_ids);
    let meta = call.get("_meta").filter(|_| modern);
    let meta = meta.map(|meta| format!(r#""_meta":{}"#, meta.edited(meta.remove_keys(&["progressToken"]))));
    let params: Vec<_> =
        meta.into_iter().chain(cursor.map(|cursor| format!(r#""cursor":{}"#, quote(cursor)))).collect();
    let name = format!("tooltap-{prefix}{}", count.fetch_add(1, Relaxed));
    let id = Id { raw: quote(&name), key: IdKey::Text(name) };
    let request =
        format!(r#"{{"jsonrpc":"2.0","id":{},"method":"tools/list","params":{{{}}}}}"#, id.raw, params.join(","));
    let pending = Pending::new(caller, id, RequestKind::OwnList(audience, Default::default()), modern, None);
    // It outlasts the wait for it, so that a late answer still does not reach the client.
    pending.expire_at(cx.deadline(None));
    cx.session.pending.add(&pending);
    let asked = pending.clone();
    let go_on = Then::new(move |cx, ()| match pending.next_page() {
        Some(Ok(Some(cursor))) if pages_left > 1 => {
            ask_for_page(cx, caller, (call, audience), Some(cursor), pages_left - 1, then)
        }
        _ => then.run(cx, ()),
    });
    cx.emit(Effect::Wait(Wait::ListTools(asked, request.replace(['\r', '\n'], ""), go_on)));
}
