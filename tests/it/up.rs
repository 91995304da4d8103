//! `tfleet up`, from nothing to configured machines.

use rustix::process::Signal;
use serde_json::{Value, json};
use snapbox::str;

use crate::support::sshd::Machines;
use crate::support::{Run, Sandbox, TERRAFORM, eventually};

/// Hosts `web0`, `web1` and so on, at 127.0.0.2 and up. The logical hosts are updated in place when a machine is
/// replaced.
fn declare(sandbox: &Sandbox, machines: &Machines, count: usize) {
    let Machines { port, user, key, .. } = machines;
    sandbox.write("main.tf", format!(
        r#"resource "terraform_data" "machine" {{
             count = {count}
             input = "127.0.0.${{count.index + 2}}"
           }}
           resource "tfleet_host" "web" {{
             count         = {count}
             name          = "web${{count.index}}"
             address       = terraform_data.machine[count.index].output
             port          = {port}
             user          = "{user}"
             identity_file = {key:?}
             roster        = {{ thin_dir = abspath("../thin${{count.index}}") }}
             vars          = {{ out = abspath("out/web${{count.index}}"), ansible_python_interpreter = "/usr/bin/python3" }}
           }}"#
    ));
    sandbox.run("mkdir -p out").ok();
}

/// The files that the steps wrote since the last call.
fn written(sandbox: &Sandbox) -> String {
    sandbox.run("sh -c 'ls out; rm -f out/*'").words()
}

