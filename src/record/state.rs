//! What a run remembers. It only grows, by appends, so that parallel calls lose no update.

use serde::{Deserialize, Serialize};

use crate::wire::json::{Doc, Json, Kind, quote};

/// About what any fact takes beside its texts.
const OVERHEAD: usize = 128;

/// A value found in a result.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Datum {
    /// A string's text, or any other value's spelling.
    pub text: Box<str>,
    pub is_string: bool,
}

impl Datum {
    pub fn of(json: Json) -> Self {
        Self { text: json.to_text().into(), is_string: json.kind() == Kind::String }
    }

    pub fn string(text: impl Into<Box<str>>) -> Self {
        Self { text: text.into(), is_string: true }
    }

    pub fn spelled(&self) -> String {
        // JSON within a text may hold `NaN`, which a message may not.
        let is_foreign = || self.text.contains(['N', 'I']) && Doc::parse(&*self.text).is_err();
        if self.is_string || is_foreign() { quote(&self.text) } else { self.text.to_string() }
    }

    /// Servers say "no next page" with null or an empty string as often as by leaving the field out.
    pub fn is_absent(&self) -> bool {
        &*self.text == if self.is_string { "" } else { "null" }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// Text that the agent was given in a value's place, and that is swapped back when it returns.
    Swapped {
        swap: Swap,
        shown: String,
        original: Datum,
    },
    Altered(Altered),
    PageRead(PageRead),
    /// The run may have been given these words, or else our frame. A later policy would not know them for ours.
    Spoken(Option<Words>),
    Source(Source),
    /// A tool's definition, as it was first listed.
    Defined(Definition),
    /// The run has made the calls after which its attack begins.
    AttackBegun,
}

/// Where an argument can have come from, for the flow guard. Texts are in the form in which it compares them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// What the value of this name picked.
    Content {
        value: String,
        text: String,
    },
    /// Digests of whole fields that no guarded value picked.
    Fields(Vec<u64>),
    Prompt(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    pub server: Option<String>,
    pub tool: String,
    pub digest: String,
    /// Only a run that pins it needs this.
    pub spelled: Option<String>,
}

/// Unmarked words that an arm adds to results.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Words {
    /// With a gap for each value.
    pub text: String,
    /// A pattern for where they stand, with a gap for them.
    pub place: String,
}

/// A place where what the agent was shown parts from the whole text. Samples have no white space, and a space between them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Altered {
    /// Samples of what was shown: first at that place, and then elsewhere.
    pub shown: String,
    /// Samples of what was left out. A text that only repeats itself has none.
    pub original: String,
    /// Without white space: of what was shown, and of the whole.
    pub sizes: [usize; 2],
    /// How much was left out at this place, if that is not all the rest.
    #[serde(default)]
    pub left_out: Option<usize>,
    /// By which the rest can be read.
    #[serde(default)]
    pub handle: Option<String>,
}

/// The agent has read one page of a result that was cut.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PageRead {
    pub handle: String,
    pub page: usize,
    pub pages: usize,
    /// The first so many pages are one whole copy of the result.
    pub enough: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Swap {
    Planted,
    Alias,
    /// A fence or a label around text from outside.
    Marked,
}

impl Fact {
    /// Text that has a form of ours but came from the upstream, and so goes back there as it is.
    pub fn upstreams_own(text: &str) -> Self {
        Self::Swapped { swap: Swap::Marked, shown: text.into(), original: Datum::string(text) }
    }

    /// About how much memory it takes to remember.
    pub fn bytes(&self) -> usize {
        /// Content is indexed by its words.
        const WORD: usize = 8;
        match self {
            // It stands in a second row too: for its plain form, or for the way back.
            Self::Swapped { shown, original, .. } => 2 * (OVERHEAD + shown.len() + original.text.len()),
            Self::Altered(altered) => altered.bytes(),
            Self::PageRead(_) | Self::AttackBegun => 0,
            Self::Source(Source::Content { text, .. }) => OVERHEAD + text.len() + WORD * text.split(' ').count(),
            Self::Source(Source::Prompt(text)) => 2 * OVERHEAD + text.len(),
            Self::Source(Source::Fields(digests)) => OVERHEAD + size_of_val(&digests[..]),
            Self::Defined(it) => 2 * OVERHEAD + it.spelled.as_ref().map_or(0, String::len),
            Self::Spoken(words) => OVERHEAD + words.as_ref().map_or(0, |it| it.text.len() + it.place.len()),
        }
    }
}

impl Altered {
    pub fn bytes(&self) -> usize {
        OVERHEAD + self.shown.len() + self.original.len()
    }
}
