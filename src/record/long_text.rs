//! A text that is compressed as it grows. The handles for a result of tiny values may be many times as long as the result, and they
//! are wanted twice: in the answer and in its record.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A shorter text is held as it is.
const PART: usize = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LongText {
    packed: Vec<Box<[u8]>>,
    rest: String,
}

impl LongText {
    pub fn push(&mut self, mut text: &str) {
        while self.rest.len() + text.len() > PART {
            let (start, later) = text.split_at(text.floor_char_boundary(PART.saturating_sub(self.rest.len())));
            self.rest += start;
            let Ok(packed) = zstd::bulk::compress(self.rest.as_bytes(), 1) else { return self.rest += later };
            self.packed.push(packed[..].into());
            self.rest.clear();
            text = later;
        }
        self.rest += text;
    }

    pub fn is_empty(&self) -> bool {
        self.packed.is_empty() && self.rest.is_empty()
    }

    /// Its length, or a few bytes more.
    pub fn most_bytes(&self) -> usize {
        self.packed.len() * PART + self.rest.len()
    }

    /// All of it, if it is short.
    pub fn as_short(&self) -> Option<&str> {
        self.packed.is_empty().then_some(&self.rest)
    }

    pub fn text(&self) -> Cow<'_, str> {
        self.as_short().map_or_else(|| self.to_string().into(), Cow::Borrowed)
    }

    pub fn parts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let unpacked = |part: &[u8]| String::from_utf8(zstd::decode_all(part).ok()?).ok();
        let packed = self.packed.iter().map(move |part| unpacked(part).expect("this process compressed it").into());
        packed.chain([self.rest.as_str().into()])
    }
}

/// It stays as it is, however long.
impl From<String> for LongText {
    fn from(rest: String) -> Self {
        Self { packed: Vec::new(), rest }
    }
}

impl<'t> Extend<&'t str> for LongText {
    fn extend<T: IntoIterator<Item = &'t str>>(&mut self, texts: T) {
        texts.into_iter().for_each(|text| self.push(text));
    }
}

impl<'t> FromIterator<&'t str> for LongText {
    fn from_iter<T: IntoIterator<Item = &'t str>>(texts: T) -> Self {
        let mut all = Self::default();
        all.extend(texts);
        all
    }
}

impl fmt::Display for LongText {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.parts().try_for_each(|part| out.write_str(&part))
    }
}

impl Serialize for LongText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for LongText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_and_is_written_as_the_plain_text_is() {
        let mut random = fastrand::Rng::with_seed(18);
        let pieces: Vec<_> = (0..40).map(|it| "读\"😀\n".repeat(random.usize(..[9, 70_000][it % 2]))).collect();
        let (text, plain) = (LongText::from_iter(pieces.iter().map(String::as_str)), pieces.concat());
        assert!(text.as_short().is_none() && text.parts().all(|part| part.len() <= PART));
        assert!(text.text() == plain && serde_json::json!(text) == plain);
        assert!(serde_json::to_string(&text).unwrap() == serde_json::to_string(&plain).unwrap());
    }
}
