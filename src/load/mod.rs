//! From a project's sources to its fleet.

mod content;
mod naming;
mod open;
mod place;
pub mod planned;
mod pull;
mod reader;
mod remembered;
mod rules;
mod state_key;
mod static_inventory;

use self::place::Place;
use self::planned::PlannedState;
use self::reader::{Part, Reader};
pub use self::state_key::{Located, StateKey, locate, refuse_unknown_workspace};
use crate::backend;
use crate::base::error::{At, ErrorKind, Result, error};
use crate::base::glob::Glob;
use crate::base::parallel::in_parallel;
use crate::base::wording::nearest;
use crate::config::{
    Project, Source, {self},
};
use crate::declare::document;
use crate::fleet::{Declarations, Fleet, Host, Origin, Sensitivity};
use crate::select::{Registry, RuleMatch, Target};
use crate::state::State;

/// Fetches wait on the network, so many may run at once.
const FETCHES_AT_ONCE: usize = 64;

pub struct Loaded {
    pub fleet: Fleet,
    pub registry: Registry,
    /// The workspace that names this fleet's files.
    pub workspace: String,
    /// Every state and document that was read.
    pub states: Vec<StateKey>,
    /// Those of them that a backend keeps.
    pub backend_states: Vec<StateKey>,
    /// False if a copy answered for any of them.
    pub is_fresh: bool,
}

/// What a command needs beyond the fleet itself.
#[derive(Clone, Copy, Default)]
pub struct Needs<'a> {
    /// Which machine each host is. It costs a parse of every resource.
    pub identities: bool,
    /// A source with no state yet is an empty one, as it is before the first `up`.
    pub may_be_new: bool,
    /// Hosts that are in the fleet whether or not a source declares them.
    pub named: &'a [String],
    /// Read a plan's outcome in place of its state.
    pub planned: Option<&'a PlannedState<'a>>,
}

impl Needs<'_> {
    /// For a command that connects to hosts.
    pub const SSH: Self = Self { identities: true, may_be_new: false, named: &[], planned: None };
}

impl Loaded {
    /// For a command that ends right after: freeing a large fleet piece by piece would take a tenth of its time.
    pub fn leak(self) -> &'static mut Self {
        Box::leak(Box::new(self))
    }

    /// The hosts that a target matches, or all of them, sorted by name. No match is an error.
    pub fn select(&self, target: Option<Target>) -> Result<Vec<&Host>> {
        let Some(target) = target else { return Ok(self.fleet.sorted()) };
        Ok(self.matched(target)?.sorted(&self.fleet))
    }

    /// The same for a command that changes hosts, where `not wbe1` would take in the very host that it was to spare.
    pub fn select_to_change(&self, target: Option<Target>) -> Result<Vec<&Host>> {
        let Some(target) = target else { return Ok(self.fleet.sorted()) };
        let matched = self.matched(target)?;
        for name in &matched.absent_names {
            let known = self.fleet.hosts.keys().map(|name| &**name).chain(self.fleet.group_and_nodegroup_names());
            let advice = nearest(name, known).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
            log::warn!("`{name}` in the target matches no host{advice}");
        }
        Ok(matched.sorted(&self.fleet))
    }

    fn matched(&self, target: Target) -> Result<RuleMatch> {
        let matched = self.registry.evaluate(&self.fleet, target)?;
        if matched.hosts.is_empty() {
            let meant = if target.matcher == "glob" { self.likely_meaning(target.expression) } else { None };
            let usual = "`tfleet hosts` lists them, and `tfleet explain HOST --target …` says why";
            let error = error!("no host matches `{}`", target.expression).hint(meant.as_deref().unwrap_or(usual));
            return Err(error.kind(ErrorKind::NoMatch));
        }
        Ok(matched)
    }

    /// A bare word is a glob on names, where people often mean a group or an Ansible pattern.
    fn likely_meaning(&self, word: &str) -> Option<String> {
        let built_in = Registry::built_in();
        let would_match = |matcher| {
            built_in.evaluate(&self.fleet, Target::new(matcher, word)).is_ok_and(|matched| !matched.hosts.is_empty())
        };
        if would_match("nodegroup") {
            Some(format!("a bare target is a glob on names; for the group, write `N@{word}`"))
        } else if would_match("pattern") {
            Some("a bare target is a glob on names; for an Ansible pattern, add --pattern".to_owned())
        } else {
            nearest(word, self.fleet.hosts.keys().map(|name| &**name)).map(|near| format!("did you mean `{near}`?"))
        }
    }

    /// Whether a file with the hosts' vars and the shared exports must be its owner's alone.
    pub fn has_secrets(&self, project: &Project) -> bool {
        self.fleet.has_secrets() || project.settings.share.iter().any(|rule| rule.sensitive)
    }
}

pub fn fleet(project: &Project, needs: Needs) -> Result<Loaded> {
    let registry = Registry::of(project)?;
    let read = each_state(project, needs.may_be_new, |reader| reader.declarations(needs))?;
    let inventories =
        static_inventory::is_due(project, needs, &read).then(|| static_inventory::by_workspace(project, needs, &read));
    let workspace = common_workspace(project, &read);
    let loaded = assemble(project, needs, registry, read, workspace)?;
    if loaded.fleet.hosts.is_empty() && !needs.may_be_new {
        log::info!("the fleet is empty: no source declares a host or holds a machine that tfleet knows");
    }
    for host in loaded.fleet.hosts.values().filter(|host| !host.is_reachable() && needs.planned.is_none()) {
        log::warn!("{} has no address, so it is left out of the roster and the inventory", host.name);
    }
    if let Some(by_workspace) = inventories {
        static_inventory::keep(project, &loaded, by_workspace);
    }
    Ok(loaded)
}

