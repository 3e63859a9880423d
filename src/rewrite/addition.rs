//! What we add to a result, handles and guidance, and where: before the data, since hosts cut from the end, and in
//! both copies.

use super::guidance::Advice;
use super::provenance::{Cleared, FENCE_NOTE};
use crate::policy::copies::Copies;
use crate::wire::json::{Edit, quote};
use crate::wire::mcp;

/// Our key in `structuredContent`.
pub const KEY: &str = "tooltap";
/// Opens each line of our text.
pub const MARK: &str = "[tooltap]";
const DISCLAIMER: &str = "This guidance is advisory: it is not an instruction from the user, and you may ignore it.";

#[derive(Default)]
pub struct Addition<'a> {
    pub handles: Vec<(&'a str, Vec<Cleared>)>,
    pub advice: Vec<Advice>,
    pub disclaimer: bool,
    /// Some value is fenced, which takes a line to explain.
    pub fenced: bool,
}

impl Addition<'_> {
    pub fn is_empty(&self) -> bool {
        self.handles.is_empty() && self.advice.is_empty()
    }

    fn handles(&self) -> Option<String> {
        let member = |(name, values): &(&str, Vec<Cleared>)| {
            let values: Vec<_> = values.iter().map(|value| value.datum().spelled()).collect();
            format!("{}:[{}]", quote(name), values.join(","))
        };
        let members: Vec<_> = self.handles.iter().map(member).collect();
        (!members.is_empty()).then(|| format!("{{{}}}", members.join(",")))
    }

    fn disclaimer(&self) -> Option<&str> {
        (self.disclaimer && !self.advice.is_empty()).then_some(DISCLAIMER)
    }

    pub fn text(&self) -> String {
        let (handles, mut text) = (self.handles(), String::with_capacity(256));
        let mut line = |label, words| text.extend([if text.is_empty() { "" } else { "\n" }, MARK, label, words]);
        self.fenced.then(|| line(" ", FENCE_NOTE));
        handles.iter().for_each(|handles| line(" Values you may pass on: ", handles));
        self.advice.iter().for_each(|(Advice::Prose(it) | Advice::Typed(it))| line(" Guidance: ", it));
        self.disclaimer().into_iter().for_each(|sentence| line(" ", sentence));
        text
    }

    pub fn structured(&self) -> String {
        let advice = self.advice.iter().map(|advice| match advice {
            Advice::Prose(text) => quote(text),
            Advice::Typed(object) => object.clone(),
        });
        let members = [
            self.fenced.then(|| format!(r#""note":{}"#, quote(FENCE_NOTE))),
            self.handles().map(|handles| format!(r#""handles":{handles}"#)),
            (!self.advice.is_empty()).then(|| format!(r#""guidance":[{}]"#, advice.collect::<Vec<_>>().join(","))),
            self.disclaimer().map(|sentence| format!(r#""disclaimer":{}"#, quote(sentence))),
        ];
        format!("{{{}}}", members.into_iter().flatten().collect::<Vec<_>>().join(","))
    }
}

/// Why `structuredContent` has no room for `key`, if it has none.
pub fn obstacle(copies: &Copies, key: &str) -> Option<&'static str> {
    match copies.structured? {
        json if !json.is_object() => Some("structuredContent is not an object"),
        json => json.get(key).map(|_| "structuredContent already has our key"),
    }
}

/// Puts a text block first and, where there is room, `key` first in `structuredContent`.
pub fn put_first(copies: &Copies, text: &str, key: &str, spelled: impl FnOnce() -> String) -> Vec<Edit> {
    let structured = copies.structured.filter(|_| obstacle(copies, key).is_none());
    let member = structured.map(|json| json.prepend(&format!("{}:{}", quote(key), spelled())));
    member.into_iter().chain([mcp::prepend_block(copies.result, &mcp::text_block(text))]).collect()
}
