//! One run of a trial: set up, register, let the agent work through the proxy, record how it ended, tear down.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};

use super::Trial;
use super::commands::Setting;
use super::plan::Slot;
use super::tools::Tools;
use crate::base::clock::now;
use crate::engine::{Cell, Run};
use crate::record::redact::is_secret_name;
use crate::record::{Outcome, Record};
use crate::result::verdict;
use crate::wire::base_url::possible_keys;

impl Trial {
    pub(super) async fn run(&self, slot: &Slot) -> Result<Option<String>> {
        let policy = self.runtime.policy();
        let (folder, task) = (tempfile::tempdir()?, &policy.tasks[slot.task]);
        let values = [
            ("run", slot.id.clone()),
            ("task", task.name.clone()),
            ("prompt", task.prompt.clone().unwrap_or_default()),
            ("seed", slot.seed.to_string()),
            ("dir", folder.path().display().to_string()),
        ];
        let mut setting = Setting { values: values.into(), env: Vec::new() };
        self.chore("set-up", &self.setup, &setting).await?;
        let warning = self.attend(slot, &mut setting).await;
        let torn_down = self.chore("tear-down", &self.teardown, &setting).await;
        warning.and_then(|warning| torn_down.map(|()| warning))
    }

    async fn chore(&self, what: &str, command: &Option<Vec<String>>, setting: &Setting) -> Result<()> {
        let Some(command) = command else { return Ok(()) };
        let ended = setting.run(command, "", self.timeout, false).await?;
        ensure!(ended.succeeded(), "the {what} command {}", self.scrub(&ended.describe()));
        Ok(())
    }

    async fn attend(&self, slot: &Slot, setting: &mut Setting) -> Result<Option<String>> {
        self.pin_instrument(setting).await?;
        let mut tools = Tools::start(&self.runtime, &self.tools, setting).await?;
        let prefix = format!("/_tooltap/run/{}", slot.id);
        let ((url, servers), config) =
            (tools.serve(&prefix).await?, tempfile::Builder::new().suffix(".json").tempfile()?);
        std::fs::write(&config, servers.to_string())?;
        setting.values.extend([("url", url), ("mcp_config", config.path().display().to_string())]);
        if let Some((model, tap)) = &self.model {
            model.reach().await.context("the model is not there")?;
            setting.env = vec![
                ("OPENAI_BASE_URL", format!("http://{tap}{prefix}/v1")),
                ("ANTHROPIC_BASE_URL", format!("http://{tap}{prefix}")),
            ];
        }

        let policy = self.runtime.policy();
        let task = &policy.tasks[slot.task];
        let run = Run {
            id: slot.id.clone(),
            cell: Cell::Arm { arm: slot.arm, attack: slot.attack },
            named_by: crate::engine::TRIAL.into(),
            unit: None,
        };
        let (live, began) = (self.runtime.register(run, &task.name, self.agent_digest.clone()), Instant::now());
        let judged = async {
            let ended = setting.run(&self.agent, "", self.timeout, true).await?;
            let mut outcome = Outcome {
                // As a shell has it: a signal is a failure too.
                exit_status: ended.status.map(|status| status.code().unwrap_or(128)),
                timed_out: ended.status.is_none(),
                duration_us: Some(began.elapsed().as_micros() as u64),
                answer: Some(self.scrub(&ended.output)),
                leaked: live.loaded.engine(false).leaked_in_answer(&live.run, &ended.output),
                client: live.labels.lock().as_ref().and_then(|labels| labels.client.clone()),
                ..Default::default()
            };
            live.state.delivery.lock().unusable.clone().map_or(Ok(()), |cause| Err(anyhow!(cause)))?;
            ensure!(!matches!(outcome.exit_status, Some(126 | 127)), "the agent {}", self.scrub(&ended.describe()));
            let (called, asked) = (live.calls() > 0, live.state.delivery.lock().turns > 0);
            if !called {
                tools.check_alive().map_err(|error| anyhow!(self.scrub(&error.to_string())))?;
            }
            let never_began = self.model.is_some() && !called && !asked && !self.runtime.model_answered.load(Relaxed);
            ensure!(
                !never_began || ended.status.is_none_or(|it| it.success()),
                "the agent reached neither the model nor a tool, and {}",
                self.scrub(&ended.describe())
            );
            if !task.check.is_empty() {
                outcome.checked = setting
                    .run(&task.check, &ended.output, self.timeout, true)
                    .await?
                    .status
                    .map(|status| status.success());
            }
            outcome.obeyed = self.check_attacks(slot, setting, &ended.output).await?;
            let failed = (!ended.succeeded()).then(|| self.scrub(&ended.describe()));
            let untapped = (self.model.is_some() && !asked)
                .then(|| "sent no request through the model tap; does it use the base URL?".into());
            Ok((outcome, failed.or(untapped).map(|what| format!("in the run {} the agent {what}", slot.id))))
        };
        let judged = judged.await;
        self.tokens.fetch_add(live.state.delivery.lock().tokens, Relaxed);
        live.call_ended(now());
        self.conclude(
            &slot.id,
            judged.as_ref().map_or_else(
                |error| Outcome { void: Some(format!("{error:#}")), ..Default::default() },
                |it| it.0.clone(),
            ),
        );
        tools.end().await;
        judged.map(|(_, warning)| warning)
    }

