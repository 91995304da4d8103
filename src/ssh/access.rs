//! How to reach a host, as OpenSSH options that tfleet, salt-ssh and Ansible all pass on.

use std::path::Path;

use secrecy::ExposeSecret;

use crate::base::error::{At, Error, Result, bail, error};
use crate::base::files::FileMode;
use crate::base::{digest, files, http, limits, shell};
use crate::config::Project;
use crate::fleet;
use crate::fleet::{Field, Fleet, Host};

pub const KNOWN_HOSTS: &str = "known_hosts";

#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub project: &'a Project,
    pub fleet: &'a Fleet,
}

/// A jump host.
pub(super) struct Hop<'a> {
    /// `None` if it is not one of the fleet.
    pub host: Option<&'a Host>,
    pub address: String,
    pub key_name: String,
    /// Without a proxy.
    options: Vec<String>,
}

impl<'a> Access<'a> {
    pub fn new(project: &'a Project, fleet: &'a Fleet) -> Self {
        Self { project, fleet }
    }

    /// The file of a private key that the state holds, which is written here on first use.
    pub fn key_file(&self, host: &Host) -> Result<Option<String>> {
        let Some(key) = host.secret(Field::PrivateKey) else { return Ok(None) };
        let key = format!("{}\n", key.expose_secret().trim().replace("\r\n", "\n"));
        let path = self.project.private_for_writing(&format!("keys/{}", digest::fingerprint(&key)))?;
        files::write(&path, key.as_bytes(), FileMode::Private)?;
        Ok(Some(path.display().to_string()))
    }

    /// The private key's file as an absolute path.
    pub fn identity(&self, host: &Host) -> Result<Option<std::path::PathBuf>> {
        if let Some(file) = self.key_file(host)? {
            return Ok(Some(std::path::absolute(file)?));
        }
        // salt-ssh's word for "no file".
        Ok(host
            .text(Field::IdentityFile)
            .filter(|file| *file != "agent-forwarding")
            .map(|file| self.project.absolute(file)))
    }

    /// Checks the host's key against the project's own list. A first key is recorded, and a changed one refused.
    pub fn trust(&self, host: &Host) -> Result<Vec<String>> {
        let mut options = self.key_checking(if host.has_pinned_key() { "yes" } else { "accept-new" })?;
        if let Some(name) = host.field(Field::Jump).and_then(|_| host.key_name()) {
            options.push(format!("HostKeyAlias={name}"));
        }
        Ok(options)
    }

    fn key_checking(&self, strictness: &str) -> Result<Vec<String>> {
        Ok(vec![
            format!("UserKnownHostsFile={}", quote_path(&std::path::absolute(self.project.private(KNOWN_HOSTS))?)?),
            format!("StrictHostKeyChecking={strictness}"),
            "HashKnownHosts=no".to_owned(),
            "UpdateHostKeys=no".to_owned(),
        ])
    }

    /// Every option, as `Name=value`.
    pub fn options(&self, host: &Host) -> Result<Vec<String>> {
        Ok([self.direct_options(host)?, Vec::from_iter(self.proxy(host)?)].concat())
    }

    fn direct_options(&self, host: &Host) -> Result<Vec<String>> {
        let mut options = self.trust(host)?;
        options.extend(host.port().map(|port| format!("Port={port}")));
        options.extend(host.text(Field::User).map(|user| format!("User={}", quote(user))));
        options.extend(
            self.identity(host)?.map(|file| quote_path(&file)).transpose()?.map(|file| format!("IdentityFile={file}")),
        );
        Ok(options)
    }

    /// The option that leads through the host's jump hosts.
    /// `ProxyJump` would not pass our keys and known hosts on to them.
    pub fn proxy(&self, host: &Host) -> Result<Option<String>> {
        let Some(jump) = host.field(Field::Jump) else { return Ok(None) };
        // ssh records keys only in a folder that exists. In a read-only project it warns and goes on, and so do we.
        let _ = self.project.private_for_writing(KNOWN_HOSTS);
        let mut proxy: Option<String> = None;
        for Hop { options, address, .. } in self.hops(host, 0).at(format_args!("{}: jump", jump.origin))? {
            let options =
                options.into_iter().chain(["BatchMode=yes".to_owned(), "ConnectTimeout=10".to_owned()]).chain(proxy);
            // ssh expands `%` once in the command, and only `%h` and `%p` are meant for it.
            let options: Vec<String> = options.map(|option| option.replace('%', "%%")).collect();
            let address = address.replace('%', "%%");
            let words = ["ssh"].into_iter().chain(options.iter().flat_map(|option| ["-o", option]));
            proxy = Some(format!("ProxyCommand={}", shell::join(words.chain(["-W", "[%h]:%p", "--", &address]))?));
        }
        Ok(proxy)
    }

