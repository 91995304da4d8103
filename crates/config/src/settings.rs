//! The shape of `tfleet.toml`. The doc comments here are the reference and the JSON Schema.

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tfleet_base::parallel;
use tfleet_model::{Amount, BatchSizes};

use super::source::SourceEntry;
use super::{MachineType, Naming, Span, ValuePath};

/// Declares a table whose keys are all optional and in which an unknown key is an error.
macro_rules! tables {
    ($($(#[$meta:meta])* pub struct $name:ident $body:tt)+) => {$(
        #[derive(Clone, Default, Deserialize, JsonSchema)]
        $(#[$meta])*
        #[serde(default, deny_unknown_fields)]
        pub struct $name $body
    )+};
}

tables! {
    /// The settings of a tfleet project. Paths are from the project folder.
    pub struct Settings {
        /// Where the hosts come from. Default: the Terraform folder.
        pub sources: Vec<SourceEntry>,
        /// Environments by name, such as `stage` and `prod`. `--env` or `TFLEET_ENV` chooses one.
        pub environments: IndexMap<String, Environment>,
        /// The environment where none is chosen. Default: one must be chosen.
        pub default_environment: Option<String>,
        /// Running Terraform or OpenTofu.
        pub terraform: Terraform,
        /// Reading remote state.
        pub backend: Backend,
        /// Finding machines among cloud resources.
        pub discovery: Discovery,
        /// A group for each value of a fact. `groups` may use them.
        pub keyed_groups: Vec<KeyedGroups>,
        /// Groups by name, each holding the hosts that a target matches. A later one may use an earlier one.
        pub groups: IndexMap<String, String>,
        /// Salt nodegroups by name, each a target or a list of host names.
        pub nodegroups: Map<String, Value>,
        /// Connection fields and vars for the hosts that a target matches, where they have none of their own.
        pub defaults: Vec<Defaults>,
        /// Matchers by name. The name of a built-in one overrides it.
        pub matchers: IndexMap<String, MatcherEntry>,
        /// What Salt gets.
        pub salt: Salt,
        /// What Ansible gets.
        pub ansible: Ansible,
        /// Compiling and applying Puppet code.
        pub puppet: Puppet,
        /// The exports that Salt and Ansible see: those that any entry matches. Default: none.
        pub share: Vec<Share>,
        /// Reaching the hosts.
        pub ssh: Ssh,
        /// What configures, drains and checks the hosts, in order. Default: each tool that `init` wired.
        pub steps: Vec<StepEntry>,
        /// How many hosts may be out of service at once. Default: of those with the same checks, one and then a quarter.
        pub budgets: Vec<Budget>,
        /// How `up`, `configure` and `run` spread a change over the hosts.
        pub rollout: Rollout,
        /// What the clones of the project share: the lock, the history, the receipts, host keys and exports.
        pub team: Team,
    }

    pub struct Terraform {
        /// The program. Default: `TFLEET_TERRAFORM`, the one that wrote the state, the first on `PATH`.
        pub program: Option<String>,
        /// The folder that `up`, `down` and `state` change. Default: the project folder, or its one source folder.
        pub dir: Option<String>,
        /// Files of variables for Terraform, from `dir`.
        pub var_files: Vec<String>,
        /// What completes the backend block: files, from `dir`, or `key=value`.
        pub backend_config: Vec<String>,
    }

    pub struct Environment {
        /// Its Terraform folder. Default: `dir` under `[terraform]`.
        pub dir: Option<String>,
        /// Its workspace. Default: `default` if another environment has the same folder, else the selected one.
        pub workspace: Option<String>,
        /// Files of variables, from its folder. They come after those under `[terraform]`.
        pub var_files: Vec<String>,
        /// Files, from its folder, or `key=value`. They come after those under `[terraform]`.
        pub backend_config: Vec<String>,
        /// Where its hosts come from, in place of the project's `sources`. Default: its `dir`, if it has one.
        pub sources: Vec<SourceEntry>,
        /// Further defaults, which win over the project's.
        pub defaults: Vec<Defaults>,
        /// Its steps, in place of the project's steps with the same `when`.
        pub steps: Vec<StepEntry>,
    }

    pub struct Backend {
        /// How long a backend may take to answer. Each MiB that arrives adds a second. Default: `8s`.
        pub timeout: Option<Span>,
        /// Whether the cached state answers for an unreachable backend. Default: true.
        pub allow_stale: Option<bool>,
        /// The greatest age of a cache that answers for an unreachable backend. Default: any.
        pub max_stale: Option<Span>,
        /// A file that gets the whole state after each read, such as `backups/{workspace}.tfstate`.
        pub backup: Option<String>,
    }

    pub struct Discovery {
        /// Always add cloud machines, as `--discover` does. Default: only where a state declares no host.
        pub always: bool,
        /// The order in which addresses are tried. Default: `["public", "private", "ipv6"]`.
        pub address: Option<Vec<AddressKind>>,
        /// A template such as `{tags.Name}-{key}`, or one attribute. Default: the name that the machine's type gives.
        pub name: Option<Naming>,
        /// A target for the machines to leave out, such as `G@state:stopped`.
        pub exclude: Option<String>,
        /// Also take the machines that data sources list. Default: no, with a note where a group's members are missed.
        pub data_sources: Option<bool>,
        /// The attribute with the SSH user, such as `tags.User`. It wins over `[[defaults]]`.
        pub user: Option<ValuePath>,
        /// The same for the SSH port.
        pub port: Option<ValuePath>,
        /// Further facts by name, each copied from a path.
        pub facts: IndexMap<String, ValuePath>,
        /// Vars by name, each copied from a path.
        pub vars: IndexMap<String, ValuePath>,
        /// Resource types that are machines. Each key given replaces that key of a built-in type.
        pub types: IndexMap<String, MachineType>,
    }

    pub struct Defaults {
        /// The hosts. Default: all.
        pub target: Option<String>,
        /// The SSH user.
        pub user: Option<String>,
        /// The SSH port.
        pub port: Option<i64>,
        /// The SSH private key's file.
        pub identity_file: Option<String>,
        /// Jump hosts. A host never jumps through itself.
        pub jump: Option<String>,
        /// Further salt-ssh roster fields.
        pub roster: Map<String, Value>,
        /// Vars, which rank above group vars and below the host's own.
        pub vars: Map<String, Value>,
        /// Where it stands in the file, such as `defaults[0]`.
        #[serde(skip)]
        pub place: String,
    }

    #[schemars(rename = "Matcher")]
    pub struct MatcherEntry {
        /// A program and its arguments. It reads the expression and the hosts as JSON, and prints a JSON list of names.
        pub command: Vec<String>,
        /// A Python file with Salt's `match(tgt, opts=None, minion_id=None)`.
        pub python: Option<String>,
        /// The Python that runs it. Default: the one that runs `salt-ssh`, else `python3`.
        pub interpreter: Option<String>,
        /// Its letter in compound expressions. Default: that of the matcher it overrides.
        pub letter: Option<char>,
        /// How long it may take. Default: `10s`.
        pub timeout: Option<Span>,
    }

    pub struct Salt {
        /// The folder with the Saltfile, in which salt-ssh runs. Default: the project folder.
        pub dir: Option<String>,
        /// A target that narrows the pillars `tfleet:hosts` and `tfleet:groups`. Default: every host.
        pub peers: Option<String>,
        /// A master to publish the fleet to, and to run `salt` steps through. Default: none, and salt-ssh runs them.
        pub master: Option<SaltMaster>,
    }

    pub struct SaltMaster {
        /// The host of the fleet that it runs on, reached over SSH and sudo. Default: this computer.
        pub host: Option<String>,
        /// The folder with its settings. Default: `/etc/salt`.
        pub config_dir: Option<String>,
        /// A target for the hosts that run a minion. Default: all.
        pub minions: Option<String>,
        /// Publish the project's states and pillar files. Turn it off where gitfs serves them. Default: true.
        pub files: Option<bool>,
        /// The fleet's name on the master, before that of the environment. Default: that of the project folder.
        pub name: Option<String>,
        /// The Python that has Salt there. Default: the one that runs `salt-master`.
        pub python: Option<String>,
    }

    pub struct Ansible {
        /// The folder with `ansible.cfg`, in which Ansible runs. Default: the project folder.
        pub dir: Option<String>,
        /// The playbook of a project that lists no steps, from `dir`. Default: `site.yml` or `playbook.yml`.
        pub playbook: Option<String>,
        /// Whether tfleet reaches hosts with Ansible's own connection settings. Default: true.
        pub connection_settings: Option<bool>,
        /// Let Ansible evaluate `{{ … }}` in values. Default: they stay text.
        pub templates: bool,
        /// Keep a static INI inventory for each workspace, written after each read.
        pub static_inventory: bool,
        /// Where it goes. Default: `ansible/inventory/{workspace}`.
        pub static_inventory_path: Option<String>,
    }

    pub struct Puppet {
        /// The folder with `manifests`. Default: the project folder.
        pub dir: Option<String>,
        /// The Hiera configuration. Default: `hiera.yaml` in `dir`.
        pub hiera: Option<String>,
        /// Further module folders, searched after `modules`.
        pub modulepath: Vec<String>,
        /// The Ruby that has Puppet. Default: Puppet's own, else `ruby`.
        pub ruby: Option<String>,
        /// How many catalogs compile at once. Default: one for each core, at most 4.
        pub workers: Option<usize>,
        /// How long gathering one host's facts, or compiling one catalog, may take. Default: `5m`.
        pub timeout: Option<Span>,
        /// Facts that Facter skips. Default: `["EC2", "GCE", "az_metadata", "cloud"]`. With `[]` the host decides.
        pub block_facts: Option<Vec<String>>,
        /// The store's file. Default: one for each state, in `.tfleet/puppet`.
        pub store: Option<String>,
        /// Use this YAML file in language-puppet's format as the store.
        pub pdbfile: Option<String>,
        /// Use this PuppetDB as the store.
        pub pdburl: Option<String>,
        /// The CA certificate of PuppetDB, in PEM.
        pub cacert: Option<String>,
        /// Our client certificate for PuppetDB, in PEM.
        pub cert: Option<String>,
        /// That certificate's private key, in PEM.
        pub key: Option<String>,
        /// A server to publish the fleet to, and whose agents the `puppet` step runs. Default: none, and tfleet compiles.
        pub server: Option<PuppetServer>,
    }

    pub struct PuppetServer {
        /// The host of the fleet that it runs on, reached over SSH and sudo. Default: this computer.
        pub host: Option<String>,
        /// A target for the hosts that are its agents. Default: all.
        pub agents: Option<String>,
        /// The folder with its `puppet.conf`. Default: `/etc/puppetlabs/puppet`, or else `/etc/puppet`.
        pub config_dir: Option<String>,
        /// The fleet's name on the server, before that of the environment. Default: that of the project folder.
        pub name: Option<String>,
    }

    pub struct Share {
        /// A glob on the type, in any case. Default: every type.
        #[serde(rename = "type")]
        pub kind: Option<String>,
        /// A tag that the export must have.
        pub tag: Option<String>,
        /// Share sensitive parameters too. Default: they are left out.
        pub sensitive: bool,
    }

    pub struct Ssh {
        /// How many hosts are worked on at once. Default: 20.
        pub parallel: Option<usize>,
        /// How long `wait`, `up` and `configure` wait for a host, or for a new minion. Default: `5m`.
        pub wait: Option<Span>,
        /// Keep each connection open this long after its last use. `0s` shares none. Default: until the run ends.
        pub reuse: Option<Span>,
        /// `false` does not wait for cloud-init. `true` fails every host on which it failed. Default: only new ones.
        pub cloud_init: Option<bool>,
        /// A file of host keys to commit, in place of the private one.
        pub known_hosts: Option<String>,
        /// Accept a first host key only from a machine that the same run made.
        pub strict: bool,
    }

    pub struct Rollout {
        /// The sizes of the batches, such as `[1, "25%"]`. The last one repeats. Default: as the budgets allow.
        pub batch: BatchSizes,
        /// How many hosts may fail before the rest are left alone, such as `2` or `"10%"`. Default: with batches, 0.
        pub max_failures: Option<Amount>,
        /// How long each batch must stay healthy before the next starts. Default: it is checked once.
        pub soak: Option<Span>,
        /// Random text that keys the fingerprints in receipts, if no source is a state. Default: `TFLEET_RECEIPT_KEY`.
        pub receipt_key: Option<String>,
        /// What follows a failed health check or soak: `stop`, or `rollback` to the last revision that passed. Default: `stop`.
        pub on_failure: OnFailure,
    }

    pub struct Team {
        /// Where the team's record is: a backend's URL, a folder, or `clone` for one who works alone. Default: beside the state.
        pub store: Option<String>,
    }

    pub struct Budget {
        /// The hosts that it holds. Default: all.
        pub target: Option<String>,
        /// How many of them may be out at once, such as `2` or `"25%"`. Default: without `min_available`, a quarter.
        pub max_unavailable: Option<Amount>,
        /// How many of them must stay in service.
        pub min_available: Option<Amount>,
        /// A fact, such as `zone`. Hosts with different values are never out together.
        pub by: Option<String>,
    }

    /// One of `salt`, `ansible`, `puppet`, `command` and `run`.
    #[schemars(rename = "Step")]
    pub struct StepEntry {
        /// Run Salt with these arguments, such as `["state.apply"]`: through the master on minions, else salt-ssh.
        pub salt: Option<Vec<String>>,
        /// Run `salt` through salt-ssh on every host, as the step that installs the minions must.
        pub salt_ssh: bool,
        /// Run ansible-playbook with these arguments, such as `["site.yml"]`.
        pub ansible: Option<Vec<String>>,
        /// Run `tfleet puppet apply`.
        pub puppet: bool,
        /// Run this program once, here. `TFLEET_HOSTS_FILE` names a file with the hosts' names, one a line.
        pub command: Option<Vec<String>>,
        /// Run this shell command on each host.
        pub run: Option<String>,
        /// Only for the hosts that this target matches.
        pub target: Option<String>,
        /// Its name in the output and for `--step`. Default: its kind, such as `ansible`, or `drain` and the like.
        pub name: Option<String>,
        /// When it runs. Default: `configure`.
        pub when: Option<When>,
        /// How long it may take on one host, each time that it is tried. Default: for ever, or a `run`'s `retry_for`.
        pub timeout: Option<Span>,
        /// Try a host that fails again, for this long. A `run` step with this and no `when` is a health check too.
        pub retry_for: Option<Span>,
        /// A target for the peers whose changes outdate its hosts. Default: those that its run has read.
        pub watch: Option<String>,
        /// The files and folders that it reads unseen, as a `command` does. Default: all. One after a `!` is left out.
        pub code: Option<Vec<String>>,
        /// Where it stands in the file, such as `steps[0]`.
        #[serde(skip)]
        pub place: String,
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyedGroups {
    /// The fact, with `:` between its keys, such as `zone` or `tags:Role`.
    pub fact: String,
    /// Put before each value, with `_` between. Default: the value alone is the name.
    pub prefix: Option<String>,
    /// Cut each value at this text, such as `,`, and make a group of each part that is not empty.
    pub split: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum When {
    Drain,
    BeforeDestroy,
    AfterDestroy,
    #[default]
    Configure,
    Health,
    Undrain,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    #[default]
    Stop,
    Rollback,
}

impl When {
    pub fn name(self) -> &'static str {
        match self {
            Self::Drain => "drain",
            Self::BeforeDestroy => "before-destroy",
            Self::AfterDestroy => "after-destroy",
            Self::Configure => "configure",
            Self::Health => "health",
            Self::Undrain => "undrain",
        }
    }
}

impl Settings {
    /// For the settings of an earlier commit. Its rollback uses today's record, and is no less careful than today's.
    pub(super) fn keep_safeguards_of(&mut self, today: Self) {
        self.team = today.team;
        if self.budgets.is_empty() {
            self.budgets = today.budgets;
        }
        let own = Vec::from_iter(self.steps.iter().map(StepEntry::when));
        let is_lacking = |when| matches!(when, When::Drain | When::Health | When::Undrain) && !own.contains(&when);
        self.steps
            .extend(today.steps.into_iter().filter(|step| is_lacking(step.when())));
    }

    /// Whether the project has a health check, a drain or a budget. Every command that changes hosts then rolls.
    pub fn says_how_to_roll(&self) -> bool {
        !self.budgets.is_empty()
            || self
                .steps
                .iter()
                .any(|it| it.is_health_check() || it.when() == When::Drain)
    }
}

impl StepEntry {
    pub fn when(&self) -> When {
        self.when.unwrap_or_default()
    }

    pub fn is_health_check(&self) -> bool {
        match self.when {
            Some(when) => when == When::Health,
            None => self.run.is_some() && self.retry_for.is_some(),
        }
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum AddressKind {
    Public,
    Private,
    Ipv6,
}

// Each default that the comments above state is filled in here.

impl Terraform {
    pub fn dir(&self) -> &str {
        self.dir.as_deref().unwrap_or(".")
    }
}

impl Backend {
    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(8), Duration::from)
    }

    /// Whether a cache of this age may answer for an unreachable backend.
    pub fn allows_cache(&self, age: Duration) -> bool {
        self.allow_stale.unwrap_or(true) && self.max_stale.is_none_or(|most| age <= Duration::from(most))
    }
}

impl Discovery {
    /// The paths that serve every type, each with the key that it stands under.
    pub fn paths_by_key(&self) -> Vec<(String, &ValuePath)> {
        let of_name = self.name.iter().flat_map(Naming::paths);
        let mut paths: Vec<_> = of_name.map(|path| ("name".to_owned(), path)).collect();
        for (key, single) in [("user", &self.user), ("port", &self.port)] {
            paths.extend(single.iter().map(|path| (key.to_owned(), path)));
        }
        for (key, named) in [("facts", &self.facts), ("vars", &self.vars)] {
            paths.extend(named.iter().map(|(name, path)| (format!("{key}.{name}"), path)));
        }
        paths
    }

    /// How what it reads departs from the built-in table, as a person would name it.
    pub fn extra_readings(&self) -> Vec<String> {
        let common = self.paths_by_key().into_iter();
        let mut readings: Vec<String> = common.map(|(_, path)| format!("the path `{path}`")).collect();
        for (kind, entry) in &self.types {
            readings.push(format!(
                "the type `{kind}`{}",
                if entry.ignore { " ignored" } else { "" }
            ));
            readings.extend(entry.like.iter().map(|like| format!("`{kind}` like `{like}`")));
            let paths = entry.paths().into_iter().map(ToString::to_string);
            let lists = entry.members.iter().flatten().chain(&entry.interfaces).cloned();
            readings.extend(paths.chain(lists).map(|path| format!("the path `{path}` for `{kind}`")));
        }
        if self.reads_data_sources() {
            readings.push("`data_sources`".to_owned());
        }
        readings
    }

    pub fn reads_data_sources(&self) -> bool {
        self.data_sources == Some(true)
    }

    pub fn address_order(&self) -> &[AddressKind] {
        self.address
            .as_deref()
            .unwrap_or(&[AddressKind::Public, AddressKind::Private, AddressKind::Ipv6])
    }
}

impl MatcherEntry {
    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(10), Duration::from)
    }
}

impl Salt {
    pub fn dir(&self) -> &str {
        self.dir.as_deref().unwrap_or(".")
    }
}

impl SaltMaster {
    pub fn config_dir(&self) -> &str {
        self.config_dir.as_deref().unwrap_or("/etc/salt")
    }

    pub fn publishes_files(&self) -> bool {
        self.files.unwrap_or(true)
    }
}

impl Ansible {
    pub fn dir(&self) -> &str {
        self.dir.as_deref().unwrap_or(".")
    }

    pub fn static_inventory_path(&self) -> &str {
        self.static_inventory_path
            .as_deref()
            .unwrap_or("ansible/inventory/{workspace}")
    }

    pub fn keeps_inventory_per_workspace(&self) -> bool {
        self.static_inventory && self.static_inventory_path().contains("{workspace}")
    }
}

impl Puppet {
    pub fn dir(&self) -> &str {
        self.dir.as_deref().unwrap_or(".")
    }

    pub fn workers(&self) -> usize {
        self.workers.unwrap_or_else(|| parallel::cores().min(4))
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_mins(5), Duration::from)
    }

    pub fn block_facts(&self) -> Vec<&str> {
        match &self.block_facts {
            Some(names) => names.iter().map(String::as_str).collect(),
            // Terraform knows these already. Off their cloud they are slow, and on it they hold the user data's
            // secrets.
            None => vec!["EC2", "GCE", "az_metadata", "cloud"],
        }
    }
}

impl Ssh {
    pub fn parallel(&self) -> usize {
        self.parallel.unwrap_or(20).max(1)
    }

    pub fn wait(&self) -> Duration {
        self.wait.map_or(Duration::from_mins(5), Duration::from)
    }

    /// In whole seconds, which is all that ssh takes.
    pub fn reuse_seconds(&self) -> u64 {
        self.reuse.map_or(0, |span| Duration::from(span).as_secs())
    }
}
