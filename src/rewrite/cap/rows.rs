//! Rows: the items of a result's outermost arrays, the lines of plain text, or text blocks where there are many.

use super::ends::{self, GAP};
use crate::policy::Keep;
use crate::result::{ResultView, Text};
use crate::wire::json::{Edit, Json, Kind, Tape};

/// The arrays that are within no other.
pub fn outermost(json: Json<'_>) -> Vec<Json<'_>> {
    match json.kind() {
        Kind::Array => vec![json],
        Kind::Object => json.values().flat_map(outermost).collect(),
        _ => Vec::new(),
    }
}

/// A number of rows, and what to call them.
pub type Count = (usize, &'static str);

pub fn count(json: Json) -> Count {
    match outermost(json).iter().map(|array| array.items().count()).max() {
        Some(rows) => (rows, "rows"),
        None => json
            .strings()
            .iter()
            .max_by_key(|it| it.raw().len())
            .map_or((0, "rows"), |it| count_texts([&*it.to_text()].into_iter())),
    }
}

/// Of a result's text blocks, whose index other treatments share.
pub fn count_blocks(texts: &[Text]) -> Count {
    total(texts.iter().map(|text| count_text(text.text(), text.roots())))
}

pub fn count_texts<'a>(texts: impl Iterator<Item = &'a str>) -> Count {
    total(texts.map(|text| count_text(text, Tape::leading(text).roots(text))))
}

fn count_text<'a>(text: &str, mut roots: impl Iterator<Item = Json<'a>>) -> Count {
    match (roots.next(), roots.next()) {
        (Some(root), None) => (outermost(root).iter().map(|array| array.items().count()).max().unwrap_or(1), "rows"),
        _ => (text.trim_end_matches('…').lines().filter(|line| *line != GAP).count(), "lines"),
    }
}

fn total(counts: impl Iterator<Item = Count>) -> Count {
    counts.reduce(|all, (rows, _)| (all.0 + rows, all.1)).unwrap_or((0, "rows"))
}

/// Edits that leave so many `rows`.
pub fn only(view: &ResultView, rows: usize, keep: Keep) -> Vec<Edit> {
    // The indexes of those that go, of so many.
    let gone = |count: usize| ends::from_start(keep, rows)..ends::from_start(keep, rows) + count.saturating_sub(rows);
    let beyond = |parent: Json, counts: &dyn Fn(Json) -> bool| {
        let (gone, mut indexes) = (gone(parent.items().filter(|item| counts(*item)).count()), 0..);
        parent.remove(|_, item| counts(item) && indexes.next().is_some_and(|index| gone.contains(&index)))
    };
    let mut edits =
        view.edit_json(|root| outermost(root).into_iter().flat_map(|array| beyond(array, &|_| true)).collect());
    let lines = |text: &Text| {
        let all = || text.text().split_inclusive('\n');
        let gone = if text.roots().count() == 1 { 0..0 } else { gone(all().count()) };
        let [start, end] = [gone.start, gone.end].map(|lines| all().take(lines).map(str::len).sum());
        let gap = if keep == Keep::Both { format!("{GAP}\n") } else { String::new() };
        text.string.lift(Vec::from_iter((start < end).then(|| Edit::new(start..end, gap))))
    };
    edits.extend(view.texts.iter().chain(view.mirrors()).flat_map(lines));
    let is_text = |block: Json| view.block_text(block).is_some();
    edits.extend(view.content().into_iter().flat_map(|content| beyond(content, &is_text)));
    edits
}
