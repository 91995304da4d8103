//! One Terraform in one folder, and the choices that a call of it takes.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;

use tfleet_base::redactor::Redactor;
use tfleet_config::tfcode::Folder;
use tfleet_process::Stream;

use super::program::Program;

pub struct Driver {
    pub program: Program,
    pub folder: Folder,
    /// Where the code is when it runs. Terragrunt runs a copy.
    pub working: Folder,
    /// Masks all that Terraform prints. Whoever reads a fleet teaches it that fleet's secrets.
    pub redactor: Redactor,
    /// What [`Shown::OnlyProgress`] has held back.
    pub(super) held: Mutex<String>,
    pub(super) is_validation_put_off: bool,
    pub(super) workspace: Option<String>,
    pub(super) programs_lock: PathBuf,
    /// The one that Terragrunt runs, if it gives that a `-var` and its value as two words.
    pub(super) program_behind_split_variables: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Apply,
    Destroy,
}

/// When `validate` is asked whether the modules and the providers are there.
#[derive(Clone, Copy, PartialEq)]
pub enum Validation {
    Now,
    /// A plan that passes has answered that. [`Driver::init_after_failure`] follows one that does not.
    IfPlanFails,
}

/// Takes whole lines of Terraform's output, without the secrets that we know.
pub type Listener<'a> = &'a dyn Fn(Stream, &str);

/// The listener of a command that only passes a job on to Terraform. A closed stderr must not stop that.
pub fn to_stderr(_: Stream, text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// How much of Terraform's output the listener gets.
#[derive(Clone, Copy, PartialEq)]
pub enum Shown {
    All,
    /// The rest waits for [`Driver::take_held`], since a plan's secrets are known only once it is read.
    OnlyProgress,
    /// An apply with nothing to do would print every output again.
    OnlyErrors,
}
