//! The command line: flags, one file for each command, and all printing.

mod candidates;
mod configure;
mod cp;
mod diff;
mod doctor;
mod explain;
mod history;
mod hosts;
mod init;
mod logger;
mod login;
mod logs;
mod manual;
mod output;
mod plan;
mod progress;
mod provider;
mod puppet;
mod question;
mod reboot;
mod render;
mod roles;
mod rollback;
mod run;
mod salt;
mod selection;
mod spool;
mod ssh;
mod state;
mod status;
mod status_lines;
mod team;
mod tools;
mod up;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tfleet_base::error::Result;
use tfleet_base::stage::Stage;
use tfleet_config::{Flags, Project};

/// Hands the machines made by Terraform or OpenTofu to Salt, Ansible and Puppet
#[derive(Parser)]
#[command(name = "tfleet", version, arg_required_else_help = true, max_term_width = 110)]
#[command(
    after_help = "Exit status: 0 success; 1 no host matched, a host failed, or a check found an error; 2 any other error."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// The same as `inventory --list`, so that `ansible -i tfleet` works
    #[arg(long, conflicts_with = "host")]
    list: bool,
    /// The same as `inventory --host`
    #[arg(long)]
    host: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Look through this repository, and wire it to Salt, Ansible or Puppet
    Init(init::InitArgs),
    /// List the hosts that a target matches
    Hosts(hosts::HostsArgs),
    /// Show where each of a host's values comes from, or why a target matches it
    Explain(explain::ExplainArgs),
    /// Show what Terraform's plan does to the fleet, and change nothing
    Plan(plan::PlanArgs),
    /// Apply Terraform's plan, wait for the hosts, and configure them
    Up(up::UpArgs),
    /// Wait for the hosts and configure them, with no Terraform run
    Configure(configure::ConfigureArgs),
    /// Show which hosts are out of date, and why
    Status(status::StatusArgs),
    /// Show what earlier runs printed and how they ended
    Logs(logs::LogsArgs),
    /// Show who has changed which hosts, and with which commit
    History(history::HistoryArgs),
    /// Roll an earlier revision out again
    Rollback(rollback::RollbackArgs),
    /// End the lock of a run that is dead
    Unlock(team::UnlockArgs),
    /// Destroy what Terraform made
    Down(up::DownArgs),
    /// Wait until hosts accept a login
    Wait(ssh::WaitArgs),
    /// Run a command on hosts
    Run(run::RunArgs),
    /// Reboot hosts, each in its turn
    Reboot(reboot::RebootArgs),
    /// Log in to a host
    Ssh(login::LoginArgs),
    /// Copy files to or from hosts
    Cp(cp::CpArgs),
    /// Drop the recorded SSH keys of hosts, so that new ones are accepted
    Forget(ssh::ForgetArgs),
    /// Print the salt-ssh roster
    Roster(tools::RosterArgs),
    /// Print a host's Salt pillar as JSON
    Pillar(tools::PillarArgs),
    /// Feed a Salt master
    #[command(subcommand)]
    Salt(salt::SaltCommand),
    /// Print the Ansible inventory
    Inventory(tools::InventoryArgs),
    /// Write the fleet for another tool
    Render(render::RenderArgs),
    /// Check, show and apply Puppet's exported resources across the fleet
    Puppet(puppet::PuppetArgs),
    /// Read the state, or change it through Terraform
    #[command(subcommand)]
    State(state::StateCommand),
    /// Install the Terraform providers
    #[command(subcommand)]
    Provider(provider::ProviderCommand),
    /// List the matchers that targets can use
    Matchers(hosts::MatchersArgs),
    /// Check each link of the wiring, and say how to fix it
    Doctor(doctor::DoctorArgs),
    /// Print the JSON Schema of the fleet document or of tfleet.toml
    Schema(manual::SchemaArgs),
    /// Print a script that completes commands, hosts and groups in a shell
    Completions(manual::CompletionsArgs),
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man(manual::ManArgs),
    /// Answer the salt-ssh roster that `init --salt` writes
    #[command(hide = true)]
    SaltAdapter,
}

