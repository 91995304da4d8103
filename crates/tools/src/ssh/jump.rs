//! The way to a host through its jump hosts.

use std::path::Path;

use tfleet_backend::http;
use tfleet_base::error::{At, Error, Result};
use tfleet_base::{error, json, limits, shell};
use tfleet_model::fleet;
use tfleet_model::fleet::{Field, Host, Proxy};
use url::Url;

use super::arguments::quote_path;
use super::jump_sharing::{JumpLogin, Route};
use super::options::user_option;
use super::{CONNECT_TIMEOUT, Connector, KNOWN_HOSTS, arguments, as_arguments, key_checking};

/// A jump host.
pub(super) struct Hop<'a> {
    /// `None` if it is not one of the fleet.
    pub host: Option<&'a Host>,
    pub address: String,
    pub key_name: String,
    /// Without a proxy.
    options: Vec<String>,
    config_file: Option<String>,
}

impl<'a> Connector<'a> {
    /// The option that leads to a host which is not reached directly.
    /// `ProxyJump` would not pass our keys and known hosts on to the jump hosts.
    pub fn proxy(&self, host: &Host) -> Result<Option<String>> {
        Ok(self
            .route(host)?
            .command
            .map(|command| format!("ProxyCommand={command}")))
    }

    pub(super) fn route(&self, host: &Host) -> Result<Route> {
        let sockets = self.jump_sockets();
        let hops = match (self.other_proxy(host)?, host.field(Field::Jump)) {
            (Some(Proxy::Command(command)), _) => return Ok(Route::of_command(command, sockets.as_deref())),
            (Some(Proxy::Jump(route, config)), _) => {
                self.hops_of_route(&route, host, config.as_deref()).at("ProxyJump")?
            }
            (None, Some(jump)) => self.hops_at_depth(host, 0).at(format_args!("{}: jump", jump.origin))?,
            (None, None) => return Ok(self.route_of_ssh_config(host)),
        };
        // ssh records keys only in a folder that exists. In a read-only project it warns and goes on, and so do we.
        let _ = self.project.private_for_writing(KNOWN_HOSTS);
        let mut route = Route::default();
        for hop in hops {
            extend(&mut route, hop, sockets.as_deref())?;
        }
        Ok(route)
    }

    /// For a host without a `jump` of its own: the way that the settings for Ansible or for Salt give.
    pub fn other_proxy(&self, host: &Host) -> Result<Option<Proxy>> {
        if host.field(Field::Jump).is_some_and(|jump| !jump.is_default()) {
            return Ok(None);
        }
        match self.ansibles_proxy(host)? {
            Some(proxy) => Ok(Some(proxy)),
            None => self.rosters_proxy(host),
        }
    }

    /// salt-ssh pastes each of `ssh_options` into its command line, after `-o`.
    pub fn rosters_proxy(&self, host: &Host) -> Result<Option<Proxy>> {
        let Some(entry) = host.roster.get("ssh_options") else {
            return Ok(None);
        };
        let line: String = json::strings_in(&entry.value).map(|it| format!(" -o {it}")).collect();
        let options = arguments::options_in(&line).unwrap_or_default();
        arguments::proxy_of(&options, &self.project.absolute(self.project.settings().salt.dir()))
    }

    /// The way that Ansible takes, or else the one in a declared var of Ansible's.
    fn ansibles_proxy(&self, host: &Host) -> Result<Option<Proxy>> {
        match self.fleet.login(host) {
            // Beside a default jump host, Ansible's answer leaves out what it has from our inventory.
            Some(login) if login.proxy.is_some() || host.field(Field::Jump).is_none() => Ok(login.proxy.clone()),
            _ => self.declared_proxy(host),
        }
    }

    pub fn declared_proxy(&self, host: &Host) -> Result<Option<Proxy>> {
        let declared = self.fleet.as_declared(host);
        let line = self
            .fleet
            .var(declared, "ansible_ssh_common_args")
            .and_then(|var| var.value.as_str());
        // Only Ansible can say what a template holds.
        let Some(options) = line.filter(|line| !line.contains("{{")).and_then(arguments::options_in) else {
            return Ok(None);
        };
        arguments::proxy_of(&options, &self.project.absolute(self.project.settings().ansible.dir()))
    }

