//! What a person sees of a run on a real terminal.

use snapbox::str;

use crate::support::farm::{BY_KEY, Farm};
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

Batch 1 of 2: web1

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
    assert!(sandbox.run("tfleet up -v --yes").ok().err.contains("Outputs:"));
    sandbox.run("tfleet up -v").ok().never_says("shown once");
}

#[test]
fn a_rollout_of_two_batches_fits_a_screen_and_the_log_has_the_rest() {
    let steps = "[[steps]]\nwhen = 'health'\nrun = 'echo checking'";
    let farm = Farm::with_steps(TERRAFORM, steps, &[("main.tf", BY_KEY)]);
    farm.run("tfleet up --yes -- -var size=2").ok();
    let terminal = Tmux::open(&farm);
    terminal.run("tfleet up --yes -- -var image=v2 -var size=2");
    let screen = terminal.wait_for("[exit");
    assert!(
        screen.contains("[exit 0]") && screen.trim_end().lines().count() <= 30,
        "{screen}"
    );
    assert!(
        !screen.contains("checking") && !screen.contains("Creation complete"),
        "{screen}"
    );
    let log = farm.run("tfleet logs").ok().out;
    assert!(log.contains("checking") && log.contains("Creation complete"), "{log}");
}

#[test]
fn a_live_line_has_the_phase_and_the_budgets_health_and_a_failure_has_its_last_words() {
    let sandbox = Sandbox::new();
    let steps = "[[steps]]\nname = 'release'\n\
        run = 'echo disk is full; while test -e ~/slow; do sleep 0.1; done; echo giving up >&2; test ! -e ~/bad'\n\
        [[steps]]\nwhen = 'health'\nrun = 'true'";
    let site = Site::start(&sandbox, 3, steps);
    site.run("tfleet configure").ok().never_says("disk is full");
    site.write(&site.home(1, "slow"), "").write(&site.home(1, "bad"), "");
    let terminal = Tmux::open(&sandbox);
    terminal.run("tfleet configure");
    terminal.wait_for("web1: release, 1s (2 of 3 available): disk is full");
    site.remove(&site.home(1, "slow"));
    let screen = terminal.wait_for("[exit");
    assert!(screen.contains("web1 | disk is full\nweb1 | giving up\n"), "{screen}");
    assert!(screen.contains("`tfleet logs`"), "{screen}");
}

#[test]
fn a_question_is_seen_however_a_step_asks_it() {
    for (script, question) in [
        ("echo Ready?; read answer", "Ready?"),
        (
            "echo About to go on; printf \"Sure? \"; read answer",
            "About to go on\nask | Sure?",
        ),
        ("sleep 0.5; printf \"Well? \" >/dev/tty; read answer", "Well?"),
        (
            "stty -echo; printf \"Password: \" >/dev/tty; read answer; stty echo",
            "Password:",
        ),
    ] {
        let sandbox = Sandbox::new();
        let steps = format!("[[steps]]\nname = 'ask'\ncommand = ['sh', '-c', '{script}; test $answer = yes']");
        let _site = Site::start(&sandbox, 1, &steps);
        let terminal = Tmux::open(&sandbox);
        terminal.run("tfleet configure");
        terminal.wait_for(question);
        // It must outlast some frames of the live lines.
        std::thread::sleep(std::time::Duration::from_millis(500));
        terminal.wait_for(question);
        terminal.type_line("yes");
        assert!(terminal.wait_for("[exit").contains("[exit 0]"), "{script}");
    }
}
