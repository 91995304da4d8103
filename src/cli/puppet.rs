//! `tfleet puppet`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use console::style;
use serde_json::{Value, json};
use tfleet_base::error::{Error, Result};
use tfleet_base::json::unquoted;
use tfleet_base::wording::count;
use tfleet_base::yaml;
use tfleet_config::{Flags, Overrides, Project};
use tfleet_inventory::load::Needs;
use tfleet_model::fleet;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::Results;
use tfleet_process::DeferInterrupts;
use tfleet_tools::puppet::check::Check;
use tfleet_tools::puppet::graph::Graph;
use tfleet_tools::puppet::view::ExportFilter;
use tfleet_tools::puppet::{Compiled, Intent, Session, enc, view};
use tfleet_tools::ssh::SharedConnections;
use tfleet_tools::tool::{Others, StepContext, StepRequest, events};
use tfleet_tools::{puppet, toolset};

use super::configure::PolicyFlags;
use super::output;
use super::output::{Format, safe, tell};
use super::progress::View;
use super::selection::{TargetArgs, one_host};
use super::ssh::ParallelFlag;
use super::team::{self, DeployFlags, LockFlag};
use crate::commands::{self, InTurn};
use crate::receipt::unfinished_hosts;
use crate::team::TeamRun;
use crate::world::{CommandInTurn, HostOptions};

#[derive(clap::Args)]
pub struct PuppetArgs {
    #[command(subcommand)]
    command: PuppetCommand,
    #[command(flatten)]
    options: PuppetFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Puppet options")]
struct PuppetFlags {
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
}

#[derive(clap::Subcommand)]
enum PuppetCommand {
    /// Compile every node until no collection changes, and report
    Check {
        /// Save the exports to the store, if there is no error
        #[arg(long)]
        commit: bool,
        #[command(flatten)]
        deploy: DeployFlags,
        #[arg(long, default_value = "text")]
        format: Format,
        #[command(flatten)]
        selection: TargetArgs,
    },
    /// Print a node's catalog
    Catalog {
        #[arg(add = one_host())]
        node: String,
        #[command(flatten)]
        filter: FilterFlags,
    },
    /// List the exports in the store
    Exports(FilterFlags),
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
        /// Show the contents of changed files, on the screen only
        #[arg(long)]
        diff: bool,
        /// Submit to PuppetDB too. A file store is always saved
        #[arg(long)]
        commit: bool,
        #[command(flatten)]
        deploy: DeployFlags,
        /// `json` prints one event a line
        #[arg(long, default_value = "text")]
        format: Format,
        #[command(flatten)]
        parallel: ParallelFlag,
        #[command(flatten)]
        selection: TargetArgs,
    },
    /// Gather facts over SSH and store them, so that `check` compiles as `apply` would
    Facts {
        #[command(flatten)]
        lock: LockFlag,
        #[command(flatten)]
        parallel: ParallelFlag,
        #[command(flatten)]
        selection: TargetArgs,
    },
    /// Publish the vars and the code to the server, and sign and clean its certificates
    Sync {
        /// Do not ask before deleting certificates
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        deploy: DeployFlags,
    },
    /// Print a node's classification, as an external node classifier does
    Enc {
        #[arg(add = one_host())]
        node: String,
    },
}

#[derive(clap::Args)]
struct FilterFlags {
    /// Only the types that this glob matches, in any case
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// Only this title, or those that it matches as a glob
    #[arg(long)]
    title: Option<String>,
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Notation {
    Mermaid,
    Dot,
}

impl FilterFlags {
    fn filter(&self) -> ExportFilter<'_> {
        ExportFilter {
            kind: self.kind.as_deref(),
            title: self.title.as_deref(),
        }
    }
}

impl PuppetCommand {
    fn intent(&self) -> Intent {
        match self {
            Self::Check { commit: true, .. } | Self::Facts { .. } | Self::Sync { .. } => Intent::Commit,
            Self::Apply { noop: true, .. } => Intent::DryRun,
            Self::Apply { commit: true, .. } => Intent::ApplyAndSubmit,
            Self::Apply { .. } => Intent::Apply,
            _ => Intent::Inspect,
        }
    }
}