#[test]
fn four_hosts_get_all_three_tools_and_a_replaced_one_gets_them_again() {
    let mut sandbox = Sandbox::with(TERRAFORM);
    // A shared connection would outlive the machine that is replaced.
    sandbox
        .set("ANSIBLE_SSH_ARGS", "-C")
        .install("salt/bin/salt-ssh")
        .install_ansible();
    let machines = Machines::new(&sandbox);
    declare(&sandbox, &machines, 4);
    sandbox
        .write("srv/salt/top.sls", "base: {'*': [mark]}")
        .write("srv/salt/mark.sls", "{{ pillar['out'] }}.salt: file.touch");
    sandbox.write(
        "site.yml",
        "- {hosts: all, gather_facts: false, tasks: [{raw: 'touch {{ out }}.ansible'}]}",
    );
    sandbox.write(
        "manifests/site.pp",
        "file { \"${lookup('out')}.puppet\": ensure => file }",
    );
    sandbox
        .write("environment.conf", "modulepath = modules")
        .run("tfleet init --salt --ansible --puppet")
        .ok();

    let mut running = Vec::from([2, 3, 4].map(|number| machines.start(number)));
    let mut up = sandbox.start("tfleet up --yes");
    up.wait_for("web3: wait, 0s of 5m: exit 255");
    running.push(machines.start(5));
    up.finish().ok();
    let all = (0..4)
        .map(|n| format!("web{n}.ansible web{n}.puppet web{n}.salt"))
        .collect::<Vec<_>>()
        .join(" ");
    assert_eq!(written(&sandbox), all);

    sandbox.run("tfleet up --changed").shows(str![[r#"
exit 0
--- stderr
...
No host comes, changes or goes.
...
Summary: 0 ok, 0 failed
"#]]);
    drop(running.remove(1));
    running.push(machines.start(3));
    sandbox
        .run("tfleet up --yes --changed -- '-replace=terraform_data.machine[1]'")
        .shows(str![[r#"
exit 0
--- stderr
...
-/+ replace web1
...
Summary: 1 ok, 0 failed
ok     web1: salt: 1 state changed; ansible: 1 task changed; puppet: 1 resource changed
"#]]);
    assert_eq!(written(&sandbox), "web1.ansible web1.puppet web1.salt");
}

/// Three hosts and three steps. The first step fails where `~/broken` exists, and the second hangs while `slow` does.
fn three_steps(sandbox: &Sandbox) -> Machines<'_> {
    let machines = Machines::new(sandbox);
    declare(sandbox, &machines, 3);
    let steps = format!(
        "[[steps]]\nrun = 'test ! -e ~/broken'\n\
         [[steps]]\ncommand = ['./local']\n\
         [[steps]]\nrun = 'touch {}/out/$(basename ~)'",
        sandbox.dir.display()
    );
    sandbox
        .write("tfleet.toml", steps)
        .script("local", "echo $TFLEET_HOSTS > seen; test ! -e slow || exec sleep 200");
    sandbox.run("tfleet init").ok();
    machines
}

#[test]
fn a_dead_host_and_a_failed_step_are_reported_and_the_next_up_finishes_them() {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = three_steps(&sandbox);
    let _running = [2, 3].map(|number| machines.start(number));
    sandbox.write("../machine3/broken", "");

    let run = sandbox
        .run("tfleet up --yes --timeout 4s --format json")
        .shows(str![[r#"
exit 1
--- stdout
...
--- stderr
...
error: 2 of 3 hosts failed: web1, web2
 hint: `tfleet up --changed` finishes the work
"#]]);
    let events: Vec<Value> = run
        .out
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(events[0]["hosts"][2], json!({"host": "web2", "action": "create"}));
    let summary = events.last().unwrap()["hosts"].as_array().unwrap();
    let endings: Value = summary
        .iter()
        .map(|host| json!([host["step"], host["status"]]))
        .collect();
    assert_eq!(endings, json!([["run", "ok"], ["run", "failed"], ["wait", "failed"]]));
    assert_eq!(written(&sandbox), "machine2");

    let _late = machines.start(4);
    sandbox.remove("../machine3/broken");
    sandbox.run("tfleet up --changed").ok();
    assert_eq!(written(&sandbox), "machine3 machine4");
}

/// Signals an `up` during its second step, and checks that the next one does what it left undone.
fn stop_and_run_again(how: Signal) -> Run {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = three_steps(&sandbox);
    let _running = [2, 3, 4].map(|number| machines.start(number));
    let mut up = sandbox.write("slow", "").write("seen", "").start("tfleet up --yes");
    eventually("the slow step", || sandbox.read("seen") == "web0 web1 web2\n");
    let stopped = up.signal(how).finish();
    assert_eq!(written(&sandbox), "");

    sandbox.remove("slow");
    sandbox.run("tfleet up --changed").ok();
    assert_eq!(written(&sandbox), "machine2 machine3 machine4");
    stopped
}

#[test]
fn an_interrupted_up_says_what_finishes_the_work() {
    stop_and_run_again(Signal::INT).shows(str![[r#"
exit 2
--- stderr
...
Summary: 0 ok, 3 failed
FAILED web0: command: interrupted
FAILED web1: command: interrupted
FAILED web2: command: interrupted
error: interrupted
 hint: `tfleet up --changed` finishes the work
"#]]);
}

#[test]
fn a_killed_up_leaves_its_hosts_to_the_next_one() {
    let killed = stop_and_run_again(Signal::KILL).never_says("Summary");
    assert_eq!(killed.code, None);
}

#[test]
fn in_a_fresh_clone_a_machine_that_was_never_configured_is_new() {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = three_steps(&sandbox);
    let _running = [2, 3, 4].map(|number| machines.start(number));
    sandbox.run("tfleet up --yes web0").ok();
    sandbox.run("rm -r .tfleet out/machine2").ok();
    sandbox.run("tfleet up --changed").ok();
    assert_eq!(written(&sandbox), "machine3 machine4");
}

#[test]
fn up_in_a_folder_without_code_says_so_and_leaves_nothing() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox.run("tfleet up").shows(str![[r#"
exit 2
--- stderr
error: [SANDBOX]/project has no Terraform code
 hint: write a main.tf there, or name the folder with `dir` under [terraform] in tfleet.toml
"#]]);
    assert!(!sandbox.exists(".tfleet"));
}

#[test]
fn a_host_that_fails_in_salt_or_ansible_fails_up() {
    let mut sandbox = Sandbox::with(TERRAFORM);
    sandbox
        .set("ANSIBLE_SSH_ARGS", "-C")
        .install("salt-3006/bin/salt-ssh")
        .install_ansible();
    let machines = Machines::new(&sandbox);
    declare(&sandbox, &machines, 3);
    let _running = [2, 3, 4].map(|number| machines.start(number));
    sandbox.write("srv/salt/top.sls", "base: {web1: [good], web2: [bad]}");
    sandbox
        .write("srv/salt/good.sls", "fine: test.nop")
        .write("srv/salt/bad.sls", "doomed: test.fail_without_changes");
    sandbox.write(
        "site.yml",
        "- {hosts: all, gather_facts: false, tasks: [{fail: {}, when: 'inventory_hostname == \"web1\"'}]}",
    );
    sandbox.run("tfleet init --salt --ansible").ok();
    sandbox.run("tfleet up --yes").shows(str![[r#"
exit 1
--- stderr
...
Summary: 1 ok, 2 failed
ok     web0: salt: no state applies to it; see top.sls; ansible: 0 tasks changed
FAILED web1: ansible: 1 task failed: fail: Failed as requested from task
FAILED web2: salt: 1 state failed: doomed: Failure!
note: `tfleet logs` shows all that the steps printed
error: 2 of 3 hosts failed: web1, web2
 hint: `tfleet up --changed` finishes the work
"#]]);
}

/// Runs `up` with a script in place of salt-ssh, which cannot be made to answer so on demand.
fn up_with_salt_ssh_that_does(script: &str, step: &str) -> Run {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = Machines::new(&sandbox);
    declare(&sandbox, &machines, 1);
    let _running = machines.start(2);
    sandbox
        .write("tfleet.toml", format!("[[steps]]\nsalt = ['{step}']"))
        .run("tfleet init --salt")
        .ok();
    sandbox.script("../bin/salt-ssh", script).run("tfleet up --yes")
}

#[test]
fn a_salt_ssh_that_says_nothing_has_done_nothing() {
    up_with_salt_ssh_that_does("exit 0", "state.apply").shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 1 failed
FAILED web0: salt: salt-ssh gave no result (exit 0)
error: 1 of 1 host failed: web0
 hint: `tfleet up --changed` finishes the work
"#]]);
}

#[test]
fn a_failed_salt_ssh_fails_a_host_whose_answer_could_be_a_value() {
    up_with_salt_ssh_that_does(r#"echo '{"web0": "ERROR: no python"}'; exit 20"#, "test.ping").shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 1 failed
FAILED web0: salt: salt-ssh failed with exit 20, without saying for which host; this one returned: ERROR: no python
error: 1 of 1 host failed: web0
 hint: `tfleet up --changed` finishes the work
"#]]);
}

#[test]
fn a_login_that_only_salt_is_denied_fails_that_host_alone() {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = Machines::new(&sandbox);
    let (Machines { port, user, key, .. }, _running) = (&machines, [2, 3].map(|number| machines.start(number)));
    sandbox.run(&format!("cp -p {} ../home/key", key.display())).ok();
    // Stands in for the default key files, which ssh looks for outside the sandbox.
    sandbox.script(
        "../bin/ssh",
        r#"case "$*" in *IdentityFile*) ;; *) set -- -i ~/key "$@" ;; esac; exec /usr/bin/ssh "$@""#,
    );
    let hosts = json!({
        "keyless": {"address": "127.0.0.2", "port": port, "user": user},
        "named": {"address": "127.0.0.3", "port": port, "user": user, "identity_file": "~/key"},
    });
    sandbox.write(
        "main.tf.json",
        json!({"output": {"tfleet": {"value": {"hosts": hosts}}}}).to_string(),
    );
    sandbox
        .write("tfleet.toml", "[[steps]]\nsalt = ['-r', 'true']")
        .run("tfleet init --salt --no-provider")
        .ok();
    for salt in ["salt/bin/salt-ssh", "salt-3006/bin/salt-ssh"] {
        let run = sandbox
            .install(salt)
            .run("tfleet up --yes")
            .exits(1)
            .never_says("Y/n")
            .never_says("deploy");
        run.shows(str![[r#"
exit 1
--- stderr
...
Summary: 1 ok, 1 failed
FAILED keyless: salt: [..]@127.0.0.2: Permission denied (publickey,password,keyboard-interactive).; salt-ssh does not try the key files in ~/.ssh; set `priv` or `identity_file`
ok     named: salt: done
error: 1 of 2 hosts failed: keyless
 hint: `tfleet up --changed` finishes the work
"#]]);
    }
}
