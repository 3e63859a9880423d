//! The server's side of SSE streams that stay open.
//!
//! Each gets one event when it opens and another when the server reads a line, so that its client can show that it was
//! still live after memory was measured.

use std::sync::Mutex;

pub const EVENT: &str =
    "event: message\ndata: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/tools/list_changed\"}\n\n";

/// Sends the event, and says whether it could.
type Stream = Box<dyn FnMut() -> bool + Send>;

static OPEN: Mutex<Vec<Stream>> = Mutex::new(Vec::new());

pub fn keep(mut stream: impl FnMut() -> bool + Send + 'static) {
    // Locked first, or a line could be read between the last stream's first event and its joining the list.
    let mut open = OPEN.lock().expect("no holder panics");
    if stream() {
        open.push(Box::new(stream));
    }
}

pub fn send_on_each_line() {
    std::thread::spawn(|| {
        for _ in std::io::stdin().lines() {
            // A stream that the proxy has dropped is left for its client to report.
            OPEN.lock().expect("no holder panics").retain_mut(|stream| stream());
        }
    });
}
