//! Separate hosts in namespaces, which `examples/lab/lab` makes.

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Run, Sandbox, TERRAFORM, repository, tool};

pub const PASSWORD: &str = "it's the lab's secret";

/// A sandbox with a copy of `examples/lab`, whose commands run on the lab's network.
pub struct Lab {
    sandbox: Sandbox,
    holder: Child,
    script: &'static str,
}

impl Lab {
    pub fn open() -> Self {
        let sandbox = Sandbox::with(TERRAFORM);
        sandbox
            .copy_example("lab")
            .run("ssh-keygen -q -t ed25519 -N '' -f id")
            .ok();
        Self::enter(sandbox, "./lab")
    }

    /// A copy of `examples/team`, as far as its README goes before `tfleet init`.
    pub fn of_team() -> Self {
        let sandbox = Sandbox::with(TERRAFORM);
        sandbox
            .run(&format!("cp -R {}/examples/lab ..", repository().display()))
            .ok();
        sandbox.copy_example("team").run("mkdir keys").ok();
        sandbox.run("ssh-keygen -q -t ed25519 -N '' -f keys/id").ok();
        let lab = Self::enter(sandbox, "../lab/lab");
        lab.run("../lab/lab create monitor --key keys/id.pub public=198.18.0.5")
            .ok();
        lab
    }

    /// A copy of `examples/salt-master`, whose machines can install this one of the tools' Salts.
    pub fn of_salt_master(salt: &str) -> Self {
        let mut sandbox = Sandbox::with(TERRAFORM);
        sandbox.set("TF_VAR_salt", tool(salt).display());
        sandbox
            .run(&format!("cp -R {}/examples/lab ..", repository().display()))
            .ok();
        sandbox
            .copy_example("salt-master")
            .run("ssh-keygen -q -t ed25519 -N '' -f id")
            .ok();
        let lab = Self::enter(sandbox, "../lab/lab");
        lab.install(&format!("{salt}/bin/salt-ssh"));
        lab
    }

    /// A copy of an example whose machines need only the key `id`.
    pub fn of_example(name: &str) -> Self {
        let sandbox = Sandbox::with(TERRAFORM);
        sandbox
            .run(&format!("cp -R {}/examples/lab ..", repository().display()))
            .ok();
        sandbox
            .copy_example(name)
            .run("ssh-keygen -q -t ed25519 -N '' -f id")
            .ok();
        Self::enter(sandbox, "../lab/lab")
    }

    fn enter(mut sandbox: Sandbox, script: &'static str) -> Self {
        sandbox.install("salt/bin/salt-ssh").install_ansible();
        sandbox.run(&format!("{script} check")).ok();

        // The lab ends when this input closes, so it cannot outlive a test that is killed.
        let mut enter = sandbox.command(&format!("{script} enter sh -c 'echo $LAB_PROCESS; read line'"));
        let mut holder = enter.stdin(Stdio::piped()).spawn().unwrap();
        let process = BufReader::new(holder.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        sandbox
            .set("LAB_PROCESS", &process)
            .set("LAB_PASSWORD", PASSWORD)
            .set("TF_VAR_password", PASSWORD);
        // A shared connection would outlive the lab.
        sandbox.set("ANSIBLE_SSH_ARGS", "-C").unset("ANSIBLE_SSH_USETTY");
        sandbox.prefix = ["nsenter", "--net", "--target", &process].map(str::to_owned).to_vec();
        Self {
            sandbox,
            holder,
            script,
        }
    }

    /// One request to the web tier behind a balancer.
    pub fn ask(&self, balancer: &str) -> Run {
        self.run(&format!("curl -fsS --max-time 30 {balancer}:8000/app"))
    }

    /// Runs a command on a machine as root, without SSH.
    pub fn on(&self, machine: &str, command: &str) -> Run {
        self.run(&format!("{} exec {machine} {command}", self.script))
    }
}

impl Deref for Lab {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        drop(self.holder.stdin.take());
        self.holder.wait().unwrap();
    }
}

/// Does `work`, and returns with it all that a client printed which kept asking meanwhile.
pub fn answers_during<T>(ask: impl Fn() -> Run + Sync, work: impl FnOnce() -> T) -> (T, Vec<String>) {
    struct StopOnDrop<'a>(&'a AtomicBool);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            let mut answers = Vec::new();
            while !is_over.load(Ordering::Relaxed) {
                let asked = ask();
                answers.push((asked.out + &asked.err).trim().to_owned());
                std::thread::sleep(std::time::Duration::from_millis(150));
            }
            answers
        });
        let stop = StopOnDrop(&is_over);
        let done = work();
        drop(stop);
        (done, client.join().unwrap())
    })
}
