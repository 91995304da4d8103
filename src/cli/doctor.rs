//! `tfleet doctor`.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use console::style;

use super::output;
use super::output::safe;
use crate::base::error::{ErrorKind, Result, bail, error};
use crate::base::parallel::in_parallel;
use crate::base::process::Job;
use crate::base::wording::count;
use crate::base::{env, files};
use crate::config::Project;
use crate::fleet::Host;
use crate::load::{Loaded, Needs};
use crate::provider::{NAMESPACE, install};
use crate::ssh::Access;
use crate::terraform::{Driver, RootModule, Version};
use crate::{ansible, init, provider, puppet, ssh, tfcode, toolset};

const PATIENCE: Duration = Duration::from_secs(20);

pub fn run(project: &Project) -> Result<()> {
    let mut faults = 0;
    let mut check = |what: &str, result: Result<String>| {
        faults += usize::from(result.is_err());
        output::lines([match result {
            Ok(found) => format!("{} {what}: {}", style("ok   ").green(), safe(&found)),
            Err(error) => {
                let fix = error.hint.map(|hint| format!("\n      fix: {}", safe(&hint))).unwrap_or_default();
                format!("{} {what}: {}{fix}", style("FAULT").red().bold(), safe(&error.message))
            }
        }])
    };

    let dir = RootModule::folder_or_project(project);
    let (has_salt, has_ansible) = (init::salt::is_wired(project), init::ansible::is_wired(project));
    let has_code = !tfcode::module_files(&dir)?.is_empty();
    if has_code {
        let driver = Driver::new(project, &dir, None);
        let found =
            driver.as_ref().map(|Driver { program, .. }| format!("{} {}", program.path.display(), program.version));
        check("terraform", found.map_err(Clone::clone))?;
        check("providers", providers(&dir, driver.ok().map(|driver| driver.program.version)))?;
    }
    if has_salt || has_ansible || install::folder_plugins(&dir).join(NAMESPACE).exists() {
        let program = env::var("TFLEET_BIN").unwrap_or_else(|| "tfleet".to_owned());
        check("tfleet", version(program, &["--version"], "put tfleet on PATH, or set TFLEET_BIN"))?;
    }
    check("ssh", version("ssh", &["-V"], "install OpenSSH's client"))?;
    if has_salt {
        check("salt-ssh", version("salt-ssh", &["--version"], "install Salt: pip install salt"))?;
        check("Salt's adapters", init::check_adapters(project, &init::salt::ADAPTERS, "--salt"))?;
    }
    if has_ansible {
        check("ansible", version("ansible-playbook", &["--version"], "install Ansible: pip install ansible-core"))?;
        check("Ansible's adapter", init::check_adapters(project, &[init::ansible::SCRIPT], "--ansible"))?;
        check("Ansible's host keys", init::host_keys::check_ansible_config(project))?;
    }
    if init::is_puppet_wired(project) {
        check("puppet", puppet::puppet_version(project))?;
    }

    let loaded = toolset::load_fleet(project, Needs::SSH);
    check("state", loaded.as_ref().map(|loaded| count(loaded.fleet.hosts.len(), "host")).map_err(Clone::clone))?;
    if let Ok(loaded) = loaded {
        let access = Access::new(project, &loaded.fleet);
        check("addresses", addresses(&loaded))?;
        if has_ansible {
            let faults =
                [ansible::names::refuse_clashes(&loaded.fleet), init::host_keys::check_ansible_vars(&loaded.fleet)];
            for fault in faults.into_iter().filter_map(Result::err) {
                check("Ansible's inventory", Err(fault))?;
            }
        }
        key_files(access).into_iter().try_for_each(|result| check("key file", result))?;
        access.update_known_hosts()?;
        let hosts = loaded.fleet.sorted();
        let logins = in_parallel(&hosts, project.settings().ssh.parallel.unwrap_or(ssh::DEFAULT_PARALLEL), |host| {
            login(access, host)
        });
        let reached = logins.iter().filter(|login| login.is_ok()).count();
        logins.into_iter().filter_map(Result::err).try_for_each(|error| check("login", Err(error)))?;
        if reached > 0 {
            check("login", Ok(format!("{reached} of {}", count(hosts.len(), "host"))))?;
        }
    }
    if faults == 0 { Ok(()) } else { Err(error!("found {}", count(faults, "fault")).kind(ErrorKind::CheckFailed)) }
}

