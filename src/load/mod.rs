//! From a project's sources to its fleet.

mod content;
mod place;
mod remembered;
mod rules;

use std::collections::HashMap;

pub use self::content::Whole;
use self::content::{Part, Reader};
use self::place::Place;
use crate::config::settings::for_workspace;
use crate::config::{self, Project, Source};
use crate::declare::document;
use crate::error::{At, Kind, Result, error};
use crate::files::{self, Access};
use crate::fleet::{Declarations, Entry, Field, Fleet, Host, Layers, Members, Origin, Sensitivity};
use crate::process::in_parallel;
use crate::target::{Registry, Target, glob::Glob};
use crate::{backend, render, ssh};

/// Fetches wait on the network, so many may run at once.
const FETCHES_AT_ONCE: usize = 64;

pub struct Loaded {
    pub fleet: Fleet,
    pub registry: Registry,
    /// The workspace that names this fleet's files.
    pub workspace: String,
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
}

impl Needs<'_> {
    /// For a command that connects to hosts.
    pub const SSH: Self = Self { identities: true, may_be_new: false, named: &[] };
}

impl Loaded {
    /// For a command that ends right after: freeing a large fleet piece by piece would take a tenth of its time.
    pub fn leak(self) -> &'static mut Self {
        Box::leak(Box::new(self))
    }

    /// The hosts that a target matches, or all of them, sorted by name. No match is an error.
    pub fn select(&self, target: Option<Target>) -> Result<Vec<&Host>> {
        let Some(target) = target else { return Ok(self.fleet.sorted()) };
        let hosts = self.registry.select(&self.fleet, target)?;
        if hosts.is_empty() {
            let error = error!("no host matches `{}`", target.expression; "`tfleet hosts` lists them, and `tfleet explain HOST --target …` says why");
            return Err(error.kind(Kind::Negative));
        }
        Ok(hosts)
    }
}

pub fn fleet(project: &Project, needs: Needs) -> Result<Loaded> {
    let registry = Registry::of(project)?;
    let read = each_state(project, needs.may_be_new, |reader| reader.declarations(needs))?;
    let is_fresh = read.iter().all(|(_, part)| part.is_fresh);
    let workspace = common_workspace(project, &read);
    let mut sources = rename(read)?;
    let mut own = Declarations::default();
    document::nodegroups(project.settings.nodegroups.clone(), &config::FILE.into(), &mut own)?;
    for name in needs.named {
        let origin = Origin::new(&"the list of nodes".into(), name.clone());
        document::host(name, serde_json::Value::Null, &origin, Sensitivity::Public, &mut own)?;
    }
    sources.push(own);

    let mut fleet = Fleet::merge(sources)?;
    // A rule that cannot be evaluated is a broken fleet, never "no match".
    rules::apply(&project.settings, &registry, &mut fleet).map_err(|error| error.kind(Kind::Other))?;
    if fleet.hosts.is_empty() && !needs.may_be_new {
        log::info!("the fleet is empty: no source declares a host or holds a machine that tfleet knows");
    }
    for host in fleet.hosts.values().filter(|host| !host.is_reachable()) {
        log::warn!("{} has no address, so it is left out of the roster and the inventory", host.name);
    }
    let loaded = Loaded { fleet, registry, workspace };
    if project.settings.ansible.static_inventory && is_fresh && project.flags.from.is_empty() && !needs.may_be_new {
        keep_static_inventory(project, &loaded)
            .unwrap_or_else(|error| log::warn!("the static inventory was not updated: {error}"));
    }
    Ok(loaded)
}

/// Every state of the project, whole and decrypted, straight from its backend.
pub fn states(project: &Project) -> Result<Vec<Whole>> {
    Ok(each_state(project, false, |reader| reader.whole())?.into_iter().map(|(_, whole)| whole).collect())
}

/// The state of the folder that Terraform runs in, as its backend stores it, or `None` before the first apply.
pub fn stored_state(project: &Project) -> Result<Option<Vec<u8>>> {
    let from = project.terraform_dir()?.display().to_string();
    let source = Source { from, workspace: project.terraform_workspace()?, ..Source::default() };
    let place = Place::open(project, &source)?;
    match Reader::new(project, &place, 0, place.workspace(project, &source)?).stored() {
        Err(error) if error.kind == Kind::NoState => Ok(None),
        bytes => bytes.map(Some),
    }
}

