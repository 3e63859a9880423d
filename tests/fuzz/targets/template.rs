//! Doubling its braces makes any text a template for itself, and a placeholder's value is never read as a template.
#![no_main]

use tooltap::policy::template::Template;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let parse = |text: &str| Template::parse(text, |name| Some(name.to_owned()));
    let escaped = text.replace('{', "{{").replace('}', "}}");
    let filled = parse(&format!("{escaped}{{ slot }}{escaped}")).unwrap().fill(|name| format!("{{{name}}}"));
    assert_eq!(filled, format!("{text}{{slot}}{text}"));
    match parse(text) {
        Ok(template) => assert!(template.slots().all(|name| text.contains(name) && !name.contains('}'))),
        Err(_) => assert!(text.rfind('{') > text.rfind('}')),
    }
});
