//! What each carrier spells in its own way: a block of text, a refusal, the edited message and the record.

use serde_json::value::RawValue;

use super::view::{Carrier, ResultView};
use crate::record::Status;
use crate::record::redact::Redactor;
use crate::wire::json::{Doc, Edit, Json, quote};
use crate::wire::{mcp, rpc};

/// What stands between the blocks of a text body.
pub const BETWEEN_BLOCKS: &str = "\n\n";

/// The body of a plain HTTP answer.
pub struct HttpBody<'a> {
    doc: Doc<'a>,
    carrier: Carrier,
    size: usize,
}

impl<'a> HttpBody<'a> {
    pub fn json(doc: Doc<'a>) -> Self {
        Self { size: doc.text().len(), doc, carrier: Carrier::JsonBody }
    }

    /// `None` for a text that is too long to index.
    pub fn text(text: &str) -> Option<Self> {
        let doc = Doc::parse(format!("[{}]", quote(text))).ok()?;
        Some(Self { doc, carrier: Carrier::TextBody, size: text.len() })
    }

    pub fn view(&self, status: Status) -> ResultView<'_> {
        ResultView::new(self.doc.root(), self.carrier, status, self.size)
    }
}

fn joined(blocks: Json) -> String {
    blocks.items().map(Json::to_text).collect::<Vec<_>>().join(BETWEEN_BLOCKS)
}

impl ResultView<'_> {
    pub fn text_block(&self, text: &str) -> String {
        match self.carrier {
            Carrier::Mcp => mcp::text_block(text),
            Carrier::Resource => {
                let uri = self.blocks().find_map(|block| block.get("uri")).map_or(r#""""#, Json::raw);
                format!(r#"{{"uri":{uri},"mimeType":"text/plain","text":{}}}"#, quote(text))
            }
            _ => quote(text),
        }
    }

    /// Puts these spelled blocks in place of the result's own. A JSON body takes none.
    pub fn set_blocks(&self, blocks: &[String]) -> Option<Edit> {
        let list = format!("[{}]", blocks.join(","));
        match self.content() {
            Some(content) => Some(content.replace(list)),
            None if self.carrier == Carrier::RpcError => {
                let text = quote(&joined(Doc::parse(list).ok()?.root()));
                let as_new_member = || self.root.is_object().then(|| self.root.set("message", &text));
                self.message().map(|message| message.replace(&text)).or_else(as_new_member)
            }
            None => self.is_mcp().then(|| self.root.set("content", &list)),
        }
    }

    pub fn prepend_text(&self, text: &str) -> Option<Edit> {
        let block = self.text_block(text);
        self.content().map(|content| content.prepend(&block)).or_else(|| self.set_blocks(&[block]))
    }

    /// Puts a notice of ours first, since hosts cut from the end: as a text block and, where it can stand, under `key`.
    pub fn notice_first(&self, words: &str, key: &str) -> Vec<Edit> {
        let structured = self.structured.filter(|json| json.is_object() && json.get(key).is_none());
        let member = structured.map(|json| json.prepend(&format!("{}:{}", quote(key), quote(words))));
        member.into_iter().chain(self.prepend_text(words)).collect()
    }

    /// Turns edits to the view into edits to the message that carries it.
    pub fn in_message(&self, edits: Vec<Edit>) -> Vec<Edit> {
        if self.carrier != Carrier::TextBody || edits.is_empty() {
            return edits;
        }
        let Ok(edited) = Doc::parse(self.root.edited(edits)) else { return Vec::new() };
        vec![Edit::new(0..self.size, joined(edited.root()))]
    }

    /// The edit to the message that puts an error in the result's place.
    pub fn held_back(&self, cause: &str) -> Edit {
        let cause = format!("tooltap: {cause}");
        match self.carrier {
            Carrier::Mcp => self.root.replace(mcp::tool_result(&[cause], true, self.root.get("resultType").is_some())),
            Carrier::Resource | Carrier::RpcError => {
                let error = format!(r#"{{"code":{},"message":{}}}"#, rpc::INTERNAL_ERROR, quote(&cause));
                let as_member =
                    |key: Json| Edit::new(key.span().start..self.root.span().end, format!(r#""error":{error}"#));
                self.root.key().map_or_else(|| self.root.replace(&error), as_member)
            }
            Carrier::JsonBody | Carrier::TextBody => {
                Edit::new(0..self.size, rpc::error(None, rpc::INTERNAL_ERROR, &cause))
            }
        }
    }

    /// A trace holds every result in MCP's form, whatever carried it.
    pub fn recorded(&self, redactor: &Redactor) -> Box<RawValue> {
        let redacted = |json| redactor.json(json, false);
        let copy = match self.carrier {
            Carrier::Mcp | Carrier::Resource | Carrier::RpcError => return redacted(self.root),
            Carrier::JsonBody => format!(r#""content":[],"structuredContent":{}"#, redacted(self.root)),
            Carrier::TextBody => format!(r#""content":[{{"type":"text","text":{}}}]"#, redacted(self.texts[0].string)),
        };
        let error = if self.is_error() { r#","isError":true"# } else { "" };
        RawValue::from_string(format!("{{{copy}{error}}}")).unwrap_or_default()
    }
}
