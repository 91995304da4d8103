//! The fleet as files for tools that tfleet does not run. What a format cannot hold is an error that names it.

mod bolt;
mod names;
mod prometheus;

use std::fmt::Display;
use std::net::IpAddr;

use tfleet_base::error;
use tfleet_base::error::{At, Error, Result};
use tfleet_model::fleet::{Field, Host};

pub use self::bolt::bolt;
pub use self::names::WrittenNames;
pub use self::prometheus::prometheus;
use crate::ssh::Connector;

pub fn cannot_hold(format: &str, what: impl Display, fix: &str) -> Error {
    error!("{format} cannot hold {what}"; "{fix}")
}

pub fn ssh_config(connector: Connector, hosts: &[&Host]) -> Result<String> {
    let can_hold = |name: &str| !name.contains(|c: char| c.is_whitespace() || "*?!,\"'\\#=@".contains(c));
    let names = WrittenNames::new("ssh_config", hosts.iter().copied(), can_hold);
    let mut config = String::new();
    for host in hosts {
        let name = names.of(&host.name);
        if !can_hold(name) {
            let what = format!("the host name `{}`", host.name);
            return Err(cannot_hold(
                "ssh_config",
                what,
                "rename it, or leave it out with a target",
            ));
        }
        config += &format!(
            "Host {name}\n  HostName {}\n",
            connector.destination(host)?.replace('%', "%%")
        );
        for option in connector.options(host).at(format_args!("host `{}`", host.name))? {
            config += &format!("  {}\n", option.replacen('=', " ", 1));
        }
        config.push('\n');
    }
    Ok(config)
}

/// Lines for `/etc/hosts`. A host with no address is found by its name already.
pub fn etc_hosts(hosts: &[&Host]) -> Result<String> {
    const FORMAT: &str = "a hosts file";
    const FIX: &str = "leave the host out with a target";
    let can_hold = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let names = WrittenNames::new(FORMAT, hosts.iter().copied(), can_hold);
    let mut lines = String::new();
    for host in hosts.iter().filter(|host| host.field(Field::Address).is_some()) {
        let address = host.destination()?;
        if address.parse::<IpAddr>().is_err() {
            let what = format!("the address `{address}` of {}, which is no IP address", host.name);
            return Err(cannot_hold(FORMAT, what, FIX));
        }
        let name = names.of(&host.name);
        if !can_hold(name) {
            return Err(cannot_hold(FORMAT, format_args!("the host name `{}`", host.name), FIX));
        }
        lines += &format!("{address} {name}\n");
    }
    Ok(lines)
}
