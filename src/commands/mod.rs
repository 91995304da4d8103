//! Whole commands. Those that change hosts gather the rollout engine's input, and put its ending into words.

mod configure;
pub mod copy;
mod down;
mod ending;
mod plan;
mod proposal;
mod rerun;
mod rolling;
mod run;
pub mod state_edit;
mod status;
mod up;

pub use self::configure::Configure;
pub use self::down::down;
pub use self::plan::Preview;
pub use self::run::run;
pub use self::status::status;
pub use self::up::Up;
