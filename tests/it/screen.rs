//! What a person sees of a run on a real terminal.

use snapbox::str;

use crate::support::site::Site;
use crate::support::tmux::Tmux;
use crate::support::{Sandbox, TERRAFORM, snapshot};

#[test]
fn a_wait_says_why_and_for_how_long_and_then_only_the_results_remain() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(
        &sandbox,
        2,
        "[[steps]]\nname = 'greet'\nrun = 'sleep 0.5; cat ~/says'\ntarget = 'web1'",
    );
    site.write(&site.home(1, "says"), "hello\n");
    site.servers[1] = None;
    let terminal = Tmux::open(&sandbox);
    terminal.run("tfleet configure");
    terminal.wait_for("web2: wait, 2s of 5m: exit 255: ssh: connect to host 127.0.0.3");
    site.servers[1] = Some(site.machines.start(3));
    snapshot::assert_matches(
        terminal.wait_for("[exit").trim_end(),
        str![[r#"
==> wait (2 hosts)
==> greet (web1)
web1 | hello

Summary: 2 ok, 0 failed
ok     web1: greet: exit 0
ok     web2: wait: ready
[exit 0]
"#]],
    );
}

#[test]
fn an_interrupt_leaves_no_spinner_behind() {
    let sandbox = Sandbox::new();
    let site = Site::start(
        &sandbox,
        2,
        "[[steps]]\nrun = 'while test -e ~/slow; do sleep 0.1; done'",
    );
    site.write(&site.home(1, "slow"), "");
    let terminal = Tmux::open(&sandbox);
    terminal.run("tfleet configure --batch 1");
    terminal.wait_for("web1: run, 1s");
    terminal.press("C-c");
    snapshot::assert_matches(
        terminal.wait_for("[exit").trim_end(),
        str![[r#"
==> wait (2 hosts)

Batch 1 of 2: web1
==> run (web1)

Summary: 0 ok, 1 failed, 1 skipped
FAILED web1: run: interrupted
skip   web2: rollout: skipped, since the run was interrupted
error: interrupted
 hint: `tfleet configure --batch=1` finishes the work
[exit 2]
"#]],
    );
    site.remove(&site.home(1, "slow"));
}

#[test]
fn an_empty_plan_does_not_print_the_outputs() {
    let sandbox = Sandbox::with(TERRAFORM);
    let vars = serde_json::json!({"ansible_connection": "local", "motto": "shown once"});
    sandbox.declare_in_output(serde_json::json!({"here": {"vars": vars}}));
    assert!(sandbox.run("tfleet up --yes").ok().err.contains("shown once"));
    sandbox.run("tfleet up").ok().never_says("shown once");
}
