//! What is said of a policy file's mistakes.

use tooltap::cli::vocabulary;

const GOOD: &str = "version = 1\n[experiment]\nname = 'a'\n[rules.r]\ntool = 't*'\nstrip.pattern = '''x\ny'''\n[arms.z]\nrules = ['r']\n[arms.b]\n";

fn problems(text: &str) -> String {
    vocabulary().read("policy.toml", text.as_bytes()).1.to_string()
}

#[test]
fn every_mistake_is_reported_at_once() {
    insta::assert_snapshot!(problems(include_str!("../../fixtures/mistakes.toml")));
}

#[test]
fn a_syntax_error_has_its_line() {
    let report = problems("version = 1\n[values.a]\npattern = \"\\d+\"\n");
    assert!(report.contains("policy.toml:3:") && report.contains("single quotes"), "{report}");
}

#[test]
fn another_version_is_refused_by_name() {
    assert!(problems("version = 3\nnew_key = 1").contains("unknown policy version 3"));
}

#[test]
fn the_first_arm_is_the_control() {
    let policy = vocabulary().read("p", GOOD.as_bytes()).0.unwrap();
    assert_eq!(policy.arms[policy.control].name, "z");
}

#[test]
fn a_file_saved_on_windows_is_the_same_policy() {
    let hash = |bytes: &[u8]| vocabulary().read("p", bytes).0.unwrap().hash;
    let windows = format!("\u{feff}# a comment\n{GOOD}").replace('\n', "\r\n");
    assert_eq!(hash(windows.as_bytes()), hash(GOOD.as_bytes()));
    assert_eq!(hash(&windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), hash(GOOD.as_bytes()));
    assert_ne!(hash(GOOD.replace("'t*'", "'s*'").as_bytes()), hash(GOOD.as_bytes()));
}

#[test]
fn a_key_that_arrives_late_cannot_choose_instructions() {
    let report = problems(&format!("{GOOD}channel = 'instructions'\n[runs]\nfrom = ['header:X-Run', 'meta:threadId']"));
    assert_eq!(report.matches("warning:").count(), 1, "{report}");
    assert!(report.contains("`meta:threadId` may arrive too late for the `instructions` of arm `b`"));
}

#[test]
fn a_space_or_a_quote_from_a_word_processor_is_named() {
    for (line, cause) in [("name\u{a0}= 'a'", "no-break"), ("name =\u{a0}'a'", "no-break"), ("name = “a”", "straight")]
    {
        let report = problems(&GOOD.replace("name = 'a'", line));
        assert!(report.contains(cause), "{report}");
    }
}
