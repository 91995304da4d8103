//! ssh's command line, as users write it into another tool's settings.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::{bail, env, shell};
use tfleet_model::fleet::Proxy;
use tfleet_process::Job;

use super::OPENSSH;

pub const FLAGS: &str = "46AaCfGgKkMNnqsTtXxYy";
pub const FLAGS_WITH_VALUE: &str = "BbcDEeFIiJLlmOopQRSWw";
/// Stands for `-F` among the options.
const CONFIG_FILE: &str = "-F";
/// How host keys are checked, connections shared and sessions run is for each program to decide for itself.
const STARTS_OF_OWN_OPTIONS: [&str; 19] = [
    "userknownhosts",
    "globalknownhosts",
    "stricthostkey",
    "hashknownhosts",
    "updatehostkeys",
    "hostkeyalias",
    "checkhostip",
    "control",
    "compression",
    "loglevel",
    "batchmode",
    "connecttimeout",
    "serveralive",
    "requesttty",
    "localforward",
    "remoteforward",
    "dynamicforward",
    "remotecommand",
    "canonicalize",
];

#[derive(Clone, Debug, PartialEq)]
pub struct SshOption {
    /// In lower case.
    pub name: String,
    /// As ssh_config would have it, quotes included.
    pub value: String,
}

impl SshOption {
    fn new(name: &str, value: &str) -> Self {
        Self {
            name: name.to_lowercase(),
            value: value.to_owned(),
        }
    }

    /// Reads `Name=value` and `Name value`.
    fn parse(text: &str) -> Option<Self> {
        let (name, value) = text.trim().split_once(['=', ' ', '\t'])?;
        Some(Self::new(name, value.trim_start_matches(['=', ' ', '\t'])))
    }

    pub fn word(&self) -> &str {
        self.value.trim_matches('"')
    }

    pub fn is_proxy(&self) -> bool {
        self.name == "proxycommand" || self.name == "proxyjump"
    }

    pub fn is_config_file(&self) -> bool {
        self.name.eq_ignore_ascii_case(CONFIG_FILE)
    }

    fn says_how_to_get_in(&self) -> bool {
        !STARTS_OF_OWN_OPTIONS.iter().any(|start| self.name.starts_with(start))
    }
}

/// The options that say how to get to a host and into it, in order. `None` if a quote is not closed.
pub fn options_in(line: &str) -> Option<Vec<SshOption>> {
    let mut options = Vec::new();
    let mut words = shlex::split(line)?.into_iter();
    while let Some(word) = words.next() {
        let letters = word.strip_prefix('-').unwrap_or_default();
        for (at, letter) in letters.char_indices() {
            if !FLAGS_WITH_VALUE.contains(letter) {
                options.extend(of_flag(letter, ""));
                continue;
            }
            let attached = Some(letters[at + 1..].to_owned()).filter(|rest| !rest.is_empty());
            options.extend(
                attached
                    .or_else(|| words.next())
                    .and_then(|value| of_flag(letter, &value)),
            );
            break;
        }
    }
    options.retain(SshOption::says_how_to_get_in);
    Some(options)
}

fn of_flag(letter: char, value: &str) -> Option<SshOption> {
    let (name, value) = match letter {
        'o' => return SshOption::parse(value),
        '4' => ("AddressFamily", "inet"),
        '6' => ("AddressFamily", "inet6"),
        'A' => ("ForwardAgent", "yes"),
        'K' => ("GSSAPIAuthentication", "yes"),
        'b' => ("BindAddress", value),
        'c' => ("Ciphers", value),
        'F' => (CONFIG_FILE, value),
        'I' => ("PKCS11Provider", value),
        'i' => ("IdentityFile", value),
        'J' => ("ProxyJump", value),
        'l' => ("User", value),
        'm' => ("MACs", value),
        'p' => ("Port", value),
        _ => return None,
    };
    Some(SshOption::new(name, &quote(value)))
}

/// The last `-F` counts. The options were written for a program that runs in `dir`.
pub fn config_file(options: &[SshOption], dir: &Path) -> Option<PathBuf> {
    let option = options.iter().rfind(|option| option.is_config_file())?;
    Some(
        dir.join(env::expand_home(Path::new(option.word())))
            .components()
            .collect(),
    )
}

/// The first of `ProxyCommand` and `ProxyJump` counts.
pub fn proxy_of(options: &[SshOption], dir: &Path) -> Result<Option<Proxy>> {
    let Some(option) = options.iter().find(|option| option.is_proxy()) else {
        return Ok(None);
    };
    if option.word().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    if option.name == "proxyjump" {
        return Ok(Some(Proxy::Jump(option.word().to_owned(), config_file(options, dir))));
    }
    let words = shlex::split(&option.value).unwrap_or_default();
    let mut paths = words
        .iter()
        .map(|word| Path::new(word.rsplit('=').next().unwrap_or(word)));
    if !paths.any(|path| path.is_relative() && dir.join(path).is_file()) {
        return Ok(Some(Proxy::Command(option.value.clone())));
    }
    let in_folder = format!(
        "cd {} && exec {}",
        shell::quote(&dir.display().to_string().replace('%', "%%"))?,
        option.value
    );
    Ok(Some(Proxy::Command(shell::join(["sh", "-c", &in_folder])?)))
}

/// Every setting that ssh would use for a destination, with these options and the user's own config.
pub fn in_effect(options: &[String], destination: &str) -> Result<Vec<SshOption>> {
    let mut command = Command::new(OPENSSH.program);
    command
        .arg("-TG")
        .args(super::as_arguments(options))
        .args(["--", destination]);
    let finished = Job::new(command).timeout(Duration::from_secs(30)).run()?;
    Ok(String::from_utf8_lossy(&finished.stdout)
        .lines()
        .filter_map(SshOption::parse)
        .collect())
}

