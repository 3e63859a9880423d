//! How a tooltap tells one that stands in front of it what it is. Neither way reaches a model, and no content can forge it.

use http::header::VIA;
use http::{HeaderMap, HeaderValue};

/// What is known of an upstream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Inner {
    #[default]
    Server,
    Tooltap,
    /// A tooltap that has labelled the imitations in this answer, so that any mark which is left is its own.
    Labelling,
}

impl Inner {
    const VIAS: [(Self, &str); 2] = [(Self::Labelling, "1.1 tooltap (labelling)"), (Self::Tooltap, "1.1 tooltap")];
    const NOTIFICATIONS: [(Self, &str); 2] = [
        (Self::Labelling, "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/tooltap/labelling\"}\n"),
        (Self::Tooltap, "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/tooltap/plain\"}\n"),
    ];

    /// What a tooltap in front of this upstream is to its own client.
    pub fn through_us(self, we_label: bool) -> Self {
        if we_label || self == Self::Labelling { Self::Labelling } else { Self::Tooltap }
    }

    pub fn of_response(headers: &HeaderMap) -> Self {
        let hops = || headers.get_all(VIA).iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
        let said = Self::VIAS.into_iter().find(|(_, via)| hops().any(|hop| hop.trim_ascii() == via.as_bytes()));
        said.map_or(Self::Server, |(inner, _)| inner)
    }

    pub fn add_to_response(self, headers: &mut HeaderMap) {
        for (_, via) in Self::VIAS.into_iter().filter(|(inner, _)| *inner == self) {
            headers.append(VIA, HeaderValue::from_static(via));
        }
    }

    /// On the standard streams it is a line of its own, which holds for the lines that follow.
    pub fn of_line(line: &[u8]) -> Option<Self> {
        Self::NOTIFICATIONS.into_iter().find(|(_, it)| it.as_bytes() == line).map(|(inner, _)| inner)
    }

    pub fn line(self) -> &'static str {
        Self::NOTIFICATIONS.into_iter().find(|(inner, _)| *inner == self).map_or("", |(_, line)| line)
    }
}
