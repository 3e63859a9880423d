//! How a run is named, and which arm it gets.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::*;

const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

fn named(lab: &Lab) -> Vec<String> {
    lab.table("run", "run named_by")
}

/// Makes a call, and says whether its result came guided; if not, it came untouched.
#[track_caller]
fn is_guided(serve: &Serve, headers: Headers) -> bool {
    let got = serve.exchange("/mcp", headers, &call(1), &answer(1));
    assert!(got == answer(1) || got == guided(&answer(1)), "{got}");
    got != answer(1)
}

fn arms(lab: &Lab) -> BTreeMap<String, String> {
    lab.records("run").iter().map(|run| (row(run, "run"), row(run, "arm"))).collect()
}

fn guided_runs(serve: &Serve) -> Vec<bool> {
    (0..24).map(|run| is_guided(serve, &[("tooltap-run", &format!("r{run}"))])).collect()
}

#[test]
fn the_path_or_a_header_names_a_run_and_without_a_policy_its_arm_is_default() {
    let lab = Lab::plain();
    let serve = Serve::start(&lab, "");
    serve.exchange("/_tooltap/run/a%2F%E8%AF%BB/mcp", &[("tooltap-task", "find")], &call(1), &answer(1));
    serve.exchange("/mcp", &[("Tooltap-Run", "b")], &call(1), &answer(1));
    assert_eq!(
        lab.table("run", "run named_by task arm attack"),
        ["a/读 path find default none", "b header - default none"]
    );
    for (path, headers) in
        [("/_tooltap/run//mcp", &[][..]), ("/_tooltap/run/%FF/mcp", &[]), (R1, &[("tooltap-run", "b")])]
    {
        assert_eq!(serve.client.post(path, headers, &call(1)).response().status, 400, "{path}");
    }
    serve.stop();
}