/// Reads each workspace of each source, concurrently.
fn each_state<T: Send>(
    project: &Project,
    may_be_new: bool,
    read: impl Fn(&Reader) -> Result<T> + Sync,
) -> Result<Vec<(&Source, T)>> {
    let sources: Vec<_> = project.sources.iter().enumerate().collect();
    let read_source = |&(index, source): &(usize, &Source)| {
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
            .filter(|state| !(may_lack_state && state.as_ref().is_err_and(|e| e.kind == Kind::NoState)))
            .collect()
    };
    let found: Vec<Result<Vec<T>>> = in_parallel(&sources, FETCHES_AT_ONCE, read_source);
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

/// Gives each source's hosts its prefix and groups, and keeps discovered names unique across sources.
fn rename(read: Vec<(&Source, Part)>) -> Result<Vec<Declarations>> {
    let mut uses: HashMap<String, usize> = HashMap::new();
    for (source, part) in read.iter().filter(|_| read.len() > 1) {
        let discovered = part.declarations.hosts.iter().filter(|host| host.discovered);
        discovered.for_each(|host| {
            *uses.entry(for_workspace(&source.prefix, &part.workspace) + &host.name).or_default() += 1
        });
    }
    let adjust = |(source, Part { mut declarations, workspace, .. }): (&Source, Part)| {
        let prefix = for_workspace(&source.prefix, &workspace);
        let origin = Origin::new(&config::FILE.into(), "sources".to_owned());
        for host in declarations.hosts.iter_mut().filter(|host| host.discovered) {
            if uses.get(&format!("{prefix}{}", host.name)).is_some_and(|&uses| uses > 1) {
                host.name = host.origin.place().into();
            }
        }
        for group in source.groups.iter().map(|group| for_workspace(group, &workspace)) {
            crate::fleet::check_name(&group).at(&origin)?;
            declarations.hosts.iter_mut().for_each(|host| host.join(&group, &origin));
        }
        if !prefix.is_empty() {
            add_prefix(&mut declarations, &prefix).at(&origin)?;
        }
        Ok(declarations)
    };
    read.into_iter().map(adjust).collect()
}

/// Renames the hosts, and whatever in the same source names one.
fn add_prefix(declarations: &mut Declarations, prefix: &str) -> Result<()> {
    let names: std::collections::HashSet<_> = declarations.hosts.iter().map(|host| host.name.clone()).collect();
    let renamed = |name: &str| if names.contains(name) { format!("{prefix}{name}") } else { name.to_owned() };
    for host in &mut declarations.hosts {
        if !host.discovered {
            // Without an address, the old name was the way to reach it.
            let address = Entry::new(Field::Address.name(), (*host.name).into(), &host.origin, i32::MIN);
            host.connection.extend(crate::fleet::check_address(&host.name).is_ok().then_some(address));
        }
        let mut connection = host.connection.entries().to_vec();
        for jump in connection.iter_mut().filter(|entry| entry.key == Field::Jump.name()) {
            let hops = jump.value.as_str().unwrap_or_default().split(',').map(|hop| renamed(hop.trim()));
            jump.value = hops.collect::<Vec<_>>().join(",").into();
        }
        host.connection = Layers::from(connection);
        host.name = renamed(&host.name).into();
        crate::fleet::check_name(&host.name)?;
    }
    for (_, nodegroup) in &mut declarations.nodegroups {
        if let Members::Names(members) = &mut nodegroup.members {
            members.iter_mut().for_each(|name| *name = renamed(name));
        }
    }
    declarations.exports.iter_mut().for_each(|export| export.from = export.from.as_deref().map(renamed));
    Ok(())
}

fn keep_static_inventory(project: &Project, loaded: &Loaded) -> Result<()> {
    let template = project.settings.ansible.static_inventory_path.as_deref().unwrap_or("ansible/inventory/{workspace}");
    let inventory = crate::ansible::Inventory::new(ssh::Access::new(project, &loaded.fleet), loaded, None)?;
    let access = Access::for_content(loaded.fleet.has_secrets());
    files::write(&project.path(for_workspace(template, &loaded.workspace)), render::ini(&inventory)?.as_bytes(), access)
        .map(drop)
}
