//! `tfleet puppet`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::output;
use super::output::{Format, safe, tell};
use super::progress::Progress;
use super::selection::{Selection, one_host};
use super::ssh::Parallel;
use crate::base::error::{ErrorKind, Result, error};
use crate::base::glob::Glob;
use crate::base::json::unquoted;
use crate::base::process::DeferInterrupts;
use crate::base::redactor::Redactor;
use crate::base::wording::count;
use crate::base::yaml;
use crate::config::{Flags, Overrides, Project};
use crate::events::Event;
use crate::fleet::{Export, Host};
use crate::load::Needs;
use crate::puppet::view::Notation;
use crate::puppet::{Access, Compilers, Session, Settlement, enc, view};
use crate::step::Runner;
use crate::{puppet, toolset, up};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Puppet options")]
struct Options {
    /// Work on these nodes, whether or not a source declares them
    #[arg(long, global = true, value_delimiter = ',', value_name = "A,B")]
    nodes: Vec<String>,
    /// Use this Hiera configuration instead of the project's hiera.yaml
    #[arg(long, global = true, value_name = "FILE")]
    hiera: Option<String>,
    /// Use this YAML file, in language-puppet's format, as the store
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "pdburl")]
    pdbfile: Option<String>,
    /// Use this PuppetDB as the store
    #[arg(long, global = true, value_name = "URL")]
    pdburl: Option<String>,
    /// PuppetDB's CA certificate
    #[arg(long, global = true, value_name = "FILE")]
    cacert: Option<String>,
    /// Our client certificate for PuppetDB
    #[arg(long, global = true, value_name = "FILE")]
    cert: Option<String>,
    /// That certificate's key
    #[arg(long, global = true, value_name = "FILE")]
    key: Option<String>,
    /// Show sensitive values
    #[arg(long, global = true)]
    show_sensitive: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Compile every node until no collection changes, and report
    Check {
        /// Save the exports to the store, if there is no fault
        #[arg(long)]
        commit: bool,
        #[arg(long, default_value = "text")]
        format: Format,
        #[command(flatten)]
        selection: Selection,
    },
    /// Print a node's catalog
    Catalog {
        #[arg(add = one_host())]
        node: String,
        #[command(flatten)]
        filter: Filter,
    },
    /// List the exports in the store
    Exports(Filter),
    /// Draw which nodes collect from which
    Graph {
        #[arg(long, default_value = "mermaid")]
        format: Notation,
    },
    /// Gather facts, settle the fleet, and apply each catalog over SSH
    Apply {
        /// Only report what would change, and leave the store as it is
        #[arg(long, conflicts_with = "commit")]
        noop: bool,
        /// Submit to PuppetDB too. A file store is always saved
        #[arg(long)]
        commit: bool,
        /// `json` prints one event a line
        #[arg(long, default_value = "text")]
        format: Format,
        #[command(flatten)]
        parallel: Parallel,
        #[command(flatten)]
        selection: Selection,
    },
    /// Classify a node for a Puppet server
    Enc {
        #[arg(add = one_host())]
        node: String,
    },
}

#[derive(clap::Args)]
struct Filter {
    /// Only the types that this glob matches, in any case
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// Only this title, or those that it matches as a glob
    #[arg(long)]
    title: Option<String>,
    #[arg(long, default_value = "text")]
    format: Format,
}

impl Filter {
    fn keeps(&self, kind: &str, title: &str) -> bool {
        self.kind.as_ref().is_none_or(|wanted| Glob::new(&wanted.to_lowercase()).matches(&kind.to_lowercase()))
            && self.title.as_ref().is_none_or(|wanted| wanted == title || Glob::new(wanted).matches(title))
    }
}