#[test]
fn the_first_source_that_is_present_names_the_run() {
    let lab = Lab::treated("[runs]\nfrom = ['header:X-Chat', 'meta:threadId', 'baggage:run', 'traceparent']");
    let serve = Serve::start(&lab, "");
    let parent = format!("00-{TRACE_ID}-00f067aa0ba902b7-01");
    let other_parent = parent.replace("4bf9", "0000");
    for (headers, meta) in [
        (&[("tooltap-run", "given"), ("x-chat", "no")][..], json!({})),
        (&[("x-chat", "chat")], json!({"threadId": "no"})),
        (&[("baggage", "run=no")], json!({"threadId": "thread"})),
        (&[("baggage", "a=1, run=bag%201;p=2"), ("traceparent", &parent)], json!({})),
        (&[], json!({"baggage": "run=bag2"})),
        (&[("traceparent", &parent)], json!({})),
        (&[], json!({"traceparent": other_parent})),
    ] {
        let got = serve.exchange("/mcp", headers, &call_with(1, &format!(r#""_meta":{meta}"#)), &answer(1));
        assert_eq!(got, guided(&answer(1)));
    }
    let traces = [TRACE_ID.into(), TRACE_ID.replace("4bf9", "0000")].map(|id| id + " traceparent");
    let others =
        ["given header", "chat header:x-chat", "thread meta:threadId", "bag 1 baggage:run", "bag2 baggage:run"];
    assert_eq!(named(&lab), [&others.map(String::from)[..], &traces].concat());
}

#[test]
fn a_session_a_credential_or_a_long_key_names_a_run_by_its_digest() {
    let lab = Lab::treated("[runs]\nfrom = ['session', 'header:Authorization', 'header:X-Chat']");
    let (serve, long) = (Serve::start(&lab, ""), "hush".repeat(70));
    for header in [("mcp-session-id", "hush-1"), ("authorization", "Bearer hush-2"), ("x-chat", &long)] {
        assert!(is_guided(&serve, &[header]) && is_guided(&serve, &[header]));
    }
    assert_eq!(lab.table("call", "seq"), ["1", "2"].repeat(3));
    assert!(!lab.trace().contains("hush"));
}

#[test]
fn a_stdio_run_is_named_by_its_flag_its_environment_or_its_process() {
    let lab = Lab::treated("[runs]\nfrom = ['env:CHAT_ID']");
    for (flags, chat) in [("--run given --task find", "no"), ("", "chat"), ("", ""), ("", "")] {
        let mut command = lab.proxy("stdio", flags);
        let client = Process::start(command.env("CHAT_ID", chat).args(["--", env!("CARGO_BIN_EXE_tooltap"), "probe"]));
        assert_has(&client.ask(&initialize()), "tooltap-probe");
    }
    let mut sources = lab.table("run", "named_by task client");
    sources.sort();
    assert_eq!(sources, ["env:CHAT_ID - host 1.2", "flag find host 1.2", "process - host 1.2", "process - host 1.2"]);
    let runs = arms(&lab);
    assert!(runs.len() == 4 && runs.contains_key("given") && runs.contains_key("chat"), "{runs:?}");
}

#[test]
fn a_handshake_opens_no_run_when_only_calls_carry_the_key() {
    let lab = Lab::treated("[runs]\nfrom = ['meta:threadId']");
    let stdio = Stdio::start(&lab, "");
    stdio.up(&initialize());
    stdio.down(&reply(0, "{}"));
    stdio.up(&call_with(1, r#""_meta":{"threadId":"thread"}"#));
    assert_eq!(lab.table("run", "run client"), ["thread host 1.2"]);
}

#[test]
fn a_call_in_no_run_gets_the_experiments_rules_and_nothing_else() {
    let lab = Lab::treated("rules = ['footer']");
    let got = Serve::start(&lab, "").exchange("/mcp", &[SESSION], &call(1), &answer(1));
    assert_eq!(got, answer(1).replace(r"\n\nTip: buy", ""));
    assert_eq!(lab.table("call", "run unassigned"), ["- true"]);
    assert_eq!(named(&lab), [""; 0]);
}

#[test]
fn overlapping_clients_with_one_id_each_get_their_own_answer_and_arm() {
    for lab in [Lab::plain(), Lab::treated("[arms.bare]")] {
        let serve = Serve::start(&lab, "");
        let runs = ["a", "b", "c", "d", "e", "f", "g", "h"];
        let open = runs.map(|run| (run, serve.post("/mcp", &[("tooltap-run", run)], &call(1))));
        let arms = arms(&lab);
        for (run, (sent, received)) in open.into_iter().rev() {
            let own = answer(1).replace("c2", run);
            received.json(&own);
            assert_eq!(sent.text(), if arms[run] == "guided" { guided(&own) } else { own });
        }
        assert_eq!(arms.values().collect::<BTreeSet<_>>().len(), if lab.has_policy() { 2 } else { 1 });
        assert!(lab.table("call", "run").iter().eq(runs.iter().rev()));
    }
}

#[test]
fn every_process_gives_a_run_the_same_arm_until_the_salt_changes() {
    let [first, second, salted] = ["", "# another file\n", "salt = 'new'\n"]
        .map(|more| guided_runs(&Serve::start(&Lab::treated(&format!("{more}[arms.bare]")), "")));
    assert!(first.contains(&true) && first.contains(&false));
    assert_eq!(first, second);
    assert_ne!(first, salted);
    for wanted in [true, false] {
        let lab = Lab::treated("[arms.bare]");
        let stdio = Stdio::start(&lab, &format!("--run r{}", first.iter().position(|it| *it == wanted).unwrap()));
        stdio.up(&call(1));
        assert_eq!(stdio.down(&answer(1)).contains(GUIDANCE), wanted);
    }
}

#[test]
fn an_arm_of_weight_zero_takes_runs_only_when_pinned_and_still_records_triggers() {
    let lab = Lab::treated("[arms.bare]\nweight = 0");
    assert!(!guided_runs(&Serve::start(&lab, "")).contains(&false));
    let lab = Lab::treated("[arms.bare]\nweight = 0");
    assert!(!is_guided(&Serve::start(&lab, "--arm bare"), &[("tooltap-run", "r1")]));
    assert_eq!(lab.table("run", "arm assigned"), ["bare pinned"]);
    assert_eq!(lab.table("call", "triggered applied"), [r#"["rules.footer","guidance.more"] -"#]);
}

#[test]
fn a_second_key_keeps_one_person_in_one_arm_and_out_of_the_trace() {
    let lab = Lab::treated("[arms.bare]\n[runs]\nassign_by = 'header:X-User'");
    let serve = Serve::start(&lab, "");
    let arm_of = |user| {
        let person = format!("person-{user}");
        let in_run = |run| is_guided(&serve, &[("tooltap-run", &format!("{user}-{run}")), ("x-user", &person)]);
        let seen: BTreeSet<_> = (0..4).map(in_run).collect();
        assert_eq!(seen.len(), 1);
        seen
    };
    assert_eq!((0..8).flat_map(arm_of).collect::<BTreeSet<_>>().len(), 2);
    assert_eq!(lab.table("run", "unit").into_iter().collect::<BTreeSet<_>>().len(), 8);
    assert!(!lab.trace().contains("person"));
}

#[test]
fn an_idle_gap_begins_a_new_run_only_if_the_policy_says_so() {
    let labs = [false, true].map(|it| Lab::treated(&format!("[arms.bare]\n[runs]\nidle = '1s'\nsplit_on_idle = {it}")));
    let proxies = labs.each_ref().map(|lab| Serve::start(lab, ""));
    let before = proxies.each_ref().map(guided_runs);
    // The gap is the input here, and a longer one changes nothing.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert_eq!(proxies.each_ref().map(guided_runs), before);
    assert_eq!(labs.each_ref().map(|lab| arms(lab).len()), [24, 48]);
    assert!(arms(&labs[1]).keys().all(|run| run.contains('@')));
}

#[test]
fn a_holdout_is_recorded_and_not_touched_at_all() {
    let lab = Lab::treated("share = 0.5\nrules = ['footer']");
    let serve = Serve::start(&lab, "");
    let page = reply(1, r#"{"tools":[{"name":"search","outputSchema":{"additionalProperties":false}}]}"#);
    let (taking_part, arms) = (guided_runs(&serve), arms(&lab));
    assert!(taking_part.contains(&true) && taking_part.contains(&false));
    for (number, takes_part) in taking_part.into_iter().enumerate() {
        let run = format!("r{number}");
        assert_eq!(arms[&run], if takes_part { "guided" } else { "holdout" });
        let listed = serve.exchange("/mcp", &[("tooltap-run", &run)], &request(1, "tools/list", ""), &page);
        assert_eq!(listed != page, takes_part);
    }
    lab.assert_recorded(&["ok"; 24]);
}