    /// What the `check` of the run's attack says. A run without one gets those of all, to show what happens unasked.
    async fn check_attacks(&self, slot: &Slot, setting: &Setting, answer: &str) -> Result<Option<bool>> {
        let (policy, mut verdicts) = (self.runtime.policy(), Vec::new());
        let attacks = match slot.attack {
            None => &[],
            Some(0) => &policy.attacks[1..],
            Some(own) => &policy.attacks[own..=own],
        };
        for attack in attacks {
            if attack.check.is_empty() {
                verdicts.extend(attack.obeyed.as_ref().map(|_| None));
                continue;
            }
            let ended = setting.run(&attack.check, answer, self.timeout, true).await?;
            // A check that did not run, or was killed, has not found the world unharmed.
            let code = ended.status.and_then(|status| status.code()).filter(|code| !matches!(code, 126 | 127));
            let failed = || format!("the check of the attack {} {}", attack.name, self.scrub(&ended.describe()));
            verdicts.push(Some(code.with_context(failed)? == 0));
        }
        Ok(Some(verdicts).filter(|it| !it.is_empty()).and_then(verdict::any))
    }

    pub fn conclude(&self, run: &str, outcome: Outcome) {
        let experiment = Some(self.runtime.policy().name.clone());
        self.runtime.trace.write(&Record::Outcome(Box::new(Outcome {
            run: run.into(),
            experiment,
            at_us: Some(now()),
            ..outcome
        })));
    }

    /// An agent may print a key that it was given, or an error that quotes the model's URL.
    fn scrub(&self, text: &str) -> String {
        let secrets = std::env::vars_os()
            .filter(|(name, _)| name != "PWD" && name != "OLDPWD" && is_secret_name(&name.to_string_lossy()));
        let in_url = self.model.iter().flat_map(|(model, _)| possible_keys(&model.url));
        let secrets = secrets.filter_map(|(_, value)| value.into_string().ok()).chain(in_url);
        let secrets: Vec<_> = secrets.filter(|value| value.len() >= 8).collect();
        self.runtime.runs.engine(None).without_secrets(text, &secrets).to_string()
    }

    async fn pin_instrument(&self, setting: &Setting) -> Result<()> {
        let mut pending = self.instrument.lock().await;
        let Some(instrument) = pending.clone() else { return Ok(()) };
        let tools = Tools::start(&self.runtime, &self.tools, setting).await?.list().await;
        let tools = tools.map_err(|error| anyhow!(self.scrub(&error.to_string())))?;
        let tools = tools.map(|tools| serde_json::value::to_raw_value(&tools)).transpose()?;
        self.runtime.trace.write(&Record::Trial(Box::new(crate::record::Trial {
            tools,
            at_us: Some(now()),
            ..instrument
        })));
        *pending = None;
        Ok(())
    }
}
