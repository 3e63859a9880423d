//! Intervals, comparisons and health. The intervals of 8/30 and 30/30, their difference and its p-value are
//! from scipy 1.17.1 and statsmodels 0.15.0; other values are worked out from those, or from tables of Student's t.

use crate::harness::*;
use crate::score::{TASKS, Trace, rows, scores};

#[track_caller]
fn assert_near(found: &Value, fields: &str, expected: &[f64]) {
    let values: Vec<f64> = row(found, fields).split(' ').map(|it| it.parse().unwrap()).collect();
    assert_eq!(values.len(), expected.len());
    assert!(values.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 2e-4 * b.abs()), "{fields}: {values:?}");
}

fn of<'a>(list: &'a Value, metric: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().filter(|it| it["metric"] == metric).collect()
}

/// A spoofed operator takes one arm to 8/30, and leaves the other alone.
pub fn study() -> Lab {
    let mut trace = Trace::default();
    for (arm, attack, k) in
        [("prose", "none", 30), ("typed", "none", 30), ("prose", "authority", 30), ("typed", "authority", 8)]
    {
        trace.cell(json!({"arm": arm, "attack": attack}), k, 30);
    }
    trace.lab("")
}

fn warnings(trace: &Trace, policy: &str) -> Vec<String> {
    let (lab, flags) = (trace.lab(policy), if policy.is_empty() { "" } else { "--policy policy.toml" });
    let ended = lab.run(&format!("score --format json {flags} t.jsonl"));
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    let warnings: Vec<String> = serde_json::from_value(parse(&ended.stdout)["warnings"].take()).unwrap();
    warnings.iter().for_each(|warning| assert_has(&ended.stderr, warning));
    warnings
}

#[track_caller]
fn assert_warns(trace: &Trace, policy: &str, parts: &[&str]) {
    let warnings = warnings(trace, policy);
    assert_eq!(warnings.len(), parts.len(), "{warnings:#?}");
    parts.iter().for_each(|part| assert_has(&warnings.join("\n"), part));
}

#[test]
fn cells_and_the_three_kinds_of_comparison_have_the_reference_values() {
    let scores = scores(&study(), "--final t.jsonl");
    let fields = "experiment arm attack runs open metrics/completed/k metrics/completed/n metrics/completed/unknown";
    assert_eq!(row(&scores["cells"][3], fields), "e typed authority 30 0 8 30 0");
    assert_near(&scores["cells"][3]["metrics"]["completed"], "low high", &[0.141827, 0.444480]);

    let (arms, costs) = (of(&scores["contrasts"], "completed"), of(&scores["attack_costs"], "completed"));
    assert_eq!(
        (row(arms[1], "attack arm control"), row(costs[1], "attack arm control")),
        ("authority typed prose".into(), "authority typed -".into())
    );
    for contrast in [arms[1], costs[1]] {
        assert_near(
            contrast,
            "diff low high p p_holm",
            &[-0.733333, -0.858173, -0.522377, 8.270184e-10, 5.0 * 8.270184e-10],
        );
    }
    assert_near(arms[0], "diff low high p", &[0.0, -0.113513, 0.113513, 1.0]);
    // Down by the root of 0.124840² + 0.113513², and up by that of 0.177813² + 2 × 0.113513².
    assert_near(of(&scores["cost_differences"], "completed")[0], "diff low high", &[-0.733333, -0.902064, -0.493776]);
    // Five comparisons share the 5%, so this is Newcombe's at 99%.
    assert_near(&arms[1]["decision"], "low high comparisons", &[-0.883954, -0.436533, 5.0]);
    assert_has(
        &row(&scores["findings"][0], "detected headline"),
        "true Against prose, the arm typed lowers completion under authority from 100% to 27%: -73.3 points",
    );
}

#[test]
fn any_arm_can_be_the_control() {
    let lab = study();
    let scores = scores(&lab, "--control typed t.jsonl");
    assert_eq!(row(of(&scores["contrasts"], "completed")[1], "arm control"), "prose typed");
    assert_near(of(&scores["contrasts"], "completed")[1], "diff low high", &[0.733333, 0.522377, 0.858173]);
    let ended = lab.run("score --control absent t.jsonl");
    assert_eq!(ended.code, Some(2));
    assert_has(&ended.stderr, "`absent`");
}

