//! Reboots hosts, each in its turn, and proves that each did.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tfleet_base::clock::in_seconds;
use tfleet_base::error::Result;
use tfleet_base::parallel::in_parallel;
use tfleet_base::wording::count;
use tfleet_base::{bail, shell};
use tfleet_model::HostName;
use tfleet_model::fleet::{self, Host};
use tfleet_model::outcome::Outcome;
use tfleet_process::{self as process, DeferInterrupts, Job};
use tfleet_rollout::RolloutPolicy;
use tfleet_tools::ssh::{SSH_FAILED, has_changed_key, login};
use tfleet_tools::tool::StepContext;
use tfleet_tools::tool::events::Event;
use tfleet_tools::toolset;

use super::ending;
use super::run::InTurn;
use crate::team::TeamRun;
use crate::world::{CommandInTurn, HostOptions, OnHosts, wait};

const STEP: &str = "reboot";
const BOOT: &str = include_str!("../../adapters/host/boot.sh");
const REBOOT: &str = include_str!("../../adapters/host/reboot.sh");
const TIME_TO_ANSWER: Duration = Duration::from_secs(30);
/// A machine that is going down may take a connection and never answer it.
const TIME_FOR_TRY: Duration = Duration::from_secs(10);
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

pub struct Reboot<'a> {
    pub options: HostOptions<'a>,
    pub run: &'a TeamRun<'a>,
    pub policy: RolloutPolicy,
    pub is_only_if_needed: bool,
}

/// What a host says of the boot that it is in.
#[derive(Debug, PartialEq)]
struct Boot {
    id: String,
    may_reboot: bool,
    /// `None` if it has no way to tell.
    needs_reboot: Option<bool>,
}

