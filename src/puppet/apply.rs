//! One Puppet run over SSH: gather facts, settle the fleet, and apply each catalog.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::bundle::Bundle;
use super::{Compilers, Facts, Session, Settlement};
use crate::base::error::{Error, ErrorKind, Result, bail, error};
use crate::base::parallel::in_parallel;
use crate::base::process::{Finished, Job, Stream};
use crate::base::wording::count;
use crate::base::{digest, json, shell, yaml};
use crate::events::{Event, Outcome};
use crate::fleet::Host;
use crate::step::Runner;

pub const STEP: &str = "puppet";
/// Unpacks a bundle in the new folder `$1`, runs its script there, and removes it.
const UNPACK_AND_RUN: &str = concat!(
    r#"PATH="$PATH:/opt/puppetlabs/bin"; dir=$1; shift; mkdir -m 700 "$dir" || exit; "#,
    r#"trap 'rm -rf "$dir"' EXIT; trap 'exit 1' HUP INT TERM PIPE; cd "$dir" && tar -xzf - && sh run.sh "$@""#,
);

pub struct Run<'a> {
    pub session: &'a Session<'a>,
    pub runner: &'a Runner<'a>,
    pub noop: bool,
    pub commit: bool,
    /// Hosts that `up` has not finished. Unless they are targets, they publish nothing new.
    pub unfinished: &'a BTreeSet<String>,
}

#[derive(Default)]
struct Gathered {
    facts: BTreeMap<String, Facts>,
    faults: BTreeMap<String, Error>,
}

