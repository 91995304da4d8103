//! What a `salt` step's arguments say. They are salt-ssh's, and a master takes those that name a function.

use tfleet_base::bail;
use tfleet_base::error::Result;

use super::returns::Function;

/// Ours: the step goes through salt-ssh even to minions.
pub const VIA_SSH: &str = "--via-ssh";
/// These change what is shown or how Salt gets to the host, and not what is done there.
pub const HARMLESS_FLAGS: [&str; 9] = [
    "-v",
    "--verbose",
    "-t",
    "--regen-thin",
    "-w",
    "--wipe",
    "-W",
    "--rand-thin-dir",
    VIA_SSH,
];
/// The functions that obey `test=True`. Any other would do its work all the same.
const WITH_DRY_RUN: [&str; 7] = [
    "state.apply",
    "state.highstate",
    "state.sls",
    "state.sls_id",
    "state.single",
    "state.top",
    "state.high",
];

pub fn has_dry_run(arguments: &[String]) -> bool {
    let function = arguments.iter().find(|word| is_function(word));
    !is_raw(arguments) && function.is_some_and(|function| WITH_DRY_RUN.contains(&function.as_str()))
}

/// Whether the arguments themselves keep a state function from changing anything.
pub fn ask_for_dry_run(arguments: &[String]) -> bool {
    let is_on = |value: &str| !["false", "no", "off", "none", "null", "0", ""].contains(&value.to_lowercase().as_str());
    let mut keywords = arguments.iter().filter_map(|word| word.split_once('='));
    let has_keyword = keywords.any(|(key, value)| ["test", "mock"].contains(&key) && is_on(value));
    has_dry_run(arguments) && has_keyword || arguments.iter().any(|word| word == "state.test")
}

/// Whether the top file says which states run.
pub fn is_highstate(arguments: &[String]) -> bool {
    let mut words = arguments.iter().skip_while(|word| !is_function(word));
    let is_whole = words
        .next()
        .is_some_and(|it| ["state.apply", "state.highstate", "state.test"].contains(&&**it));
    is_whole && words.all(|word| word.starts_with('-') || word.contains('=') && !word.starts_with("mods="))
}

/// The arguments of a highstate, made to show its top file instead.
pub fn for_showing_top(arguments: &[String]) -> Vec<String> {
    let show = |word: &String| {
        if is_function(word) {
            "state.show_top".to_owned()
        } else {
            word.clone()
        }
    };
    arguments.iter().map(show).collect()
}

fn is_raw(arguments: &[String]) -> bool {
    arguments.iter().any(|word| word == "-r" || word.starts_with("--raw"))
}

fn is_function(word: &str) -> bool {
    let (module, function) = word.split_once('.').unwrap_or_default();
    [module, function]
        .iter()
        .all(|name| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_'))
}

/// For salt-ssh.
pub fn for_run(arguments: &[String], is_dry_run: bool) -> Vec<&str> {
    let mut words: Vec<&str> = arguments
        .iter()
        .map(String::as_str)
        .filter(|word| *word != VIA_SSH)
        .collect();
    if is_dry_run {
        words.retain(|word| !word.starts_with("test="));
        words.push("test=True");
    }
    words
}

/// A function and its arguments, for a master.
pub struct Call {
    pub function: String,
    arguments: Vec<String>,
}

impl Call {
    /// `None` for a step that is salt-ssh's on every host.
    pub fn of(arguments: &[String]) -> Result<Option<Self>> {
        if is_raw(arguments) || arguments.iter().any(|word| word == VIA_SSH) {
            return Ok(None);
        }
        let mut words = arguments
            .iter()
            .filter(|word| !HARMLESS_FLAGS.contains(&word.as_str()))
            .cloned();
        let function = words.next().unwrap_or_default();
        let arguments: Vec<String> = words.collect();
        let is_flag =
            |word: &&String| word.starts_with('-') && word.trim_start_matches('-').starts_with(char::is_alphabetic);
        if let Some(flag) = [&function].into_iter().chain(&arguments).find(is_flag) {
            // Its value may be a password.
            let flag = flag.split('=').next().unwrap_or_default();
            bail!("`{flag}` is a flag of salt-ssh, and this step runs through the master";
                "leave it out, or set `salt_ssh = true` on the step");
        }
        if !is_function(&function) {
            bail!("the step names no function of Salt's"; "start its arguments with one, such as `state.apply`");
        }
        Ok(Some(Self { function, arguments }))
    }

    pub fn arguments(&self, is_dry_run: bool) -> Vec<&str> {
        for_run(&self.arguments, is_dry_run)
    }

    pub fn kind(&self) -> Function {
        if self.function.starts_with("state.") {
            Function::State
        } else {
            Function::Other
        }
    }

    pub fn takes_environment(&self) -> bool {
        WITH_DRY_RUN.contains(&self.function.as_str()) || self.function == "state.test"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(line: &str) -> Result<Option<Call>> {
        Call::of(&shlex::split(line).unwrap())
    }

    #[test]
    fn only_a_function_that_obeys_test_has_a_dry_run() {
        let has = |line| has_dry_run(&shlex::split(line).unwrap());
        assert!(has("state.apply web.conf") && has("--wipe state.highstate"));
        assert!(!has("cmd.run state.apply") && !has("-r state.apply") && !has("state.orchestrate") && !has(""));
    }

    #[test]
    fn a_master_gets_the_function_without_the_flags_that_only_say_how_to_connect() {
        let call = call("--wipe state.apply web test=False").unwrap().unwrap();
        assert_eq!(
            (&*call.function, call.arguments(true)),
            ("state.apply", vec!["web", "test=True"])
        );
    }

    #[test]
    fn a_raw_command_stays_with_salt_ssh_and_another_flag_is_refused_without_its_value() {
        assert!(call("-r uptime").unwrap().is_none() && call("state.apply --via-ssh").unwrap().is_none());
        let refusal = call("state.apply --passwd=hunter2").err().unwrap();
        assert_eq!(
            refusal.message,
            "`--passwd` is a flag of salt-ssh, and this step runs through the master"
        );
    }
}
