//! `tfleet state`.

use std::collections::{BTreeSet, HashMap};
use std::time::SystemTime;

use serde_json::{Map, Value};

use super::output;
use super::output::{Format, tell};
use crate::base::error::{Error, ErrorKind, Result, error};
use crate::base::files;
use crate::base::files::FileMode;
use crate::base::glob::Glob;
use crate::base::json::unquoted;
use crate::base::secret::MASK;
use crate::config::{Flags, Project};
use crate::declare::cloud::path;
use crate::declare::schema::Type;
use crate::load::WholeState;
use crate::state::address::Address;
use crate::state::{Instance, Resource, StateFormat};
use crate::terraform::{RootModule, arguments};
use crate::up::Changer;
use crate::{declare, load, state};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List resources, as `terraform state list` does
    List(Filter),
    /// Show the attributes of resources
    Show(Show),
    /// Print the state as it is, secrets and all
    Pull,
    /// Update the state from the real resources
    Refresh {
        /// Further arguments for Terraform
        #[arg(last = true)]
        terraform: Vec<String>,
    },
    /// Make Terraform forget resources, without destroying them
    Rm {
        #[arg(required = true, value_name = "ADDRESS")]
        addresses: Vec<String>,
    },
    /// Bring an existing resource into the state, even one that has no configuration yet
    Import {
        address: String,
        id: String,
        /// Further arguments for Terraform
        #[arg(last = true)]
        terraform: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only these modules, resources or instances
    #[arg(value_name = "ADDRESS")]
    addresses: Vec<String>,
    /// Only this module and those within it, as `a.b` or `module.a.module.b`; `root` is the root module alone
    #[arg(long)]
    module: Option<String>,
    /// Only the types that this glob matches
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
}

#[derive(clap::Args)]
pub struct Show {
    #[command(flatten)]
    filter: Filter,
    /// Only this attribute, such as tags.Name
    #[arg(long)]
    property: Option<String>,
    /// [default: a table on a terminal, else JSON]
    #[arg(long)]
    format: Option<Format>,
    /// Show sensitive values
    #[arg(long)]
    show_sensitive: bool,
}

impl Command {
    pub fn run(&self, flags: Flags) -> Result<()> {
        match self {
            Self::List(filter) => {
                let address =
                    |_: &WholeState, resource: &Resource, instance: &Instance| Ok(resource.address_of(instance));
                output::lines(filter.select(&Project::open(flags)?, address)?)
            }
            Self::Show(show) => show.run(&Project::open(flags)?),
            Self::Pull => {
                output::lines(load::states(&Project::open(flags)?, |whole| Ok(whole.json.trim_end().to_owned()))?)
            }
            Self::Refresh { terraform } => prepare(&Project::open_fresh(flags)?, terraform)?.driver.refresh(terraform),
            Self::Rm { addresses } => {
                let project = Project::open_fresh(flags)?;
                let changer = prepare(&project, &[])?;
                refuse_absent(&project, &changer.root, addresses)?;
                back_up(&project, &changer.root)?;
                changer.driver.remove(addresses)
            }
            Self::Import { address, id, terraform } => {
                address.parse::<Address>()?;
                let project = Project::open_fresh(flags)?;
                let changer = prepare(&project, terraform)?;
                back_up(&project, &changer.root)?;
                changer.driver.import(address, id, terraform)
            }
        }
    }
}

fn prepare(project: &Project, terraform_arguments: &[String]) -> Result<Changer> {
    arguments::refuse_redirection(terraform_arguments)?;
    Changer::prepare(project, RootModule::choose_to_change(project)?)
}

/// Terraform 0.12 calls it a success to remove nothing. Only the state that will be changed counts.
fn refuse_absent(project: &Project, root: &RootModule, addresses: &[String]) -> Result<()> {
    load::state_of(project, &root.source(), |whole| {
        let instances = whole.state.listing();
        for text in addresses {
            let address: Address = text.parse()?;
            if !instances.iter().any(|(resource, instance)| address.covers(resource, instance.key.as_ref())) {
                return Err(no_resource(text));
            }
        }
        Ok(())
    })
}

fn no_resource(asked: &str) -> Error {
    error!("no resource matches {asked}"; "`tfleet state list` shows them all").kind(ErrorKind::NoMatch)
}

fn back_up(project: &Project, root: &RootModule) -> Result<()> {
    let Some(state) = load::stored_state(project, &root.source())? else {
        tell("there is no state yet, so nothing was backed up");
        return Ok(());
    };
    let stamp = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(':', "");
    let path = project.private_for_writing(&format!("backups/{stamp}.tfstate"))?;
    files::write(&path, &state, FileMode::Private)?;
    tell(format_args!("saved a backup of the state in {}", path.display()));
    Ok(())
}

