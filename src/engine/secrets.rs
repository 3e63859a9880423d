//! Keeps secrets out of a recorded text that quotes them without their names, as guidance or an error message may.

use std::ops::Range;

use super::experiment::Engine;
use crate::base::dictionary::Dictionary;
use crate::base::rows::Row;
use crate::record::LongText;
use crate::wire::json::{Edit, escape, in_order, spliced_parts};

impl Engine {
    /// `text` without the secrets that it shows by their form, or any of `known`.
    pub fn without_secrets(&self, text: &str, known: &[String]) -> LongText {
        let mut forms = Dictionary::default();
        for secret in known.iter().filter(|secret| (1..=text.len()).contains(&secret.len())) {
            for form in [secret, &escape(secret)] {
                if forms.get(form).is_none() {
                    forms.insert(Row::new(form, secret, ()));
                }
            }
        }
        let digested = |range: Range<usize>| {
            Some(Edit::new(range.clone(), self.redactor.digest(forms.get(&text[range])?.meaning)))
        };
        let mut edits = self.redactor.edits(text);
        edits.extend(forms.find(text, |_| true, |_| true).into_iter().filter_map(digested));
        spliced_parts(text, 0..text.len(), &in_order(edits)).collect()
    }
}
