//! Logins, host keys and jump hosts, with real OpenSSH.

use serde_json::json;

use crate::support::sshd::{Machines, with};
use crate::support::{Sandbox, resource, state};

#[test]
fn run_prefixes_output_and_reports_each_host() {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let _running = [2, 3].map(|number| machines.start(number));
    machines.declare(json!({"a": machines.host(2), "bb": machines.host(3), "dead": machines.host(4)}));

    let run = sandbox.run("tfleet run a -- printf '%s\\n' '$HOME; x' two").ok().says(&["1 ok, 0 failed"]);
    assert_eq!(run.out, "a | $HOME; x\na | two\n");
    sandbox.run("tfleet run '*' -- 'echo oops >&2; case $HOME in *2) exit 3; esac'").exits(1).says(&[
        "bb   | oops",
        "a: exit 3",
        "dead: exit 255",
        "refused",
        "1 ok, 2 failed",
    ]);
    sandbox.run("tfleet run a --timeout 1s -- sleep 30").exits(1).says(&["a: timed out"]);
    let results = sandbox.run("tfleet run -L a --format json -- echo hi").ok().json();
    assert_eq!(results, json!({"a": {"status": "ok", "detail": "exit 0", "stdout": "hi\n", "stderr": ""}}));
    // One at a time, the second host finds the first one's lock gone.
    let lock = sandbox.outside("lock").display().to_string();
    sandbox.run(&format!("tfleet run -L a,bb --parallel 1 -- 'mkdir {lock} && sleep 1 && rmdir {lock}'")).ok();
    sandbox.run("tfleet ssh bb 'exit 7'").exits(7);
    sandbox.run("tfleet wait --timeout 2s").exits(1).says(&[
        "a: wait: ready",
        "dead: wait: no login before the deadline",
        "refused",
    ]);
}

#[test]
fn a_connection_is_shared_on_request_until_the_machine_is_replaced() {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let _running = machines.start(2);
    let connection = |id: &str| {
        machines.declare(json!({"a": with(machines.host(2), json!({"machine_id": id}))}));
        sandbox.run("tfleet run a -- 'echo $SSH_CONNECTION'").ok().out
    };
    assert_ne!(connection("first"), connection("first"));
    sandbox.append("tfleet.toml", "ssh.reuse = '15s'");
    assert_eq!(connection("first"), connection("first"));
    assert_ne!(connection("first"), connection("second"));
}

#[test]
fn wait_can_wait_for_cloud_init() {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let _running = machines.start(2);
    machines.declare(json!({"a": machines.host(2)}));
    sandbox
        .script("../machine2/bin/cloud-init", "echo \"$*\" > $HOME/asked; exit 2")
        .run("tfleet wait --cloud-init")
        .ok();
    assert_eq!(sandbox.read("../machine2/asked"), "status --wait\n");
    sandbox
        .script("../machine2/bin/cloud-init", "exit 1")
        .run("tfleet wait --cloud-init")
        .exits(1)
        .says(&["cloud-init failed"]);
    sandbox.run("tfleet wait").ok();
}

#[test]
fn a_key_is_recorded_pinned_or_dropped_and_otherwise_refused() {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let declare = |id: &str, more| {
        let host = with(with(machines.host(2), json!({"name": "a"})), more);
        let machine = resource("unknown_cloud_server.a", json!({"id": id, "ip": "127.0.0.2"}));
        sandbox.write("terraform.tfstate", state(vec![machine, resource("tfleet_host.a", host)]));
    };
    let login = || sandbox.run("tfleet run a -- true");
    let mut running = machines.start(2);
    declare("first", json!({}));
    login().ok();
    assert!(sandbox.read(".tfleet/known_hosts").contains(machines.public_key(2).split(' ').nth(1).unwrap()));

    for accept in [&(|| declare("second", json!({}))) as &dyn Fn(), &|| drop(sandbox.run("tfleet forget a").ok())] {
        drop(running);
        running = machines.start(2);
        login().exits(1).says(&["has changed", "tfleet forget a"]);
        sandbox.run("tfleet wait").exits(1).says(&["has changed"]);
        accept();
        login().ok();
    }

    declare("third", json!({"host_key": sandbox.read("../id.pub")}));
    login().exits(1).says(&["not the one declared in terraform.tfstate: tfleet_host.a"]);
    declare("third", json!({"host_key": machines.public_key(2)}));
    login().ok();
}

