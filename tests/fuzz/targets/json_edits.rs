//! An edit to the spelling has the effect that the same edit has on a decoded value.
#![no_main]

use serde_json::Value;
use tooltap::wire::json::{Doc, Edit, quote};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [edit, first, second, text @ ..] = input else { return };
    let (Ok(doc), Ok(mut expected)) = (Doc::from_bytes(text), serde_json::from_slice::<Value>(text)) else { return };
    let (root, word) = (doc.root(), char::from(*first).to_string());
    let edits = match (&mut expected, edit % 3) {
        (Value::Object(members), 0) => {
            members.insert(word.clone(), Value::Null);
            vec![root.set(&word, "null")]
        }
        (Value::Object(members), _) => {
            let other = char::from(*second).to_string();
            members.retain(|key, _| *key != word && *key != other);
            root.remove_keys(&[&word, &other])
        }
        (Value::Array(items), 0) => {
            items.insert(0, word.as_str().into());
            vec![root.prepend(&quote(&word))]
        }
        (Value::Array(items), 1) => {
            items.push(word.as_str().into());
            vec![root.append(&quote(&word))]
        }
        (Value::Array(items), _) => {
            let mask = || (0..8).cycle().map(|bit| first >> bit & 1 == 1);
            let (mut ours, mut theirs) = (mask(), mask());
            items.retain(|_| theirs.next() == Some(false));
            root.remove(|_, _| ours.next() == Some(true))
        }
        (Value::String(string), _) => {
            let at = |count: u8| string.char_indices().nth(count.into()).map_or(string.len(), |(at, _)| at);
            let (range, with) = (at(*first.min(second))..at(*first.max(second)), char::from(*edit).to_string());
            string.replace_range(range.clone(), &with);
            root.lift(vec![Edit::new(range, with)])
        }
        _ => return,
    };
    assert_eq!(serde_json::from_str::<Value>(&doc.edited(edits)).unwrap(), expected);
});
