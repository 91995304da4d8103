//! `tfleet ssh`.

use std::os::unix::process::CommandExt;

use clap::{Arg, ArgAction, ArgMatches};
use tfleet_base::error::{At, Result};
use tfleet_config::Project;
use tfleet_inventory::load::Needs;
use tfleet_model::fleet::{Field, Fleet};
use tfleet_process as process;
use tfleet_tools::ssh::Connector;
use tfleet_tools::ssh::arguments::{FLAGS, FLAGS_WITH_VALUE};
use tfleet_tools::toolset;

use super::selection::one_host;
use super::ssh::script;

#[derive(clap::Args)]
pub struct LoginArgs {
    #[command(flatten)]
    ssh_flags: SshFlags,
    /// The host's name, or USER@NAME. ssh's own options, such as -L, -A and -t, may stand before or after it
    #[arg(add = one_host())]
    host: String,
    /// A command to run instead of a shell
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

impl LoginArgs {
    /// Becomes `ssh`, so that the terminal, the signals and the exit status are its own.
    pub fn run(&self, project: &Project) -> Result<()> {
        let mut loaded = toolset::load_fleet(project, Needs::SSH)?;
        let (user, name) = split_user(&self.host, &loaded.fleet)?;
        let logins = toolset::logins(project, &loaded, &[loaded.host(name)?])?;
        loaded.add_logins(logins);
        let connector = Connector::new(project, &loaded.fleet);
        connector.update_known_hosts(&loaded.team)?;

        let mut flags = self.ssh_flags.0.clone();
        flags.extend(user.into_iter().flat_map(|user| ["-l", user]).map(str::to_owned));
        let mut ssh = connector.interactive(loaded.host(name)?, &flags)?;
        // Logged before the user's own command is added, which may hold anything.
        process::log_start(&ssh, &Vec::from_iter(self.ssh_flags.secrets().map(Into::into)));
        if !self.command.is_empty() {
            ssh.arg(script(&self.command)?);
        }
        let failure = ssh.exec();
        Err(process::cannot_run(ssh.get_program(), failure))
    }
}

/// Splits `USER@HOSTS`. A host's name may hold an `@` too, and after one capital it starts a term, as in `G@os:Debian`.
pub fn split_user<'a>(word: &'a str, fleet: &Fleet) -> Result<(Option<&'a str>, &'a str)> {
    let is_user = |text: &str| {
        let is_matcher = text.starts_with(char::is_uppercase) && !text.chars().skip(1).any(char::is_alphanumeric);
        !text.is_empty() && !is_matcher && !text.contains([' ', '(', '"'])
    };
    let before_host = word.rsplit_once('@').filter(|(_, name)| fleet.has_host(name));
    match before_host.or_else(|| word.split_once('@')) {
        Some((user, hosts)) if !fleet.has_host(word) && is_user(user) => {
            Field::User.normalize(user.into()).at("the user")?;
            Ok((Some(user), hosts))
        }
        _ => Ok((None, word)),
    }
}

/// The words of ssh's own options.
#[derive(Clone)]
struct SshFlags(Vec<String>);

impl SshFlags {
    /// `-o SetEnv=…` may hold a secret.
    fn secrets(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|word| word.to_lowercase().starts_with("setenv"))
    }
}

fn id(letter: char) -> String {
    format!("ssh -{letter}")
}

impl clap::Args for SshFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        let flag = |letter| Arg::new(id(letter)).short(letter).hide(true);
        command
            .args(FLAGS.chars().map(|letter| flag(letter).action(ArgAction::Count)))
            .args(
                FLAGS_WITH_VALUE
                    .chars()
                    .map(|letter| flag(letter).action(ArgAction::Append)),
            )
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SshFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut words = Vec::new();
        for letter in FLAGS.chars() {
            words.extend((0..matches.get_count(&id(letter))).map(|_| format!("-{letter}")));
        }
        for letter in FLAGS_WITH_VALUE.chars() {
            for value in matches.get_many::<String>(&id(letter)).into_iter().flatten() {
                words.extend([format!("-{letter}"), value.clone()]);
            }
        }
        Ok(Self(words))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