pub fn main() -> ExitCode {
    logger::start();
    let result = roles::by_name().map_or_else(run, |ended| ended.map(|()| ExitCode::SUCCESS));
    match result.and_then(|status| output::lost_output().map(|()| status)) {
        Ok(status) => status,
        Err(error) => {
            output::show_error(&error);
            failure(error.exit_status())
        }
    }
}

fn failure(status: u8) -> ExitCode {
    if plan::has_detailed_statuses() {
        plan::DETAILED_FAILURE.into()
    } else {
        status.into()
    }
}

fn run() -> Result<ExitCode> {
    manual::complete_if_asked(Cli::command);
    let Cli {
        command,
        list,
        host,
        flags,
    } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && plan::has_detailed_statuses() => {
            error.print()?;
            return Ok(plan::DETAILED_FAILURE.into());
        }
        Err(error) => error.exit(),
    };
    logger::set_verbosity(flags.verbosity());
    if let Some(name) = flags.env.as_ref().filter(|name| !name.is_empty()) {
        output::suggest_environment(name);
    }
    let _stage = Stage::start("the whole command");
    let project = || Project::open(flags.clone());
    // An old copy may give a host's name to another machine.
    let for_hosts = || Project::open_fresh_unless_offline(flags.clone());
    let command = match command {
        Some(command) => command,
        // Only Ansible calls it so.
        None if list || host.is_some() => {
            let args = tools::InventoryArgs {
                list,
                host,
                known_hosts: false,
            };
            return args.run(&for_hosts()?).map(|()| ExitCode::SUCCESS);
        }
        None => Cli::command()
            .error(clap::error::ErrorKind::MissingSubcommand, "a command is missing")
            .exit(),
    };
    let ended = match command {
        Command::Init(args) => args.run(flags),
        Command::Hosts(args) => args.run(&project()?),
        Command::Explain(args) => args.run(&project()?),
        Command::Plan(args) => return args.run(flags),
        Command::Up(args) => args.run(flags),
        Command::Configure(args) => args.run(flags),
        Command::Status(args) => args.run(&for_hosts()?),
        Command::Logs(args) => args.run(&*project()?),
        Command::History(args) => args.run(&project()?),
        Command::Rollback(args) => args.run(flags),
        Command::Unlock(args) => args.run(&project()?),
        Command::Down(args) => args.run(flags),
        Command::Wait(args) => args.run(flags),
        Command::Run(args) => args.run(&for_hosts()?),
        Command::Reboot(args) => args.run(&for_hosts()?),
        Command::Ssh(args) => args.run(&for_hosts()?),
        Command::Cp(args) => args.run(&for_hosts()?),
        Command::Forget(args) => args.run(&for_hosts()?),
        Command::Roster(args) => args.run(&project()?),
        Command::Pillar(args) => args.run(&project()?),
        Command::Salt(command) => command.run(flags),
        Command::Inventory(args) if args.known_hosts => args.run(&for_hosts()?),
        Command::Inventory(args) => args.run(&project()?),
        Command::Render(args) => args.run(&project()?),
        Command::Puppet(args) => args.run(flags),
        Command::State(command) => command.run(flags),
        Command::Provider(command) => command.run(project),
        Command::Matchers(args) => args.run(&Project::open_whole(flags)?),
        Command::Doctor(args) => args.run(&Project::open(Flags { fresh: true, ..flags })?),
        Command::Schema(args) => args.run(),
        Command::Completions(args) => args.run(),
        Command::Man(args) => args.run(Cli::command()),
        Command::SaltAdapter => tools::salt_adapter(&for_hosts()?),
    };
    ended.map(|()| ExitCode::SUCCESS)
}
