//! The step that runs a program of the user's, once, on this computer.

use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_model::outcome::Outcome;
use tfleet_process as process;
use tfleet_process::Job;
use tfleet_tools::tool::{Code, LineKind, Preflight, StepContext, StepRequest};

pub const STEP: &str = "command";
const INTERPRETERS: [&str; 9] = ["sh", "bash", "dash", "zsh", "python", "ruby", "perl", "node", "pwsh"];
/// Linux allows 128 KiB for one variable, its name included.
const MOST_BYTES_IN_VARIABLE: usize = 128 * 1024 - "TFLEET_HOSTS=\0".len();

pub fn check(preflight: &Preflight, words: &[String]) -> Result<()> {
    let program = preflight.project.program(&words[0]);
    if !preflight.plan.writes_file(&program) {
        process::find_program(program)?;
    }
    Ok(())
}

/// The program if the project holds it, or else the script that an interpreter is given.
/// Any other argument may name a file that the program writes.
pub fn find_code(code: &mut Code, words: &[String]) {
    let program = words[0].rsplit('/').next().unwrap_or_default();
    let script = if INTERPRETERS.contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')) {
        words[1..].iter().find(|word| !word.starts_with('-'))
    } else {
        Some(&words[0]).filter(|path| path.contains('/'))
    };
    if let Some(script) = script
        && code.shortest(script.as_ref()).is_relative()
        && code.project.absolute(script).is_file()
    {
        code.add(script);
    }
}

pub fn run(context: &StepContext, words: &[String], request: &StepRequest) -> Result<Vec<Outcome>> {
    let scratch = context.scratch()?;
    let names = request.names();
    let file = scratch.write("hosts", &names)?;
    let mut command = context.project.command(&words[0])?;
    command.args(&words[1..]).env("TFLEET_HOSTS_FILE", &file);
    if names.trim_end().len() <= MOST_BYTES_IN_VARIABLE {
        command.env("TFLEET_HOSTS", names.trim_end());
    } else {
        // Left unset, it would let a loop over the hosts do nothing and succeed.
        log::warn!(
            "the hosts' names do not fit in TFLEET_HOSTS, so `{}` must read TFLEET_HOSTS_FILE",
            words[0]
        );
        command.env("TFLEET_HOSTS", format!("@{}", file.display()));
    }
    // We know nothing of the user's program, so any argument may be a secret.
    let job = Job::new(command)
        .hiding_arguments(|_| true)
        .showing_prompts()
        .timeout(request.timeout);
    let finished = context.run_here(job, request, |_, _| LineKind::Output)?;
    if finished.timed_out() {
        return Err(request.timed_out());
    }
    if !finished.success() {
        let error = error!("`{}` failed with {}", words[0], context.failure_reason(&finished));
        if process::Terminal::in_foreground().is_none() && finished.stderr.contains("/dev/tty") {
            return Err(error.hint("it wants to prompt, and there is no terminal to answer on"));
        }
        return Err(error);
    }
    Ok(context.outcome_of_each(request.hosts, request.step, &Ok(finished.ending())))
}
