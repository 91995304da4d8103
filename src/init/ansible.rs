//! An `ansible.cfg` whose inventory is the fleet.

use super::Edits;
use crate::base::error::Result;
use crate::base::files::FileMode;
use crate::config::{PRIVATE_DIR, Project};
use crate::ssh::KEEPALIVE;

/// It stands in the project's folder, so that Ansible finds the `group_vars` and `host_vars` there.
pub const SCRIPT: (&str, &str) = ("tfleet-inventory", include_str!("../../adapters/tfleet-inventory"));

/// A var `ansible_ssh_common_args`, as in `group_vars`, replaces the first. The others then still name our host keys.
pub const SSH_ARGUMENT_KEYS: [&str; 4] = ["ssh_common_args", "ssh_extra_args", "sftp_extra_args", "scp_extra_args"];

pub fn is_wired(project: &Project) -> bool {
    project.dir().join(SCRIPT.0).exists()
}

pub(super) fn wire(edits: &mut Edits) -> Result<()> {
    edits.write(SCRIPT.0, SCRIPT.1, FileMode::Executable)?;
    edits.edit("ansible.cfg", |config| {
        let listed = |ours: &'static str| {
            move |old: Option<&str>| match old.filter(|old| !old.is_empty()) {
                Some(old) if old.split(',').any(|item| item.trim().rsplit(['/', '.']).next() == Some(ours)) => {
                    old.to_owned()
                }
                Some(old) => format!("{old}, {ours}"),
                None => ours.to_owned(),
            }
        };
        let mut config = set(&config, "defaults", "inventory", listed(SCRIPT.0));
        if find(&config.lines().collect::<Vec<_>>(), "inventory", "enable_plugins").1.is_some() {
            config = set(&config, "inventory", "enable_plugins", listed("script"));
        }
        // Otherwise a failing inventory is only a warning, and the play runs on no hosts with exit 0.
        config = set(&config, "inventory", "any_unparsed_is_failed", |old| old.unwrap_or("true").to_owned());
        // In ssh the first value of an option wins, so the user's own stay in force.
        let trust = format!(
            "-o UserKnownHostsFile={PRIVATE_DIR}/known_hosts -o StrictHostKeyChecking=accept-new \
            -o HashKnownHosts=no -o UpdateHostKeys=no -o {KEEPALIVE}"
        );
        for key in SSH_ARGUMENT_KEYS {
            config = set(&config, "ssh_connection", key, |old| match old {
                Some(old) if old.contains("UserKnownHostsFile") => old.to_owned(),
                old => format!("{} {trust}", old.unwrap_or_default()).trim_start().to_owned(),
            });
        }
        Ok(config)
    })?;
    if let Err(error) = super::host_keys::check_ansible_config(edits.project) {
        log::warn!("{error}");
    }
    Ok(())
}

/// A key's value, without a comment after it.
pub(super) fn value_of<'a>(config: &'a str, section: &str, key: &str) -> Option<&'a str> {
    let lines: Vec<&str> = config.lines().collect();
    let (_, value) = lines[find(&lines, section, key).1?].split_once(['=', ':'])?;
    value.split(" ;").next().map(str::trim)
}

/// The line of a section's header, and of a key in it.
fn find(lines: &[&str], section: &str, key: &str) -> (Option<usize>, Option<usize>) {
    let header = lines.iter().position(|line| line.trim_start().starts_with(&format!("[{section}]")));
    let body = lines.iter().enumerate().skip(header.map_or(usize::MAX, |header| header + 1));
    let mut body = body.take_while(|(_, line)| !line.trim_start().starts_with('['));
    let is_key = |line: &str| line.split(['=', ':']).next().is_some_and(|name| name.trim().eq_ignore_ascii_case(key));
    (header, body.find(|(_, line)| is_key(line)).map(|(at, _)| at))
}

/// Sets one key from its old value, and keeps every other line.
fn set(config: &str, section: &str, key: &str, value: impl Fn(Option<&str>) -> String) -> String {
    let mut lines: Vec<&str> = config.lines().collect();
    let (header, at) = find(&lines, section, key);
    // Ansible ends a value at ` ;`.
    let old = at
        .and_then(|at| lines[at].split_once(['=', ':']))
        .map(|(_, rest)| rest.split_at(rest.find(" ;").unwrap_or(rest.len())));
    let new = value(old.map(|(old, _)| old.trim()));
    if old.is_some_and(|(old, _)| old.trim() == new) {
        return config.to_owned();
    }
    let (line, new_header) =
        (format!("{key} = {new}{}", old.map_or("", |(_, comment)| comment)), format!("[{section}]"));
    match (header, at) {
        (_, Some(at)) => lines[at] = &line,
        (Some(header), None) => {
            let section = lines[header + 1..].iter().take_while(|line| !line.trim_start().starts_with('['));
            let last = section.enumerate().filter(|(_, line)| is_setting(line)).last();
            lines.insert(last.map_or(header + 1, |(offset, _)| header + offset + 2), &line);
        }
        (None, None) => {
            lines.extend((!config.is_empty()).then_some("").into_iter().chain([new_header.as_str(), &line]))
        }
    }
    lines.join("\n") + "\n"
}

fn is_setting(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with(['#', ';'])
}
