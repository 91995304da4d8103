//! What salt-ssh renders for each host: in a real run, and in a replay that contacts no host.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::files::{self, Scratch, paths};
use tfleet_base::{json, limits};
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_model::HostName;
use tfleet_model::fleet::Host;
use tfleet_model::reads::{BuiltFrom, Items, PeerReads, Reads};
use tfleet_process::{self as process, Job};

use super::adapter::{HOSTS_FILE_VARIABLE, REPLAY_VARIABLE, STEPS_HOSTS};
use super::folder::{SALT_SSH, dir};
use super::mine::{self, Fillers};
use super::{arguments, wiring};
use crate::tool::InputsByHost;

const TIME_FOR_EACH_HOST: Duration = Duration::from_secs(60);

/// What our plugin saw of one host's package.
#[derive(Deserialize)]
struct Package {
    host: HostName,
    grains: Option<Value>,
    items: Items,
    sees_fleet: bool,
    /// Its states called a function on the host while they were rendered, which no replay can.
    has_asked_host: bool,
    has_live_pillar: bool,
    /// Set if it used the mine or `publish`.
    asked_peers: Option<Fillers>,
}

pub struct Watch {
    packages: PathBuf,
}

impl Watch {
    /// With `grains`, the run is a replay.
    pub fn install(scratch: &Scratch, grains: Option<BTreeMap<&str, &Value>>, command: &mut Command) -> Result<Self> {
        let plugin = scratch.write("watch.py", include_str!("../../../../adapters/salt/watch.py"))?;
        scratch.write("replay.json", serde_json::to_string(&grains)?)?;
        fs_err::create_dir(scratch.path("packages"))?;
        command.env("TFLEET_SALT_PLUGIN", plugin);
        Ok(Self {
            packages: scratch.path("packages"),
        })
    }

    /// It has nothing for a host that was sent no states, or if the project's adapter is of an earlier release.
    pub fn finish(self, loaded: &Loaded) -> Result<HashMap<HostName, BuiltFrom>> {
        let mut by_host = HashMap::new();
        for name in paths::names_in(&self.packages) {
            let text = files::read_text(&self.packages.join(name), limits::DOCUMENT_BYTES)?;
            // A run that was ended may have left one half written.
            if let Ok(package) = json::parse::<Package>(&text)
                && let Some(host) = loaded.fleet.hosts.get(&package.host)
            {
                by_host.insert(host.name.clone(), package.into_built_from(loaded, host));
            }
        }
        Ok(by_host)
    }
}

impl Package {
    fn into_built_from(self, loaded: &Loaded, host: &Host) -> BuiltFrom {
        let mut grains = self
            .grains
            .filter(|_| !self.has_asked_host && self.asked_peers.is_none());
        // The declared ones may be secrets, and salt-ssh lays them over the host's own again.
        if let Some(Value::Object(grains)) = &mut grains {
            let of_roster = host.roster.get("grains").map(|entry| &entry.value);
            grains.retain(|key, _| {
                !host.facts.get(key).is_some_and(|it| it.is_sensitive())
                    && of_roster.is_none_or(|it| it.get(key).is_none())
            });
        }
        let unwatched = "its states ask the host while they are rendered, and its pillar has other sources than files";
        let items = self
            .items
            .into_iter()
            .map(|(name, content)| (loaded.redactor().text(&name), content));
        BuiltFrom {
            items: grains.is_some().then(|| items.collect()),
            reads: Reads {
                peers: match &self.asked_peers {
                    Some(fillers) => mine::peer_reads(&loaded.fleet, fillers),
                    None => PeerReads {
                        sees_fleet: self.sees_fleet,
                        ..PeerReads::default()
                    },
                },
                unwatched: (grains.is_none() && self.has_live_pillar).then(|| unwatched.to_owned()),
                is_settled_by_code: !self.has_live_pillar,
                facts: grains,
                ..Reads::default()
            },
        }
    }
}

/// Renders what a step would send to hosts now, with the grains that they had.
pub fn replay(
    project: &Project,
    loaded: &Loaded,
    arguments: &[String],
    hosts: &[(&Host, &Reads)],
) -> Result<InputsByHost> {
    wiring::check_adapters(project)?;
    let grains = BTreeMap::from_iter(
        hosts
            .iter()
            .filter_map(|(host, reads)| Some((&*host.name, reads.facts.as_ref()?))),
    );
    let _deferred = process::DeferInterrupts::start()?;
    let parent = files::private_temp_dir(&std::env::temp_dir(), "tfleet-salt")?;
    let scratch = Scratch::create_in(parent.path())?;
    let names = scratch.write("hosts", String::from_iter(grains.keys().flat_map(|&name| [name, "\n"])))?;
    let timeout = TIME_FOR_EACH_HOST * u32::try_from(grains.len()).unwrap_or(u32::MAX);

    let mut command = project.command(SALT_SSH.program)?;
    command.current_dir(dir(project)).args(["--roster=tfleet", STEPS_HOSTS]);
    command.args(arguments::for_run(arguments, false));
    command
        .env(HOSTS_FILE_VARIABLE, names)
        .env(REPLAY_VARIABLE, "1")
        .env("TMPDIR", scratch.path(""));
    let watch = Watch::install(&scratch, Some(grains), &mut command)?;
    Job::new(command).timeout(timeout).run()?;
    process::stop_if_interrupted()?;
    let rendered = watch.finish(loaded)?.into_iter();
    Ok(rendered
        .filter_map(|(host, built_from)| Some((host, built_from.items?)))
        .collect())
}