/// What a config file sets for a destination. ssh works that out, and connects to nothing.
pub fn options_of_config(file: &Path, destination: &str, dir: &Path) -> Result<Vec<SshOption>> {
    let settings = |file: &Path| {
        let mut command = Command::new(OPENSSH.program);
        command.arg("-TGF").arg(file).args(["--", destination]).current_dir(dir);
        let finished = Job::new(command).timeout(Duration::from_secs(30)).run()?;
        if !finished.success() {
            bail!("ssh cannot use {} ({})", file.display(), finished.failure_reason(); "fix the file, or the `-F` that names it");
        }
        Ok(String::from_utf8_lossy(&finished.stdout).into_owned())
    };
    let (with, without) = (settings(file)?, settings(Path::new("/dev/null"))?);
    let set_by_file = with
        .lines()
        .filter(|line| !without.lines().any(|default| default == *line));
    Ok(set_by_file
        .filter_map(SshOption::parse)
        .filter(SshOption::says_how_to_get_in)
        .collect())
}

/// One argument in ssh_config's syntax, which `-o` uses too.
pub(super) fn quote(value: &str) -> String {
    if value.contains(|c: char| c.is_whitespace() || "\"'\\#=".contains(c)) {
        format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        value.to_owned()
    }
}

/// The same for a path, in which ssh expands `%` and `${…}`.
pub fn quote_path(path: &Path) -> Result<String> {
    match path.to_str() {
        Some(text) if !text.contains("${") && !text.contains(char::is_control) => Ok(quote(&text.replace('%', "%%"))),
        _ => bail!("ssh cannot be given the path {path:?}"; "rename it, without `${{` or control characters"),
    }
}

/// The first of ssh's options that accepts any key, or looks for keys elsewhere.
pub fn bypassing_option(arguments: &str) -> Option<String> {
    let own_list = format!("{}/known_hosts", tfleet_config::PRIVATE_DIR);
    for word in shlex::split(arguments)? {
        let option = word.strip_prefix("-o").unwrap_or(&word);
        let Some((name, value)) = option.split_once(['=', ' ']) else {
            continue;
        };
        let is_false = ["no", "off", "false"].contains(&value.trim().trim_matches('"').to_lowercase().as_str());
        let accepts_any = name.eq_ignore_ascii_case("StrictHostKeyChecking") && is_false;
        let looks_elsewhere = name.eq_ignore_ascii_case("UserKnownHostsFile") && !value.ends_with(&own_list);
        if accepts_any || looks_elsewhere {
            return Some(option.to_owned());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn proxy(line: &str) -> Option<Proxy> {
        proxy_of(&options_in(line).unwrap(), Path::new(env!("CARGO_MANIFEST_DIR"))).unwrap()
    }

    #[test]
    fn a_proxy_is_found_however_it_is_spelled() {
        let command = Some(Proxy::Command("ssh -W %h:%p gate".to_owned()));
        for line in [
            r#"-o ProxyCommand="ssh -W %h:%p gate""#,
            "-C '-oproxycommand ssh -W %h:%p gate' -J later",
            "-qo 'ProxyCommand = ssh -W %h:%p gate'",
        ] {
            assert_eq!(proxy(line), command, "{line}");
        }
        for line in ["-J me@gate:22", "-4Jme@gate:22", "-o ProxyJump=me@gate:22"] {
            assert_eq!(proxy(line), Some(Proxy::Jump("me@gate:22".to_owned(), None)), "{line}");
        }
        assert_eq!(proxy("-o ProxyCommand=none -J gate"), None);
    }

    #[test]
    fn a_command_that_names_a_file_runs_in_the_folder_that_it_was_written_for() {
        let Some(Proxy::Command(command)) = proxy("-o 'ProxyCommand=wc -l Cargo.toml'") else {
            panic!()
        };
        let ran = Command::new("sh")
            .args(["-c", &command])
            .current_dir("/")
            .output()
            .unwrap();
        assert!(ran.status.success(), "{command}");
    }

    #[test]
    fn host_keys_and_sharing_are_left_out() {
        let line =
            "-C -o ControlMaster=auto -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -L 1:a:1 -l me";
        assert_eq!(options_in(line).unwrap(), [SshOption::new("user", "me")]);
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn an_option_survives_any_flags_before_it(flags in "(-[46ACqt]{1,3} |-[bLp] ?[a-z1é]{1,3} ){0,4}", value in "[!-~][ -~]{0,9}[!-~]") {
            prop_assume!(!value.starts_with('='));
            let line = format!("{flags}-o {}", shell::quote(&format!("Ciphers={value}")).unwrap());
            prop_assert_eq!(options_in(&line).unwrap().pop(), Some(SshOption::new("ciphers", &value)));
        }
    }

    #[test]
    fn an_option_that_bypasses_the_keys_is_found_in_every_spelling() {
        for (arguments, option) in [
            ("-C -o StrictHostKeyChecking=no", "StrictHostKeyChecking=no"),
            ("-ostricthostkeychecking=OFF", "stricthostkeychecking=OFF"),
            ("-o 'UserKnownHostsFile /dev/null'", "UserKnownHostsFile /dev/null"),
        ] {
            assert_eq!(bypassing_option(arguments).as_deref(), Some(option));
        }
    }

    #[test]
    fn our_own_options_bypass_nothing() {
        let ours = "-o UserKnownHostsFile=.tfleet/known_hosts -o StrictHostKeyChecking=accept-new";
        assert_eq!(bypassing_option(ours), None);
    }
}