impl Filter {
    /// What `describe` makes of each matching instance, in Terraform's order. A filter that matches none is an error.
    fn select<T: Send>(
        &self,
        project: &Project,
        describe: impl Fn(&WholeState, &Resource, &Instance) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let addresses = self.addresses.iter().map(|address| address.parse()).collect::<Result<Vec<Address>>>()?;
        let is_root_only = self.module.as_deref() == Some("root");
        let module = self.module.as_ref().filter(|_| !is_root_only).map(|name| match name.starts_with("module.") {
            true => name.parse::<Address>(),
            false => format!("module.{}", name.replace('.', ".module.")).parse(),
        });
        let (module, kind) = (module.transpose()?, self.kind.as_deref().map(Glob::new));
        let matches = |&(resource, instance): &(&Resource, &Instance)| {
            let covers = |address: &Address| address.covers(resource, instance.key.as_ref());
            (addresses.is_empty() || addresses.iter().any(covers))
                && module.as_ref().is_none_or(covers)
                && (!is_root_only || resource.module.is_empty())
                && kind.as_ref().is_none_or(|kind| kind.matches(&resource.kind))
        };
        let by_state = load::states(project, |whole| {
            let matching = whole.state.listing().into_iter().filter(matches);
            matching.map(|(resource, instance)| describe(&whole, resource, instance)).collect::<Result<Vec<T>>>()
        })?;
        let found: Vec<T> = by_state.into_iter().flatten().collect();
        let asked: Vec<&str> =
            self.addresses.iter().chain(&self.module).chain(&self.kind).map(String::as_str).collect();
        if found.is_empty() && !asked.is_empty() {
            return Err(no_resource(&asked.join(" and ")));
        }
        Ok(found)
    }
}

impl Show {
    fn run(&self, project: &Project) -> Result<()> {
        let instances = self.filter.select(project, |whole, resource, instance| {
            let unwrap = |(name, value)| {
                (name, if whole.state.format == StateFormat::Show { value } else { declare::unwrap(Type::Any, value) })
            };
            let mut attributes: Value = instance.attributes()?.into_iter().map(unwrap).collect();
            if !self.show_sensitive {
                attributes = state::mask_secrets(resource, instance, &attributes)?;
            }
            Ok(Shown { source: whole.label.to_owned(), address: resource.address_of(instance), attributes })
        })?;
        let instances = with_unique_names(instances);
        let shown = match &self.property {
            Some(property) => pick_from_each(&instances, property)?,
            None => Map::from_iter(instances),
        };
        let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stdout());
        if self.format.map_or(!is_terminal, |format| format == Format::Json) {
            return output::json(&shown);
        }
        let rows = shown.iter().flat_map(|(address, value)| match (&self.property, value) {
            (None, Value::Object(attributes)) => {
                attributes.iter().map(|(name, value)| [address.clone(), name.clone(), unquoted(value)]).collect()
            }
            (property, _) => vec![[address.clone(), property.clone().unwrap_or_default(), unquoted(value)]],
        });
        output::table(["ADDRESS", "PROPERTY", "VALUE"], rows)
    }
}

struct Shown {
    source: String,
    address: String,
    attributes: Value,
}

/// An address that several states have gets each one's name before it.
fn with_unique_names(instances: Vec<Shown>) -> Vec<(String, Value)> {
    let mut uses: HashMap<String, usize> = HashMap::new();
    for instance in &instances {
        *uses.entry(instance.address.clone()).or_default() += 1;
    }
    let mut named = Vec::new();
    for Shown { source, address, attributes } in instances {
        let name = if uses[&address] > 1 { format!("{source}: {address}") } else { address };
        named.push((name, attributes));
    }
    named
}

/// The property of each instance that has it. It is an error if none has.
fn pick_from_each(instances: &[(String, Value)], property: &str) -> Result<Map<String, Value>> {
    let picked: Map<_, _> =
        instances.iter().filter_map(|(address, it)| Some((address.clone(), pick(it, property)?))).collect();
    if picked.is_empty() {
        let known: BTreeSet<_> = instances.iter().filter_map(|(_, it)| it.as_object()).flat_map(Map::keys).collect();
        return Err(
            Error::unknown("property", property, known.into_iter().map(String::as_str)).kind(ErrorKind::NoMatch)
        );
    }
    Ok(picked)
}

/// The value at a path, the list of them for a path with `*`, or the mask if the way leads through one.
fn pick(attributes: &Value, property: &str) -> Option<Value> {
    let property = property.replace('[', ".").replace([']', '"'], "");
    let mut outer = property.match_indices('.').flat_map(|(at, _)| path::walk(attributes, &property[..at]));
    match path::walk(attributes, &property).as_slice() {
        [] => outer.find(|value| *value == MASK).cloned(),
        [only] if !property.contains('*') => Some((*only).clone()),
        several => Some(several.iter().copied().cloned().collect()),
    }
}
