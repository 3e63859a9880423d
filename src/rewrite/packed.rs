//! Texts without their white space. Agents indent JSON again and change line ends, so that is how texts are compared.

pub fn packed(text: &str) -> String {
    // Without a branch, since prose has a space every few bytes.
    let (mut bytes, mut kept) = (vec![0; text.len()], 0);
    for byte in text.bytes() {
        bytes[kept] = byte;
        kept += usize::from(!byte.is_ascii_whitespace());
    }
    bytes.truncate(kept);
    String::from_utf8(bytes).expect("only whole characters were left out")
}

pub fn packed_size(text: &str) -> usize {
    // Counted in a byte and without a branch, a chunk takes a few vector instructions.
    let is_space = |byte: u8| (byte == b' ') | (byte == b'\n') | (byte == b'\r') | (byte == b'\t') | (byte == 0x0c);
    let spaces = |chunk: &[u8]| chunk.iter().fold(0, |count: u8, byte| count + u8::from(is_space(*byte)));
    text.len() - text.as_bytes().chunks(224).map(|chunk| usize::from(spaces(chunk))).sum::<usize>()
}

/// About the first `bytes` of the packed text.
pub fn packed_start(text: &str, bytes: usize) -> String {
    take(text.chars(), bytes).collect()
}

/// About the last `bytes` of the packed text.
pub fn packed_end(text: &str, bytes: usize) -> String {
    take(text.chars().rev(), bytes).collect::<Vec<_>>().into_iter().rev().collect()
}

fn take(letters: impl Iterator<Item = char>, mut bytes: usize) -> impl Iterator<Item = char> {
    letters.filter(|letter| !letter.is_ascii_whitespace()).map_while(move |letter| {
        bytes = bytes.checked_sub(letter.len_utf8())?;
        Some(letter)
    })
}
