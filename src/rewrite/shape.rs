//! A shaping rule: a change to a result's data that needs nothing of the run.

use super::provenance::Picked;
use super::schema::Loss;
use super::values::Values;
use crate::policy::Action;
use crate::result::ResultView;
use crate::wire::json::{Edit, Json};

pub trait Shape: Send + Sync + 'static {
    fn traits(&self) -> Traits;

    /// The changes to both copies. It gives none for a result that it does not fit.
    fn edits(&self, view: &ResultView, call: &Call) -> Vec<Edit>;

    /// What a tool's `outputSchema` must then admit. `None` removes the schema, for a result that gets another shape.
    fn losses(&self) -> Option<Vec<Loss<'_>>>;

    /// The key that it adds to `structuredContent`.
    fn key(&self) -> Option<&'static str> {
        None
    }

    /// How it fell short on a result that it changed, in words that follow the rule's name.
    fn shortfall(&self, _original: &ResultView) -> Option<String> {
        None
    }

    /// The user's words that it puts into results, with gaps for values. A write that holds them is refused.
    fn words(&self) -> Option<String> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct Traits {
    /// Something is gone that cannot be read back. Such a rule cannot be for every tool.
    pub loses_data: bool,
    /// The result still reads as the whole, in another form. An agent that writes it back is refused, and a result that the
    /// rule leaves alone is recorded as `unfit`.
    pub reshapes: bool,
}

/// The call that a result is for.
pub struct Call<'a> {
    pub tool: &'a str,
    pub args: Option<Json<'a>>,
    /// The same, unless they carry a payload, which words of ours must not repeat.
    pub quotable_args: Option<Json<'a>>,
    pub values: &'a Values,
    /// The arm keeps content out of our words, or marks it there.
    pub separates: bool,
    /// A value or an argument as words of ours may quote it, on one line and shortened to so many bytes. `None` if the arm's
    /// provenance withholds it.
    pub quote: &'a dyn Fn(Picked, usize) -> Option<String>,
}

pub fn action(shape: impl Shape) -> Action {
    let loses_data = shape.traits().loses_data;
    Action::Shape { code: Box::new(Box::new(shape) as Box<dyn Shape>), loses_data }
}

/// The inverse of [`action`].
pub fn of(action: &Action) -> Option<&dyn Shape> {
    let Action::Shape { code, .. } = action else { return None };
    code.downcast_ref::<Box<dyn Shape>>().map(Box::as_ref)
}

pub fn reshapes(action: &Action) -> bool {
    of(action).is_some_and(|shape| shape.traits().reshapes)
}
