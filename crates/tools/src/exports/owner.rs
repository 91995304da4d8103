//! Whose exports a store holds. Each state has its own, and a part of the project's fleet shares the project's.

use tfleet_base::error::Result;
use tfleet_config::{DEFAULT_WORKSPACE, Flags, Project, Source};
use tfleet_inventory::load;
use tfleet_inventory::load::team::TeamView;
use tfleet_inventory::load::{Loaded, Needs, StateKey};
use tfleet_inventory::terraform::RootModule;
use tfleet_model::fleet::{Field, Fleet, Host};

pub struct Owner {
    pub workspace: String,
    /// Tells states apart. The project folder's own local state has none, and nor has a fleet with no backend.
    pub tag: Option<String>,
    pub coverage: Coverage,
    /// Whether a store from before stores had tags may be this one's.
    pub may_inherit: bool,
    /// Another fleet has no part in it.
    pub team: TeamView,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    /// The project's own fleet, whole.
    Own,
    /// Some of the project's hosts. It says nothing of the others.
    Part,
    /// Another fleet, which `--from` names.
    Other,
}

impl Owner {
    /// `named` are the nodes that a flag added to the fleet.
    pub fn of(project: &Project, loaded: &Loaded, named: &[String]) -> Result<Self> {
        if project.flags().from.is_empty() {
            return Self::own(project, loaded, Coverage::Own);
        }
        let own_project = Project::open(Flags {
            from: Vec::new(),
            ..project.flags().clone()
        })?;
        let own = load::fleet(
            &own_project,
            Needs {
                may_be_new: true,
                named,
                ..Needs::default()
            },
        );
        if let Err(error) = &own {
            log::warn!("the project's own fleet cannot be read, so --from gets a store apart: {error}");
        }
        if let Ok(own) = &own
            && is_part(loaded, own)
        {
            let is_whole = own.is_fresh && own.fleet.hosts.len() == loaded.fleet.hosts.len();
            return Self::own(&own_project, own, if is_whole { Coverage::Own } else { Coverage::Part });
        }
        Ok(Self {
            workspace: loaded.workspace.clone(),
            tag: Some(StateKey::tag(&loaded.states)),
            coverage: Coverage::Other,
            team: TeamView::default(),
            may_inherit: own.is_ok_and(|own| own.states.is_empty()),
        })
    }

    fn own(project: &Project, loaded: &Loaded, coverage: Coverage) -> Result<Self> {
        let mut tag = None;
        if let Some(source) = main_source(project) {
            // A glob or a tree stays the same fleet when it gains a folder.
            let source = Source {
                workspace: Some(DEFAULT_WORKSPACE.to_owned()),
                ..Source::new(source.member_of.as_ref().unwrap_or(&source.from))
            };
            let key = load::locate(project, &source)?.key;
            if !key.is_in_project_folder() {
                tag = Some(StateKey::tag([&key]));
            }
        } else {
            tag = project.environment().map(str::to_owned);
        }
        Ok(Self {
            workspace: loaded.workspace.clone(),
            tag,
            coverage,
            may_inherit: true,
            team: loaded.team.clone(),
        })
    }
}

/// The source that gives the project's fleet its identity, so that adding another does not start a new store.
fn main_source(project: &Project) -> Option<&Source> {
    let root = RootModule::folder_or_project(project);
    let with_backend: Vec<&Source> = project.sources().iter().filter(|source| has_backend(source)).collect();
    let of_root = with_backend.iter().find(|source| source.path() == Some(&root));
    of_root.or(with_backend.first()).copied()
}

fn has_backend(source: &Source) -> bool {
    !source.is_stdin() && (source.path().is_none() || source.terraform_folder().is_some())
}

fn is_part(part: &Loaded, whole: &Loaded) -> bool {
    let is_read_too = |state: &StateKey| {
        whole
            .states
            .iter()
            .any(|own| own.is_in_backend && own.is_same_state(state))
    };
    part.states.iter().filter(|state| state.is_in_backend).all(is_read_too)
        && part.fleet.hosts.values().all(|host| is_in(host, &whole.fleet))
}

/// Stage and prod may use the same names, and then their addresses tell them apart.
fn is_in(host: &Host, fleet: &Fleet) -> bool {
    fleet
        .hosts
        .get(&host.name)
        .is_some_and(|namesake| host.field(Field::Address).is_none() || host.key_name() == namesake.key_name())
}
