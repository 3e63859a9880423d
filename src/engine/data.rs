//! A result's data, as the treatments so far have left it.

use crate::policy::copies::Copies;
use crate::wire::json::{Doc, Edit, ParseError};

pub struct Data<'a, 'j> {
    original: &'a Copies<'j>,
    changed: Option<Changed>,
}

self_cell::self_cell! {
    /// With its copies, so that a text is decoded once however many treatments look into it.
    struct Changed {
        owner: Doc<'static>,
        #[not_covariant]
        dependent: Copies,
    }
}

impl<'a, 'j> Data<'a, 'j> {
    pub fn new(original: &'a Copies<'j>) -> Self {
        Self { original, changed: None }
    }

    pub fn is_changed(&self) -> bool {
        self.changed.is_some()
    }

    pub fn with<T>(&self, read: impl FnOnce(&Copies) -> T) -> T {
        match &self.changed {
            Some(changed) => changed.with_dependent(|_, copies| read(copies)),
            None => read(self.original),
        }
    }

    /// Says whether the treatment changed anything.
    pub fn change(&mut self, treat: impl FnOnce(&Copies) -> Vec<Edit>) -> Result<bool, ParseError> {
        let edited =
            self.with(|copies| Some(treat(copies)).filter(|it| !it.is_empty()).map(|it| copies.result.edited(it)));
        let Some(edited) = edited else { return Ok(false) };
        self.changed = Some(Changed::new(Doc::parse(edited)?, |doc| Copies::new(doc.root())));
        Ok(true)
    }

    /// Edits to the original message that give this data with `last` applied.
    pub fn finish(self, last: Vec<Edit>) -> Vec<Edit> {
        match self.changed {
            Some(changed) => vec![self.original.result.replace(changed.borrow_owner().edited(last))],
            None => last,
        }
    }
}
