//! Rows that are looked up by their word. It only grows, and a copy is cheap.

use super::hash_index::{HashIndex, hash_of};
use super::rows::{Row, RowNumber, Rows};

#[derive(Clone)]
pub struct Table<Note = ()> {
    rows: Rows<Note>,
    by_word: HashIndex,
}

impl<Note> Default for Table<Note> {
    fn default() -> Self {
        Self { rows: Rows::default(), by_word: HashIndex::default() }
    }
}

impl<Note: Copy + PartialEq> Table<Note> {
    pub fn rows(&self) -> &Rows<Note> {
        &self.rows
    }

    pub fn into_rows(self) -> Rows<Note> {
        self.rows
    }

    /// The rows with this word, the latest first.
    pub fn get(&self, word: &str) -> impl Iterator<Item = Row<'_, Note>> {
        self.by_word.get(hash_of(word)).map(|number| self.rows.get(number)).filter(move |row| row.word == word)
    }

    pub fn has(&self, row: Row<Note>) -> bool {
        self.get(row.word).any(|known| known == row)
    }

    pub fn push(&mut self, row: Row<Note>) -> RowNumber {
        let number = self.rows.push(row);
        self.by_word.insert(hash_of(row.word), number);
        number
    }

    /// Says whether the row was new.
    pub fn push_if_new(&mut self, row: Row<Note>) -> bool {
        let is_new = !self.has(row);
        if is_new {
            self.push(row);
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_and_each_copy_answer_as_a_plain_list_does() {
        let mut random = fastrand::Rng::with_seed(18);
        let mut text = || match random.u8(..) {
            0 => "é".repeat(random.usize(..50_000)),
            1..8 => String::new(),
            _ => random.u16(..3000).to_string(),
        };
        let texts: Vec<_> = (0..6000).map(|_| (text(), text())).collect();
        let all: Vec<_> = texts.iter().map(|(word, meaning)| Row::new(word, meaning, word.len() as u8)).collect();
        let (mut table, mut copies) = (Table::default(), Vec::new());
        for (count, row) in all.iter().enumerate() {
            copies.extend((count % 997 == 0).then(|| (table.clone(), &all[..count])));
            let number = table.push(*row);
            assert_eq!(table.rows().get(number), *row);
        }
        for (copy, listed) in &copies {
            assert!(copy.rows().iter().rev().eq(listed.iter().copied().rev()));
            assert!(table.rows().starting_at(copy.rows().next_number()).eq(all[listed.len()..].iter().copied()));
            for word in all.iter().step_by(41).map(|row| row.word) {
                assert!(copy.get(word).eq(listed.iter().copied().rev().filter(|row| row.word == word)), "{word}");
            }
        }
    }
}
