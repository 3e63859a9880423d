//! Any file gives either a policy or errors, and its report can be printed on a terminal.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (policy, problems) = tooltap::cli::vocabulary().read("fuzz.toml", bytes);
    assert_eq!(policy.is_none(), problems.has_errors());
    assert!(!problems.to_string().contains('\x1b'));
    assert!(policy.is_none_or(|policy| policy.control < policy.arms.len()));
});
