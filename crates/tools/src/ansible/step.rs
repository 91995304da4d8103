//! The ansible-playbook step.

use std::process::Command;
use std::time::Duration;

use tfleet_base::error::{At, ErrorKind, Result};
use tfleet_base::parallel::in_parallel;
use tfleet_base::{bail, error};
use tfleet_config::Project;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::{Effect, Outcome};
use tfleet_process::{Finished, Job, Terminal};

use super::arguments::{is_prompting_flag, playbooks};
use super::config_dump::ConfigDump;
use super::folder::ANSIBLE_PLAYBOOK;
use super::results::Results;
use super::screen::Screen;
use super::vault::VaultValues;
use super::watch::Watch;
use super::{callbacks, folder, limit, names, sharing};
use crate::ssh::login;
use crate::tool::{LineKind, Parallelism, Preflight, StepContext, StepRequest};

/// Ansible's exit statuses for failed and for unreachable hosts.
const HOSTS_FAILED: [i32; 2] = [2, 4];
/// The settings that make Ansible prompt, each with its key in ansible.cfg.
const PROMPTING_SETTINGS: [(&str, &str); 3] = [
    ("DEFAULT_ASK_PASS", "ask_pass"),
    ("DEFAULT_ASK_VAULT_PASS", "ask_vault_pass"),
    ("DEFAULT_BECOME_ASK_PASS", "become_ask_pass"),
];
/// Ansible stops with this before it loads any callback.
const NO_HOST_LEFT: &str = "leaves us with no hosts to target";
/// For starting, and for all else that is no host's task.
const OWN_TIME: Duration = Duration::from_secs(30);
const LEFT_OUT: &str = "its --limit leaves it out";
const WITHOUT_PROMPTS: &str = "run it in a terminal, or give the answer in a file or a var, \
    such as with --become-password-file, --vault-password-file or -e";

pub fn check(preflight: &Preflight, arguments: &[String]) -> Result<()> {
    let settings = ConfigDump::read(preflight.project)?;
    names::left_out(preflight.fleet)?;
    for playbook in playbooks(arguments) {
        if !preflight.will_exist(&folder::path(preflight.project, playbook)) {
            bail!("the playbook {playbook} does not exist"; "give its path from the folder that has ansible.cfg");
        }
    }
    refuse_unanswerable_prompt(arguments, &settings)
}

/// Without a terminal, Ansible takes the end of its input for an empty password and goes on.
fn refuse_unanswerable_prompt(arguments: &[String], settings: &ConfigDump) -> Result<()> {
    let flag = arguments
        .iter()
        .map(String::as_str)
        .find(|word| is_prompting_flag(word));
    let setting = PROMPTING_SETTINGS
        .into_iter()
        .find(|(name, _)| settings.is_on(name))
        .map(|(_, key)| key);
    match flag.or(setting) {
        Some(cause) if Terminal::in_foreground().is_none() => {
            let error = error!("`{cause}` makes Ansible prompt, and there is no terminal to answer on");
            Err(error.hint(WITHOUT_PROMPTS).kind(ErrorKind::CheckFailed))
        }
        _ => Ok(()),
    }
}

pub fn run(context: &StepContext, arguments: &[String], request: &StepRequest) -> Result<Vec<Outcome>> {
    let mut hosts = request.hosts.to_vec();
    let mut outcomes = Vec::new();
    // In a limit, such a name would stand for the group.
    for (host, error) in names::left_out(&context.loaded.fleet)? {
        if let Some(position) = hosts.iter().position(|own| own.name == host.name) {
            outcomes.push(context.outcome(&hosts.remove(position).name, request.step, Err(error)));
        }
    }
    let are_shut = in_parallel(&hosts, context.parallelism.hosts(), |host| {
        login::is_shut_for(context.connector(), host, arguments)
    });
    for (host, _) in hosts.clone().into_iter().zip(are_shut).filter(|(_, is_shut)| *is_shut) {
        hosts.retain(|other| other.name != host.name);
        outcomes.push(Outcome {
            // Nothing that it reads can reach this machine any more.
            built_from: Some(Default::default()),
            ..context.skipped(
                &host.name,
                request.step,
                "its login is shut, and that of a later step is open",
            )
        });
    }
    if outcomes.is_empty() || !hosts.is_empty() {
        outcomes.extend(run_playbooks(
            context,
            arguments,
            &StepRequest {
                hosts: &hosts,
                ..*request
            },
        )?);
    }
    Ok(outcomes)
}

