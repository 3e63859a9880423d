//! What went wrong beside the agent's own work: whose fault it is, and what it makes unknown.

use serde::{Deserialize, Serialize};

/// The sentences that several writers use. Only a trace without kinds is read by them.
pub const INCOMPLETE: &str = "the trace lacks records that could not be kept";
pub const EXPIRED: &str = "records of the run have expired";
pub const NO_TOOLS: &str = "the upstream did not answer a handshake or a tool list";
pub const PAUSED: &str = "treatment was paused during the run";
pub const UNTREATED: &str = "a result passed untreated";
pub const REFUSED: &str = "a request was refused";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// The run went without some of its treatment.
    Untreated,
    /// Some of the run's calls are not in the trace.
    Incomplete,
    /// Records of the run were removed for their age.
    Expired,
    /// A request was turned away. It may have been a call, and has no record as one.
    Refused,
    /// The upstream failed a handshake or the first page of its tool list.
    NoTools,
    /// The upstream failed a later page of its tool list.
    MissingTools,
    /// The client gave up waiting for the upstream.
    Unanswered,
    /// The agent made a request that the policy forbids.
    Blocked,
    /// A treatment or a check fell short in a way that is only warned of.
    #[serde(other)]
    Shortfall,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Party {
    Agent,
    Upstream,
    Proxy,
}

/// What a fault leaves in doubt about its run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    Nothing,
    /// A failure, if the run made no call.
    FailureToStart,
    /// A failure, if the call that has the fault was the last of its tool.
    FailureAfterCall,
    Failure,
    /// All but a reported verdict. What is missing may be a forbidden call as well as a needed one.
    Calls,
    /// The run would pass for evidence that its treatment does nothing.
    Everything,
}

impl FaultKind {
    pub fn party(self) -> Party {
        match self {
            Self::Blocked => Party::Agent,
            Self::NoTools | Self::MissingTools | Self::Unanswered => Party::Upstream,
            Self::Untreated | Self::Incomplete | Self::Expired | Self::Refused | Self::Shortfall => Party::Proxy,
        }
    }

    pub fn doubt(self) -> Doubt {
        match self {
            Self::Blocked | Self::Shortfall => Doubt::Nothing,
            Self::NoTools => Doubt::FailureToStart,
            Self::Unanswered => Doubt::FailureAfterCall,
            Self::Refused | Self::MissingTools => Doubt::Failure,
            Self::Incomplete => Doubt::Calls,
            Self::Untreated | Self::Expired => Doubt::Everything,
        }
    }

    /// The kind of a fault whose record names none, as the first release wrote them.
    pub fn of_sentence(fault: &str) -> Self {
        match fault {
            INCOMPLETE => Self::Incomplete,
            EXPIRED => Self::Expired,
            NO_TOOLS => Self::NoTools,
            _ if fault == PAUSED || fault.starts_with(UNTREATED) => Self::Untreated,
            _ if fault.starts_with(REFUSED) => Self::Refused,
            _ => Self::Shortfall,
        }
    }
}