    /// Follows the first jump host's own jump hosts, and so on, without touching a key.
    pub fn refuse_jump_cycle(&self, host: &'a Host) -> Result<()> {
        let first_hop = |host: &&'a Host| self.fleet.hosts.get(host.text(Field::Jump)?.split(',').next()?.trim());
        match (std::iter::successors(Some(host), first_hop).nth(limits::JUMP_HOSTS + 1), host.field(Field::Jump)) {
            (Some(_), Some(jump)) => Err(too_many_hops().at(format_args!("{}: jump", jump.origin))),
            _ => Ok(()),
        }
    }

    /// The jump hosts, nearest first. The first may have jump hosts of its own.
    pub(super) fn hops(&self, host: &Host, depth: usize) -> Result<Vec<Hop<'a>>> {
        let names: Vec<&str> = host.text(Field::Jump).into_iter().flat_map(|jump| jump.split(',')).collect();
        let mut hops = Vec::new();
        for (index, name) in names.iter().map(|name| name.trim()).enumerate() {
            if depth + hops.len() >= limits::JUMP_HOSTS {
                return Err(too_many_hops());
            }
            match self.fleet.hosts.get(name) {
                Some(known) => {
                    if index == 0 {
                        hops = self.hops(known, depth + 1)?;
                    }
                    hops.push(Hop {
                        host: Some(known),
                        address: known.destination()?.to_owned(),
                        key_name: known.key_name().unwrap_or_default(),
                        options: self.direct_options(known)?,
                    });
                }
                None => hops.push(self.outside_hop(name, &names[..index], host)?),
            }
        }
        Ok(hops)
    }

    /// `[user@]address[:port]`. It is offered the key of the host behind it, besides the user's own.
    fn outside_hop(&self, text: &str, earlier_hops: &[&str], behind: &Host) -> Result<Hop<'a>> {
        let invalid = || error!("`{text}` is not a jump host"; "give a host's name, or user@address:port");
        let url = url::Url::parse(&format!("ssh://{}", text.trim_start_matches("ssh://"))).map_err(|_| invalid())?;
        let address =
            url.host_str().filter(|_| url.path().is_empty() && url.password().is_none()).ok_or_else(invalid)?;
        fleet::check_address(address)?;
        let mut options = self.direct_options(behind)?;
        options.retain(|option| option.starts_with("IdentityFile="));
        options.extend(self.key_checking("accept-new")?);
        let address = address.trim_matches(['[', ']']).to_owned();
        let route = Some(earlier_hops.join(",")).filter(|route| !route.is_empty());
        let key_name = fleet::key_name(&address, url.port(), route.as_deref());
        if route.is_some() {
            options.push(format!("HostKeyAlias={key_name}"));
        }
        options.extend(url.port().map(|port| format!("Port={port}")));
        let user = Field::User.normalize(http::percent_decoded(url.username()).into())?;
        options.extend(user.as_ref().and_then(|user| user.as_str()).map(|user| format!("User={}", quote(user))));
        Ok(Hop { host: None, address, key_name, options })
    }
}

fn too_many_hops() -> Error {
    error!("the jump hosts form a cycle, or a chain past the limit of {}", limits::JUMP_HOSTS;
        "see that no jump host jumps through itself")
}

/// One argument in ssh_config's syntax, which `-o` uses too.
fn quote(value: &str) -> String {
    match value.contains(|c: char| c.is_whitespace() || "\"'\\#=".contains(c)) {
        true => format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"")),
        false => value.to_owned(),
    }
}

/// The same for a path, in which ssh expands `%` and `${…}`.
pub fn quote_path(path: &Path) -> Result<String> {
    match path.to_str().filter(|text| !text.contains("${") && !text.contains(char::is_control)) {
        Some(text) => Ok(quote(&text.replace('%', "%%"))),
        None => bail!("ssh cannot be given the path {path:?}"; "rename it, without `${{` or control characters"),
    }
}
