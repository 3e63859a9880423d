//! Rules: changes to a result's data, to `instructions` and to the tool list.

use super::{guidance, rewording, when};
use crate::policy::checker::Checker;
use crate::policy::file::{self, ErrorKind, File};
use crate::policy::parse::At;
use crate::policy::pick::Glob;
use crate::policy::rule::{Action, Ask, Cap, ErrorClass, Remainders, Rule, STACK_FRAMES};
use crate::wire::json::escape;

/// The longest notice, with its key, and a little data.
const LEAST_CAP: usize = 256;

pub fn rule(check: &mut Checker, at: &At, name: &str, rule: &file::Rule, file: &File) -> Option<Rule> {
    let switch = |on: Option<bool>, action| (on == Some(true)).then_some(Some(action));
    // In the order in which they apply. A key that is present and wrong gives `Some(None)`.
    let asked = [
        rule.describe.as_ref().map(|it| rewording::describe(check, &at.key("describe"), it)),
        switch(rule.hide, Action::Hide),
        rule.server_guidance
            .as_ref()
            .map(|it| check.pick(&at.key("server_guidance"), &it.path, &it.pattern).map(Action::ServerGuidance)),
        rule.strip.as_ref().map(|it| strip(check, &at.key("strip"), it)),
        rule.replace.as_ref().map(|it| rewording::replace(check, &at.key("replace"), it, rule, file)),
        switch(rule.images, Action::Images),
        rule.keep.as_ref().map(|it| paths(check, &at.key("keep"), it).map(Action::Keep)),
        rule.drop.as_ref().map(|it| paths(check, &at.key("drop"), it).map(Action::Drop)),
        rule.drop_lines.as_ref().map(|it| drop_lines(check, &at.key("drop_lines"), it)),
        rule.empty.as_ref().map(|it| {
            let pattern =
                it.pattern.as_ref().and_then(|pattern| check.pattern(&at.key("empty").key("pattern"), pattern));
            Some(Action::Empty { pattern, hint: it.hint.clone() })
        }),
        switch(rule.dedupe, Action::Dedupe),
        rule.render.map(|style| Some(Action::Render(style))),
        rule.summary.as_ref().map(|it| Some(Action::Summary(guidance::template(check, &at.key("summary"), it, file)))),
        rule.errors.as_ref().map(|it| errors(check, &at.key("errors"), it)),
        rule.cap.as_ref().map(|it| cap(check, &at.key("cap"), it)),
        switch(rule.ui_copy, Action::UiCopy),
    ];
    if asked.iter().all(Option::is_none) {
        check.lacks(at, "something to do", "add a line such as: strip = { path = \"$.hint\" }");
    }
    let actions: Vec<_> = asked.into_iter().flatten().flatten().collect();
    if actions.iter().any(Action::loses_data)
        && rule.tool.as_ref().is_some_and(|tool| tool.chars().all(|it| it == '*' || it == '?'))
    {
        let help = "name the tools, as in \"search\" or \"list_*\": on a tool that reads a file, what is lost may be written back";
        check.error(&at.key("tool"), "a rule that loses data with no way back cannot be for every tool", help);
    }
    if rule.when.is_some() && !actions.iter().all(Action::is_for_results) {
        let help = "the tool list and `instructions` are sent before any call; give this change a rule of its own";
        check.error(&at.key("when"), "`when` is judged on a result, and this rule changes something else", help);
    }
    let when = when::when(check, &at.key("when"), rule.when.as_ref(), file);
    let on_instructions = !actions.is_empty() && actions.iter().all(|it| matches!(it, Action::Instructions { .. }));
    let tool = if on_instructions && rule.tool.is_none() { Some(Glob::new("*")) } else { check.tool(at, &rule.tool) };
    Some(Rule { name: name.into(), tool: tool?, when, actions })
}

fn strip(check: &mut Checker, at: &At, strip: &file::Strip) -> Option<Action> {
    if strip.instructions == Some(true) {
        let pattern = rewording::in_instructions(check, at, &strip.path, &strip.pattern);
        return Some(Action::Instructions { pattern, with: None });
    }
    rewording::in_result(check, at, &strip.path, &strip.pattern).map(Action::Strip)
}

