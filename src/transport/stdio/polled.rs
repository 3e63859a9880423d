//! A standard stream that is a pipe or a socket, polled like any other.

use std::io::{stderr, stdin, stdout};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use parking_lot::Mutex;
use rustix::fs::{FileType, OFlags, fcntl_getfl, fcntl_setfl, fstat};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;

static FOUND: Mutex<Vec<(OwnedFd, OFlags)>> = Mutex::new(Vec::new());

enum Stream {
    Pipe(OwnedFd),
    Socket(UnixStream),
}

/// One that is also standard error stays blocking, since the server writes to that.
fn take(stream: BorrowedFd) -> Option<Stream> {
    let about = fstat(stream).ok()?;
    let kind = FileType::from_raw_mode(about.st_mode);
    let shared = fstat(stderr()).is_ok_and(|it| (it.st_dev, it.st_ino) == (about.st_dev, about.st_ino));
    if shared || !matches!(kind, FileType::Fifo | FileType::Socket) {
        return None;
    }
    let (flags, own) = (fcntl_getfl(stream).ok()?, stream.try_clone_to_owned().ok()?);
    FOUND.lock().push((own.try_clone().ok()?, flags));
    fcntl_setfl(stream, flags | OFlags::NONBLOCK).ok()?;
    Some(if kind == FileType::Fifo {
        Stream::Pipe(own)
    } else {
        Stream::Socket(UnixStream::from_std(own.into()).ok()?)
    })
}

pub fn input() -> Option<Box<dyn AsyncRead + Send + Unpin>> {
    Some(match take(stdin().as_fd())? {
        Stream::Pipe(pipe) => Box::new(pipe::Receiver::from_owned_fd(pipe).ok()?),
        Stream::Socket(socket) => Box::new(socket),
    })
}

pub fn output() -> Option<Box<dyn AsyncWrite + Send + Unpin>> {
    Some(match take(stdout().as_fd())? {
        Stream::Pipe(pipe) => Box::new(pipe::Sender::from_owned_fd(pipe).ok()?),
        Stream::Socket(socket) => Box::new(socket),
    })
}

pub fn release() {
    FOUND.lock().drain(..).rev().for_each(|(stream, flags)| _ = fcntl_setfl(stream, flags));
}
