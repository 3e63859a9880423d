//! Collapses a write's answer, which often echoes all of its input, to one line.

use crate::policy::template::{Slot, Template};
use crate::result::ResultView;
use crate::wire::json::{Edit, quote};
use crate::wire::mcp;

const LONGEST_VALUE: usize = 120;

/// An error is left alone, since the line would report a success. So is a result that lacks a value which it cites.
pub fn summary(view: &ResultView, template: &Template, value: impl Fn(&Slot) -> Option<String>) -> Vec<Edit> {
    if mcp::is_error(view.root) || template.slots().any(|slot| value(slot).is_none()) {
        return Vec::new();
    }
    let line = template.fill(|slot| {
        let text = value(slot).unwrap_or_default().replace(['\r', '\n'], " ");
        let end = text.floor_char_boundary(LONGEST_VALUE);
        if end < text.len() { format!("{}…", &text[..end]) } else { text }
    });
    let others = view
        .root
        .get("content")
        .into_iter()
        .flat_map(|it| it.items())
        .filter(|block| mcp::block_text(*block).is_none());
    let blocks: Vec<_> = [mcp::text_block(&line)].into_iter().chain(others.map(|block| block.raw().into())).collect();
    let structured = view.structured.map(|json| json.replace(format!(r#"{{"result":{}}}"#, quote(&line))));
    structured.into_iter().chain([view.root.set("content", &format!("[{}]", blocks.join(",")))]).collect()
}
