//! How many hosts may be out of service at once, and whether one more can be spared.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tfleet_base::maps::QuickMap;
use tfleet_base::wording::first_few;
use tfleet_model::{Amount, BatchSize, HostName};

/// What a budget allows unless it says otherwise.
const QUARTER: Amount = Amount::Percent(25);

#[derive(Clone)]
pub struct Budget {
    /// How messages name it.
    pub name: String,
    pub hosts: Vec<HostName>,
    pub limit: Limit,
    pub by: Option<Zones>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    /// One of the project's `[[budgets]]`.
    Given {
        max_unavailable: Option<Amount>,
        min_available: Option<Amount>,
    },
    /// Hosts that have the same checks, and are in no given budget.
    SameChecks,
    /// The other hosts. They take turns too, but nothing says that one of them stands in for another.
    NoChecks,
}

/// Hosts with different values of this fact are never out together.
#[derive(Clone)]
pub struct Zones {
    pub fact: String,
    pub of_hosts: QuickMap<HostName, String>,
}

/// From the least likely to serve requests to the most, which is the order in which hosts are taken.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Availability {
    /// It fails a health check, or has none and does not answer.
    Down,
    Drained,
    /// A run stopped in the middle of its steps.
    Unfinished,
    /// A run stopped while it was taken out of service or put back.
    PartlyDrained,
    /// No run has left a trace of it. It counts as in service, as a host from before tfleet is.
    NeverConfigured,
    #[default]
    InService,
}

/// Why a host cannot be spared.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Shortage {
    pub host: HostName,
    /// The budget's name and its rule.
    pub budget: String,
    /// The hosts that use the budget up. With none, it has no room even when all are in service.
    pub missing: Vec<(HostName, Availability)>,
}

/// What decides the size of a budget's next batch, apart from its own limit.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// As `--batch` gives it.
    pub batch: Option<BatchSize>,
    pub ignores_budgets: bool,
}

/// What a budget is told of each of its hosts.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub budgets: &'a [usize],
    pub availability: Availability,

    pub has_had_turn: bool,
}

/// Fills one batch, a machine at a time.
pub(crate) struct Allowance<'a, M> {
    budgets: &'a [Budget],
    member: M,
    pub pace: Pace,
    /// Only for the budgets that have been asked.
    tallies: HashMap<usize, Tally<'a>>,
}

/// The budget that has no room for a host.
#[derive(Clone, Copy)]
pub(crate) struct Refusal<'a> {
    host: &'a HostName,
    budget: usize,
}

#[derive(Clone, Copy, Default)]
struct Tally<'a> {
    members: usize,
    /// Whether one of them has passed its turn.
    has_had_canary: bool,
    /// Those that are not in the batch, by their availability.
    missed: [Count<'a>; Availability::NeverConfigured as usize],
    taken: Count<'a>,
}

#[derive(Clone, Copy, Default)]
struct Count<'a> {
    hosts: usize,
    first_zone: Option<&'a str>,
    has_several_zones: bool,
}

impl Availability {
    /// Whether it is certain to serve nobody, so that to take it costs nothing.
    pub fn is_out(self) -> bool {
        self <= Self::Drained
    }

    /// Whether it uses up its budgets, for the hosts that are more likely to serve.
    pub(crate) fn is_missed(self) -> bool {
        self < Self::NeverConfigured
    }

    fn in_words(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::Drained => "drained",
            Self::Unfinished => "unfinished",

            Self::PartlyDrained => "partly drained",
            Self::NeverConfigured | Self::InService => "in service",
        }
    }
}

impl Budget {
    /// Such as "`N@web`: at most 2 of 8 hosts at once, one `zone` at a time".
    pub fn describe(&self, batch: Option<BatchSize>) -> String {
        let most = self.limit.most_out(self.hosts.len(), batch);
        let mut text = format!("{}: at most {most} of {} out at once", self.name, self.hosts.len());
        if let Some(zones) = &self.by {
            text += &format!(", one `{}` at a time", zones.fact);
        }
        text
    }

    /// Whether the health of one of its hosts can hold another up.
    pub fn can_block(&self) -> bool {
        self.limit != Limit::NoChecks
    }

    pub fn is_given(&self) -> bool {
        matches!(self.limit, Limit::Given { .. })
    }

    pub(crate) fn is_quorum(&self) -> bool {
        matches!(
            self.limit,
            Limit::Given {
                min_available: Some(_),
                ..
            }
        )
    }

    fn zone_of(&self, host: &HostName) -> Option<&str> {
        Some(self.by.as_ref()?.of_hosts.get(host)?)
    }
}

impl Limit {
    fn most_out(self, members: usize, batch: Option<BatchSize>) -> usize {
        let quarter = QUARTER.of_but_one_at_least(members);
        match self {
            Self::Given {
                max_unavailable: None,
                min_available: None,
            } => quarter,
            Self::Given {
                max_unavailable,
                min_available,
            } => {
                let unavailable = max_unavailable.map_or(members, |most| most.of_but_one_at_least(members));
                let available = min_available.map_or(0, |least| least.of_rounded_up(members));
                unavailable.min(members.saturating_sub(available))
            }
            Self::SameChecks => batch.map_or(quarter, |size| size.of(members).max(quarter)),
            Self::NoChecks if batch.is_some() => members,
            Self::NoChecks => quarter,
        }
    }
}