fn paths(check: &mut Checker, at: &At, paths: &[String]) -> Option<Vec<crate::wire::path::Path>> {
    if paths.is_empty() {
        check.lacks(at, "at least one path", "add one such as \"$.rows[*].id\"");
    }
    let compiled: Vec<_> = paths.iter().enumerate().map(|(item, path)| check.path(&at.key(item), path)).collect();
    compiled.into_iter().collect()
}

fn drop_lines(check: &mut Checker, at: &At, lines: &file::DropLines) -> Option<Action> {
    let (pattern, frames) = match (&lines.pattern, lines.stack_frames == Some(true)) {
        (Some(pattern), false) => (pattern.as_str(), false),
        (None, true) => (STACK_FRAMES, true),
        _ => {
            check.lacks(at, "one of `pattern` and `stack_frames = true`", "for both, write two rules");
            return None;
        }
    };
    Some(Action::DropLines { pattern: check.pattern(&at.key("pattern"), pattern)?, frames })
}

fn errors(check: &mut Checker, at: &At, errors: &file::Errors) -> Option<Action> {
    if errors.classes.is_empty() && errors.keep.is_none() {
        check.lacks(
            at,
            "`classes` or `keep`",
            "add a line such as: classes = [{ pattern = \"timed out\", kind = \"retryable\" }]",
        );
    }
    let class = |(item, class): (usize, &file::ErrorClass)| {
        let at = at.key("classes").key(item);
        let kind = *check.required(&at, "kind", &class.kind, "kind = \"terminal\"")?;
        for (key, given, needs) in [
            ("after", class.after.is_some(), ErrorKind::Retryable),
            ("argument", class.argument.is_some(), ErrorKind::Fixable),
        ] {
            if given && kind != needs {
                check.error(
                    &at.key(key),
                    &format!("`{key}` has no meaning for this kind of error"),
                    "remove it, or change `kind`",
                );
            }
        }
        Some(ErrorClass {
            pattern: class.pattern.as_ref().and_then(|pattern| check.pattern(&at.key("pattern"), pattern)),
            kind,
            after: class.after.as_ref().and_then(|after| check.duration(&at.key("after"), after)),
            argument: class.argument.clone(),
            next: class.next.clone(),
        })
    };
    let classes = errors.classes.iter().enumerate().filter_map(class).collect();
    Some(Action::Errors { classes, keep: check.at_least(&at.key("keep"), errors.keep, 1) })
}

fn cap(check: &mut Checker, at: &At, cap: &file::Cap) -> Option<Action> {
    if cap.bytes.is_none() && cap.rows.is_none() {
        check.lacks(at, "`bytes` or `rows`", "add one such as: bytes = 8192");
    }
    let least = LEAST_CAP + cap.hint.as_ref().map_or(0, |hint| escape(hint).len() + 1);
    if cap.bytes.is_some_and(|bytes| bytes < least) {
        check.error(&at.key("bytes"), "this cap is too small for its own notice", &format!("write {least} or more"));
    }
    Some(Action::Cap(Cap {
        bytes: cap.bytes,
        rows: check.at_least(&at.key("rows"), cap.rows, 1),
        hint: cap.hint.clone(),
    }))
}

pub fn remainders(check: &mut Checker, file: &File) -> Remainders {
    let (at, default) = (At::default().key("remainders"), Remainders::default());
    let Some(remainders) = &file.remainders else { return default };
    let ask = remainders.ask.as_ref().and_then(|ask| {
        let at = at.key("ask");
        let url = check.required(&at, "url", &ask.url, "url = \"http://127.0.0.1:8080/v1\"");
        let plain = |url: url::Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
        };
        if url.is_some_and(|url| !url.parse().is_ok_and(plain)) {
            check.error(
                &at.key("url"),
                "this is not a base URL",
                "write an http or https URL with no password or query; name a key with `key_env`",
            );
        }
        let model = check.required(&at, "model", &ask.model, "model = \"my-model\"");
        let context = check.at_least(&at.key("context"), ask.context, 1024).unwrap_or(Ask::DEFAULT_CONTEXT);
        Some(Ask { url: url?.clone(), model: model?.clone(), key_env: ask.key_env.clone(), context })
    });
    Remainders {
        keep: remainders.keep.as_ref().and_then(|keep| check.duration(&at.key("keep"), keep)).unwrap_or(default.keep),
        bytes: check.at_least(&at.key("bytes"), remainders.bytes, LEAST_CAP).unwrap_or(default.bytes),
        ask,
    }
}
