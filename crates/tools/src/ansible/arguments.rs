//! What the arguments of `ansible-playbook` mean for a step.

use tfleet_base::env;

/// A run with one of these does other work than a run without.
pub const TAG_VARIABLES: [&str; 2] = ["ANSIBLE_RUN_TAGS", "ANSIBLE_SKIP_TAGS"];
/// They change what is shown, how fast it goes or how one logs in, and not what is done.
const HARMLESS_FLAGS: [&str; 6] = [
    "--verbose",
    "--diff",
    "--flush-cache",
    "--force-handlers",
    "--ask-pass",
    "--ask-become-pass",
];
const HARMLESS_OPTIONS: [&str; 10] = [
    "-f",
    "--forks",
    "-T",
    "--timeout",
    "--private-key",
    "--key-file",
    "--vault-id",
    "--vault-password-file",
    "--become-password-file",
    "--connection-password-file",
];

/// The options that bear on a login: the long name, and the others.
const LOGIN_OPTIONS: [(&str, &[&str]); 8] = [
    ("--inventory", &["-i", "--inventory-file"]),
    ("--extra-vars", &["-e"]),
    ("--user", &["-u"]),
    ("--private-key", &["--key-file"]),
    ("--ssh-common-args", &[]),
    ("--ssh-extra-args", &[]),
    ("--vault-id", &[]),
    ("--vault-password-file", &["--vault-pass-file"]),
];

pub fn login_options(arguments: &[String]) -> Vec<(&'static str, String)> {
    let mut options = Vec::new();
    let mut words = arguments.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let split = if word.starts_with("--") {
            word.split_once('=')
        } else {
            word.split_at_checked(2)
        };
        let (flag, attached) = split.unwrap_or((word, ""));
        if let Some((name, _)) = LOGIN_OPTIONS
            .iter()
            .find(|(name, others)| *name == flag || others.contains(&flag))
        {
            let value = Some(attached).filter(|it| !it.is_empty()).or_else(|| words.next());
            options.extend(value.map(|value| (*name, value.to_owned())));
        }
    }
    options
}

/// The arguments that are surely playbooks. One that follows a flag may be that flag's value.
pub fn playbooks(arguments: &[String]) -> Vec<&str> {
    let mut playbooks = Vec::new();
    let mut follows_flag = false;
    for word in arguments {
        let is_flag = word.starts_with('-');
        if !is_flag && !follows_flag && (word.ends_with(".yml") || word.ends_with(".yaml")) {
            playbooks.push(word.as_str());
        }
        follows_flag = is_flag && !word.contains('=');
    }
    playbooks
}

pub fn is_prompting_flag(word: &str) -> bool {
    let short_flags = word
        .strip_prefix('-')
        .filter(|letters| letters.chars().all(|c| "bCDvkKJ".contains(c)));
    short_flags.is_some_and(|letters| letters.contains(['k', 'K', 'J']))
        || word.starts_with("--ask-")
        || word == "--step"
        || word.ends_with("@prompt")
        || word == "--vault-id=prompt"
}

/// Whether a playbook does the same with these further arguments. One that we do not know may well change that.
pub fn leave_work_whole(further: &[String]) -> bool {
    let mut words = further.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let option = word.split_once('=').map_or(word, |(option, _)| option);
        let letters = word.strip_prefix('-').filter(|letters| !letters.is_empty());
        let is_harmless_letters = letters.is_some_and(|letters| letters.chars().all(|c| "vDkKJ".contains(c)));
        if HARMLESS_OPTIONS.contains(&word) {
            words.next();
        } else if !(is_harmless_letters
            || HARMLESS_OPTIONS.contains(&option)
            || HARMLESS_FLAGS.contains(&word)
            || word.starts_with("--ask-vault-pass"))
        {
            return false;
        }
    }
    env::first(&TAG_VARIABLES).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flags_value_is_not_taken_for_a_playbook() {
        let arguments = shlex::split("-i hosts.yml a.yml --tags=x b.yaml -e @vars.yml my.collection.book").unwrap();
        assert_eq!(playbooks(&arguments), ["a.yml", "b.yaml"]);
    }

    #[test]
    fn the_flags_that_prompt_are_told_from_their_neighbours() {
        for flag in ["-K", "-bK", "-k", "-J", "--ask-vault-pass", "prod@prompt"] {
            assert!(is_prompting_flag(flag), "{flag}");
        }
        for flag in ["-b", "-vvv", "-eKEY=1", "--key-file", "--check"] {
            assert!(!is_prompting_flag(flag), "{flag}");
        }
    }

    #[test]
    fn only_arguments_that_are_known_to_be_harmless_leave_the_work_whole() {
        let is_whole = |line| leave_work_whole(&shlex::split(line).unwrap());
        for line in ["", "-vvD", "--forks 3 --vault-id=a@b -K"] {
            assert!(is_whole(line), "{line}");
        }
        for line in [
            "--tags x",
            "-t x",
            "--ta=x",
            "-vC",
            "-e a=1",
            "-f 3 -l web",
            "--start-at-task x",
            "more.yml",
        ] {
            assert!(!is_whole(line), "{line}");
        }
    }
}
