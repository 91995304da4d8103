//! `tfleet puppet`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::output::{self, Format, cell, safe, tell};
use super::progress::Progress;
use super::selection::{Selection, one_host};
use super::ssh::Parallel;
use crate::config::Project;
use crate::error::{Kind, Result, error};
use crate::fleet::{Export, Host, Redactor};
use crate::load::{self, Needs};
use crate::puppet::store::Store;
use crate::puppet::view::{self, Notation};
use crate::puppet::{self, Compilers, Session, Settlement, enc};
use crate::render::yaml;
use crate::ssh::Access;
use crate::target::glob::Glob;
use crate::text::count;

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
    pub fn run(self, mut project: Project) -> Result<()> {
        let options = &self.options;
        options.override_settings(&mut project)?;
        let open = |writing| Session::open(&project, &options.nodes, writing);
        match &self.command {
            Command::Check { commit, format, selection } => options.check(&open(*commit)?, selection, *format, *commit),
            Command::Catalog { node, filter } => options.catalog(&open(false)?, node, filter),
            Command::Exports(filter) => options.exports(&open(false)?, filter),
            Command::Graph { format } => {
                let session = open(false)?;
                let settlement = settle(&session)?;
                output::print(view::graph(&settlement, *format))?;
                report_faults(&session, &settlement, &session.loaded.fleet.sorted())
            }
            Command::Apply { noop, commit, format, parallel, selection } => {
                let (session, progress) = (open(true)?, Progress::new(*format));
                Access::new(&project, &session.loaded.fleet).update_known_hosts()?;
                let commit = *commit || !noop && !matches!(session.store, Store::PuppetDb(_));
                let (parallel, report) =
                    (parallel.resolve(&project), &|event: crate::events::Event| progress.report(event));
                progress.conclude(
                    &puppet::apply::Run { session: &session, noop: *noop, commit, parallel, report }
                        .apply(&options.targets(&session, selection)?)?,
                )
            }
            Command::Enc { node } => {
                let fleet = load::fleet(&project, Needs { named: &options.nodes, ..Needs::default() })?.fleet;
                output::print(format_args!("---\n{}", yaml::write(&enc::classify(&fleet, fleet.host(node)?)?)))
            }
        }
    }
}

/// Every node is compiled whatever is asked about, since any of them may export.
fn settle(session: &Session) -> Result<Settlement> {
    let hosts = session.loaded.fleet.sorted();
    session.settle(&Compilers::start(session.project, hosts.len())?, &hosts, &BTreeMap::new())
}

/// The faults of `hosts` fail the command. Those of other nodes are warnings.
fn report_faults(session: &Session, settlement: &Settlement, hosts: &[&Host]) -> Result<()> {
    let redactor = session.loaded.fleet.redactor();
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
        Err(error!("the check found {}", count(faults.len(), "fault")).kind(Kind::Negative))
    }
}

impl Options {
    /// A flag's path is from the current folder, and a setting's from the project's.
    fn override_settings(&self, project: &mut Project) -> Result<()> {
        let settings = &mut project.settings.puppet;
        if self.pdbfile.is_some() || self.pdburl.is_some() {
            (settings.store, settings.pdbfile, settings.pdburl) = (None, None, self.pdburl.clone());
        }
        for (flag, setting) in [
            (&self.hiera, &mut settings.hiera),
            (&self.pdbfile, &mut settings.pdbfile),
            (&self.cacert, &mut settings.cacert),
            (&self.cert, &mut settings.cert),
            (&self.key, &mut settings.key),
        ] {
            if let Some(path) = flag {
                *setting = Some(std::path::absolute(path)?.display().to_string());
            }
        }
        Ok(())
    }

    fn targets<'a>(&self, session: &'a Session, selection: &Selection) -> Result<Vec<&'a Host>> {
        let mut hosts = session.loaded.select(selection.target()?)?;
        hosts.retain(|host| self.nodes.is_empty() || self.nodes.iter().any(|node| **node == *host.name));
        Ok(hosts)
    }

    fn redactor(&self, session: &Session) -> Option<Redactor> {
        (!self.show_sensitive).then(|| session.loaded.fleet.redactor())
    }

    fn check(&self, session: &Session, selection: &Selection, format: Format, commit: bool) -> Result<()> {
        let (hosts, settlement) = (self.targets(session, selection)?, settle(session)?);
        let nodes =
            || hosts.iter().filter_map(|host| Some((&*host.name, settlement.nodes.get(&*host.name)?.as_ref().ok()?)));
        if format == Format::Json {
            let redactor = self.redactor(session);
            let nodes: BTreeMap<_, _> =
                nodes().map(|(name, compiled)| (name, view::report(compiled, redactor.as_ref()))).collect();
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
                log::warn!("nobody collects {}, exported by {}", export.reference(), export.provenance());
            }
        }
        report_faults(session, &settlement, &hosts)?;
        let (rounds, compilations) = (count(settlement.rounds, "round"), count(settlement.compilations, "compilation"));
        tell(format_args!("{} settled in {rounds} and {compilations}", count(settlement.nodes.len(), "node")));
        if commit { session.commit(&settlement, &BTreeMap::new()) } else { Ok(()) }
    }

    fn catalog(&self, session: &Session, node: &str, filter: &Filter) -> Result<()> {
        let (host, settlement) = (session.loaded.fleet.host(node)?, settle(session)?);
        report_faults(session, &settlement, &[host])?;
        let compiled = settlement.nodes[node].as_ref().map_err(|fault| error!("{fault}"))?;
        let catalog =
            view::catalog(compiled, |kind, title| filter.keeps(kind, title), self.redactor(session).as_ref())?;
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
        let shown = exports.iter().map(|export| view::export(export, redactor.as_ref()));
        let row = |export: Value| {
            let line = export["line"].as_u64().map(|line| format!(":{line}")).unwrap_or_default();
            let text = |key: &str| export[key].as_str().unwrap_or_default().to_owned();
            [text("type"), text("title"), text("from"), text("file") + &line, cell(&export["parameters"])]
        };
        match filter.format {
            Format::Json => output::json(&shown.collect::<Value>()),
            Format::Text => output::table(["TYPE", "TITLE", "FROM", "SOURCE", "PARAMETERS"], shown.map(row)),
        }
    }
}
