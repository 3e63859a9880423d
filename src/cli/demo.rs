//! `tooltap demo`

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::analysis::Analysis;
use super::common::load_policy;
use super::output::print;
use crate::base::random::random_hex;
use crate::demo::{POLICY, agent, server};

const RUNS_IN_EACH_ARM: usize = 10;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    /// Leave the policy, the trace and the report in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(clap::Subcommand)]
enum Part {
    /// Be the demo's document server, on the standard streams
    Server {
        /// Decides the cursors and locks that the server hands out
        #[arg(long, default_value = "demo")]
        seed: String,
    },
}

pub fn run(args: Args) -> Result<u8> {
    if let Some(Part::Server { seed }) = args.part {
        return Ok(server::serve_documents(&seed).map(|()| 0)?);
    }
    let scratch = args.out.is_none().then(tempfile::tempdir).transpose()?;
    let folder =
        args.out.as_deref().or(scratch.as_ref().map(|it| it.path())).context("there is no folder to work in")?;
    let (policy_file, trace) = (folder.join("five-arms.toml"), folder.join("trace"));
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let edited = std::fs::read(&policy_file).is_ok_and(|old| old != POLICY.as_bytes());
    anyhow::ensure!(!edited, "{} is not the demo's policy; name another folder", policy_file.display());
    std::fs::write(&policy_file, POLICY).with_context(|| format!("cannot write {}", policy_file.display()))?;
    let (policy, tooltap) = (load_policy(&policy_file)?, std::env::current_exe()?);

    print("A scripted agent looks for a document on the third page of a search, through the proxy.\n")?;
    print("The policy strips the server's footer and cursor in every arm. This is the first page in each.\n")?;
    // A folder that is used again gains runs.
    let batch = random_hex(6);
    for arm in policy.arms.iter().filter(|arm| arm.weight > 0.0) {
        for number in 1..=RUNS_IN_EACH_ARM {
            let mut proxy = Command::new(&tooltap);
            proxy.arg("stdio").arg("--policy").arg(&policy_file).arg("--trace").arg(&trace).arg("--record-results");
            proxy.args([
                "--arm",
                &arm.name,
                "--run",
                &format!("{}-{number}-{batch}", arm.name),
                "--task",
                "launch_date",
                "--",
            ]);
            let seen = agent::run(proxy.arg(&tooltap).args(["demo", "server"]))?;
            if number == 1 {
                let ours = seen.instructions.lines().filter(|line| !["", server::INSTRUCTIONS].contains(line));
                let lines = ours
                    .map(|line| format!("(in instructions) {line}"))
                    .chain(seen.first_result.lines().map(String::from));
                print(&format!(
                    "\n{}\n{}",
                    arm.name,
                    lines.map(|line| format!("    {line}").trim_end().to_owned() + "\n").collect::<String>()
                ))?;
            }
        }
    }
    print("\n")?;
    let report = args
        .out
        .as_ref()
        .map_or_else(|| std::env::temp_dir().join(format!("tooltap-demo-{batch}.html")), |out| out.join("report.html"));
    super::report::conclude(
        &Analysis { policy: Some(policy_file), ended: true, traces: vec![trace], ..Default::default() },
        &report,
    )?;
    print(
        "\nThe agent is a script that passes on any cursor it is shown. These scores show that the plumbing works.\n",
    )?;
    print("They are no evidence about models.\n").map(|()| 0)
}
