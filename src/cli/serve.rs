//! `tooltap serve`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;

use super::common::{Common, UpstreamOptions};
use super::note;
use crate::transport::http::{Gateway, Guard, tls};
use crate::transport::stop_signal;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// The address to listen on; a port alone is on loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7410")]
    listen: String,
    /// The server's URL. A request's path is forwarded as it came
    #[arg(long, value_name = "URL")]
    upstream: String,
    #[command(flatten)]
    upstream_options: UpstreamOptions,
    /// Listen with TLS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Accept this name in Host and Origin headers, beside loopback and the upstream's own; `*` accepts any
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
}

pub async fn bind(address: &str) -> Result<TcpListener> {
    let port = address.strip_prefix(':').unwrap_or(address).parse::<u16>();
    let address = port.map_or_else(|_| address.into(), |port| format!("127.0.0.1:{port}"));
    TcpListener::bind(&address).await.with_context(|| format!("cannot listen on {address}"))
}

pub fn run(args: Args) -> Result<u8> {
    let policy = args.common.policy()?;
    let upstream = args.upstream_options.connect(&args.upstream)?;
    ensure!(
        upstream.url.query().is_none(),
        "each request is forwarded with its own query, so put the query in the client's URL, not in --upstream"
    );
    let tls =
        args.tls_cert.as_ref().zip(args.tls_key.as_ref()).map(|(chain, key)| tls::acceptor(chain, key)).transpose()?;
    super::block_on(tokio::runtime::Builder::new_multi_thread(), async {
        let listener = bind(&args.listen).await?;
        let address = listener.local_addr()?;
        let loops = upstream.url.socket_addrs(|| None).ok().filter(|_| upstream.url.port() == Some(address.port()));
        ensure!(!loops.is_some_and(|it| it.contains(&address)), "the upstream is tooltap's own address, {address}");
        let relay = args.common.start(policy)?;
        let hosts = args.allow_host.iter().cloned().chain(upstream.url.host_str().map(String::from));
        let guard = Guard::new(hosts, address.ip().is_loopback());
        let stop = stop_signal()?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        note(&format!("tooltap: listening on {scheme}://{address}, for {upstream}"));
        tokio::select! {
            () = Gateway::new(relay.clone(), upstream, guard).serve(listener, tls) => {}
            () = stop => {}
        }
        relay.stop();
        Ok(0)
    })
}
