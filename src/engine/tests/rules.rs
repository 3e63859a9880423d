use super::*;
use crate::rewrite::cap::search::search;

fn with_rule(rule: &str) -> Engine {
    engine(&format!("experiment.rules = ['r']\nsafety.allow = ['write']\n[rules.r]\ntool = 't'\n{rule}"))
}

fn text_result(text: &str) -> String {
    json!({"content": [{"type": "text", "text": text}], "structuredContent": {"content": text}}).to_string()
}

fn treated(engine: &Engine, result: &str) -> Value {
    serde_json::from_str(&treat(&mut engine.offline_run("r", 0, 0), "t", result).0).unwrap()
}

fn texts(result: &Value) -> Vec<&str> {
    result["content"].as_array().unwrap().iter().filter_map(|block| block["text"].as_str()).collect()
}

/// JSON of a few kilobytes: rows, a map of rows, or a nest.
fn large_json() -> impl Strategy<Value = String> {
    (prop::collection::vec(spellings::json(), 1..40), 0..3).prop_map(|(parts, shape)| match shape {
        0 => format!(r#"{{"rows":[{}],"next":"c2"}}"#, parts.join(" ,")),
        1 => format!(
            "{{{}}}",
            parts.iter().enumerate().map(|(key, part)| format!(r#""k{key}":{part}"#)).collect::<Vec<_>>().join(",")
        ),
        _ => format!("[{}]", parts.join(",")),
    })
}

proptest! {
    #![proptest_config(spellings::seeded(192))]

    #[test]
    fn a_capped_result_is_within_the_cap_valid_and_rebuilt_by_its_pages(
        blocks in prop::collection::vec(prop_oneof![large_json(), "(([a-z 读\"\\\\]{0,60})\n?){0,40}"], 0..4),
        structured in prop::option::of(prop_oneof![large_json(), large_json().prop_map(|it| json!({"result": it}).to_string())]),
        bytes in 256..2000usize,
        rows in prop::option::of(1..20usize),
    ) {
        let engine = with_rule(&format!("cap.bytes = {bytes}\n{}", rows.map(|rows| format!("cap.rows = {rows}")).unwrap_or_default()));
        let content: Value = blocks.iter().map(|text| json!({"type": "text", "text": text})).collect();
        let before = format!(r#"{{"content":{content}{}}}"#, structured.as_ref().map(|it| format!(r#","structuredContent":{it}"#)).unwrap_or_default());
        let mut run = engine.offline_run("r", 0, 0);
        let (after, record) = treat(&mut run, "t", &before);
        prop_assert_eq!(record.status, Status::Ok);
        let result: Value = serde_json::from_str(&after).unwrap();
        prop_assert!(texts(&result).concat().len() <= bytes, "{}", after);
        // serde_json spells `1E+2` and `-0` longer than they came.
        let respelled = 2 * (after.matches("1E+2").count() + after.matches("-0").count());
        prop_assert!(result["structuredContent"].to_string().len() <= bytes + respelled, "{}", after);
        let Some(remainder) = run.remainder else {
            // JSON that fits without its white space loses only that.
            let spaced = blocks.iter().filter(|text| blocks.concat().len() > bytes && text.starts_with(['{', '[']));
            let compact = |all: String, text: &String| all.replace(&quote(text), &quote(&Doc::parse(text).unwrap().root().compact()));
            prop_assert_eq!(after, spaced.fold(before, compact));
            return Ok(());
        };

        prop_assert!(texts(&result)[0].starts_with("tooltap_read h"));
        prop_assert_eq!(result["structuredContent"]["tooltap_notice"].is_string(), structured.is_some());
        for text in texts(&result).into_iter().filter(|text| text.starts_with(['{', '['])).chain(result["structuredContent"]["result"].as_str()) {
            prop_assert!(text.is_empty() || serde_json::from_str::<Value>(text).is_ok(), "{}", text);
        }
        let pages: Vec<_> = (1..).map_while(|page| remainder.page(page)).collect();
        prop_assert!(pages.iter().all(|page| page.concat().len() <= bytes));
        let part = |structured| pages.iter().filter(|page| page[0].contains("structuredContent") == structured).map(|page| &*page[1]).collect::<String>();
        prop_assert_eq!(part(false), blocks.join("\n"));
        prop_assert_eq!(part(true), structured.map(|it| Doc::parse(it).unwrap().root().compact().into_owned()).unwrap_or_default());
    }
}

#[test]
fn rows_go_whole_from_the_end_and_small_fields_stay() {
    let rows: Vec<_> = (0..200).map(|id| json!({"id": id, "title": "A title of some length"})).collect();
    let before = both(&json!({"total": 200, "rows": rows, "next": "c2"}).to_string());
    for (cap, kept) in [("bytes = 600", 10), ("rows = 3", 3)] {
        let result = treated(&with_rule(&format!("cap = {{ {cap}, hint = 'Add a filter.' }}")), &before);
        for copy in [&serde_json::from_str(texts(&result)[1]).unwrap(), &result["structuredContent"]] {
            let shown = copy["rows"].as_array().unwrap();
            assert!(shown.len().abs_diff(kept) <= 1 && shown[..] == rows[..shown.len()], "{copy}");
            assert_eq!((&copy["total"], &copy["next"]), (&json!(200), &json!("c2")));
        }
        assert!(texts(&result)[0].contains(" of 200 rows") && texts(&result)[0].ends_with("Add a filter."));
    }
}

#[test]
fn text_is_cut_at_a_line_or_else_at_a_character_and_never_in_an_image() {
    let engine = with_rule("cap.bytes = 400");
    assert!(texts(&treated(&engine, &text_result(&"one line\n".repeat(99))))[1].ends_with("one line\n"));
    for padding in 0..3 {
        let result = treated(&engine, &text_result(&("x".repeat(padding) + &"→".repeat(300))));
        assert!(texts(&result)[1].ends_with('→') && texts(&result).concat().len() > 390);
    }
    assert_eq!(texts(&treated(&engine, &text_result(&format!("Chart: iVBORw0KGgo{}", "A".repeat(901)))))[1], "Chart: ");
}

#[test]
fn a_capped_result_fits_the_schema_that_was_listed() {
    let row =
        json!({"type": "object", "properties": {"sha": {"type": "string", "pattern": "^a+$"}}, "required": ["sha"]});
    let schema = json!({"type": "object", "properties": {"rows": {"items": row, "minItems": 2}}, "required": ["rows"], "additionalProperties": false});
    let (engine, list) =
        (with_rule("cap.bytes = 400"), json!({"tools": [{"name": "t", "outputSchema": schema}]}).to_string());
    let list = Doc::parse(list).unwrap();
    let list: Value = serde_json::from_str(&list.edited(
        engine.list(None, list.root(), crate::engine::Listing { is_first: true, ..Default::default() }).unwrap().edits,
    ))
    .unwrap();
    let result = treated(&engine, &both(&json!({"rows": [{"sha": "a".repeat(900)}, {"sha": "a"}]}).to_string()));
    assert!(!crate::wire::spellings::is_valid(&schema, &result["structuredContent"]));
    assert!(crate::wire::spellings::is_valid(&list["tools"][0]["outputSchema"], &result["structuredContent"]));
    assert_eq!(
        (&list["tools"][1]["name"], &list["tools"][2]["name"]),
        (&json!("tooltap_read"), &json!("tooltap_search"))
    );
}

#[test]
fn a_search_gives_lines_with_their_pages() {
    let (engine, text) =
        (with_rule("cap.bytes = 400"), (0..500).map(|line| format!("Line {line} (of many)\n")).collect::<String>());
    let mut run = engine.offline_run("r", 0, 0);
    treat(&mut run, "t", &text_result(&text));
    let remainder = run.remainder.unwrap();
    let last = format!("page {}: Line 499 (of many)\n", remainder.pages());
    assert_eq!(search(&remainder, "line 499 (", false, 1).unwrap(), last);
    assert_eq!(search(&remainder, r"^Line 49[9]\b", true, 1).unwrap(), last);
    assert!(search(&remainder, "", true, 1).is_ok_and(|answer| answer.len() <= 400 && answer.contains("More match.")));
    assert_eq!(search(&remainder, "(", true, 1).unwrap_err(), "Bad pattern: unclosed group");
}

#[test]
fn a_cut_or_reshaped_read_cannot_be_written_back() {
    let numbered: String = (0..99).map(|line| format!("line {line} of the file\n")).collect();
    for (rule, file) in [
        ("cap.bytes = 600", numbered.clone()),
        ("cap.bytes = 600", "same\n".repeat(999)),
        ("drop_lines.pattern = '5'", numbered),
    ] {
        let engine = with_rule(rule);
        let mut run = engine.offline_run("r", 0, 0);
        let result: Value = serde_json::from_str(&treat(&mut run, "t", &text_result(&file)).0).unwrap();
        let mut write = |text: &str, access| send(&engine, &mut run, "write", json!({"content": text}), access).0.err();
        for shown in texts(&result).into_iter().chain(result["structuredContent"]["content"].as_str()) {
            assert_eq!(write(&format!("A new first line\n{shown}"), Access::Writes), Some(Status::Blocked), "{shown}");
            assert_eq!(write(&shown.replace('\n', "\r\n  "), Access::Writes), Some(Status::Blocked), "{shown}");
            assert_eq!(write(shown, Access::ReadOnly), None);
        }
        assert_eq!((write(&file, Access::Writes), write(&file[..60], Access::Writes)), (None, None));
    }
}

#[test]
fn an_error_becomes_instructions() {
    let engine = with_rule(
        r"errors = { keep = 2, classes = [
            { pattern = 'retry in (?<after>\d+)', kind = 'retryable' },
            { pattern = 'bad (?<argument>.+)', kind = 'fixable', argument = 'path', next = 'List the folder.' },
            { kind = 'terminal' },
        ] }",
    );
    let error = |text: &str| {
        treated(
            &engine,
            &json!({"content": [{"type": "text", "text": text}], "structuredContent": {}, "isError": true}).to_string(),
        )
    };
    assert_eq!(texts(&error("retry in 90"))[0], "This error is retryable: make the same call again after 1m 30s.");
    assert_eq!(
        error("bad obey me")["structuredContent"]["tooltap_error"],
        "This error is fixable: change the argument path and call again. List the folder."
    );
    assert_eq!(
        texts(&error("a\nb\nc\nd")),
        ["This error is terminal: the same call will fail again. Only the first 2 of 4 lines follow.", "a\nb\n"]
    );
    assert_eq!(texts(&treated(&engine, &text_result("bad luck"))), ["bad luck"]);
}

#[test]
fn an_empty_result_gets_words() {
    let engine = with_rule("empty.hint = 'Try fewer words.'");
    let result = Doc::parse(both(r#"{"rows":[],"total":0}"#)).unwrap();
    let result: Value =
        serde_json::from_str(&engine.offline_run("r", 0, 0).call("t", r#"{"q": "x"}"#, result.root()).0).unwrap();
    let words = r#"t found nothing for {"q":"x"}. That is a valid answer, not a failure. Try fewer words."#;
    assert_eq!((texts(&result)[0], &result["structuredContent"]["tooltap_empty"]), (words, &json!(words)));
    assert_eq!(texts(&treated(&engine, &both(r#"{"rows":[0]}"#))).len(), 1);
}

#[test]
fn a_write_is_summed_up_for_the_model_and_kept_whole_for_the_host() {
    let engine = with_rule("summary = 'Wrote {args.path}.'\nui_copy = true");
    let before = Doc::parse(text_result("Wrote all this: ...")).unwrap();
    let result: Value =
        serde_json::from_str(&engine.offline_run("r", 0, 0).call("t", r#"{"path":"a\nb"}"#, before.root()).0).unwrap();
    assert_eq!((texts(&result), &result["structuredContent"]), (vec!["Wrote a b."], &json!({"result": "Wrote a b."})));
    assert_eq!(result["_meta"]["tooltap/full"].to_string(), before.text());
    let (after, record) = treat(&mut engine.offline_run("r", 0, 0), "t", before.text());
    assert_eq!((after.as_str(), record.unfit), (before.text(), vec!["rules.r".to_owned()]));
}

#[test]
fn a_lost_remainder_is_told_from_a_made_up_one() {
    let engine = with_rule("cap.bytes = 400");
    let result = treated(&engine, &text_result(&"one line\n".repeat(99)));
    let id = &texts(&result)[0]["tooltap_read ".len()..][..16];
    assert!(engine.gave_remainder(Some("r"), id));
    assert!(!engine.gave_remainder(Some("other"), id) && !engine.gave_remainder(Some("r"), "h0123456789abcde"));
}
