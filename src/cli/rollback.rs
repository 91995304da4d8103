//! `tfleet rollback`, and the one that follows a failed check by itself.

use std::collections::BTreeSet;

use tfleet_base::error::Result;
use tfleet_base::{bail, shell};
use tfleet_config::{Flags, Project};
use tfleet_rollout::Scope;
use tfleet_tools::tool::Consent;

use super::configure::{BudgetFlag, PolicyFlags};
use super::output::Format;
use super::ssh::{ParallelFlag, WaitFlags};
use super::team::{self, DeployFlags, LockFlag};
use super::up::ChangeFlags;
use super::{progress, question};
use crate::commands::Configure;
use crate::commands::rollback::{self, Rollback};
use crate::steps::choice::StepChoice;
use crate::team::RunRequest;
use crate::world::HostOptions;

const COMMAND: &str = "rollback";

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// The run whose code and variables to roll out, of those in `tfleet history` [default: the last other revision that passed]
    #[arg(long, value_name = "RUN")]
    to: Option<u64>,
    #[command(flatten)]
    change: ChangeFlags,
    #[command(flatten)]
    budgets: BudgetFlag,
    #[command(flatten)]
    lock: LockFlag,
    #[command(flatten)]
    wait_flags: WaitFlags,
    #[command(flatten)]
    parallel: ParallelFlag,
    /// Further arguments for `terraform plan`. A `-var` gives a secret variable its value
    #[arg(last = true)]
    terraform: Vec<String>,
}

impl RollbackArgs {
    pub fn run(&self, flags: Flags) -> Result<()> {
        let project = &Project::open_fresh(flags.with_terraform_arguments(&self.terraform))?;
        DeployFlags::from(self.lock).run(project, |run| {
            let hosts = HostOptions {
                parallelism: self.parallel.resolve(project.settings()),
                readiness: self.wait_flags.resolve(project.settings()),
                consent: Consent::by_asking(question::before_deleting(self.change.yes)),
                ..HostOptions::new(project, &|_| {})
            };
            let configure = &Configure {
                hosts,
                run,
                scope: Scope::Outdated,
                choice: StepChoice::default(),
                policy: PolicyFlags::from(self.budgets).resolve(&hosts),
                is_dry_run: false,
                mends_drift: false,
                is_rolling_asked_for: false,
                own_arguments: Vec::new(),
            };
            Rollback {
                configure,
                request: RunRequest {
                    words: team::typed_words(),
                    ..RunRequest::default()
                },
                dead: &self.change.dead(),
                confirm: &|site, hosts| self.change.confirm("Roll back?", site, hosts),
                ask_for_secret: &|name| match (!self.change.yes)
                    .then(|| question::ask_for_secret(name))
                    .transpose()?
                    .flatten()
                {
                    Some(value) => Ok(value),
                    None => lacks_secret(name),
                },
                logged: &|work| progress::logged(project, COMMAND, self.change.format, work),
            }
            .run(self.to)
        })
    }
}

/// Passes on how an `up` or a `configure` has ended, after the rollback that `on_failure` may call for.
pub fn if_called_for(ended: Result<()>, configure: &Configure, format: Format) -> Result<()> {
    let project = configure.hosts.project;
    let failure = match ended {
        Err(failure) if rollback::is_called_for(project, configure.run) => failure,
        ended => return ended,
    };

    let rollback = Rollback {
        configure,
        request: RunRequest {
            words: vec![COMMAND.to_owned()],
            ..RunRequest::default()
        },
        dead: &BTreeSet::new(),
        confirm: &|_, _| Ok(()),
        ask_for_secret: &lacks_secret,
        logged: &|work| progress::logged(project, COMMAND, format, work),
    };
    Err(match rollback.after_failure(&failure) {
        Ok(Some(rolled_back)) => failure.hint(rolled_back),
        Ok(None) => {
            log::warn!(
                "`on_failure` has nothing to roll back: this commit has passed with the same variables, secret ones aside"
            );
            failure
        }
        Err(error) => failure.hint(format!("the rollback has failed too: {error}")),
    })
}

fn lacks_secret(name: &str) -> Result<String> {
    bail!("the variable `{name}` is a secret, so the history does not hold its value";
        "set {}, and run `tfleet rollback`", shell::quote_for_reading(&format!("TF_VAR_{name}")))
}
