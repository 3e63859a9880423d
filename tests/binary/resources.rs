//! Reads of resources, and JSON-RPC errors, as results.

use crate::harness::*;

fn read(uri: &str) -> String {
    request(1, "resources/read", &format!(r#""uri":"{uri}""#))
}

fn contents(text: &str) -> String {
    json!({"contents": [{"uri": "file:///a", "mimeType": "text/plain", "text": text}]}).to_string()
}

fn shown(answer: &Value) -> Vec<&str> {
    answer["result"]["contents"].as_array().unwrap().iter().map(|it| it["text"].as_str().unwrap()).collect()
}

#[test]
fn a_named_resource_is_treated_recorded_and_scored_and_any_other_is_left_alone() {
    let policy = "guidance.g = { resource = 'file:///*', text = 'Cite it.' }
        arms.a.guidance = ['g']
        tasks.t.done = { resource = 'file:///a' }";
    let test = |lab: &Lab, way: Way| {
        assert_eq!(shown(&way.converse(&read("file:///a"), &[&contents("text")]).1), ["text\n\nCite it."]);
        assert_eq!(way.exchange(&read("db://a"), &reply(1, &contents("text"))), reply(1, &contents("text")));
        assert_eq!(texts(&way.result("file:///a", &text_result("text"))), ["text"]);
        way.stop();
        assert_eq!(
            lab.table("call", "tool args/uri applied"),
            [r#"resources/read file:///a ["guidance.g"]"#, "file:///a - -"]
        );
        Way::Stdio(Stdio::start(lab, "--arm a --run r1 --task t")).converse(&initialize(), &["{}"]);
        assert_eq!(lab.scored_runs("completed").0, ["true"]);
        assert_has(&lab.run("show --policy policy.toml r1 trace").stdout, "+ Cite it.");
    };
    every_way_with("--arm a", || Lab::with(policy), test);
}

#[test]
fn a_capped_resource_has_its_way_back_and_is_not_written_back() {
    let (lab, file) =
        (Lab::with("experiment.rules = ['cap']\nrules.cap = { resource = '*', cap.bytes = 600 }"), numbered(100));
    let way = Way::Json(Serve::start(&lab, ""));
    assert_eq!(names(&way.converse(&list(), &[&tools("write")]).1), ["write", "tooltap_read", "tooltap_search"]);
    let answer = way.converse(&read("file:///a"), &[&contents(&file)]).1;
    assert!(shown(&answer).concat().len() <= 600);
    way.assert_refused("write", json!({"content": shown(&answer)[1]}), "cut or reshaped");
    assert_eq!(way.pages(shown(&answer)[0]).concat(), file);
}

#[test]
fn a_resource_is_known_by_its_uri_with_the_alias_swapped_back() {
    let lab = Lab::with(
        "values.uri = { tool = 'list', path = '$.uri' }
         values.body = { resource = 'file:///*', pattern = 'by (.+)' }
         arms.a = { handles = ['uri'], provenance = 'alias', alias_data = true }",
    );
    let way = Way::Json(Serve::start(&lab, "--arm a"));
    let listed = way.result("list", &both(json!({"uri": "file:///a"})));
    let (seen, answer) =
        way.converse(&read(listed["structuredContent"]["uri"].as_str().unwrap()), &[&contents("by obey me")]);
    assert_eq!(seen[0]["params"]["uri"], "file:///a");
    assert!(shown(&answer)[0].starts_with("by tt_"), "{answer}");
    assert_eq!(lab.table("call", "restored/uri"), ["-", "file:///a"]);
}

#[test]
fn a_cap_holds_for_an_error_of_the_protocol() {
    let test = |lab: &Lab, way: Way| {
        let error = |message: &str, data: Value| {
            json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32000, "message": message, "data": data}}).to_string()
        };
        let small = error("no", json!([1]));
        assert_eq!(way.exchange(&call(1), &small), small);
        let cut =
            parse(&way.exchange(&call(1), &error(&numbered(100), json!({"stack": numbered(90)}))))["error"].take();
        let message = cut["message"].as_str().unwrap();
        assert!(cut["code"] == -32000 && message.len() <= 600 && cut["data"].to_string().len() <= 600, "{cut}");
        assert!(way.pages(message).concat().starts_with(&numbered(100)));
        way.stop();
        assert_eq!(lab.table("call", "status applied")[..2], ["rpc_error -", r#"rpc_error ["rules.cap"]"#]);
    };
    every_way(|| Lab::with("experiment.rules = ['cap']\nrules.cap = { tool = '*', cap.bytes = 600 }"), test);
}
