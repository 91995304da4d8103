//! The hosts that a plan outdates from afar, through the peers and the exports that their steps are shown.
//! It foretells what `status` will find in their receipts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use tfleet_base::error::{At, Result};
use tfleet_base::json;
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::load::planned::Planned;
use tfleet_inventory::select::Reading;
use tfleet_model::fleet::{Export, unknown};
use tfleet_model::reads::{EVERY, PeerReads};
use tfleet_tools::exports;
use tfleet_tools::tool::diff::{ChangeKind, Difference, FleetDiff, HostAction, HostDiff, Kind};

use super::host_objects::quoted;
use crate::steps::read_peers::ReadPeers;
use crate::steps::step::{Assignment, Step};

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Happening {
    Comes,
    Goes,
    Moves,
    MayMove,
    HasOtherTraits,
    MayHaveOtherTraits,
    MayComeOrGo,
    IsReplaced,
    HasOtherVars,
    MayHaveOtherVars,
}

impl Happening {
    fn effect(self) -> ChangeKind {
        match self {
            Self::Comes => ChangeKind::Added,
            Self::Goes => ChangeKind::Removed,
            Self::Moves | Self::HasOtherTraits | Self::IsReplaced | Self::HasOtherVars => ChangeKind::Changed,
            Self::MayHaveOtherVars | Self::MayMove | Self::MayHaveOtherTraits | Self::MayComeOrGo => {
                ChangeKind::Unknown
            }
        }
    }

    /// For one peer, and for several.
    fn clauses(self) -> [&'static str; 2] {
        match self {
            Self::Comes => ["which is new to it", "which are new to it"],
            Self::Goes => ["which goes from its view", "which go from its view"],
            Self::Moves => ["whose address changes", "whose addresses change"],
            Self::MayMove => ["whose address may change", "whose addresses may change"],
            Self::HasOtherTraits => ["whose facts or groups change"; 2],
            Self::MayHaveOtherTraits => ["whose facts or groups may change"; 2],
            Self::IsReplaced => ["whose machine is replaced", "whose machines are replaced"],
            Self::HasOtherVars => ["whose vars change"; 2],
            Self::MayHaveOtherVars => ["whose vars may change"; 2],
            Self::MayComeOrGo => ["which the apply may add to its view or take from it"; 2],
        }
    }
}

/// The peers that each thing happens to.
type News<'a> = BTreeMap<Happening, BTreeSet<&'a str>>;

pub fn add(
    diff: &mut FleetDiff,
    project: &Project,
    before: &Loaded,
    after: &Planned,
    steps: &[Assignment],
    read: &ReadPeers,
    compiled_exports: &[Export],
) -> Result<()> {
    let mut news_by_step = Vec::new();
    for assignment in steps {
        news_by_step.push(news_of(assignment.step, diff, before, after)?);
    }
    let shared_exports = shared_exports(project, before, after, compiled_exports)?;

    // Hosts far outnumber the combinations of steps that they have.
    let mut by_steps: HashMap<Vec<(usize, Option<&PeerReads>)>, Vec<Difference>> = HashMap::new();
    let fleet = &after.loaded.fleet;
    for host in fleet.hosts.values() {
        let listed = diff.hosts.get(&*host.name);
        if listed.is_some_and(|listed| listed.action != HostAction::Reconfigure) {
            continue;
        }
        let own = (0..steps.len()).filter(|&number| steps[number].runs_on(host, fleet));
        let own = own.map(|number| (number, read.of_step(host, number).filter(|it| !it.sees_fleet)));
        let reasons = by_steps.entry(own.collect()).or_insert_with_key(|own| {
            let mut news = Vec::new();
            for &(number, reads) in own {
                match (&steps[number].step.watch, reads) {
                    (Some(_), _) => news.push(("watches", news_by_step[number].clone())),
                    (None, None) => news.push(("sees", news_by_step[number].clone())),
                    (None, Some(_)) => {}
                }
                news.extend(reads.map(|reads| ("reads", news_of_reads(reads, diff, before, after))));
            }
            let mut reasons = describe(&news);
            if own.iter().any(|&(number, _)| steps[number].step.action.shows_fleet()) {
                reasons.extend(shared_exports.clone());
            }
            reasons
        });
        if !reasons.is_empty() {
            let entry = diff.hosts.entry(host.name.clone());
            let entry = entry.or_insert_with(|| HostDiff::new(HostAction::Reconfigure));
            entry.changes.splice(0..0, reasons.iter().cloned());
        }
    }
    Ok(())
}

fn news_of<'a>(step: &Step, diff: &FleetDiff, before: &'a Loaded, after: &'a Planned) -> Result<News<'a>> {
    let mut news = News::new();
    let target = match &step.watch {
        Some(target) => target,
        None if step.action.shows_fleet() => "*",
        None => return Ok(news),
    };
    let old = before.evaluate_rule(target).at(&step.place)?.sorted(&before.fleet);
    let old: BTreeMap<&str, _> = old.into_iter().map(|host| (&*host.name, host)).collect();
    let matched = after.loaded.evaluate_rule(target).at(&step.place)?;
    let new: BTreeSet<usize> = matched.hosts.iter().copied().collect();

    let mut note = |happening, name| news.entry(happening).or_default().insert(name);
    for name in old.keys().filter(|name| !after.loaded.fleet.has_host(name)) {
        note(Happening::Goes, *name);
    }
    for (index, host) in after.loaded.fleet.hosts.values().enumerate() {
        let (name, unknowns) = (&*host.name, after.unknowns_of(host));
        if step.watch.is_some() && unknowns.affect(&matched.readings) {
            note(Happening::MayComeOrGo, name);
            continue;
        }
        let happenings = match (old.get(name), new.contains(&index)) {
            (None, true) => vec![Happening::Comes],
            (Some(_), false) => vec![Happening::Goes],
            (Some(was), true) => {
                let own = diff.hosts.get(name).map_or(&[][..], |listed| &listed.changes);
                happenings_in(own, was.endpoint() != host.endpoint())
            }
            (None, false) => Vec::new(),
        };
        for happening in happenings {
            note(happening, name);
        }
    }
    Ok(news)
}

