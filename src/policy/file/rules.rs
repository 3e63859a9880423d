//! The tables that describe rules.

use schemars::JsonSchema;
use serde::Deserialize;

use super::tasks::Matcher;

/// A change to results or to the tool list.
// Its other keys are those of the vocabulary, and are read apart.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a table")]
#[schemars(deny_unknown_fields)]
pub struct Rule {
    /// A tool's name, or a glob. Required unless the rule only changes `instructions`.
    pub tool: Option<String>,
    /// In place of `tool`: a resource's URI, or a glob.
    pub resource: Option<String>,
    /// The name of the server, or a glob. Default: any server.
    pub server: Option<String>,
    pub when: Option<When>,
}

tables! {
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
