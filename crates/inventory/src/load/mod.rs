//! From a project's sources to its fleet. It writes nothing but the caches and backups of the states that it reads.

mod cache;
mod content;
mod encryption;
mod exclusion;
mod fallback;
pub mod keyed_groups;
mod large_state;
mod loaded;
mod loaded_source;
mod naming;
mod needs;
mod open;
mod passphrases;
pub mod pinned;
pub mod planned;
mod pull;
mod reader;
mod retrieval;
mod rules;
mod same_machines;
mod source;
mod state_key;
mod states;
pub mod team;
mod through_cache;
mod written;

use std::collections::BTreeSet;

use indexmap::IndexSet;
use serde_json::Value;
use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::stage::Stage;
use tfleet_base::wording::count;
use tfleet_config as config;
use tfleet_config::{DEFAULT_WORKSPACE, Flags, Project};
use tfleet_model::fleet::{Declarations, Fleet, Origin};

pub use self::keyed_groups::fact_of;
pub use self::loaded::Loaded;
use self::loaded_source::LoadedSource;
pub use self::needs::Needs;
pub use self::passphrases::open_plan;
use self::reader::Reader;
pub use self::reader::WholeState;
pub use self::state_key::{StateKey, execution, is_workspace_new, locate, refuse_unknown_workspace};
use self::states::MissingState;
pub use self::states::{any_states, state_of, states, stored_state};
use self::written::each_part;
use crate::declare::document;
use crate::declare::interpolations::Interpolations;
use crate::select::Registry;

pub fn fleet(project: &Project, needs: Needs) -> Result<Loaded> {
    let registry = Registry::of(project)?;
    let missing = if needs.may_be_new {
        MissingState::IsEmpty
    } else {
        MissingState::IsError
    };
    let read = |stale: &Interpolations| each_part(project, missing, |reader| read_part(reader, needs, stale));
    let mut parts = read(&Interpolations::default())?;
    let team = team::read_beside(project, parts.iter().all(|part| part.is_fresh))?;
    if let Some(stale) = pinned::stale_interpolations(&team.shared, &parts) {
        parts = read(&stale)?;
    }
    for part in &mut parts {
        if let Some(record) = &team.record {
            record.rename(&team.shared, &mut part.key);
        }
        if !part.is_ahead {
            pinned::restore_pinned_hosts(project, &team.shared, part)?;
        }
    }
    let kept_parts = if project.needs_each_workspace() {
        parts.clone()
    } else {
        Vec::new()
    };
    let workspace = common_workspace(project, &parts);
    let notes = Notes::of(&parts);
    let mut loaded = assemble(project, needs.named, registry, parts, workspace)?;
    loaded.parts = kept_parts;
    loaded.team = team;
    loaded.is_as_declared = needs.named.is_empty() && !needs.may_be_new;

    let is_empty = loaded.fleet.hosts.is_empty() && !needs.may_be_new;
    if is_empty && !loaded.excluded.is_empty() {
        log::info!("the fleet is empty: `exclude` under [discovery] leaves out every machine");
    } else if is_empty {
        log::info!("the fleet is empty: no source declares a host or holds a machine that tfleet knows");
        for note in notes.if_empty {
            log::info!("{note}");
        }
    }
    if needs.planned.is_none() {
        for note in notes.always {
            log::info!("{note}");
        }
        for host in loaded.fleet.hosts.values().filter(|host| !host.is_reachable()) {
            log::warn!(
                "{} has no address, so it is left out of the roster and the inventory",
                host.name
            );
        }
    }
    Ok(loaded)
}

/// The fleet with no note or warning about its hosts, for a command that only needs to know its secrets.
pub fn quiet_fleet(project: &Project) -> Result<Loaded> {
    let parts = each_part(project, MissingState::IsEmpty, |reader| {
        read_part(reader, Needs::default(), &Interpolations::default())
    })?;
    let workspace = common_workspace(project, &parts);
    assemble(project, &[], Registry::of(project)?, parts, workspace)
}

/// The same from local files and caches alone. It runs no program and writes no file, and a state that it cannot read
/// so counts as empty.
pub fn passive_fleet(project: &Project) -> Result<Loaded> {
    let parts = each_part(project, MissingState::IsEmpty, |reader| {
        match retrieval::passive_part(reader) {
            Err(_) if reader.source.has_backend() => Ok(reader.stale_part(Declarations::default())),
            part => part,
        }
    })?;
    let workspace = common_workspace(project, &parts);
    assemble(project, &[], Registry::of(project)?, parts, workspace)
}

/// What the sources have to say of machines that are no hosts, each thing once.
struct Notes {
    always: IndexSet<String>,
    if_empty: IndexSet<String>,
}

impl Notes {
    fn of(parts: &[LoadedSource]) -> Self {
        let sources = || parts.iter().map(|part| &part.declarations);
        Self {
            always: sources().flat_map(|it| it.notes.clone()).collect(),
            if_empty: sources().flat_map(|it| it.notes_if_empty.clone()).collect(),
        }
    }
}

