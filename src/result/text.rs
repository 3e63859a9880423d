//! A string of a result, decoded and indexed once, and only when a treatment looks inside.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use crate::wire::json::{Edit, Json, Tape, splice_in_order};

/// Carrying a text over an edit costs about as much as reading so many bytes of it again, beside those of the edit itself.
const BYTES_AN_EDIT: usize = 256;

pub struct Text<'a> {
    pub string: Json<'a>,
    /// `None` within it for a string that reads as it is spelled.
    decoded: OnceCell<Option<Arc<String>>>,
    tape: OnceCell<Arc<Tape>>,
    earlier: Option<Earlier>,
}

/// What a text was before a treatment, and what that did to it.
pub(super) struct Earlier {
    decoded: Arc<String>,
    tape: Option<Arc<Tape>>,
    edits: Vec<Edit>,
}

impl<'a> Text<'a> {
    pub fn new(string: Json<'a>) -> Self {
        Self { string, decoded: OnceCell::new(), tape: OnceCell::new(), earlier: None }
    }

    /// `text` is what `string` says.
    pub(super) fn decoded(string: Json<'a>, text: Cow<str>) -> Self {
        Self { decoded: owned(text).into(), ..Self::new(string) }
    }

    pub fn text(&self) -> &str {
        let decoded = self.decoded.get_or_init(|| match &self.earlier {
            Some(Earlier { decoded, edits, .. }) if edits.is_empty() => Some(decoded.clone()),
            Some(Earlier { decoded, edits, .. }) => Some(splice_in_order(decoded, 0..decoded.len(), edits).into()),
            None => owned(self.string.to_text()),
        });
        decoded.as_deref().map_or_else(|| self.string.inside(), String::as_str)
    }

    pub(super) fn is_decoded(&self) -> bool {
        self.decoded.get().is_some()
    }

    /// The JSON that the text holds.
    pub fn roots(&self) -> impl Iterator<Item = Json<'_>> {
        let carried = || {
            let Earlier { decoded, tape, edits } = self.earlier.as_ref()?;
            if edits.is_empty() { tape.clone() } else { tape.as_ref()?.patched(decoded, edits).map(Arc::new) }
        };
        self.tape.get_or_init(|| carried().unwrap_or_else(|| Tape::leading(self.text()).into())).roots(self.text())
    }

    /// What follows that JSON, or all of a text that opens with none.
    pub fn rest(&self) -> &str {
        &self.text()[self.roots().last().map_or(0, |root| root.span().end)..]
    }

    /// Edits to the JSON that the text holds, as edits to the result.
    pub fn edit_json(&self, edit: impl FnMut(Json) -> Vec<Edit>) -> Vec<Edit> {
        self.string.lift(self.roots().flat_map(edit).collect())
    }

    /// What has been read of it, for the text that it becomes by these ordered edits to its spelling.
    pub(super) fn before(&self, edits: &[Edit]) -> Option<Earlier> {
        let cost: usize = edits.iter().map(|edit| BYTES_AN_EDIT + edit.with.len()).sum();
        let decoded = self.decoded.get()?.as_ref().filter(|text| cost <= text.len())?;
        Some(Earlier { edits: self.string.lower(edits)?, decoded: decoded.clone(), tape: self.tape.get().cloned() })
    }

    pub(super) fn follow(&mut self, earlier: Earlier) {
        self.earlier = Some(earlier);
    }
}

fn owned(text: Cow<str>) -> Option<Arc<String>> {
    if let Cow::Owned(text) = text { Some(text.into()) } else { None }
}
