//! The logical resources, as one table that serves the state reader, the fleet document, the provider and the docs.

use tfleet_model::fleet::{DEFAULT_PRIORITY, Field};

pub struct ResourceType {
    pub name: &'static str,
    pub subject: Subject,
    pub default_priority: i32,
    pub doc: &'static str,
    parts: &'static [&'static [Attribute]],
}

/// What a resource declares.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Host,
    Group,
    Targeted,
    Export,
}

pub struct Attribute {
    pub name: &'static str,
    pub kind: Type,
    pub role: Role,
    pub required: bool,
    pub doc: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Text,
    Integer,
    Flag,
    Texts,
    TextMap,
    /// A map of any values.
    Map,
    Any,
}

/// What an attribute means in the fleet.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Id,
    /// The name of a host or group, or an export's title.
    Name,
    Target,
    Connection(Field),
    RosterField,
    Roster,
    Facts,
    Vars,
    /// The groups of a host, the children of a group, or the tags of an export.
    Links,
    Priority,
    Key,
    Value,
    ExportType,
    ExportHost,
}

use Role::{Connection, Facts, Links, Name, RosterField, Vars};
use Type::{Flag, Integer, Map, Text, TextMap, Texts};

const fn optional(name: &'static str, kind: Type, role: Role, doc: &'static str) -> Attribute {
    Attribute {
        name,
        kind,
        role,
        required: false,
        doc,
    }
}

const fn required(name: &'static str, kind: Type, role: Role, doc: &'static str) -> Attribute {
    Attribute {
        name,
        kind,
        role,
        required: true,
        doc,
    }
}

const ID: Attribute = optional("id", Text, Role::Id, "What `terraform import` takes.");
const PRIORITY_DOC: &str = "Where declarations of one name disagree, the higher priority wins.";
const PRIORITY: Attribute = optional("priority", Integer, Role::Priority, PRIORITY_DOC);
const VARIABLE_PRIORITY: Attribute = optional("variable_priority", Integer, Role::Priority, PRIORITY_DOC);
const GROUPS: Attribute = optional("groups", Texts, Links, "The groups that the host is in.");
const CHILDREN: Attribute = optional("children", Texts, Links, "The groups that this one holds.");
const VARS: Attribute = optional(
    "vars",
    Map,
    Vars,
    "Pillar in Salt, vars in Ansible, Hiera data in Puppet.",
);
const VARIABLES: Attribute = optional(
    "variables",
    Map,
    Vars,
    "The same as `vars`, as ansible/ansible spells it.",
);
const USER: Attribute = optional("user", Text, Connection(Field::User), "The SSH user.");
const PORT: Attribute = optional("port", Integer, Connection(Field::Port), "The SSH port.");
const ROSTER: Attribute = optional("roster", Map, Role::Roster, "Further salt-ssh roster fields.");
const TARGET: Attribute = required(
    "target",
    Text,
    Role::Target,
    "The hosts, as a glob or a compound expression.",
);
const DATA: Attribute = required(
    "data",
    Map,
    Vars,
    "Their vars, which rank above group vars and below a host's own.",
);

const ONE_VAR: &[Attribute] = &[
    required("key", Text, Role::Key, "The var's name."),
    required("value", Type::Any, Role::Value, "The var's value."),
    VARIABLE_PRIORITY,
    ID,
];

const ACCESS: &[Attribute] = &[
    optional(
        "private_key",
        Text,
        Connection(Field::PrivateKey),
        "An SSH private key itself, such as one from `tls_private_key`.",
    ),
    optional(
        "host_key",
        Text,
        Connection(Field::HostKey),
        "The host's public SSH keys, one a line. No other key is accepted.",
    ),
    optional(
        "jump",
        Text,
        Connection(Field::Jump),
        "Jump hosts, separated by commas: names in the fleet, or `user@address:port`.",
    ),
    optional(
        "machine_id",
        Text,
        Connection(Field::MachineId),
        "Any text that changes when the machine is replaced, such as its id.",
    ),
];

const TFLEET_HOST: &[Attribute] = &[
    required("name", Text, Name, "The minion id, inventory hostname and certname."),
    optional(
        "address",
        Text,
        Connection(Field::Address),
        "An IP address or a DNS name. Default: the name.",
    ),
    PORT,
    USER,
    optional(
        "identity_file",
        Text,
        Connection(Field::IdentityFile),
        "The SSH private key's file, from the project folder.",
    ),
    optional("password", Text, Connection(Field::Password), "The SSH password."),
    GROUPS,
    optional(
        "facts",
        Map,
        Facts,
        "Grains in Salt, `tfleet_facts` in Ansible, facts in Puppet.",
    ),
    VARS,
    ROSTER,
];

const SALT_HOST: &[Attribute] = &[
    required("salt_id", Text, Name, "The minion id."),
    required("host", Text, Connection(Field::Address), "An IP address or a DNS name."),
    PORT,
    USER,
    optional(
        "priv",
        Text,
        Connection(Field::IdentityFile),
        "The SSH private key's file, from the project folder.",
    ),
    optional("passwd", Text, Connection(Field::Password), "The SSH password."),
    optional("sudo", Flag, RosterField, "Run commands through sudo."),
    optional("sudo_user", Text, RosterField, "The user that sudo runs them as."),
    optional(
        "tty",
        Flag,
        RosterField,
        "Ask for a terminal, for a sudo that requires one.",
    ),
    optional("timeout", Integer, RosterField, "Seconds to wait for a connection."),
    optional(
        "minion_opts",
        TextMap,
        RosterField,
        "Minion options. For values that are not text, use `roster`.",
    ),
    optional("thin_dir", Text, RosterField, "Where Salt unpacks itself on the host."),
    optional(
        "cmd_umask",
        Integer,
        RosterField,
        "The umask of commands, as a decimal number.",
    ),
    optional("set_path", Text, RosterField, "The `PATH` on the host."),
    optional("ssh_options", Texts, RosterField, "Further options for `ssh -o`."),
    ROSTER,
    GROUPS,
    optional("grains", Map, Facts, "The host's grains."),
    optional("pillar", Map, Vars, "The host's pillar."),
];