#[test]
fn jump_hosts_and_a_key_from_the_state_reach_every_tool() {
    let mut sandbox = Sandbox::with("salt/bin/salt-ssh");
    sandbox.dir = sandbox.outside("odd 100% folder");
    std::fs::create_dir(&sandbox.dir).unwrap();
    let machines = Machines::new(&sandbox);
    let [outer, _inner, _target] = [2, 3, 4].map(|number| machines.start(number));
    let keyed = |number, jump: &str| {
        with(machines.host(number), json!({"identity_file": null, "private_key": sandbox.read("../id"), "jump": jump}))
    };
    let outside = format!("{}@127.0.0.2:{}", machines.user, machines.port);
    machines.declare(json!({"gate": keyed(3, &outside), "db": keyed(4, "gate")}));
    sandbox.install_ansible().run("tfleet init --salt --ansible").ok();
    sandbox.run("tfleet render ssh-config -o config").ok();

    let commands = [
        "tfleet run db -- 'echo $HOME'",
        "ssh -F config db 'echo $HOME'",
        "salt-ssh db -r 'echo $HOME'",
        "ANSIBLE_SSH_ARGS=-C ansible db -m raw -a 'echo $HOME'",
    ];
    commands.iter().for_each(|command| drop(sandbox.run(command).ok().says(&["machine4"])));
    assert_eq!(sandbox.read(".tfleet/known_hosts").lines().count(), 3);
    assert_eq!(sandbox.mode(&sandbox.run("find .tfleet/keys -type f").words()), 0o600);
    drop(outer);
    commands.iter().for_each(|command| drop(sandbox.run(command).never_says("machine4")));

    machines.declare(json!({"a": keyed(3, "b"), "b": keyed(4, "a")}));
    sandbox.run("tfleet roster").refuses(&["cycle"]);
}

#[test]
fn a_password_reaches_ssh_without_being_an_argument() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"a": {"address": "127.0.0.1", "password": "it's a secret"}}}));
    sandbox.script(
        "../bin/ssh",
        r#"echo "$*" > arguments; "$SSH_ASKPASS" "root@a's password: "; "$SSH_ASKPASS" "Continue (yes/no)?" || true"#,
    );
    assert_eq!(sandbox.run("tfleet run a -- true").ok().out, "a | it's a secret\n");
    assert!(
        !sandbox.read("arguments").contains("secret") && sandbox.read("arguments").ends_with("-- 127.0.0.1 true\n")
    );
}

#[test]
fn doctor_names_each_fault_and_its_fix() {
    let sandbox = Sandbox::with(crate::support::TERRAFORM);
    let machines = Machines::new(&sandbox);
    let _running = machines.start(2);
    machines.declare(json!({"a": machines.host(2)}));
    sandbox.install("salt/bin/salt-ssh").write("main.tf", "").run("tfleet init --salt").ok();
    sandbox
        .run("tfleet doctor")
        .ok()
        .says(&["terraform", "providers: salt, tfleet", "salt-ssh 3", "login: 1 of 1 host"])
        .never_says("FAULT");

    machines.declare(json!({"a": machines.host(2), "twin": machines.host(2)}));
    sandbox.append("ext/roster/tfleet.py", "#").remove("terraform.d");
    sandbox.run("sh -c 'chmod 644 ../id; rm ../bin/salt-ssh'").ok();
    let fixes = [
        "tfleet provider install",
        "pip install salt",
        "tfleet init --salt",
        "a and twin share",
        "chmod 600",
        "FAULT login: a",
    ];
    sandbox.run("tfleet doctor").exits(1).says(&fixes);
    sandbox.write("fleet.json", "").run("tfleet doctor").exits(1).says(&["FAULT state: fleet.json"]);
}