fn version(program: impl AsRef<Path>, arguments: &[&str], fix: &str) -> Result<String> {
    let program = program.as_ref();
    let mut command = Command::new(program);
    command.args(arguments);
    let finished = Job::new(command).timeout(PATIENCE).run().map_err(|error| error.hint(fix))?;
    if !finished.success() {
        bail!("`{}` failed with {}", program.display(), finished.failure_reason(); "{fix}");
    }
    Ok(String::from_utf8_lossy(&finished.stdout)
        .lines()
        .chain(finished.stderr.lines())
        .next()
        .unwrap_or_default()
        .to_owned())
}

fn providers(dir: &Path, terraform: Option<Version>) -> Result<String> {
    let code = tfcode::module_files(dir)?
        .iter()
        .map(|file| files::read_text(file, crate::base::limits::CONFIG_BYTES))
        .collect::<Result<String>>()?;
    let used: Vec<&str> =
        provider::NAMES.into_iter().filter(|name| code.contains(&format!("{NAMESPACE}/{name}\""))).collect();
    if used.is_empty() {
        return Ok("none of ours is required".to_owned());
    }
    if terraform.is_some_and(|version| version < provider::OLDEST_TERRAFORM) {
        bail!("they need Terraform {} or later", provider::OLDEST_TERRAFORM; "upgrade Terraform");
    }
    let folders = [install::folder_plugins(dir), install::user_plugins()];
    if let Some(name) = used.iter().find(|name| !folders.iter().any(|plugins| install::is_installed(plugins, name))) {
        bail!("`{name}` is not installed, or its launcher was changed";
            "run `tfleet provider install`, then `terraform init`");
    }
    let installation = &tfcode::cli_config()?["provider_installation"];
    if !installation.is_null() && installation["filesystem_mirror"].is_null() {
        bail!("`provider_installation` in the CLI config keeps Terraform from looking in {}", folders[0].display();
            "add a filesystem_mirror for it, with include = [\"{NAMESPACE}/*\"]");
    }
    Ok(used.join(", "))
}

fn addresses(loaded: &Loaded) -> Result<String> {
    let mut by_endpoint: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (host, endpoint) in loaded.fleet.hosts.values().filter_map(|host| Some((host, host.endpoint()?))) {
        by_endpoint.entry((endpoint, host.text(crate::fleet::Field::Jump))).or_default().push(&host.name);
    }
    let shared = by_endpoint.iter().filter(|(_, names)| names.len() > 1);
    let shared: Vec<_> =
        shared.map(|((endpoint, _), names)| format!("{} share {endpoint}", names.join(" and "))).collect();
    if !shared.is_empty() {
        bail!("duplicate address: {}", shared.join("; ");
            "correct the declarations, or run `tfleet state refresh` if one is stale");
    }
    Ok("no two hosts share one".to_owned())
}

fn key_files(access: Access) -> Vec<Result<String>> {
    let files: std::collections::BTreeSet<_> =
        access.fleet.hosts.values().filter_map(|host| access.identity(host).ok()?).collect();
    let check = |file: std::path::PathBuf| match file.metadata().map(|metadata| metadata.permissions().mode() & 0o777) {
        Err(fault) => bail!("{}: {fault}", file.display(); "put the key there, or correct the host's identity file"),
        Ok(mode) if mode & 0o077 != 0 => {
            bail!("{} has mode {mode:o}, and ssh refuses a key that others can read", file.display();
                "chmod 600 {}", file.display())
        }
        Ok(_) => Ok(file.display().to_string()),
    };
    files.into_iter().map(check).collect()
}

fn login(access: Access, host: &Host) -> Result<()> {
    let finished = Job::new(access.command(host, "exit 0")?).timeout(PATIENCE).run()?;
    if !finished.success() {
        bail!("{}: {}", host.name, access.complaint(host, &finished);
            "check its address, port, user and key: `tfleet explain {}`", host.name);
    }
    Ok(())
}
