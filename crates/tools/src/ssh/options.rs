//! How to reach a host, as OpenSSH options that tfleet, salt-ssh and Ansible all pass on. Each is `Name=value`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use secrecy::ExposeSecret;
use tfleet_base::error::Result;
use tfleet_base::files::FileMode;
use tfleet_base::{bail, digest, env, files};
use tfleet_model::fleet;
use tfleet_model::fleet::{Field, Host, Login};

use super::arguments::{quote, quote_path};
use super::{Connector, arguments};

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
        Ok(
            match (host.field(Field::IdentityFile), host.text(Field::IdentityFile)) {
                (Some(entry), Some(file)) if file != fleet::AGENT_FORWARDING => {
                    Some(self.find_key(file, entry.from_var))
                }
                _ => None,
            },
        )
    }

    /// A relative path is from the project folder. One that leads nowhere from there was written for the Terraform
    /// folder, as `path.module` makes them, or in a roster for Salt's. In one of Ansible's vars it is first of all for
    /// Ansible's folder.
    pub fn find_key(&self, file: &str, is_ansible_var: bool) -> PathBuf {
        let settings = self.project.settings();
        let own = if is_ansible_var { settings.ansible.dir() } else { "." };
        let from = |folder: &str| {
            self.project
                .absolute(Path::new(folder).join(env::expand_home(Path::new(file))))
        };
        let folders = [own, ".", settings.terraform.dir(), settings.salt.dir()];
        if folders.iter().all(|folder| *folder == own) {
            return from(own);
        }
        let mut candidates = folders.into_iter().map(from);
        candidates.find(|path| path.exists()).unwrap_or_else(|| from(own))
    }

    /// The login of a host to which no tool has anything to add.
    pub fn declared_login(&self, host: &Host) -> Result<Login> {
        Ok(Login {
            host: host.clone(),
            proxy: self.declared_proxy(host)?,
            options: Vec::new(),
            other_connection: self.fleet.connection_without_ssh(host).map(str::to_owned),
            error: None,
            others: None,
        })
    }

    pub fn options(&self, host: &Host) -> Result<Vec<String>> {
        let mut options = self.options_without_proxy(host)?;
        options.extend(self.proxy(host)?);
        Ok(options)
    }

    pub(super) fn options_without_proxy(&self, host: &Host) -> Result<Vec<String>> {
        let login = self.fleet.login(host);
        if let Some(error) = login.and_then(|login| login.error.as_ref()) {
            bail!("{error}");
        }
        let host = self.fleet.as_reached(host);
        let mut options = self.trust(host)?;
        if let Some(port) = host.port() {
            options.push(format!("Port={port}"));
        }
        if let Some(user) = host.text(Field::User) {
            options.push(user_option(user));
        }
        options.extend(self.identity_option(host)?);
        options.extend(login.into_iter().flat_map(|login| login.options.clone()));
        Ok(options)
    }

    pub(super) fn identity_option(&self, host: &Host) -> Result<Option<String>> {
        match self.identity(self.fleet.as_reached(host))? {
            Some(file) => Ok(Some(format!("IdentityFile={}", quote_path(&file)?))),
            None => Ok(None),
        }
    }
}

/// From version 10, OpenSSH expands `%` in a user's name.
pub(super) fn user_option(user: &str) -> String {
    static EXPANDS: LazyLock<bool> = LazyLock::new(|| {
        let settings = arguments::in_effect(&["User=%%".to_owned()], "localhost").unwrap_or_default();
        settings
            .iter()
            .any(|option| option.name == "user" && option.value == "%")
    });
    if user.contains('%') && *EXPANDS {
        return format!("User={}", quote(&user.replace('%', "%%")));
    }
    format!("User={}", quote(user))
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
