//! The connection to Valkey. While it is down, commands fail at once, so that no call waits for a store that is gone.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use arc_swap::ArcSwapOption;
use dashmap::DashMap;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, FromRedisValue, IntoConnectionInfo, Pipeline, RedisResult, TlsCertificates,
};
use tokio::runtime::{Handle, Id};
use tokio::time::timeout;

use crate::base::large::is_aside;

pub const PASSWORD: &str = "TOOLTAP_STATE_PASSWORD";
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
    current: ArcSwapOption<Lanes>,
    errors: AtomicU64,
    count: AtomicU64,
}

/// A connection is driven by the runtime that made it, and waking another worker's takes as long as the store does. So each runtime
/// has its own. Large work uses the first, where no small call waits behind it.
struct Lanes {
    first: MultiplexedConnection,
    first_runtime: Id,
    /// `None` while a runtime's own is being made, and for a time after that failed.
    others: DashMap<Id, Option<MultiplexedConnection>>,
}

async fn connect(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_connection_timeout(Some(PATIENCE)).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await
}

impl Lanes {
    /// This runtime's connection or, until it has one, the first.
    fn own(self: &Arc<Self>, client: &Client) -> MultiplexedConnection {
        let runtime = Handle::current().id();
        let begin = || {
            let (lanes, client) = (self.clone(), client.clone());
            tokio::spawn(async move {
                if let Ok(own) = connect(&client).await {
                    return drop(lanes.others.insert(runtime, Some(own)));
                }
                tokio::time::sleep(PATIENCE).await;
                lanes.others.remove(&runtime);
            });
            None
        };
        let has_own = runtime != self.first_runtime && !is_aside();
        let own = has_own.then(|| self.others.entry(runtime).or_insert_with(begin).clone());
        own.flatten().unwrap_or_else(|| self.first.clone())
    }

    /// The first is in steady use. The others must not be closed as idle, or be found dead only by a call.
    fn keep_alive(self: &Arc<Self>) {
        for (runtime, mut lane) in self.others.iter().filter_map(|it| Some((*it.key(), it.value().clone()?))) {
            let lanes = self.clone();
            tokio::spawn(async move {
                if !matches!(timeout(PATIENCE, redis::cmd("PING").exec_async(&mut lane)).await, Ok(Ok(()))) {
                    lanes.others.remove(&runtime);
                }
            });
        }
    }
}

/// `None` after [`PATIENCE`]. That is counted in steps, so that a thread busy with a large result does not use it all up.
async fn patiently<T>(work: impl Future<Output = T>) -> Option<T> {
    const STEPS: u32 = 8;
    let mut work = std::pin::pin!(work);
    for _ in 0..STEPS {
        if let Ok(done) = timeout(PATIENCE / STEPS, &mut work).await {
            return Some(done);
        }
    }
    None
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
        connection.tend().await?;
        Ok(connection)
    }

    /// Connects, or keeps the connections that there are from going idle.
    pub async fn tend(&self) -> Result<(), Failure> {
        if let Some(lanes) = self.current.load_full() {
            lanes.keep_alive();
            return Ok(());
        }
        let first = connect(&self.client).await.map_err(|error| self.failure(error))?;
        self.count.fetch_add(1, Relaxed);
        let lanes = Lanes { first, first_runtime: Handle::current().id(), others: DashMap::new() };
        self.current.store(Some(Arc::new(lanes)));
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
        let lanes = self.current.load_full().ok_or_else(|| self.failure("there is no connection"))?;
        let cause = match patiently(commands.query_async(&mut lanes.own(&self.client))).await {
            Some(Ok(answer)) => return Ok(answer),
            // After a failover, the name may lead to the new primary.
            Some(Err(error)) if error.is_io_error() || error.is_unrecoverable_error() || is_replica(&error) => {
                error.to_string()
            }
            Some(Err(error)) => return Err(self.failure(error)),
            None => format!("no answer within {} s", PATIENCE.as_secs()),
        };
        self.current.compare_and_swap(&lanes, None);
        Err(self.failure(cause))
    }
}

fn is_replica(error: &redis::RedisError) -> bool {
    error.clone().into_server_errors().is_some_and(|errors| errors.iter().any(|(_, it)| it.code() == "READONLY"))
}
