//! How a tool's own settings reach a host, which the declarations may not show.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tfleet_base::maps::QuickSet;

use super::{Field, Fleet, Host};
use crate::HostName;

#[derive(Clone)]
pub struct Login {
    /// The host, with the tool's values laid over its connection.
    pub host: Host,
    pub proxy: Option<Proxy>,
    /// Further options of ssh, each `Name=value`.
    pub options: Vec<String>,
    /// The tool's own way in, if that is not SSH.
    pub other_connection: Option<String>,
    /// Why the tool could not say. Nothing is then guessed.
    pub error: Option<String>,
    /// Set if its steps log in in different ways.
    pub others: Option<Arc<OtherLogins>>,
}

/// The logins of a host whose first step may shut its own.
pub struct OtherLogins {
    /// In the order in which they are tried.
    all: Vec<Login>,
    in_use: AtomicUsize,
    /// The arguments of the first step, and the login that no later one has.
    first_step: Option<(Vec<String>, usize)>,
}

impl Login {
    /// Adds those of the first and the last step, as far as they are other ones.
    pub fn with_others(self, first: Self, last: Self, first_step: Option<&[String]>) -> Self {
        let (of_first, of_last) = (first.identity(), last.identity());
        let mut all = vec![self.clone()];
        for login in [last, first]
            .into_iter()
            .filter(|it| it.error.is_none() && it.other_connection.is_none())
        {
            if all.iter().all(|known| known.identity() != login.identity()) {
                all.push(login);
            }
        }
        let own = all
            .iter()
            .position(|it| it.identity() == of_first && of_first != of_last);
        let others = OtherLogins {
            first_step: first_step.map(<[String]>::to_vec).zip(own),
            in_use: AtomicUsize::new(0),
            all,
        };
        Self {
            others: (others.len() > 1 && self.error.is_none()).then(|| Arc::new(others)),
            ..self
        }
    }

    /// What tells it from another login to the same host.
    pub fn identity(&self) -> String {
        let fields = [Field::User, Field::Address, Field::IdentityFile].map(|field| self.host.text(field));
        format!(
            "{fields:?} {:?} {}",
            self.host.port(),
            self.host.field(Field::Password).is_some()
        )
    }
}

#[expect(clippy::len_without_is_empty, reason = "there are always several")]
impl OtherLogins {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn all(&self) -> impl Iterator<Item = &Login> {
        self.all.iter()
    }

    pub fn in_use(&self) -> usize {
        self.in_use.load(Ordering::Relaxed)
    }

    pub fn current(&self) -> &Login {
        &self.all[self.in_use()]
    }

    pub fn take(&self, number: usize) {
        self.in_use.store(number, Ordering::Relaxed);
    }

    /// The login that only the step with these arguments has. A run may add to those.
    pub fn only_for(&self, arguments: &[String]) -> Option<usize> {
        let (own, number) = self.first_step.as_ref()?;
        arguments.starts_with(own).then_some(*number)
    }
}

/// What the tools have said of some hosts.
#[derive(Default)]
pub struct Logins {
    pub asked_about: QuickSet<HostName>,
    /// Only for the hosts to which they had something to add.
    pub found: Vec<Login>,
}

/// A way to a host that ssh's own options give.
#[derive(Clone, Debug, PartialEq)]
pub enum Proxy {
    Command(String),
    /// `[user@]address[:port]`, or several with commas, and the `ssh_config` that may explain them.
    Jump(String, Option<PathBuf>),
}

impl Fleet {
    /// A new answer for a host replaces an earlier one.
    pub fn add_logins(&mut self, Logins { asked_about, found }: Logins) {
        self.logins.retain(|name, _| !asked_about.contains(name));
        for login in found {
            self.logins.insert(login.host.name.clone(), login);
        }
        let earlier = std::mem::replace(&mut self.asked_about, asked_about);
        self.asked_about.extend(earlier);
    }

    pub fn login(&self, host: &Host) -> Option<&Login> {
        let login = self.logins.get(&host.name)?;
        Some(login.others.as_deref().map_or(login, OtherLogins::current))
    }

    pub fn other_logins(&self, host: &Host) -> Option<&OtherLogins> {
        self.logins.get(&host.name)?.others.as_deref()
    }

    /// The fleet's own host, given that or the host of its login.
    pub fn as_declared<'a>(&'a self, host: &'a Host) -> &'a Host {
        self.login(host)
            .and_then(|_| self.hosts.get(&host.name))
            .unwrap_or(host)
    }

    /// The host with the connection that tfleet uses for it.
    pub fn as_reached<'a>(&'a self, host: &'a Host) -> &'a Host {
        self.login(host).map_or(host, |login| &login.host)
    }
}
