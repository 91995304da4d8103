//! Takes a confirmed schedule from its first stage to its last, and stops at the first failure.

use std::collections::BTreeSet;

use tfleet_base::error::Result;
use tfleet_model::plan::Cause;
use tfleet_process as process;
use tfleet_tools::tool::events::Event;

use super::holding::Holding;
use super::hosts::Hosts;
use super::parts::Parts;
use super::units::Unit;
use crate::rollout::terraform_cli::SavedPlan;

/// How much of the plan is applied.
#[derive(Clone, Copy)]
pub enum Progress {
    Nothing,
    Through(usize),
    All,
}

pub struct Stages<'a> {
    pub parts: &'a Parts<'a>,
    pub hosts: Hosts<'a>,
    pub holding: Holding<'a>,
    pub progress: Progress,
}

impl Stages<'_> {
    pub fn run(&mut self) -> Result<()> {
        let schedule = self.parts.schedule;
        self.holding.start()?;
        self.first()?;
        for stage in 1..=schedule.batch_count() {
            process::stop_if_interrupted()?;
            self.batch(stage)?;
        }
        process::stop_if_interrupted()?;
        self.parts.apply(&self.parts.rest()?)?;
        self.after_whole_plan()
    }

    /// For a plan that destroys nothing, and so has no order to keep.
    pub fn run_at_once(&mut self) -> Result<()> {
        self.parts
            .change
            .terraform_cli()
            .apply(self.parts.change.saved(), self.parts.options.terraform_arguments)?;
        self.after_whole_plan()
    }

    fn first(&mut self) -> Result<()> {
        if let Some(saved) = self.parts.of_stages(0..=0)? {
            self.parts.apply(&saved)?;
        }
        self.progress = Progress::Through(0);
        self.holding.advance(0)?;
        let pending = self.parts.schedule.hosts_after(0);
        let turnover = self.hosts.reload()?;
        self.hosts.configure_arrivals(turnover.arrivals)?;
        self.hosts.finish_unfinished(&pending)?;
        // A balancer would take that host back.
        if self.hosts.is_any_out_of_service() {
            return Ok(());
        }
        self.hosts.reconfigure(&pending, &BTreeSet::new())
    }

    fn batch(&mut self, stage: usize) -> Result<()> {
        let schedule = self.parts.schedule;
        (self.parts.options.report)(Event::Batch {
            number: stage,
            batches: schedule.batch_count(),
            hosts: &schedule.names_of_batch(stage),
        });
        let saved = self.parts.of_stages(stage..=stage)?;
        let mut leaving = BTreeSet::new();
        for unit in schedule.units_of(stage..=stage) {
            if still_goes(unit, saved.as_ref()) {
                leaving.extend(unit.hosts.iter().copied());
            } else {
                log::info!(
                    "{} can stay: what it depends on came out the same",
                    unit.names().join(", ")
                );
            }
        }
        self.hosts.drain(&self.in_service(&leaving, stage))?;
        if let Some(saved) = &saved {
            self.parts
                .apply(saved)
                .inspect_err(|error| self.hosts.fail_in_apply(&leaving, error))?;
        }
        self.progress = Progress::Through(stage);
        let pending = schedule.hosts_after(stage);
        self.holding.advance(stage)?;
        let mut turnover = self.hosts.reload()?;
        turnover.arrivals.extend(leaving.iter().map(|&name| name.to_owned()));
        self.hosts.configure_arrivals(turnover.arrivals)?;
        self.hosts.reconfigure(&pending, &turnover.with_other_vars)
    }

    /// A tainted machine that does not answer is one whose making failed. Its forerunner was drained then.
    fn in_service<'n>(&self, hosts: &BTreeSet<&'n str>, stage: usize) -> BTreeSet<&'n str> {
        let mut hosts = hosts.clone();
        for unit in self.parts.schedule.units_of(stage..=stage) {
            let is_tainted = unit.objects.iter().any(|it| it.planned.cause() == Cause::Tainted);
            for &host in unit
                .hosts
                .iter()
                .filter(|host| is_tainted && self.hosts.is_unreachable(host))
            {
                log::info!("{host} goes without any before-destroy step, since it is tainted and does not answer");
                hosts.remove(host);
            }
        }
        hosts
    }

    fn after_whole_plan(&mut self) -> Result<()> {
        self.progress = Progress::All;
        (self.parts.options.report)(Event::Applied);
        let nobody = BTreeSet::new();
        self.holding.end()?;
        let turnover = self.hosts.reload()?;
        self.hosts.configure_arrivals(turnover.arrivals)?;
        self.hosts.finish_unfinished(&nobody)?;
        self.hosts.reconfigure(&nobody, &BTreeSet::new())
    }
}

/// The whole plan replaces a machine for a value that may change. By its turn that value is known.
fn still_goes(unit: &Unit, saved: Option<&SavedPlan>) -> bool {
    let deleted = saved
        .iter()
        .flat_map(|it| it.plan.current_changes())
        .filter(|it| it.change.deletes());
    let mut deleted = deleted.map(|it| it.address.as_str());
    let is_own = |address| {
        unit.objects
            .iter()
            .chain(&unit.declarations)
            .any(|it| it.name() == address)
    };
    unit.objects.is_empty() || deleted.any(is_own)
}
