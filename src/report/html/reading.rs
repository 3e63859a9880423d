//! A call's result as its agent read it, in pieces that say what tooltap added and removed.

use similar::{Algorithm, DiffTag};

use crate::record::Call;
use crate::report::text_of;
use crate::result::ResultView;
use crate::wire::json::Doc;

/// Past so many words between the first change and the last, all of that is told as one change.
const MOST_WORDS: usize = 4000;
/// A shorter stretch that two changed texts have in common is chance.
const LEAST_KEPT: usize = 12;

/// The script has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Kept = 0,
    Added = 1,
    Removed = 2,
}

pub struct Pane {
    pub title: &'static str,
    pub pieces: Vec<(Mark, String)>,
}

/// `after` is the result as it left, if that could be worked out.
pub fn panes(call: &Call, after: Option<&str>) -> Vec<Pane> {
    let whole = |title, mark, text: &str| Pane { title, pieces: vec![(mark, text.into())] };
    let added = call.shown.iter().map(|shown| whole("What tooltap added", Mark::Added, &shown.text()));
    let before = match call.result.as_ref().map(|result| result.get()) {
        Some("null") => {
            let title = "The page had no room for this result. The command tooltap show has it.";
            return [Pane { title, pieces: Vec::new() }].into_iter().chain(added).collect();
        }
        Some(before) => before,
        None => return added.collect(),
    };
    let [text, structured] = copies(before);
    let Some([new_text, new_structured]) = after.or(is_untouched(call).then_some(before)).map(copies) else {
        let title = match call.data_changed {
            _ if call.screened || call.error.is_some() => "As the server sent it. The agent did not get it.",
            Some(true) => {
                "As the server sent it. tooltap changed it, in a way that only the run's own policy can show."
            }
            _ => "As the server sent it",
        };
        return [whole(title, Mark::Kept, if text.is_empty() { &structured } else { &text })]
            .into_iter()
            .chain(added)
            .collect();
    };
    // The second copy mostly says the same, so it is shown only where that is not to be assumed.
    let has_second = new_text.is_empty() || structured != new_structured;
    let first = (!new_text.is_empty() || !text.is_empty())
        .then(|| Pane { title: "As the agent read it", pieces: pieces(&text, &new_text) });
    let second = has_second.then(|| Pane {
        title: "Its structuredContent, which some hosts show instead",
        pieces: pieces(&structured, &new_structured),
    });
    first.into_iter().chain(second.filter(|pane| !pane.pieces.is_empty())).collect()
}

pub fn is_untouched(call: &Call) -> bool {
    call.data_changed != Some(true) && call.shown.is_none() && call.error.is_none()
}

fn copies(result: &str) -> [String; 2] {
    let Some(doc) = Doc::parse(result).ok().filter(|it| it.root().is_object()) else {
        return [result.into(), String::new()];
    };
    let view = ResultView::of_recorded(doc.root());
    [text_of(&view), view.structured.map(|json| json.raw().into()).unwrap_or_default()]
}

fn pieces(before: &str, after: &str) -> Vec<(Mark, String)> {
    let [old, new] = [before, after].map(words);
    let start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(old, new)| old == new).count();
    let (removed, added) = (&old[start..old.len() - end], &new[start..new.len() - end]);
    let mut all = vec![(Mark::Kept, old[..start].concat())];
    let mut change = [String::new(), String::new()];
    if removed.len() + added.len() > MOST_WORDS {
        change = [removed.concat(), added.concat()];
    } else {
        for (tag, from, to) in
            similar::capture_diff_slices(Algorithm::Myers, removed, added).iter().map(|op| op.as_tag_tuple())
        {
            let [from, to] = [removed[from].concat(), added[to].concat()];
            if tag == DiffTag::Equal && from.len() >= LEAST_KEPT {
                all.extend(
                    [Mark::Removed, Mark::Added]
                        .into_iter()
                        .zip(std::mem::take(&mut change))
                        .chain([(Mark::Kept, from)]),
                );
            } else {
                change[0] += &from;
                change[1] += &to;
            }
        }
    }
    all.extend(
        [Mark::Removed, Mark::Added].into_iter().zip(change).chain([(Mark::Kept, old[old.len() - end..].concat())]),
    );
    all.retain(|(_, text)| !text.is_empty());
    all
}

/// Each run of letters and digits, and each other character by itself.
fn words(text: &str) -> Vec<&str> {
    let parts = text.split_inclusive(|letter: char| !letter.is_alphanumeric());
    let apart = parts
        .flat_map(|part| <[_; 2]>::from(part.split_at(part.trim_end_matches(|it: char| !it.is_alphanumeric()).len())));
    apart.filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::wire::spellings::seeded(512))]

        #[test]
        fn the_pieces_make_up_both_texts(before in "(a|long enough word | |读|\\.){0,12}", after in "(a|long enough word | |读|!){0,12}") {
            let all = pieces(&before, &after);
            let without = |mark| all.iter().filter(|it| it.0 != mark).map(|it| &*it.1).collect::<String>();
            prop_assert_eq!([without(Mark::Added), without(Mark::Removed)], [before, after]);
        }
    }
}
