//! What a Salt master and a Puppet server have in common: a fleet is published to one, and its hosts join by a key.

mod file;
mod identity;
mod keys;
mod layers;
mod origin;
mod server;

pub use self::file::File;
pub use self::identity::{Fleets, Identity, plain};
pub use self::keys::{Case, Decision, ManagedKey, ManagedKeys, Proof, Refusal};
pub use self::layers::{Line, SharedVars};
pub use self::origin::{Origin, refuse_partial, refuse_stale_or_partial};
pub use self::server::{Choice, Enrollment, Terms};

/// How often a sync starts over because another has changed the server meanwhile.
pub const MOST_TRIES: usize = 5;
