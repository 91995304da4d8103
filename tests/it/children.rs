//! The programs that tfleet runs: kills, floods, background jobs and closed pipes.

use rustix::process::Signal;
use serde_json::{Value, json};
use snapbox::str;

use crate::support::servers::Server;
use crate::support::sshd::Machines;
use crate::support::{Cases, Run, Sandbox, TERRAFORM, eventually, with_enough_time};

/// The one host `a`, in a fleet document.
fn one_host() -> (Sandbox, Server) {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let running = machines.start(2);
    machines.declare(json!({"a": machines.host(2)}));
    (sandbox, running)
}

/// The one host `a`, in Terraform's code, with steps.
fn one_host_with_steps(steps: &str) -> (Sandbox, Server) {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = Machines::new(&sandbox);
    let running = machines.start(2);
    sandbox
        .declare_in_output(json!({"a": machines.host(2)}))
        .write("tfleet.toml", steps);
    (sandbox, running)
}

/// Whether the process whose id is in a file is still at work.
fn is_running(sandbox: &Sandbox, file: &str) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{}/stat", sandbox.read(file).trim()));
    status.is_ok_and(|status| !status.contains(") Z "))
}

#[test]
fn a_kill_during_the_apply_leaves_the_state_unlocked() {
    let sandbox = Sandbox::with(TERRAFORM);
    let code = r#"
        resource "terraform_data" "a" {
          provisioner "local-exec" {
            command = "test -e started && exit; touch started; while echo busy; do sleep 0.1; done"
          }
        }"#;
    let mut up = sandbox.write("main.tf", code).start("tfleet up --yes");
    up.wait_for("(local-exec): busy").signal(Signal::KILL).finish();
    eventually("Terraform to unlock", || {
        !sandbox.exists(".terraform.tfstate.lock.info")
    });
    eventually("the plan to go", || !sandbox.exists(".tfleet/plan"));
    assert!(
        sandbox.read("terraform.tfstate").contains("tainted"),
        "Terraform had no time to save its state"
    );
    sandbox.run("tfleet up --yes").ok();
}

