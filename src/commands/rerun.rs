//! The command that finishes what a failed run left, with the arguments that matter and none of their secrets.

use tfleet_base::redactor::Redactor;
use tfleet_base::secret::without_credentials;
use tfleet_base::{env, shell};
use tfleet_config::{DEFAULT_WORKSPACE, Flags};
use tfleet_inventory::terraform::arguments;
use tfleet_inventory::terraform::arguments::Argument;
use tfleet_model::plan::Plan;
use tfleet_rollout::Scope;

pub struct Rerun<'a> {
    pub flags: &'a Flags,
    pub workspace: &'a str,
    /// The target and the flags of the command itself.
    pub own_arguments: &'a [String],
    pub scope: Scope,
    /// No record says which hosts the run was meant for.
    pub needs_all_hosts: bool,
    /// Whether a tool was given some. Any of them may be a secret.
    pub further_arguments: bool,
    /// Set for a rollback, whose flags are those of its checkout.
    pub goes_back_to: Option<u64>,
    /// Set for `up`.
    pub apply: Option<Apply<'a>>,
}

pub struct Apply<'a> {
    pub arguments: &'a [String],
    pub plan: &'a Plan,
    pub redactor: &'a Redactor,
}

/// What is left to do.
#[derive(Clone, Copy, PartialEq)]
pub enum Remaining {
    /// The apply itself did not finish.
    Plan,
    /// The records show what is left.
    Unfinished,
    /// There is work on hosts that no record has as unfinished, such as those of a static inventory.
    Everything,
}

impl Rerun<'_> {
    pub fn hint(&self, remaining: Remaining) -> String {
        if let Some(run) = self.goes_back_to {
            return format!("`tfleet rollback --to {run}` finishes the work");
        }
        let mut words = vec!["tfleet".to_owned()];
        words.extend(self.global_flags());
        words.push(if self.apply.is_some() { "up" } else { "configure" }.to_owned());
        if remaining != Remaining::Everything && !self.needs_all_hosts {
            words.push(
                if self.scope == Scope::Outdated {
                    "--outdated"
                } else {
                    "--changed"
                }
                .to_owned(),
            );
        }
        words.extend(self.own_arguments.iter().map(|word| shell::quote_for_reading(word)));
        let passed_on = self
            .apply
            .as_ref()
            .map(|apply| apply.words(remaining))
            .unwrap_or_default();
        if !passed_on.is_empty() {
            words.push("--".to_owned());
            words.extend(passed_on);
        }
        let conditions = self.conditions();
        if conditions.is_empty() {
            return format!("`{}` finishes the work", words.join(" "));
        }
        format!(
            "`{}`, with {}, finishes the work",
            words.join(" "),
            conditions.join(" and ")
        )
    }

    /// What shaped the run and is not in the hint's command line.
    fn conditions(&self) -> Vec<String> {
        let mut conditions = Vec::new();
        if self.further_arguments {
            conditions.push("the same arguments for the tools".to_owned());
        }
        for prefix in ["TF_VAR_", "TF_CLI_ARGS"] {
            if self.apply.is_some() && env::all().any(|(name, _)| name.starts_with(prefix)) {
                conditions.push(format!("the same {prefix} variables"));
            }
        }
        if self.workspace != DEFAULT_WORKSPACE && self.flags.requested_workspace().is_none() && self.flags.env.is_none()
        {
            conditions.push(format!("the workspace `{}` selected", self.workspace));
        }
        conditions
    }

    fn global_flags(&self) -> Vec<String> {
        let mut words = Vec::new();
        if let Some(dir) = &self.flags.dir {
            words.extend(["--dir".to_owned(), shell::quote_for_reading(&dir.display().to_string())]);
        }
        if let Some(name) = &self.flags.env {
            words.extend(["--env".to_owned(), shell::quote_for_reading(name)]);
        }
        for source in &self.flags.from {
            let has_credentials = without_credentials(source) != *source;
            let shown = if has_credentials {
                format!("\"{}\"", placeholder("STATE_URL"))
            } else {
                shell::quote_for_reading(source)
            };
            words.extend(["--from".to_owned(), shown]);
        }
        if let Some(workspace) = self.flags.requested_workspace() {
            words.extend(["--workspace".to_owned(), shell::quote_for_reading(&workspace)]);
        }
        if self.flags.discover {
            words.push("--discover".to_owned());
        }
        words
    }
}

impl Apply<'_> {
    fn words(&self, remaining: Remaining) -> Vec<String> {
        let mut words = Vec::new();
        for argument in arguments::parse(self.arguments) {
            match self.secret_variable(&argument) {
                Some(name) => words.extend(["-var".to_owned(), format!("\"{name}={}\"", placeholder(name))]),
                // The apply has done these, and would do them again.
                None if remaining != Remaining::Plan && matches!(argument.name, "replace" | "invoke") => {}
                None => words.extend(argument.words.iter().map(|word| shell::quote_for_reading(word))),
            }
        }
        words
    }

    fn secret_variable<'a>(&self, argument: &Argument<'a>) -> Option<&'a str> {
        let (name, value) = argument.value.filter(|_| argument.name == "var")?.split_once('=')?;
        crate::team::variables::is_secret(self.plan, self.redactor, name, value).then_some(name)
    }
}

/// A shell refuses to run this until the variable is set, so a pasted hint cannot apply an empty value.
fn placeholder(name: &str) -> String {
    format!(
        "${{{}:?}}",
        name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    )
}

#[cfg(test)]
mod tests {

    use serde_json::json;
    use tfleet_base::redactor::Redactor;

    use super::*;

    fn terraform_words(line: &str) -> String {
        let plan = json!({
            "variables": {"n": {}, "marked": {}, "db_password": {}, "login": {}},
            "configuration": {"root_module": {"variables": {"marked": {"sensitive": true}}}},
        });
        let apply = Apply {
            arguments: &shlex::split(line).unwrap(),
            plan: &serde_json::from_value(plan).unwrap(),
            redactor: &Redactor::new(["root:hunter22"]),
        };
        apply.words(Remaining::Unfinished).join(" ")
    }

    #[test]
    fn variables_and_targets_are_repeated_and_a_replacement_is_not() {
        let given = r#"-var n=2 -replace a.b -var-file=prod.tfvars '-target=a.b["c"]' -replace=a.c"#;
        assert_eq!(
            terraform_words(given),
            r#"-var n=2 -var-file=prod.tfvars '-target=a.b["c"]'"#
        );
    }

    #[test]
    fn each_kind_of_secret_variable_becomes_a_placeholder() {
        for (name, value) in [
            ("marked", "x"),
            ("db_password", "x"),
            ("ephemeral", "x"),
            ("login", "hunter22"),
        ] {
            let expected = format!(r#"-var "{name}=${{{}:?}}""#, name.to_uppercase());
            assert_eq!(terraform_words(&format!("-var={name}={value}")), expected);
        }
    }
}
