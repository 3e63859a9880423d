//! The one wording of a cap's notice.

use std::sync::LazyLock;

use regex::Regex;

use super::rows::Count;

/// The notice's key in `structuredContent`.
pub const KEY: &str = "tooltap_notice";
pub const READ: &str = "tooltap_read";
pub const SEARCH: &str = "tooltap_search";
pub const ASK: &str = "tooltap_ask";

/// How much of how much one copy shows.
#[derive(Clone, Copy)]
pub struct Cut {
    bytes: [usize; 2],
    rows: [usize; 2],
    unit: &'static str,
}

impl Cut {
    /// With all of it shown. No other cut of it has a longer notice.
    pub fn none(bytes: usize, (rows, unit): Count) -> Self {
        Self { bytes: [bytes; 2], rows: [rows; 2], unit }
    }

    pub fn to(self, bytes: usize, (rows, _): Count) -> Self {
        Self { bytes: [bytes.min(self.bytes[1]), self.bytes[1]], rows: [rows.min(self.rows[1]), self.rows[1]], ..self }
    }
}

/// The agent is given the remainder's `id` as its "handle".
///
/// It opens with the tool's name, since some hosts list tools by name only until one is mentioned.
pub fn notice(id: &str, pages: usize, hint: Option<&str>, over_http: bool, cut: &Cut) -> String {
    let Cut { bytes: [bytes, all_bytes], rows: [rows, all_rows], unit } = *cut;
    let rows = if all_rows > 1 { format!("{rows} of {all_rows} {unit}, ") } else { String::new() };
    let way_back = match over_http {
        true => format!("GET /_tooltap/read?handle={id}&page=1 (of {pages}) for all of it."),
        false => format!("Read it all with this handle, page 1 to {pages}, or use {SEARCH}."),
    };
    format!(
        "{READ} {id}: cut to {rows}{bytes} of {all_bytes} bytes. {way_back}{}",
        hint.map(|hint| format!(" {hint}")).unwrap_or_default()
    )
}

pub fn is_in(text: &str) -> bool {
    static OPENING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("{READ} h[0-9a-f]{{15}}: cut to ")).expect("the pattern is fixed"));
    OPENING.is_match(text)
}