    /// Follows the first jump host's own jump hosts, and so on, without touching a key.
    pub fn refuse_jump_cycle(&self, host: &Host) -> Result<()> {
        let Some(jump) = host.field(Field::Jump) else {
            return Ok(());
        };
        let mut current = host;
        for _ in 0..=limits::JUMP_HOSTS {
            match current
                .jump_hosts()
                .first()
                .and_then(|name| self.fleet.hosts.get(name.trim()))
            {
                Some(next) => current = next,
                None => return Ok(()),
            }
        }
        Err(too_many_hops().at(format_args!("{}: jump", jump.origin)))
    }

    /// The jump hosts, nearest first. The first may have jump hosts of its own.
    pub(super) fn hops(&self, host: &Host) -> Result<Vec<Hop<'a>>> {
        match self.other_proxy(host)? {
            Some(Proxy::Jump(route, config)) => self.hops_of_route(&route, host, config.as_deref()),
            _ => self.hops_at_depth(host, 0),
        }
    }

    /// The names in a `ProxyJump` are for ssh to resolve, and not those of the fleet.
    fn hops_of_route(&self, route: &str, host: &Host, config: Option<&Path>) -> Result<Vec<Hop<'a>>> {
        let names: Vec<&str> = route.split(',').map(str::trim).collect();
        if names.len() > limits::JUMP_HOSTS {
            return Err(too_many_hops());
        }
        let hop = |index: usize| self.outside_hop(names[index], &names[..index], host, config);
        (0..names.len()).map(hop).collect()
    }

    fn hops_at_depth(&self, host: &Host, depth: usize) -> Result<Vec<Hop<'a>>> {
        let names = host.jump_hosts();
        let mut hops = Vec::new();
        for (index, name) in names.iter().enumerate() {
            if depth + hops.len() >= limits::JUMP_HOSTS {
                return Err(too_many_hops());
            }
            let Some(known) = self.fleet.hosts.get(name.trim()) else {
                hops.push(self.outside_hop(name.trim(), &names[..index], host, None)?);
                continue;
            };
            if index == 0 {
                hops = self.hops_at_depth(known, depth + 1)?;
            }
            hops.push(Hop {
                host: Some(known),
                address: self.destination(known)?.to_owned(),
                key_name: self.key_name(known).unwrap_or_default(),
                options: self.options_without_proxy(known)?,
                config_file: None,
            });
        }
        Ok(hops)
    }

    /// A jump host that is named by its address. It is offered the key of the host behind it, besides the user's own.
    fn outside_hop(&self, text: &str, earlier_hops: &[&str], behind: &Host, config: Option<&Path>) -> Result<Hop<'a>> {
        let Login { user, address, port } = Login::parse(text)?;
        let route = (!earlier_hops.is_empty()).then(|| earlier_hops.join(","));
        // A config file may make the name stand for another address and port.
        let of_config = match config {
            Some(config) => arguments::options_of_config(config, &address, self.project.dir())?,
            None => Vec::new(),
        };
        let value = |name: &str| Some(of_config.iter().find(|option| option.name == name)?.word());
        let real_port = port.or_else(|| value("port")?.parse().ok());
        let mut key_name = fleet::key_name(value("hostname").unwrap_or(&address), real_port, route.as_deref());
        let same_machine = self.host_at(&key_name);
        if let Some(environment) = self.project.environment_in_shared_known_hosts() {
            let of_host = same_machine.and_then(|host| self.key_name(host));
            key_name = of_host.unwrap_or_else(|| format!("{environment}/{key_name}").to_lowercase());
        }
        let mut options = Vec::from_iter(self.identity_option(behind)?);
        options.extend(key_checking(self.project, self.accepts_first_key(same_machine))?);
        if route.is_some() || self.project.environment_in_shared_known_hosts().is_some() {
            options.push(format!("HostKeyAlias={key_name}"));
        }
        options.extend(self.keys_of_config(&of_config)?);
        if let Some(port) = port {
            options.push(format!("Port={port}"));
        }
        if let Some(user) = user {
            options.push(user_option(&user));
        }
        Ok(Hop {
            host: same_machine,
            address,
            key_name,
            options,
            config_file: config.map(|file| file.display().to_string()),
        })
    }

    /// The config file may name them from Ansible's folder, and this runs in any.
    fn keys_of_config(&self, of_config: &[arguments::SshOption]) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for option in of_config {
            if option.name == "identityfile" && !option.value.starts_with(['/', '~', '%', '$']) {
                keys.push(format!(
                    "IdentityFile={}",
                    quote_path(&self.find_key(option.word(), true))?
                ));
            }
        }
        Ok(keys)
    }

    /// The host of the fleet with this key. Only under some settings does that change how the key is checked.
    fn host_at(&self, key_name: &str) -> Option<&'a Host> {
        if !self.project.settings().ssh.strict && self.project.environment_in_shared_known_hosts().is_none() {
            return None;
        }
        let fleet = self.fleet;
        fleet
            .hosts
            .values()
            .find(|host| fleet.as_reached(host).key_name().as_deref() == Some(key_name))
    }
}

