//! Which calls a definition is for.

use super::pick::Glob;
use crate::wire::mcp::READ_RESOURCE;

/// A definition's `tool` or `resource`, and its `server`.
#[derive(Clone, Debug)]
pub struct CallFilter {
    /// `None` for any server, named or not.
    pub server: Option<Glob>,
    pub name: Glob,
    pub is_resource: bool,
}

/// What a call is of.
#[derive(Clone, Copy)]
pub struct Callee<'a> {
    pub server: Option<&'a str>,
    /// A tool's name, or a resource's URI.
    pub name: &'a str,
    pub is_resource: bool,
}

impl<'a> Callee<'a> {
    pub fn tool(server: Option<&'a str>, name: &'a str) -> Self {
        Self { server, name, is_resource: false }
    }

    /// A trace has the read of a resource as a call of `resources/read`, with the `uri` as its argument.
    pub fn recorded(server: Option<&'a str>, tool: &'a str, uri: Option<&'a str>) -> Self {
        let uri = uri.filter(|_| tool == READ_RESOURCE);
        Self { server, name: uri.unwrap_or(tool), is_resource: uri.is_some() }
    }
}

/// Whether a definition's `server` takes in this one.
pub fn is_on(wanted: Option<&Glob>, server: Option<&str>) -> bool {
    wanted.is_none_or(|wanted| server.is_some_and(|server| wanted.matches(server)))
}

impl CallFilter {
    /// On any server.
    pub fn tool(name: &str) -> Self {
        Self { server: None, name: Glob::new(name), is_resource: false }
    }

    pub fn is_on(&self, server: Option<&str>) -> bool {
        is_on(self.server.as_ref(), server)
    }

    pub fn matches(&self, callee: Callee) -> bool {
        self.is_resource == callee.is_resource && self.name.matches(callee.name) && self.is_on(callee.server)
    }
}

impl std::fmt::Display for CallFilter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(f)
    }
}

/// A server's name stands in paths, and at the end of our tools' names, which model APIs limit to 64 such characters.
pub fn server_name(name: &str) -> Result<std::sync::Arc<str>, String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_');
    let fits = is_plain && (1..=48).contains(&name.len()) && !name.starts_with('_');
    let rule = "1 to 48 letters, digits, `-` and `_`, and does not start with `_`";
    fits.then(|| name.into()).ok_or_else(|| format!("`{name}` cannot be a server's name, which has {rule}"))
}