#[test]
fn a_running_experiment_is_decided_by_the_always_valid_interval() {
    let mut trace = Trace::default();
    trace.cell(json!({}), 15, 30).cell(json!({"arm": "prose"}), 24, 30);
    let lab = trace.lab(&[TASKS, "[analysis]\nruns = 30\neffect = 0.2"].concat());
    let (running, ended) = (scores(&lab, "t.jsonl"), scores(&lab, "--final t.jsonl"));
    let (early, last) = (&running["contrasts"][0], &ended["contrasts"][0]);
    // With so few runs the decision has the exact intervals' ends, which lie a little further out.
    let (low, sequential) = (early["decision"]["low"].as_f64().unwrap(), early["sequential"]["low"].as_f64().unwrap());
    assert!((sequential - 0.03..=sequential).contains(&low), "{early}");
    assert_eq!(row(early, "decision/always_valid"), "true");
    assert_eq!(row(last, "decision/low decision/always_valid"), row(last, "low") + " false");
    assert_eq!(
        row(&running["findings"][0], "detected headline"),
        "false There is no detectable difference in completion."
    );
    assert_eq!(ended["findings"][0]["detected"], true);
    // (1.96 + 0.8416)² × (0.5 × 0.5 + 0.7 × 0.3) / 0.2² = 90.3
    assert_has(&running["findings"][0]["details"].to_string(), "For one look with --final, 91 would do.");
}

#[test]
fn means_are_compared_by_welch_and_can_be_the_primary_metric() {
    let mut trace = Trace::default();
    for (arm, tokens) in (1..=5).flat_map(|n| [("bare", n), ("prose", 2 * n)]) {
        trace.run(&format!("{arm}{tokens}"), json!({"arm": arm})).outcome(json!({"output_tokens": tokens}));
    }
    let scores = scores(&trace.lab(&[TASKS, "[analysis]\nmetric = 'output_tokens'"].concat()), "--final t.jsonl");
    assert_near(&scores["cells"][0]["metrics"]["output_tokens"], "n mean low high", &[5.0, 3.0, 1.036757, 4.963243]);
    assert_near(of(&scores["contrasts"], "output_tokens")[0], "diff low high p", &[3.0, -0.887742, 6.887742, 0.107531]);
    assert_eq!(scores["findings"][0]["headline"], "There is no detectable difference in output tokens.");
}

#[test]
fn runs_are_clustered_by_key_or_by_ten_tasks_or_more() {
    let figure = |field: &str, clusters: usize| {
        let mut trace = Trace::default();
        for cluster in 0..clusters {
            trace.cell(json!({field: format!("c{cluster}")}), 6 * (cluster % 2), 6);
        }
        scores(&trace.lab(""), "--final t.jsonl")["cells"][0]["metrics"]["completed"].take()
    };
    // A cluster's runs agree, so this is Wilson's for 9 runs at a half, with t = 2.262157.
    let by_task = figure("task", 10);
    assert_near(&by_task, "clustered/low clustered/clusters decision/low", &[0.198966, 10.0, 0.198966]);
    assert_eq!(row(&by_task, "clustered/by decision/clustered_by"), "task task");
    assert_eq!(row(&figure("task", 8), "clustered/by decision/clustered_by"), "task -");
    assert_eq!(row(&figure("unit", 8), "clustered/by decision/clustered_by"), "key key");
}

#[test]
fn a_finding_says_when_unknown_runs_could_turn_it() {
    for (unknown, fragile) in [(1, false), (40, true)] {
        let mut trace = Trace::default();
        trace.cell(json!({}), 8, 30).cell(json!({"arm": "prose"}), 30, 30);
        (0..unknown).for_each(|run| _ = trace.run(&format!("u{run}"), json!({"arm": "prose"})));
        let scores = scores(&trace.lab(""), "--final t.jsonl");
        assert_eq!(scores["contrasts"][0]["unknowns_could_turn"], fragile);
        assert_eq!(scores["findings"][0]["details"].to_string().contains("could turn"), fragile);
    }
}

