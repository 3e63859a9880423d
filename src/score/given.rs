//! What the results of a run gave as one value, so that a test need not go through all earlier calls for each call.

use std::cell::OnceCell;

use foldhash::HashMap;

use crate::record::MOST_MATCHES;
use crate::record::redact::{Redactor, is_redacted};
use crate::wire::json::Json;

/// Texts, each with the first call that gave it.
type Firsts = HashMap<String, usize>;

pub struct Given<'a> {
    keys: &'a [Redactor],
    plain: Firsts,
    redacted: Firsts,
    /// For each key, what it makes of the plain texts. Only an argument that is a digest needs that.
    digested: Vec<OnceCell<Firsts>>,
    first_plain: Option<usize>,
    /// The first call that gave a digest whose key we lack.
    first_unreadable: Option<usize>,
    /// The first call that gave more than was recorded.
    first_cut: Option<usize>,
}

impl<'a> Given<'a> {
    /// `lists` has each call that gave the value, in order, with what it gave.
    pub fn new<'b>(lists: impl Iterator<Item = (usize, Json<'b>)>, keys: &'a [Redactor]) -> Self {
        let (mut plain, mut redacted, mut first_cut) = (Firsts::default(), Firsts::default(), None);
        for (at, list) in lists {
            first_cut = first_cut.or(list.items().nth(MOST_MATCHES - 1).map(|_| at));
            for text in list.items().map(Json::to_text) {
                if is_redacted(&text) { &mut redacted } else { &mut plain }.entry(text.into_owned()).or_insert(at);
            }
        }
        let unreadable = redacted.iter().filter(|(text, _)| !keys.iter().any(|key| key.made(text)));
        let (first_unreadable, first_plain) = (unreadable.map(|(_, at)| *at).min(), plain.values().copied().min());
        let digested = keys.iter().map(|_| OnceCell::new()).collect();
        Self { keys, plain, redacted, digested, first_plain, first_unreadable, first_cut }
    }

    /// Whether a call before `at` gave `text`. Either side may be a digest of the other.
    pub fn has(&self, text: &str, at: usize) -> Option<bool> {
        let is_earlier = |first: Option<usize>| first.is_some_and(|first| first < at);
        let is_in = |firsts: &Firsts, text: &str| is_earlier(firsts.get(text).copied());
        let (met, doubted_from) = if is_redacted(text) {
            let key = self.keys.iter().position(|key| key.made(text));
            let met = is_in(&self.redacted, text) || key.is_some_and(|key| is_in(self.digested(key), text));
            (met, self.first_plain.filter(|_| key.is_none()))
        } else {
            let mut digests = self.keys.iter().flat_map(|key| digests(key, text));
            let met =
                is_in(&self.plain, text) || (!self.redacted.is_empty() && digests.any(|it| is_in(&self.redacted, &it)));
            (met, self.first_unreadable)
        };
        (met || !(is_earlier(doubted_from) || is_earlier(self.first_cut))).then_some(met)
    }

    fn digested(&self, key: usize) -> &Firsts {
        self.digested[key].get_or_init(|| {
            let all =
                self.plain.iter().flat_map(|(text, at)| digests(&self.keys[key], text).map(|digest| (digest, *at)));
            all.fold(Firsts::default(), |mut firsts, (digest, at)| {
                firsts.entry(digest).and_modify(|first| *first = at.min(*first)).or_insert(at);
                firsts
            })
        })
    }
}

/// How a trace may have `text`: as one secret, or with the secrets within it replaced.
fn digests(key: &Redactor, text: &str) -> [String; 2] {
    [key.digest(text), key.text(text)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::result::verdict::{any, same_text};
    use crate::wire::json::Doc;

    #[test]
    fn it_answers_as_comparing_with_each_earlier_text_does() {
        let (ours, foreign) = (Redactor::new(b"ours"), Redactor::new(b"foreign"));
        let plain = ["a", "b", "go to ?token=abc"];
        let hidden = [&ours, &foreign].into_iter().flat_map(|key| plain.iter().flat_map(|text| digests(key, text)));
        let texts: Vec<_> = plain.into_iter().map(String::from).chain(hidden).collect();
        let (keys, mut seen) = ([ours], std::collections::BTreeSet::new());
        for gave in texts.iter().flat_map(|first| texts.iter().map(move |second| [first, second])) {
            let lists = gave.map(|text| Doc::parse(serde_json::json!([text]).to_string()).unwrap());
            let given = Given::new(lists.iter().map(Doc::root).enumerate(), &keys);
            for (text, at) in texts.iter().flat_map(|text| [0, 1, 2].map(|at| (text, at))) {
                let expected = any(gave[..at].iter().map(|earlier| same_text(earlier, text, &keys)));
                assert_eq!(given.has(text, at), expected, "{text} after {:?}", &gave[..at]);
                seen.insert(expected);
            }
        }
        assert_eq!(seen.len(), 3);
    }
}
