//! Our JSON reader accepts what serde_json accepts, and finds the same values in it.
#![no_main]

use serde_json::Value;
use tooltap::wire::json::{Doc, Json, Kind, ParseError};

fn value(json: Json) -> Value {
    match json.kind() {
        Kind::Object => json.members().map(|(key, member)| (key.to_text().into_owned(), value(member))).collect(),
        Kind::Array => json.items().map(value).collect(),
        Kind::String => json.to_text().into(),
        _ => serde_json::from_str(json.raw()).unwrap(),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // RFC 8259 lets a reader skip a byte-order mark, and ours does.
    let unmarked = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    // A raw value is checked for syntax alone, so 1e400 and a lone surrogate pass, as they must for us.
    let theirs = serde_json::from_slice::<&serde_json::value::RawValue>(unmarked);
    let doc = match Doc::from_bytes(bytes) {
        Ok(doc) => doc,
        Err(ParseError::TooDeep(_)) => return,
        Err(error) => return assert!(theirs.is_err(), "valid JSON was rejected: {error}"),
    };
    assert_eq!(doc.root().raw(), theirs.expect("invalid JSON was accepted").get());
    assert_eq!(doc.edited(Vec::new()).as_bytes(), bytes);
    if let Ok(expected) = serde_json::from_slice::<Value>(unmarked) {
        assert_eq!(value(doc.root()), expected);
        assert_eq!(serde_json::from_str::<Value>(&doc.root().compact()).unwrap(), expected);
    }
});