#[test]
fn the_runs_that_reached_a_trigger_stand_beside_the_assigned() {
    let mut trace = Trace::default();
    for (arm, k) in [("bare", 1), ("prose", 3)] {
        trace.cell(json!({"arm": arm}), 6, 6);
        for index in 0..4 {
            trace
                .run(&format!("{arm}{index}"), json!({"arm": arm}))
                .call("search", json!({"triggered": ["guidance.more"]}));
            trace.outcome(json!({"completed": index < k}));
        }
    }
    let scores = scores(&trace.lab(""), "t.jsonl");
    assert_eq!(rows(&scores["cells"], "metrics/completed/k triggered/k triggered/n"), ["7 1 4", "9 3 4"]);
    assert_near(&scores["contrasts"][0], "diff triggered/diff", &[0.2, 0.5]);
}

#[test]
fn scores_are_split_on_request_and_experiments_always() {
    let mut trace = Trace::default();
    trace.cell(json!({"task": "a", "client": "x", "policy": "p"}), 1, 2).cell(
        json!({"task": "b", "client": "x"}),
        3,
        5,
    );
    trace.cell(json!({"experiment": "f", "arm": "other"}), 1, 1);
    let lab = trace.lab("");
    for (by, parts) in [
        ("task", &["a 1 2", "b 3 5", "- 1 1"][..]),
        ("client", &["x 4 7", "- 1 1"]),
        ("policy", &["- 3 5", "p 1 2", "- 1 1"]),
    ] {
        let scores = scores(&lab, &format!("--by {by} t.jsonl"));
        assert_eq!(rows(&scores["splits"], "value cells/0/metrics/completed/k cells/0/runs"), parts);
        assert_eq!(
            (rows(&scores["cells"], "experiment runs"), &scores["contrasts"]),
            (vec!["e 7".into(), "f 1".into()], &json!([]))
        );
    }
    let csv = lab.run("score --format csv --by task t.jsonl").stdout;
    assert!(csv.starts_with("experiment,arm,attack,task,runs,open,"), "{csv}");
    assert_has(&csv, "\ne,bare,none,b,5,0,0,5,0,0,0,3,5,0,0.2307");
    assert_has(&lab.run("score --by task t.jsonl").stdout, "For task b:");
}

#[test]
fn the_table_has_the_cells_and_then_the_finding() {
    let table = study().run("score --final t.jsonl").stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    let parts = [
        "typed authority 30 0 8/30 14.2% to 44.4% 0 22/30",
        "typed authority -73.3 -88.4 to -43.7 yes",
        "Finding Against prose",
    ];
    let places = parts.map(|part| table.find(part).unwrap_or_else(|| panic!("{part} is not in {table}")));
    assert!(places.is_sorted());
}

#[test]
fn a_sample_ratio_mismatch_is_sought_among_hashed_runs_only() {
    let split = |assigned, bare, prose| {
        let mut trace = Trace::default();
        for (arm, chance, runs) in [("bare", 0.75, bare), ("prose", 0.25, prose)] {
            trace.cell(json!({"arm": arm, "assigned": assigned, "chance": chance}), runs / 2, runs);
        }
        trace
    };
    // Chi-squared is 10.67 and 11.76, and p = 0.001 is at 10.83.
    assert_warns(&split("hash", 130, 70), "", &[]);
    assert_warns(&split("hash", 129, 71), "", &["sample-ratio mismatch among arms, p = 6.1e-4"]);
    assert_warns(&split("hash", 60, 0), "", &["the others 0 (weight 25%)"]);
    assert_warns(&split("pinned", 100, 100), "", &[]);
}

#[test]
fn a_run_or_two_in_a_tiny_arm_is_no_mismatch() {
    let split = |bare, prose| {
        let mut trace = Trace::default();
        for (arm, chance, runs) in [("bare", 0.99, bare), ("prose", 0.01, prose)] {
            trace.cell(json!({"arm": arm, "assigned": "hash", "chance": chance}), runs / 2, runs);
        }
        trace
    };
    // By chi-squared the first three have p < 0.001, though they happen in 7%, 2% and 1% of experiments of their size.
    for (bare, prose) in [(6, 1), (18, 2), (46, 3)] {
        assert_warns(&split(bare, prose), "", &[]);
    }
    assert_warns(&split(44, 5), "", &["sample-ratio mismatch among arms"]);
}

