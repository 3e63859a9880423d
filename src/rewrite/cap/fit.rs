//! Makes JSON and text fit a number of bytes. JSON stays valid and keeps its shape: arrays lose whole rows,
//! long strings are shortened, and small fields stay.

use std::borrow::Cow;

use super::ends;
use crate::policy::Keep;
use crate::result::Text;
use crate::rewrite::base64_images;
use crate::wire::json::{Json, Kind, Tape, quote};

/// A value up to this size stays whole or goes whole, so that ids, dates and enumerations are never half there.
pub const SMALL: usize = 64;
/// With more large parts than this, and too little room for each, they are rows: some stay, and the rest go.
const FEW: usize = 8;
/// JSON within more strings than this is cut as plain text, since each level multiplies the work of those within it.
const MOST_LEVELS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    /// As it is spelled, which is what a model reads in text.
    Spelled,
    /// As a host writes it again, without needless escapes.
    Canonical,
}

impl Measure {
    /// The size of the compact value, or some size over `limit` as soon as it is known to be over.
    pub fn size(self, json: Json, limit: usize) -> usize {
        let canonical = |leaf: Json| match leaf.raw() {
            raw if raw.len() / 6 <= limit && may_have_needless_escape(raw) => quote(&leaf.to_text()).len(),
            raw => raw.len(),
        };
        match self {
            Self::Spelled => json.compact_length(limit, |leaf| leaf.span().len()),
            Self::Canonical => json.compact_length(limit, canonical),
        }
    }
}

fn may_have_needless_escape(spelled: &str) -> bool {
    spelled.as_bytes().windows(2).fold(false, |found, pair| found | (pair[0] == b'\\') & matches!(pair[1], b'u' | b'/'))
}

#[derive(Clone, Copy)]
pub struct Fitter {
    measure: Measure,
    keep: Keep,
    /// How many strings its JSON lies within.
    level: usize,
}

/// One of several things that share some room.
struct Part {
    /// What it costs beside its value: a key, a comma.
    overhead: usize,
    size: usize,
}

/// The room for each part's value, or `None` for a part that goes. Small parts are served first.
fn allot(parts: &[Part], budget: usize, keep: Keep) -> Vec<Option<usize>> {
    let mut by_size: Vec<_> = parts.iter().map(|part| part.size).collect();
    by_size.sort_unstable();
    if let Some(mut left) = budget.checked_sub(parts.iter().map(|part| part.overhead).sum()) {
        let mut large = parts.len();
        for size in by_size {
            if size > left / large {
                break;
            }
            (left, large) = (left - size, large - 1);
        }
        let share = left.checked_div(large).unwrap_or(usize::MAX);
        if share >= SMALL * if large > FEW { 4 } else { 1 } {
            return parts.iter().map(|part| Some(part.size.min(share))).collect();
        }
    }
    // Small parts among large ones are fields, such as a cursor after the rows, and get up to half of the room.
    let (mut left, mut budgets) = (budget, vec![None; parts.len()]);
    let mixed = parts.iter().any(|part| part.size > SMALL);
    for index in ends::by_worth(keep, parts.len()).filter(|index| mixed && parts[*index].size <= SMALL) {
        let part = &parts[index];
        if left >= budget / 2 + part.overhead + part.size {
            (left, budgets[index]) = (left - part.overhead - part.size, Some(part.size));
        }
    }
    let waiting: Vec<_> = ends::by_worth(keep, parts.len()).filter(|index| budgets[*index].is_none()).collect();
    for (rank, index) in waiting.into_iter().enumerate() {
        let part = &parts[index];
        let Some(most) = left.checked_sub(part.overhead).filter(|most| *most >= part.size || rank == 0) else { break };
        (left, budgets[index]) = (most - most.min(part.size), Some(most.min(part.size)));
    }
    budgets
}

impl Fitter {
    pub fn new(measure: Measure, keep: Keep) -> Self {
        Self { measure, keep, level: 0 }
    }

    /// The value, spelled compactly within `budget`; `None` if no part of it fits.
    pub fn json(self, json: Json, budget: usize) -> Option<String> {
        if self.measure.size(json, budget) <= budget {
            return Some(json.compact().into_owned());
        }
        match json.kind() {
            Kind::Object => self.object(json, budget.checked_sub(2)?),
            Kind::Array => self.array(json, budget.checked_sub(2)?),
            Kind::String if json.raw().len() > SMALL => {
                Self { measure: Measure::Spelled, level: self.level + 1, ..self }.string(&json.to_text(), budget)
            }
            _ => None,
        }
    }

