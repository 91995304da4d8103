//! One Puppet run over SSH: gather facts, settle the fleet, and apply each catalog.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::bundle::Bundle;
use super::{Compilers, Facts, Session};
use crate::error::{Kind, Result, bail, error};
use crate::events::{Event, Outcome, Report};
use crate::fleet::{Host, Redactor};
use crate::parallel::in_parallel;
use crate::process::{Finished, Job};
use crate::ssh::{self, Access};
use crate::text::{self, count};

pub const STEP: &str = "puppet";
/// Terraform knows these already. Off their cloud they are slow, and on it they hold the user data's secrets.
const BLOCKED_FACTS: [&str; 4] = ["EC2", "GCE", "az_metadata", "cloud"];
/// Unpacks a bundle in the new folder `$1`, runs its script there, and removes it.
const UNPACK_AND_RUN: &str = concat!(
    r#"PATH="$PATH:/opt/puppetlabs/bin"; dir=$1; shift; mkdir -m 700 "$dir" || exit; "#,
    r#"trap 'rm -rf "$dir"' EXIT; trap 'exit 1' HUP INT TERM PIPE; cd "$dir" && tar -xzf - && sh run.sh "$@""#,
);

pub struct Run<'a> {
    pub session: &'a Session<'a>,
    pub noop: bool,
    pub commit: bool,
    pub parallel: usize,
    pub report: Report<'a>,
}