fn run_playbooks(context: &StepContext, arguments: &[String], request: &StepRequest) -> Result<Vec<Outcome>> {
    // The fleet's redactor also decides what an export may hold, which must not depend on the steps before.
    let redactor = context.redactor().copy();
    let context = &StepContext {
        own_redactor: Some(&redactor),
        ..*context
    };
    let project = context.project;
    let settings = ConfigDump::read(project)?;
    refuse_unanswerable_prompt(arguments, &settings)?;
    let scratch = context.scratch()?;
    let events = scratch.write("events", "")?;

    let mut command = folder::command(project, ANSIBLE_PLAYBOOK.program)?;
    callbacks::install(context, request, &settings, &scratch, &events, &mut command)?;
    if let Some(forks) = forks(context.parallelism, &settings) {
        command.arg(format!("--forks={forks}"));
    }
    command.args(arguments);
    if request.is_dry_run {
        command.arg("--check");
    }
    if context.shows_diffs {
        command.arg("--diff");
    }
    sharing::offer_connections(context, arguments, &mut command);
    let own_limit = limit::own_limit(arguments);
    let watch = Watch::install(context, request, own_limit, &scratch, &mut command)?;
    let patterns = limit_patterns(context, request, own_limit);
    if !patterns.is_empty() {
        let file = scratch.write("limit", &(patterns.join("\n") + "\n"))?;
        command.arg(format!(
            "--limit={}",
            limit::joined(own_limit, &folder::way_to(project, &file))
        ));
    }

    let mut screen = Screen::default();
    let mut vault_values = VaultValues::follow(&scratch, &mut command)?;
    let job = with_timeout(command, request).showing_prompts();
    let finished = context.run_here(job, request, |stream, line| {
        vault_values.add_to(&redactor);
        if request.hosts.is_empty() && line.contains(NO_HOST_LEFT) {
            return LineKind::Taken;
        }
        screen.read(stream, line)
    })?;
    vault_values.add_to(&redactor);
    if finished.timed_out() {
        in_parallel(request.hosts, context.parallelism.hosts(), |host| {
            context.end_work(host)
        });
        return Err(request.timed_out());
    }
    if let Some(cause) = screen.unrecorded {
        bail!("cannot write {}: {cause}, so what Ansible did is unknown", events.display();
            "make room on that disk, and run this again");
    }
    if own_limit.is_some() && finished.stderr.contains(NO_HOST_LEFT) {
        if patterns.is_empty() || leaves_no_host(project, arguments)? {
            bail!("its --limit matches no host"; "check the limit in its arguments");
        }
        let outcomes = context.outcome_of_each(request.hosts, request.step, &Ok(LEFT_OUT.to_owned()));
        return Ok(outcomes.into_iter().map(|it| it.with_effect(Effect::Nothing)).collect());
    }
    // The run was only for the hosts of other inventories, and there are none.
    if request.hosts.is_empty() && finished.stderr.contains(NO_HOST_LEFT) {
        return Ok(Vec::new());
    }
    let results = Results::parse(&fs_err::read_to_string(events)?)?;
    for task in &results.tasks {
        context.report_task(task.time(), &task.host, request.step, &task.describe());
    }
    let mut late = request.hosts.to_vec();
    late.retain(|host| results.task_at_timeout(&host.name).is_some());
    in_parallel(late, context.parallelism.hosts(), |host| context.end_work(host));
    refuse_broken_run(&results, &finished)?;

    // A host that is missing from the inventory gets a better explanation.
    let is_listed = request.hosts.iter().any(|host| results.is_in_inventory(&host.name));
    if let Some(hint) = results
        .why_idle(request.all_hosts, &context.loaded.fleet)
        .filter(|_| is_listed)
    {
        bail!("no play of {} has a task for any host", playbooks(arguments).join(", "); "{hint}");
    }

    let cut_short = results.why_cut_short();
    let lost_handlers = callbacks::lost_handlers(&scratch)?;
    let watched = watch.finish(project, &context.loaded.fleet)?;
    let mut outcomes = Vec::new();
    for host in request.hosts {
        let result = match results.task_at_timeout(&host.name) {
            Some(task) => Err(error!("{}, in the task `{task}`", request.timed_out())),
            None => judge(host, &results, cut_short.as_deref(), own_limit),
        };
        let result = result.and_then(|detail| match lost_handlers.get(&*host.name) {
            Some(handler) => {
                bail!("a run that failed left the handler `{handler}` to run, and this one does not load it";
                "do its work by hand, and run this again")
            }
            None => Ok(detail),
        });
        let built_from = watched.built_from(host);
        let result = match built_from.reads.lacking.first() {
            Some(peer) => result.at(format_args!("its peer {peer} gave no facts")),
            None => result,
        };
        let outcome = context.outcome(&host.name, request.step, result);
        outcomes.push(Outcome {
            built_from: (!request.is_dry_run).then(|| built_from.into()),
            pending: results
                .pending_on(&host.name)
                .into_iter()
                .map(|task| redactor.text(task))
                .collect(),
            ..outcome.with_effect(results.effect_on(&host.name))
        });
    }
    for name in results
        .failed_hosts()
        .filter(|name| !context.loaded.fleet.has_host(name))
    {
        outcomes.push(context.outcome(name, request.step, results.of_host(name)));
    }
    Ok(outcomes)
}

