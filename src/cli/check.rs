//! `tooltap check`

use std::path::PathBuf;

use anyhow::Result;

use super::common::read_policy;
use super::log::note;
use super::output::{BAD_INPUT, FAILED, print};
use crate::engine::Engine;

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "POLICY")]
    policies: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<u8> {
    let mut status = 0;
    for path in &args.policies {
        match read_policy(path) {
            Ok((policy, mut problems)) => {
                if let Some(engine) = policy.map(|policy| Engine::offline(policy.into())) {
                    for example in &engine.policy.examples {
                        let Some(failure) = engine.try_example(example) else { continue };
                        problems.add_error(
                            example.span.clone(),
                            &format!("the example `{}` fails", example.name),
                            &failure,
                        );
                    }
                }
                let notes: String = problems.notes.iter().map(|note| format!("note: {note}\n")).collect();
                print(&format!("{problems}{notes}{}: {}\n", path.display(), problems.summary()))?;
                status = status.max(if problems.has_errors() { FAILED } else { 0 });
            }
            Err(error) => {
                note(&format!("error: {error:#}"));
                status = BAD_INPUT;
            }
        }
    }
    Ok(status)
}
