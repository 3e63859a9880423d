//! Lines on their way to the client. They wait in a queue, so that a task which is cancelled cuts none short.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use super::streams::{self, Output};
use crate::wire::chain::Inner;

pub struct Outgoing {
    /// With what the client was last told that we are, if it is a tooltap.
    queue: Mutex<(VecDeque<Bytes>, Option<Inner>)>,
    /// With what is left of the part that is being written.
    stream: tokio::sync::Mutex<(Output, Bytes)>,
}

impl Outgoing {
    pub fn new(is_tooltap: bool) -> Self {
        let queue = Mutex::new((VecDeque::new(), is_tooltap.then_some(Inner::Server)));
        Self { queue, stream: (streams::output(), Bytes::new()).into() }
    }

    /// `parts` make whole lines.
    pub fn push(&self, we_are: Inner, parts: Vec<Bytes>) {
        let (queue, told) = &mut *self.queue.lock();
        if told.as_mut().is_some_and(|told| std::mem::replace(told, we_are) != we_are) {
            queue.push_back(we_are.line().into());
        }
        queue.extend(parts);
    }

    /// Writes all that is queued. Dropping the future loses nothing.
    pub async fn flush(&self) -> std::io::Result<()> {
        let (stream, part) = &mut *self.stream.lock().await;
        loop {
            stream.write_all_buf(part).await.inspect_err(|_| self.queue.lock().0.clear())?;
            let Some(next) = self.queue.lock().0.pop_front() else { return stream.flush().await };
            *part = next;
        }
    }
}
