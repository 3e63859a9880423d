//! However a stream is cut into chunks, its events join up to it, and hold the data that a line-by-line reading gives.
#![no_main]

use tooltap::wire::sse::{Event, Splitter};

fn split<'a>(chunks: impl Iterator<Item = &'a [u8]>) -> Vec<Event> {
    let (mut splitter, mut events) = (Splitter::default(), Vec::new());
    for chunk in chunks {
        splitter.push(chunk);
        events.extend(std::iter::from_fn(|| splitter.next_event()));
    }
    events.extend(splitter.finish());
    events
}

fn data(events: &[Event]) -> Vec<String> {
    events.iter().map(|event| String::from_utf8_lossy(&event.data()).into_owned()).filter(|it| !it.is_empty()).collect()
}

fn read_plainly(stream: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(stream).replace("\r\n", "\n").replace('\r', "\n");
    let events = text.strip_prefix('\u{feff}').unwrap_or(&text).split("\n\n").map(|event| {
        let fields = event.split('\n').map(|line| line.split_once(':').unwrap_or((line, "")));
        let lines = fields.filter(|(name, _)| *name == "data").map(|(_, it)| it.strip_prefix(' ').unwrap_or(it));
        lines.collect::<Vec<_>>().join("\n")
    });
    events.filter(|data| !data.is_empty()).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, stream @ ..] = input else { return };
    let events = split(stream.chunks(usize::from(*size) + 1));
    assert_eq!(events.iter().flat_map(|event| event.bytes.to_vec()).collect::<Vec<_>>(), stream);
    let expected = read_plainly(stream);
    assert_eq!(data(&events), expected);

    let new = ["x", "x\ny\nz"][usize::from(size % 2)];
    let changed: Vec<_> =
        events.iter().flat_map(|it| if it.data().is_empty() { it.bytes.clone() } else { it.with_data(new) }).collect();
    assert_eq!(read_plainly(&changed), vec![new; expected.len()]);
});
