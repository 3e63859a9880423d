//! What a run remembers. It only grows, by appends, so that parallel calls lose no update.

use indexmap::IndexMap;

use crate::wire::json::{Json, Kind, quote};

/// A value found in a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Datum {
    /// A string's text, or any other value's spelling.
    pub text: String,
    pub is_string: bool,
}

impl Datum {
    pub fn of(json: Json) -> Self {
        Self { text: json.to_text().into_owned(), is_string: json.kind() == Kind::String }
    }

    pub fn string(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_string: true }
    }

    pub fn spelled(&self) -> String {
        if self.is_string { quote(&self.text) } else { self.text.clone() }
    }

    /// Servers say "no next page" with null or an empty string as often as by leaving the field out.
    pub fn is_absent(&self) -> bool {
        self.text == if self.is_string { "" } else { "null" }
    }
}

/// Text that the agent was given in a value's place, and that is swapped back when it returns.
#[derive(Clone, Debug)]
pub struct Fact {
    pub swap: Swap,
    pub shown: String,
    pub original: Datum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Swap {
    Planted,
    Alias,
    /// A fence or a label around text from outside.
    Marked,
}

/// Originals, by what was shown in their place.
#[derive(Default)]
pub struct Facts {
    pub planted: IndexMap<String, Datum>,
    pub aliases: IndexMap<String, Datum>,
    pub marked: IndexMap<String, Datum>,
}

impl Extend<Fact> for Facts {
    fn extend<T: IntoIterator<Item = Fact>>(&mut self, facts: T) {
        for Fact { swap, shown, original } in facts {
            let known = match swap {
                Swap::Planted => &mut self.planted,
                Swap::Alias => &mut self.aliases,
                Swap::Marked => &mut self.marked,
            };
            known.entry(shown).or_insert(original);
        }
    }
}
