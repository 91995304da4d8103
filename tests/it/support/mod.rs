//! A folder with its own home and environment, so that no test sees the developer's credentials or config.

mod background;
mod clones;
pub mod clouds;
pub mod farm;
pub mod lab;
pub mod manual;
mod plans;
mod run;
pub mod salt_master;
pub mod servers;
pub mod site;
pub mod snapshot;
pub mod sshd;
pub mod tmux;

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use self::background::Background;
pub use self::run::Run;
pub use self::snapshot::Cases;

pub const TERRAFORM: &str = "terraform/bin/terraform";
pub const TOFU: &str = "opentofu/bin/tofu";
pub const TERRAGRUNT: &str = "terragrunt/bin/terragrunt";
pub const TERRAFORM_0_12: &str = "terraform-0.12/bin/terraform";

/// The folders that `scripts/install-tools test` makes.
const QUICK_TOOLS: [&str; 6] = ["terraform", "opentofu", "terragrunt", "servers", "salt", "ansible"];

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A program or folder that `scripts/install-tools` installs. A missing one fails the test.
pub fn tool(name: &str) -> PathBuf {
    if tfleet_base::env::var("TFLEET_TESTS_ARE_QUICK").is_some() {
        let is_quick = QUICK_TOOLS.iter().any(|folder| Path::new(name).starts_with(folder));
        assert!(
            is_quick,
            "this test needs {name}, so list it as slow in .config/nextest.toml"
        );
    }
    let path = repository().join(".tools").join(name);
    assert!(
        path.exists(),
        "{} is missing: run scripts/install-tools slow",
        path.display()
    );
    path
}

pub struct Sandbox {
    root: tempfile::TempDir,
    pub dir: PathBuf,
    env: BTreeMap<String, String>,
    /// The words before every command.
    prefix: Vec<String>,
}

impl Sandbox {
    pub fn new() -> Self {
        let root = tempfile::Builder::new().prefix("tf").tempdir().unwrap();
        let [dir, home, bin] = ["project", "home", "bin"].map(|name| root.path().join(name));
        for folder in [&dir, &home, &bin] {
            std::fs::create_dir(folder).unwrap();
        }
        symlink(env!("CARGO_BIN_EXE_tfleet"), bin.join("tfleet")).unwrap();
        let env = [
            ("HOME", home.display().to_string()),
            ("PATH", format!("{}:/usr/bin:/bin:/usr/sbin", bin.display())),
            ("LANG", "C.UTF-8".into()),
            ("CHECKPOINT_DISABLE", "1".into()),
            // What Python's libraries deprecate depends on the day that they were installed.
            ("PYTHONWARNINGS", "ignore".into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
            // An sshd that is not root cannot hand out a terminal where /dev/pts has no `tty` group.
            ("ANSIBLE_SSH_USETTY", "false".into()),
            // A closed port, so that any call to the outside fails at once.
            ("HTTPS_PROXY", "http://127.0.0.1:9".into()),
            ("NO_PROXY", "127.0.0.1,localhost".into()),
        ];
        let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Self {
            root,
            dir,
            env,
            prefix: Vec::new(),
        }
    }

    /// A sandbox that has one of the tools on its `PATH`.
    pub fn with(program: &str) -> Self {
        let sandbox = Self::new();
        sandbox.install(program);
        sandbox
    }

    /// A sandbox whose only source is this fleet document.
    pub fn with_fleet(document: Value) -> Self {
        let sandbox = Self::new();
        sandbox
            .write("fleet.json", document.to_string())
            .write("tfleet.toml", "sources = ['fleet.json']\n");
        sandbox
    }

    pub fn with_state(resources: Vec<Value>) -> Self {
        let sandbox = Self::new();
        sandbox.write("terraform.tfstate", state(resources));
        sandbox
    }

    /// A path beside the project folder.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn install(&self, program: &str) -> &Self {
        let path = tool(program);
        self.link(&path, path.file_name().unwrap().to_str().unwrap())
    }

    /// Puts a program on `PATH` under a name.
    pub fn link(&self, program: &Path, name: &str) -> &Self {
        let link = self.outside("bin").join(name);
        let _ = std::fs::remove_file(&link);
        symlink(program, link).unwrap();
        self
    }

    pub fn install_ansible(&self) -> &Self {
        self.install("ansible/bin/ansible")
            .install("ansible/bin/ansible-playbook")
            .install("ansible/bin/ansible-inventory")
    }

    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn unset(&mut self, name: &str) {
        self.env.remove(name);
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.dir.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
        self
    }

    /// Written by another process, since a file that a forking thread still holds open cannot be run.
    pub fn script(&self, name: &str, body: &str) -> &Self {
        self.feed(
            &format!("sh -c 'cat > {name} && chmod +x {name}'"),
            format!("#!/bin/sh\n{body}\n"),
        )
        .ok();
        self
    }

