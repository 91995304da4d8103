//! The ansible-playbook step.

use std::collections::HashMap;

use super::Runner;
use crate::error::{Result, bail, error};
use crate::events::Outcome;
use crate::fleet::Host;
use crate::process::Job;
use crate::text::count;

impl Runner<'_> {
    pub(super) fn ansible(&self, arguments: &[String], hosts: &[&Host]) -> Result<Vec<Outcome>> {
        let mut command = self.project.command("ansible-playbook")?;
        command
            .arg(format!("--limit=@{}", self.names_file(hosts)?.display()))
            .arg(format!("--forks={}", self.parallel))
            .args(arguments);
        // The recap of the default callback is how we learn each host's result.
        command.envs([("ANSIBLE_STDOUT_CALLBACK", "default"), ("ANSIBLE_NOCOLOR", "1"), ("ANSIBLE_FORCE_COLOR", "0")]);
        let mut recap: HashMap<String, HashMap<String, usize>> = HashMap::new();
        let finished = self.local("ansible", Job::new(command), hosts, |line| {
            let Some((host, counts)) = line.rsplit_once(" : ").filter(|(_, counts)| counts.starts_with("ok=")) else {
                return false;
            };
            let counts = counts.split_whitespace().filter_map(|pair| pair.split_once('='));
            recap.insert(
                host.trim().to_owned(),
                counts.filter_map(|(name, n)| Some((name.to_owned(), n.parse().ok()?))).collect(),
            );
            false
        })?;
        let tally = |host: &str, name: &str| recap.get(host).and_then(|counts| counts.get(name)).copied().unwrap_or(0);
        let judge = |host: &str| match (tally(host, "unreachable"), tally(host, "failed")) {
            (1.., _) => bail!("unreachable"),
            (_, failed @ 1..) => bail!("{} failed", count(failed, "task")),
            _ if recap.contains_key(host) => Ok(format!("{} changed", count(tally(host, "changed"), "task"))),
            _ if finished.success() => Ok("no play names it".to_owned()),
            _ => bail!("ansible-playbook did not reach it ({})", finished.complaint()),
        };
        let is_unexplained = !finished.success() && recap.keys().all(|host| judge(host).is_ok());
        let result = |host: &Host| {
            if is_unexplained {
                Err(error!("ansible-playbook failed with {}", finished.complaint()))
            } else {
                judge(&host.name)
            }
        };
        Ok(hosts.iter().map(|host| Outcome::reported(host, "ansible", result(host), self.report)).collect())
    }
}
