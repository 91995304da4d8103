//! The names that OpenSSH records a host's key under.

use tfleet_base::digest;

use super::{Field, Host};

const SSH_PORT: u16 = 22;

impl Host {
    /// The address and port, as `known_hosts` spells them.
    pub fn endpoint(&self) -> Option<String> {
        Some(key_name(self.destination().ok()?, self.port(), None))
    }

    /// The name that the host's key is recorded under.
    pub fn key_name(&self) -> Option<String> {
        Some(key_name(self.destination().ok()?, self.port(), self.text(Field::Jump)))
    }
}

/// A private address means another machine behind each jump host, so the name holds the route too.
pub fn key_name(address: &str, port: Option<u16>, jump: Option<&str>) -> String {
    let name = address.to_lowercase();
    let port = port.unwrap_or(SSH_PORT);
    match jump {
        Some(jump) => {
            let route: Vec<&str> = jump.split(',').map(without_user).collect();
            let route = digest::fingerprint(route.join(","));
            format!("{name}-{port}-via-{}", &route[..8])
        }
        None if port == SSH_PORT => name,
        None => format!("[{name}]:{port}"),
    }
}

fn without_user(hop: &str) -> &str {
    let hop = hop.trim();
    hop.rsplit_once('@').map_or(hop, |(_, host)| host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_named_as_openssh_names_it() {
        assert_eq!(key_name("Web.Example", Some(22), None), "web.example");
        assert_eq!(key_name("192.0.2.1", Some(2222), None), "[192.0.2.1]:2222");
    }

    #[test]
    fn the_route_is_part_of_a_keys_name_and_the_jump_user_is_not() {
        let via = |jump| key_name("10.0.0.1", None, Some(jump));
        assert_eq!(via("me@a, b"), via("a,you@b"));
        assert_ne!(via("a"), via("b"));
    }
}