fn news_of_reads<'a>(reads: &'a PeerReads, diff: &FleetDiff, before: &'a Loaded, after: &'a Planned) -> News<'a> {
    let mut news = News::new();
    let mut note = |happening, name| news.entry(happening).or_default().insert(name);
    let [old, new] = [&before.fleet, &after.loaded.fleet].map(|fleet| {
        let members = reads.members(fleet).into_iter();
        let members = members.flat_map(|(group, hosts)| hosts.into_iter().map(move |host| (group, &*host.name)));
        let named = reads.named().into_iter().filter(|name| fleet.has_host(name));
        BTreeSet::from_iter(members.chain(named.map(|name| ("", name.as_str()))))
    });
    for member @ &(_, name) in old.symmetric_difference(&new) {
        note(
            if new.contains(member) {
                Happening::Comes
            } else {
                Happening::Goes
            },
            name,
        );
    }
    for host in after.loaded.fleet.hosts.values().filter(|_| !reads.groups.is_empty()) {
        let groups = reads
            .groups
            .iter()
            .map(|it| Reading::Group(Some(it.clone()).filter(|it| it != EVERY)));
        if after.unknowns_of(host).affect(&groups.collect()) {
            note(Happening::MayComeOrGo, &host.name);
        }
    }
    for name in reads.named() {
        let (Some(listed), Some(old), Some(new)) = (
            diff.hosts.get(name),
            before.fleet.hosts.get(name),
            after.loaded.fleet.hosts.get(name),
        ) else {
            continue;
        };
        for happening in happenings_in(&listed.changes, old.endpoint() != new.endpoint()) {
            let is_read = match happening {
                Happening::Moves | Happening::MayMove => {
                    reads.addresses.contains(name) || reads.machines.contains(name)
                }
                _ => reads.traits.contains(name),
            };
            is_read.then(|| note(happening, name));
        }
        if listed.action == HostAction::Replace && reads.machines.contains(name) {
            note(Happening::IsReplaced, name);
        }
        for var in listed.changes.iter().filter(|it| it.kind == Kind::Var) {
            let is_read = |key: &str| reads.vars.get(key).is_some_and(|peers| peers.contains(name));
            if is_read(EVERY) || var.name.as_deref().is_none_or(is_read) {
                note(
                    if var.change == ChangeKind::Unknown {
                        Happening::MayHaveOtherVars
                    } else {
                        Happening::HasOtherVars
                    },
                    name,
                );
            }
        }
    }
    news
}

/// What others see of a host's own changes.
fn happenings_in(changes: &[Difference], has_other_endpoint: bool) -> Vec<Happening> {
    let mut happenings = Vec::new();
    for difference in changes {
        let is_known = difference.change != ChangeKind::Unknown;
        match (difference.kind, difference.name.as_deref()) {
            (Kind::Field, Some("address" | "port" | "name")) if !is_known => happenings.push(Happening::MayMove),
            (Kind::Field, Some("address" | "port")) if has_other_endpoint => happenings.push(Happening::Moves),
            (Kind::Fact | Kind::Group | Kind::Nodegroup, _) | (Kind::Roster, Some("grains") | None) => {
                happenings.push(if is_known {
                    Happening::HasOtherTraits
                } else {
                    Happening::MayHaveOtherTraits
                });
            }
            _ => {}
        }
    }
    happenings
}

/// Each step's news comes with the verb for how it knows of those peers. The first to tell of a thing stands for all.
fn describe(steps: &[(&str, News)]) -> Vec<Difference> {
    let mut merged: BTreeMap<(Happening, &str), BTreeSet<&str>> = BTreeMap::new();
    let mut told = BTreeSet::new();
    for (verb, news) in steps {
        for (&happening, peers) in news {
            for &peer in peers.iter().filter(|&&peer| told.insert((happening, peer))) {
                merged.entry((happening, verb)).or_default().insert(peer);
            }
        }
    }
    let mut reasons = Vec::new();
    for ((happening, verb), peers) in merged {
        let only = peers.first().copied().filter(|_| peers.len() == 1);
        let clause = happening.clauses()[usize::from(only.is_none())];
        let reason = format!("{verb} {}, {clause}", quoted(peers.into_iter()));
        reasons.push(Difference::new(Kind::Peer, only, happening.effect()).because(reason));
    }
    reasons
}

fn shared_exports(
    project: &Project,
    before: &Loaded,
    after: &Planned,
    compiled: &[Export],
) -> Result<Option<Difference>> {
    let listed = |loaded| -> Result<BTreeSet<String>> {
        let shared = exports::shared(project, loaded)?.unwrap_or_default();
        Ok(json::items(&shared).iter().map(Value::to_string).collect())
    };
    let (old, new) = (listed(before)?, listed(&after.loaded)?);
    let (effect, verb) = if new.iter().any(|export| unknown::is_in_text(export)) {
        (ChangeKind::Unknown, "may change")
    } else if old != new
        || compiled
            .iter()
            .any(|export| exports::is_shared(project.settings(), export))
    {
        (ChangeKind::Changed, "change")
    } else {
        return Ok(None);
    };
    let reason = format!("sees the shared exports, which {verb}");
    Ok(Some(Difference::new(Kind::Export, None, effect).because(reason)))
}