impl Reboot<'_> {
    pub fn run(&self) -> Result<()> {
        let HostOptions {
            project,
            target,
            report,
            ..
        } = self.options;
        self.run.lock()?;
        let loaded = &Arc::new(toolset::load_fleet_to_connect(project, None)?);
        let selected = loaded.select_to_change(target)?;
        report(Event::Started);
        let _deferred = DeferInterrupts::start()?;
        let in_turn = InTurn {
            options: self.options,
            run: self.run,
            loaded,
            policy: self.policy.clone(),
            command: CommandInTurn {
                on_batch: &|context, hosts| Ok(self.reboot_batch(context, hosts)),
                restarts: true,
            },
            narrow: Some(&|on| self.choose(on, &selected)),
            has_collectors: false,
        };
        let ended = in_turn.run()?;
        if ended.seen.selected.is_empty() {
            log::info!(
                "nothing to do: no host needs a reboot ({})",
                count(selected.len(), "host")
            );
        }
        ending::conclude_turns(ended, report)
    }

    /// What would fail on a host that is drained is refused now. One that does not answer fails in its own time.
    fn choose(&self, on: OnHosts, selected: &[&Host]) -> Result<BTreeSet<HostName>> {
        let mut here = Command::new("sh");
        here.args(["-c", BOOT]).env("PATH", "/usr/bin:/bin");
        let own = Boot::parse(&Job::new(here).timeout(TIME_TO_ANSWER).run()?.stdout);
        on.receipts.probe(selected, TIME_TO_ANSWER)?;
        let boots = in_parallel(selected, on.context.parallelism.hosts(), |host| {
            ask(on.context, host, TIME_TO_ANSWER)
        });

        let mut chosen = BTreeSet::new();
        for (host, boot) in selected.iter().zip(boots) {
            let (name, receipt) = (&host.name, on.receipts.receipt_of(host));
            if let Some(connection) = on.context.loaded.fleet.connection_without_ssh(host) {
                bail!("{name} cannot be rebooted, since its connection is {connection}, not SSH"; "leave it out with a target");
            }
            // A run that was killed after the reboot has left it drained.
            let is_left_drained = receipt.drain.is_some() && !receipt.has_unfinished_steps();
            match boot.ok().flatten() {
                Some(boot) if self.is_only_if_needed && boot.needs_reboot == Some(false) && !is_left_drained => {
                    continue;
                }
                Some(boot) => self.refuse_if_it_cannot(name, &boot, own.as_ref())?,
                None => {}
            }
            chosen.insert(name.clone());
        }
        Ok(chosen)
    }

    fn refuse_if_it_cannot(&self, name: &str, boot: &Boot, own: Option<&Boot>) -> Result<()> {
        if own.is_some_and(|own| own.id == boot.id) {
            bail!("{name} is the computer that tfleet runs on, so nothing could put it back in service"; "leave it out with a target");
        }
        if !boot.may_reboot {
            bail!("the user that logs in to {name} may not reboot it"; "let that user run `sudo reboot` without a password");
        }
        if self.is_only_if_needed && boot.needs_reboot.is_none() {
            bail!("{name} cannot tell whether it needs a reboot"; "install `needs-restarting` there, or leave out --if-needed");
        }
        Ok(())
    }

    fn reboot_batch(&self, context: &StepContext, hosts: &[&Host]) -> Vec<Outcome> {
        (context.report)(Event::Step {
            step: STEP,
            hosts: &fleet::names(hosts),
        });
        let mut outcomes = in_parallel(hosts, context.parallelism.hosts(), |host| {
            context.report_running(host, STEP, "");
            context.outcome(&host.name, STEP, self.reboot(context, host))
        });
        let back = hosts.iter().zip(&outcomes).filter(|(_, outcome)| !outcome.has_failed());
        let back = Vec::from_iter(back.map(|(&host, _)| host));
        outcomes.extend(wait::wait(context, &back, self.options.readiness, None));
        outcomes
    }

    fn reboot(&self, context: &StepContext, host: &Host) -> Result<String> {
        let Some(before) = ask(context, host, TIME_TO_ANSWER)? else {
            bail!("it cannot say which boot it is in, so a reboot could not be proved");
        };
        if self.is_only_if_needed && before.needs_reboot == Some(false) {
            return Ok("not needed".to_owned());
        }
        let (start, limit) = (Instant::now(), self.options.readiness.deadline);
        let told = context
            .remote_job(host, &shell::script(REBOOT, &[])?)?
            .timeout(TIME_FOR_TRY)
            .run()?;
        context.connector().close(host);
        // It may well go down before it can say that it has understood.
        let is_refused = told.code().is_some_and(|code| (1..128).contains(&code)) && told.code() != Some(SSH_FAILED);
        if is_refused {
            bail!("{}", context.failure_reason(&told));
        }
        loop {
            process::sleep_until(Instant::now() + BETWEEN_TRIES);
            process::stop_if_interrupted()?;
            let finished = login::run(
                context.connector().unshared(),
                host,
                &shell::script(BOOT, &[])?,
                TIME_FOR_TRY,
            )?;
            let reason = match Boot::parse(&finished.stdout) {
                Some(now) if now.id != before.id => return Ok(format!("back after {}", in_seconds(start.elapsed()))),
                Some(_) => "it has not rebooted".to_owned(),
                None => context.connector().explain_failure(host, &finished),
            };
            if start.elapsed() >= limit || has_changed_key(&finished) {
                bail!("after {}, {reason}", in_seconds(start.elapsed()));
            }
            context.report_waiting(&host.name, STEP, &reason, start.elapsed(), limit);
        }
    }
}

/// `None` for a host that logs us in, and has no POSIX shell.
fn ask(context: &StepContext, host: &Host, timeout: Duration) -> Result<Option<Boot>> {
    let finished = login::ask(context.connector(), host, &shell::script(BOOT, &[])?, timeout)?;
    if !finished.success() {
        bail!("{}", context.connector().explain_failure(host, &finished));
    }
    Ok(Boot::parse(&finished.stdout))
}

impl Boot {
    fn parse(output: &[u8]) -> Option<Self> {
        let output = String::from_utf8_lossy(output);
        let (_, answer) = output.split_once("tfleet-boot:")?;
        let mut fields = answer.lines().next()?.split(':');
        Some(Self {
            id: fields.next().filter(|id| !id.is_empty())?.to_owned(),
            may_reboot: fields.next()? == "yes",
            needs_reboot: Some(fields.next()?).filter(|&it| it != "unknown").map(|it| it == "yes"),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn an_answer_is_found_whatever_the_login_prints(before in ".{0,40}", after in ".{0,40}", id in "[0-9a-f -]{1,40}") {
            for (word, needs_reboot) in [("yes", Some(true)), ("no", Some(false)), ("unknown", None)] {
                let boot = Boot::parse(format!("{before}tfleet-boot:{id}:yes:{word}\n{after}").as_bytes());
                prop_assert_eq!(boot, Some(Boot { id: id.clone(), may_reboot: true, needs_reboot }));
            }
            prop_assert_eq!(Boot::parse(format!("{before}tfleet-boot::yes:no\n").as_bytes()), None);
        }
    }
}
