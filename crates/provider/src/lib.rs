//! The Terraform plugin, under three names. Its resources only record what they are given.

mod check;
pub mod install;
mod lifecycle;
mod protocol;
mod requirements;
mod server;
mod upgrade;
mod value;

use tfleet_model::Version;

pub use self::check::{check_installation, refuse_unrequired};
pub use self::requirements::require;
pub use self::server::serve;

pub const NAMES: [&str; 3] = ["salt", "ansible", "tfleet"];
/// No registry has this host; the providers are always found on disk.
pub const NAMESPACE: &str = "tfleet.local/tfleet";
/// The first release that speaks plugin protocol 6.
pub const OLDEST_TERRAFORM: Version = Version(0, 15, 4);
