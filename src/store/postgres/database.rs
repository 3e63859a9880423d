//! A database's URL, read as libpq would, and a connection to it. No message here quotes the URL, which may hold a password.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio_postgres::config::Host;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::trust;

/// For each host, unless the URL has `connect_timeout`.
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// A connection that has silently died is found out after about this long.
const PROBE_AFTER: Duration = Duration::from_secs(30);
/// A folder named after such a word would have a password in its name.
const MEANT_AS_A_DATABASE: [&str; 5] = ["postgres:", "postgresql:", "host=", "dbname=", "password="];

#[derive(Clone)]
pub struct Database {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Database {
    /// `None` if the trace is not a URL, and so names a file or a folder.
    pub fn named_by(trace: &Path) -> Result<Option<Self>> {
        let url = trace.to_string_lossy();
        match url.split_once("://") {
            Some(("postgres" | "postgresql", rest)) => Self::parse(rest).context("bad PostgreSQL URL").map(Some),
            None if trace.exists()
                || !MEANT_AS_A_DATABASE.iter().any(|it| url.starts_with(it) || url.contains(&format!(" {it}"))) =>
            {
                Ok(None)
            }
            _ => bail!("a trace is a file, a folder, or a URL that begins with postgres:// or postgresql://"),
        }
    }

    fn parse(url: &str) -> Result<Self> {
        // Otherwise part of a password would be taken for a name, and be quoted as one.
        ensure!(
            url.rsplit_once('@').is_none_or(|(login, _)| !login.contains(['@', '/', '?'])),
            "in a name or a password, write @ as %40, / as %2F and ? as %3F"
        );
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let (mut mode, mut ca) = (variable("PGSSLMODE"), variable("PGSSLROOTCERT"));
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let mut others = Vec::new();
        for parameter in query.split('&').filter(|it| !it.is_empty()) {
            let decode = |value| Some(percent_encoding::percent_decode_str(value).decode_utf8_lossy().into());
            match parameter.split_once('=') {
                Some(("sslmode", value)) => mode = decode(value),
                Some(("sslrootcert", value)) => ca = decode(value),
                _ => others.push(parameter),
            }
        }
        let mut config = match format!("postgres://{place}?{}", others.join("&")).parse::<Config>() {
            Err(_) if query.contains("password=") => bail!("a parameter is wrong; in a password, write & as %26"),
            config => config?,
        };
        ensure!(!(config.get_hosts().is_empty() && config.get_hostaddrs().is_empty()), "it names no host");
        ensure!(
            ![config.get_dbname(), config.get_user()].iter().flatten().any(|name| name.contains("password=")),
            "a password stands in a name; the first parameter follows a ?, and each further one an &"
        );
        // TLS needs a name, which libpq does without.
        for address in Vec::from_iter(config.get_hostaddrs().iter().copied().filter(|_| config.get_hosts().is_empty()))
        {
            config.host(address.to_string());
        }
        if let (None, Some(user)) = (config.get_user(), variable("PGUSER")) {
            config.user(user);
        }
        if let (None, Some(password)) = (config.get_password(), variable("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("tooltap");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_WITHIN);
        }
        if !query.contains("keepalives") {
            config.keepalives_idle(PROBE_AFTER).keepalives_interval(PROBE_AFTER / 6);
        }
        let (mode, tls) = trust::settings(mode.as_deref(), ca.as_deref())?;
        config.ssl_mode(mode);
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    /// A name for its spool, the same under any login.
    pub fn digest(&self) -> String {
        blake3::hash(self.to_string().as_bytes()).to_hex()[..16].into()
    }

    /// The connection lives on the current runtime, and ends when the client is dropped.
    pub(super) async fn connect(&self) -> Result<Connection> {
        // The driver's own limit covers neither TLS nor the login.
        let each = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_WITHIN);
        let limit = each.saturating_mul(self.config.get_hosts().len().max(1) as u32);
        let (client, connection) = tokio::time::timeout(limit, self.config.connect(self.tls.clone()))
            .await
            .map_err(|_| anyhow!("no answer within {}", humantime::format_duration(limit)))?
            .map_err(trust::explained)?;
        // Whatever ends it also fails the client's next request.
        Ok(Connection { client, task: tokio::spawn(async { drop(connection.await) }) })
    }
}

pub(super) struct Connection {
    pub client: Client,
    task: tokio::task::JoinHandle<()>,
}

impl Drop for Connection {
    /// Left to itself, it would wait for the answers that it is still owed.
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Without the login.
impl fmt::Display for Database {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // The default spool is named after this, so a new wording would strand old spools.
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            #[cfg(unix)]
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => self.config.get_hostaddrs().first().map(ToString::to_string).unwrap_or_default(),
        };
        let name = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(out, "PostgreSQL at {host}:{}/{name}", self.config.get_ports().first().unwrap_or(&5432))
    }
}
