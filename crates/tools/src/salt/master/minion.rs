//! What tfleet reads and does on a minion's host, over SSH.

use std::time::{Duration, Instant};

use tfleet_base::error::{At, Result};
use tfleet_base::{bail, shell};
use tfleet_model::fleet::Host;
use tfleet_process as process;

use super::agent::MINION_SCRIPT;
use super::public_key::PublicKey;
use crate::ssh::SSH_FAILED;
use crate::tool::StepContext;

const TIMEOUT: Duration = Duration::from_mins(2);
const PAUSE: Duration = Duration::from_secs(2);
pub const NO_KEY: &str = "its host has no minion key";

/// The public keys in a minion's folder.
#[derive(Default)]
pub struct MinionKeys {
    /// `None` until its minion has started once.
    pub own: Option<PublicKey>,
    /// That of the master which it trusts.
    pub master: Option<PublicKey>,
}

pub fn read_keys(context: &StepContext, host: &Host) -> Result<MinionKeys> {
    let printed = run(context, host, "keys")?;
    let Some((own, master)) = printed
        .split_once("tfleet: minion.pub\n")
        .and_then(|(_, keys)| keys.split_once("tfleet: minion_master.pub\n"))
    else {
        bail!("its host did not show its minion's key");
    };
    let parse = |text: &str| (!text.trim().is_empty()).then(|| PublicKey::parse(text)).transpose();
    Ok(MinionKeys {
        own: parse(own).at("minion.pub on its host")?,
        // It is only compared, and Salt writes it in several forms.
        master: parse(master).unwrap_or_default(),
    })
}

/// The same once the minion has made its key, which it does when it first starts.
pub fn wait_for_keys(context: &StepContext, host: &Host, step: &str) -> Result<MinionKeys> {
    let start = Instant::now();
    loop {
        let keys = read_keys(context, host)?;
        if keys.own.is_some() || start.elapsed() >= context.wait {
            return Ok(keys);
        }
        context.report_waiting(&host.name, step, NO_KEY, start.elapsed(), context.wait);
        process::sleep_until(Instant::now() + PAUSE);
    }
}

/// The minion then takes the key of the master that its settings name, as it did when it was new.
pub fn forget_master(context: &StepContext, host: &Host) -> Result<()> {
    run(context, host, "forget-master").map(drop)
}

pub fn restart(context: &StepContext, host: &Host) -> Result<()> {
    run(context, host, "restart").map(drop)
}

/// Starts it if it has stopped, and returns whether it had.
pub fn revive(context: &StepContext, host: &Host) -> Result<bool> {
    Ok(run(context, host, "revive")?.contains("tfleet: revived"))
}

fn run(context: &StepContext, host: &Host, action: &str) -> Result<String> {
    if let Some(plugin) = context.loaded.fleet.connection_without_ssh(host) {
        bail!("its connection is {plugin}, not SSH");
    }
    let script = shell::script(MINION_SCRIPT, &[action])?;
    let finished = context.remote_job(host, &script)?.timeout(TIMEOUT).run()?;
    if finished.code() == Some(SSH_FAILED) {
        bail!("{}", context.connector().explain_failure(host, &finished));
    }
    if !finished.success() {
        bail!("{}", context.failure_reason(&finished));
    }
    Ok(String::from_utf8_lossy(&finished.stdout).into_owned())
}
