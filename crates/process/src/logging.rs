//! Shows a command line for `-v`.
//!
//! Users pass secrets in arguments that we cannot recognise, so whatever has the form of a value is masked.

use std::ffi::OsString;
use std::process::Command;

use tfleet_base::secret::{MASK, is_named_like_a_secret, without_credentials};
use tfleet_base::shell;

/// `hidden` are the arguments that are known to be secrets.
pub fn log_start(command: &Command, hidden: &[OsString]) {
    if !log::log_enabled!(log::Level::Debug) {
        return;
    }
    let line = shown_line(command, hidden);
    match command.get_current_dir() {
        Some(dir) => log::debug!("running in {}: {line}", dir.display()),
        None => log::debug!("running: {line}"),
    }
    let variables: Vec<_> = command.get_envs().map(|(name, _)| name.to_string_lossy()).collect();
    if !variables.is_empty() {
        log::trace!(
            "{} gets the variables {}",
            command.get_program().display(),
            variables.join(", ")
        );
    }
}

fn shown_line(command: &Command, hidden: &[OsString]) -> String {
    let program = command.get_program().to_string_lossy();
    let mut words = vec![shell::quote_for_reading(&program)];
    let mut previous = String::new();
    for argument in command.get_args() {
        let word = argument.to_string_lossy().into_owned();
        if hidden.iter().any(|secret| secret == argument) || is_flag_for_a_secret(&previous) {
            words.push(MASK.to_owned());
        } else if matches!(&*program, "ssh" | "scp") && previous == "-o" && is_harmless_ssh_option(&word) {
            words.push(shell::quote_for_reading(&word));
        } else {
            words.push(shown_word(&word));
        }
        previous = word;
    }
    words.join(" ")
}

/// Those that tfleet writes itself. Others come from the user's settings, and a `ProxyCommand` may hold a token.
fn is_harmless_ssh_option(option: &str) -> bool {
    const OURS: &str = "BatchMode ConnectTimeout ControlMaster ControlPath ControlPersist HashKnownHosts HostKeyAlias \
        IdentityFile LogLevel NumberOfPasswordPrompts Port ServerAliveInterval StrictHostKeyChecking UpdateHostKeys \
        User UserKnownHostsFile";
    let name = option.split_once('=').map(|(name, _)| name);
    OURS.split(' ').any(|ours| Some(ours) == name)
}

fn is_flag_for_a_secret(word: &str) -> bool {
    const FURTHER_ENDINGS: [&str; 6] = ["key", "auth", "credentials", "pass", "pw", "pwd"];
    let is_named_so =
        is_named_like_a_secret(&word.replace('-', "_")) || FURTHER_ENDINGS.iter().any(|ending| word.ends_with(ending));
    word.starts_with('-') && !word.contains('=') && is_named_so
}

/// Keeps flags, names and paths. It masks assignments, JSON, and all of a script but its first word.
fn shown_word(word: &str) -> String {
    // A URL with these in its login cannot be cut apart safely.
    let is_odd_url =
        word.contains("://") && word.contains('@') && word.contains(|c: char| c == '=' || c.is_whitespace());
    let is_base64 = word.ends_with('=');
    if word.starts_with(['{', '[']) || is_odd_url || is_base64 {
        return MASK.to_owned();
    }
    if let Some((first, _)) = word.split_once(char::is_whitespace) {
        return format!("{}…", shown_word(first));
    }
    match word.split_once('=') {
        Some((flag, value)) if flag.starts_with("--") || is_terraform_flag(flag) => {
            if is_flag_for_a_secret(flag) {
                format!("{flag}={MASK}")
            } else {
                format!("{flag}={}", shown_word(value))
            }
        }
        Some((name, _)) => format!("{}={MASK}", without_credentials(name)),
        None => without_credentials(word),
    }
}

/// `-eNAME=VALUE` looks just like a flag with one dash, so only Terraform's own keep their values.
fn is_terraform_flag(flag: &str) -> bool {
    let Some(name) = flag.strip_prefix('-') else {
        return false;
    };
    [
        "backend",
        "input",
        "lock",
        "lock-timeout",
        "out",
        "parallelism",
        "replace",
        "target",
        "var",
        "var-file",
    ]
    .contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(line: &str) -> String {
        let words = shlex::split(line).unwrap();
        shown_line(Command::new(&words[0]).args(&words[1..]), &["known".into()])
    }

    #[test]
    fn flags_and_paths_stay() {
        let line = "terraform plan -input=false -out=/a/b -var-file=prod.tfvars --forks=5";
        assert_eq!(shown(line), line);
    }

    #[test]
    fn the_value_of_a_variable_is_masked_in_every_spelling() {
        assert_eq!(
            shown("x -var a=s -var=b=s --extra-vars=c=s -ed=s pillar='{\"e\": \"s\"}' -e '{\"f\":\"s\"}'"),
            "x -var a=(sensitive) -var=b=(sensitive) --extra-vars=c=(sensitive) -ed=(sensitive) \
            pillar=(sensitive)… -e (sensitive)"
        );
    }

    #[test]
    fn the_value_of_a_flag_named_like_a_secret_is_masked() {
        assert_eq!(
            shown("x --api-token s --passwd=s --api-key s c2VjcmV0cw== next"),
            "x --api-token (sensitive) --passwd=(sensitive) --api-key (sensitive) (sensitive) next"
        );
    }

    #[test]
    fn a_script_shows_only_its_first_word() {
        assert_eq!(
            shown("ssh -o Port=22 -- web 'echo s | sudo -S id'"),
            "ssh -o Port=22 -- web echo…"
        );
    }

    #[test]
    fn an_ssh_option_of_the_users_is_masked() {
        assert_eq!(
            shown("ssh -o User=me -o 'ProxyCommand=tunnel --token s' -o SetEnv=KEY=s -o 'SetEnv KEY=s'"),
            "ssh -o User=me -o ProxyCommand=(sensitive)… -o SetEnv=(sensitive) -o SetEnv…"
        );
    }

    #[test]
    fn a_url_loses_its_login_and_a_known_secret_is_masked() {
        assert_eq!(
            shown("x https://me:s@example.com/a known"),
            "x https://example.com/a (sensitive)"
        );
    }

    #[test]
    fn a_password_with_odd_characters_does_not_leave_half_a_url_showing() {
        for url in ["https://me:sec=ret@example.com", "'https://me:sec ret@example.com'"] {
            assert!(!shown(&format!("x {url}")).contains("sec"), "{url}");
        }
    }
}
