//! The tables that describe rules.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tasks::Matcher;

tables! {
    struct Rule {
        /// A tool's name, or a glob. Required unless the rule only changes `instructions`.
        tool: Option<String>,
        when: Option<When>,
        describe: Option<Describe>,
        /// Leave the tool out of the list, and block a call of it.
        hide: Option<bool>,
        /// Where the server's own guidance stands. The arm's `provenance` then applies to the `content` values in it.
        server_guidance: Option<Place>,
        strip: Option<Strip>,
        replace: Option<Replace>,
        /// Move base64 images out of the text, into image blocks.
        images: Option<bool>,
        /// Keep only what these JSONPaths select.
        keep: Option<Vec<String>>,
        /// Drop what these JSONPaths select.
        drop: Option<Vec<String>>,
        drop_lines: Option<DropLines>,
        empty: Option<Empty>,
        /// Say once what every row or several lines repeat.
        dedupe: Option<bool>,
        render: Option<Render>,
        /// One line in place of a successful result, with `{name}` for a value and `{args.x}` for an argument.
        summary: Option<String>,
        errors: Option<Errors>,
        cap: Option<Cap>,
        /// Keep the result as it was before any rule in `_meta`, for the host's interface. No model sees that.
        ui_copy: Option<bool>,
    }

    /// Conditions, all of which must hold. They are judged on the result as the server sent it.
    struct When {
        /// Only tool errors, or only successful calls. Default: successful calls for guidance, and both for a rule.
        error: Option<bool>,
        /// A JSONPath that must select something other than null, false or an empty string.
        path: Option<String>,
        /// A regular expression that must match the text.
        pattern: Option<String>,
        /// Whether the call succeeded and found nothing: its text is blank, or all its lists are empty.
        empty: Option<bool>,
        /// The result must have more rows than this: items of its longest list, or lines of text.
        rows_over: Option<usize>,
        /// This tool must have failed at least so many times in a row, ending with this call.
        failures: Option<usize>,
        /// The run's earlier successful calls must meet this test.
        after: Option<Matcher>,
        /// The run's earlier successful calls must not meet this test.
        unless: Option<Matcher>,
    }

    struct Place {
        path: Option<String>,
        pattern: Option<String>,
    }

    /// Removes a server's own guidance, or any other data.
    struct Strip {
        /// Removes what this JSONPath selects.
        path: Option<String>,
        /// Removes what this regular expression matches, in text and in every string.
        pattern: Option<String>,
        /// Works on the server's `instructions`, in place of results: on all of them, or on what `pattern` matches.
        instructions: Option<bool>,
    }

    /// Rewords a server's own guidance, or any other data.
    struct Replace {
        /// Replaces what this JSONPath selects.
        path: Option<String>,
        /// Replaces what this regular expression matches, in text and in every string.
        pattern: Option<String>,
        /// Works on the server's `instructions`, in place of results: on all of them, or on what `pattern` matches.
        instructions: Option<bool>,
        /// The new words. `{original}` is what they replace, and `{name}` is a `server` value of the result.
        #[schemars(required)]
        with: Option<String>,
    }

    /// Rewords a tool in the list. In each text, `{original}` is the description that it replaces.
    struct Describe {
        /// The tool's description.
        text: Option<String>,
        /// The descriptions of its parameters, by name. "a.b" names a nested one.
        #[serde(default)]
        parameters: IndexMap<String, String>,
    }

    /// Drops lines, leaving a count.
    struct DropLines {
        /// Those in which this regular expression matches.
        pattern: Option<String>,
        /// Or the frames of stack traces.
        stack_frames: Option<bool>,
    }

    /// Gives an empty result words.
    struct Empty {
        /// How the server says that it found nothing. Default: blank text, or JSON whose lists are all empty.
        pattern: Option<String>,
        /// What to try.
        hint: Option<String>,
    }

    /// Turns tool errors into instructions.
    struct Errors {
        /// The first that fits counts.
        #[serde(default)]
        classes: Vec<ErrorClass>,
        /// Keep only this many rows or lines of an error.
        keep: Option<usize>,
    }

    struct ErrorClass {
        /// Default: every error. Groups named `after` and `argument` stand in for those keys.
        pattern: Option<String>,
        #[schemars(required)]
        kind: Option<ErrorKind>,
        /// When to retry, such as "30s".
        after: Option<String>,
        /// The argument to fix.
        argument: Option<String>,
        /// What to do next.
        next: Option<String>,
    }

    /// Bounds each copy of a result. What is cut can be read back with tooltap_read and tooltap_search.
    struct Cap {
        /// With the notice: 256 or more.
        bytes: Option<usize>,
        /// Items of a list, or lines of text.
        rows: Option<usize>,
        /// How to narrow the query; it ends the notice.
        hint: Option<String>,
    }

    /// How what a cap cuts is kept.
    struct Remainders {
        /// How long a handle lasts. Default: "1h".
        keep: Option<String>,
        /// The most that one process stores; past it, the oldest handles expire early. Default: 256 MiB.
        bytes: Option<usize>,
        ask: Option<Ask>,
    }

    /// An OpenAI-compatible endpoint for tooltap_ask. Results that are asked about are sent there.
    struct Ask {
        /// Such as "http://127.0.0.1:8080/v1".
        #[schemars(required)]
        url: Option<String>,
        #[schemars(required)]
        model: Option<String>,
        /// The environment variable that holds the key.
        key_env: Option<String>,
        /// The most bytes of text in one request. Default: 32000.
        context: Option<usize>,
    }
}

choices! {
    /// JSON as text.
    enum Render {
        /// Rows as a table.
        Table,
        /// Nested objects as indented lines.
        Tree,
    }

    enum ErrorKind {
        /// The same call may work later.
        Retryable,
        /// The call may work with other arguments.
        Fixable,
        /// Nothing that the agent does will help.
        Terminal,
    }
}
