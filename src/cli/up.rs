//! `tfleet up` and `tfleet down`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_config::{Flags, Project};
use tfleet_model::HostName;
use tfleet_rollout::RolloutPolicy;
use tfleet_tools::tool::Consent;
use tfleet_tools::tool::events::Site;

use super::configure::{BudgetFlag, ConfigureFlags, PolicyFlags};
use super::output::{Format, safe, tell};
use super::question;
use super::team::{self, DeployFlags, LockFlag};
use crate::commands;
use crate::commands::Up;
use crate::terraform::change::ChangeOptions;
use crate::world::HostOptions;

#[derive(clap::Args)]
pub struct ChangeFlags {
    /// Do not ask before applying the plan, or before deleting keys from a Salt master
    #[arg(long, short)]
    pub yes: bool,
    /// `json` prints one event a line
    #[arg(long, default_value = "text")]
    pub format: Format,
    /// Hosts whose machines are dead already, and go without their drain and before-destroy steps
    #[arg(long, value_delimiter = ',', value_name = "HOSTS")]
    dead: Vec<String>,
}

#[derive(clap::Args)]
pub struct UpArgs {
    #[command(flatten)]
    change: ChangeFlags,
    /// Apply the plan that `plan --out` saved
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Replace, restart and destroy one machine at a time, and configure only the hosts that are not current
    #[arg(long, conflicts_with_all = ["changed", "step", "ansible_args", "salt_args", "max_failures"])]
    rolling: bool,
    #[command(flatten)]
    configure: ConfigureFlags,
    /// Further arguments for `terraform plan`
    #[arg(last = true, help_heading = "Arguments")]
    terraform: Vec<String>,
}

#[derive(clap::Args)]
pub struct DownArgs {
    #[command(flatten)]
    change: ChangeFlags,
    #[command(flatten)]
    budgets: BudgetFlag,
    #[command(flatten)]
    lock: LockFlag,
    /// Further arguments for `terraform plan`
    #[arg(last = true)]
    terraform: Vec<String>,
}

impl ChangeFlags {
    pub fn dead(&self) -> BTreeSet<HostName> {
        self.dead.iter().map(|name| name.as_str().into()).collect()
    }
    pub fn confirm(&self, question: &str, site: Option<&Site>, down_at_once: &[&str]) -> Result<()> {
        let outage = match down_at_once {
            [] => None,
            [only] => Some(format!("1 host goes down: {only}")),
            several => Some(format!(
                "{} hosts go down at once: {}",
                several.len(),
                first_few(several)
            )),
        };
        if self.yes {
            outage.inspect(|outage| log::info!("{outage}"));
            return Ok(());
        }
        tell("");
        let lines = site.map(|it| {
            [
                ("Folder:", &it.folder),
                ("Workspace:", &it.workspace),
                ("Backend:", &it.backend),
            ]
        });
        for (label, value) in lines.into_iter().flatten() {
            tell(format_args!("{label:10} {}", safe(value)));
        }
        question::ask(&outage.map_or_else(|| question.to_owned(), |outage| format!("{outage}. {question}")))
    }
}

impl UpArgs {
    pub fn run(&self, flags: Flags) -> Result<()> {
        let mut flags = self.configure.added_to(flags).with_terraform_arguments(&self.terraform);
        flags.overrides.rolls = self.rolling;
        let project = &Project::open_fresh(flags)?.ready_to_roll();
        self.configure.deploy.run(project, |run| {
            let configure = self.configure.resolve(project, run, false, self.change.yes)?;
            let configure = if self.rolling { configure.rolling() } else { configure };
            let ended = team::logged(
                project,
                run,
                "up",
                self.configure.view(self.change.format, false),
                |report| {
                    let options = ChangeOptions {
                        project,
                        run,
                        terraform_arguments: &self.terraform,
                        plan_file: self.plan.as_deref(),
                        confirm: &|site, hosts| self.change.confirm("Apply this plan?", Some(site), hosts),
                        report,
                        dead: &self.change.dead(),
                    };
                    Up {
                        options,
                        configure: configure.reporting_to(report),
                    }
                    .run()
                },
            );
            super::rollback::if_called_for(ended, &configure, self.change.format)
        })
    }
}

impl DownArgs {
    pub fn run(&self, flags: Flags) -> Result<()> {
        let project = &Project::open_fresh(flags.with_terraform_arguments(&self.terraform))?;
        DeployFlags::from(self.lock).run(project, |run| {
            team::logged(project, run, "down", self.change.format, |report| {
                self.destroy(project, run, report)
            })
        })
    }

    fn destroy(
        &self,
        project: &Project,
        run: &crate::team::TeamRun,
        report: tfleet_tools::tool::events::Report,
    ) -> Result<()> {
        let options = ChangeOptions {
            project,
            run,
            terraform_arguments: &self.terraform,
            plan_file: None,
            confirm: &|site, hosts| self.change.confirm("Destroy all of this?", Some(site), hosts),
            report,
            dead: &self.change.dead(),
        };
        let consent = Consent::by_asking(question::before_deleting(self.change.yes));
        let hosts = HostOptions {
            consent,
            ..HostOptions::new(project, report)
        };
        // Terraform destroys all in one apply, so there are no batches.
        let policy = RolloutPolicy {
            batch: Vec::new(),
            ..PolicyFlags::from(self.budgets).resolve(&hosts)
        };
        commands::down(&options, hosts, policy)
    }
}
