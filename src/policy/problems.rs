//! What is wrong with a policy file: every mistake, with its place and what to do.

use std::fmt;
use std::ops::Range;

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report, Severity};

pub struct Problems {
    name: String,
    text: String,
    found: Vec<(Range<usize>, MietteDiagnostic)>,
    /// What is worth knowing and is no mistake. Only `check` prints these.
    pub notes: Vec<String>,
}

impl Problems {
    pub(super) fn new(name: &str, text: &str) -> Self {
        Self { name: name.into(), text: text.into(), found: Vec::new(), notes: Vec::new() }
    }

    pub(super) fn add(&mut self, severity: Severity, span: Range<usize>, message: &str, help: &str) {
        let diagnostic = MietteDiagnostic::new(message).with_severity(severity).with_help(help);
        let at = self.found.partition_point(|(other, _)| other.start <= span.start);
        self.found.insert(at, (span.clone(), diagnostic.with_label(LabeledSpan::underline(span))));
    }

    pub fn add_error(&mut self, span: Range<usize>, message: &str, help: &str) {
        self.add(Severity::Error, span, message, help);
    }

    pub fn errors(&self) -> usize {
        self.found.iter().filter(|(_, found)| found.severity == Some(Severity::Error)).count()
    }

    pub fn warnings(&self) -> usize {
        self.found.len() - self.errors()
    }

    pub fn summary(&self) -> String {
        let count = |count: usize, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
        match (self.errors(), self.warnings()) {
            (0, 0) => "ok".into(),
            (0, warnings) => format!("ok, with {}", count(warnings, "warning")),
            (errors, warnings) => format!("{}, {}", count(errors, "error"), count(warnings, "warning")),
        }
    }

    pub fn has_errors(&self) -> bool {
        self.errors() > 0
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut theme = GraphicalTheme::none();
        (theme.characters.error, theme.characters.warning) = ("error:".into(), "warning:".into());
        let handler = GraphicalReportHandler::new_themed(theme).with_context_lines(1).with_wrap_lines(false);
        // A control character would act on the terminal. Its stand-in has as many bytes, so that spans still fit.
        let harmless = |text: &str| -> String {
            let acts = |c: char| c.is_control() && c != '\n' && c != '\t';
            text.chars()
                .map(|c| {
                    if !acts(c) {
                        c
                    } else if c.is_ascii() {
                        '?'
                    } else {
                        '¿'
                    }
                })
                .collect()
        };
        let source = std::sync::Arc::new(NamedSource::new(&self.name, harmless(&self.text)));
        for (_, diagnostic) in &self.found {
            let mut rendered = String::new();
            handler.render_report(&mut rendered, &*Report::new(diagnostic.clone()).with_source_code(source.clone()))?;
            writeln!(f, "{}", harmless(&rendered))?;
        }
        Ok(())
    }
}

/// Advice for a name that is not among `known`.
pub(super) fn suggest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let known: Vec<_> = known.collect();
    let distance = |other: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    match known.iter().min_by_key(|other| distance(other))? {
        near if distance(near) <= 1 + name.len() / 5 => Some(format!("did you mean `{near}`?")),
        _ => Some(format!("use one of `{}`", known.join("`, `"))),
    }
}
