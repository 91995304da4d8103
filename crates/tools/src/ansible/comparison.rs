//! Asks Ansible what it sees with tfleet and without. Only the fleet's own hosts, groups and vars may differ.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::files::{self, paths};
use tfleet_base::parallel::both;
use tfleet_base::{bail, json, limits};
use tfleet_config::{ENVIRONMENT_VARIABLE, Project};
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::{Field, Origin};

use super::arguments::{login_options, playbooks};
use super::config_dump::ConfigDump;
use super::config_file::ConfigFile;
use super::folder::{self, ANSIBLE_PLAYBOOK, CONFIG_FILE, SCRIPT};
use super::listing::{self, ListedHost, Listing};
use super::logins::LISTING_VARIABLE;
use super::{Inventory, adoption};
use crate::tool::Preview;
use crate::tool::repository::{environment_of, is_usual_environment};

const SHOWN_DIFFERENCES: usize = 5;
const HINT: &str = "`ansible-inventory --list` shows what it sees now; correct the inventory, or the `inventory` in \
    ansible.cfg, or list single files under `sources` in tfleet.toml";

/// `Ok(false)` if there is nothing to compare: no Ansible, no other inventory, or one that does not work anyway.
/// `loaded` is called only if there is.
pub fn check<'a>(
    project: &Project,
    preview: Option<&Preview>,
    loaded: impl FnOnce() -> Result<&'a Loaded>,
) -> Result<bool> {
    let real_dir = folder::dir(project);
    let dir = preview.map_or_else(|| real_dir.clone(), |preview| preview.path(&real_dir));
    if !dir.is_dir() || ANSIBLE_PLAYBOOK.find().is_err() {
        return Ok(false);
    }
    let arguments = folder::first_step(project);
    let given = login_options(&arguments)
        .into_iter()
        .filter(|(flag, _)| *flag == "--inventory");
    let given = Vec::from_iter(given.map(|(_, path)| PathBuf::from(path)));
    let others = other_inventories(project, &dir, &given)?;
    if others.is_empty() {
        return Ok(false);
    }
    let loaded = loaded()?;
    let scratch = files::private_temp_dir(&std::env::temp_dir(), "tfleet-ansible")?;
    let fleet = scratch.path().join("listing.json");
    fs_err::write(
        &fleet,
        serde_json::to_vec(&Inventory::new(project, loaded)?.without_clashes()?.listing()?)?,
    )?;

    let ask = |is_wired: bool, reads_vars: bool| {
        let mut command = listing::command(&dir, if is_wired { &given } else { &others })?;
        command
            .env(LISTING_VARIABLE, &fleet)
            .env("TFLEET_BIN", std::env::current_exe()?);
        command.envs(project.environment().map(|name| (ENVIRONMENT_VARIABLE, name)));
        let playbook = playbooks(&arguments)
            .first()
            .map(|name| dir.join(name).with_file_name(""));
        command.arg("--playbook-dir").arg(playbook.as_ref().unwrap_or(&dir));
        if !is_wired && real_dir.join(CONFIG_FILE).exists() {
            command.env("ANSIBLE_CONFIG", real_dir.join(CONFIG_FILE));
        }
        command.envs((!is_wired).then_some((listing::STRICT_VARIABLE, "false")));
        command.envs((!reads_vars).then_some(("ANSIBLE_VARS_ENABLED", "none")));
        listing::run(command)
    };
    // A vault without its password leaves the hosts and the groups to compare.
    for reads_vars in [true, false] {
        if let (Ok(without), with) = both(|| ask(false, reads_vars), || ask(true, reads_vars)) {
            let others = Vec::from_iter(others.iter().map(|path| paths::resolved(&real_dir.join(path))));
            let comparison = Comparison { loaded, others };
            return report(with.map(|with| comparison.differences(&without, &with))).map(|()| true);
        }
    }
    Ok(false)
}

fn report(differences: Result<Vec<String>>) -> Result<()> {
    let mut differences = differences.unwrap_or_else(|error| vec![error.message]);
    if differences.is_empty() {
        return Ok(());
    }
    if differences.len() > SHOWN_DIFFERENCES {
        let more = differences.split_off(SHOWN_DIFFERENCES).len();
        differences.push(format!("and {more} more"));
    }
    bail!("with tfleet, Ansible does not see what it sees without:\n  {}", differences.join("\n  "); "{HINT}")
}

