//! A result's two copies, text and `structuredContent`, searched as one for what a policy picks. Hosts differ on which
//! they show the model, so a treatment that missed either would measure nothing in half of them.

use std::cell::{LazyCell, OnceCell};

use super::matches::{Match, Matches};
use super::search::{Search, search_json};
use super::text::Text;
use crate::record::Status;
use crate::wire::json::{Edit, Json, Kind};
use crate::wire::mcp;

/// What carries a result to the agent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carrier {
    /// A tool's result.
    Mcp,
    /// The result of `resources/read`. Its `contents` are the blocks, and there is no structured copy.
    Resource,
    /// A JSON-RPC error. Its `message` is the one block, and its `data` the structured copy.
    RpcError,
    /// The body of a plain HTTP answer. It is the structured copy, and there is no text copy.
    JsonBody,
    /// The body of a plain HTTP answer. It is the text copy, and there is no structured copy.
    TextBody,
}

pub struct ResultView<'a> {
    /// What edits are made to: MCP's result or error, a JSON body, or a text body as a list of strings.
    pub root: Json<'a>,
    pub carrier: Carrier,
    pub status: Status,
    /// The bytes that the result had as it came.
    pub size: usize,
    pub texts: Vec<Text<'a>>,
    pub structured: Option<Json<'a>>,
    mirrors: OnceCell<Vec<Text<'a>>>,
}

/// Whether a block's audience has the model in it. Without one it has everybody.
pub fn is_for_model(block: Json) -> bool {
    let audience: Vec<_> = block.at(&["annotations", "audience"]).into_iter().flat_map(Json::items).collect();
    audience.is_empty() || audience.iter().any(|role| role.is("assistant"))
}

impl<'a> ResultView<'a> {
    pub fn of_mcp(result: Json<'a>) -> Self {
        let status = if mcp::is_error(result) { Status::ToolError } else { Status::Ok };
        Self::new(result, Carrier::Mcp, status, result.raw().len())
    }

    pub fn of_resource(result: Json<'a>) -> Self {
        Self::new(result, Carrier::Resource, Status::Ok, result.raw().len())
    }

    pub fn of_rpc_error(error: Json<'a>) -> Self {
        Self::new(error, Carrier::RpcError, Status::RpcError, error.raw().len())
    }

    /// A trace or an example holds a tool's result, or a resource's.
    pub fn of_recorded(result: Json<'a>) -> Self {
        let is_resource = result.get("contents").is_some() && result.get("content").is_none();
        if is_resource { Self::of_resource(result) } else { Self::of_mcp(result) }
    }

    pub(super) fn new(root: Json<'a>, carrier: Carrier, status: Status, size: usize) -> Self {
        let structured = match carrier {
            Carrier::Mcp => root.get(mcp::STRUCTURED),
            Carrier::JsonBody => Some(root),
            Carrier::RpcError => root.get("data"),
            Carrier::Resource | Carrier::TextBody => None,
        };
        let structured = structured.filter(|json| json.kind() != Kind::Null);
        let view = Self { root, carrier, status, size, texts: Vec::new(), structured, mirrors: OnceCell::new() };
        let texts = view.blocks().filter_map(|block| view.block_text(block)).map(Text::new).collect();
        Self { texts, ..view }
    }

    pub fn is_mcp(&self) -> bool {
        self.carrier == Carrier::Mcp
    }

    pub fn is_plain_http(&self) -> bool {
        matches!(self.carrier, Carrier::JsonBody | Carrier::TextBody)
    }

    /// Whether its blocks reach the agent as one text.
    pub fn joins_blocks(&self) -> bool {
        !matches!(self.carrier, Carrier::Mcp | Carrier::Resource)
    }

    pub fn is_error(&self) -> bool {
        self.status != Status::Ok
    }

