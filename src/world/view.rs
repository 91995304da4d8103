//! A fleet as the engine sees it: each host's steps, and the budgets and watches among them.

use tfleet_base::error::Result;
use tfleet_config::settings;
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::Host;
use tfleet_rollout::{FleetHost, FleetView};

use crate::receipt::RecordedReceipts;
use crate::steps::budgets;
use crate::steps::read_peers::ReadPeers;
use crate::steps::service::ServiceSteps;

/// With no host selected, and each on the machine that it has had. `given` is `None` for a command that does not roll.
pub fn of(
    loaded: &Loaded,
    service: &ServiceSteps,
    recorded: &RecordedReceipts,
    given: Option<&[settings::Budget]>,
) -> Result<FleetView> {
    let peers = ReadPeers::of(service.configure(), loaded, recorded);
    let mut watches = service.watches(loaded)?;
    watches.extend(peers.watches(&loaded.fleet));
    let describe = |host: &Host| FleetHost {
        name: host.name.clone(),
        is_selected: false,
        steps: service.of_host(host, &loaded.fleet, &peers),
        is_on_old_machine: true,
    };
    Ok(FleetView {
        hosts: loaded.fleet.hosts.values().map(describe).collect(),
        budgets: given
            .map(|given| budgets::of(given, service, loaded))
            .transpose()?
            .unwrap_or_default(),
        watches,
    })
}
