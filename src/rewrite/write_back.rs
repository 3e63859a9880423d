//! Recognises a result that we cut or reshaped when an agent writes it back, which would destroy the original.

use crate::record::state::Altered;
use crate::result::ResultView;

/// How much text around the first change identifies it.
const WINDOW: usize = 48;
/// Less than this says nothing of where a text came from.
const LEAST: usize = 16;

/// What an agent may copy: each text block, and each field of `structuredContent`.
pub fn texts(view: &ResultView) -> Vec<(String, String)> {
    let blocks = view.texts.iter().map(|text| text.text()).filter(|text| !super::cap::notice::is_in(text)).enumerate();
    let fields = view.structured.into_iter().flat_map(|json| json.members());
    let fields = fields.map(|(key, value)| (key.raw().into(), value.to_text().into_owned()));
    blocks.map(|(index, text)| (index.to_string(), text.into())).chain(fields).collect()
}

/// Agents indent JSON again and change line ends, so texts are compared without their white space.
pub fn packed(text: &str) -> String {
    packed_start(text, text.len())
}

/// At least `bytes` of the [`packed`] text, if it has so many.
fn packed_start(text: &str, bytes: usize) -> String {
    let (mut all, mut words) = (String::with_capacity(bytes.min(text.len())), text.split_ascii_whitespace());
    while all.len() < bytes
        && let Some(word) = words.next()
    {
        all.push_str(word);
    }
    all
}

/// For each of the [`texts`] that changed, where it first did.
pub fn altered(before: &[(String, String)], after: &[(String, String)]) -> Vec<Altered> {
    let before: std::collections::HashMap<_, _> = before.iter().map(|(place, text)| (place, text)).collect();
    let altered = |(place, shown): &(String, String)| {
        let (whole, shown) = (before.get(place).filter(|it| **it != shown)?, packed(shown.trim_end_matches('…')));
        let original = packed_start(whole, shown.len() + WINDOW);
        let common = shown.floor_char_boundary(shown.bytes().zip(original.bytes()).take_while(|(a, b)| a == b).count());
        let from = shown.floor_char_boundary(common.saturating_sub(WINDOW));
        let around = |text: &str| text[from..text.floor_char_boundary(common + WINDOW)].to_owned();
        // What follows a cut is where an agent adds its own rows, so the text before it is the surer sign.
        let sign = if common - from >= LEAST { shown[from..common].into() } else { around(&shown) };
        let sizes = [shown.len(), whole.bytes().filter(|byte| !byte.is_ascii_whitespace()).count()];
        let altered = Altered { shown: sign, original: around(&original), sizes };
        (altered.shown.len() >= LEAST && shown != original).then_some(altered)
    };
    after.iter().filter_map(altered).collect()
}

/// Whether a [`packed`] text is most of what was shown, and not the original that the agent has since read whole. A
/// short quotation, as in an edit, is neither.
pub fn carries(written: &str, altered: &Altered) -> bool {
    let [shown, original] = altered.sizes;
    let whole =
        || written.len() >= original - original.saturating_sub(shown) / 2 && written.contains(&altered.original);
    written.len() >= shown / 2 && written.contains(&altered.shown) && !whole()
}
