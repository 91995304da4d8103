//! Who runs this command, from where, and what it is without its secrets.

use tfleet_base::secret::without_credentials;
use tfleet_base::{env, shell};
use tfleet_config::ProjectDir;
use tfleet_inventory::terraform::arguments;

use super::git::Git;
use crate::receipt::operator;

/// Stands for words that may hold a secret.
pub const HIDDEN: &str = "…";
/// The variables in which GitLab, Buildkite, CircleCI and Jenkins give the link to a job.
const JOB_LINKS: [&str; 4] = ["CI_JOB_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL", "BUILD_URL"];
/// What these pass on to a tool may be anything.
const FLAGS_FOR_TOOLS: [&str; 2] = ["--ansible-args", "--salt-args"];

/// The CI job with its link, else the git identity, else the login.
pub fn who(project: &ProjectDir) -> String {
    let of_github = || {
        let server = env::var("GITHUB_SERVER_URL").unwrap_or("https://github.com".to_owned());
        Some(format!(
            "{server}/{}/actions/runs/{}",
            env::var("GITHUB_REPOSITORY")?,
            env::var("GITHUB_RUN_ID")?
        ))
    };
    if let Some(link) = of_github().or_else(|| env::first(&JOB_LINKS)) {
        return format!("{} {}", operator(), without_credentials(&link));
    }
    Git::at(project.dir()).identity().unwrap_or_else(operator)
}

pub fn place(project: &ProjectDir) -> String {
    let (user, computer) = (
        whoami::username().unwrap_or_default(),
        whoami::hostname().unwrap_or_default(),
    );
    format!(
        "{user}@{computer}:{} (process {})",
        project.dir().display(),
        std::process::id()
    )
}

/// `words` are those after `tfleet`. Of what follows `--`, only Terraform's flags stay, and the values of the variables
/// that `is_public` knows to be no secrets.
pub fn command_line(words: &[String], is_public: impl Fn(&str) -> bool) -> String {
    let (own, passed_on) = words.split_at(words.iter().position(|word| word == "--").unwrap_or(words.len()));
    let mut shown = vec!["tfleet".to_owned()];
    for (position, word) in own.iter().enumerate() {
        let follows_flag = position > 0 && FLAGS_FOR_TOOLS.contains(&own[position - 1].as_str());
        shown.push(match word.split_once('=') {
            _ if follows_flag => HIDDEN.to_owned(),
            Some((flag, _)) if FLAGS_FOR_TOOLS.contains(&flag) => format!("{flag}={HIDDEN}"),
            _ => shell::quote_for_reading(&without_credentials(word)),
        });
    }
    let Some((dashes, passed_on)) = passed_on.split_first() else {
        return shown.join(" ");
    };
    shown.push(dashes.clone());
    for argument in arguments::parse(passed_on) {
        match (argument.name, argument.value.and_then(|it| it.split_once('='))) {
            ("var", Some((name, _))) if !is_public(name) => shown.push(format!("-var {name}={HIDDEN}")),
            ("var", Some(_))
            | ("var-file" | "target" | "replace" | "exclude" | "parallelism" | "refresh" | "destroy", _) => {
                shown.extend(argument.words.iter().map(|word| shell::quote_for_reading(word)));
            }
            _ if shown.last().is_some_and(|last| last == HIDDEN) => {}
            _ => shown.push(HIDDEN.to_owned()),
        }
    }
    shown.join(" ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shown(line: &str) -> String {
        command_line(&shlex::split(line).unwrap(), |name| name == "image")
    }

    #[test]
    fn a_command_keeps_all_but_what_may_be_a_secret() {
        for (line, expected) in [
            ("configure --outdated 'web*'", "configure --outdated 'web*'"),
            (
                "up -- -var image=v2 -var=key=x -replace=a.b",
                "up -- -var image=v2 -var key=… -replace=a.b",
            ),
            ("run --drain web -- mysql -px", "run --drain web -- …"),
            (
                "--from pg://me:x@db/a configure --salt-args x",
                "--from pg://db/a configure --salt-args …",
            ),
        ] {
            assert_eq!(shown(line), format!("tfleet {expected}"));
        }
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn no_place_for_a_secret_lets_it_through(before in "[a-z= -]{0,6}", after in "[a-z= -]{0,6}") {
            let secret = format!("{before}SECRET{after}");
            let joined = |flag: &str| format!("{flag}={secret}");
            for words in [
                ["up", "--ansible-args", &secret, "--yes"],
                ["up", &joined("--salt-args"), "--", &joined("-var=key")],
                ["up", "--", "-var", &joined("key")],
                ["run", "web", "--", &format!("echo {secret}")],
            ] {
                prop_assert!(!command_line(&words.map(str::to_owned), |_| false).contains("SECRET"));
            }
        }
    }
}
