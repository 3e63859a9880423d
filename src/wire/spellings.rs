//! Seeded generators of JSON in every legal spelling, for property tests.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0x7001_7a90), failure_persistence: None, ..Config::default() }
}

/// A JSON string, long enough at times to span several blocks of the scanner.
pub fn string() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        4 => "[a-c ]{1,9}",
        4 => prop::sample::select(vec![r#"\""#, r"\\", r"\\\\", r"\/", r"\n", r"\t", r"\b", r"\f", r"\r"]).prop_map(String::from),
        1 => prop::sample::select(vec!["é", "读", "🙂", r"\u00e9", r"\u0061", r"\ud83d\ude42", r"\u0000", "{", "]", ","]).prop_map(String::from),
    ];
    prop_oneof![3 => prop::collection::vec(piece.clone(), 0..4), 1 => prop::collection::vec(piece, 0..70)]
        .prop_map(|pieces| format!("\"{}\"", pieces.concat()))
}

/// Any JSON value. Keys come from a small set, so that paths find them, and do not repeat within an object.
pub fn json() -> impl Strategy<Value = String> {
    let scalars = vec!["null", "true", "false", "0", "-0", "1.10", "1E+2", "-3e-7", "9223372036854775807"];
    let leaf = prop_oneof![string(), prop::sample::select(scalars).prop_map(String::from)];
    leaf.prop_recursive(4, 24, 4, |inner| {
        let spaced = ("[ \t]{0,2}|[ ]{26,33}", inner, "[ \t]?|[ ]{0,33}")
            .prop_map(|(before, value, after)| before + &value + &after);
        let key = prop::sample::select(vec![r#""a""#, r#""\u0062""#, r#" "c" "#, r#""d e""#]);
        prop_oneof![
            prop::collection::vec(spaced.clone(), 0..4).prop_map(|items| format!("[{}]", items.join(","))),
            prop::collection::btree_map(key, spaced, 0..4).prop_map(|members| {
                let members: Vec<_> = members.iter().map(|(key, value)| format!("{key}:{value}")).collect();
                format!("{{{}}}", members.join(","))
            }),
        ]
    })
}

/// By a real validator of JSON Schema.
pub fn is_valid(schema: &serde_json::Value, value: &serde_json::Value) -> bool {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:schema", schema.clone()).unwrap();
    let compiled = compiler.compile("urn:schema", &mut schemas).unwrap();
    schemas.validate(value, compiled).is_ok()
}
