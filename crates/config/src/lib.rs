//! Flags, environment and `tfleet.toml`, resolved once into a [`Project`] that nothing can change afterwards.

mod duration;
mod environment;
mod expansion;
mod flags;
pub mod layout;
mod machine_type;
mod naming;
mod project;
mod project_dir;
pub mod settings;
mod source;
pub mod tfcode;
mod value_path;

pub use self::duration::{Span, parse_duration};
pub use self::environment::{ENVIRONMENT_VARIABLE, check_name as check_environment_name};
pub use self::flags::{Flags, Overrides};
pub use self::machine_type::{MachineType, Windows};
pub use self::naming::{NamePart, Naming};
pub use self::project::{Project, find_dir as find_project_dir};
pub use self::project_dir::{ProjectDir, in_clone};
pub use self::settings::Settings;
pub use self::source::{Source, for_workspace};
pub use self::value_path::{Alternative, Join, ValuePath};

pub const FILE: &str = "tfleet.toml";
/// What tfleet keeps for a project. It ignores itself, so that it stays out of version control.
pub const PRIVATE_DIR: &str = ".tfleet";
/// The private folder in which an earlier commit is checked out, below the absolute path that the repository has.
pub const CHECKOUT_DIR: &str = ".tfleet-checkout";
pub const DEFAULT_WORKSPACE: &str = "default";
