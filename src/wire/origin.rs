//! What a transport knows of a request, apart from its body.

use std::collections::HashMap;
use std::sync::Arc;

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
    pub process: Option<Arc<Process>>,
    /// A hash of the URL and the credentials, by which a server may offer other tools.
    pub audience: u64,
}

/// `tooltap stdio` itself, which gives a run to the requests that nothing else names.
pub struct Process {
    /// Of an unnamed server, which is a run by itself.
    pub own_run: Option<String>,
    /// A digest of the host's process, which is the run of its named servers.
    pub host: String,
    /// A digest of the server's command or URL.
    pub command: String,
}
