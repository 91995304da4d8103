//! How to reach a host, as OpenSSH options that tfleet, salt-ssh and Ansible all pass on. Each is `Name=value`.

use std::path::{Path, PathBuf};

use secrecy::ExposeSecret;

use super::{Connector, KNOWN_HOSTS};
use crate::base::error::{Result, bail};
use crate::base::files::FileMode;
use crate::base::{digest, files};
use crate::fleet;
use crate::fleet::{Field, Host};

/// In ssh the first value of an option wins. That is the user's own, unless it could undo a declared host key.
pub fn in_order_of_strength<T>(host: &Host, ours: T, users: T) -> [T; 2] {
    if host.has_pinned_key() {
        [ours, users]
    } else {
        [users, ours]
    }
}

impl Connector<'_> {
    /// The file of a private key that the state holds, which is written here on first use.
    pub fn key_file(&self, host: &Host) -> Result<Option<String>> {
        let Some(key) = host.secret(Field::PrivateKey) else {
            return Ok(None);
        };
        // ssh refuses a key with Windows line ends, or without a last one.
        let key = key.expose_secret().trim().replace("\r\n", "\n") + "\n";
        let path = self
            .project
            .private_for_writing(&format!("keys/{}", digest::fingerprint(&key)))?;
        files::write(&path, key.as_bytes(), FileMode::Private)?;
        Ok(Some(path.display().to_string()))
    }

    /// The private key's file as an absolute path.
    pub fn identity(&self, host: &Host) -> Result<Option<PathBuf>> {
        if let Some(file) = self.key_file(host)? {
            return Ok(Some(std::path::absolute(file)?));
        }
        match host.text(Field::IdentityFile) {
            None | Some(fleet::AGENT_FORWARDING) => Ok(None),
            Some(file) => Ok(Some(self.project.absolute(file))),
        }
    }

    /// Checks the host's key against the project's own list. A first key is recorded, and a changed one refused.
    pub fn trust(&self, host: &Host) -> Result<Vec<String>> {
        let mut options = self.key_checking(if host.has_pinned_key() { "yes" } else { "accept-new" })?;
        if host.field(Field::Jump).is_some()
            && let Some(name) = host.key_name()
        {
            options.push(format!("HostKeyAlias={name}"));
        }
        Ok(options)
    }

    pub(super) fn key_checking(&self, strictness: &str) -> Result<Vec<String>> {
        let known_hosts = std::path::absolute(self.project.private(KNOWN_HOSTS))?;
        Ok(vec![
            format!("UserKnownHostsFile={}", quote_path(&known_hosts)?),
            format!("StrictHostKeyChecking={strictness}"),
            "HashKnownHosts=no".to_owned(),
            "UpdateHostKeys=no".to_owned(),
        ])
    }

    pub fn options(&self, host: &Host) -> Result<Vec<String>> {
        let mut options = self.options_without_proxy(host)?;
        options.extend(self.proxy(host)?);
        Ok(options)
    }

    pub(super) fn options_without_proxy(&self, host: &Host) -> Result<Vec<String>> {
        let mut options = self.trust(host)?;
        if let Some(port) = host.port() {
            options.push(format!("Port={port}"));
        }
        if let Some(user) = host.text(Field::User) {
            options.push(format!("User={}", quote(user)));
        }
        options.extend(self.identity_option(host)?);
        Ok(options)
    }

    pub(super) fn identity_option(&self, host: &Host) -> Result<Option<String>> {
        match self.identity(host)? {
            Some(file) => Ok(Some(format!("IdentityFile={}", quote_path(&file)?))),
            None => Ok(None),
        }
    }
}

/// One argument in ssh_config's syntax, which `-o` uses too.
pub(super) fn quote(value: &str) -> String {
    if value.contains(|c: char| c.is_whitespace() || "\"'\\#=".contains(c)) {
        format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        value.to_owned()
    }
}

/// The same for a path, in which ssh expands `%` and `${…}`.
pub(super) fn quote_path(path: &Path) -> Result<String> {
    match path.to_str() {
        Some(text) if !text.contains("${") && !text.contains(char::is_control) => Ok(quote(&text.replace('%', "%%"))),
        _ => bail!("ssh cannot be given the path {path:?}"; "rename it, without `${{` or control characters"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_quotes_and_percent_signs() {
        assert_eq!(quote_path(Path::new(r#"/a b/"50%""#)).unwrap(), r#""/a b/\"50%%\"""#);
    }

    #[test]
    fn a_path_that_ssh_would_expand_is_refused() {
        assert!(quote_path(Path::new("/${HOME}/key")).is_err());
    }
}
