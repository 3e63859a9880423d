//! The file of `--servers`: the `mcpServers` JSON that hosts read.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderName, HeaderValue};
use indexmap::IndexMap;
use regex::Regex;
use serde::Deserialize;

use super::common::UpstreamOptions;
use crate::policy::server_name;
use crate::transport::source::{ServerCommand, Source};

#[derive(Deserialize)]
struct File {
    /// VS Code has the other key.
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: IndexMap<String, serde_json::Value>,
}

/// Hosts have further keys of their own, which are passed over.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    command: Option<String>,
    args: Vec<String>,
    env: IndexMap<String, String>,
    cwd: Option<PathBuf>,
    url: Option<String>,
    headers: IndexMap<String, String>,
    disabled: bool,
}

/// The servers of the `file`, or else the unnamed one at the `url`.
pub fn given(
    file: Option<&Path>,
    url: Option<&str>,
    options: &UpstreamOptions,
) -> Result<(Vec<Arc<str>>, Vec<Source>)> {
    let unnamed = || Ok((Vec::new(), vec![Source::Url(options.connect(url.unwrap_or_default())?.into())]));
    file.map_or_else(unnamed, |file| read(file, options))
}

/// The servers' names, and where each is.
fn read(path: &Path, options: &UpstreamOptions) -> Result<(Vec<Arc<str>>, Vec<Source>)> {
    let read = || {
        let file: File = serde_json::from_str(&encoding_rs::UTF_8.decode(&std::fs::read(path)?).0)?;
        let mut servers = Vec::new();
        for (name, entry) in file.servers {
            let source = source(entry, options).with_context(|| format!("the server `{name}`"))?;
            servers.extend(
                source.map(|it| server_name(&name).map(|name| (name, it))).transpose().map_err(anyhow::Error::msg)?,
            );
        }
        ensure!(!servers.is_empty(), "it names no server");
        Ok(servers.into_iter().unzip())
    };
    read().with_context(|| format!("cannot read the servers in {}", path.display()))
}

/// `None` if it is disabled. No error quotes a value, which may be a credential.
fn source(entry: serde_json::Value, options: &UpstreamOptions) -> Result<Option<Source>> {
    let Ok(entry) = Entry::deserialize(entry) else {
        bail!(
            "`command`, `cwd` and `url` take a string, `args` a list of strings, and `env` and `headers` an object of strings"
        );
    };
    Ok(Some(match (entry.command, entry.url) {
        _ if entry.disabled => return Ok(None),
        (Some(program), None) => Source::Command(ServerCommand {
            words: [program].iter().chain(&entry.args).map(|word| expanded(word)).collect::<Result<_>>()?,
            env: entry.env.into_iter().map(|(name, value)| Ok((name, expanded(&value)?))).collect::<Result<_>>()?,
            folder: entry.cwd,
        }),
        (None, Some(url)) => {
            let mut upstream = options.connect(&expanded(&url)?)?;
            for (name, value) in entry.headers {
                let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(expanded(&value)?.trim()).ok());
                let (name, mut value) = header.context("a header is not a name with one line of text")?;
                value.set_sensitive(true);
                upstream.headers.insert(name, value);
            }
            Source::Url(upstream.into())
        }
        _ => bail!("give it either a `command` or a `url`"),
    }))
}

/// With environment variables in place of `${NAME}`, `${env:NAME}` and `${NAME:-default}`.
fn expanded(text: &str) -> Result<String> {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}").expect("the pattern is fixed"));
    let mut unset = None;
    let filled = VARIABLE.replace_all(text, |found: &regex::Captures| {
        let value = std::env::var(&found[1]).ok().or_else(|| found.get(2).map(|default| default.as_str().into()));
        unset = unset.take().or(value.is_none().then(|| found[1].to_owned()));
        value.unwrap_or_default()
    });
    unset.map_or(Ok(filled.into()), |name| bail!("the environment variable {name} is not set"))
}
