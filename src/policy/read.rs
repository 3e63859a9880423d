//! A policy from its file.

use super::checker::Checker;
use super::compiled::Policy;
use super::problems::Problems;
use super::{compile, file, parse};

impl Policy {
    /// The policy, unless the file has an error, and all that is wrong with the file. `name` labels the messages.
    pub fn read(name: &str, bytes: &[u8]) -> (Option<Self>, Problems) {
        // A string that spans lines must mean the same whichever system saved the file.
        let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
        let mut problems = Problems::new(name, &text);
        let policy = parse::parse(&text, &mut problems)
            .map(|(file, places)| compile::compile(&file, &mut Checker::new(&places, &mut problems)));
        (policy.filter(|_| !problems.has_errors()).map(|policy| Self { source: text, ..policy }), problems)
    }

    /// The file format as JSON Schema, for editors.
    pub fn schema() -> String {
        let settings = schemars::generate::SchemaSettings::draft07();
        format!("{:#}\n", settings.into_generator().into_root_schema_for::<file::File>().as_value())
    }

    #[cfg(test)]
    pub fn of(body: &str) -> Self {
        let (policy, problems) =
            Self::read("test", format!("version = 1\nexperiment.name = 'test'\n{body}").as_bytes());
        policy.unwrap_or_else(|| panic!("{problems}"))
    }
}