impl Run<'_> {
    pub fn apply(&self, targets: &[&Host]) -> Result<Vec<Outcome>> {
        let (session, report) = (self.session, self.report);
        let fleet = &session.loaded.fleet;
        let compilers = Compilers::start(session.project, fleet.hosts.len())?;
        let plugins = Bundle::of_plugins(&compilers.modules)?;

        // Another node's exports need its facts too, but those in the store will do.
        let is_target = |host: &Host| targets.iter().any(|target| target.name == host.name);
        let has_stored_facts =
            |host: &Host| session.stock.nodes.get(&*host.name).is_some_and(|node| node.facts.is_some());
        let mut asked = fleet.sorted();
        asked.retain(|host| is_target(host) || host.is_reachable() && !has_stored_facts(host));
        let (mut gathered, mut faults) = (BTreeMap::new(), BTreeMap::new());
        let gather = |host: &&Host| {
            report(Event::running(host, STEP, "gathering facts"));
            self.gather(host, plugins.clone())
        };
        for (host, facts) in asked.iter().zip(in_parallel(&asked, self.parallel, gather)) {
            match facts {
                Ok(facts) => drop(gathered.insert(host.name.to_string(), facts)),
                Err(error) if is_target(host) => drop(faults.insert(&*host.name, error.to_string())),
                Err(error) => {
                    log::warn!("{} keeps its stored exports, since its facts could not be gathered: {error}", host.name)
                }
            }
        }

        let mut nodes = fleet.sorted();
        nodes.retain(|host| gathered.contains_key(&*host.name) || has_stored_facts(host));
        let settlement = session.settle(&compilers, &nodes, &gathered)?;
        if let Some(fault) = &settlement.unsettled {
            return Err(error!("{fault}"; "nothing was applied").kind(Kind::Negative));
        }
        if self.commit {
            session.commit(&settlement, &gathered)?;
        }
        let redactor = fleet.redactor();
        for (name, fault) in settlement.nodes.iter().filter_map(|(name, node)| Some((name, node.as_ref().err()?))) {
            match fleet.hosts.get(name.as_str()).is_some_and(is_target) {
                true => drop(
                    faults.entry(name).or_insert_with(|| fault.trim_start_matches(&format!("{name}: ")).to_owned()),
                ),
                false => log::warn!("{}", redactor.text(fault)),
            }
        }
        Ok(in_parallel(targets, self.parallel, |host| {
            let result = match (faults.get(&*host.name), settlement.nodes.get(&*host.name)) {
                (None, Some(Ok(compiled))) => {
                    report(Event::running(host, STEP, "applying"));
                    let facts = session.facts(host, &gathered);
                    self.apply_catalog(host, plugins.clone(), compiled.catalog.get(), &facts, &redactor)
                }
                (fault, _) => Err(error!("{}", fault.map_or("it was not compiled", String::as_str))),
            };
            Outcome::reported(
                host,
                STEP,
                result.map_err(|error| error!("{}", redactor.text(&error.to_string()))),
                report,
            )
        }))
    }

    fn run_bundle(&self, host: &Host, bundle: &Bundle, arguments: &[&str], on_line: impl Fn(&str)) -> Result<Finished> {
        let sudo = host.roster.get("sudo").is_some_and(|sudo| sudo.value == true);
        let words = ["sudo", "-n"]
            .into_iter()
            .filter(|_| sudo)
            .chain(["sh", "-c", UNPACK_AND_RUN, "sh"])
            .chain(arguments.iter().copied());
        let command =
            Access::new(self.session.project, &self.session.loaded.fleet).command(host, &text::shell_line(words)?)?;
        let finished = Job::new(command).input(bundle.gzipped()?).watch(|stream, line| {
            if stream == crate::process::Stream::Err {
                on_line(String::from_utf8_lossy(line).trim_end());
            }
        })?;
        match finished.code() {
            Some(0) => Ok(finished),
            Some(127) => bail!("{}", finished.complaint(); "install Puppet's agent on the host"),
            _ => bail!("{}", ssh::complaint(host, &finished)),
        }
    }

    fn gather(&self, host: &Host, mut bundle: Bundle) -> Result<Facts> {
        let blocked = self
            .session
            .project
            .settings
            .puppet
            .block_facts
            .as_ref()
            .map_or_else(|| json!(BLOCKED_FACTS), |names| json!(names));
        if blocked != json!([]) {
            bundle.add("facter.conf", &json!({"facts": {"blocklist": blocked}}).to_string())?;
        }
        bundle.add("run.sh", include_str!("../../adapters/puppet/facts.sh"))?;
        let finished = self.run_bundle(host, &bundle, &[&remote_dir()?], |_| {})?;
        // A login script may print before Facter does.
        let printed = String::from_utf8_lossy(&finished.stdout);
        let mut facts: Facts = text::from_json(&printed[printed.find("{\n").unwrap_or(0)..])?;
        facts.extend(facts.get("puppetversion").cloned().map(|version| ("clientversion".to_owned(), version)));
        Ok(facts)
    }

    fn apply_catalog(
        &self,
        host: &Host,
        mut bundle: Bundle,
        catalog: &str,
        facts: &Facts,
        redactor: &Redactor,
    ) -> Result<String> {
        let dir = remote_dir()?;
        bundle.add_catalog(catalog, &dir)?;
        bundle.add("data/facts/tfleet.json", &json!({"name": "tfleet", "values": facts}).to_string())?;
        bundle.add("run.sh", include_str!("../../adapters/puppet/apply.sh"))?;
        let show = |line: &str| {
            (self.report)(Event::Output { host: Some(&host.name), step: STEP, line: &redactor.text(line) })
        };
        let finished = self.run_bundle(host, &bundle, &[&dir, if self.noop { "--noop" } else { "--no-noop" }], show)?;

        // With `--catalog` the exit status says nothing of what happened.
        let printed = String::from_utf8_lossy(&finished.stdout);
        let summary: Value = text::from_yaml(&printed[printed.find("---").unwrap_or(0)..])?;
        let tally = |name: &str| summary["resources"][name].as_u64().unwrap_or(0) as usize;
        let first_error = finished.stderr.lines().find(|line| line.starts_with("Error: "));
        match (tally("failed") + tally("failed_to_restart"), tally("total")) {
            (0, 0) if let Some(error) = first_error => bail!("the catalog was not applied: {error}"),
            (0, _) if self.noop => Ok(format!("{} would change", count(tally("out_of_sync"), "resource"))),
            (0, _) => Ok(format!("{} changed", count(tally("changed"), "resource"))),
            (failed, _) => {
                bail!("{} failed: {}", count(failed, "resource"), first_error.unwrap_or("see the log above"))
            }
        }
    }
}

fn remote_dir() -> Result<String> {
    Ok(format!("/tmp/tfleet-{}", text::random_token()?))
}
