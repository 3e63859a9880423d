//! A policy from its file, and the file's format for editors.

use serde_json::json;

use super::checker::Checker;
use super::compiled::Policy;
use super::problems::Problems;
use super::vocabulary::Vocabulary;
use super::{compile, file, parse};

impl Vocabulary {
    /// The policy, unless the file has an error, and all that is wrong with the file. `name` labels the messages.
    pub fn read(&self, name: &str, bytes: &[u8]) -> (Option<Policy>, Problems) {
        // A string that spans lines must mean the same whichever system saved the file.
        let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
        let mut problems = Problems::new(name, &text);
        let policy = parse::parse(&text, self.rule_keys, &mut problems)
            .map(|(file, places)| compile::compile(&file, self, &mut Checker::new(&places, &mut problems)));
        (policy.filter(|_| !problems.has_errors()).map(|policy| Policy { source: text, ..policy }), problems)
    }

    /// As JSON Schema.
    pub fn schema(&self) -> String {
        let mut generator = schemars::generate::SchemaSettings::draft07().into_generator();
        generator.subschema_for::<file::Rule>();
        for key in self.rule_keys {
            let schema = (key.schema)(&mut generator);
            generator.definitions_mut()["Rule"]["properties"][key.name] = schema.into();
        }
        let mut schema = generator.into_root_schema_for::<file::File>().to_value();
        schema["definitions"]["Analysis"]["properties"]["metric"]["enum"] = json!(self.metrics);
        format!("{schema:#}\n")
    }
}
