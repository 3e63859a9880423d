//! The connection to Valkey. While it is down, commands fail at once, so that no call waits for a store that is gone.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwapOption;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, IntoConnectionInfo, Pipeline, TlsCertificates};

const PASSWORD: &str = "TOOLTAP_STATE_PASSWORD";
/// How long the store has to connect, and to answer.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("the state store at {address} failed: {cause}")]
pub struct Failure {
    address: String,
    cause: String,
}

pub struct Connection {
    client: Client,
    current: ArcSwapOption<MultiplexedConnection>,
    errors: AtomicU64,
    count: AtomicU64,
}

impl Connection {
    /// No error quotes the URL, which may hold a password.
    pub async fn open(url: &str, ca: Option<&Path>) -> Result<Self> {
        let wanted = "--state takes a redis:// or rediss:// URL, such as redis://127.0.0.1:6379";
        let url = url::Url::parse(url).context(wanted)?;
        ensure!(["redis", "rediss", "valkey", "valkeys"].contains(&url.scheme()), wanted);
        let secure = ["rediss", "valkeys"].contains(&url.scheme());
        ensure!(secure || ca.is_none(), "--state-ca needs a rediss:// URL");
        let mut info = url.into_connection_info().context("cannot read the URL of --state")?;
        if let Some(password) = std::env::var(PASSWORD).ok().filter(|_| info.redis_settings().password().is_none()) {
            let settings = info.redis_settings().clone();
            info =
                info.set_redis_settings(if password.is_empty() { settings } else { settings.set_password(password) });
        }
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = match ca {
            Some(ca) => {
                let roots = std::fs::read(ca).with_context(|| format!("cannot read {}", ca.display()))?;
                Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert: Some(roots) })
                    .with_context(|| format!("cannot read certificates from {}", ca.display()))?
            }
            None => Client::open(info)?,
        };
        let connection = Self { client, current: ArcSwapOption::empty(), errors: 0.into(), count: 0.into() };
        connection.reconnect().await?;
        Ok(connection)
    }

    /// Does nothing while there is a connection.
    pub async fn reconnect(&self) -> Result<(), Failure> {
        if !self.is_up() {
            let config = AsyncConnectionConfig::new().set_connection_timeout(Some(PATIENCE)).set_response_timeout(None);
            let new = self.client.get_multiplexed_async_connection_with_config(&config).await;
            let new = new.map_err(|error| self.failure(error))?;
            self.count.fetch_add(1, Relaxed);
            self.current.store(Some(Arc::new(new)));
        }
        Ok(())
    }

    pub fn is_up(&self) -> bool {
        self.current.load().is_some()
    }

    /// How often it has been made.
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    pub fn errors(&self) -> u64 {
        self.errors.load(Relaxed)
    }

    pub fn failure(&self, cause: impl std::fmt::Display) -> Failure {
        self.errors.fetch_add(1, Relaxed);
        Failure { address: self.client.get_connection_info().addr().to_string(), cause: cause.to_string() }
    }

    /// One round trip. The commands are never sent again: they may have been carried out. None of ours needs to be in a
    /// transaction, whose errors would hide their cause.
    pub async fn send<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Failure> {
        let connection = self.current.load_full().ok_or_else(|| self.failure("there is no connection"))?;
        let cause = match tokio::time::timeout(PATIENCE, commands.query_async(&mut (*connection).clone())).await {
            Ok(Ok(answer)) => return Ok(answer),
            // After a failover, the name may lead to the new primary.
            Ok(Err(error)) if error.is_io_error() || error.is_unrecoverable_error() || is_replica(&error) => {
                error.to_string()
            }
            Ok(Err(error)) => return Err(self.failure(error)),
            Err(_) => format!("no answer within {} s", PATIENCE.as_secs()),
        };
        self.current.compare_and_swap(&connection, None);
        Err(self.failure(cause))
    }
}

fn is_replica(error: &redis::RedisError) -> bool {
    error.clone().into_server_errors().is_some_and(|errors| errors.iter().any(|(_, it)| it.code() == "READONLY"))
}
