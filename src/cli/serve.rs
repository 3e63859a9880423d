//! `tooltap serve`

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;

use super::common::{Common, UpstreamOptions, warn_of_no_tap};
use super::note;
use crate::transport::http::model_tap::ModelTap;
use crate::transport::http::{Gateway, Guard, Upstream, tls};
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
    /// Also listen here, as the model tap
    #[arg(long, value_name = "ADDR", requires = "model_upstream")]
    model_listen: Option<String>,
    /// The model's API, which the tap stands in front of
    #[arg(long, value_name = "ORIGIN", requires = "model_listen")]
    model_upstream: Option<String>,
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

async fn bind(address: &str) -> Result<TcpListener> {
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
    let model = args
        .model_upstream
        .as_ref()
        .map(|url| Upstream::new(url, None, false).context("bad --model-upstream"))
        .transpose()?;
    if model.is_none() {
        warn_of_no_tap(&policy);
    }
    let tls =
        args.tls_cert.as_ref().zip(args.tls_key.as_ref()).map(|(chain, key)| tls::acceptor(chain, key)).transpose()?;
    super::block_on(tokio::runtime::Builder::new_multi_thread(), async {
        let listener = bind(&args.listen).await?;
        let address = listener.local_addr()?;
        let loops = upstream.url.socket_addrs(|| None).ok().filter(|_| upstream.url.port() == Some(address.port()));
        ensure!(!loops.is_some_and(|it| it.contains(&address)), "the upstream is tooltap's own address, {address}");
        let relay = args.common.start(policy).await?;
        let guard = |upstream: &Upstream, address: SocketAddr| {
            Guard::new(
                args.allow_host.iter().cloned().chain(upstream.url.host_str().map(String::from)),
                address.ip().is_loopback(),
            )
        };
        let stop = stop_signal()?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        if let Some((model, address)) = model.zip(args.model_listen.as_ref()) {
            let listener = bind(address).await?;
            let guard = guard(&model, listener.local_addr()?);
            note(&format!("tooltap: the model tap is at {scheme}://{}, for {model}", listener.local_addr()?));
            tokio::spawn(ModelTap::new(relay.clone(), model, guard).serve(listener, tls.clone()));
        }
        let guard = guard(&upstream, address);
        note(&format!("tooltap: listening on {scheme}://{address}, for {upstream}"));
        tokio::select! {
            () = Gateway::new(relay.clone(), upstream, guard).serve(listener, tls) => {}
            () = stop => {}
        }
        relay.stop().await;
        Ok(0)
    })
}
