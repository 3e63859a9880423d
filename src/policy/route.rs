//! A plain HTTP endpoint that stands for a tool.

use percent_encoding::percent_decode_str;

use super::pick::Glob;

#[derive(Debug)]
pub struct Route {
    pub tool: String,
    pub server: Option<Glob>,
    pub method: String,
    pub segments: Vec<Segment>,
    pub wrap: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Segment {
    Fixed(String),
    Argument(String),
    /// The rest of the path.
    Rest(String),
}

/// Servers differ on doubled and final slashes, so neither takes a request past its route.
pub fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}

impl Route {
    /// The arguments that the path holds, if the request is for this route.
    pub fn arguments(&self, method: &str, path: &str) -> Option<Vec<(&str, String)>> {
        if method != self.method {
            return None;
        }
        let mut given = segments(path).map(|segment| percent_decode_str(segment).decode_utf8_lossy());
        let mut arguments = Vec::new();
        for segment in &self.segments {
            match segment {
                Segment::Fixed(expected) => given.next().filter(|found| found == expected).map(drop)?,
                Segment::Argument(name) => arguments.push((name.as_str(), given.next()?.into_owned())),
                Segment::Rest(name) => arguments.push((name, given.by_ref().collect::<Vec<_>>().join("/"))),
            }
        }
        given.next().is_none().then_some(arguments)
    }
}