/// Merges what the sources declare, and applies the project's own rules.
fn assemble(
    project: &Project,
    needs: Needs,
    registry: Registry,
    read: Vec<(&Source, Part)>,
    workspace: String,
) -> Result<Loaded> {
    let parts = || read.iter().map(|(_, part)| part);
    let states = parts().map(|part| part.key.clone()).collect();
    let backend_states = parts().filter(|part| part.has_workspaces).map(|part| part.key.clone()).collect();
    let is_fresh = parts().all(|part| part.is_fresh);
    let mut sources = naming::rename(read)?;
    let mut own = Declarations::default();
    document::nodegroups(project.settings.nodegroups.clone(), &config::FILE.into(), &mut own)?;
    for name in needs.named {
        let origin = Origin::new(&"the list of nodes".into(), name.clone());
        document::host(name, serde_json::Value::Null, &origin, Sensitivity::Public, &mut own)?;
    }
    sources.push(own);

    let mut fleet = Fleet::merge(sources)?;
    // A rule that cannot be evaluated is a broken fleet, never "no match".
    rules::apply(&project.settings, &registry, &mut fleet).map_err(|error| error.kind(ErrorKind::Other))?;
    Ok(Loaded { fleet, registry, workspace, states, backend_states, is_fresh })
}

/// One state of the project: whole, decrypted, and straight from its backend.
pub struct WholeState<'a> {
    pub state: &'a State<'a>,
    pub json: &'a str,
    /// How messages name it.
    pub label: &'a str,
}

/// What `visit` makes of each state of the project.
pub fn states<T: Send>(project: &Project, visit: impl Fn(WholeState) -> Result<T> + Sync) -> Result<Vec<T>> {
    Ok(each_state(project, false, |reader| reader.visit_state(&visit))?.into_iter().map(|(_, made)| made).collect())
}

/// What `visit` makes of the state of one source.
pub fn state_of<T>(project: &Project, source: &Source, visit: impl FnOnce(WholeState) -> Result<T>) -> Result<T> {
    let place = Place::open(project, source)?;
    Reader::new(project, &place, 0, place.workspace(project, source)?).visit_state(visit)
}

/// The state of one source as its backend stores it, or `None` before the first apply.
pub fn stored_state(project: &Project, source: &Source) -> Result<Option<Vec<u8>>> {
    let place = Place::open(project, source)?;
    match Reader::new(project, &place, 0, place.workspace(project, source)?).stored() {
        Err(error) if error.kind == ErrorKind::NoState => Ok(None),
        bytes => bytes.map(Some),
    }
}

/// Reads each workspace of each source, concurrently.
fn each_state<T: Send>(
    project: &Project,
    may_be_new: bool,
    read: impl Fn(&Reader) -> Result<T> + Sync,
) -> Result<Vec<(&Source, T)>> {
    let read_source = |(index, source): (usize, &Source)| {
        let place = Place::open(project, source)?;
        let reader = |workspace: &String| Reader::new(project, &place, index, workspace.clone());
        let found = match source.workspace.as_ref().filter(|_| source.has_workspace_glob()) {
            None => vec![read(&reader(&place.workspace(project, source)?))],
            Some(pattern) => {
                let (known, outage) = remembered::workspaces(project, &place)?;
                let matching = matching_workspaces(project, pattern, &known).at(place.location())?;
                in_parallel(&matching, FETCHES_AT_ONCE, |workspace| read(&reader(workspace).during(outage.clone())))
            }
        };
        // Among several workspaces one may never have been applied, as `default` often is not.
        let may_lack_state = may_be_new || found.iter().any(Result::is_ok);
        found
            .into_iter()
            .filter(|state| !(may_lack_state && state.as_ref().is_err_and(|e| e.kind == ErrorKind::NoState)))
            .collect()
    };
    let found: Vec<Result<Vec<T>>> = in_parallel(project.sources.iter().enumerate(), FETCHES_AT_ONCE, read_source);
    let found = found.into_iter().collect::<Result<Vec<_>>>()?;
    Ok(project
        .sources
        .iter()
        .zip(found)
        .flat_map(|(source, states)| states.into_iter().map(move |s| (source, s)))
        .collect())
}

/// `--workspace` narrows a glob that holds it.
fn matching_workspaces(project: &Project, pattern: &str, known: &[String]) -> Result<Vec<String>> {
    let glob = Glob::new(pattern);
    let chosen = project.flags.workspace.as_ref().filter(|name| glob.matches(name));
    let matching: Vec<_> =
        known.iter().filter(|name| glob.matches(name) && chosen.is_none_or(|c| c == *name)).cloned().collect();
    match matching.is_empty() {
        true => Err(place::unknown_workspace(chosen.map_or(pattern, String::as_str), known)),
        false => Ok(matching),
    }
}

fn common_workspace(project: &Project, read: &[(&Source, Part)]) -> String {
    let unpinned = read.iter().filter(|(source, part)| source.workspace.is_none() && part.has_workspaces);
    let only = read.first().filter(|_| read.len() == 1);
    let found = unpinned.chain(only).map(|(_, part)| part.workspace.clone()).next();
    found.or_else(|| project.flags.workspace.clone()).unwrap_or_else(|| backend::DEFAULT_WORKSPACE.to_owned())
}