    pub fn append(&self, name: &str, content: &str) -> &Self {
        self.write(name, self.read(name) + content)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.dir.join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// The lines that steps and provisioners have added to `../log` since the last call.
    pub fn log(&self) -> String {
        let log = self.run("cat ../log").out;
        self.write("../log", "");
        log.lines().collect::<Vec<_>>().join(", ")
    }

    pub fn exists(&self, name: &str) -> bool {
        self.dir.join(name).exists()
    }

    pub fn remove(&self, name: &str) {
        self.run(&format!("rm -r {name}")).ok();
    }

    pub fn mode(&self, name: &str) -> u32 {
        self.dir.join(name).metadata().unwrap().permissions().mode() & 0o777
    }

    /// Writes Terraform code whose output `tfleet` has these hosts.
    pub fn declare_in_output(&self, hosts: Value) -> &Self {
        self.write(
            "main.tf.json",
            json!({"output": {"tfleet": {"value": {"hosts": hosts}}}}).to_string(),
        )
    }

    pub fn copy_example(&self, name: &str) -> &Self {
        self.run(&format!("cp -RL {}/examples/{name}/. .", repository().display()))
            .ok();
        self
    }

    /// A command line, split as a shell would. Leading `NAME=value` words set variables.
    pub fn command(&self, line: &str) -> Command {
        let words = shlex::split(line).unwrap();
        let settings = words.iter().map_while(|word| word.split_once('=')).collect::<Vec<_>>();
        let mut arguments = self.prefix.iter().chain(&words[settings.len()..]);
        let mut command = Command::new(arguments.next().unwrap());
        command
            .args(arguments)
            .current_dir(&self.dir)
            .env_clear()
            .envs(&self.env)
            .envs(settings);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn run(&self, line: &str) -> Run {
        Run::of(
            line,
            self.command(line)
                .output()
                .unwrap_or_else(|error| panic!("{line}: {error}")),
        )
    }

    /// The same in a folder of the project.
    pub fn run_in(&self, folder: &str, line: &str) -> Run {
        Run::of(
            line,
            self.command(line).current_dir(self.dir.join(folder)).output().unwrap(),
        )
    }

    /// Runs a command whose stdout is a pipe that nobody reads any more.
    pub fn run_unread(&self, line: &str) -> Run {
        let (_, closed) = std::io::pipe().unwrap();
        Run::of(line, self.command(line).stdout(closed).output().unwrap())
    }

    pub fn start(&self, line: &str) -> Background {
        Background::start(line, self.command(line))
    }

    /// The same for a command that waits for an answer, which never comes.
    pub fn start_with_open_input(&self, line: &str) -> Background {
        let mut command = self.command(line);
        command.stdin(Stdio::piped());
        Background::start(line, command)
    }

    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Run {
        let mut child = self.command(line).stdin(Stdio::piped()).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        Run::of(line, child.wait_with_output().unwrap())
    }

    /// The names that `tfleet hosts` prints, on one line.
    #[track_caller]
    pub fn hosts(&self, arguments: &str) -> String {
        self.run(&format!("tfleet hosts {arguments}")).ok().words()
    }
}

/// A format 4 state.
pub fn state(resources: Vec<Value>) -> String {
    json!({
        "version": 4,
        "terraform_version": "1.9.0",
        "serial": 1,
        "lineage": "test",
        "outputs": {},
        "resources": resources,
    })
    .to_string()
}

/// A resource with one instance, from an address like `data.aws_ami.base`.
pub fn resource(address: &str, attributes: Value) -> Value {
    let (mode, address) = address
        .strip_prefix("data.")
        .map_or(("managed", address), |rest| ("data", rest));
    let (kind, name) = address.split_once('.').unwrap();
    json!({"mode": mode, "type": kind, "name": name, "instances": [{"schema_version": 0, "attributes": attributes}]})
}

#[track_caller]
pub fn eventually(what: &str, mut is_true: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_true() {
        assert!(
            started.elapsed() < Duration::from_secs(240),
            "gave up waiting for {what}"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// For a deadline that one thing must miss and another must meet. How long the second takes depends on what else the
/// machine is doing, so `attempt` gets more seconds until its stderr says `in_time`. The caller judges the last run,
/// in whose stderr `[DEADLINE]` stands for exactly the time that it was given.
pub fn with_enough_time(first_seconds: u64, in_time: &str, mut attempt: impl FnMut(u64) -> Run) -> Run {
    let mut seconds = first_seconds;
    loop {
        let mut run = attempt(seconds);
        if run.err.contains(in_time) || seconds == first_seconds * 9 {
            let deadline = humantime::format_duration(Duration::from_secs(seconds));
            run.err = run.err.replace(&format!(" {deadline}"), " [DEADLINE]");
            return run;
        }
        seconds *= 3;
    }
}

/// Signals a process that the test started.
pub fn signal(child: &std::process::Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}
