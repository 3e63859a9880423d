//! Moves base64 images out of the text, where they are thousands of useless tokens, into image blocks.

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::{Action, At, Checker, Compile, WrittenRule};
use crate::result::{Place, ResultView};
use crate::rewrite::base64_images::{data, find};
use crate::rewrite::schema::Loss;
use crate::rewrite::shape::{self, Call, Shape, Traits};
use crate::wire::json::Edit;

/// How each format's first bytes read in base64.
const FORMATS: [(&str, &str); 4] = [("iVBORw0KGgo", "png"), ("/9j/", "jpeg"), ("R0lGOD", "gif"), ("UklGR", "webp")];

/// Move base64 images out of the text, into image blocks.
#[derive(Deserialize, JsonSchema)]
pub struct Written(bool);

impl Compile for Written {
    fn compile(self, _: &mut Checker, _: &At, _: &WrittenRule) -> Option<Action> {
        self.0.then(|| shape::action(self))
    }
}

impl Shape for Written {
    fn traits(&self) -> Traits {
        Traits { loses_data: false, reshapes: true }
    }

    fn edits(&self, view: &ResultView, _: &Call) -> Vec<Edit> {
        images(view)
    }

    fn losses(&self) -> Option<Vec<Loss<'_>>> {
        Some(vec![Loss::Strings])
    }
}

fn images(view: &ResultView) -> Vec<Edit> {
    let Some(content) = view.content().filter(|_| view.is_mcp()) else { return Vec::new() };
    let blocks = content.items().filter(|block| block.get("type").is_some_and(|kind| kind.is("image")));
    let mut images: IndexSet<_> = blocks.filter_map(|block| Some(block.str_at(&["data"])?.into_owned())).collect();
    let present = images.len();
    let in_text = |text: &str, place| if place == Place::Text { find(text).collect() } else { Vec::new() };
    let mut edits: Vec<_> = view
        .search_each_copy(&in_text)
        .map(|hit| hit.replace(&format!("[image {}]", images.insert_full(data(&hit.datum.text).into()).0 + 1)))
        .collect();
    let block = |data: &String| {
        let (_, format) = FORMATS.iter().find(|(start, _)| data.starts_with(start))?;
        Some(format!(r#"{{"type":"image","data":"{data}","mimeType":"image/{format}"}}"#))
    };
    let new: Vec<_> = images.iter().skip(present).filter_map(block).collect();
    edits.extend((!new.is_empty()).then(|| content.append(&new.join(","))));
    edits
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rewrite::testing::treated;

    #[test]
    fn an_image_in_both_copies_becomes_one_block() {
        let png = format!("iVBORw0KGgo{}=", "A".repeat(60));
        let result = |text: &str, more: &[serde_json::Value]| {
            let content = [&[json!({"type": "text", "text": format!("See {text}.")})], more].concat();
            json!({"content": content, "structuredContent": {"chart": text}}).to_string()
        };
        let moved = result("[image 1]", &[json!({"type": "image", "data": png, "mimeType": "image/png"})]);
        assert_eq!(treated(&result(&format!("data:image/png;base64,{png}"), &[]), images), moved);
    }
}