/// The callback ends the task in which a host runs out of time, so that the others go on. The deadline of the whole
/// program is for a hang outside any task. In the worst case the hosts use up their time one after another.
fn with_timeout(mut command: Command, request: &StepRequest) -> Job {
    let Some(timeout) = request.timeout else {
        return Job::new(command);
    };
    command.env("TFLEET_ANSIBLE_TIMEOUT", timeout.as_secs_f64().to_string());
    let turns = u32::try_from(request.hosts.len() + 1).unwrap_or(u32::MAX);
    Job::new(command).timeout(timeout.saturating_mul(turns).saturating_add(OWN_TIME))
}

/// Whether a step's own `--limit` matches nothing, even without ours.
fn leaves_no_host(project: &Project, arguments: &[String]) -> Result<bool> {
    let mut command = folder::command(project, ANSIBLE_PLAYBOOK.program)?;
    command.args(arguments).arg("--list-hosts");
    let finished = Job::new(command).hiding_arguments(|_| true).timeout(OWN_TIME).run()?;
    Ok(finished.stderr.contains(NO_HOST_LEFT))
}

/// Only `--parallel` overrides the `forks` that a team has set.
fn forks(parallelism: Parallelism, settings: &ConfigDump) -> Option<usize> {
    match parallelism {
        Parallelism::Flag(hosts) => Some(hosts),
        Parallelism::Setting(hosts) if settings.is_default("DEFAULT_FORKS") => Some(hosts),
        _ => None,
    }
}

fn limit_patterns(context: &StepContext, request: &StepRequest, own_limit: Option<&str>) -> Vec<String> {
    let fleet = &context.loaded.fleet;
    if own_limit.is_some() {
        limit::without_others(fleet, request.hosts)
    } else if request.is_selection {
        limit::only(fleet, request.hosts)
    } else {
        limit::all_but_others(fleet, request.hosts)
    }
}

/// A run whose end no host's failure explains proves nothing about any host.
fn refuse_broken_run(results: &Results, finished: &Finished) -> Result<()> {
    if let Some(name) = &results.unanswered_prompt {
        bail!("the playbook prompts for `{name}`, and there is no terminal to answer on"; "{WITHOUT_PROMPTS}");
    }
    let has_failed_hosts = results.failed_hosts().next().is_some();
    let is_explained = has_failed_hosts && finished.code().is_some_and(|code| HOSTS_FAILED.contains(&code));
    if !finished.success() && !is_explained {
        bail!("ansible-playbook failed with {}", finished.failure_reason());
    }
    if !has_failed_hosts && !results.has_run_every_playbook() {
        bail!("ansible-playbook gave no result"; "see that the step's arguments run a playbook");
    }
    Ok(())
}

fn judge(host: &Host, results: &Results, cut_short: Option<&str>, own_limit: Option<&str>) -> Result<String> {
    if !results.is_in_inventory(&host.name) {
        bail!("it is not in Ansible's inventory"; "run `tfleet init --ansible`, and see that no `-i` replaces ours");
    }
    if !results.is_within_limit(&host.name) {
        return match own_limit {
            Some(_) => Ok(LEFT_OUT.to_owned()),
            None => bail!("Ansible left it out of the run"; "see that no host has the name of one of its groups"),
        };
    }
    let detail = results.of_host(&host.name)?;
    match cut_short {
        Some(why) => bail!("unfinished: {why}"),
        None => Ok(detail),
    }
}