    fn object(self, json: Json, budget: usize) -> Option<String> {
        let part = |(key, value): (Json, Json)| Part {
            overhead: self.measure.size(key, budget) + 2,
            size: self.measure.size(value, budget),
        };
        // The last member needs no comma.
        let budgets = allot(&json.members().map(part).collect::<Vec<_>>(), budget + 1, self.keep);
        let members = json
            .members()
            .zip(budgets)
            .filter_map(|((key, value), budget)| Some(format!("{}:{}", key.raw(), self.json(value, budget?)?)));
        Some(format!("{{{}}}", members.collect::<Vec<_>>().join(",")))
    }

    fn array(self, json: Json, budget: usize) -> Option<String> {
        // A row takes two bytes or more, so only this many at each end can stay.
        let most = budget / 2 + 1;
        let last = if self.keep == Keep::Head { 0 } else { json.items().count().saturating_sub(most).max(most) };
        let near_end = json.items().skip(last).take(if self.keep == Keep::Head { 0 } else { most });
        let rows: Vec<_> = json.items().take(most).chain(near_end).collect();
        let mut left = budget + 1;
        let whole = ends::by_worth(self.keep, rows.len()).map_while(|index| {
            left = left.checked_sub(self.measure.size(rows[index], left) + 1)?;
            Some(index)
        });
        let mut whole: Vec<_> = whole.collect();
        whole.sort_unstable();
        let spelled = match ends::by_worth(self.keep, rows.len()).next() {
            // If not even one row fits, part of one says more than none.
            Some(index) if whole.is_empty() => self.json(rows[index], budget).unwrap_or_default(),
            _ => whole.into_iter().map(|index| rows[index].compact()).collect::<Vec<_>>().join(","),
        };
        Some(format!("[{spelled}]"))
    }

    /// Text blocks that share `budget`. `None` for one that goes.
    pub fn texts<'a>(self, texts: &'a [Text], budget: usize) -> Vec<Option<Cow<'a, str>>> {
        let parts: Vec<_> = texts.iter().map(|text| Part { overhead: 0, size: text.text().len() }).collect();
        let budgets = allot(&parts, budget, self.keep);
        texts.iter().zip(budgets).map(|(text, budget)| Some(self.text(text.text(), text.roots(), budget?))).collect()
    }

    /// `roots` are the JSON that the text holds.
    fn text<'a>(self, text: &'a str, mut roots: impl Iterator<Item = Json<'a>>, budget: usize) -> Cow<'a, str> {
        if text.len() <= budget {
            return text.into();
        }
        let (Some(root), None) = (roots.next(), roots.next()) else { return ends::of_text(self.keep, text, budget) };
        let footer = &text[root.span().end..];
        let room = (budget / 4).max(budget.saturating_sub(root.raw().len()));
        let footer = match self.keep {
            Keep::Tail if footer.len() > room => {
                format!("\n{}", ends::of_text(Keep::Tail, footer, room.saturating_sub(1)))
            }
            keep => ends::of_text(keep, footer, room).into(),
        };
        self.json(root, budget.saturating_sub(footer.len())).map(|json| json + &footer).unwrap_or_default().into()
    }

    /// A long string, spelled within `budget`. JSON within it stays valid, and other text shows that it was shortened.
    fn string(self, text: &str, budget: usize) -> Option<String> {
        if base64_images::is_image(text) {
            return Some(quote("[image]")).filter(|note| note.len() <= budget);
        }
        let tape = Tape::leading(if self.level <= MOST_LEVELS { text } else { "" });
        let is_json = tape.roots(text).next().is_some();
        let mut inner = budget.checked_sub("\"…\"".len())?.min(text.len() - 1);
        loop {
            let kept = self.text(text, tape.roots(text), inner);
            let spelled = quote(&match self.keep {
                _ if is_json || (self.keep == Keep::Both && kept.contains(ends::GAP)) => kept.to_string(),
                Keep::Tail => format!("…{kept}"),
                Keep::Head | Keep::Both => format!("{kept}…"),
            });
            if spelled.len() <= budget {
                return Some(spelled);
            }
            // Escapes took more than there was. The same share of less is likely to fit.
            inner = (kept.len() as f64 * budget as f64 / spelled.len() as f64) as usize;
        }
    }
}
