//! The way to a host through its jump hosts.

use url::Url;

use super::options::quote;
use super::{CONNECT_TIMEOUT, Connector, KNOWN_HOSTS, as_arguments};
use crate::base::error::{At, Error, Result, error};
use crate::base::{http, json, limits, shell};
use crate::fleet;
use crate::fleet::{Field, Host};

/// A jump host.
pub(super) struct Hop<'a> {
    /// `None` if it is not one of the fleet.
    pub host: Option<&'a Host>,
    pub address: String,
    pub key_name: String,
    /// Without a proxy.
    options: Vec<String>,
}

impl<'a> Connector<'a> {
    /// The option that leads through the host's jump hosts.
    /// `ProxyJump` would not pass our keys and known hosts on to them.
    pub fn proxy(&self, host: &Host) -> Result<Option<String>> {
        let Some(jump) = host.field(Field::Jump) else {
            return Ok(None);
        };
        // ssh records keys only in a folder that exists. In a read-only project it warns and goes on, and so do we.
        let _ = self.project.private_for_writing(KNOWN_HOSTS);
        let mut proxy = None;
        for hop in self.hops(host).at(format_args!("{}: jump", jump.origin))? {
            proxy = Some(proxy_command(hop, proxy)?);
        }
        Ok(proxy)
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
        self.hops_at_depth(host, 0)
    }

    fn hops_at_depth(&self, host: &Host, depth: usize) -> Result<Vec<Hop<'a>>> {
        let names = host.jump_hosts();
        let mut hops = Vec::new();
        for (index, name) in names.iter().enumerate() {
            if depth + hops.len() >= limits::JUMP_HOSTS {
                return Err(too_many_hops());
            }
            let Some(known) = self.fleet.hosts.get(name.trim()) else {
                hops.push(self.outside_hop(name.trim(), &names[..index], host)?);
                continue;
            };
            if index == 0 {
                hops = self.hops_at_depth(known, depth + 1)?;
            }
            hops.push(Hop {
                host: Some(known),
                address: known.destination()?.to_owned(),
                key_name: known.key_name().unwrap_or_default(),
                options: self.options_without_proxy(known)?,
            });
        }
        Ok(hops)
    }

    /// A jump host that is not in the fleet. It is offered the key of the host behind it, besides the user's own.
    fn outside_hop(&self, text: &str, earlier_hops: &[&str], behind: &Host) -> Result<Hop<'a>> {
        let Login { user, address, port } = Login::parse(text)?;
        let mut options = Vec::from_iter(self.identity_option(behind)?);
        options.extend(self.key_checking("accept-new")?);
        let route = if earlier_hops.is_empty() {
            None
        } else {
            Some(earlier_hops.join(","))
        };
        let key_name = fleet::key_name(&address, port, route.as_deref());
        if route.is_some() {
            options.push(format!("HostKeyAlias={key_name}"));
        }
        if let Some(port) = port {
            options.push(format!("Port={port}"));
        }
        if let Some(user) = user {
            options.push(format!("User={}", quote(&user)));
        }
        Ok(Hop {
            host: None,
            address,
            key_name,
            options,
        })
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
            .map_err(|fault| invalid().caused_by(fault))?;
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

/// `inner` is the option that leads to this hop, if it is not the first.
fn proxy_command(hop: Hop, inner: Option<String>) -> Result<String> {
    let mut options = hop.options;
    options.extend(["BatchMode=yes".to_owned(), CONNECT_TIMEOUT.to_owned()]);
    options.extend(inner);
    // ssh expands `%` once in the command, and only `%h` and `%p` are meant for it.
    let options: Vec<String> = options.iter().map(|option| option.replace('%', "%%")).collect();
    let address = hop.address.replace('%', "%%");
    let mut words = vec!["ssh"];
    words.extend(as_arguments(&options));
    words.extend(["-W", "[%h]:%p", "--", &address]);
    Ok(format!("ProxyCommand={}", shell::join(words)?))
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
