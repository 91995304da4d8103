//! What a project's `tfleet.toml` says, and the command that is run in it. Each target is the start of hosts' names.

use fastrand::Rng;
use tfleet_model::{Amount, HostName};

use crate::budget::{Budget, Limit, Zones};
use crate::observation::HostSteps;
use crate::rollout::{Scope, Work};

pub const DATABASES: &str = "db";
pub const WEB_SERVERS: &str = "web";
/// The hosts of this block are configured with the machines of all the others.
pub const BALANCERS: &str = "lb";

#[derive(Debug)]
pub struct Command {
    pub terraform: Terraform,
    pub work: Work,
    /// `--rolling`.
    pub is_rolling: bool,
    pub batch: Vec<usize>,
    pub max_failures: Option<usize>,
    pub target: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Terraform {
    NotRun,
    Apply,
    Destroy,
}

#[derive(Debug, Default)]
pub struct Settings {
    pub before_destroy: Option<&'static str>,
    /// These have an undrain too.
    pub drains: Option<&'static str>,
    /// One for each check.
    pub health: Vec<&'static str>,
    pub budgets: Vec<GivenBudget>,
    pub soaks: bool,
    /// Whether the balancers' step names the others in a `watch`.
    pub has_watch: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct GivenBudget {
    pub target: &'static str,
    pub max_unavailable: Option<usize>,
    pub min_available: Option<usize>,
    pub is_by_zone: bool,
}

pub fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}

/// Every other key of a block is in the same one.
pub fn zone_of(host: &HostName) -> u8 {
    host.as_bytes()[host.len() - 1] % 2
}

impl Command {
    pub fn random(rng: &mut Rng) -> Self {
        let scope = pick(rng, [Scope::All, Scope::Changed, Scope::Outdated]);
        let (terraform, work, is_rolling) = match rng.usize(0..14) {
            0 => (Terraform::Destroy, Work::Nothing, false),
            1 => (
                Terraform::NotRun,
                pick(rng, [Work::Command, Work::DryRun(scope)]),
                false,
            ),
            2 => (Terraform::NotRun, Work::CommandInTurn, false),
            3..=5 => (Terraform::NotRun, Work::Steps(scope), false),
            6..=9 => (Terraform::Apply, Work::Steps(scope), false),
            _ => (Terraform::Apply, Work::Steps(Scope::Outdated), true),
        };
        Self {
            terraform,
            work,
            is_rolling,
            batch: pick(rng, [vec![], vec![], vec![], vec![1], vec![2], vec![1, 3]]),
            max_failures: pick(rng, [None, None, Some(0), Some(1)]).filter(|_| !is_rolling),
            target: if terraform == Terraform::NotRun {
                pick(rng, ["", "", WEB_SERVERS])
            } else {
                ""
            },
        }
    }

    pub fn selects(&self, host: &HostName) -> bool {
        host.starts_with(self.target)
    }
}

impl Settings {
    pub fn random(rng: &mut Rng) -> Self {
        let mut settings = Self {
            before_destroy: pick(rng, [None, None, Some(WEB_SERVERS), Some("")]),
            has_watch: rng.bool(),
            ..Self::default()
        };
        if rng.usize(0..4) == 0 {
            return settings;
        }
        settings.drains = pick(rng, [None, Some(WEB_SERVERS), Some("")]);
        settings.health = pick(rng, [vec![], vec![WEB_SERVERS], vec![WEB_SERVERS, DATABASES], vec![""]]);
        settings.soaks = rng.usize(0..4) == 0;
        for target in [WEB_SERVERS, ""] {
            let (max_unavailable, min_available) = pick(
                rng,
                [(Some(1), None), (Some(2), None), (None, Some(1)), (Some(3), Some(2))],
            );
            if rng.usize(0..4) == 0 {
                settings.budgets.push(GivenBudget {
                    target,
                    max_unavailable,
                    min_available,
                    is_by_zone: rng.bool(),
                });
            }
        }
        settings
    }

    pub fn says_how_to_roll(&self) -> bool {
        self.drains.is_some() || !self.health.is_empty() || !self.budgets.is_empty()
    }

    pub fn steps_of(&self, host: &HostName) -> HostSteps {
        let is_for = |target: Option<&str>| target.is_some_and(|start| host.starts_with(start));
        HostSteps {
            has_drain: is_for(self.drains),
            drains_on_host: is_for(self.drains),

            has_before_destroy: is_for(self.before_destroy),
            has_health_check: self.health.iter().any(|&it| is_for(Some(it))),
            read_peers: host.starts_with(BALANCERS),
        }
    }

    /// The given ones, and one for each check or drain that other hosts have.
    pub fn budgets<'a>(&self, hosts: impl Iterator<Item = &'a HostName>) -> Vec<Budget> {
        let mut others = Vec::from_iter(hosts.cloned());
        let mut budgets = Vec::new();
        for given in &self.budgets {
            let hosts = Vec::from_iter(others.iter().filter(|it| it.starts_with(given.target)).cloned());
            let of_hosts = hosts.iter().map(|it| (it.clone(), zone_of(it).to_string())).collect();
            budgets.push(Budget {
                name: given.target.to_owned(),
                limit: Limit::Given {
                    max_unavailable: given.max_unavailable.map(Amount::Hosts),
                    min_available: given.min_available.map(Amount::Hosts),
                },
                by: given.is_by_zone.then(|| Zones {
                    fact: "zone".to_owned(),
                    of_hosts,
                }),
                hosts,
            });
        }
        others.retain(|host| !self.budgets.iter().any(|it| host.starts_with(it.target)));
        let checks = self
            .health
            .iter()
            .copied()
            .chain(self.drains)
            .map(|target| (target, Limit::SameChecks));
        for (target, limit) in checks.chain([("", Limit::NoChecks)]) {
            let hosts = Vec::from_iter(others.extract_if(.., |host| host.starts_with(target)));
            budgets.push(Budget {
                name: target.to_owned(),
                hosts,
                limit,
                by: None,
            });
        }
        budgets
    }
}
