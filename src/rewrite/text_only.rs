//! Removes `structuredContent`, so that every host shows the model the same text.

use crate::result::ResultView;
use crate::wire::json::Edit;
use crate::wire::mcp;

pub fn text_only(view: &ResultView) -> Vec<Edit> {
    let Some(structured) = view.structured else { return Vec::new() };
    if !view.texts.is_empty() {
        return view.root.remove_keys(&[mcp::STRUCTURED]);
    }
    // It was the only copy, so it becomes the text.
    let text = structured.compact();
    match view.root.get("content") {
        Some(_) => view.root.remove_keys(&[mcp::STRUCTURED]).into_iter().chain(view.prepend_text(&text)).collect(),
        None => {
            let key = view.root.members().filter(|(key, _)| key.is(mcp::STRUCTURED)).last();
            let key = key.map(|(key, _)| key.replace("\"content\""));
            key.into_iter().chain([structured.replace(format!("[{}]", view.text_block(&text)))]).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::testing::treated;

    #[test]
    fn the_only_copy_is_not_lost() {
        let text = r#"{"content":[{"type":"text","text":"{\"n\":1.10}"}]}"#;
        assert_eq!(treated(r#"{"content":[],"structuredContent":{"n": 1.10}}"#, text_only), text);
        assert_eq!(treated(r#"{"structuredContent":{"n": 1.10}}"#, text_only), text);
    }
}
