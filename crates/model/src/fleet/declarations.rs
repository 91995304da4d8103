//! What one source says, before it is merged with the others.

use secrecy::SecretString;

use super::layers::Targeted;
use super::{Export, Group, Host, Layers, Origin};

/// A name may occur many times.
#[derive(Clone, Default)]
pub struct Declarations {
    /// Boxed, since the lists of many threads are joined while the state still takes its room.
    pub hosts: Vec<Box<Host>>,
    pub groups: Vec<Group>,
    pub nodegroups: Vec<(String, Nodegroup)>,
    pub targeted: Vec<Targeted>,
    pub exports: Vec<Export>,
    /// Vars for each of these hosts.
    pub common_vars: Layers,
    /// What the user should know of machines that are no hosts.
    pub notes: Vec<String>,
    /// The same, if the whole fleet turns out to be empty.
    pub notes_if_empty: Vec<String>,
    /// That of the state which they come from.
    pub lineage: Option<SecretString>,
    pub serial: Option<u64>,
    pub is_state: bool,
    /// The other sources that this state writes, and that are among its declarations.
    pub written: Vec<WrittenFile>,
}

#[derive(Clone)]
pub struct WrittenFile {
    /// As the source names it.
    pub path: std::path::PathBuf,
    /// That of its text.
    pub fingerprint: String,
}

/// What one resource, or one entry of a document, declares.
pub enum Declaration {
    Host(Box<Host>),
    Group(Box<Group>),
    Targeted(Box<Targeted>),
    Export(Box<Export>),
}

impl Declarations {
    pub fn add(&mut self, declaration: Declaration) {
        match declaration {
            Declaration::Host(host) => self.hosts.push(host),
            Declaration::Group(group) => self.groups.push(*group),
            Declaration::Targeted(targeted) => self.targeted.push(*targeted),
            Declaration::Export(export) => self.exports.push(*export),
        }
    }
}

#[derive(Clone, PartialEq, Debug)]
pub enum Members {
    Target(String),
    Names(Vec<String>),
}

#[derive(Clone)]
pub struct Nodegroup {
    pub members: Members,
    pub origin: Origin,
}
