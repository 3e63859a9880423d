//! A result's data, as the treatments so far have left it.

use super::view::ResultView;
use crate::wire::json::{Doc, Edit, ParseError};

pub struct Edited<'a, 'j> {
    original: &'a ResultView<'j>,
    changed: Option<Changed>,
}

self_cell::self_cell! {
    /// With its copies, so that a text is decoded once however many treatments look into it.
    struct Changed {
        owner: Doc<'static>,
        #[not_covariant]
        dependent: ResultView,
    }
}

impl<'a, 'j> Edited<'a, 'j> {
    pub fn new(original: &'a ResultView<'j>) -> Self {
        Self { original, changed: None }
    }

    pub fn is_changed(&self) -> bool {
        self.changed.is_some()
    }

    pub fn with<T>(&self, read: impl FnOnce(&ResultView) -> T) -> T {
        match &self.changed {
            Some(changed) => changed.with_dependent(|_, view| read(view)),
            None => read(self.original),
        }
    }

    /// Says whether the treatment changed anything.
    pub fn change(&mut self, treat: impl FnOnce(&ResultView) -> Vec<Edit>) -> Result<bool, ParseError> {
        let edited = self.with(|view| Some(treat(view)).filter(|it| !it.is_empty()).map(|it| view.root.edited(it)));
        let Some(edited) = edited else { return Ok(false) };
        let ResultView { carrier, status, size, .. } = *self.original;
        self.changed =
            Some(Changed::new(Doc::parse(edited)?, |doc| ResultView::new(doc.root(), carrier, status, size)));
        Ok(true)
    }

    /// Edits to the original view that give this data with `last` applied.
    pub fn finish(self, last: Vec<Edit>) -> Vec<Edit> {
        match self.changed {
            Some(changed) => vec![self.original.root.replace(changed.borrow_owner().edited(last))],
            None => last,
        }
    }
}
