//! How to reach a host, as OpenSSH options that tfleet, salt-ssh and Ansible all pass on.

use std::path::Path;

use crate::config::Project;
use crate::error::{At, Result, bail, error};
use crate::files;
use crate::fleet::{self, Field, Fleet, Host};
use crate::{limits, text};

pub const KNOWN_HOSTS: &str = "known_hosts";

#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub project: &'a Project,
    pub fleet: &'a Fleet,
}

/// A jump host: its options without a proxy, and its address.
struct Hop(Vec<String>, String);

impl<'a> Access<'a> {
    pub fn new(project: &'a Project, fleet: &'a Fleet) -> Self {
        Self { project, fleet }
    }

    /// The file of a private key that the state holds, which is written here on first use.
    pub fn key_file(&self, host: &Host) -> Result<Option<String>> {
        let Some(key) = host.text(Field::PrivateKey) else { return Ok(None) };
        let key = format!("{}\n", key.trim().replace("\r\n", "\n"));
        let path = self.project.private_for_writing(&format!("keys/{}", text::fingerprint(&key)))?;
        files::write(&path, key.as_bytes(), files::Access::Owner)?;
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
    pub fn trust(&self, host: Option<&Host>) -> Result<Vec<String>> {
        let is_pinned = host.is_some_and(|host| host.field(Field::HostKey).is_some());
        Ok(vec![
            format!("UserKnownHostsFile={}", quote_path(&std::path::absolute(self.project.private(KNOWN_HOSTS))?)?),
            format!("StrictHostKeyChecking={}", if is_pinned { "yes" } else { "accept-new" }),
            "HashKnownHosts=no".to_owned(),
            "UpdateHostKeys=no".to_owned(),
        ])
    }

    /// Every option, as `Name=value`.
    pub fn options(&self, host: &Host) -> Result<Vec<String>> {
        Ok([self.direct_options(host)?, Vec::from_iter(self.proxy(host)?)].concat())
    }

    fn direct_options(&self, host: &Host) -> Result<Vec<String>> {
        let mut options = self.trust(Some(host))?;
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
        self.project.private_for_writing(KNOWN_HOSTS)?;
        let mut proxy: Option<String> = None;
        for Hop(options, address) in self.hops(host, 0).at(format_args!("{}: jump", jump.origin))? {
            let options =
                options.into_iter().chain(["BatchMode=yes".to_owned(), "ConnectTimeout=10".to_owned()]).chain(proxy);
            // ssh expands `%` once in the command, and only `%h` and `%p` are meant for it.
            let options: Vec<String> = options.map(|option| option.replace('%', "%%")).collect();
            let address = address.replace('%', "%%");
            let words = ["ssh"].into_iter().chain(options.iter().flat_map(|option| ["-o", option]));
            proxy = Some(format!("ProxyCommand={}", text::shell_line(words.chain(["-W", "[%h]:%p", "--", &address]))?));
        }
        Ok(proxy)
    }

    /// The jump hosts, nearest first. The first may have jump hosts of its own.
    fn hops(&self, host: &Host, depth: usize) -> Result<Vec<Hop>> {
        let mut hops = Vec::new();
        for (index, name) in
            host.text(Field::Jump).into_iter().flat_map(|jump| jump.split(',')).map(str::trim).enumerate()
        {
            if depth + hops.len() >= limits::JUMP_HOSTS {
                bail!("the jump hosts form a cycle, or a chain past the limit of {}", limits::JUMP_HOSTS;
                    "see that no jump host jumps through itself");
            }
            match self.fleet.hosts.get(name) {
                Some(known) => {
                    if index == 0 {
                        hops = self.hops(known, depth + 1)?;
                    }
                    hops.push(Hop(self.direct_options(known)?, known.destination()?.to_owned()));
                }
                None => hops.push(self.outside_hop(name, host)?),
            }
        }
        Ok(hops)
    }

    /// `[user@]address[:port]`. It is offered the key of the host behind it, besides the user's own.
    fn outside_hop(&self, text: &str, behind: &Host) -> Result<Hop> {
        let invalid = || error!("`{text}` is not a jump host"; "give a host's name, or user@address:port");
        let url = url::Url::parse(&format!("ssh://{}", text.trim_start_matches("ssh://"))).map_err(|_| invalid())?;
        let address =
            url.host_str().filter(|_| url.path().is_empty() && url.password().is_none()).ok_or_else(invalid)?;
        fleet::check_address(address)?;
        let mut options = self.direct_options(behind)?;
        options.retain(|option| option.starts_with("IdentityFile="));
        options.extend(self.trust(None)?);
        options.extend(url.port().map(|port| format!("Port={port}")));
        let user = Field::User.normalize(crate::backend::url::decoded(url.username()).into())?;
        options.extend(user.as_ref().and_then(|user| user.as_str()).map(|user| format!("User={}", quote(user))));
        Ok(Hop(options, address.trim_matches(['[', ']']).to_owned()))
    }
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
