//! Whether the run got past its last error.

use crate::record::Status;
use crate::score::metric::{Measure, Needs};
use crate::score::subject::Subject;

pub const NEEDS: Needs = Needs::AllCalls;
pub const MEASURE: Measure = Measure::Success(recovered);

fn recovered(run: &Subject) -> Option<bool> {
    let calls = run.calls.calls;
    let error =
        calls.iter().rposition(|call| matches!(call.status, Status::ToolError | Status::RpcError | Status::Blocked))?;
    let again = calls[error..].iter().any(|call| call.target() == calls[error].target() && call.status == Status::Ok);
    Some(again || run.needed().is_some_and(|needed| needed > error)).filter(|met| *met || !run.hindered())
}
