//! What Ansible says of a login, and what ssh makes of that.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use tfleet_base::error::{At, Result};
use tfleet_base::files::paths;
use tfleet_base::wording::one_line;
use tfleet_base::{bail, env, error, json};
use tfleet_config::ProjectDir;
use tfleet_model::fleet;
use tfleet_model::fleet::{Entry, Field, Host, Login, Origin, Sensitivity};

use crate::ansible::folder;
use crate::ssh::arguments::{SshOption, config_file, options_in, options_of_config, proxy_of};
use crate::ssh::{Connector, quote_path};

/// Above any declaration, since the declarations were among what Ansible chose from.
const PRIORITY: i32 = i32::MAX;
/// Each field with Ansible's option and ssh's.
const FIELDS: [(Field, &str, &str); 6] = [
    (Field::Address, "host", "hostname"),
    (Field::Port, "port", "port"),
    (Field::User, "remote_user", "user"),
    (Field::IdentityFile, "private_key_file", "identityfile"),
    (Field::PrivateKey, "private_key", ""),
    (Field::Password, "password", ""),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub hosts: BTreeMap<String, HostAnswer>,
    /// The vaults that it had no password for.
    pub locked: Vec<String>,
    pub failure: Option<String>,
}

#[derive(Deserialize)]
pub struct HostAnswer {
    connection: String,
    options: BTreeMap<String, Setting>,
    /// By the var that has no value.
    errors: BTreeMap<String, String>,
    /// By the var, the file that its value is from.
    files: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Setting {
    value: String,
    /// Such as `var: ansible_user`, `env: ANSIBLE_REMOTE_USER`, or the path of an `ansible.cfg`.
    origin: String,
}

pub fn shown(project: &ProjectDir, file: &str) -> String {
    project.path(paths::resolved(Path::new(file))).display().to_string()
}

/// A key may well let us in without the password.
fn is_needed(var: &str) -> bool {
    Field::from_ansible(var) != Some(Field::Password)
}

impl Answer {
    fn errors_of_vault(&self) -> impl Iterator<Item = (&String, &String, &String)> {
        let errors = self
            .hosts
            .iter()
            .flat_map(|(name, host)| host.errors.iter().map(move |(var, it)| (name, var, it)));
        errors.filter(|(_, _, error)| !self.locked.is_empty() || error.to_lowercase().contains("decrypt"))
    }

    pub fn needs_vault(&self) -> bool {
        !self.locked.is_empty() || self.errors_of_vault().next().is_some()
    }

    /// The first host whose login needs what a shut vault may hold, and the var.
    pub fn error_of_vault(&self) -> Option<(&str, String)> {
        let (host, var, _) = self.errors_of_vault().find(|(_, var, _)| is_needed(var))?;
        Some((host, format!("`{var}` has no value")))
    }
}

impl HostAnswer {
    pub fn login(&self, connector: Connector, host: &Host) -> Login {
        let mut login = Login {
            host: host.clone(),
            proxy: None,
            options: Vec::new(),
            other_connection: Some(self.connection.clone()).filter(|plugin| !fleet::may_be_ssh(plugin)),
            error: None,
            others: None,
        };
        if let Err(error) = self.fill_in(&mut login, connector) {
            login.error = Some(error.to_string());
        }

        login
    }

    fn fill_in(&self, login: &mut Login, connector: Connector) -> Result<()> {
        let (project, dir) = (connector.project, folder::dir(connector.project));
        for (var, error) in &self.errors {
            let origin = self.origin_of_var(project, var);
            if is_needed(var) {
                bail!("{origin}: Ansible cannot evaluate it: {}", one_line(error); "a login cannot depend on a play's vars or facts");
            }
            log::warn!(
                "{origin}: Ansible cannot evaluate it for {}, so no password is tried",
                login.host.name
            );
        }
        for (field, option, _) in FIELDS {
            if let Some(setting) = self
                .options
                .get(option)
                .filter(|it| it.origin != "var: inventory_hostname")
            {
                lay_over(
                    &mut login.host,
                    connector,
                    field,
                    &setting.value,
                    &self.origin_of(project, option),
                )?;
            }
        }
        let mut given = self.arguments(project)?;
        let only_options = |given: &[Given]| Vec::from_iter(given.iter().map(|it| it.option.clone()));
        if let Some(file) = config_file(&only_options(&given), &dir) {
            let origin = Origin::new(&shown(project, &file.to_string_lossy()).into(), "ssh_config".to_owned());
            let of_file = options_of_config(&file, login.host.destination()?, &dir)?;
            given.extend(of_file.into_iter().map(|option| Given {
                option,
                origin: origin.clone(),
                is_early: false,
            }));
        }
        let jump = login.host.field(Field::Jump);
        // A default jump host comes back from our own inventory.
        given.retain(|it| jump.is_none() || !it.option.is_proxy() || it.origin.source() != OF_INVENTORY);
        if jump.is_none_or(Entry::is_default) {
            login.proxy = proxy_of(&only_options(&given), &dir)?;
        }
        let mut seen = Vec::new();
        for it in given.iter().filter(|it| !it.option.is_config_file()) {
            let name = if it.option.is_proxy() { "proxy" } else { &it.option.name };
            // In ssh the first value of an option wins, but keys add up.
            if !seen.contains(&name) || name == "identityfile" {
                self.take_option(login, connector, it, !seen.contains(&name))?;
            }
            seen.push(name);
        }
        Ok(())
    }

