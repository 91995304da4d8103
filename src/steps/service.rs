//! The steps that stand around a host's configuration, with the hosts that each is for.

use tfleet_base::error::Result;
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::{Fleet, Host};
use tfleet_rollout::{HostSteps, Watch};

use super::read_peers::ReadPeers;
use super::step::{Assignment, Steps};

pub struct ServiceSteps<'a> {
    pub drain: Vec<Assignment<'a>>,
    pub before_destroy: Vec<Assignment<'a>>,
    pub after_destroy: Vec<Assignment<'a>>,
    pub health: Vec<Assignment<'a>>,
    pub undrain: Vec<Assignment<'a>>,
    /// Those of `health`, and the configuring steps that are health checks too.
    pub checks: Vec<Assignment<'a>>,
    configure: Vec<Assignment<'a>>,
}

impl<'a> ServiceSteps<'a> {
    pub fn of(steps: &'a Steps, loaded: &Loaded) -> Result<Self> {
        Ok(Self {
            drain: Assignment::of_each(&steps.drain, loaded)?,
            before_destroy: Assignment::of_each(&steps.before_destroy, loaded)?,
            after_destroy: Assignment::of_each(&steps.after_destroy, loaded)?,
            health: Assignment::of_each(&steps.health, loaded)?,
            undrain: Assignment::of_each(&steps.undrain, loaded)?,
            checks: Assignment::of_each(&steps.checks, loaded)?,
            configure: Assignment::of_each(&steps.configure, loaded)?,
        })
    }

    pub fn configure(&self) -> &[Assignment<'a>] {
        &self.configure
    }

    pub fn of_host(&self, host: &Host, fleet: &Fleet, peers: &ReadPeers) -> HostSteps {
        let reads_peers = |(number, it): (usize, &Assignment)| {
            let may_read = it.step.action.shows_fleet() && peers.of_step(host, number).is_none_or(|it| !it.is_empty());
            it.runs_on(host, fleet) && (may_read || it.step.watch.is_some() || it.step.action.collector().is_some())
        };
        let has_any = |steps: &[Assignment]| steps.iter().any(|step| step.runs_on(host, fleet));
        HostSteps {
            has_drain: has_any(&self.drain),
            drains_on_host: self
                .drain
                .iter()
                .any(|it| it.runs_on(host, fleet) && it.step.action.logs_in()),
            has_before_destroy: self.before_destroy.iter().any(|step| step.is_for(host)),
            has_health_check: has_any(&self.checks),
            read_peers: self.configure.iter().enumerate().any(reads_peers) || peers.is_shown_exports(host),
        }
    }

    pub fn watches(&self, loaded: &Loaded) -> Result<Vec<Watch>> {
        let fleet = &loaded.fleet;
        let mut watches = Vec::new();
        for assignment in &self.configure {
            let Some(target) = &assignment.step.watch else { continue };
            let watchers = fleet.hosts.values().filter(|host| assignment.runs_on(host, fleet));
            watches.push(Watch {
                watchers: watchers.map(|host| host.name.clone()).collect(),
                watched: fleet
                    .hosts_at(&loaded.evaluate_rule(target)?.hosts)
                    .into_iter()
                    .map(|host| host.name.clone())
                    .collect(),
            });
        }
        Ok(watches)
    }
}
