//! `tooltap check`

use std::path::PathBuf;

use anyhow::Result;

use super::common::read_policy;
use super::{BAD_INPUT, FAILED, note, print};

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "POLICY")]
    policies: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<u8> {
    let mut status = 0;
    for path in &args.policies {
        match read_policy(path) {
            Ok((policy, problems)) => {
                print(&format!("{problems}{}: {}\n", path.display(), problems.summary()))?;
                status = status.max(if policy.is_some() { 0 } else { FAILED });
            }
            Err(error) => {
                note(&format!("error: {error:#}"));
                status = BAD_INPUT;
            }
        }
    }
    Ok(status)
}
