//! `tfleet init`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use tfleet_base::error::Result;
use tfleet_base::files::NewContent;
use tfleet_base::{bail, files, limits};
use tfleet_config::{ENVIRONMENT_VARIABLE, Flags};
use tfleet_inventory::terraform::RootModule;
use tfleet_provider as provider;
use tfleet_tools::tool::Tool;
use tfleet_tools::tool::repository::{Ask, Chooser};
use tfleet_tools::toolset;

use super::output;
use super::output::{safe, tell};
use super::provider::warn_unless_on_path;
use crate::init::{Init, Wiring};

#[derive(clap::Args)]
pub struct InitArgs {
    /// Wire salt-ssh: the Saltfile, the master config, the roster and the pillar
    #[arg(long)]
    salt: bool,
    /// Wire Ansible: ansible.cfg and the inventory
    #[arg(long)]
    ansible: bool,
    /// Wire Puppet: manifests and Hiera
    #[arg(long)]
    puppet: bool,
    /// Show what would be written, as a diff, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Require this provider of ours, though the code does not use it yet; repeatable
    #[arg(long, value_name = "NAME", value_parser = provider::NAMES, conflicts_with = "no_provider")]
    provider: Vec<String>,
    /// Leave the Terraform code alone, and do not install the providers
    #[arg(long)]
    no_provider: bool,
    #[command(flatten)]
    answers: Answers,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Where the repository leaves a choice")]
struct Answers {
    /// Each var file is for a workspace of its name
    #[arg(long, conflicts_with = "var_file")]
    workspaces: bool,
    /// The var file of the one state
    #[arg(long, value_name = "FILE")]
    var_file: Option<String>,
    /// The folder that Ansible runs in
    #[arg(long, value_name = "DIR")]
    ansible_dir: Option<String>,
    /// The playbook that configures the hosts
    #[arg(long, value_name = "FILE")]
    playbook: Option<String>,
    /// The Ansible inventory that lists further hosts
    #[arg(long, value_name = "PATH")]
    inventory: Option<String>,
    /// The folder that salt-ssh runs in
    #[arg(long, value_name = "DIR")]
    salt_dir: Option<String>,
    /// The folder with Puppet's `manifests`
    #[arg(long, value_name = "DIR")]
    puppet_dir: Option<String>,
}

impl InitArgs {
    pub fn run(&self, flags: Flags) -> Result<()> {
        let answers = [
            ("--var-file", &self.answers.var_file),
            ("--ansible-dir", &self.answers.ansible_dir),
            ("--playbook", &self.answers.playbook),
            ("--inventory", &self.answers.inventory),
            ("--salt-dir", &self.answers.salt_dir),
            ("--puppet-dir", &self.answers.puppet_dir),
        ];
        let has_terminal = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        let chooser = Chooser {
            answers: answers
                .into_iter()
                .filter_map(|(flag, answer)| Some((flag, answer.clone()?)))
                .collect(),
            ask: has_terminal.then_some(&ask as Ask),
            say: &|line| tell(safe(&line)),
        };
        let named = provider::NAMES
            .into_iter()
            .filter(|name| self.provider.iter().any(|it| it == name));
        let init = Init {
            flags,
            tools: self.tools(),
            providers: (!self.no_provider).then(|| named.collect()),
            has_workspaces: self.answers.workspaces,
            chooser: &chooser,
        };
        let wiring = init.plan()?;
        if wiring.changes.is_empty() {
            let has_tool = !toolset::wired(&wiring.project).is_empty();
            tell(if has_tool {
                "everything is wired already"
            } else {
                "there is nothing to write"
            });
        }
        if self.dry_run {
            return show_diff(&wiring.changes);
        }
        wiring.write()?;
        let mut written: Vec<PathBuf> = wiring.changes.iter().map(|change| shown(&change.path)).collect();
        written.dedup();
        for path in written {
            tell(format_args!("wrote {}", path.display()));
        }
        warn_unless_on_path();
        if let Err(error) = tfleet_inventory::load::team::TeamRecord::of(&wiring.project)
            && error.kind == tfleet_base::error::ErrorKind::NoState
        {
            log::warn!("no command can change hosts yet, since {error}");
        }
        tell(what_comes_next(&wiring));
        Ok(())
    }

    fn tools(&self) -> Vec<&'static Tool> {
        let flags = [("salt", self.salt), ("ansible", self.ansible), ("puppet", self.puppet)];
        toolset::TOOLS
            .into_iter()
            .filter(|tool| flags.contains(&(tool.name, true)))
            .collect()
    }
}

fn ask(question: &str, options: &[String]) -> Result<usize> {
    tell(question);
    for (index, option) in options.iter().enumerate() {
        tell(format_args!("  {}  {}", index + 1, safe(option)));
    }
    loop {
        write!(std::io::stderr(), "Number: ")?;
        let mut answer = String::new();
        if std::io::stdin().read_line(&mut answer)? == 0 {
            bail!("nobody answered, so nothing was written");
        }
        if let Some(number) = answer
            .trim()
            .parse::<usize>()
            .ok()
            .filter(|it| (1..=options.len()).contains(it))
        {
            return Ok(number - 1);
        }
    }
}

/// The providers' many launchers go by their folder.
fn shown(path: &Path) -> PathBuf {
    let plugins = path
        .ancestors()
        .find(|folder| folder.ends_with(provider::install::folder_plugins(Path::new(""))));
    let path = plugins.unwrap_or(path);
    path.strip_prefix(".").unwrap_or(path).to_owned()
}

fn show_diff(changes: &[NewContent]) -> Result<()> {
    let mut diff = String::new();
    for NewContent { path, text, .. } in changes {
        let name = path.strip_prefix(".").unwrap_or(path).display().to_string();
        let old = files::read_text_or_empty(path, limits::CONFIG_BYTES)?;
        let old_name = if path.exists() { &name } else { "/dev/null" };
        diff += &similar::TextDiff::from_lines(&old, text)
            .unified_diff()
            .header(old_name, &name)
            .to_string();
    }
    output::print(diff)?;
    tell("nothing was written; run this without --dry-run to write it");
    Ok(())
}

fn what_comes_next(wiring: &Wiring) -> String {
    let settings = wiring.project.settings();
    let Some(command) = wiring
        .tools
        .first()
        .map(|tool| tool.wiring.usual_command(&wiring.project))
    else {
        return "next: `tfleet init --salt`, `--ansible` or `--puppet` wires a tool".to_owned();
    };
    if settings.environments.is_empty() && RootModule::choose_folder(&wiring.project).is_err() {
        return format!("next: `tfleet configure`, or `{command}`");
    }
    if settings.environments.is_empty() || settings.default_environment.is_some() {
        return format!("next: `tfleet up`, or `terraform apply` and then `{command}`");
    }
    let names: Vec<&str> = settings.environments.keys().map(String::as_str).collect();
    let up = format!("next: `tfleet --env NAME up`, for {}", names.join(" or "));
    if settings.environments.values().any(|it| !it.steps.is_empty()) {
        return up;
    }
    format!("{up}. After that, `{command}` works with {ENVIRONMENT_VARIABLE}=NAME")
}
