//! How Ansible would log in to a host: by `group_vars`, `host_vars` and `ansible.cfg` as much as by the fleet.

mod answer;
mod question;
mod signs;
mod variants;

use std::collections::BTreeMap;

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_base::parallel::map_each;
use tfleet_base::stage::Stage;
use tfleet_base::wording::first_few;
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_model::HostName;
use tfleet_model::fleet::{Host, Login};
use tfleet_process::Terminal;

pub use self::question::{LISTING_VARIABLE, prepared_listing};
use self::question::{Prompts, Question};
use self::variants::{Variant, Variants};
use super::folder::ANSIBLE_PLAYBOOK;
use crate::ssh::Connector;

const OPEN_THE_VAULT: &str =
    "give the right password with `vault_password_file` in ansible.cfg, or ANSIBLE_VAULT_PASSWORD_FILE";

pub fn of(project: &Project, loaded: &Loaded, hosts: &[&Host]) -> Result<Vec<Login>> {
    let is_wanted = project.settings().ansible.connection_settings.unwrap_or(true);
    // A lookup in a var may run tfleet, which must not ask again.
    if !is_wanted || hosts.is_empty() || question::is_being_answered() {
        return Ok(Vec::new());
    }
    let variants = Variants::of(project, loaded);
    let ask = |variant: &Variant, hosts: &[&Host]| {
        ask(&Question::new(
            project,
            loaded,
            hosts,
            variant,
            variants.arguments_of_first_step(),
        ))
    };
    let usual = ask(variants.usual(), hosts)?;
    if !variants.differ() {
        return Ok(usual);
    }
    let sequences = Vec::from_iter(hosts.iter().filter_map(|&host| Some((host, variants.of_host(host)?))));
    let mut answers = vec![(variants.usual(), by_host(usual))];
    for variant in sequences.iter().flat_map(|(_, it)| [&it.first, &it.last]) {
        if answers.iter().all(|(known, _)| *known != variant) {
            let own = sequences
                .iter()
                .filter(|(_, it)| it.first == *variant || it.last == *variant);
            answers.push((
                variant,
                by_host(ask(variant, &Vec::from_iter(own.map(|(host, _)| *host)))?),
            ));
        }
    }
    let connector = Connector::new(project, &loaded.fleet);
    let mut logins = answers[0].1.clone();
    for (host, sequence) in &sequences {
        let login_by = |variant: &Variant| {
            let answer = answers.iter().find(|(known, _)| *known == variant);
            let login = answer.and_then(|(_, logins)| logins.get(&host.name).cloned());
            login.map_or_else(|| connector.declared_login(host), Ok)
        };
        let (first, last) = (login_by(&sequence.first)?, login_by(&sequence.last)?);
        let login = login_by(variants.usual())?.with_others(first, last, sequence.first_step);
        if login.others.is_some() {
            logins.insert(host.name.clone(), login);
        }
    }
    Ok(logins.into_values().collect())
}

fn by_host(logins: Vec<Login>) -> BTreeMap<HostName, Login> {
    logins
        .into_iter()
        .map(|login| (login.host.name.clone(), login))
        .collect()
}

/// It leaves out the hosts to which Ansible has nothing to add.
fn ask(question: &Question) -> Result<Vec<Login>> {
    let Question {
        project, loaded, hosts, ..
    } = *question;
    let Some(sign) = signs::first(question) else {
        log::debug!("Ansible has no connection settings of its own");
        return Ok(Vec::new());
    };
    if ANSIBLE_PLAYBOOK.find().is_err() {
        log::warn!("{sign} may say how to reach the hosts, but ansible-playbook is not installed to read it");
        return Ok(Vec::new());
    }
    let _stage = Stage::start(format!("asking Ansible how it logs in, because of {sign}"));
    let mut answer = question.ask(Prompts::Never)?;
    if answer.needs_vault() && question.prompts_for_vault() && Terminal::in_foreground().is_some() {
        answer = question.ask(Prompts::OnTerminal)?;
    }
    let locked: Vec<String> = answer.locked.iter().map(|file| answer::shown(project, file)).collect();
    let locked = first_few(&Vec::from_iter(locked.iter().map(String::as_str)));
    if let Some((host, error)) = answer.error_of_vault() {
        let cause = if locked.is_empty() {
            "a value in the vault".to_owned()
        } else {
            locked
        };
        bail!("Ansible cannot open {cause}, and so cannot say how to reach {host}: {error}"; "{OPEN_THE_VAULT}");
    }
    if !locked.is_empty() {
        log::warn!("Ansible cannot open {locked}, so no connection setting in it is used; {OPEN_THE_VAULT}");
    }
    let connector = Connector::new(project, &loaded.fleet);
    let answered = hosts
        .iter()
        .filter_map(|host| Some((*host, answer.hosts.get(&*host.name)?)));
    map_each(answered, |(host, answer)| Ok(answer.login(connector, host)))
}