/// `[user@]address[:port]`.
#[derive(Debug, PartialEq)]
struct Login {
    user: Option<String>,
    address: String,
    port: Option<u16>,
}

impl Login {
    fn parse(text: &str) -> Result<Self> {
        let invalid = || error!("`{text}` is not a jump host"; "give a host's name, or user@address:port");
        let url = Url::parse(&format!("ssh://{}", text.trim_start_matches("ssh://")))
            .map_err(|error| invalid().caused_by(error))?;
        let address = url.host_str().ok_or_else(invalid)?;
        if !url.path().is_empty() || url.password().is_some() {
            return Err(invalid());
        }
        fleet::check_address(address)?;
        let user = Field::User.normalize(http::percent_decoded(url.username()).into())?;
        Ok(Self {
            user: user.as_ref().map(json::unquoted),
            address: address.trim_matches(['[', ']']).to_owned(),
            port: url.port(),
        })
    }
}

/// Leads a route on through one more jump host.
fn extend(route: &mut Route, hop: Hop, sockets: Option<&Path>) -> Result<()> {
    let user = hop.options.iter().find(|option| option.starts_with("User="));
    let name = format!("{} {} {user:?} {:?}", hop.address, hop.key_name, hop.config_file);

    let mut options = hop.options;
    options.extend(["BatchMode=yes".to_owned(), CONNECT_TIMEOUT.to_owned()]);
    options.extend(route.command.take().map(|inner| format!("ProxyCommand={inner}")));
    let mut words: Vec<&str> = hop.config_file.iter().flat_map(|file| ["-F", file]).collect();
    words.extend(as_arguments(&options));

    let arguments = shell::join(words.iter().copied().chain(["--", &hop.address]))?;
    let login = sockets.map(|folder| JumpLogin::new(folder, &name, arguments));
    let sharing: Vec<String> = login.iter().flat_map(JumpLogin::options).collect();
    words.extend(as_arguments(&sharing));

    // ssh expands `%` once in the command, and only `%h` and `%p` are meant for it.
    let words: Vec<String> = words.iter().map(|word| word.replace('%', "%%")).collect();
    let address = hop.address.replace('%', "%%");
    let words = words
        .iter()
        .map(String::as_str)
        .chain(["-W", "[%h]:%p", "--", &address]);
    route.command = Some(format!("ssh {}", shell::join(words)?));
    route.logins.extend(login);
    Ok(())
}

fn too_many_hops() -> Error {
    error!("the jump hosts form a cycle, or a chain past the limit of {}", limits::JUMP_HOSTS;
        "see that no jump host jumps through itself")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_host_may_have_a_user_an_ipv6_address_and_a_port() {
        let expected = Login {
            user: Some("me".into()),
            address: "2001:db8::1".into(),
            port: Some(2222),
        };
        assert_eq!(Login::parse("me@[2001:db8::1]:2222").unwrap(), expected);
    }

    #[test]
    fn a_jump_host_with_a_path_a_password_or_an_option_in_it_is_refused() {
        for text in ["a/b", "me:pw@a", "-oX", "-oX@a", ""] {
            assert!(Login::parse(text).is_err(), "{text}");
        }
    }
}
