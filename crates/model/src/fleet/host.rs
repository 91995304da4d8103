//! A host: one declaration of it, or all of them merged.

use std::sync::Arc;

use secrecy::SecretString;
use serde_json::{Map, Value};
use tfleet_base::bail;
use tfleet_base::error::{At, Result};
use tfleet_base::maps::QuickMap;
use tfleet_base::secret::MASK;

use super::group::{ALL, Link, UNGROUPED};
use super::layers::{DISCOVERED_PRIORITY, INHERITED_PRIORITY};
use super::{Entry, Field, Group, Layers, Origin, Sensitivity, Targeted, check_address, unknown};
use crate::HostName;

#[derive(Clone, Debug)]
pub struct Host {
    pub name: HostName,
    /// The first declaration.
    pub origin: Origin,
    /// Keyed by [`Field::name`].
    pub connection: Layers,
    /// Further salt-ssh roster fields.
    pub roster: Layers,
    pub facts: Layers,
    pub vars: Layers,
    pub groups: Vec<Link>,
    /// A declared host with no address is reached by its name, but a discovered machine's name is only a label.
    pub discovered: bool,
    /// It is known only from a data source, so Terraform neither makes nor destroys it.
    pub is_listed: bool,
    /// In a planned fleet, the apply decides its name. It goes by its present one, or by its resource's address.
    pub has_unknown_name: bool,
    /// In a planned fleet, the one that a discovered machine has until the apply gives it an unknown one.
    pub present_address: Option<Box<str>>,
    /// Fingerprints of the Terraform objects that hold its address. [`Host::machine`] says what follows from them.
    pub objects: Vec<String>,
    /// Indexes into the fleet's targeted vars, weakest first.
    pub targeted: Vec<usize>,
    /// Indexes into the fleet's groups, in the order that their vars apply. `None` until it is in a fleet.
    pub(super) lineage: Option<Arc<[usize]>>,
}