impl Args {
    pub fn run(self, mut flags: Flags) -> Result<()> {
        // Only --offline, which asks for it in so many words, lets a command that changes things use the copy.
        flags.fresh |= matches!(self.command, Command::Check { commit: true, .. } | Command::Apply { noop: false, .. });
        let options = &self.options;
        flags.overrides = options.overrides();
        let project = Project::open(flags)?;
        let open = |access| {
            Session::open(&project, &options.nodes, access)
                .inspect(|session| toolset::after_read(&project, &session.loaded))
        };
        match &self.command {
            Command::Check { commit, format, selection } => {
                let access = if *commit { Access::Write } else { Access::Read };
                options.check(&open(access)?, selection, *format, access)
            }
            Command::Catalog { node, filter } => options.catalog(&open(Access::Read)?, node, filter),
            Command::Exports(filter) => options.exports(&open(Access::Read)?, filter),
            Command::Graph { format } => {
                let session = open(Access::Read)?;
                let settlement = settle(&session, &BTreeSet::new())?;
                output::print(view::graph(&settlement, *format))?;
                report_faults(&session, &settlement, &session.loaded.fleet.sorted())
            }
            Command::Apply { noop, commit, format, parallel, selection } => {
                let session = open(Access::Write)?;
                let progress = Progress::new(*format);
                let report = |event: Event| progress.report(event);
                let runner = Runner::new(&project, &session.loaded, parallel.resolve(&project), &report);
                runner.access().update_known_hosts()?;
                let run = puppet::apply::Run {
                    session: &session,
                    runner: &runner,
                    noop: *noop,
                    commit: *commit || !noop && session.store.is_file(),
                    unfinished: &up::unfinished_hosts(&project)?,
                };
                let _deferred = DeferInterrupts::start()?;
                progress.conclude(&run.apply(&options.targets(&session, selection)?)?)
            }
            Command::Enc { node } => {
                let fleet = toolset::load_fleet(&project, Needs { named: &options.nodes, ..Needs::default() })?.fleet;
                output::print(format_args!("---\n{}", yaml::write(&enc::classify(&fleet, fleet.host(node)?)?)))
            }
        }
    }
}

/// Every node is compiled whatever is asked about, since any of them may export.
fn settle(session: &Session, held: &BTreeSet<String>) -> Result<Settlement> {
    let hosts = session.loaded.fleet.sorted();
    // Ctrl-C must not end tfleet before the workers and their files are gone.
    let _deferred = DeferInterrupts::start()?;
    session.settle(&Compilers::start(session.project, hosts.len())?, &hosts, &BTreeMap::new(), held)
}

/// The faults of `hosts` fail the command. Those of other nodes are warnings.
fn report_faults(session: &Session, settlement: &Settlement, hosts: &[&Host]) -> Result<()> {
    let redactor = &session.redactor;
    let mut faults = Vec::from_iter(&settlement.unsettled);
    for (name, fault) in settlement.nodes.iter().filter_map(|(name, node)| Some((name, node.as_ref().err()?))) {
        match hosts.iter().any(|host| *host.name == **name) {
            true => faults.push(fault),
            false => log::warn!("{}", redactor.text(fault)),
        }
    }
    faults.iter().for_each(|fault| {
        tell(format_args!("{} {}", console::style("fault:").red().for_stderr(), safe(&redactor.text(fault))))
    });
    if faults.is_empty() {
        Ok(())
    } else {
        Err(error!("the check found {}", count(faults.len(), "fault")).kind(ErrorKind::CheckFailed))
    }
}

impl Options {
    fn overrides(&self) -> Overrides {
        Overrides {
            hiera: self.hiera.clone(),
            pdbfile: self.pdbfile.clone(),
            pdburl: self.pdburl.clone(),
            cacert: self.cacert.clone(),
            cert: self.cert.clone(),
            key: self.key.clone(),
            ..Overrides::default()
        }
    }

