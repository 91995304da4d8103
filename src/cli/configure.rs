//! `tfleet configure`, and the flags that it shares with `up` and `run`.

use std::time::Duration;

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_config::{Flags, Project};
use tfleet_model::{Amount, BatchSize};
use tfleet_rollout::{RolloutPolicy, Scope};
use tfleet_tools::tool::Consent;
use tfleet_tools::{ansible, salt};

use super::output::Format;
use super::progress::View;
use super::question;
use super::selection::TargetArgs;
use super::ssh::{ParallelFlag, WaitFlags};
use super::team::{self, DeployFlags};
use crate::commands::Configure;
use crate::steps::choice::StepChoice;
use crate::team::TeamRun;
use crate::world::HostOptions;

#[derive(clap::Args, Default)]
pub struct PolicyFlags {
    /// Work in batches of these sizes; the last size repeats: 1,25% [default: as the budgets allow]
    #[arg(long, value_delimiter = ',', value_name = "SIZES")]
    batch: Vec<BatchSize>,
    /// How many hosts may fail before the rest are left alone: 2 or 10% [default: with batches, 0]
    #[arg(long, value_name = "N")]
    max_failures: Option<Amount>,
    #[command(flatten)]
    budgets: BudgetFlag,
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct BudgetFlag {
    /// For an emergency: take hosts out even if their budgets cannot spare them
    #[arg(long)]
    ignore_budgets: bool,
}

impl From<BudgetFlag> for PolicyFlags {
    fn from(budgets: BudgetFlag) -> Self {
        Self {
            budgets,
            ..Self::default()
        }
    }
}

impl PolicyFlags {
    pub fn resolve(&self, options: &HostOptions) -> RolloutPolicy {
        let settings = &options.project.settings().rollout;
        RolloutPolicy {
            batch: if self.batch.is_empty() {
                &settings.batch.0
            } else {
                &self.batch
            }
            .clone(),
            max_failures: self.max_failures.or(settings.max_failures),
            is_rolling: options.project.settings().says_how_to_roll(),
            ignores_budgets: self.budgets.ignore_budgets,
            soak: settings.soak.map_or(Duration::ZERO, Duration::from),
            timeout: options.readiness.deadline,
            parallelism: options.parallelism.hosts(),
        }
    }

    fn as_typed(&self) -> Vec<String> {
        let mut words = Vec::new();
        if !self.batch.is_empty() {
            let sizes: Vec<String> = self.batch.iter().map(BatchSize::to_string).collect();
            words.push(format!("--batch={}", sizes.join(",")));
        }
        words.extend(self.max_failures.map(|most| format!("--max-failures={most}")));
        words.extend(self.budgets.ignore_budgets.then(|| "--ignore-budgets".to_owned()));
        words
    }
}

#[derive(clap::Args)]
pub struct ConfigureFlags {
    /// Only the hosts that are new, replaced or left unfinished, and those that watch them
    #[arg(long, conflicts_with = "outdated")]
    changed: bool,
    /// Only the hosts that are not current
    #[arg(long)]
    outdated: bool,
    /// Run only the steps with these names
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    step: Vec<String>,
    /// Show the tools' own output, with the contents of changed files, which are never logged
    #[arg(long)]
    diff: bool,
    /// Further arguments for ansible-playbook, split as a shell would: '--tags web'
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    ansible_args: Vec<String>,
    /// Further arguments for Salt, split as a shell would
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    salt_args: Vec<String>,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    wait_flags: WaitFlags,
    #[command(flatten)]
    parallel: ParallelFlag,
    #[command(flatten)]
    pub deploy: DeployFlags,
    #[command(flatten)]
    selection: TargetArgs,
}

impl ConfigureFlags {
    pub fn resolve<'a>(
        &'a self,
        project: &'a Project,
        run: &'a TeamRun<'a>,
        is_dry_run: bool,
        yes: bool,
    ) -> Result<Configure<'a>> {
        let scope = match (self.changed, self.outdated) {
            (true, _) => Scope::Changed,
            (_, true) => Scope::Outdated,
            _ => Scope::All,
        };
        let hosts = HostOptions {
            target: self.selection.target()?,
            parallelism: self.parallel.resolve(project.settings()),
            readiness: self.wait_flags.resolve(project.settings()),
            shows_diffs: self.diff,
            consent: Consent::by_asking(question::before_deleting(yes)),
            ..HostOptions::new(project, &|_| {})
        };
        Ok(Configure {
            hosts,
            run,
            is_rolling_asked_for: false,
            scope,
            choice: self.step_choice(is_dry_run)?,
            policy: self.policy.resolve(&hosts),
            is_dry_run,
            mends_drift: false,
            own_arguments: [
                self.step.iter().map(|name| format!("--step={name}")).collect(),
                self.policy.as_typed(),
                self.wait_flags.as_typed(),
                self.parallel.as_typed(),
                self.selection.as_typed()?,
            ]
            .concat(),
        })
    }

    /// What the tools print is the very point of a dry run.
    pub fn view(&self, format: Format, is_dry_run: bool) -> View {
        View {
            format,
            shows_output: self.diff || is_dry_run,
        }
    }

    /// Ansible's arguments may say how to log in, or how to open the vault that does.
    pub fn added_to(&self, mut flags: Flags) -> Flags {
        flags.overrides.ansible_arguments = shlex::split(&self.ansible_args.join("\n")).unwrap_or_default();
        flags
    }

    fn step_choice(&self, is_dry_run: bool) -> Result<StepChoice> {
        let mut further_arguments = Vec::new();
        for (tool, lines) in [
            (ansible::TOOL.name, &self.ansible_args),
            (salt::TOOL.name, &self.salt_args),
        ] {
            let Some(words) = shlex::split(&lines.join("\n")) else {
                bail!("--{tool}-args has a quote that is not closed"; "write it as you would in a shell");
            };
            if !is_dry_run
                && words
                    .iter()
                    .any(|word| ["-C", "--check", "test=true", "test=True"].contains(&&**word))
            {
                log::warn!("only the {tool} steps will run dry; `tfleet configure --check` is the dry run of them all");
            }
            if !words.is_empty() {
                further_arguments.push((tool, words));
            }
        }
        Ok(StepChoice {
            names: self.step.clone(),
            further_arguments,
        })
    }
}

#[derive(clap::Args)]
pub struct ConfigureArgs {
    /// Name what each tool would change, and change nothing
    #[arg(long)]
    check: bool,
    /// Only the hosts whose dry runs would change something
    #[arg(long, conflicts_with_all = ["check", "changed", "step", "ansible_args", "salt_args"])]
    drift: bool,
    /// Do not ask before deleting keys from a Salt master
    #[arg(long, short)]
    yes: bool,
    /// `json` prints one event a line
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    flags: ConfigureFlags,
}

impl ConfigureArgs {
    pub fn run(&self, flags: Flags) -> Result<()> {
        let project = &Project::open_fresh_unless_offline(self.flags.added_to(flags))?;
        let command = if self.check { "configure --check" } else { "configure" };
        self.flags.deploy.run(project, |run| {
            let configure = Configure {
                mends_drift: self.drift,
                ..self.flags.resolve(project, run, self.check, self.yes)?
            };
            let ended = team::logged(
                project,
                run,
                command,
                self.flags.view(self.format, self.check),
                |report| configure.reporting_to(report).run(),
            );
            super::rollback::if_called_for(ended, &configure, self.format)
        })
    }
}