const ANSIBLE_HOST: &[Attribute] = &[
    optional(
        "inventory_hostname",
        Text,
        Name,
        "The host's name. Give this or `name`.",
    ),
    optional("name", Text, Name, "The host's name, as ansible/ansible spells it."),
    GROUPS,
    VARS,
    VARIABLES,
];

const ANSIBLE_GROUP: &[Attribute] = &[
    optional(
        "inventory_group_name",
        Text,
        Name,
        "The group's name. Give this or `name`.",
    ),
    optional("name", Text, Name, "The group's name, as ansible/ansible spells it."),
    CHILDREN,
    VARS,
    VARIABLES,
];

const TFLEET_EXPORT: &[Attribute] = &[
    required(
        "type",
        Text,
        Role::ExportType,
        "A Puppet resource type, such as `Role::Address`.",
    ),
    required("title", Text, Name, "The resource's title."),
    optional("parameters", Map, Vars, "The resource's parameters."),
    optional("tags", Texts, Links, "Tags that collectors can ask for."),
    optional("host", Text, Role::ExportHost, "The host that offers it, if any."),
];

const fn resource(
    name: &'static str,
    subject: Subject,
    doc: &'static str,
    parts: &'static [&'static [Attribute]],
) -> ResourceType {
    ResourceType {
        name,
        subject,
        default_priority: DEFAULT_PRIORITY,
        doc,
        parts,
    }
}

/// nbering/ansible ranks a single var above a host's or group's own.
const fn one_var(resource: ResourceType) -> ResourceType {
    ResourceType {
        default_priority: 60,
        ..resource
    }
}

pub static RESOURCE_TYPES: [ResourceType; 10] = [
    resource(
        "salt_host",
        Subject::Host,
        "A host, in Salt's words.",
        &[SALT_HOST, ACCESS, &[ID]],
    ),
    resource(
        "salt_pillar",
        Subject::Targeted,
        "Pillar for the hosts that a target matches.",
        &[&[TARGET, DATA, PRIORITY, ID]],
    ),
    resource(
        "ansible_host",
        Subject::Host,
        "A host, in Ansible's words.",
        &[ANSIBLE_HOST, &[VARIABLE_PRIORITY, ID]],
    ),
    resource(
        "ansible_group",
        Subject::Group,
        "A group, in Ansible's words.",
        &[ANSIBLE_GROUP, &[VARIABLE_PRIORITY, ID]],
    ),
    one_var(resource(
        "ansible_host_var",
        Subject::Host,
        "One var of a host.",
        &[
            &[required("inventory_hostname", Text, Name, "The host's name.")],
            ONE_VAR,
        ],
    )),
    one_var(resource(
        "ansible_group_var",
        Subject::Group,
        "One var of a group.",
        &[
            &[required("inventory_group_name", Text, Name, "The group's name.")],
            ONE_VAR,
        ],
    )),
    resource(
        "tfleet_host",
        Subject::Host,
        "A host.",
        &[TFLEET_HOST, ACCESS, &[PRIORITY, ID]],
    ),
    resource(
        "tfleet_group",
        Subject::Group,
        "A group.",
        &[&[
            required("name", Text, Name, "The group's name."),
            CHILDREN,
            VARS,
            PRIORITY,
            ID,
        ]],
    ),
    resource(
        "tfleet_vars",
        Subject::Targeted,
        "Vars for the hosts that a target matches.",
        &[&[TARGET, DATA, PRIORITY, ID]],
    ),
    resource(
        "tfleet_export",
        Subject::Export,
        "A resource that Puppet nodes can collect.",
        &[TFLEET_EXPORT, &[ID]],
    ),
];

pub fn resource_type(name: &str) -> Option<&'static ResourceType> {
    RESOURCE_TYPES.iter().find(|resource| resource.name == name)
}

impl ResourceType {
    /// `salt`, `ansible` or `tfleet`.
    pub fn provider(&self) -> &'static str {
        self.name.split('_').next().unwrap_or(self.name)
    }

    pub fn attributes(&self) -> impl Iterator<Item = &'static Attribute> + use<> {
        self.parts.iter().copied().flatten()
    }

    pub fn attribute(&self, name: &str) -> Option<&'static Attribute> {
        self.parts
            .iter()
            .find_map(|part| part.iter().find(|attribute| attribute.name == name))
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &'static Attribute> + use<> {
        self.attributes().filter(move |attribute| attribute.role == role)
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.with_role(role).next().is_some()
    }

    /// The keys of this resource's entry in a fleet document, where a host's or group's name is the entry's own key.
    pub fn document_keys(&self) -> impl Iterator<Item = &'static Attribute> + use<> {
        let is_keyed = self.subject != Subject::Export;
        self.attributes()
            .filter(move |attribute| attribute.role != Role::Id && !(is_keyed && attribute.role == Name))
    }
}

impl Attribute {
    pub fn is_secret(&self) -> bool {
        matches!(self.role, Connection(field) if field.is_secret())
    }
}