    fn targets<'a>(&self, session: &'a Session, selection: &Selection) -> Result<Vec<&'a Host>> {
        let mut hosts = session.loaded.select_to_change(selection.target()?)?;
        hosts.retain(|host| self.nodes.is_empty() || self.nodes.iter().any(|node| **node == *host.name));
        Ok(hosts)
    }

    fn redactor<'a>(&self, session: &'a Session) -> Option<&'a Redactor> {
        (!self.show_sensitive).then_some(&session.redactor)
    }

    fn check(&self, session: &Session, selection: &Selection, format: Format, access: Access) -> Result<()> {
        let hosts = self.targets(session, selection)?;
        let held = if access == Access::Write { up::unfinished_hosts(session.project)? } else { BTreeSet::new() };
        for name in held.iter().filter(|name| session.loaded.fleet.hosts.contains_key(name.as_str())) {
            log::warn!("{name} is left out and keeps its stored exports, since `tfleet up` has not finished it");
        }
        let settlement = settle(session, &held)?;
        let nodes =
            || hosts.iter().filter_map(|host| Some((&*host.name, settlement.nodes.get(&*host.name)?.as_ref().ok()?)));
        if format == Format::Json {
            let redactor = self.redactor(session);
            let nodes: BTreeMap<_, _> =
                nodes().map(|(name, compiled)| (name, view::report(compiled, redactor))).collect();
            output::json(&json!({"nodes": nodes}))?;
        } else {
            output::table(
                ["NODE", "EXPORTS", "COLLECTS", "FROM"],
                nodes().map(|(name, compiled)| {
                    let sources: BTreeSet<&str> =
                        compiled.collected.iter().map(|collected| view::source(&collected.1)).collect();
                    let sources = if sources.len() > 5 {
                        count(sources.len(), "node")
                    } else {
                        Vec::from_iter(sources).join(", ")
                    };
                    [
                        name.to_owned(),
                        compiled.exported.len().to_string(),
                        compiled.collected.len().to_string(),
                        sources,
                    ]
                }),
            )?;
        }
        // A node that failed may be the very collector.
        if settlement.nodes.values().all(Result::is_ok) {
            for export in settlement.uncollected(session.loaded.fleet.exports.iter()) {
                log::warn!(
                    "nobody collects {}, exported by {}",
                    session.redactor.text(&export.shown_reference()),
                    export.provenance()
                );
            }
        }
        report_faults(session, &settlement, &hosts)?;
        let (rounds, compilations) = (count(settlement.rounds, "round"), count(settlement.compilations, "compilation"));
        tell(format_args!("{} settled in {rounds} and {compilations}", count(settlement.nodes.len(), "node")));
        if access == Access::Write { session.commit(&settlement, &BTreeMap::new()) } else { Ok(()) }
    }

    fn catalog(&self, session: &Session, node: &str, filter: &Filter) -> Result<()> {
        let (host, settlement) = (session.loaded.fleet.host(node)?, settle(session, &BTreeSet::new())?);
        report_faults(session, &settlement, &[host])?;
        let compiled = settlement.nodes[node].as_ref().map_err(|fault| error!("{fault}"))?;
        let catalog = view::catalog(compiled, |kind, title| filter.keeps(kind, title), self.redactor(session))?;
        match filter.format {
            Format::Json => output::json(&catalog),
            Format::Text => output::lines(view::readable(&catalog).iter().map(|line| safe(line))),
        }
    }

    fn exports(&self, session: &Session, filter: &Filter) -> Result<()> {
        let (all, redactor) = (session.stock.exports().chain(&session.loaded.fleet.exports), self.redactor(session));
        let exports: Vec<&Export> = all.filter(|export| filter.keeps(&export.kind, &export.title)).collect();
        if exports.is_empty() {
            log::info!("the store has no such exports; `tfleet puppet apply` and `check --commit` fill it");
        }
        let shown = exports.into_iter().cloned().map(|mut export| {
            session.loaded.fleet.mark_secrets(&mut export, &session.redactor);
            view::export(&export, redactor)
        });
        let row = |export: Value| {
            let line = export["line"].as_u64().map(|line| format!(":{line}")).unwrap_or_default();
            let text = |key: &str| export[key].as_str().unwrap_or_default().to_owned();
            [text("type"), text("title"), text("from"), text("file") + &line, unquoted(&export["parameters"])]
        };
        match filter.format {
            Format::Json => output::json(&shown.collect::<Value>()),
            Format::Text => output::table(["TYPE", "TITLE", "FROM", "SOURCE", "PARAMETERS"], shown.map(row)),
        }
    }
}
