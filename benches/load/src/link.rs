//! A client's connection: HTTP/1.1, the same in TLS, or the pipes of a command.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde::Deserialize;

use crate::http1::Reader;

pub const VERSION: &str = "2026-07-28";

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Target {
    Http { address: SocketAddr, ca: Option<PathBuf> },
    Command { command: Vec<String> },
}

pub trait Duplex: Read + Write + Send {}
impl<T: Read + Write + Send> Duplex for T {}

pub enum Link {
    Http { reader: Reader<Box<dyn Duplex>>, address: SocketAddr },
    Pipes { child: Child, output: BufReader<ChildStdout>, line: Vec<u8> },
}

/// With a time limit, so that a proxy that hangs fails the benchmark and does not hang it.
pub fn connect(address: SocketAddr) -> Result<TcpStream> {
    ensure!(address.ip().is_loopback(), "load goes to loopback only, and {address} is not");
    let socket = TcpStream::connect(address).with_context(|| format!("cannot connect to {address}"))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(Duration::from_secs(60)))?;
    Ok(socket)
}

/// Offers one cipher suite, since servers that chose for themselves would not be doing the same work.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly, and no handshake is timed")]
fn secure(socket: TcpStream, ca: &Path) -> Result<impl Duplex + use<>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca)?)?;
    let cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    let config =
        ClientConfig::builder_with_provider(Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() }))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_no_client_auth();
    Ok(StreamOwned::new(ClientConnection::new(Arc::new(config), "localhost".try_into()?)?, socket))
}

impl Link {
    pub fn open(target: &Target) -> Result<Self> {
        match target {
            Target::Http { address, ca } => {
                let socket = connect(*address)?;
                let stream: Box<dyn Duplex> = match ca {
                    Some(ca) => Box::new(secure(socket, ca)?),
                    None => Box::new(socket),
                };
                Ok(Self::Http { reader: Reader::new(stream), address: *address })
            }
            Target::Command { command } => {
                let (program, args) = command.split_first().context("the command is empty")?;
                let mut child =
                    Command::new(program).args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
                let output = BufReader::new(child.stdout.take().context("no pipe")?);
                Ok(Self::Pipes { child, output, line: Vec::new() })
            }
        }
    }

    /// Sends a call of `search` and gives the answer's body. Over pipes the command names the run.
    pub fn call(&mut self, run: &str, message: &str) -> Result<&[u8]> {
        match self {
            Self::Http { reader, address } => {
                let request = format!(
                    "POST /mcp HTTP/1.1\r\nhost: {address}\r\ncontent-type: application/json\r\n\
                     accept: application/json, text/event-stream\r\nmcp-protocol-version: {VERSION}\r\n\
                     mcp-method: tools/call\r\nmcp-name: search\r\ntooltap-run: {run}\r\n\
                     content-length: {}\r\n\r\n{message}",
                    message.len()
                );
                reader.stream().write_all(request.as_bytes())?;
                let status = reader.head()?.context("the connection closed")?;
                ensure!(status.starts_with("HTTP/1.1 200"), "the answer is {status}");
                reader.body()
            }
            Self::Pipes { child, output, line } => {
                child.stdin.as_mut().context("no pipe")?.write_all(format!("{message}\n").as_bytes())?;
                line.clear();
                ensure!(output.read_until(b'\n', line)? > 0, "the command ended");
                Ok(line)
            }
        }
    }

    /// Waits for a command to end, so that its trace is whole when the benchmark reads it.
    pub fn close(self) -> Result<()> {
        if let Self::Pipes { mut child, .. } = self {
            let status = child.wait()?;
            ensure!(status.success(), "the command ended with {status}");
        }
        Ok(())
    }
}