#[test]
fn a_kill_during_a_playbook_ends_ansible_and_its_task_before_the_next_run_starts() {
    let (sandbox, _running) = one_host_with_steps("[[steps]]\nansible = ['site.yml']");
    let playbook = "
- hosts: localhost
  gather_facts: false
  tasks:
    - shell: test -e task || { echo $$ > starting; mv starting task; exec sleep 600; }
";
    sandbox
        .write("site.yml", playbook)
        .install_ansible()
        .run("tfleet init --ansible --no-provider")
        .ok();
    let mut up = sandbox.start("tfleet up --yes");
    eventually("the task", || sandbox.exists("task"));
    assert!(is_running(&sandbox, "task"));
    up.signal(Signal::KILL).finish();

    sandbox.run("tfleet up --changed").shows(str![[r#"
exit 0
--- stderr
...
Summary: 1 ok, 0 failed
ok     a: ansible: no play has a task for it
"#]]);
    assert!(!is_running(&sandbox, "task"));
}

#[test]
fn the_next_run_waits_for_a_step_that_is_slow_to_end() {
    let (sandbox, _running) = one_host_with_steps("[[steps]]\ncommand = ['./step']");
    let step = "echo start >> order; test -e second && exit\n\
                exec >/dev/null 2>&1; trap 'sleep 3; echo end >> order; exit 1' TERM; touch second; sleep 600 & wait";
    let mut up = sandbox.script("step", step).start("tfleet up --yes");
    eventually("the step", || sandbox.exists("second"));
    up.signal(Signal::KILL).finish();
    sandbox.run("tfleet up --changed").shows(str![[r#"
exit 0
--- stderr
note: waiting for a program that an earlier run started, which holds [SANDBOX]/project/.tfleet/programs.lock; Ctrl-C gives up
...
Summary: 1 ok, 0 failed
ok     a: command: exit 0
"#]]);
    assert_eq!(sandbox.read("order"), "start\nend\nstart\n");
}

#[test]
fn a_puppet_run_waits_for_one_that_a_killed_tfleet_left_on_the_host() {
    let (sandbox, _running) = one_host();
    let folder = sandbox.dir.display();
    let work =
        format!("cd {folder}; echo start >> order; until test -e release; do sleep 0.1; done; echo end >> order");
    sandbox.write(
        "manifests/site.pp",
        format!("exec {{ 'work': command => '{work}', provider => shell }}"),
    );
    sandbox.write("environment.conf", "modulepath = modules");
    let mut first = sandbox.start("tfleet puppet apply");
    eventually("the first run", || sandbox.exists("order"));
    first.signal(Signal::KILL).finish();

    let mut second = sandbox.start("tfleet puppet apply");
    second.wait_for("waiting for an earlier Puppet run on this host");
    sandbox.write("release", "");
    second.finish().ok();
    assert_eq!(sandbox.read("order"), "start\nend\nstart\nend\n");
}

/// Puppet's own start has the same deadline, and must be through it before `place` can be named.
fn run_until_puppets_deadline(sandbox: &Sandbox, line: &str, place: &str) -> Run {
    let settings = sandbox.read("tfleet.toml");
    with_enough_time(20, place, |seconds| {
        sandbox
            .write("tfleet.toml", format!("{settings}[puppet]\ntimeout = '{seconds}s'"))
            .run(line)
    })
}

#[test]
fn a_fact_that_hangs_fails_its_host_at_the_deadline() {
    let (sandbox, _running) = one_host();
    sandbox.script("../machine2/bin/facter", "while echo waiting >&2; do sleep 1; done");
    sandbox
        .write("manifests/site.pp", "")
        .write("environment.conf", "modulepath = modules");
    run_until_puppets_deadline(&sandbox, "tfleet puppet apply", "Facter").shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 1 failed
FAILED a: puppet: Facter gave no answer within [DEADLINE]; look for a fact that hangs, or raise `timeout` under [puppet]
error: 1 of 1 host failed: a
"#]]);
}

#[test]
fn a_compilation_that_hangs_ends_at_the_deadline() {
    let sandbox = crate::puppet::site(&["a"], "notify { inline_template('<% sleep 600 %>'): }");
    run_until_puppets_deadline(&sandbox, "tfleet puppet check", "error: a: ").shows(str![[r#"
exit 2
--- stderr
error: a: Puppet gave no answer within [DEADLINE]
 hint: look for a function that hangs, or raise `timeout` under [puppet]
"#]]);
}

#[test]
fn a_step_ends_although_its_background_job_keeps_printing() {
    let (sandbox, _running) = one_host_with_steps("[[steps]]\ncommand = ['./step']");
    sandbox.script("step", "(while echo more; do sleep 0.05; done) &");
    sandbox.start("tfleet up --yes").finish().ok();
}

#[test]
fn run_streams_any_amount_of_output_in_little_memory() {
    let (sandbox, _running) = one_host();
    let peak_kilobytes = |format: &str, bytes: usize| {
        let flood = format!("head -c {bytes} /dev/zero | tr \"\\\\0\" x");
        let measured = format!("/usr/bin/time -o peak -f %M tfleet run a --format {format} -- \"$0\" | wc -c");
        let run = sandbox.run(&format!("sh -c '{measured}' '{flood}'")).ok();
        assert_eq!(run.err, "Summary: 1 ok, 0 failed\n");
        assert!(run.words().parse::<usize>().unwrap() > bytes);
        sandbox.read("peak").trim().parse::<usize>().unwrap()
    };
    // One line each. The first is past the limit on what is kept of any program's output, which no format changes.
    for (format, bytes) in [("text", 600_000_000), ("json", 60_000_000)] {
        let (idle, flooded) = (peak_kilobytes(format, 1), peak_kilobytes(format, bytes));
        assert!(
            flooded < idle + 30_000,
            "{format}: {flooded} kB, against {idle} kB for one byte"
        );
    }
}

#[test]
fn a_slow_host_behind_twenty_dead_ones_gets_the_whole_deadline() {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let _slow = machines.start_with(2, "ForceCommand sleep 3");
    let dead = machines.start(3);
    dead.hang();
    let mut hosts: Value = (0..20)
        .map(|number| (format!("dead{number}"), machines.host(3)))
        .collect();
    hosts["slow"] = machines.host(2);
    machines.declare(hosts);
    sandbox.run("tfleet wait --timeout 8s").shows(str![[r#"
exit 1
--- stderr
...
Summary: 1 ok, 20 failed
FAILED dead0: wait: no login before the deadline (timed out)
...
ok     slow: wait: ready
error: 20 of 21 hosts failed: [..]
"#]]);
}

#[test]
fn a_command_step_gets_names_past_the_size_of_a_variable_in_a_file() {
    let sandbox = Sandbox::with(TERRAFORM);
    let host = json!({"address": "127.0.0.1"});
    let hosts: Value = (0..600)
        .map(|number| (format!("{number:0>240}"), host.clone()))
        .collect();
    // Stands in for 600 logins, which would take minutes and prove nothing more.
    sandbox
        .script("../bin/ssh", "exit 0")
        .script("step", "wc -l < \"$TFLEET_HOSTS_FILE\" > counted");
    sandbox
        .declare_in_output(hosts)
        .write("tfleet.toml", "[[steps]]\ncommand = ['./step']");
    sandbox.run("tfleet up --yes").ok();
    assert_eq!(sandbox.read("counted"), "600\n");
}

#[test]
fn output_that_cannot_be_written_fails_the_command() {
    let (sandbox, _running) = one_host();
    let mut cases = Cases::default();
    for command in [
        "run a -- echo x",
        "run a --format json -- echo x",
        "wait --format json",
        "hosts",
    ] {
        cases.add(
            command,
            sandbox.run(&format!("sh -c 'tfleet {command} >/dev/full'")).exits(2),
        );
    }
    cases.show("children/full-disk");
}

#[test]
fn a_closed_pipe_leaves_the_verdict_as_it_is() {
    let (sandbox, _running) = one_host();
    assert_eq!(sandbox.run_unread("tfleet hosts").code, Some(0));
    assert_eq!(sandbox.run_unread("tfleet run a -- echo x").code, Some(0));
    assert_eq!(sandbox.run_unread("tfleet run a --format json -- false").code, Some(1));
    sandbox.write("fleet.json", "");
    assert_eq!(sandbox.run_unread("tfleet doctor").code, Some(1));
}

#[test]
fn a_closed_pipe_skips_no_commit() {
    let sandbox = crate::puppet::site(&["a"], "@@notify { 'kept': }");
    sandbox.run_unread("tfleet puppet check --commit --format json").ok();
    sandbox.run("tfleet puppet exports").shows(str![[r#"
exit 0
--- stdout
TYPE    TITLE  FROM  SOURCE               PARAMETERS
Notify  kept   a     manifests/site.pp:1  {}
"#]]);
}
