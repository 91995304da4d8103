//! The steps that run before Terraform destroys or replaces a host.

use snapbox::str;

use crate::support::servers::Server;
use crate::support::sshd::Machines;
use crate::support::{Sandbox, TERRAFORM};

/// `web0` and `web1`, applied and configured. Draining notes the fleet that it sees, and fails where `~/busy` exists.
fn two_hosts(sandbox: &Sandbox) -> Vec<Server> {
    let machines = Machines::new(sandbox);
    let Machines { port, user, key, .. } = &machines;
    let code = format!(
        r#"variable "hosts" {{ default = 2 }}
           resource "terraform_data" "machine" {{
             count = var.hosts
             input = "127.0.0.${{count.index + 2}}"
           }}
           resource "tfleet_host" "web" {{
             count         = var.hosts
             name          = "web${{count.index}}"
             address       = terraform_data.machine[count.index].output
             port          = {port}
             user          = "{user}"
             identity_file = {key:?}
           }}"#
    );
    let steps = "[[steps]]\nrun = 'true'\n\
        [[steps]]\nname = 'drain'\nwhen = 'before-destroy'\nrun = 'test ! -e ~/busy'\n\
        [[steps]]\nwhen = 'before-destroy'\ncommand = ['sh', '-c', 'echo $TFLEET_HOSTS of $(tfleet hosts) >>drained']\n";
    sandbox
        .write("main.tf", code)
        .write("tfleet.toml", steps)
        .write("drained", "");
    let servers = vec![machines.start(2), machines.start(3)];
    sandbox.run("tfleet init").ok();
    sandbox.run("tfleet up --yes").ok();
    servers
}

#[test]
fn they_run_on_the_hosts_that_go_after_the_question_and_in_the_fleet_as_it_was() {
    let sandbox = Sandbox::with(TERRAFORM);
    let _servers = two_hosts(&sandbox);
    sandbox.feed("tfleet up -- -var hosts=1", "no\n").exits(2);
    assert_eq!(sandbox.read("drained"), "");

    sandbox
        .run("tfleet up --yes -- '-replace=terraform_data.machine[0]'")
        .ok();
    sandbox.run("tfleet up --yes -- -var hosts=1").ok();
    sandbox.run("tfleet down --yes").ok();
    assert_eq!(
        sandbox.read("drained"),
        "web0 of web0 web1\nweb1 of web0 web1\nweb0 of web0\n"
    );
}

#[test]
fn a_failure_applies_nothing_and_a_drained_host_is_unfinished() {
    let sandbox = Sandbox::with(TERRAFORM);
    let _servers = two_hosts(&sandbox);
    let state = sandbox.read("terraform.tfstate");
    sandbox.write("../machine3/busy", "");
    sandbox.run("tfleet down --yes").shows(str![[r#"
exit 1
--- stderr
...
Summary: 1 ok, 1 failed
ok     web0: drain: exit 0; command: exit 0
FAILED web1: drain: exit 1
error: 1 of 2 hosts failed: web1
 hint: nothing was applied; run this again, or bring the hosts back with `tfleet configure --changed`
"#]]);
    assert_eq!(sandbox.read("terraform.tfstate"), state);
    assert_eq!(
        sandbox.status()[0],
        "web0: unfinished: its before-destroy steps were started, and it is still there"
    );
    assert_eq!(sandbox.run("tfleet configure --changed").ok().summary().len(), 2);
}

#[test]
fn a_dead_machine_stops_the_run_before_any_host_is_drained_until_it_is_named() {
    let sandbox = Sandbox::with(TERRAFORM);
    let mut servers = two_hosts(&sandbox);
    servers.pop();
    sandbox.append("tfleet.toml", "[ssh]\nwait = '1s'\n");
    let stopped = sandbox.run("tfleet down --yes --dead wbe1").exits(1);
    assert!(stopped.err.ends_with("add `--dead web1`\n"), "{stopped}");
    let summary = stopped.summary();
    assert_eq!(
        summary[0],
        "skip web0: rollout: skipped, since another host did not answer"
    );
    assert_eq!(sandbox.read("drained"), "");

    sandbox.run("tfleet down --yes --dead web1").ok();
    assert_eq!(sandbox.read("drained"), "web0 of web0 web1\n");
}

#[test]
fn a_host_that_is_only_taken_out_of_the_state_is_not_drained() {
    let sandbox = Sandbox::with(TERRAFORM);
    let _servers = two_hosts(&sandbox);
    let removed = |address| format!("removed {{\n from = {address}\n lifecycle {{ destroy = false }}\n}}\n");
    sandbox.write("main.tf", removed("terraform_data.machine"));
    sandbox.run("tfleet up --yes").ok();
    assert_eq!(sandbox.read("drained"), "");
}