impl Run<'_> {
    pub fn apply(&self, targets: &[&Host]) -> Result<Vec<Outcome>> {
        let session = self.session;
        let compilers = Compilers::start(session.project, session.loaded.fleet.hosts.len())?;
        let plugins = Bundle::of_plugins(&compilers.modules)?;
        let target_names: BTreeSet<String> = targets.iter().map(|host| host.name.to_string()).collect();
        let mut held: BTreeSet<String> = self.unfinished.difference(&target_names).cloned().collect();

        let gathered = self.gather_all(&target_names, &held, &plugins);
        held.extend(gathered.faults.keys().cloned());
        let mut nodes = session.loaded.fleet.sorted();
        nodes.retain(|host| gathered.facts.contains_key(&*host.name) || self.has_stored_facts(host));
        let settlement = session.settle(&compilers, &nodes, &gathered.facts, &held)?;
        if let Some(fault) = &settlement.unsettled {
            return Err(error!("{}", session.redactor.text(fault); "nothing was applied").kind(ErrorKind::CheckFailed));
        }
        if self.commit {
            session.commit(&settlement, &gathered.facts)?;
        }
        for (name, node) in settlement.nodes.iter().filter(|(name, _)| !target_names.contains(*name)) {
            if let Err(fault) = node {
                log::warn!("{name} keeps its stored exports. {}", session.redactor.text(fault));
            }
        }
        let behind: Vec<&str> = settlement.affected.difference(&target_names).map(String::as_str).collect();
        if !behind.is_empty() {
            log::warn!(
                "exports have changed for collectors that this run leaves out; apply them too: \
                `tfleet puppet apply -L {}`",
                shell::quote(&behind.join(","))?
            );
        }
        Ok(in_parallel(targets, self.runner.parallelism.hosts(), |host| {
            self.runner.outcome(&host.name, STEP, self.apply_host(host, &gathered, &settlement, &plugins))
        }))
    }

    fn has_stored_facts(&self, host: &Host) -> bool {
        self.session.stock.nodes.get(&*host.name).is_some_and(|node| node.facts.is_some())
    }

    /// Another node's exports need its facts too, but those in the store will do.
    fn gather_all(&self, targets: &BTreeSet<String>, held: &BTreeSet<String>, plugins: &Bundle) -> Gathered {
        let mut asked = self.session.loaded.fleet.sorted();
        asked.retain(|host| {
            let is_needed = host.is_reachable() && !held.contains(&*host.name) && !self.has_stored_facts(host);
            targets.contains(&*host.name) || is_needed
        });
        let answers = in_parallel(&asked, self.runner.parallelism.hosts(), |host| {
            if targets.contains(&*host.name) {
                (self.runner.report)(Event::running(host, STEP, "gathering facts"));
            }
            self.gather(host, plugins.clone())
        });
        let mut gathered = Gathered::default();
        for (host, answer) in asked.iter().zip(answers) {
            let name = host.name.to_string();
            match answer {
                Ok(facts) => drop(gathered.facts.insert(name, facts)),
                Err(error) => {
                    if !targets.contains(&name) {
                        let error = self.session.redactor.text(&error.to_string());
                        log::warn!("{name} keeps its stored exports, since its facts could not be gathered: {error}");
                    }
                    gathered.faults.insert(name, error);
                }
            }
        }
        gathered
    }

    fn apply_host(
        &self,
        host: &Host,
        gathered: &Gathered,
        settlement: &Settlement,
        plugins: &Bundle,
    ) -> Result<String> {
        if let Some(fault) = gathered.faults.get(&*host.name) {
            return Err(fault.clone());
        }
        match settlement.nodes.get(&*host.name) {
            Some(Ok(compiled)) => {
                (self.runner.report)(Event::running(host, STEP, "applying"));
                let facts = self.session.facts(host, &gathered.facts);
                self.apply_catalog(host, plugins.clone(), compiled.catalog.get(), &facts)
            }
            Some(Err(fault)) => bail!("{}", fault.trim_start_matches(&format!("{}: ", host.name))),
            None => bail!("it was not compiled"),
        }
    }

    /// The job that unpacks a bundle on the host and runs its script.
    fn bundle_job(&self, host: &Host, bundle: &Bundle, arguments: &[&str]) -> Result<Job> {
        let mut words = Vec::new();
        if host.roster.get("sudo").is_some_and(|sudo| sudo.value == true) {
            words.extend(["sudo", "-n"]);
        }
        words.extend(["sh", "-c", UNPACK_AND_RUN, "sh"]);
        words.extend(arguments);
        Ok(Job::new(self.runner.access().command(host, &shell::join(words)?)?).input(bundle.gzipped()?))
    }

    fn refuse_failure(&self, host: &Host, finished: &Finished) -> Result<()> {
        match finished.code() {
            Some(0) => Ok(()),
            Some(127) => bail!("{}", finished.failure_reason(); "install Puppet's agent on the host"),
            _ => bail!("{}", self.runner.access().complaint(host, finished)),
        }
    }

    fn gather(&self, host: &Host, mut bundle: Bundle) -> Result<Facts> {
        let blocked = self.session.project.settings().puppet.block_facts();
        if !blocked.is_empty() {
            bundle.add("facter.conf", &json!({"facts": {"blocklist": blocked}}).to_string())?;
        }
        bundle.add("run.sh", include_str!("../../adapters/puppet/facts.sh"))?;
        let timeout = self.session.project.settings().puppet.timeout();
        let finished = self.bundle_job(host, &bundle, &[&remote_dir()?])?.timeout(timeout).run()?;
        if finished.status.is_none() {
            bail!("Facter gave no answer within {}", humantime::format_duration(timeout);
                "look for a fact that hangs, or raise `timeout` under [puppet]");
        }
        self.refuse_failure(host, &finished)?;
        // A login script may print before Facter does.
        let printed = String::from_utf8_lossy(&finished.stdout);
        let mut facts: Facts = json::parse(&printed[printed.find("{\n").unwrap_or(0)..])?;
        facts.extend(facts.get("puppetversion").cloned().map(|version| ("clientversion".to_owned(), version)));
        Ok(facts)
    }

    fn apply_catalog(&self, host: &Host, mut bundle: Bundle, catalog: &str, facts: &Facts) -> Result<String> {
        let dir = remote_dir()?;
        bundle.add_catalog(catalog, &dir)?;
        bundle.add("data/facts/tfleet.json", &json!({"name": "tfleet", "values": facts}).to_string())?;
        bundle.add("run.sh", include_str!("../../adapters/puppet/apply.sh"))?;
        let mode = if self.noop { "--noop" } else { "--no-noop" };
        let mut log = self.runner.log(STEP, Some(&host.name));
        let mut first_error = None;
        let job = self.bundle_job(host, &bundle, &[&dir, &digest::fingerprint(&*host.name), mode])?;
        let finished = job.run_showing_stderr(|text| {
            if first_error.is_none() {
                first_error = text.lines().find(|line| line.starts_with("Error: ")).map(str::to_owned);
            }
            log.write(Stream::Err, text);
        })?;
        self.refuse_failure(host, &finished)?;

        // With `--catalog` the exit status says nothing of what happened.
        let printed = String::from_utf8_lossy(&finished.stdout);
        let summary: Value = yaml::parse(&printed[printed.find("---").unwrap_or(0)..])?;
        let tally = |name: &str| summary["resources"][name].as_u64().unwrap_or(0) as usize;
        let cause = first_error.as_deref().unwrap_or("see the log above");
        let failed = tally("failed") + tally("failed_to_restart");
        if failed > 0 {
            bail!("{} failed: {cause}", count(failed, "resource"));
        }
        // An empty catalog and a rejected one both count no resource. Only the first has a time of application.
        if summary["time"]["catalog_application"].is_null() {
            bail!("the catalog was not applied: {cause}");
        }
        if self.noop {
            return Ok(format!("{} would change", count(tally("out_of_sync"), "resource")));
        }
        Ok(format!("{} changed", count(tally("changed"), "resource")))
    }
}

fn remote_dir() -> Result<String> {
    Ok(format!("/tmp/tfleet-{}", digest::random_token()?))
}