impl<'a, M: Fn(&HostName) -> Option<Member<'a>>> Allowance<'a, M> {
    pub fn new(budgets: &'a [Budget], member: M, pace: Pace) -> Self {
        Self {
            budgets,
            member,
            pace,
            tallies: HashMap::new(),
        }
    }

    /// Adds the hosts of one machine to the batch, or none of them.
    pub fn take(&mut self, hosts: &'a [HostName]) -> Result<(), Refusal<'a>> {
        let mut changed: Vec<(usize, Tally)> = Vec::new();
        for host in hosts {
            let Some(member) = (self.member)(host) else { continue };
            for &id in member.budgets {
                let budget = &self.budgets[id];
                let earlier = changed.iter().position(|(own, _)| *own == id);
                let mut tally = earlier.map_or_else(|| self.tally(id), |at| changed.swap_remove(at).1);
                // Nobody has said that hosts which share a machine may not go together.
                let is_judged = earlier.is_none() || budget.is_given();
                if is_judged && !tally.has_room(budget, self.pace, host, member.availability) {
                    return Err(Refusal { host, budget: id });
                }
                tally.take(member, budget.zone_of(host));
                changed.push((id, tally));
            }
        }
        self.tallies.extend(changed);
        Ok(())
    }

    /// Starts another batch, as if this one had passed. The hosts that are `gone` have left the fleet with it.
    pub fn assume_passed(&mut self, gone: impl Iterator<Item = &'a HostName>) {
        for &id in gone.filter_map(&self.member).flat_map(|member| member.budgets) {
            self.tallies.entry(id).and_modify(|tally| tally.members -= 1);
        }
        for tally in self.tallies.values_mut() {
            tally.has_had_canary |= tally.taken.hosts > 0;
            tally.taken = Count::default();
        }
    }

    pub fn explain(&self, Refusal { host, budget }: Refusal) -> Shortage {
        let budget = &self.budgets[budget];
        let own = (self.member)(host).map_or(Availability::InService, |it| it.availability);
        let mut missing = Vec::new();
        for other in &budget.hosts {
            if let Some(member) = (self.member)(other).filter(|it| it.availability.is_missed() && it.availability < own)
            {
                missing.push((other.clone(), member.availability));
            }
        }
        if budget.limit.most_out(budget.hosts.len(), self.pace.batch) == 0 {
            missing.clear();
        }
        Shortage {
            host: host.clone(),
            budget: budget.describe(self.pace.batch),
            missing,
        }
    }

    fn tally(&mut self, id: usize) -> Tally<'a> {
        *self.tallies.entry(id).or_insert_with(|| {
            let budget = &self.budgets[id];
            let mut tally = Tally {
                members: budget.hosts.len(),
                ..Tally::default()
            };
            for host in &budget.hosts {
                let Some(member) = (self.member)(host) else { continue };
                tally.has_had_canary |= member.has_had_turn;
                if member.availability.is_missed() {
                    tally.missed[member.availability as usize].add(budget.zone_of(host));
                }
            }
            tally
        })
    }
}

impl<'a> Tally<'a> {
    /// A host that may be serving is judged as if every host that is less likely to were out.
    fn has_room(&self, budget: &Budget, pace: Pace, host: &HostName, availability: Availability) -> bool {
        if pace.ignores_budgets && pace.batch.is_some() {
            return true;
        }
        let most_out = budget.limit.most_out(self.members, pace.batch);
        let is_canary = !budget.is_given() && pace.batch.is_none() && !self.has_had_canary;
        let size = if is_canary { 1 } else { most_out.max(1) };
        let zone = budget.zone_of(host);
        // Even hosts that are out go no faster, since a broken check makes all of them look so.
        if self.taken.hosts >= size || !self.taken.is_all_in(zone) {
            return false;
        }
        if availability.is_out() || pace.ignores_budgets || !budget.can_block() {
            return true;
        }
        let missed = &self.missed[..availability.min(Availability::NeverConfigured) as usize];
        let out = self.taken.hosts + missed.iter().map(|count| count.hosts).sum::<usize>();
        out < most_out && missed.iter().all(|count| count.is_all_in(zone))
    }

    fn take(&mut self, member: Member, zone: Option<&'a str>) {
        if member.availability.is_missed() {
            self.missed[member.availability as usize].remove();
        }
        self.taken.add(zone);
    }
}

impl<'a> Count<'a> {
    fn add(&mut self, zone: Option<&'a str>) {
        self.has_several_zones |= self.hosts > 0 && zone != self.first_zone;
        self.first_zone = self.first_zone.or(zone);
        self.hosts += 1;
    }

    fn remove(&mut self) {
        // A host that is restarted twice is taken twice.
        self.hosts = self.hosts.saturating_sub(1);
    }

    fn is_all_in(&self, zone: Option<&str>) -> bool {
        self.hosts == 0 || (!self.has_several_zones && self.first_zone == zone)
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut missing = Vec::from_iter(&self.missing);
        missing.sort_by_key(|(_, availability)| *availability);
        let mut causes = Vec::new();
        for alike in missing.chunk_by(|one, other| one.1 == other.1) {
            let names = Vec::from_iter(alike.iter().map(|(host, _)| host.as_str()));
            let verb = if names.len() == 1 { "is" } else { "are" };
            causes.push(format!("{} {verb} {}", first_few(&names), alike[0].1.in_words()));
        }
        if causes.is_empty() {
            causes.push("its budget has no room".to_owned());
        }
        write!(f, "{}, so {} cannot be spared", causes.join(" and "), self.host)
    }
}
