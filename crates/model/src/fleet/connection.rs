//! The fields that say how to reach a host, and their names in each tool.

use serde_json::Value;
use tfleet_base::bail;
use tfleet_base::error::Result;

use super::unknown;

/// What salt-ssh takes in place of a key's file, to mean that there is none.
pub const AGENT_FORWARDING: &str = "agent-forwarding";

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

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|field| field.name() == name)
    }

    pub fn from_roster(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|field| field.roster_name() == Some(name))
    }

    pub fn from_ansible(var: &str) -> Option<Self> {
        // This is asked of every var of every host, and few are Ansible's.
        if !var.starts_with("ansible_") {
            return None;
        }
        Self::ALL.into_iter().find(|field| field.ansible_names().contains(&var))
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
        if value.is_null() || value == "" {
            return Ok(None);
        }
        match (self, &value) {
            _ if unknown::is_marker(&value) => Ok(Some(value)),
            (Self::Port, _) => Ok(Some(port(&value)?.into())),
            (Self::MachineId, Value::Number(id)) => Ok(Some(id.to_string().into())),
            (_, Value::String(text)) => {
                self.check_text(text)?;
                Ok(Some(value))
            }
            _ => bail!("it must be text"; "put it in quotes"),
        }
    }

    fn check_text(self, text: &str) -> Result<()> {
        match self {
            Self::Address => check_address(text),
            Self::HostKey => check_host_keys(text),
            Self::Password | Self::PrivateKey => Ok(()),
            _ if text.contains(char::is_control) => {
                bail!("it holds a control character"; "remove it, perhaps with trimspace()")
            }
            Self::User | Self::Jump if text.starts_with('-') => {
                bail!("it starts with `-`, which ssh would take for an option"; "correct it")
            }
            _ => Ok(()),
        }
    }
}

/// Whether one of Ansible's connection plugins logs in to a shell over SSH. Only Ansible can say what a template holds.
pub fn may_be_ssh(plugin: &str) -> bool {
    let name = plugin.rsplit('.').next().unwrap_or(plugin);
    plugin.contains("{{")
        || matches!(
            name,
            "" | "ssh" | "smart" | "paramiko" | "paramiko_ssh" | "libssh" | "mitogen_ssh"
        )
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
    if let Some(odd) = address
        .chars()
        .find(|&c| !c.is_alphanumeric() && !".:-_%[]".contains(c))
    {
        bail!("the address {address:?} holds {odd:?}"; "give an IP address or a DNS name, and nothing else");
    }
    Ok(())
}

fn check_host_keys(keys: &str) -> Result<()> {
    if keys.trim().is_empty() || !keys.trim().lines().all(is_public_key) {
        bail!("it is not an OpenSSH public key"; "give one key a line, like `ssh-ed25519 AAAA…`");
    }
    Ok(())
}

fn is_public_key(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let (Some(algorithm), Some(key)) = (words.next(), words.next()) else {
        return false;
    };
    ["ssh-", "ecdsa-", "sk-"]
        .iter()
        .any(|start| algorithm.starts_with(start))
        && key.starts_with("AAAA")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_port_may_be_text_but_must_be_a_whole_number_in_range() {
        assert_eq!(Field::Port.normalize(json!(" 65535")).unwrap(), Some(json!(65535)));
        for port in [json!(0), json!(65536), json!(22.5), json!("ssh")] {
            assert!(Field::Port.normalize(port.clone()).is_err(), "{port}");
        }
    }

    #[test]
    fn text_that_ssh_would_take_for_an_option_is_refused() {
        for field in [Field::Address, Field::User, Field::Jump] {
            assert!(field.normalize(json!("-oProxyCommand")).is_err(), "{field:?}");
        }
    }

    #[test]
    fn a_connection_plugin_is_known_with_or_without_its_collection() {
        for plugin in ["ssh", "ansible.builtin.ssh", "paramiko", "{{ how }}"] {
            assert!(may_be_ssh(plugin), "{plugin}");
        }
        for plugin in ["local", "winrm", "amazon.aws.aws_ssm", "ansible.netcommon.network_cli"] {
            assert!(!may_be_ssh(plugin), "{plugin}");
        }
    }

    #[test]
    fn a_template_in_a_var_is_left_to_ansible_unless_it_is_a_password() {
        assert_eq!(Field::User.read_var(&json!("{{ me }}")).unwrap(), None);
        assert_eq!(Field::Password.read_var(&json!("a{{b")).unwrap(), Some(json!("a{{b")));
    }
}
