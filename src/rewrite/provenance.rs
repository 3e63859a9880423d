//! The gate between what a result says and what we say. Handles and guidance are rendered from [`Cleared`] values
//! only, and only [`Picked::clear`] makes one.

use super::copies::Datum;
use crate::policy::{Origin, Provenance, Value};

/// A value, with who could have written it.
#[derive(Clone, Debug)]
pub enum Picked {
    Server(Datum),
    Content(Datum),
}

/// A value that an arm's provenance lets into handles and guidance.
pub struct Cleared(Datum);

impl Picked {
    /// A `server` value that does not fit its shape was not minted by the server after all.
    pub fn new(datum: Datum, value: &Value) -> Self {
        let fits = value.shape.as_ref().is_none_or(|shape| shape.is_match(&datum.text));
        if value.from == Origin::Server && fits { Self::Server(datum) } else { Self::Content(datum) }
    }

    /// For the trace, never for the agent.
    pub fn unchecked(&self) -> &Datum {
        let (Self::Server(datum) | Self::Content(datum)) = self;
        datum
    }

    pub fn clear(&self, provenance: Provenance) -> Option<Cleared> {
        match (self, provenance) {
            (Self::Server(datum), _) | (Self::Content(datum), Provenance::Off) => Some(Cleared(datum.clone())),
            (Self::Content(_), Provenance::Strict) => None,
        }
    }
}

impl Cleared {
    /// What a static channel has in a value's place: its name, from the policy.
    pub fn name(name: &str) -> Self {
        Self(Datum::string(format!("<{name}>")))
    }

    pub fn datum(&self) -> &Datum {
        &self.0
    }
}
