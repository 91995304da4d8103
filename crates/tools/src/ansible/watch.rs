//! What our plugin saw a playbook run read, sorted by the hosts that it was for.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde_json::json;
use tfleet_base::error::Result;
use tfleet_base::files::{Scratch, paths};
use tfleet_base::{json, limits};
use tfleet_config::{PRIVATE_DIR, Project, in_clone};
use tfleet_model::HostName;
use tfleet_model::fleet::{ALL, Field, Fleet, Host};
use tfleet_model::reads::{BuiltFrom, EVERY, PathUse, PeerReads, Reads};

use super::inputs::{InputFiles, ReadTimes};
use super::limit::LOCALHOST;
use super::vault;
use crate::tool::{StepContext, StepRequest};

const MODULES: [(&str, &str); 7] = [
    (
        "first_values",
        include_str!("../../../../adapters/ansible/tfleet_first_values.py"),
    ),
    ("tasks", include_str!("../../../../adapters/ansible/tfleet_tasks.py")),
    (
        "gatherer",
        include_str!("../../../../adapters/ansible/tfleet_gatherer.py"),
    ),
    (
        "recorder",
        include_str!("../../../../adapters/ansible/tfleet_recorder.py"),
    ),
    ("files", include_str!("../../../../adapters/ansible/tfleet_files.py")),
    ("peers", include_str!("../../../../adapters/ansible/tfleet_peers.py")),
    ("batch", include_str!("../../../../adapters/ansible/tfleet_batch.py")),
];
const GIVEN_VARIABLE: &str = "TFLEET_ANSIBLE_WATCH";
const EVERYONE: &str = "*";
const HOST_PREFIX: &str = "host:";

/// One line of the plugin's.
#[derive(Deserialize)]
struct Read {
    /// Everyone, a host, or the id of a play.
    audience: String,
    kind: String,
    name: String,
    /// Of a peer.
    var: String,
    unix_time: Option<f64>,
}

/// A run that is being watched.
pub struct Watch {
    file: PathBuf,
    started: SystemTime,
}

pub struct WatchedRun<'a> {
    fleet: &'a Fleet,
    by_audience: HashMap<String, Vec<Read>>,
    files: InputFiles<'a>,
}

impl Watch {
    pub fn install(
        context: &StepContext,
        request: &StepRequest,
        own_limit: Option<&str>,
        scratch: &Scratch,
        command: &mut Command,
    ) -> Result<Self> {
        for (name, source) in MODULES {
            scratch.write(&format!("watch/tfleet_{name}.py"), source)?;
        }
        fs_err::create_dir(scratch.path("gathered"))?;
        let file = scratch.write("reads", "")?;
        let given = json!({
            "reads": file,
            "gathered": scratch.path("gathered"),
            // For the run that works out the vars of the hosts outside a batch.
            "environment": {GIVEN_VARIABLE: scratch.path("given"), vault::VARIABLE: scratch.path(vault::FILE)},
            "first_values": context.folder_for_all_batches(request.step, scratch)?,
            "repository": top_of(context.project),
            "other_batches": tfleet_model::fleet::names(request.all_hosts),
            "own_limit": own_limit,
        });
        command.env(GIVEN_VARIABLE, scratch.write("given", given.to_string())?);
        Ok(Self {
            file,
            started: SystemTime::now(),
        })
    }

    pub fn finish<'a>(self, project: &'a Project, fleet: &'a Fleet) -> Result<WatchedRun<'a>> {
        let mut times = ReadTimes::since(self.started);
        let mut by_audience: HashMap<String, Vec<Read>> = HashMap::new();
        let names = PathNames::of(project);
        for line in fs_err::read_to_string(&self.file)?.lines() {
            let mut read: Read = json::parse(line)?;
            let is_made = read.kind == "made";
            if is_made {
                read.kind = "bytes".to_owned();
            }
            if let Some(path_use) = read.path_use() {
                let Some(name) = names.name_of(Path::new(&read.name)) else {
                    continue;
                };
                match (path_use, read.unix_time) {
                    _ if is_made || path_use == PathUse::Tree => times.note_unknown(&name),
                    (PathUse::Bytes, Some(time)) => times.note(&name, UNIX_EPOCH + Duration::from_secs_f64(time)),
                    // Ansible parses playbooks and roles before it loads the plugin. A file of vars may be the run's own.
                    (PathUse::Data, Some(time)) if read.audience.starts_with(HOST_PREFIX) => {
                        times.note(&name, UNIX_EPOCH + Duration::from_secs_f64(time));
                    }
                    _ => {}
                }
                read.name = name;
            }
            by_audience.entry(read.audience.clone()).or_default().push(read);
        }
        Ok(WatchedRun {
            fleet,
            by_audience,
            files: InputFiles::new(project, fleet, Some(times)),
        })
    }
}

impl Read {
    fn path_use(&self) -> Option<PathUse> {
        let parsed: Result<_, serde::de::value::Error> = PathUse::deserialize(self.kind.as_str().into_deserializer());
        parsed.ok()
    }
}

