//! The store of exported resources, the queries on it, and what of it Salt and Ansible may see.

mod nodes;
mod owner;
mod pdbfile;
mod puppetdb;
mod query;
mod share;
mod store;
mod team;

use serde_json::{Map, Value};

pub use self::nodes::{Commit, Publication, StoredNodes};
pub use self::query::Query;
pub use self::share::{is_shared, shared};
pub use self::store::{Absentees, Store};
pub use self::team::FACTS as FACTS_DOCUMENT;

/// What Facter says of a node.
pub type Facts = Map<String, Value>;
