//! From nothing to configured machines: plan, apply, wait, configure.

mod ansible;
mod journal;
mod preview;
mod runner;
mod salt;
mod steps;

use std::collections::BTreeMap;
use std::time::Duration;

use self::journal::Journal;
pub use self::runner::Runner;
pub use self::salt::HOSTS_FILE_VARIABLE;
use crate::config::{self, Project};
use crate::error::{At, Result, bail};
use crate::events::{Event, Outcome, Report, Status};
use crate::files::Lock;
use crate::fleet::Host;
use crate::load::{self, Loaded, Needs};
use crate::process::{self, DeferInterrupts};
use crate::ssh::Access;
use crate::target::{Registry, Target};
use crate::terraform::{Driver, code};

/// The part that `up` and `down` share.
pub struct Change<'a> {
    pub project: &'a Project,
    pub destroy: bool,
    pub terraform_arguments: &'a [&'a str],
    /// Asks the user whether to go on.
    pub confirm: &'a dyn Fn() -> Result<()>,
    pub report: Report<'a>,
}

pub struct Up<'a> {
    pub change: Change<'a>,
    pub target: Option<Target<'a>>,
    pub only_changed: bool,
    pub parallel: usize,
    pub wait: Duration,
    pub cloud_init: bool,
}

impl Change<'_> {
    /// Destroys, and forgets the keys and the progress of the hosts that are gone.
    pub fn destroy(&self) -> Result<()> {
        let _lock = self.lock()?;
        let Some(before) = self.apply(|_| Ok(()))? else { return Ok(()) };
        let after = load::fleet(self.project, Needs { may_be_new: true, ..Needs::default() })?;
        let gone: Vec<&Host> =
            before.fleet.hosts.values().filter(|host| !after.fleet.hosts.contains_key(&host.name)).collect();
        Access::new(self.project, &before.fleet).forget(&gone)?;
        Journal::open(self.project, &before.workspace)?.start(&before.fleet, &gone)
    }

    fn lock(&self) -> Result<Lock> {
        if self.project.flags.offline {
            bail!("Terraform cannot work from the last good copy"; "run this without --offline");
        }
        let dir = self.project.terraform_dir()?;
        // A destroy needs no code, only a state.
        if !self.destroy && code::files(&dir)?.is_empty() && !dir.join("terragrunt.hcl").exists() {
            bail!("{} has no Terraform code", std::path::absolute(&dir)?.display();
                "write a main.tf there, or name the folder with `dir` under [terraform] in {}", config::FILE);
        }
        Lock::take(&self.project.private_for_writing("up.lock")?, "`tfleet up` or `tfleet down`")
    }

    /// Plans, shows the plan, asks, and applies that very plan.
    /// Returns the fleet as it was, which `before_apply` sees too.
    fn apply(&self, before_apply: impl FnOnce(&Loaded) -> Result<()>) -> Result<Option<Loaded>> {
        let driver = Driver::of(self.project)?;
        driver.init_if_needed()?;
        // A plan holds every secret of the state, so it lives in a private folder and goes as soon as it is used.
        let plans = self.project.private_for_writing("plan/tfplan")?;
        let applied = self.plan_and_apply(&driver, &plans, before_apply);
        let _ = fs_err::remove_file(&plans);
        applied
    }

    fn plan_and_apply(
        &self,
        driver: &Driver,
        file: &std::path::Path,
        before_apply: impl FnOnce(&Loaded) -> Result<()>,
    ) -> Result<Option<Loaded>> {
        let plan = driver.plan(file, self.destroy, self.terraform_arguments)?;
        // A fleet that cannot be read must not stop the apply that would mend it.
        let before = load::fleet(self.project, Needs { may_be_new: true, ..Needs::SSH })
            .inspect_err(|error| log::warn!("before the apply: {error}"))
            .ok();
        (self.report)(Event::Plan {
            hosts: &preview::hosts(self.project, &plan, before.as_ref().map(|before| &before.fleet))?,
        });
        if !plan.is_empty() {
            (self.confirm)()?;
        }
        before.as_ref().map(before_apply).transpose()?;
        // Even a plan with no actions may carry refreshed addresses into the state.
        driver.apply(file, self.terraform_arguments)?;
        (self.report)(Event::Applied);
        Ok(before)
    }
}

impl Up<'_> {
    /// The last outcome of each host that was worked on.
    pub fn run(&self) -> Result<Vec<Outcome>> {
        let (project, report) = (self.change.project, self.change.report);
        let steps = steps::of(project)?;
        self.target.map(|target| Registry::of(project)?.check(target)).transpose()?;
        let _lock = self.change.lock()?;
        self.change.apply(|before| {
            Access::new(project, &before.fleet).update_known_hosts()?;
            Journal::open(project, &before.workspace)?.begin(&before.fleet)
        })?;

        let loaded = load::fleet(project, Needs::SSH)?;
        let (access, mut journal) = (Access::new(project, &loaded.fleet), Journal::open(project, &loaded.workspace)?);
        access.update_known_hosts()?;
        let mut hosts = loaded.select(self.target)?;
        hosts.retain(|host| !self.only_changed || !journal.is_done(host));
        journal.start(&loaded.fleet, &hosts)?;

        let _deferred = DeferInterrupts::start()?;
        let runner = Runner { project, loaded: &loaded, parallel: self.parallel, report };
        let mut outcomes: BTreeMap<String, Outcome> = BTreeMap::new();
        let mut record = |hosts: &mut Vec<&Host>, new: Vec<Outcome>| {
            outcomes.extend(new.into_iter().map(|outcome| (outcome.host.clone(), outcome)));
            hosts.retain(|host| outcomes.get(&*host.name).is_some_and(|outcome| outcome.status == Status::Ok));
        };
        let waited = runner.wait(&hosts, self.wait, self.cloud_init);
        record(&mut hosts, waited);
        for (number, step) in steps.iter().enumerate() {
            let mut chosen = hosts.clone();
            if let Some(target) = &step.target {
                let matching = loaded
                    .registry
                    .select(&loaded.fleet, Target::guess(target))
                    .at(format_args!("{}: steps[{number}]", config::FILE))?;
                chosen.retain(|host| matching.binary_search_by(|other| other.name.cmp(&host.name)).is_ok());
            }
            if !chosen.is_empty() {
                record(&mut hosts, runner.run(&step.action, &chosen));
            }
        }
        if steps.is_empty() {
            log::info!(
                "there is nothing to configure with: run `tfleet init --salt`, or list `steps` in {}",
                config::FILE
            );
        }
        if !process::interrupted() {
            journal.finish(&hosts)?;
        }
        Ok(outcomes.into_values().collect())
    }
}
