//! What `up` says when its rollout has ended, and above all how to go on from one that has stopped.

use tfleet_base::error::Result;
use tfleet_inventory::terraform::arguments;
use tfleet_model::HostName;
use tfleet_rollout::{Ending, Failure, Rollout, Scope, Timeline};

use super::configure::Configure;
use super::ending;
use super::proposal::Proposal;
use super::rerun::{Apply, Remaining, Rerun};
use crate::world::RealHosts;

pub struct UpEnding<'a> {
    pub configure: &'a Configure<'a>,
    pub proposal: &'a Proposal<'a>,
    pub rollout: &'a Rollout,
    pub hosts: &'a RealHosts<'a>,
}

impl UpEnding<'_> {
    pub fn conclude(&self, ended: Ending) -> Result<()> {
        if self.rollout.is_in_stages() || self.configure.is_rolling_asked_for {
            self.after_stages(ended)
        } else if ending::has_apply_begun(&ended) {
            self.after_one_apply(ended)
        } else {
            ending::before_apply(self.rollout, ended, self.configure.hosts.report)
        }
    }

    fn after_one_apply(&self, ended: Ending) -> Result<()> {
        let options = self.proposal.change.options;
        // A saved plan is spent once it is applied, and its variables are not ours to repeat.
        let is_saved = options.plan_file.is_some();
        let apply = (!is_saved).then(|| self.apply_with(options.terraform_arguments));
        let rerun = self.configure.rerun(self.rollout, self.workspace(), apply);
        let (Some(Failure::Error(error)), None) = (&ended.failure, ending::error_of_servers(&ended)) else {
            return self.configure.conclude(self.rollout, ended, self.hosts, &rerun);
        };
        let way_on = if ended.progress.is_wholly_applied {
            format!("the plan is applied; after that, {}", rerun.hint(Remaining::Unfinished))
        } else if is_saved {
            format!(
                "the plan may be partly applied; {}",
                self.with_same_plan(&self.own_arguments(self.rollout.dead.iter()))
            )
        } else {
            let own_arguments = &self.own_arguments(self.rollout.dead.iter());
            format!(
                "the plan may be partly applied; {}",
                Rerun { own_arguments, ..rerun }.hint(Remaining::Plan)
            )
        };
        Err(error.clone().further_hint(&way_on))
    }

    /// Gives one summary for the whole rollout, however it ended.
    fn after_stages(&self, ended: Ending) -> Result<()> {
        let report = self.configure.hosts.report;
        let of_servers = ending::error_of_servers(&ended);
        if ended.failure.is_none() || of_servers.is_some() {
            self.hosts.remind_of_outdated(&ended.results, &[])?;
            self.configure.note_whether_whole(self.hosts);
            ending::conclude(ended, report).and(of_servers.map_or(Ok(()), Err))?;
            // Between two stages it may match nothing, but in the end it must.
            return self
                .hosts
                .loaded()
                .map_or(Ok(()), |it| it.select(self.configure.hosts.target).map(drop));
        }
        let way_on = format!("the rollout has stopped; {}", self.way_on(&ended));
        let for_dead_machines = ending::hint_for_dead_machines(self.rollout, &ended);
        let error = match &ended.failure {
            Some(Failure::Error(error)) => Some(error.clone()),
            _ => None,
        };
        let concluded = ending::conclude(ended, report);
        let stopped = match (error, for_dead_machines) {
            (Some(error), _) => Err(error),
            (_, Some(hint)) => concluded.map_err(|error| error.hint(hint)),
            _ => concluded,
        };
        stopped.map_err(|error| error.further_hint(&way_on))
    }

    fn way_on(&self, ended: &Ending) -> String {
        let (options, progress) = (self.proposal.change.options, &ended.progress);
        let waiting = Vec::from_iter(progress.schedule.hosts_after(self.rollout, progress.batches_applied()));
        let own_arguments = &self.own_arguments(self.rollout.dead.iter().filter(|host| waiting.contains(host)));
        if options.plan_file.is_some() {
            return self.with_same_plan(own_arguments);
        }
        // A `-replace` that is done would be done again.
        let timeline = Timeline::new(self.rollout, &progress.schedule).filter(|_| progress.applied.is_some());
        let applied = timeline
            .map(|it| it.through(progress.batches_applied()))
            .unwrap_or_default();
        let arguments = arguments::without(options.terraform_arguments, |it| {
            it.name == "replace"
                && it
                    .value
                    .is_some_and(|address| progress.is_wholly_applied || applied.contains(&address))
        });
        let rerun = Rerun {
            own_arguments,
            needs_all_hosts: self.needs_all_hosts(),
            ..self
                .configure
                .rerun(self.rollout, self.workspace(), Some(self.apply_with(&arguments)))
        };
        rerun.hint(Remaining::Plan)
    }

    /// The team's record knows how far a saved plan has come.
    fn with_same_plan(&self, own_arguments: &[String]) -> String {
        let file = self
            .proposal
            .change
            .options
            .plan_file
            .map(|it| it.display().to_string())
            .unwrap_or_default();
        let own_arguments = &[&["--plan".to_owned(), file], own_arguments].concat();
        let apply = Some(self.apply_with(self.proposal.change.options.terraform_arguments));
        Rerun {
            own_arguments,
            needs_all_hosts: self.needs_all_hosts(),
            ..self.configure.rerun(self.rollout, self.workspace(), apply)
        }
        .hint(Remaining::Plan)
    }

    fn needs_all_hosts(&self) -> bool {
        self.configure.is_rolling_asked_for || self.configure.scope == Scope::All
    }

    /// `dead` are those that `--dead` must name again.
    fn own_arguments<'h>(&self, dead: impl Iterator<Item = &'h HostName>) -> Vec<String> {
        let mut words = Vec::from_iter(self.configure.is_rolling_asked_for.then(|| "--rolling".to_owned()));
        let dead = Vec::from_iter(dead.map(HostName::as_str));
        if !dead.is_empty() {
            words.extend(["--dead".to_owned(), dead.join(",")]);
        }
        words.extend_from_slice(&self.configure.own_arguments);
        words
    }

    fn apply_with<'s>(&'s self, arguments: &'s [String]) -> Apply<'s> {
        Apply {
            arguments,
            plan: self.proposal.change.plan(),
            redactor: self.proposal.fleets.after.loaded.redactor(),
        }
    }

    fn workspace(&self) -> &str {
        &self.proposal.change.workplace.state.workspace
    }
}
