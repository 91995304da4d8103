//! Questions that only a yes answers.

use std::io::Write;
use std::sync::OnceLock;

use tfleet_base::bail;
use tfleet_base::error::{Error, Result};

use super::output::{safe, tell};

pub fn ask(question: &str) -> Result<()> {
    write!(std::io::stderr(), "{} [y/N] ", safe(question))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if answer.is_empty() {
        tell("");
        bail!("nobody answered, so nothing was changed"; "pass --yes where there is no terminal");
    }
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        bail!("cancelled, and nothing was changed");
    }
    Ok(())
}

/// Asks before a key is deleted, unless `--yes` is given. A no holds for the rest of the run.
pub fn before_deleting(yes: bool) -> &'static (dyn Fn(&str) -> Result<()> + Sync) {
    static NO: OnceLock<Error> = OnceLock::new();
    if yes {
        return &|_| Ok(());
    }
    &|question| match NO.get() {
        Some(no) => Err(no.clone()),
        None => ask(question).map_err(|no| NO.get_or_init(|| no).clone()),
    }
}
