//! `tfleet up`, from nothing to configured machines.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::sshd::Machines;
use crate::support::{Run, Sandbox, TERRAFORM, eventually, signal};

/// Hosts `web0`, `web1` and so on, at 127.0.0.2 and up. The logical hosts are updated in place when a machine is replaced.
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
    sandbox.set("ANSIBLE_SSH_ARGS", "-C").install("salt/bin/salt-ssh").install_ansible();
    let machines = Machines::new(&sandbox);
    declare(&sandbox, &machines, 4);
    sandbox
        .write("srv/salt/top.sls", "base: {'*': [mark]}")
        .write("srv/salt/mark.sls", "{{ pillar['out'] }}.salt: file.touch");
    sandbox.write("site.yml", "- {hosts: all, gather_facts: false, tasks: [{raw: 'touch {{ out }}.ansible'}]}");
    sandbox.write("manifests/site.pp", "file { \"${lookup('out')}.puppet\": ensure => file }");
    sandbox.write("environment.conf", "modulepath = modules").run("tfleet init --salt --ansible --puppet").ok();

    let mut running = Vec::from([2, 3, 4].map(|number| machines.start(number)));
    let log = std::fs::File::create(sandbox.outside("log")).unwrap();
    let mut up = sandbox.command("tfleet up --yes").stderr(log).spawn().unwrap();
    eventually("the first hosts", || {
        sandbox.read("../log").contains("web2: wait: ready") || up.try_wait().unwrap().is_some()
    });
    running.push(machines.start(5));
    assert!(up.wait().unwrap().success(), "{}", sandbox.read("../log"));
    let all = (0..4).map(|n| format!("web{n}.ansible web{n}.puppet web{n}.salt")).collect::<Vec<_>>().join(" ");
    assert_eq!(written(&sandbox), all);

    sandbox.run("tfleet up --changed").ok().says(&["No host comes", "0 ok"]);
    drop(running.remove(1));
    running.push(machines.start(3));
    sandbox
        .run("tfleet up --yes --changed -- '-replace=terraform_data.machine[1]'")
        .ok()
        .says(&["-/+ replace web1", "1 ok, 0 failed"]);
    assert_eq!(written(&sandbox), "web1.ansible web1.puppet web1.salt");
}

#[test]
fn bad_luck_ends_in_a_report_and_the_next_up_finishes_the_work() {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = Machines::new(&sandbox);
    declare(&sandbox, &machines, 3);
    let out = sandbox.dir.join("out").display().to_string();
    let steps = format!(
        "[[steps]]\nrun = 'test ! -e ~/broken'\n[[steps]]\ncommand = ['./local']\n[[steps]]\nrun = 'touch {out}/$(basename ~)'"
    );
    sandbox
        .write("tfleet.toml", steps)
        .script("local", "echo $TFLEET_HOSTS > seen; test ! -e slow || exec sleep 20")
        .run("tfleet init")
        .ok();
    let _running = [2, 3].map(|number| machines.start(number));
    sandbox.write("../machine3/broken", "");

    let run =
        sandbox.run("tfleet up --yes --timeout 2s --format json").exits(1).says(&["2 of 3 hosts failed: web1, web2"]);
    let events: Vec<Value> = run.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(events[0]["hosts"][2], json!({"host": "web2", "action": "create"}));
    let summary = events.last().unwrap()["hosts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|host| format!("{} {}", host["step"], host["status"]));
    assert_eq!(summary.collect::<Vec<_>>(), [r#""run" "ok""#, r#""run" "failed""#, r#""wait" "failed""#]);
    assert_eq!(written(&sandbox), "machine2");

    let _late = machines.start(4);
    sandbox.write("slow", "").remove("../machine3/broken");
    for how in [Signal::INT, Signal::KILL] {
        let up = sandbox.write("seen", "").command("tfleet up --changed").spawn().unwrap();
        eventually("the slow step", || sandbox.read("seen") == "web1 web2\n");
        signal(&up, how);
        let ended = Run::of("tfleet up", up.wait_with_output().unwrap());
        assert!(
            how == Signal::KILL || ended.err.contains("interrupted") && ended.err.contains("up --changed"),
            "{ended}"
        );
    }
    sandbox.remove("slow");
    sandbox.run("tfleet up --changed").ok();
    assert_eq!(written(&sandbox), "machine3 machine4");

    // In a fresh clone, what exists already is not new.
    sandbox.remove(".tfleet");
    declare(&sandbox, &machines, 2);
    sandbox.run("tfleet up --changed --yes").ok().says(&["- destroy web2", "0 ok"]);
    sandbox.run("script -qec 'env TERM=xterm tfleet up web0' /dev/null").ok().says(&["\u{1b}[2K", "web0: run"]);
}

#[test]
fn up_in_a_folder_without_code_says_so_and_leaves_nothing() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox.run("tfleet up").refuses(&["no Terraform code"]);
    assert!(!sandbox.exists(".tfleet"));
}

#[test]
fn a_host_that_fails_in_salt_or_ansible_fails_up() {
    let mut sandbox = Sandbox::with(TERRAFORM);
    sandbox.set("ANSIBLE_SSH_ARGS", "-C").install("salt-3006/bin/salt-ssh").install_ansible();
    let machines = Machines::new(&sandbox);
    declare(&sandbox, &machines, 3);
    let _running = [2, 3, 4].map(|number| machines.start(number));
    sandbox.write("srv/salt/top.sls", "base: {web1: [good], web2: [bad]}");
    sandbox.write("srv/salt/good.sls", "fine: test.nop").write("srv/salt/bad.sls", "doomed: test.fail_without_changes");
    sandbox.write(
        "site.yml",
        "- {hosts: all, gather_facts: false, tasks: [{fail: {}, when: 'inventory_hostname == \"web1\"'}]}",
    );
    sandbox.run("tfleet init --salt --ansible").ok();
    let failures =
        ["FAILED web2: salt: 1 state failed: doomed", "FAILED web1: ansible: 1 task failed", "1 ok, 2 failed"];
    sandbox.run("tfleet up --yes").exits(1).says(&failures).says(&["web0: salt: no state applies"]);
    sandbox.script("../bin/quiet", "exit 0").link(&sandbox.outside("bin/quiet"), "salt-ssh");
    sandbox.run("tfleet up web0").exits(1).says(&["salt-ssh gave no result"]);
    sandbox.write("tfleet.toml", "[[steps]]\nsalt = ['test.ping']");
    sandbox.script("../bin/quiet", r#"echo '{"web0": "ERROR: no python"}'; exit 20"#);
    sandbox.run("tfleet up web0").exits(1).says(&["salt-ssh failed with exit 20"]);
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
    sandbox.write("main.tf.json", json!({"output": {"tfleet": {"value": {"hosts": hosts}}}}).to_string());
    sandbox.write("tfleet.toml", "[[steps]]\nsalt = ['-r', 'true']").run("tfleet init --salt --no-provider").ok();
    for salt in ["salt/bin/salt-ssh", "salt-3006/bin/salt-ssh"] {
        let run = sandbox.install(salt).run("tfleet up --yes").exits(1).never_says("Y/n").never_says("deploy");
        run.says(&["ok     named: salt", "FAILED keyless: salt: ", "Permission denied", "`identity_file`"]);
    }
}
