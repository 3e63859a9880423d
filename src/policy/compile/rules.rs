//! Rules: changes to a result's data.

use super::Checker;
use crate::policy::parse::At;
use crate::policy::{Action, Glob, Pick, Rule, file};

pub fn rule(check: &mut Checker, at: &At, name: &str, rule: &file::Rule) -> Option<Rule> {
    let asked = [
        (rule.server_guidance.as_ref())
            .map(|it| check.pick(&at.key("server_guidance"), &it.path, &it.pattern).map(Action::ServerGuidance)),
        rule.strip.as_ref().map(|it| strip(check, &at.key("strip"), it)),
    ];
    if asked.iter().all(Option::is_none) {
        check.lacks(at, "something to do", "add a line such as: strip = { path = \"$.hint\" }");
    }
    let on_instructions = rule.strip.as_ref().is_some_and(|strip| strip.instructions == Some(true));
    let tool = if on_instructions && rule.tool.is_none() { Some(Glob::new("*")) } else { check.tool(at, &rule.tool) };
    Some(Rule { name: name.into(), tool: tool?, actions: asked.into_iter().flatten().flatten().collect() })
}

fn strip(check: &mut Checker, at: &At, strip: &file::Strip) -> Option<Action> {
    if strip.instructions == Some(true) {
        if strip.path.is_some() {
            check.error(&at.key("path"), "`instructions` are text, so a path finds nothing there", "use a `pattern`");
        }
        let pattern = strip.pattern.as_ref().and_then(|pattern| check.pattern(&at.key("pattern"), pattern));
        return Some(Action::StripInstructions(pattern));
    }
    let pick = check.pick(at, &strip.path, &strip.pattern)?;
    if matches!(&pick, Pick::Path(path) if path.last().is_none()) {
        check.error(&at.key("path"), "`$` is the whole result", "name the field to remove, such as $.hint");
    }
    Some(Action::Strip(pick))
}
