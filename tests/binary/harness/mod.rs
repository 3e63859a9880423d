//! A folder to work in, the proxy with a peer on each side, and messages to send through it.

mod lab;
mod load;
mod message;
mod peers;
mod process;
mod proxy;

use std::time::{Duration, Instant};

pub use lab::*;
pub use load::*;
pub use message::*;
pub use peers::*;
pub use process::*;
pub use proxy::*;
pub use serde_json::{Value, json};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(40);

/// A file of the project.
pub fn shipped(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

#[track_caller]
pub fn until<T>(mut condition: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = condition() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// `text` is a JSON-RPC error for the request `id`, and names its cause.
#[track_caller]
pub fn assert_error(text: &str, id: impl Into<Value>, cause: &str) {
    let answer = parse(text.trim_start_matches("event: message\ndata: "));
    assert_eq!(answer["id"], id.into(), "{text}");
    assert_has(answer["error"]["message"].as_str().unwrap_or(text), cause);
}

/// By a real validator of JSON Schema.
pub fn validate(schema: &Value, value: &Value) -> Result<(), String> {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:schema", schema.clone()).unwrap();
    let compiled = compiler.compile("urn:schema", &mut schemas).unwrap();
    schemas.validate(value, compiled).map_err(|error| format!("{error:#}"))
}

pub fn is_valid(schema: &Value, value: &Value) -> bool {
    validate(schema, value).is_ok()
}
