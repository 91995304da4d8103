//! The fields that say how to reach a host, and their names in each tool.

use serde_json::Value;

use crate::base::error::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Address,
    Port,
    User,
    IdentityFile,
    Password,
    PrivateKey,
    HostKey,
    Jump,
    MachineId,
}

impl Field {
    pub const ALL: [Self; 9] = [
        Self::Address,
        Self::Port,
        Self::User,
        Self::IdentityFile,
        Self::Password,
        Self::PrivateKey,
        Self::HostKey,
        Self::Jump,
        Self::MachineId,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Address => "address",
            Self::Port => "port",
            Self::User => "user",
            Self::IdentityFile => "identity_file",
            Self::Password => "password",
            Self::PrivateKey => "private_key",
            Self::HostKey => "host_key",
            Self::Jump => "jump",
            Self::MachineId => "machine_id",
        }
    }

    pub const fn is_secret(self) -> bool {
        matches!(self, Self::Password | Self::PrivateKey)
    }

    /// The field's name in a salt-ssh roster.
    pub fn roster_name(self) -> Option<&'static str> {
        match self {
            Self::Address => Some("host"),
            Self::Port => Some("port"),
            Self::User => Some("user"),
            Self::IdentityFile => Some("priv"),
            Self::Password => Some("passwd"),
            _ => None,
        }
    }

    /// The Ansible vars that set the field. We write the first; Ansible lets the later ones win.
    pub fn ansible_names(self) -> &'static [&'static str] {
        match self {
            Self::Address => &["ansible_host", "ansible_ssh_host"],
            Self::Port => &["ansible_port", "ansible_ssh_port"],
            Self::User => &["ansible_user", "ansible_ssh_user"],
            Self::IdentityFile => &["ansible_ssh_private_key_file", "ansible_private_key_file"],
            Self::Password => &["ansible_password", "ansible_ssh_pass", "ansible_ssh_password"],
            _ => &[],
        }
    }

    pub fn from_ansible(var: &str) -> Option<Self> {
        var.starts_with("ansible_").then(|| Self::ALL.into_iter().find(|f| f.ansible_names().contains(&var)))?
    }

    /// The field's value from an Ansible var. Only Ansible can say what a template or a vault holds.
    pub fn read_var(self, value: &Value) -> Result<Option<Value>> {
        match value {
            Value::String(text) if text.contains("{{") && !self.is_secret() => Ok(None),
            Value::Object(_) => Ok(None),
            Value::Number(number) => self.normalize(number.to_string().into()),
            other => self.normalize(other.clone()),
        }
    }

    /// The value in the field's own type, or `None` for the empty text that old providers store for "unset".
    pub fn normalize(self, value: Value) -> Result<Option<Value>> {
        match (self, &value) {
            (_, Value::Null) => return Ok(None),
            (_, Value::String(text)) if text.is_empty() => return Ok(None),
            (Self::Port, _) => return Ok(Some(port(&value)?.into())),
            (Self::MachineId, Value::Number(id)) => return Ok(Some(id.to_string().into())),
            (Self::Address, Value::String(address)) => check_address(address)?,
            (Self::HostKey, Value::String(keys)) => check_host_keys(keys)?,
            (Self::Password | Self::PrivateKey, Value::String(_)) => {}
            (_, Value::String(text)) if text.contains(char::is_control) => {
                bail!("it holds a control character"; "remove it, perhaps with trimspace()")
            }
            (Self::User | Self::Jump, Value::String(text)) if text.starts_with('-') => {
                bail!("it starts with `-`, which ssh would take for an option"; "correct it")
            }
            (_, Value::String(_)) => {}
            _ => bail!("it must be text"; "put it in quotes"),
        }
        Ok(Some(value))
    }
}

fn port(value: &Value) -> Result<u16> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    match number {
        Some(number) if number.fract() == 0.0 && (1.0..=65535.0).contains(&number) => Ok(number as u16),
        Some(number) => bail!("port {number} is out of range"; "use a whole number from 1 to 65535"),
        None => bail!("the port is not a number"; "use a whole number from 1 to 65535"),
    }
}

/// An address is written into command lines by all three tools, so it may hold only what addresses hold.
pub fn check_address(address: &str) -> Result<()> {
    if address.starts_with('-') {
        bail!("the address {address:?} starts with `-`, which ssh would take for an option";
            "give an IP address or a DNS name");
    }
    if let Some(odd) = address.chars().find(|&c| !c.is_alphanumeric() && !".:-_%[]".contains(c)) {
        bail!("the address {address:?} holds {odd:?}"; "give an IP address or a DNS name, and nothing else");
    }
    Ok(())
}

fn check_host_keys(keys: &str) -> Result<()> {
    let is_key = |line: &str| {
        let mut words = line.split_whitespace();
        let is_type = words.next().is_some_and(|word| ["ssh-", "ecdsa-", "sk-"].iter().any(|p| word.starts_with(p)));
        is_type && words.next().is_some_and(|word| word.starts_with("AAAA"))
    };
    if keys.trim().is_empty() || !keys.trim().lines().all(is_key) {
        bail!("it is not an OpenSSH public key"; "give one key a line, like `ssh-ed25519 AAAA…`");
    }
    Ok(())
}