    /// The list of blocks, if the result has one.
    pub fn content(&self) -> Option<Json<'a>> {
        let list = match self.carrier {
            Carrier::Mcp => self.root.get("content"),
            Carrier::Resource => self.root.get("contents"),
            Carrier::JsonBody | Carrier::RpcError => None,
            Carrier::TextBody => Some(self.root),
        };
        list.filter(|list| list.kind() == Kind::Array)
    }

    /// Some servers send an error that is only its message.
    pub(super) fn message(&self) -> Option<Json<'a>> {
        let message = (self.carrier == Carrier::RpcError).then(|| self.root.get("message").unwrap_or(self.root));
        message.filter(|message| message.kind() == Kind::String)
    }

    pub fn blocks(&self) -> impl Iterator<Item = Json<'a>> + use<'a> {
        self.content().into_iter().flat_map(Json::items).chain(self.message())
    }

    /// The string that a block shows as text.
    pub fn block_text<'b>(&self, block: Json<'b>) -> Option<Json<'b>> {
        match self.carrier {
            Carrier::Mcp => mcp::block_text(block),
            Carrier::Resource => block.get("text").filter(|text| text.kind() == Kind::String),
            _ => Some(block),
        }
    }

    /// The same, unless the block is an embedded resource, which is somebody's file.
    pub fn own_text<'b>(&self, block: Json<'b>) -> Option<Json<'b>> {
        self.block_text(block).filter(|_| block.get("type").is_none_or(|kind| kind.is("text")))
    }

    /// What has the address of a block's text, if that is a resource's.
    pub fn resource_of<'b>(&self, block: Json<'b>) -> Option<Json<'b>> {
        if self.carrier == Carrier::Resource { Some(block) } else { block.get("resource") }
    }

    /// The strings of `structuredContent` that repeat a text block. SDKs wrap a tool's text so: `{"result": "..."}`.
    pub fn mirrors(&self) -> &[Text<'a>] {
        self.mirrors.get_or_init(|| self.find_mirrors())
    }

    fn find_mirrors(&self) -> Vec<Text<'a>> {
        let members = self.structured.into_iter().flat_map(|json| json.values().chain([json]));
        let strings = members.flat_map(|json| json.items().chain([json])).filter(|json| json.kind() == Kind::String);
        // Most results have no such string, and then no text need be hashed.
        let texts = LazyCell::new(|| self.texts.iter().map(Text::text).collect::<foldhash::HashSet<_>>());
        let mut mirrors: Vec<_> = strings.map(Text::new).filter(|string| texts.contains(string.text())).collect();
        mirrors.sort_by_key(|mirror| mirror.string.span().start);
        mirrors.dedup_by_key(|mirror| mirror.string.span());
        mirrors
    }

    /// Applies a treatment of JSON to `structuredContent`, and to the JSON in the text and in its mirrors.
    pub fn edit_json(&self, edit: impl Fn(Json) -> Vec<Edit>) -> Vec<Edit> {
        let mut edits: Vec<_> = self.texts.iter().flat_map(|text| text.edit_json(&edit)).collect();
        if !edits.is_empty() {
            edits.extend(self.mirrors().iter().flat_map(|mirror| mirror.edit_json(&edit)));
        }
        edits.extend(self.structured.into_iter().flat_map(&edit));
        edits
    }

    /// Searches every string of both copies.
    pub fn search<'v>(&'v self, search: &'v dyn Search) -> Matches<'v> {
        self.search_structured(search).merged(self.search_texts(search))
    }

    /// The same, but all matches in `structuredContent` come first.
    pub fn search_each_copy<'v>(&'v self, search: &'v dyn Search) -> impl Iterator<Item = Match> {
        self.search_structured(search).chain(self.search_texts(search))
    }

    fn search_structured<'v>(&'v self, search: &'v dyn Search) -> Matches<'v> {
        Matches::new(self.structured.into_iter().flat_map(|json| search_json(json, search, 1)))
    }

    fn search_texts<'v>(&'v self, search: &'v dyn Search) -> Matches<'v> {
        Matches::new(self.texts.iter().flat_map(|text| text.search(search, 1)))
    }

    /// Searches all that a host may show, which takes in the names and addresses of resources, and `_meta`.
    pub fn search_all<'v>(&'v self, search: &'v dyn Search) -> Matches<'v> {
        let holders = self.blocks().flat_map(|block| block.get("resource").into_iter().chain([block]));
        let fields = holders.flat_map(|it| ["uri", "name", "title", "description", "_meta"].map(|key| it.get(key)));
        let meta = self.root.get("_meta").filter(|_| !self.is_plain_http());
        let others = self.root.sorted(fields.chain([meta]).flatten());
        self.search(search).merged(Matches::new(others.flat_map(|json| search_json(json, search, 1))))
    }
}
