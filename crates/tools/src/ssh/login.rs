//! One try to log in to a host, which may bring back the answer to a question.

use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_model::fleet::Host;
use tfleet_process::{Finished, Job};

use crate::ssh;
use crate::ssh::{Connector, SSH_FAILED};

/// Every shell has this, those of Windows too.
pub const NO_QUESTION: &str = "exit 0";

/// `question` needs a POSIX shell and cannot fail in one. A host without that logs in, and answers nothing.
pub fn ask(connector: Connector, host: &Host, question: &str, timeout: Duration) -> Result<Finished> {
    let finished = run(connector, host, question, timeout)?;
    let is_not_understood = finished.code().is_some_and(|code| code != 0 && code != SSH_FAILED);
    if is_not_understood && question != NO_QUESTION {
        return run(connector, host, NO_QUESTION, timeout);
    }
    Ok(finished)
}

pub fn run(connector: Connector, host: &Host, script: &str, timeout: Duration) -> Result<Finished> {
    let finished = Job::new(connector.command(host, script)?).timeout(timeout).run()?;
    // For a shared connection, ssh throws away what the jump host says of a failure.
    let is_unexplained = finished.code() == Some(SSH_FAILED) && !ssh::is_refused(&finished);
    if is_unexplained && connector.shared.is_some() && connector.proxy(host)?.is_some() {
        return run(connector.unshared(), host, script, timeout);
    }
    Ok(finished)
}
