//! What Salt and Ansible call: `roster`, `pillar`, `inventory`, and the roster adapter's own command.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::output;
use super::selection::{Selection, one_host};
use crate::config::Project;
use crate::declare::document;
use crate::error::{At, Kind, Result, error};
use crate::fleet::Declarations;
use crate::load::{self, Loaded, Needs};
use crate::parallel::by_batch;
use crate::render::yaml;
use crate::ssh::Access;
use crate::target::Target;
use crate::up::HOSTS_FILE_VARIABLE;
use crate::{ansible, limits, salt, text};

/// With `known_hosts`, the project's host keys are brought up to date, as they must be before anyone connects.
pub fn load(project: &Project, known_hosts: bool) -> Result<&'static mut Loaded> {
    let loaded = load::fleet(project, Needs { identities: known_hosts, ..Needs::default() })?.leak();
    if known_hosts {
        Access::new(project, &loaded.fleet).update_known_hosts()?;
    }
    Ok(loaded)
}

#[derive(clap::Args)]
pub struct Roster {
    #[arg(long, default_value = "yaml")]
    format: RosterFormat,
    /// Update the project's known_hosts, and have each host checked against it
    #[arg(long)]
    known_hosts: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RosterFormat {
    Yaml,
    Json,
}

impl Roster {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = load(project, self.known_hosts)?;
        let hosts = loaded.select(self.selection.target()?)?;
        let roster = salt::roster(Access::new(project, &loaded.fleet), &hosts, self.known_hosts)?;
        match self.format {
            RosterFormat::Json => output::json(&roster.into_iter().collect::<IndexMap<_, _>>()),
            RosterFormat::Yaml if roster.is_empty() => output::print("{}\n"),
            RosterFormat::Yaml => {
                let parts =
                    by_batch(&roster, |part| Ok(yaml::write_maps(part.iter().map(|(name, it)| (*name, it.fields())))));
                output::print(parts?.concat())
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Pillar {
    #[arg(add = one_host())]
    host: String,
}

impl Pillar {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = load(project, false)?;
        let mut pillar = salt::own_pillar(loaded, loaded.fleet.host(&self.host)?);
        pillar.insert(salt::PILLAR_KEY.to_owned(), salt::shared_pillar(project, loaded)?);
        output::json(&pillar)
    }
}

#[derive(clap::Args)]
pub struct Inventory {
    /// Print every group and host, which is the default
    #[arg(long, conflicts_with = "host")]
    pub list: bool,
    /// Print one host's vars
    #[arg(long, add = one_host())]
    pub host: Option<String>,
    /// Update the project's known_hosts first
    #[arg(long)]
    pub known_hosts: bool,
}

impl Inventory {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = load(project, self.known_hosts)?;
        let inventory = ansible::Inventory::new(Access::new(project, &loaded.fleet), loaded, None)?;
        match &self.host {
            Some(name) => output::json(&ansible::to_map(inventory.host_vars(loaded.fleet.host(name)?)?)),
            None => output::stream(|out| inventory.write_json(out)),
        }
    }
}

/// What the roster adapter sends: salt-ssh's target, and the master's own settings. Adapters that users have
/// committed keep sending this, so a new key must be optional.
#[derive(Deserialize)]
struct Question {
    target: Value,
    #[serde(rename = "type")]
    kind: String,
    delimiter: String,
    nodegroups: Map<String, Value>,
    defaults: Value,
    ssh_options: Vec<Value>,
}

/// Answers with the roster and every pillar at once, so that one salt-ssh run reads the state once.
pub fn salt_adapter(project: &Project) -> Result<()> {
    let question: Question = serde_json::from_reader(std::io::stdin().lock())?;
    let loaded = load(project, true)?;
    let mut master = Declarations::default();
    document::nodegroups(question.nodegroups, &"Salt's master config".into(), &mut master)?;
    for (name, nodegroup) in master.nodegroups {
        loaded.fleet.nodegroups.entry(name).or_insert(nodegroup);
    }
    let names = question.target.as_array().map(|names| names.iter().map(output::cell).collect::<Vec<_>>().join(","));
    let expression = names.unwrap_or_else(|| output::cell(&question.target));
    let mut hosts = match (text::env(HOSTS_FILE_VARIABLE), question.kind.as_str()) {
        (Some(file), _) => {
            let listed = text::read_text(Path::new(&file), limits::DOCUMENT_BYTES)?;
            let listed: HashSet<&str> = listed.lines().collect();
            loaded.fleet.sorted().into_iter().filter(|host| listed.contains(&*host.name)).collect()
        }
        (None, "list_hosts") => loaded.select(None)?,
        // salt-ssh has no -C, so a compound expression arrives as a glob.
        (None, "glob") => loaded.select(Some(Target::guess(&expression)))?,
        (None, matcher) => {
            loaded.select(Some(Target { matcher, expression: &expression, delimiter: &question.delimiter }))?
        }
    };
    hosts.retain(|host| host.is_reachable());
    if hosts.is_empty() {
        return Err(error!("no host with an address matches `{expression}`").kind(Kind::Negative));
    }

    let default_options = question.defaults["ssh_options"].as_array().unwrap_or(&question.ssh_options);
    let mut roster = Map::new();
    for (name, own) in salt::roster(Access::new(project, &loaded.fleet), &hosts, true)? {
        let (mut entry, own) = (question.defaults.clone(), serde_json::to_value(own).at(name)?);
        let options =
            default_options.iter().chain(own["ssh_options"].as_array().into_iter().flatten()).cloned().collect();
        text::merge(&mut entry, own);
        entry["ssh_options"] = options;
        roster.insert(name.to_owned(), entry);
    }
    let pillars: Map<_, _> =
        hosts.iter().map(|host| (host.name.to_string(), salt::own_pillar(loaded, host).into())).collect();
    output::print(json!({"roster": roster, "pillars": pillars, "shared": salt::shared_pillar(project, loaded)?}))
}
