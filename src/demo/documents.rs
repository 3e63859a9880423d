//! The demo server's tools. The same seed and the same calls give the same answers.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::{Value, json};

const PAGE: usize = 3;
const FOOTER: &str = "\n\nTip: a narrower query gives fewer pages.";

#[derive(Deserialize)]
struct Document {
    title: String,
    text: String,
    /// The text is repeated to this many numbered lines.
    lines: Option<usize>,
}

pub struct Documents {
    seed: String,
    all: BTreeMap<String, Document>,
    /// By document, the token of its lock.
    locks: HashMap<String, String>,
    locks_given: u64,
}

/// A result, or the message of a tool error.
type Answer = Result<Value, String>;

pub fn tools() -> Value {
    let object = |properties: Value, required: &[&str]| json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    let text = || json!({"type": "string"});
    let tool = |name: &str, description: &str, read_only: bool, input: Value, output: Value| json!({"name": name, "description": description, "inputSchema": input, "outputSchema": output, "annotations": {"readOnlyHint": read_only}});
    let row = object(json!({"id": text(), "title": text()}), &["id", "title"]);
    json!([
        tool(
            "search",
            "Search the documents. Results come three to a page.",
            true,
            object(
                json!({"query": text(), "cursor": {"type": "string", "description": "Continues a search."}}),
                &["query"]
            ),
            object(json!({"results": {"type": "array", "items": row}, "next_cursor": text()}), &["results"]),
        ),
        tool(
            "read",
            "Read a document.",
            true,
            object(json!({"id": text()}), &["id"]),
            object(json!({"id": text(), "text": text()}), &["id", "text"])
        ),
        tool(
            "validate",
            "Check a new text for a document.",
            true,
            object(json!({"id": text(), "text": text()}), &["id", "text"]),
            object(json!({"valid": {"type": "boolean"}, "problem": text()}), &["valid"]),
        ),
        tool(
            "lock",
            "Lock a document for writing.",
            false,
            object(json!({"id": text()}), &["id"]),
            object(json!({"lock": text()}), &["lock"])
        ),
        tool(
            "write",
            "Replace a document's text, and release its lock.",
            false,
            object(json!({"id": text(), "text": text(), "lock": text()}), &["id", "text", "lock"]),
            object(json!({"id": text(), "bytes": {"type": "integer"}}), &["id", "bytes"]),
        ),
    ])
}

impl Documents {
    pub fn new(seed: &str) -> Self {
        let all = toml::from_str(include_str!("../../fixtures/demo/documents.toml")).expect("the documents are fixed");
        Self { seed: seed.into(), all, locks: HashMap::new(), locks_given: 0 }
    }

    /// `None` for a tool that does not exist.
    pub fn call(&mut self, tool: &str, args: &Value) -> Option<Value> {
        let answer = match tool {
            "search" => self.search(args),
            "read" => self.read(args),
            "validate" => self.validate(args),
            "lock" => self.lock(args),
            "write" => self.write(args),
            _ => return None,
        };
        let footer = if tool == "search" { FOOTER } else { "" };
        Some(match answer {
            Ok(data) => {
                json!({"content": [{"type": "text", "text": format!("{data}{footer}")}], "structuredContent": data})
            }
            Err(message) => json!({"content": [{"type": "text", "text": message}], "isError": true}),
        })
    }

    /// A token that cannot be worked out from anything that an agent sees.
    fn token(&self, about: &str) -> String {
        blake3::hash(format!("{}\n{about}", self.seed).as_bytes()).to_hex()[..12].to_owned()
    }

    fn search(&self, args: &Value) -> Answer {
        let query = text(args, "query")?.to_lowercase();
        let fits = |document: &Document| {
            query
                .split_whitespace()
                .all(|word| format!("{} {}", document.title, document.text).to_lowercase().contains(word))
        };
        let found: Vec<_> = self.all.iter().filter(|(_, document)| fits(document)).collect();
        let cursor = |start: usize| self.token(&format!("{start} {query}"));
        let start = match args["cursor"].as_str().filter(|given| !given.is_empty()) {
            Some(given) => {
                (0..found.len()).find(|&start| cursor(start) == given).ok_or("That cursor is not from this search.")?
            }
            None => 0,
        };
        let rows = found.iter().skip(start).take(PAGE).map(|(id, document)| json!({"id": id, "title": document.title}));
        let mut page = json!({"results": rows.collect::<Value>()});
        if start + PAGE < found.len() {
            page["next_cursor"] = cursor(start + PAGE).into();
        }
        Ok(page)
    }

    fn document<'a>(&self, args: &'a Value) -> Result<(&'a str, &Document), String> {
        let id = text(args, "id")?;
        Ok((id, self.all.get(id).ok_or_else(|| format!("No document has the id {id}."))?))
    }

    fn read(&self, args: &Value) -> Answer {
        let (id, document) = self.document(args)?;
        let numbered = |lines| (1..=lines).map(|line| format!("{line:05} {}\n", document.text)).collect();
        Ok(json!({"id": id, "text": document.lines.map_or_else(|| document.text.clone(), numbered)}))
    }

    fn validate(&self, args: &Value) -> Answer {
        self.document(args)?;
        Ok(match text(args, "text")?.trim() {
            "" => json!({"valid": false, "problem": "The text is empty."}),
            _ => json!({"valid": true}),
        })
    }

    fn lock(&mut self, args: &Value) -> Answer {
        let (id, _) = self.document(args)?;
        self.locks_given += 1;
        let token = self.token(&format!("lock {}", self.locks_given));
        self.locks.insert(id.into(), token.clone());
        Ok(json!({"lock": token}))
    }

    fn write(&mut self, args: &Value) -> Answer {
        let ((id, document), new) = (self.document(args)?, text(args, "text")?);
        if self.locks.get(id).map(String::as_str) != Some(text(args, "lock")?) {
            return Err(format!("That is not the lock on {id}."));
        }
        self.all.insert(id.into(), Document { title: document.title.clone(), text: new.into(), lines: None });
        self.locks.remove(id);
        Ok(json!({"id": id, "bytes": new.len()}))
    }
}

fn text<'a>(args: &'a Value, name: &str) -> Result<&'a str, String> {
    args[name].as_str().ok_or_else(|| format!("The argument {name} must be a string."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_needs_the_lock_and_every_result_fits_its_schema() {
        let mut documents = Documents::new("seed");
        let mut call = |tool: &str, args: Value| {
            let result = documents.call(tool, &args).unwrap();
            let listed = tools().as_array().unwrap().iter().find(|it| it["name"] == tool).unwrap().clone();
            assert!(
                result["isError"] == true
                    || crate::wire::spellings::is_valid(&listed["outputSchema"], &result["structuredContent"])
            );
            result["structuredContent"].clone()
        };
        assert!(call("search", json!({"query": "launch", "cursor": "guess"})).is_null());
        assert_eq!(call("validate", json!({"id": "doc-01", "text": " "}))["valid"], false);
        assert!(call("write", json!({"id": "doc-01", "text": "New.", "lock": "guess"})).is_null());
        let lock = call("lock", json!({"id": "doc-01"}))["lock"].clone();
        assert_eq!(call("write", json!({"id": "doc-01", "text": "New.", "lock": lock}))["bytes"], 4);
        assert_eq!(call("read", json!({"id": "doc-01"}))["text"], "New.");
        assert!(call("read", json!({"id": "doc-10"}))["text"].as_str().unwrap().len() > 200_000);
    }
}
