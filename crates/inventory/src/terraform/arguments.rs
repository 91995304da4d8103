//! The arguments that a user passes on to Terraform, read as Go's flag parser reads them.

use std::path::Path;

use tfleet_base::error::Result;
use tfleet_base::files::paths;
use tfleet_base::{bail, env};
use tfleet_config::tfcode::Assignment;

/// The flags of `plan` whose value may be the next word.
const TAKE_A_VALUE: [&str; 14] = [
    "var",
    "var-file",
    "target",
    "target-file",
    "exclude",
    "exclude-file",
    "replace",
    "invoke",
    "out",
    "state",
    "state-out",
    "parallelism",
    "lock-timeout",
    "generate-config-out",
];

/// One flag with its value, or a word that is no flag.
#[derive(Debug, PartialEq)]
pub struct Argument<'a> {
    /// Without its dashes. Empty for a word that is no flag.
    pub name: &'a str,
    pub value: Option<&'a str>,
    /// As they were given.
    pub words: &'a [String],
}

pub fn parse(mut words: &[String]) -> Vec<Argument<'_>> {
    let mut arguments = Vec::new();
    while let Some(word) = words.first() {
        let flag = word
            .strip_prefix("--")
            .or_else(|| word.strip_prefix('-'))
            .unwrap_or_default();
        let argument = if let Some((name, value)) = flag.split_once('=') {
            Argument {
                name,
                value: Some(value),
                words: &words[..1],
            }
        } else if TAKE_A_VALUE.contains(&flag) && words.len() > 1 {
            Argument {
                name: flag,
                value: Some(&words[1]),
                words: &words[..2],
            }
        } else {
            Argument {
                name: flag,
                value: None,
                words: &words[..1],
            }
        };
        words = &words[argument.words.len()..];
        arguments.push(argument);
    }
    arguments
}

/// Refuses what would make Terraform use another plan than the one shown, or another state than the one named.
pub fn refuse_redirection(words: &[String]) -> Result<()> {
    if parse(words).iter().any(|argument| argument.name == "out") {
        bail!("`-out` cannot be passed on, because tfleet saves the plan that it shows and applies only that";
            "leave it out");
    }
    let mut words = words.to_vec();
    for suffix in ["", "_plan", "_apply", "_import", "_refresh", "_state", "_state_rm"] {
        let line = env::var(&format!("TF_CLI_ARGS{suffix}")).unwrap_or_default();
        words.extend(shlex::split(&line).unwrap_or_default());
    }
    if let Some(argument) = parse(&words)
        .iter()
        .find(|argument| matches!(argument.name, "state" | "state-out"))
    {
        bail!("`-{}` would make Terraform change another state than the one that tfleet reads", argument.name;
            "leave it out, of TF_CLI_ARGS too, and set `path` in a `backend \"local\"` block");
    }
    Ok(())
}

/// All but the flags that `is_left_out` picks.
pub fn without(words: &[String], is_left_out: impl Fn(&Argument) -> bool) -> Vec<String> {
    let kept = parse(words).into_iter().filter(|argument| !is_left_out(argument));
    kept.flat_map(|argument| argument.words.to_vec()).collect()
}

/// The variables among them. Terraform looks for a file from `dir`.
pub fn assignments(words: &[String], dir: &Path) -> Vec<Assignment> {
    let assignment = |argument: Argument| match argument.name {
        "var" => Assignment::value(argument.value?),
        "var-file" => Some(Assignment::File(paths::resolved(&dir.join(argument.value?)))),
        _ => None,
    };
    parse(words).into_iter().filter_map(assignment).collect()
}

pub fn without_assignments(words: &[String]) -> Vec<String> {
    without(words, |argument| {
        matches!(argument.name, "var" | "var-file") && argument.value.is_some()
    })
}

/// Those that `apply` takes beside a saved plan, which has its variables and targets in it.
pub fn for_apply(words: &[String]) -> Vec<&str> {
    let mut kept = Vec::new();
    for argument in parse(words) {
        if matches!(
            argument.name,
            "parallelism" | "lock" | "lock-timeout" | "compact-warnings"
        ) {
            kept.extend(argument.words.iter().map(String::as_str));
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use tfleet_base::testing::seeded;

    use super::*;

    fn words(line: &str) -> Vec<String> {
        shlex::split(line).unwrap()
    }

    #[test]
    fn out_and_state_are_refused_in_every_spelling() {
        for line in [
            "-out=mine",
            "--out=mine",
            "-out mine",
            "-lock=false -state x",
            "--state-out=x",
        ] {
            assert!(refuse_redirection(&words(line)).is_err(), "{line}");
        }
    }

    #[test]
    fn a_value_that_looks_like_a_flag_is_a_value() {
        assert!(refuse_redirection(&words("-var -out=x -var=state=on")).is_ok());
    }

    #[test]
    fn apply_gets_only_the_flags_that_a_saved_plan_allows() {
        let given = words("-var n=2 -parallelism 1 -target=a.b --lock-timeout=1m");
        assert_eq!(for_apply(&given), ["-parallelism", "1", "--lock-timeout=1m"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_word_is_in_exactly_one_argument(given in vec("-{0,3}(var|out|lock|é)?(=.?)?", 0..6)) {
            let again: Vec<String> = parse(&given).iter().flat_map(|argument| argument.words.to_vec()).collect();
            prop_assert_eq!(again, given);
        }
    }
}