/// The fleet with the names of its hosts and groups, but none of the project's rules applied.
/// This asks no backend, runs no program and writes no file, so it is safe in a folder that one has merely entered.
pub fn outline() -> Result<Fleet> {
    let project = Project::open(Flags {
        offline: true,
        ..Flags::default()
    })?;
    let parts = each_part(&project, MissingState::IsError, retrieval::passive_part)?;
    let mut fleet = Fleet::merge(sources(&project, &[], parts)?)?;
    keyed_groups::add(&project.settings().keyed_groups, &mut fleet)?;
    for name in project.settings().groups.keys() {
        fleet.join(name, &[], &Origin::new(&config::FILE.into(), format!("groups.{name}")))?;
    }
    Ok(fleet)
}

/// For each workspace that a glob matched, the fleet that `--workspace` would give.
/// Empty unless [`Project::needs_each_workspace`].
pub fn by_workspace(project: &Project, whole: &Loaded) -> Vec<Result<Loaded>> {
    let is_globbed = |part: &LoadedSource| part.source(project).has_workspace_glob();
    let workspaces: BTreeSet<&str> = whole
        .parts
        .iter()
        .filter(|part| is_globbed(part))
        .map(LoadedSource::workspace)
        .collect();
    let mut fleets = Vec::new();
    for workspace in workspaces {
        let parts = whole
            .parts
            .iter()
            .filter(|part| !is_globbed(part) || part.workspace() == workspace);
        let parts = parts.cloned().collect();
        fleets.push(
            Registry::of(project)
                .and_then(|registry| assemble(project, &[], registry, parts, workspace.to_owned()))
                .map(|loaded| Loaded {
                    team: whole.team.clone(),
                    ..loaded
                }),
        );
    }
    fleets
}

/// Merges what the sources declare, and applies the project's own rules.
fn assemble(
    project: &Project,
    named: &[String],
    registry: Registry,
    parts: Vec<LoadedSource>,
    workspace: String,
) -> Result<Loaded> {
    let _stage = Stage::start("putting the fleet together");
    let states = parts.iter().map(|part| part.key.clone()).collect();
    let is_fresh = parts.iter().all(|part| part.is_fresh);
    // A rule that cannot be evaluated is a broken fleet, never "no match".
    let as_broken = |error: Error| error.kind(ErrorKind::Other);
    let mut sources = sources(project, named, parts)?;
    let excluded = exclusion::apply(project.settings(), &registry, &mut sources).map_err(as_broken)?;
    let mut fleet = Fleet::merge(sources)?;
    rules::apply(project.settings(), &registry, &mut fleet).map_err(as_broken)?;
    log::debug!(
        "the fleet has {} and {}",
        count(fleet.hosts.len(), "host"),
        count(fleet.groups.len() - 1, "group")
    );
    Ok(Loaded {
        fleet,
        registry,
        workspace,
        environment: project.environment().map(str::to_owned),
        states,
        is_fresh,
        is_as_declared: true,
        excluded,
        team: Default::default(),
        parts: Vec::new(),
        redactor: Default::default(),
        shows_sensitive: project.flags().show_sensitive,
    })
}

/// What each source declares under its final names, and then what the project itself does.
fn sources(project: &Project, named: &[String], parts: Vec<LoadedSource>) -> Result<Vec<Declarations>> {
    let mut sources = naming::rename(project, parts)?;
    same_machines::join(&mut sources);
    let mut own = Declarations::default();
    document::nodegroups(project.settings().nodegroups.clone(), &config::FILE.into(), &mut own)?;
    for name in named {
        let origin = Origin::new(&"the list of nodes".into(), name.clone());
        own.hosts.push(document::host(name, Value::Null, &origin)?);
    }
    sources.push(own);
    Ok(sources)
}

/// That of the first source that follows the user's choice of workspace, else that of the only state.
fn common_workspace(project: &Project, parts: &[LoadedSource]) -> String {
    let following = parts
        .iter()
        .find(|part| part.source(project).workspace.is_none() && part.key.is_in_backend);
    match (following, parts) {
        (Some(part), _) | (None, [part]) => part.workspace().to_owned(),
        _ => project
            .named_workspace()
            .unwrap_or_else(|| DEFAULT_WORKSPACE.to_owned()),
    }
}

/// What one state declares, or would declare under a plan.
fn read_part(reader: &Reader, needs: Needs, stale: &Interpolations) -> Result<LoadedSource> {
    if let Some(planned) = needs.planned
        && let Some(declarations) = planned::declare_planned(reader, planned, stale)?
    {
        return Ok(LoadedSource {
            is_ahead: planned.is_ahead(),
            ..reader.fresh_part(declarations)
        });
    }
    if !stale.is_empty() && reader.opener().must_be_state() {
        return retrieval::whole_part(reader, stale);
    }
    retrieval::stored_part(reader, needs)
}