impl Host {
    pub fn new(name: &str, origin: &Origin) -> Self {
        Self {
            name: name.into(),
            origin: origin.clone(),
            connection: Layers::default(),
            roster: Layers::default(),
            facts: Layers::default(),
            vars: Layers::default(),
            groups: Vec::new(),
            discovered: false,
            is_listed: false,
            has_unknown_name: false,
            present_address: None,
            objects: Vec::new(),
            targeted: Vec::new(),
            lineage: None,
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.connection.absorb(other.connection);
        self.roster.absorb(other.roster);
        self.facts.absorb(other.facts);
        self.vars.absorb(other.vars);
        self.groups.extend(other.groups);
        self.objects.extend(other.objects);
        self.discovered &= other.discovered;
        self.is_listed &= other.is_listed;
        self.has_unknown_name |= other.has_unknown_name;
    }

    pub fn join(&mut self, group: &str, origin: &Origin) {
        self.groups.push(Link {
            group: group.into(),
            origin: origin.clone(),
        });
    }

    /// Where its own values and memberships come from. An origin may come more than once.
    pub fn origins(&self) -> impl Iterator<Item = &Origin> {
        let inherits = |entry: &&Entry| entry.priority == INHERITED_PRIORITY;
        let entries = [&self.connection, &self.roster, &self.facts, &self.vars]
            .into_iter()
            .flat_map(Layers::entries)
            .filter(move |entry| !inherits(entry));
        let of_links = self.groups.iter().map(|link| &link.origin);
        [&self.origin]
            .into_iter()
            .chain(entries.map(|entry| &entry.origin))
            .chain(of_links)
    }

    /// Whether the group at this index of the fleet holds the host, directly or not.
    pub fn is_in(&self, group: usize) -> bool {
        self.group_indexes().contains(&group)
    }

    /// Those of the fleet's groups that hold it, in the order that their vars apply.
    pub fn group_indexes(&self) -> &[usize] {
        self.lineage.as_deref().unwrap_or_default()
    }

    /// Its indexes into `targeted`: those of the defaults, and the others.
    pub fn defaults_and_targets(&self, targeted: &[Targeted]) -> (&[usize], &[usize]) {
        self.targeted
            .split_at(self.targeted.partition_point(|&index| targeted[index].is_default))
    }

    /// The groups that it names, less the two that nobody joins by choice.
    pub(super) fn chosen_groups(&self) -> impl Iterator<Item = &Arc<str>> {
        self.groups
            .iter()
            .map(|link| &link.group)
            .filter(|name| !matches!(&***name, ALL | UNGROUPED))
    }

    pub fn is_ungrouped(&self) -> bool {
        self.chosen_groups().next().is_none()
    }

    pub fn field(&self, field: Field) -> Option<&Entry> {
        self.connection.get(field.name())
    }

    /// Its facts for Salt and Puppet, which lay them over their own. Both have an `id` that code relies on, the
    /// minion's and the user's, so the cloud's id for the machine goes by another name there.
    pub fn facts_beside_a_tools_own(&self) -> Map<String, Value> {
        let mut facts = self.facts.to_map();
        let is_of_machine = |id: &Entry| self.facts.get("resource").is_some_and(|it| it.origin == id.origin);
        let is_clouds = self
            .facts
            .get("id")
            .is_some_and(|id| is_of_machine(id) && id.priority == DISCOVERED_PRIORITY);
        if is_clouds && let Some(id) = facts.shift_remove("id") {
            facts.entry("instance_id").or_insert(id);
        }
        facts
    }

    /// The value of a field that is no secret.
    pub fn text(&self, field: Field) -> Option<&str> {
        assert!(!field.is_secret(), "`{}` is read through `Host::secret`", field.name());
        self.field(field)?.value.as_str()
    }

    /// The password or the private key.
    pub fn secret(&self, field: Field) -> Option<SecretString> {
        self.field(field)?.value.as_str().map(SecretString::from)
    }

    /// The jump hosts as they are declared, nearest first.
    pub fn jump_hosts(&self) -> Vec<&str> {
        match self.text(Field::Jump) {
            Some(jump) => jump.split(',').collect(),
            None => Vec::new(),
        }
    }

    pub fn port(&self) -> Option<u16> {
        self.field(Field::Port)?.value.as_u64()?.try_into().ok()
    }

    pub fn has_pinned_key(&self) -> bool {
        self.field(Field::HostKey).is_some()
    }

    /// False for a discovered machine that has no address yet.
    pub fn is_reachable(&self) -> bool {
        !self.discovered || self.field(Field::Address).is_some()
    }

    /// What to connect to: the address, else the name.
    pub fn destination(&self) -> Result<&str> {
        match self.text(Field::Address) {
            Some(address) => Ok(address.trim_start_matches('[').trim_end_matches(']')),
            None if self.discovered => {
                bail!("{} has no address", self.name; "run `tfleet state refresh` once it has booted")
            }
            None => {
                check_address(&self.name).at(&self.origin)?;
                Ok(&self.name)
            }
        }
    }

    /// Reads connection fields out of Ansible's vars, and refuses declarations that disagree on one.
    pub(super) fn settle(&mut self, groups: &QuickMap<Arc<str>, Group>, targeted: &[Targeted]) -> Result<()> {
        self.objects.sort_unstable();
        self.objects.dedup();
        self.connection.retain(|entry| !entry.from_var);
        let mut from_vars = Vec::new();
        for var in self.vars.entries() {
            from_vars.extend(field_from_var(var, var.priority)?);
        }
        let of_groups = self.group_indexes().iter().map(|&index| &groups[index].vars);
        let (defaults, targets) = self.defaults_and_targets(targeted);
        let [of_defaults, of_targets] =
            [defaults, targets].map(|indexes| indexes.iter().map(|&index| &targeted[index].vars));
        for var in of_defaults.chain(of_groups).chain(of_targets).flat_map(Layers::winners) {
            from_vars.extend(field_from_var(var, INHERITED_PRIORITY)?);
        }
        self.connection.extend(from_vars);
        for history in self.connection.histories() {
            self.refuse_conflict(history)?;
        }
        Ok(())
    }

    fn refuse_conflict(&self, history: &[Entry]) -> Result<()> {
        let Some(winner) = history.last() else { return Ok(()) };
        if winner.priority <= INHERITED_PRIORITY {
            return Ok(());
        }
        let is_rival = |entry: &&Entry| entry.priority == winner.priority && entry.value != winner.value;
        let Some(rival) = history.iter().find(is_rival) else {
            return Ok(());
        };
        if unknown::is_marker(&winner.value) || unknown::is_marker(&rival.value) {
            return Ok(());
        }
        // One value may be a slip of the other, so a mark on either hides both.
        let [rivals_value, winners_value] = if winner.is_sensitive() || rival.is_sensitive() {
            [MASK.to_owned(), MASK.to_owned()]
        } else {
            [rival.value.to_string(), winner.value.to_string()]
        };
        bail!(
            "host `{}` has two different values for {}:\n  {rivals_value} from {}\n  {winners_value} from {}",
            self.name, winner.key, rival.origin, winner.origin;
            "make them agree, rename one host, or give one declaration a higher priority"
        )
    }
}

fn field_from_var(var: &Entry, priority: i32) -> Result<Option<Entry>> {
    let Some(field) = Field::from_ansible(&var.key) else {
        return Ok(None);
    };
    if var.is_ansibles && var.value.as_str().is_some_and(|text| text.contains("{{")) {
        return Ok(None);
    }
    let Some(value) = field
        .read_var(&var.value)
        .at(format_args!("{}: {}", var.origin, var.key))?
    else {
        return Ok(None);
    };
    let mut entry = Entry::new(field.name(), value, &var.origin, priority);
    entry.from_var = true;
    if var.sensitivity == Sensitivity::Marked {
        entry.sensitivity = Sensitivity::Marked;
    }
    Ok(Some(entry))
}
