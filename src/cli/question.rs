//! Questions that only a yes answers.

use std::io::Write;
use std::sync::OnceLock;

use tfleet_base::bail;
use tfleet_base::error::{Error, Result};

use super::output::{safe, tell};

pub fn ask(question: &str) -> Result<()> {
    write!(std::io::stderr(), "{} [y/N] ", safe(question))?;
    let answer = read_line()?;
    if answer.is_empty() {
        tell("");
        bail!("nobody answered, so nothing was changed"; "pass --yes where there is no terminal");
    }
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        bail!("cancelled, and nothing was changed");
    }
    Ok(())
}

/// `None` if nobody answers. At a terminal the answer is not shown.
pub fn ask_for_secret(variable: &str) -> Result<Option<String>> {
    let answer = tfleet_process::without_echo(|| {
        write!(
            std::io::stderr(),
            "The value of the secret variable `{}`: ",
            safe(variable)
        )?;
        read_line()
    })?;
    Ok(Some(answer.trim_end_matches(['\r', '\n']).to_owned()).filter(|it| !it.is_empty()))
}

/// While the team's lock is held, Ctrl-C ends neither tfleet nor a read.
fn read_line() -> Result<String> {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut line = String::new();
        sender.send(std::io::stdin().read_line(&mut line).map(|_| line)).is_ok()
    });
    loop {
        tfleet_process::stop_if_interrupted()?;
        if let Ok(answer) = receiver.recv_timeout(tfleet_process::TICK) {
            return Ok(answer?);
        }
    }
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
