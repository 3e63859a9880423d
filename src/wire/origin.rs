//! What a transport knows of a request, apart from its body.

use std::collections::HashMap;

use http::HeaderMap;

#[derive(Clone, Default)]
pub struct Origin {
    /// A run id that was given outright, and how.
    pub given: Option<(String, &'static str)>,
    pub task: Option<String>,
    pub headers: HeaderMap,
    pub session: Option<String>,
    /// The environment variables that the policy names.
    pub env: HashMap<String, String>,
    /// The run of requests that nothing else names: the stdio process.
    pub process: Option<String>,
}