impl PuppetArgs {
    pub fn run(self, flags: Flags) -> Result<()> {
        let flags = Flags {
            overrides: self.options.overrides(),
            ..flags
        };
        let project = if self.command.intent().needs_fresh_state() {
            Project::open_fresh_unless_offline(flags)?
        } else {
            Project::open(flags)?
        };
        match &self.command {
            PuppetCommand::Check {
                format,
                selection,
                deploy,
                ..
            } => deploy.run(&project, |run| {
                let session = self.open_in(run, &project)?;
                run.begin()?;
                self.check(&session, selection, *format)
            }),
            PuppetCommand::Catalog { node, filter } => self.catalog(&self.open(&project)?, node, filter),
            PuppetCommand::Exports(filter) => self.exports(&self.open(&project)?, filter),
            PuppetCommand::Graph { format } => graph(&self.open(&project)?, *format),
            PuppetCommand::Apply {
                format,
                parallel,
                selection,
                diff,
                deploy,
                ..
            } => deploy.run(&project, |run| {
                self.apply(self.open_in(run, &project)?, run, selection, parallel, *format, *diff)
            }),
            PuppetCommand::Facts {
                lock,
                parallel,
                selection,
            } => DeployFlags::from(*lock).run(&project, |run| {
                run.locks.take_lease()?;
                self.facts(self.open(&project)?, run, selection, parallel)
            }),
            PuppetCommand::Sync { yes, deploy } => deploy.run(&project, |run| {
                run.locks.take_lease()?;
                run.refuse_older_code()?;
                puppet::sync_command(&super::salt::context_for_sync(&project, run, *yes)?)
            }),
            PuppetCommand::Enc { node } => self.classify(&project, node),
        }
    }

    fn open<'a>(&self, project: &'a Project) -> Result<Session<'a>> {
        let session = Session::open(project, &self.options.nodes, self.command.intent())?;
        toolset::after_read(project, &session.loaded);
        Ok(session)
    }

    /// The same for a command that may change hosts or the store. Only one that does takes a lock, and is recorded.
    fn open_in<'a>(&self, run: &TeamRun, project: &'a Project) -> Result<Session<'a>> {
        match self.command.intent() {
            Intent::Inspect | Intent::DryRun => return self.open(project),
            Intent::Apply | Intent::ApplyAndSubmit if project.settings().says_how_to_roll() => run.lock()?,
            _ => run.locks.take_lease()?,
        }
        run.refuse_older_code()?;
        self.open(project)
    }

    fn targets<'a>(&self, session: &'a Session, selection: &TargetArgs) -> Result<Vec<&'a Host>> {
        let mut hosts = session.loaded.select_to_change(selection.target()?)?;
        if !self.options.nodes.is_empty() {
            hosts.retain(|host| self.options.nodes.iter().any(|node| **node == *host.name));
        }
        Ok(hosts)
    }

    fn check(&self, session: &Session, selection: &TargetArgs, format: Format) -> Result<()> {
        let hosts = self.targets(session, selection)?;
        let unfinished = match session.intent {
            Intent::Commit => unfinished_hosts(session.project, &session.loaded)?,
            _ => BTreeSet::new(),
        };
        let check = Check::run(session, &unfinished)?;
        let settlement = &check.settlement;
        let names: HashSet<&str> = fleet::names(&hosts).into_iter().collect();
        let nodes = settlement.compiled().filter(|(name, _)| names.contains(name));
        match format {
            Format::Json => {
                let reports = nodes.map(|(name, compiled)| (name, view::report(compiled, session.redactor())));
                output::json(&json!({"nodes": BTreeMap::from_iter(reports)}))?;
            }
            Format::Text => {
                let rows = nodes.map(|(name, compiled)| node_row(name, compiled));
                output::table(["NODE", "EXPORTS", "COLLECTS", "FROM"], rows)?;
            }
        }
        check.warn_of_uncollected();
        check.judge(&hosts, show_error)?;
        tell(format_args!(
            "{} settled in {} and {}",
            count(settlement.nodes.len(), "node"),
            count(settlement.rounds, "round"),
            count(settlement.compilations, "compilation")
        ));
        check.commit_if_intended()
    }

    fn catalog(&self, session: &Session, node: &str, flags: &FilterFlags) -> Result<()> {
        let host = session.loaded.fleet.host(node)?;
        let check = Check::run(session, &BTreeSet::new())?;
        check.judge(&[host], show_error)?;
        let compiled = check.settlement.nodes[node].as_ref().map_err(Error::new)?;
        let catalog = view::catalog(compiled, &flags.filter(), session.redactor())?;
        match flags.format {
            Format::Json => output::json(&catalog),
            Format::Text => output::lines(view::readable(&catalog).iter().map(|line| safe(line))),
        }
    }

    fn exports(&self, session: &Session, flags: &FilterFlags) -> Result<()> {
        puppet::check::learn_hiera_secrets(session)?;
        let mut shown = Vec::new();
        for export in session.exports() {
            if flags.filter().keeps(&export.kind, &export.title) {
                shown.push(view::export(&export, session.redactor()));
            }
        }
        if shown.is_empty() {
            log::info!("the store has no such exports; `tfleet puppet apply` and `check --commit` fill it");
        }
        match flags.format {
            Format::Json => output::json(&shown),
            Format::Text => output::table(
                ["TYPE", "TITLE", "FROM", "SOURCE", "PARAMETERS"],
                shown.iter().map(export_row),
            ),
        }
    }

    fn apply(
        &self,
        mut session: Session,
        run: &TeamRun,
        selection: &TargetArgs,
        parallel: &ParallelFlag,
        format: Format,
        shows_diffs: bool,
    ) -> Result<()> {
        let project = session.project;
        toolset::prepare_to_connect(project, &mut session.loaded, selection.target()?)?;
        let session = &session;
        let is_dry_run = session.intent == Intent::DryRun;
        let command = if is_dry_run {
            "puppet apply --noop"
        } else {
            "puppet apply"
        };
        let view = View {
            format,
            shows_output: true,
        };
        team::logged(project, run, command, view, |report| {
            let hosts = self.targets(session, selection)?;
            run.begin_deployment()?;
            if hosts.len() < session.loaded.fleet.hosts.len() {
                run.note_as_partial();
            }
            let shared = SharedConnections::to_jump_hosts(&project.settings().ssh, hosts.len());
            let context = StepContext {
                shows_diffs,
                shared: shared.as_ref(),
                ..StepContext::new(project, &session.loaded, parallel.resolve(project.settings()), report)
            };
            let request = StepRequest {
                others: &Others {
                    unfinished: unfinished_hosts(project, &session.loaded)?,
                    ..Others::default()
                },
                is_dry_run,
                ..StepRequest::new(puppet::NAME, &hosts)
            };
            let _deferred = DeferInterrupts::start()?;
            let apply = |context: &StepContext, hosts: &[&Host]| {
                puppet::apply(session, context, &StepRequest { hosts, ..request }, "puppet apply")
            };
            if is_dry_run || !project.settings().says_how_to_roll() {
                let results = Results::from_iter(apply(&context, &hosts)?);
                if !is_dry_run && !tfleet_process::interrupted() {
                    context.connector().share_keys(&session.loaded.team)?;
                }
                return events::conclude(results, report);
            }
            let options = HostOptions {
                parallelism: context.parallelism,
                shows_diffs,
                ..HostOptions::new(project, report)
            };
            let in_turn = InTurn {
                options,
                run,
                loaded: &Arc::new(toolset::load_fleet_to_connect(project, None)?),
                policy: PolicyFlags::default().resolve(&options),
                command: CommandInTurn {
                    on_batch: &apply,
                    restarts: false,
                },
                narrow: Some(&|_| Ok(hosts.iter().map(|host| host.name.clone()).collect())),
                has_collectors: true,
            };
            commands::conclude_turns(in_turn.run()?, report)
        })
    }

    fn facts(
        &self,
        mut session: Session,
        run: &TeamRun,
        selection: &TargetArgs,
        parallel: &ParallelFlag,
    ) -> Result<()> {
        let project = session.project;
        toolset::prepare_to_connect(project, &mut session.loaded, selection.target()?)?;
        team::logged(project, run, "puppet facts", Format::Text, |report| {
            let mut hosts = self.targets(&session, selection)?;
            hosts.retain(|host| session.loaded.fleet.uses_ssh(host));
            run.begin()?;
            let shared = SharedConnections::to_jump_hosts(&project.settings().ssh, hosts.len());
            let context = StepContext::new(project, &session.loaded, parallel.resolve(project.settings()), report);
            let _deferred = DeferInterrupts::start()?;
            let request = StepRequest::new("facts", &hosts);
            let outcomes = puppet::store_facts(&session, &context.sharing(shared.as_ref()), &request)?;
            events::conclude(Results::from_iter(outcomes), report)
        })
    }

    fn classify(&self, project: &Project, node: &str) -> Result<()> {
        let fleet = toolset::load_fleet(
            project,
            Needs {
                named: &self.options.nodes,
                ..Needs::default()
            },
        )?
        .fleet;
        let classification = enc::classify(&fleet, fleet.host(node)?)?;
        output::print(format_args!("---\n{}", yaml::write(&classification)))
    }
}