    /// In the order of Ansible's command line.
    fn arguments(&self, project: &ProjectDir) -> Result<Vec<Given>> {
        let mut given = Vec::new();
        for key in ["ssh_args", "ssh_common_args", "ssh_extra_args"] {
            let Some(setting) = self.options.get(key) else { continue };
            let origin = self.origin_of(project, key);
            let options =
                options_in(&setting.value).ok_or_else(|| error!("{origin}: a quote is not closed"; "fix it"))?;
            let is_early = key == "ssh_args";
            given.extend(options.into_iter().map(|option| Given {
                option,
                origin: origin.clone(),
                is_early,
            }));
        }
        Ok(given)
    }

    fn take_option(&self, login: &mut Login, connector: Connector, given: &Given, is_first: bool) -> Result<()> {
        let Given {
            option,
            origin,
            is_early,
        } = given;
        let mut value = option.value.clone();
        if let Some(&(field, ansibles, _)) = FIELDS.iter().find(|(.., name)| *name == option.name) {
            let is_free = field == Field::Address || !self.options.contains_key(ansibles);
            if is_first && (is_free || *is_early && field != Field::IdentityFile) {
                return lay_over(&mut login.host, connector, field, option.word(), origin);
            }
            if field != Field::IdentityFile {
                return Ok(());
            }
        }
        if option.name.ends_with("file") && !option.word().starts_with(['/', '~', '%', '$']) {
            value = quote_path(&folder::path(connector.project, option.word()))?;
        }
        if !option.is_proxy() {
            login.options.push(format!("{}={value}", option.name));
        } else if login.proxy.is_none() {
            return Ok(());
        }
        // For `explain`.
        login
            .host
            .connection
            .push(Entry::new(option.name.clone(), value.into(), origin, PRIORITY));
        Ok(())
    }

    fn origin_of(&self, project: &ProjectDir, option: &str) -> Origin {
        let origin = &self.options[option].origin;
        match origin.split_once(": ") {
            Some(("var", name)) => self.origin_of_var(project, name),
            Some(("env", name)) => Origin::new(&"the environment".into(), name.to_owned()),
            Some(("keyword", name)) => Origin::new(&"a play".into(), name.to_owned()),
            Some(("cli", _)) => Origin::new(&"Ansible's arguments".into(), option.to_owned()),
            _ => Origin::new(&shown(project, origin).into(), option.to_owned()),
        }
    }

    fn origin_of_var(&self, project: &ProjectDir, name: &str) -> Origin {
        let file = self.files.get(name).map(|file| shown(project, file));
        Origin::new(&file.as_deref().unwrap_or(OF_INVENTORY).into(), name.to_owned())
    }
}

const OF_INVENTORY: &str = "Ansible's inventory or arguments";

/// One of ssh's options, and where Ansible has it from.
struct Given {
    option: SshOption,
    origin: Origin,
    /// It stands before Ansible's own options for the port and the user, and so wins over them.
    is_early: bool,
}

/// A value that Ansible has only from our inventory adds nothing.
fn lay_over(host: &mut Host, connector: Connector, field: Field, text: &str, origin: &Origin) -> Result<()> {
    let mut text = text.to_owned();
    let mut is_as_declared = host
        .field(field)
        .is_some_and(|entry| json::unquoted(&entry.value) == text);
    if field == Field::IdentityFile {
        let file = folder::dir(connector.project).join(env::expand_home(Path::new(&text)));
        is_as_declared |= connector.identity(host)?.is_some_and(|own| paths::is_same(&own, &file));
        if !is_as_declared {
            host.connection.retain(|entry| entry.key != Field::PrivateKey.name());
        }
        text = paths::resolved(&file).display().to_string();
    }
    let Some(value) = field.normalize(text.into()).at(origin)? else {
        return Ok(());
    };
    if is_as_declared && origin.source() == OF_INVENTORY {
        return Ok(());
    }
    let mut entry = Entry::new(field.name(), value, origin, PRIORITY);
    if field.is_secret() {
        entry.sensitivity = Sensitivity::Marked;
    }
    host.connection.push(entry);
    Ok(())
}
