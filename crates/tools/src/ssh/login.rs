//! One try to log in to a host, which may bring back the answer to a question.

use std::path::PathBuf;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::files::FileMode;
use tfleet_base::parallel::in_parallel;
use tfleet_base::{digest, files};
use tfleet_model::fleet::{Host, Login, OtherLogins};
use tfleet_process::{Finished, Job};

use crate::ssh;
use crate::ssh::{Connector, SSH_FAILED};

/// Every shell has this, those of Windows too.
pub const NO_QUESTION: &str = "exit 0";
const TIME_TO_LOG_IN: Duration = Duration::from_secs(15);

/// `question` needs a POSIX shell and cannot fail in one. A host without that logs in, and answers nothing.
pub fn ask(connector: Connector, host: &Host, question: &str, timeout: Duration) -> Result<Finished> {
    let finished = ask_as_one_user(connector, host, question, timeout)?;
    let Some(others) = connector.fleet.other_logins(host) else {
        return Ok(finished);
    };
    if finished.success() || ssh::has_changed_key(&finished) {
        return Ok(finished);
    }
    let failed = others.in_use();
    for number in (0..others.len()).filter(|&number| number != failed) {
        others.take(number);
        let next = ask_as_one_user(connector, host, question, timeout)?;
        if next.success() {
            remember(connector, host, others);
            return Ok(next);
        }
    }
    others.take(failed);
    Ok(finished)
}

fn ask_as_one_user(connector: Connector, host: &Host, question: &str, timeout: Duration) -> Result<Finished> {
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

/// Gives each host that has several logins the one that worked last, or else one that works now.
pub fn choose(connector: Connector, hosts: &[&Host]) {
    let mut unknown = Vec::new();
    for &host in hosts {
        let Some(others) = connector.fleet.other_logins(host) else {
            continue;
        };
        let remembered = std::fs::read_to_string(memory_of(connector, host)).unwrap_or_default();
        match others.all().position(|login| name_of(login) == remembered) {
            Some(number) => others.take(number),
            None => unknown.push(host),
        }
    }
    follow(connector, &unknown);
}

/// After a step, which may have shut the login that is in use. A shared connection would outlast that.
pub fn follow(connector: Connector, hosts: &[&Host]) {
    let with_others = hosts
        .iter()
        .filter_map(|&host| Some((host, connector.fleet.other_logins(host)?)));
    let parallel = connector.project.settings().ssh.parallel();
    in_parallel(Vec::from_iter(with_others), parallel, |(host, others)| {
        if ask(connector.unshared(), host, NO_QUESTION, TIME_TO_LOG_IN).is_ok_and(|it| it.success()) {
            remember(connector, host, others);
        }
    });
}

/// Whether a step is the host's first, and its login no longer works while a later step's does.
pub fn is_shut_for(connector: Connector, host: &Host, arguments: &[String]) -> bool {
    let Some((others, first)) = connector
        .fleet
        .other_logins(host)
        .and_then(|it| Some((it, it.only_for(arguments)?)))
    else {
        return false;
    };
    let works = |number| {
        let in_use = others.in_use();
        others.take(number);
        let finished = run(connector.unshared(), host, NO_QUESTION, TIME_TO_LOG_IN);
        others.take(in_use);
        finished.is_ok_and(|it| it.success())
    };
    others.in_use() != first && !works(first) && works(others.in_use())
}

/// Each refused login counts against this computer with sshd and fail2ban, so the next command starts with this one.
fn remember(connector: Connector, host: &Host, others: &OtherLogins) {
    let name = name_of(others.current());
    let file = memory_of(connector, host);
    let folder = connector.project.private_for_writing("logins/any");
    if let Err(error) = folder.and_then(|_| files::write(&file, name.as_bytes(), FileMode::Private)) {
        log::debug!("the login to {} is not remembered: {error}", host.name);
    }
}

fn memory_of(connector: Connector, host: &Host) -> PathBuf {
    let machine = format!("{} {:?}", host.name, host.machine().fingerprints());
    connector
        .project
        .private(&format!("logins/{}", digest::fingerprint(machine)))
}

fn name_of(login: &Login) -> String {
    digest::fingerprint(login.identity())
}
