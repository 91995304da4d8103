//! Separate hosts in namespaces, which `examples/lab/lab` makes.

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::process::{Child, Stdio};

use super::{Run, Sandbox, TERRAFORM};

pub const PASSWORD: &str = "it's the lab's secret";

/// A sandbox with a copy of `examples/lab`, whose commands run on the lab's network.
pub struct Lab {
    sandbox: Sandbox,
    holder: Child,
}

impl Lab {
    pub fn open() -> Self {
        let mut sandbox = Sandbox::with(TERRAFORM);
        sandbox
            .copy_example("lab")
            .install("salt/bin/salt-ssh")
            .install_ansible();
        sandbox.run("./lab check").ok();
        sandbox.run("ssh-keygen -q -t ed25519 -N '' -f id").ok();

        // The lab ends when this input closes, so it cannot outlive a test that is killed.
        let mut enter = sandbox.command("./lab enter sh -c 'echo $LAB_PROCESS; read line'");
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
        Self { sandbox, holder }
    }

    /// Runs a command on a machine as root, without SSH.
    pub fn on(&self, machine: &str, command: &str) -> Run {
        self.run(&format!("./lab exec {machine} {command}"))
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