fn graph(session: &Session, notation: Notation) -> Result<()> {
    let check = Check::run(session, &BTreeSet::new())?;
    let graph = Graph::of(&check.settlement);
    output::print(match notation {
        Notation::Mermaid => graph.to_mermaid(),
        Notation::Dot => graph.to_dot(),
    })?;
    check.judge(&session.loaded.fleet.sorted(), show_error)
}

fn show_error(error: &str) {
    tell(format_args!("{} {}", style("error:").red().for_stderr(), safe(error)));
}

fn node_row(name: &str, compiled: &Compiled) -> [String; 4] {
    const MOST_NAMED: usize = 5;
    let exporters: BTreeSet<&str> = compiled
        .collected
        .iter()
        .map(|it| view::exporter(&it.resource))
        .collect();
    let from = if exporters.len() > MOST_NAMED {
        count(exporters.len(), "node")
    } else {
        Vec::from_iter(exporters).join(", ")
    };
    [
        name.to_owned(),
        compiled.exported.len().to_string(),
        compiled.collected.len().to_string(),
        from,
    ]
}

fn export_row(export: &Value) -> [String; 5] {
    let [kind, title, from] = ["type", "title", "from"].map(|key| view::text(export, key).to_owned());
    [kind, title, from, view::place(export), unquoted(&export["parameters"])]
}

impl PuppetFlags {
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
}
