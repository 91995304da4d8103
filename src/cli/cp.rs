//! `tfleet cp`.

use std::path::Path;

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_inventory::load::Needs;
use tfleet_model::outcome::Results;
use tfleet_process::DeferInterrupts;
use tfleet_tools::ssh::SharedConnections;
use tfleet_tools::tool::{Parallelism, StepContext, events};
use tfleet_tools::toolset;

use super::login::split_user;
use super::output::Format;
use super::progress;
use super::selection::TargetKind;
use crate::commands::copy;
use crate::commands::copy::{Copy, Direction};

#[derive(clap::Args)]
pub struct CpArgs {
    /// What to copy, and last where to. One side is TARGET:PATH. From a target that is not one host's name, each
    /// host's files go into a folder of its own
    #[arg(required = true, num_args = 2.., value_name = "PATH")]
    paths: Vec<String>,
    /// Copy folders with all that they hold
    #[arg(long, short)]
    recursive: bool,
    /// Keep the files' times and modes
    #[arg(long, short)]
    preserve: bool,
    /// How many hosts to work on at once [default: 20]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    parallel: Option<u16>,
    /// `json` prints one event a line
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    kind: TargetKind,
}

impl CpArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let (hosts, mut direction) = self.sides()?;
        let mut loaded = toolset::load_fleet(project, Needs::SSH)?;
        let (user, expression) = split_user(hosts, &loaded.fleet)?;
        let target = self.kind.of(Some(expression))?;
        if let Direction::Download { is_by_host, .. } = &mut direction {
            *is_by_host = !loaded.fleet.has_host(expression);
        }
        let copy = Copy {
            direction,
            user,
            is_recursive: self.recursive,
            preserves: self.preserve,
        };
        copy.check()?;
        toolset::prepare_to_connect(project, &mut loaded, target)?;
        let hosts = loaded.select_to_change(target)?;
        progress::logged(project, copy::STEP, self.format, |report| {
            let shared = SharedConnections::to_jump_hosts(&project.settings().ssh, hosts.len());
            let parallelism = Parallelism::new(&project.settings().ssh, self.parallel.map(usize::from));
            let context = StepContext::new(project, &loaded, parallelism, report).sharing(shared.as_ref());
            let _deferred = DeferInterrupts::start()?;
            events::conclude(Results::from_iter(copy.run(&context, &hosts)), report)
        })
    }

    /// The hosts as they were typed, and what goes where.
    fn sides(&self) -> Result<(&str, Direction<'_>)> {
        let (to, from) = self.paths.split_last().expect("clap requires two");
        let remote: Vec<(&str, &str)> = from.iter().filter_map(|word| on_hosts(word)).collect();
        match (on_hosts(to), remote.first()) {
            (Some((hosts, to)), None) => {
                let files = from.iter().map(String::as_str).collect();
                Ok((hosts, Direction::Upload { files, to }))
            }
            (None, Some(&(hosts, _)))
                if remote.len() == from.len() && remote.iter().all(|(other, _)| *other == hosts) =>
            {
                let files = remote.iter().map(|(_, file)| *file).collect();
                let (to, is_by_host) = (Path::new(to), false);
                Ok((hosts, Direction::Download { files, to, is_by_host }))
            }
            _ => bail!("one side of a copy is this computer, and the other is one target";
                "write `tfleet cp FILE TARGET:PATH` or `tfleet cp TARGET:PATH FOLDER`"),
        }
    }
}

/// Splits `TARGET:PATH`. A target may hold colons, as `G@os:Debian` does, and a slash, as `S@10.0.0.0/8` does.
fn on_hosts(word: &str) -> Option<(&str, &str)> {
    if word.starts_with(['/', '.', '~']) {
        return None;
    }
    let before_path = word.find(":/").or_else(|| word.find(":~"));
    let colon = before_path.or_else(|| word[..word.find('/').unwrap_or(word.len())].rfind(':'))?;
    Some((&word[..colon], &word[colon + 1..])).filter(|(hosts, _)| !hosts.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_ends_at_the_colon_before_the_path() {
        for (word, expected) in [
            ("web1:", Some(("web1", ""))),
            ("me@web*:a/b:c", Some(("me@web*", "a/b:c"))),
            ("G@os:Debian:notes", Some(("G@os:Debian", "notes"))),
            ("S@10.0.0.0/8:/etc/a:b", Some(("S@10.0.0.0/8", "/etc/a:b"))),
            ("./a:b", None),
            ("logs/12:30", None),
            ("plain", None),
        ] {
            assert_eq!(on_hosts(word), expected, "{word}");
        }
    }
}
