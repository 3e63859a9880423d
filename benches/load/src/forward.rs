//! The least that a proxy on tooltap's HTTP stack can do and keep its promises: hold each message whole, and write a line to
//! a file before the answer leaves. It reads no JSON, and each client's connection has its own to the upstream.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{client, server};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::Mutex;

/// About as long as a call's record.
const LINE: [u8; 512] = [b'\n'; 512];

async fn converse(client: std::net::TcpStream, upstream: SocketAddr, trace: Arc<File>) -> Result<()> {
    client.set_nonblocking(true)?;
    let (client, upstream) = (TcpStream::from_std(client)?, TcpStream::connect(upstream).await?);
    [&client, &upstream].iter().try_for_each(|socket| socket.set_nodelay(true))?;
    let (sender, connection) = client::conn::http1::handshake(TokioIo::new(upstream)).await?;
    tokio::spawn(connection);
    let sender = Mutex::new(sender);
    let forward = async |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, Full::<Bytes>::new(body.collect().await?.to_bytes()));
        let mut sender = sender.lock().await;
        sender.ready().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        (&*trace).write_all(&LINE)?;
        anyhow::Ok(Response::from_parts(head, Full::new(body)))
    };
    let service = hyper::service::service_fn(&forward);
    Ok(server::conn::http1::Builder::new()
        .auto_date_header(false)
        .serve_connection(TokioIo::new(client), service)
        .await?)
}

/// Prints its address. Like tooltap, it has a runtime for each core, and gives them connections in turn.
pub fn run(upstream: SocketAddr, trace: &str) -> Result<()> {
    let trace = Arc::new(File::options().append(true).create(true).open(trace)?);
    let start = |_| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let handle = runtime.handle().clone();
        std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        Ok(handle)
    };
    let workers: Vec<_> = (0..std::thread::available_parallelism()?.get()).map(start).collect::<Result<_>>()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("{}", listener.local_addr()?);
    for (client, worker) in listener.incoming().zip(workers.iter().cycle()) {
        // The clients report what goes wrong.
        worker.spawn(converse(client?, upstream, trace.clone()));
    }
    Ok(())
}
