//! Reads a policy's values out of a result.

use indexmap::IndexSet;

use super::provenance::Picked;
use crate::policy::Policy;
use crate::record::state::Datum;
use crate::result::ResultView;

/// Each value's distinct matches, by the value's index in the policy.
pub struct Values(pub Vec<Vec<Picked>>);

impl Values {
    /// Those that anyone may have written.
    pub fn content(&self) -> impl Iterator<Item = &Datum> {
        self.0
            .iter()
            .flatten()
            .filter_map(|picked| if let Picked::Content(datum) = picked { Some(datum) } else { None })
    }
}

/// `mint` gives the run's token of a name.
pub fn read(policy: &Policy, tool: &str, view: &ResultView, mint: impl Fn(&str) -> Option<String>) -> Values {
    let read = |value: &crate::policy::Value| {
        let found = match value.pick() {
            _ if !value.tool.matches(tool) => Vec::new(),
            Some(pick) => view.read(pick),
            None => mint(&value.name).map(Datum::string).into_iter().collect(),
        };
        let distinct: IndexSet<_, foldhash::fast::RandomState> =
            found.into_iter().filter(|datum| !datum.is_absent()).collect();
        distinct.into_iter().map(|datum| Picked::new(datum, value)).collect()
    };
    Values(policy.values.iter().map(read).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::wire::json::Doc;

    fn found(pick: &str, result: serde_json::Value) -> Vec<String> {
        let policy = crate::rewrite::rules::policy(&format!("values.v = {{ tool = 'li*', {pick} }}"));
        let doc = Doc::parse(result.to_string()).unwrap();
        read(&policy, "list", &ResultView::of_mcp(doc.root()), |_| None).0[0]
            .iter()
            .map(|picked| picked.unchecked().spelled())
            .collect()
    }

    fn text(text: &str) -> serde_json::Value {
        json!({"content": [{"type": "text", "text": text}]})
    }

    #[test]
    fn a_path_reads_both_copies_and_lists_each_match_once() {
        let mut result = text(r#"[{"id": "a"}, {"id": 1.10}, {"id": null}, {"id": ""}]"#);
        result["structuredContent"] = json!({"rows": [{"id": "a"}, {"id": "b"}]});
        assert_eq!(found("path = '$..id'", result), [r#""a""#, r#""b""#, "1.10"]);
    }

    #[test]
    fn a_footer_does_not_hide_the_json_before_it() {
        assert_eq!(found("path = '$.next'", text("{\"next\": \"c2\"}\n\nTip: page on.")), [r#""c2""#]);
    }

    #[test]
    fn a_pattern_gives_its_first_group() {
        let listing = text("[FILE] a \"b\".txt\n[DIR] c\n[FILE] 读");
        assert_eq!(found(r"pattern = '(?m)^\[FILE\] (.+)$'", listing), [r#""a \"b\".txt""#, r#""读""#]);
    }
}
