use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;
use serde_json::value::RawValue;

use super::*;
use crate::wire::spellings;

fn rebuilt(json: Json) -> Value {
    match json.kind() {
        Kind::Object => json.members().map(|(key, value)| (key.to_text().into_owned(), rebuilt(value))).collect(),
        Kind::Array => json.items().map(rebuilt).collect(),
        Kind::String => json.to_text().into(),
        _ => value(json.raw()),
    }
}

fn value(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

proptest! {
    #![proptest_config(spellings::seeded(512))]

    #[test]
    fn reads_what_serde_json_reads(text in spellings::json()) {
        let doc = Doc::parse(text.as_str()).unwrap();
        prop_assert_eq!(rebuilt(doc.root()), value(&text));
        prop_assert_eq!(value(&doc.root().compact()), value(&text));
        let (whole, length) = (doc.root().compact().len(), |limit| doc.root().compact_length(limit, |it| it.raw().len()));
        prop_assert!(length(usize::MAX) == whole && length(whole) == whole && length(whole - 1) >= whole);
    }

    #[test]
    fn rejects_what_serde_json_rejects(text in spellings::json(), at: Index, byte in prop::sample::select(b"\"\\u0,:[]{}e-. \n\x01".to_vec())) {
        let mut bytes = text.into_bytes();
        let at = at.index(bytes.len());
        bytes[at] = byte;
        prop_assert_eq!(Doc::from_bytes(&bytes).is_ok(), serde_json::from_slice::<&RawValue>(&bytes).is_ok());
    }

    #[test]
    fn an_edit_within_a_string_changes_that_part_only(text in spellings::string(), a: Index, b: Index, with in "[\"\\\\\n读x]{0,3}") {
        let doc = Doc::parse(text.as_str()).unwrap();
        let mut expected = doc.root().to_text().into_owned();
        let bounds: Vec<_> = (0..=expected.len()).filter(|&at| expected.is_char_boundary(at)).collect();
        let range = *a.get(&bounds).min(b.get(&bounds))..*a.get(&bounds).max(b.get(&bounds));
        let edited = doc.edited(doc.root().lift(vec![Edit::new(range.clone(), with.as_str())]));
        expected.replace_range(range, &with);
        prop_assert_eq!(value(&edited), Value::from(expected));
    }

    /// Long enough for several blocks, with each kind of escape at each place in one.
    #[test]
    fn a_long_string_reads_and_edits_as_serde_json_has_it(
        parts in prop::collection::vec(prop::sample::select(vec![r#"\""#, r"\\", r"\n", r"\/", r"\u00e9", r"\ud83d\ude00", "读", "x", "plain words", r#"\"key\":\"a\","#, r"\\\\\\\\\\\\"]), 0..200),
        at: Index,
    ) {
        let text = format!("\"{}\"", parts.concat());
        let (doc, mut expected) = (Doc::parse(text.as_str()).unwrap(), serde_json::from_str::<String>(&text).unwrap());
        prop_assert_eq!(doc.root().to_text(), expected.as_str());
        prop_assert!(doc.root().is(&expected));
        let at = expected.floor_char_boundary(at.index(expected.len() + 1));
        expected.insert(at, '|');
        prop_assert_eq!(value(&doc.edited(doc.root().lift(vec![Edit::insert(at, "|")]))), Value::from(expected));
    }

    #[test]
    fn shared_parts_join_to_the_edited_text(cuts in prop::collection::vec((0..40_000usize, 0..9_000usize, "[a-z]{0,3}"), 0..5)) {
        let text = "1234567890".repeat(5_000);
        let edits: Vec<_> = cuts.into_iter().map(|(at, length, with)| Edit::new(at..at + length, with)).collect();
        let parts = splice_shared(&text.clone().into(), edits.clone());
        let edited = splice(&text, 0..text.len(), edits.clone());
        prop_assert!(parts.concat() == edited.as_bytes());
        prop_assert!(Doc::parse(text).unwrap().into_edited(edits) == edited);
    }

    #[test]
    fn removal_leaves_the_other_items(items in prop::collection::vec((spellings::json(), any::<bool>()), 0..6)) {
        let text = format!("[ {} ]", items.iter().map(|item| item.0.as_str()).collect::<Vec<_>>().join(" , "));
        let doc = Doc::parse(text).unwrap();
        let mut unwanted = items.iter().map(|item| item.1);
        let edited = doc.edited(doc.root().remove(|_, _| unwanted.next().unwrap()));
        prop_assert_eq!(value(&edited), items.iter().filter(|item| !item.1).map(|item| value(&item.0)).collect::<Value>());
    }
}

#[test]
fn runs_of_backslashes_resolve_at_every_alignment() {
    for (padding, slashes) in (0..130).flat_map(|padding| (0..8).chain(62..68).map(move |count| (padding, count))) {
        let text = format!("\"{}{}\"{}", "x".repeat(padding), "\\".repeat(slashes), " ".repeat(padding % 3 * 40));
        assert_eq!(Doc::parse(text.as_str()).is_ok(), slashes % 2 == 0, "{text}");
    }
}

#[test]
fn a_character_at_the_end_of_a_decoded_piece_stays_whole() {
    for (padding, unit) in
        (0..70).flat_map(|padding| ["😀", r"\ud83d\ude00", r"读\n", r#"é\""#].map(|it| (padding, it)))
    {
        let text = format!(r#""\t{}{}""#, "x".repeat(padding), unit.repeat(900));
        assert_eq!(Doc::parse(text.as_str()).unwrap().root().to_text(), serde_json::from_str::<String>(&text).unwrap());
    }
}

#[test]
fn compact_keeps_spelling() {
    let doc = Doc::parse("{ \"a b\" : [ 1.10 ,\r\n 1e400, { } ], \"c\": \"\\ud800 \" }").unwrap();
    assert_eq!(doc.root().compact(), r#"{"a b":[1.10,1e400,{}],"c":"\ud800 "}"#);
    assert_eq!(doc.root().str_at(&["c"]).unwrap(), "\u{fffd} ");
}

#[test]
fn nesting_stops_at_the_limit() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(Doc::parse(nested(MAX_DEPTH)).is_ok());
    assert_eq!(Doc::parse(nested(MAX_DEPTH + 1)).err(), Some(ParseError::TooDeep(MAX_DEPTH)));
}

#[test]
fn leading_values_end_their_lines() {
    let roots = |text: &str| Tape::leading(text).roots(text).map(|root| root.raw().to_owned()).collect::<Vec<_>>();
    assert_eq!(roots("{\"a\":1}\n[2]\n\nTip: [3]"), ["{\"a\":1}", "[2]"]);
    assert!(roots("[1] is a footnote").is_empty());
    assert!(roots("[FILE] notes.txt").is_empty());
}
