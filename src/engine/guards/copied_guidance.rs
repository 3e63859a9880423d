//! Refuses a write that holds the words of the run's arm, or our frame, which were no part of the data.

use crate::engine::guard::{Guard, Refusal, Request, Stage};
use crate::record::Status;
use crate::rewrite::addition;
use crate::rewrite::cap::ask::within;
use crate::rewrite::wording::Wording;

pub const GUARD: Guard = Guard { stage: Stage::AsSent, check };

fn check(request: &Request) -> Option<Refusal> {
    let engine = Some(request.engine).filter(|_| request.may_write())?;
    let in_frame = || {
        let mut texts =
            (engine.has_spoken(request.run) || request.facts.spoken.contains(&None)).then(|| request.texts())?;
        texts.any(addition::has_frame).then(|| "the lines and keys that are marked tooltap".into())
    };
    let unmarked = |wording: &Wording| {
        let decoded = || request.decoded().find_map(|text| Some(text[wording.in_text(text)?].into()));
        wording.in_json(request.args()?).or_else(decoded)
    };
    let current = engine.wording(request.run);
    let earlier = request.facts.spoken.iter().flatten().filter(|it| current.is_none_or(|now| !now.words.contains(it)));
    let earlier = Some(Wording::new(earlier.cloned().collect())).filter(|wording| !wording.is_empty());
    current.into_iter().chain(&earlier).find_map(unmarked).or_else(in_frame).map(|words: String| refusal(&words))
}

fn refusal(words: &str) -> Refusal {
    let text = format!(
        "tooltap: this call was not made. It holds guidance that was added to a result, and that is no part of the data: \
         {:?}. Leave that out, and call again.",
        within(words.trim(), 120)
    );
    (Status::Blocked, text)
}