/// Those that Ansible reads today, and those that it reads in `dir`, but for any that the fleet stands in for.
fn other_inventories(project: &Project, dir: &Path, given: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let real_dir = folder::dir(project);
    let config = ConfigFile::new(files::read_text_or_empty(&dir.join(CONFIG_FILE), limits::CONFIG_BYTES)?);
    let named = config.list("defaults", "inventory").into_iter().map(PathBuf::from);
    let named = if given.is_empty() {
        named.collect()
    } else {
        given.to_vec()
    };
    let mut others = Vec::from_iter(named.iter().map(|it| folder::path(project, &it.to_string_lossy())));
    others.retain(|path| !path.ends_with(SCRIPT));

    let settings = ConfigDump::in_folder(&real_dir, project.environment()).ok();
    let settings = settings.filter(|it| others.is_empty() || !it.is_default("DEFAULT_HOST_LIST"));
    let environments = Vec::from_iter(project.settings().environments.keys().cloned());
    for path in settings
        .iter()
        .flat_map(|it| it.list("DEFAULT_HOST_LIST"))
        .map(PathBuf::from)
    {
        let own = paths::way(&real_dir, &path);
        let text = own.to_string_lossy();
        let names_environment =
            environment_of(&own, &environments).is_some() || text.split(['/', '.', '-', '_']).any(is_usual_environment);
        let is_split = others
            .iter()
            .any(|part| paths::resolved(part).starts_with(paths::resolved(&path)));
        let is_anothers = !environments.is_empty() && names_environment;
        if path.exists()
            && !path.ends_with(SCRIPT)
            && !is_split
            && !is_anothers
            && !adoption::is_replaced(project, &path)
        {
            others.push(path);
        }
    }
    others.retain(|path| path != Path::new(folder::NO_INVENTORY));
    Ok(Vec::from_iter(
        others
            .iter()
            .map(|path| Path::new(".").join(paths::way(&real_dir, path))),
    ))
}

struct Comparison<'a> {
    loaded: &'a Loaded,
    /// The inventories that Ansible reads by itself.
    others: Vec<PathBuf>,
}

impl Comparison<'_> {
    fn differences(&self, without: &Listing, with: &Listing) -> Vec<String> {
        let mut differences = Vec::new();
        for (name, before) in without {
            match with.get(name) {
                Some(after) => differences.extend(self.of_host(name, before, after)),
                None => differences.push(format!("the host {name} is lost")),
            }
        }
        let by_address: HashMap<_, _> = without.iter().map(|(name, it)| (endpoint(name, it), name)).collect();
        for (name, host) in with.iter().filter(|(name, _)| !without.contains_key(*name)) {
            let own = self.loaded.fleet.hosts.get(name.as_str());
            if own.is_none_or(|own| self.is_of_inventory(&own.origin)) {
                differences.push(format!("the host {name} is gained"));
            } else if let Some(other) = by_address.get(&endpoint(name, host)) {
                differences.push(format!(
                    "{name} and {other} are one machine, on which a play runs twice"
                ));
            }
        }
        differences
    }

    /// No value is shown, since any may be a secret.
    fn of_host(&self, name: &str, before: &ListedHost, after: &ListedHost) -> Vec<String> {
        let lost = before.groups.difference(&after.groups);
        let mut differences = Vec::from_iter(lost.map(|group| format!("{name} loses the group {group}")));
        let lost = before
            .vars
            .keys()
            .filter(|key| !after.vars.contains_key(*key) && !self.is_fleets(name, key));
        differences.extend(lost.map(|key| format!("{name} loses the var {key}")));

        let fleet = &self.loaded.fleet;
        let links = fleet.hosts.get(name).into_iter().flat_map(|host| &host.groups);
        let gained = Vec::from_iter(
            after
                .groups
                .difference(&before.groups)
                .filter(|it| !it.starts_with("tfleet_")),
        );
        if !gained.is_empty() && links.clone().any(|link| !self.is_of_inventory(&link.origin)) {
            return differences;
        }
        differences.extend(gained.iter().map(|group| format!("{name} gains the group {group}")));
        for (key, value) in after.vars.iter().filter(|(key, _)| !self.is_fleets(name, key)) {
            match before.vars.get(key) {
                None => differences.push(format!("{name} gains the var {key}")),
                Some(old) if old != value => differences.push(format!("{name} gets another value of {key}")),
                Some(_) => {}
            }
        }
        differences
    }

    /// Whether a var says how host keys are checked, or has its value from a state or the settings.
    fn is_fleets(&self, name: &str, key: &str) -> bool {
        let is_ours =
            key.starts_with("tfleet_") || key.starts_with("ansible_control_path") || key == "ansible_group_priority";
        let Some(host) = self.loaded.fleet.hosts.get(name) else {
            return is_ours;
        };
        let of_field = Field::from_ansible(key).and_then(|field| host.field(field));
        let entry = of_field.or_else(|| self.loaded.fleet.var(host, key));
        let is_ssh_argument = folder::SSH_ARGUMENT_KEYS.iter().any(|it| key.ends_with(it));
        is_ours || is_ssh_argument || entry.is_some_and(|entry| !self.is_of_inventory(&entry.origin))
    }

    /// Whether it is from a file that Ansible reads by itself too.
    fn is_of_inventory(&self, origin: &Origin) -> bool {
        let source = Path::new(origin.source());
        let is_state = || {
            self.loaded
                .states
                .iter()
                .any(|it| it.label == origin.source() && it.is_in_backend)
        };
        let mut others = self.others.iter();
        source.exists() && others.any(|inventory| paths::resolved(source).starts_with(inventory)) && !is_state()
    }
}

fn endpoint(name: &str, host: &ListedHost) -> [String; 2] {
    let var = |field: Field| field.ansible_names().iter().find_map(|it| host.vars.get(*it));
    [(Field::Address, name), (Field::Port, "22")]
        .map(|(field, usual)| json::unquoted(var(field).unwrap_or(&Value::from(usual))))
}