impl WatchedRun<'_> {
    pub fn built_from(&self, host: &Host) -> BuiltFrom {
        let mut reads = Reads::default();
        let own_groups = self.fleet.group_names(host);
        for read in self.reads_for(host) {
            let peer = || HostName::from(read.name.as_str());
            match (read.path_use(), read.kind.as_str()) {
                (Some(path_use), _) => drop(reads.paths.entry(path_use).or_default().insert(read.name.clone())),
                (_, "variable") => drop(reads.variables.insert(read.name.clone())),
                (_, "group") => drop(reads.peers.groups.insert(read.name.clone())),
                (_, "unwatched" | "unknown") => drop(reads.unwatched.get_or_insert_with(|| read.name.clone())),
                (_, "own_group" | "work") if read.name != ALL && !own_groups.contains(&&*read.name) => {
                    reads.further_groups.insert(read.name.clone());
                }
                (_, "lacking") => drop(reads.lacking.insert(peer())),
                _ => {}
            }
            match read.kind.as_str() {
                _ if is_this_computer(self.fleet, &read.name) => {}
                "var" => add_var(&mut reads.peers, peer(), &read.var),
                "machine" => drop(reads.peers.machines.insert(peer())),
                "work" => add_var(&mut reads.peers, peer(), EVERY),
                "unknown" => reads.peers.sees_fleet = true,
                _ => {}
            }
        }
        if !reads.paths.contains_key(&PathUse::Playbook) {
            reads.unwatched.get_or_insert("its run could not be watched".to_owned());
            reads.peers.sees_fleet = true;
        }
        if reads.paths.values().map(BTreeSet::len).sum::<usize>() > limits::WATCHED_PATHS {
            reads
                .paths
                .retain(|&path_use, _| matches!(path_use, PathUse::Playbook | PathUse::Vars));
            reads.unwatched = Some(format!("it reads more than {} paths", limits::WATCHED_PATHS));
        }
        BuiltFrom {
            items: Some(self.files.items(host, &reads)),
            reads,
        }
    }

    /// A play on this computer prepares something for every host. So does a peer for a host that reads its results.
    fn reads_for(&self, host: &Host) -> Vec<&Read> {
        let local = [LOCALHOST, "127.0.0.1"]
            .into_iter()
            .filter(|name| is_this_computer(self.fleet, name));
        let mut pending = Vec::from_iter(local.chain([&*host.name]));
        let (mut hosts, mut audiences) = (BTreeSet::new(), BTreeSet::from([EVERYONE]));
        while let Some(name) = pending.pop() {
            if !hosts.insert(name) {
                continue;
            }
            for (audience, reads) in self
                .by_audience
                .iter()
                .filter(|(audience, reads)| is_for(audience, reads, name))
            {
                audiences.insert(audience);
                pending.extend(reads.iter().filter(|it| it.kind == "work").map(|it| it.name.as_str()));
            }
        }
        let is_group_of_this_computer = |read: &&Read| {
            let owner = read.audience.strip_prefix(HOST_PREFIX);
            read.kind == "own_group" && owner.is_some_and(|it| is_this_computer(self.fleet, it))
        };
        let reads = audiences
            .into_iter()
            .filter_map(|it| self.by_audience.get(it))
            .flatten();
        reads.filter(|read| !is_group_of_this_computer(read)).collect()
    }
}

fn is_for(audience: &str, reads: &[Read], host: &str) -> bool {
    match audience.strip_prefix(HOST_PREFIX) {
        Some(name) => name == host,
        None => reads.iter().any(|read| read.kind == "member" && read.name == host),
    }
}

fn is_this_computer(fleet: &Fleet, name: &str) -> bool {
    [LOCALHOST, "127.0.0.1"].contains(&name) && !fleet.has_host(name)
}

fn add_var(peers: &mut PeerReads, peer: HostName, var: &str) {
    if var == EVERY || matches!(Field::from_ansible(var), Some(Field::Address | Field::Port)) {
        peers.addresses.insert(peer.clone());
    }
    if [EVERY, "tfleet_facts", "group_names"].contains(&var) {
        peers.traits.insert(peer.clone());
    }
    peers.vars.entry(var.to_owned()).or_default().insert(peer);
}

fn top_of(project: &Project) -> &Path {
    paths::repository_of(project.dir()).unwrap_or(project.dir())
}

/// Gives a file the name that it has in every clone.
struct PathNames {
    top: PathBuf,
    dir: PathBuf,
    home: PathBuf,
}

impl PathNames {
    fn of(project: &Project) -> Self {
        Self {
            top: in_clone(top_of(project)),
            dir: in_clone(project.dir()),
            home: project.absolute("~"),
        }
    }

    /// `None` for one of tfleet's own.
    fn name_of(&self, path: &Path) -> Option<String> {
        let path = in_clone(path);
        let name = if path.starts_with(&self.top) {
            let shared = self
                .dir
                .iter()
                .zip(&path)
                .take_while(|(one, other)| one == other)
                .count();
            let up = self.dir.iter().skip(shared).map(|_| "..".as_ref());
            up.chain(path.iter().skip(shared)).collect()
        } else {
            path.strip_prefix(&self.home)
                .map_or(path.clone(), |rest| Path::new("~").join(rest))
        };
        let is_ours = name.iter().any(|step| step == PRIVATE_DIR);
        name.to_str().filter(|_| !is_ours).map(str::to_owned)
    }
}
