//! A fleet that has been read, and the choice of hosts from it.

use std::collections::{HashMap, HashSet};

use tfleet_base::error;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::files::FileMode;
use tfleet_base::redactor::Redactor;
use tfleet_base::wording::nearest;
use tfleet_config::Settings;
use tfleet_model::HostName;
use tfleet_model::fleet::{Fleet, Host, Logins};

use super::StateKey;
use super::loaded_source::LoadedSource;
use super::team::TeamView;
use crate::select::{Matches, Registry, RuleMatcher, Target};

const EXCLUDED: &str = "`exclude` under [discovery] leaves that machine out";

pub struct Loaded {
    pub fleet: Fleet,
    pub registry: Registry,
    /// The workspace that names this fleet's files.
    pub workspace: String,
    pub environment: Option<String>,
    /// Every state and document that was read.
    pub states: Vec<StateKey>,
    /// False if a cache answered for any of them.
    pub is_fresh: bool,
    /// False if the command added hosts of its own, or let a missing state pass for an empty one.
    pub is_as_declared: bool,
    /// The machines that `exclude` left out.
    pub excluded: HashSet<HostName>,
    pub team: TeamView,
    /// What each state declared, if that was kept.
    pub(super) parts: Vec<LoadedSource>,
    pub(super) redactor: std::sync::OnceLock<Redactor>,
    pub(super) shows_sensitive: bool,
}

impl Loaded {
    /// For a command that ends right after: freeing a large fleet piece by piece would take a tenth of its time.
    pub fn leak(self) -> &'static mut Self {
        Box::leak(Box::new(self))
    }

    /// Hides the fleet's secrets. It is built on first use.
    pub fn redactor(&self) -> &Redactor {
        self.redactor
            .get_or_init(|| self.fleet.redactor().showing_sensitive(self.shows_sensitive))
    }

    pub fn add_logins(&mut self, logins: Logins) {
        self.fleet.add_logins(logins);
        // They may hold passwords.
        self.redactor.take();
    }

    /// A host that the user names.
    pub fn host(&self, name: &str) -> Result<&Host> {
        if self.excluded.contains(name) {
            return Err(error!("`{name}` is not a host").hint(EXCLUDED).kind(ErrorKind::NoMatch));
        }
        self.fleet.host(name)
    }

    /// The state or document that first declares a host.
    pub fn state_of(&self, host: &Host) -> Option<&StateKey> {
        let source = host.origin.source();
        let is_within = |state: &&StateKey| source.strip_prefix(&state.label).is_some_and(|it| it.starts_with(": "));
        let own = self.states.iter().find(|state| state.label == source);
        own.or_else(|| self.states.iter().find(is_within))
    }

    /// The hosts that a target matches, or all of them, sorted by name. No match is an error.
    pub fn select(&self, target: Option<Target>) -> Result<Vec<&Host>> {
        let Some(target) = target else {
            return Ok(self.fleet.sorted());
        };
        Ok(self.evaluate(target)?.sorted(&self.fleet))
    }

    /// The same for a command that changes hosts. It warns of a name that no host has, since the misspelt
    /// `not wbe1` takes in the very host that it was meant to spare.
    pub fn select_to_change(&self, target: Option<Target>) -> Result<Vec<&Host>> {
        let Some(target) = target else {
            return Ok(self.fleet.sorted());
        };
        let matched = self.evaluate(target)?;
        for name in &matched.absent_names {
            match nearest(
                name,
                self.fleet.host_names().chain(self.fleet.group_and_nodegroup_names()),
            ) {
                Some(near) => log::warn!("`{name}` in the target matches no host; did you mean `{near}`?"),
                None => log::warn!("`{name}` in the target matches no host"),
            }
        }
        Ok(matched.sorted(&self.fleet))
    }

    /// Evaluates a target that is written in the settings or the state.
    pub fn evaluate_rule(&self, target: &str) -> Result<Matches> {
        self.registry.evaluate_rule(&self.fleet, Target::guess(target))
    }

    /// The nodegroups that each host is in.
    pub fn nodegroups_by_host(&self) -> HashMap<&str, Vec<&str>> {
        let mut by_host: HashMap<&str, Vec<&str>> = HashMap::new();
        let mut matcher = RuleMatcher::new(&self.registry);
        for name in self.fleet.nodegroups.keys() {
            // A broken one is reported by whatever uses it.
            if let Ok(members) = matcher.evaluate(&self.fleet, Target::new("nodegroup", name)) {
                for host in members.sorted(&self.fleet) {
                    by_host.entry(&host.name).or_default().push(name);
                }
            }
        }
        by_host
    }

    fn evaluate(&self, target: Target) -> Result<Matches> {
        let matched = self.registry.evaluate(&self.fleet, target)?;
        if matched.is_empty() {
            let error = error!("no host matches `{}`", target.expression);
            return Err(error.hint(self.advice_for(target)).kind(ErrorKind::NoMatch));
        }
        Ok(matched)
    }

    /// A bare word is a glob on names, where people often mean a group or an Ansible pattern.
    fn advice_for(&self, target: Target) -> String {
        let word = target.expression;
        if self.excluded.contains(word) {
            return EXCLUDED.to_owned();
        }
        if target.matcher == "glob" {
            if self.would_match("nodegroup", word) {
                return format!("a bare target is a glob on names; for the group, write `N@{word}`");
            }
            if self.would_match("pattern", word) {
                return "a bare target is a glob on names; for an Ansible pattern, add --pattern".to_owned();
            }
            if let Some(near) = nearest(word, self.fleet.host_names()) {
                return format!("did you mean `{near}`?");
            }
        }
        "`tfleet hosts` lists them, and `tfleet explain HOST --target …` says why".to_owned()
    }

    fn would_match(&self, matcher: &str, word: &str) -> bool {
        let matched = Registry::built_in().evaluate(&self.fleet, Target::new(matcher, word));
        matched.is_ok_and(|matched| !matched.is_empty())
    }

    /// Who may read a file that holds the hosts' vars and the shared exports.
    pub fn mode_for_vars(&self, settings: &Settings) -> FileMode {
        let shares_secrets = settings.share.iter().any(|rule| rule.sensitive);
        if shares_secrets || self.fleet.has_secrets() {
            FileMode::Private
        } else {
            FileMode::Public
        }
    }
}
