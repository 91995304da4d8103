//! Which run a rollback goes back to, and which hosts have had other code since.

use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::{bail, error, limits};
use tfleet_model::HostName;
use tfleet_model::fleet::Host;

use super::history::{HostResult, Run, RunResult};
use super::revision::Deployment;

/// The runs that deployed code, newest first.
pub struct Deployments(pub Vec<Run>);

/// The runs whose work a rollback takes back. Any other command has none.
#[derive(Clone, Copy, Default)]
pub struct Undone<'a>(pub &'a [Run]);

impl Deployments {
    pub fn by_id(&self, id: u64) -> Result<&Run> {
        let Some(run) = self.0.iter().find(|run| run.id == id) else {
            let error = error!("the history has no run {id} that deployed code";
                "`tfleet history` shows the last {} runs", limits::RECORDED_RUNS);
            return Err(error.kind(ErrorKind::NoMatch));
        };
        refuse_unless_in_git(run)
    }

    /// The last revision that passed, other than the deployed one. A rollback that did not finish has the same goal again.
    pub fn before_deployed(&self) -> Result<&Run> {
        let Some(deployed) = self.0.first() else {
            return Err(nothing_to_go_back_to());
        };
        match deployment(deployed).rolled_back_to {
            Some(id) if deployed.result != RunResult::Ok => self.by_id(id),
            _ => self
                .last_good(|run| !is_same_revision(run, deployed))
                .and_then(refuse_unless_in_git),
        }
    }

    /// For the run that has just failed. `None` if its very revision is the last that passed.
    pub fn before_failure(&self) -> Result<Option<&Run>> {
        let good = refuse_unless_in_git(self.last_good(|_| true)?)?;
        Ok(Some(good).filter(|good| self.0.first().is_none_or(|failed| !is_same_revision(good, failed))))
    }

    /// Those after it with another revision.
    pub fn since(&self, good: &Run) -> Vec<Run> {
        self.0
            .iter()
            .filter(|run| run.id > good.id && !is_same_revision(run, good))
            .cloned()
            .collect()
    }

    /// A run that somebody has rolled back was not good, whatever its checks said.
    fn last_good(&self, is_wanted: impl Fn(&Run) -> bool) -> Result<&Run> {
        let mut undone_after = u64::MAX;
        for run in &self.0 {
            if run.id <= undone_after && run.result == RunResult::Ok && deployment(run).is_whole && is_wanted(run) {
                return Ok(run);
            }
            undone_after = undone_after.min(deployment(run).rolled_back_to.unwrap_or(u64::MAX));
        }
        Err(nothing_to_go_back_to())
    }
}

impl<'a> Undone<'a> {
    /// `configured_in` is the run that the host's receipt names. A command such as `puppet apply` writes none.
    pub fn has_reached(self, host: &Host, configured_in: Option<u64>) -> bool {
        let has_run_on_host = |run: &Run| run.hosts.get(&host.name).is_some_and(|&it| it != HostResult::Skipped);
        self.0
            .iter()
            .any(|run| configured_in == Some(run.id) || (configured_in < Some(run.id) && has_run_on_host(run)))
    }

    pub fn hosts(self) -> std::collections::BTreeSet<&'a HostName> {
        let results = self.0.iter().flat_map(|run| &run.hosts);
        results
            .filter(|(_, result)| **result != HostResult::Skipped)
            .map(|(host, _)| host)
            .collect()
    }
}

pub fn deployment(run: &Run) -> &Deployment {
    run.deployment
        .as_ref()
        .expect("only the runs that deployed code are read")
}

fn is_same_revision(one: &Run, other: &Run) -> bool {
    let (own, others) = (deployment(one), deployment(other));
    let values = |it: &Deployment| it.variables.as_ref().map(|it| it.values.clone());
    one.commit == other.commit && own.has_edits == others.has_edits && values(own) == values(others)
}

fn refuse_unless_in_git(run: &Run) -> Result<&Run> {
    let another = "`tfleet history` shows the others, and `tfleet rollback --to RUN` goes back to one";
    if run.commit.is_none() {
        bail!("run {} was made from no commit of git, so its code cannot be had again", run.id; "{another}");
    }
    if deployment(run).has_edits {
        bail!("run {} had edits that were not committed, so its code cannot be had again", run.id; "{another}");
    }
    Ok(run)
}

fn nothing_to_go_back_to() -> Error {
    error!("the history has no earlier revision that passed on the whole fleet";
        "`tfleet history` shows the runs, and `tfleet rollback --to RUN` goes back to any of them")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::team::history::tests::run;

    /// Oldest first. Each word is a commit, with `!` if it failed, `?` for some hosts only, `*` with edits, and `<N` for a
    /// rollback to run N.
    fn history(words: &str) -> Deployments {
        let of_word = |(word, id): (&str, u64)| Run {
            commit: Some(word[..1].to_owned()),
            result: if word.contains('!') {
                RunResult::Failed
            } else {
                RunResult::Ok
            },
            deployment: Some(Deployment {
                has_edits: word.contains('*'),
                is_whole: !word.contains('?'),
                rolled_back_to: word.split_once('<').and_then(|(_, id)| id.parse().ok()),
                ..Deployment::default()
            }),
            ..run(id)
        };
        let mut runs = Vec::from_iter(words.split(' ').zip(1..).map(of_word));
        runs.reverse();
        Deployments(runs)
    }

    #[test]
    fn a_rollback_goes_to_the_last_other_revision_that_passed_and_was_not_taken_back() {
        for (runs, expected) in [
            ("a b", Some(1)),
            ("a a b b", Some(2)),
            ("a b c!", Some(2)),
            ("a b! c!", Some(1)),
            ("a b? c!", Some(1)),
            ("a a*", Some(1)),
            ("a b* c", None),
            ("a b c b!<2", Some(2)),
            ("a b c b<2", Some(1)),
            ("a b c b<2 d", Some(4)),
            ("a b a<1", None),
            ("a! b", None),
        ] {
            assert_eq!(history(runs).before_deployed().ok().map(|it| it.id), expected, "{runs}");
        }
    }

    #[test]
    fn a_failure_of_the_revision_that_passed_last_is_not_rolled_back() {
        for (runs, expected) in [
            ("a b b!", None),
            ("a b c!", Some(2)),
            ("a b b*!", Some(2)),
            ("a b a<1 b!", Some(3)),
        ] {
            assert_eq!(
                history(runs).before_failure().unwrap().map(|it| it.id),
                expected,
                "{runs}"
            );
        }
    }
}
