//! Text with `{placeholders}`, the only expression language of a policy.

#[derive(Debug, PartialEq, Eq)]
pub enum Piece<S> {
    Text(String),
    Slot(S),
}

/// What a placeholder of guidance stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slot {
    Value(usize),
    /// An argument of the call that was just made.
    Argument(String),
}

#[derive(Debug)]
pub struct Template<S = Slot>(pub Vec<Piece<S>>);

impl<S> Template<S> {
    /// `slot` resolves a placeholder's name; one that it does not know is left out.
    pub fn parse(mut text: &str, mut slot: impl FnMut(&str) -> Option<S>) -> Result<Self, &'static str> {
        let (mut pieces, mut plain) = (Vec::new(), String::new());
        while let Some(at) = text.find(['{', '}']) {
            plain.push_str(&text[..at]);
            let (brace, rest) = text[at..].split_at(1);
            if brace == "}" || rest.starts_with('{') {
                plain.push_str(brace);
                text = rest.strip_prefix(brace).unwrap_or(rest);
                continue;
            }
            let (name, after) = rest.split_once('}').ok_or("a `{` is not closed")?;
            pieces.extend((!plain.is_empty()).then(|| Piece::Text(std::mem::take(&mut plain))));
            pieces.extend(slot(name.trim()).map(Piece::Slot));
            text = after;
        }
        plain.push_str(text);
        pieces.extend((!plain.is_empty()).then_some(Piece::Text(plain)));
        Ok(Self(pieces))
    }

    pub fn slots(&self) -> impl Iterator<Item = &S> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Slot(slot) => Some(slot),
            Piece::Text(_) => None,
        })
    }

    pub fn fill(&self, mut slot: impl FnMut(&S) -> String) -> String {
        let pieces = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Slot(name) => slot(name),
        });
        pieces.collect()
    }
}

/// An argument of an advised call: JSON whose strings are templates.
#[derive(Debug)]
pub enum Argument {
    Spelled(String),
    Text(Template),
    List(Vec<Argument>),
    Table(Vec<(String, Argument)>),
}

impl Argument {
    pub fn cites(&self, slot: &Slot) -> bool {
        match self {
            Self::Spelled(_) => false,
            Self::Text(template) => template.slots().any(|cited| cited == slot),
            Self::List(items) => items.iter().any(|item| item.cites(slot)),
            Self::Table(members) => members.iter().any(|(_, value)| value.cites(slot)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubled_braces_are_braces() {
        let template = Template::parse("{{\"a\": {x}}} }", |name| Some(name.to_uppercase())).unwrap();
        assert_eq!(template.fill(String::clone), "{\"a\": X} }");
        assert_eq!(Template::parse("{x", |_| Some(())).unwrap_err(), "a `{` is not closed");
    }
}