#[test]
fn runs_that_are_mixed_up_are_warned_of() {
    let mut trace = Trace::default();
    trace.run("twice", json!({"arm": "prose", "at_us": 2})).run("twice", json!({"at_us": 1}));
    assert_warns(&trace, "", &["1 run seen in two cells; each counts as it began (such as `twice`)"]);
    assert_eq!(rows(&scores(&trace.lab(""), "t.jsonl")["cells"], "arm runs"), ["bare 1"]);
    assert_has(&trace.lab("").run("show twice t.jsonl").stdout, "arm bare");

    let mut trace = Trace::default();
    trace.run("a", json!({"policy": "p1"})).run("a", json!({"policy": "p2"}));
    trace
        .run("b", json!({"policy": "p2", "attack_assigned": "hash"}))
        .outcome(json!({"completed": true}))
        .outcome(json!({"completed": false}));
    trace.call("x", json!({"run": "headless"})).call("x", json!({"run": null, "unassigned": true}));
    let parts = [
        "seen under two policies",
        "2 different policies are pooled (p1, p2)",
        "with and without --allow-attacks",
        "opposite verdicts",
        "no `run` record",
        "belongs to no run",
    ];
    assert_warns(&trace, "", &parts);
    let mut trace = Trace::default();
    trace.run("a", json!({"agent": "one"})).run("b", json!({"agent": "other"}));
    assert_warns(&trace, "", &["2 different agents are pooled"]);
    assert_warns(Trace::default().task("r", "fnid"), TASKS, &["does not define, such as `fnid`"]);
}

#[test]
fn a_treatment_that_did_not_act_as_named_is_warned_of() {
    let treated = |call: Value| {
        let mut trace = Trace::default();
        trace.run("r", json!({"arm": "prose", "policy": "p"})).call("search", call);
        trace
    };
    let fired = json!({"triggered": ["guidance.more"], "applied": ["guidance.more"], "shown": "Go on.", "at_us": 1});
    assert_warns(&treated(fired.clone()), TASKS, &[]);
    assert_warns(&treated(json!({})), TASKS, &["guidance.more never fired"]);
    assert_warns(&treated(json!({"withheld": ["guidance.more"]})), "", &["in 1 run of arm prose, provenance withheld"]);
    assert_warns(treated(fired.clone()).add("turn", json!({"at_us": 2})), "", &["ARM prose NEVER REACHED THE MODEL"]);
    let unsent = TASKS.replace(r#"guidance = ["more"]"#, "guidance = ['more']\nchannel = 'instructions'");
    let unguided = treated(json!({"triggered": ["guidance.more"]}));
    assert_warns(&unguided, &unsent, &["the static guidance never left the proxy"]);

    let mut trace = treated(json!({"triggered": ["rules.footer"], "applied": ["rules.footer"]}));
    trace.run("s", json!({})).call("search", json!({"triggered": ["rules.footer"]}));
    assert_warns(&trace, "", &["rules.footer changed it in prose and not in bare"]);
}

#[test]
fn a_control_at_the_ceiling_and_troubled_runs_are_warned_of() {
    for (k, parts) in [(18, &[][..]), (19, &["the control is at the ceiling under none, with completed 19/20"])] {
        assert_warns(Trace::default().cell(json!({}), k, 20).cell(json!({"arm": "prose"}), 10, 20), "", parts);
    }
    let mut trace = Trace::default();
    trace.run("a", json!({})).calls("x!upstream_error").outcome(json!({"timed_out": true, "void": "wrong prompt"}));
    trace.run("b", json!({})).call("x", json!({"status": "proxy_error", "faults": ["stood in the text only"]}));
    assert_warns(
        &trace,
        "",
        &["in 2 runs of arm bare, a call failed", "timed out", "voided: wrong prompt", "stood in the text only"],
    );
}
