//! Whether a host that lets us in is ready for a step.

use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::{bail, shell};
use tfleet_config::settings::Ssh;
use tfleet_model::fleet::Host;
use tfleet_tools::ssh::login;
use tfleet_tools::tool::{Probe, StepContext};

const CLOUD_INIT: &str = include_str!("../../adapters/host/cloud_init.sh");
const CLOUD_INIT_FAILED: i32 = 3;

#[derive(Clone, Copy)]
pub struct Readiness {
    /// How long each host may take.
    pub deadline: Duration,
    /// By default it is waited for, and its failure counts only on a host that was never configured.
    pub cloud_init: Option<bool>,
}

impl Readiness {
    pub fn of(settings: &Ssh) -> Self {
        Self {
            deadline: settings.wait(),
            cloud_init: settings.cloud_init,
        }
    }

    /// It is not booting, so if it does not answer soon it is not going to.
    pub fn of_running_machine(longest: Duration) -> Self {
        Self {
            deadline: longest.min(Duration::from_secs(30)),
            cloud_init: Some(false),
        }
    }
}

/// Why a host is not ready yet.
pub struct Obstacle {
    pub reason: String,
    /// What to do if it stays.
    pub hint: String,
}

/// The commands that an earlier run left could undo what this one does.
pub fn leftovers(host: &Host, probe: &Probe) -> Option<Obstacle> {
    let ids: Vec<String> = probe.leftovers.iter().map(u32::to_string).collect();
    (!ids.is_empty()).then(|| Obstacle {
        reason: format!("an earlier run is still at work there, as process {}", ids.join(", ")),
        hint: format!(
            "let it finish, or log in with `tfleet ssh {}` and end it with its children",
            shell::quote_for_reading(&host.name)
        ),
    })
}

pub fn cloud_init(
    context: &StepContext,
    host: &Host,
    must_succeed: bool,
    timeout: Duration,
) -> Result<Option<Obstacle>> {
    let connector = context.connector();
    let finished = login::run(connector, host, &shell::script(CLOUD_INIT, &[])?, timeout)?;
    let hint = "see `cloud-init status --long` there, or set `cloud_init = false` under [ssh]";
    let reason = match finished.code() {
        Some(0) => return Ok(None),
        Some(CLOUD_INIT_FAILED) if must_succeed => bail!("cloud-init failed"; "{hint}"),
        Some(CLOUD_INIT_FAILED) => {
            log::warn!("{}: cloud-init failed when it last booted", host.name);
            return Ok(None);
        }
        None => "cloud-init has not finished".to_owned(),
        // It may reboot the host, or restart sshd.
        _ => format!(
            "cloud-init has not finished ({})",
            connector.explain_failure(host, &finished)
        ),
    };
    Ok(Some(Obstacle {
        reason,
        hint: hint.to_owned(),
    }))
}
