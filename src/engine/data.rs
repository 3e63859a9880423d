//! A result's data, as the treatments so far have left it.

use crate::rewrite::copies::Copies;
use crate::wire::json::{Doc, Edit, ParseError};

pub struct Data<'a, 'j> {
    original: &'a Copies<'j>,
    changed: Option<Doc<'static>>,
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
            Some(doc) => read(&Copies::new(doc.root())),
            None => read(self.original),
        }
    }

    /// Says whether the treatment changed anything.
    pub fn change(&mut self, treat: impl FnOnce(&Copies) -> Vec<Edit>) -> Result<bool, ParseError> {
        let edited =
            self.with(|copies| Some(treat(copies)).filter(|it| !it.is_empty()).map(|it| copies.result.edited(it)));
        let Some(edited) = edited else { return Ok(false) };
        self.changed = Some(Doc::parse(edited)?);
        Ok(true)
    }

    /// Edits to the original message that give this data with `last` applied.
    pub fn finish(self, last: Vec<Edit>) -> Vec<Edit> {
        match self.changed {
            Some(doc) => vec![self.original.result.replace(doc.edited(last))],
            None => last,
        }
    }
}
