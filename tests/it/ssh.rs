//! Logins, host keys and jump hosts, with real OpenSSH.

use serde_json::json;
use snapbox::str;

use crate::support::servers::Server;
use crate::support::sshd::{Machines, with};
use crate::support::{Sandbox, resource, state};

/// The hosts `a` and `bb`, and `dead`, where nothing listens.
fn two_hosts_and_a_dead_one() -> (Sandbox, [Server; 2]) {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let running = [2, 3].map(|number| machines.start(number));
    machines.declare(json!({"a": machines.host(2), "bb": machines.host(3), "dead": machines.host(4)}));
    (sandbox, running)
}

#[test]
fn run_passes_each_word_as_it_is_and_prefixes_each_line() {
    let (sandbox, _running) = two_hosts_and_a_dead_one();
    sandbox
        .run("tfleet run a -- printf '%s\\n' '$HOME; x' two")
        .shows(str![[r#"
exit 0
--- stdout
a | $HOME; x
a | two
--- stderr
Summary: 1 ok, 0 failed
"#]]);
}

#[test]
fn run_reports_each_host() {
    let (sandbox, _running) = two_hosts_and_a_dead_one();
    let run = sandbox.run("tfleet run '*' -- 'echo oops >&2; case $HOME in *2) exit 3; esac'");
    run.shows(str![[r#"
exit 1
--- stderr
...
bb   | oops
...
Summary: 1 ok, 2 failed
  a: exit 3
  dead: exit 255: ssh: connect to host 127.0.0.4 port [PORT]: Connection refused
error: 2 of 3 hosts failed: a, dead
"#]]);
}

#[test]
fn run_ends_a_command_at_its_deadline() {
    let (sandbox, _running) = two_hosts_and_a_dead_one();
    sandbox.run("tfleet run a --timeout 1s -- sleep 30").shows(str![[r#"
exit 1
--- stderr
Summary: 0 ok, 1 failed
  a: timed out
error: 1 of 1 host failed: a
"#]]);
}

#[test]
fn run_gives_its_results_as_json() {
    let (sandbox, _running) = two_hosts_and_a_dead_one();
    let results = sandbox.run("tfleet run -L a --format json -- echo hi").ok().json();
    assert_eq!(
        results,
        json!({"a": {"status": "ok", "detail": "exit 0", "stdout": "hi\n", "stderr": ""}})
    );
}

#[test]
fn run_can_take_one_host_at_a_time() {
    let (sandbox, _running) = two_hosts_and_a_dead_one();
    // The second host finds the first one's lock gone.
    let lock = sandbox.outside("lock").display().to_string();
    sandbox
        .run(&format!(
            "tfleet run -L a,bb --parallel 1 -- 'mkdir {lock} && sleep 1 && rmdir {lock}'"
        ))
        .ok();
}

#[test]
fn ssh_ends_with_the_commands_status() {
    let (sandbox, _running) = two_hosts_and_a_dead_one();
    sandbox.run("tfleet ssh bb 'exit 7'").exits(7);
}

#[test]
fn wait_says_why_a_host_never_answered() {
    let (sandbox, _running) = two_hosts_and_a_dead_one();
    sandbox.run("tfleet wait --timeout 4s").shows(str![[r#"
exit 1
--- stderr
...
Summary: 2 ok, 1 failed
ok     a: wait: ready
ok     bb: wait: ready
FAILED dead: wait: no login before the deadline (exit 255: ssh: connect to host 127.0.0.4 port [PORT]: Connection refused)
error: 1 of 3 hosts failed: dead
"#]]);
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
        .shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 1 failed
FAILED a: wait: cloud-init failed; see `cloud-init status --long` there, or set `cloud_init = false` under [ssh]
error: 1 of 1 host failed: a
"#]]);
    sandbox.run("tfleet wait").ok();
}

/// The host `a` on machine 2, which the state knows by this id.
fn declare_machine(sandbox: &Sandbox, machines: &Machines, id: &str, host_key: Option<String>) {
    let host = with(machines.host(2), json!({"name": "a", "host_key": host_key}));
    let machine = resource("unknown_cloud_server.a", json!({"id": id, "ip": "127.0.0.2"}));
    sandbox.write(
        "terraform.tfstate",
        state(vec![machine, resource("tfleet_host.a", host)]),
    );
}

/// Logs in to machine 2, and then starts it again with another key.
fn change_key_after_a_login(sandbox: &Sandbox, machines: &Machines) -> Server {
    let first = machines.start(2);
    declare_machine(sandbox, machines, "first", None);
    sandbox.run("tfleet run a -- true").ok();
    assert!(
        sandbox
            .read(".tfleet/known_hosts")
            .contains(machines.public_key(2).split(' ').nth(1).unwrap())
    );
    drop(first);
    machines.start(2)
}

#[test]
fn a_key_that_changed_is_refused_until_it_is_forgotten() {
    let sandbox = Sandbox::new();
    let _running = change_key_after_a_login(&sandbox, &Machines::new(&sandbox));
    sandbox.run("tfleet run a -- true").shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 1 failed
  a: its host key has changed; if you know why, run `tfleet forget a`
error: 1 of 1 host failed: a
"#]]);
    sandbox.run("tfleet wait").shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 1 failed
FAILED a: wait: its host key has changed; if you know why, run `tfleet forget a`
error: 1 of 1 host failed: a
"#]]);
    let doctor = sandbox.run("tfleet doctor").exits(1).never_says("check its address");
    assert!(doctor.out.contains("run `tfleet forget a`"), "{doctor}");
    sandbox.run("tfleet forget a").ok();
    sandbox.run("tfleet run a -- true").ok();
}

#[test]
fn a_replaced_machine_may_have_a_new_key() {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let _running = change_key_after_a_login(&sandbox, &machines);
    sandbox.run("tfleet run a -- true").exits(1);
    declare_machine(&sandbox, &machines, "second", None);
    sandbox.run("tfleet run a -- true").ok();
}

#[test]
fn a_declared_key_is_the_only_one_accepted() {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let _running = change_key_after_a_login(&sandbox, &machines);
    declare_machine(&sandbox, &machines, "second", Some(sandbox.read("../id.pub")));
    sandbox.run("tfleet run a -- true").shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 1 failed
  a: its host key is not the one declared in terraform.tfstate: tfleet_host.a
error: 1 of 1 host failed: a
"#]]);
    declare_machine(&sandbox, &machines, "second", Some(machines.public_key(2)));
    sandbox.run("tfleet run a -- true").ok();
}

#[test]
fn jump_hosts_and_a_key_from_the_state_reach_every_tool() {
    let mut sandbox = Sandbox::with("salt/bin/salt-ssh");
    sandbox.dir = sandbox.outside("odd 100% folder");
    std::fs::create_dir(&sandbox.dir).unwrap();
    let machines = Machines::new(&sandbox);
    let [outer, _inner, _target] = [2, 3, 4].map(|number| machines.start(number));
    let keyed = |number, jump: &str| {
        with(
            machines.host(number),
            json!({"identity_file": null, "private_key": sandbox.read("../id"), "jump": jump}),
        )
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
    for command in commands {
        let run = sandbox.run(command).ok();
        assert!(run.out.contains("/machine4"), "{run}");
    }
    assert_eq!(sandbox.read(".tfleet/known_hosts").lines().count(), 3);
    assert_eq!(sandbox.mode(&sandbox.run("find .tfleet/keys -type f").words()), 0o600);

    // The host itself still answers, so a tool that went round the jump hosts would succeed.
    drop(outer);
    let refusal = format!("connect to host 127.0.0.2 port {}: Connection refused", machines.port);
    for command in commands {
        let run = sandbox.run(command).never_says("/machine4");
        assert!(run.code != Some(0) && run.transcript().contains(&refusal), "{run}");
    }
}

#[test]
fn jump_hosts_that_form_a_cycle_are_refused() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"a": {"jump": "b"}, "b": {"jump": "a"}}}));
    sandbox.run("tfleet roster").shows(str![[r#"
exit 2
--- stderr
error: host `a`: fleet.json: hosts.a: jump: the jump hosts form a cycle, or a chain past the limit of 6
 hint: see that no jump host jumps through itself
"#]]);
}

#[test]
fn a_password_reaches_ssh_without_being_an_argument() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"a": {"address": "127.0.0.1", "password": "it's a secret"}}}));
    sandbox.script(
        "../bin/ssh",
        r#"echo "$*" > arguments; "$SSH_ASKPASS" "root@a's password: "; "$SSH_ASKPASS" "Continue (yes/no)?" || true"#,
    );
    assert_eq!(
        sandbox.run("tfleet run --show-sensitive a -- true").ok().out,
        "a | it's a secret\n"
    );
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
    sandbox
        .install("salt/bin/salt-ssh")
        .write("main.tf", "")
        .run("tfleet init --salt")
        .ok();
    sandbox
        .run("tfleet doctor")
        .shows(str![[r#"
exit 0
--- stdout
ok    terraform: [SANDBOX]/bin/terraform 1.[..]
ok    providers: salt
...
ok    salt-ssh: salt-ssh 3[..]
...
ok    login: 1 of 1 host
"#]])
        .never_says("ERROR");

    machines.declare(json!({"a": machines.host(2), "twin": machines.host(2)}));
    sandbox.append("ext/roster/tfleet.py", "#").remove("terraform.d");
    sandbox.run("sh -c 'chmod 644 ../id; rm ../bin/salt-ssh'").ok();
    sandbox.run("tfleet doctor").shows(str![[r#"
exit 1
--- stdout
...
      fix: run `tfleet provider install`, then `terraform init`
...
      fix: install Salt: pip install salt
...
      fix: run `tfleet init --salt`
...
ERROR addresses: duplicate address: a and twin share [127.0.0.2]:[PORT]
...
      fix: chmod 600 [SANDBOX]/id
ERROR login: a: exit 255: [..]@127.0.0.2: Permission denied (publickey,password,keyboard-interactive).
...
--- stderr
error: found [..] errors
"#]]);
    sandbox.write("fleet.json", "").run("tfleet doctor").shows(str![[r#"
exit 1
--- stdout
...
ERROR state: fleet.json: the file is empty
...
--- stderr
error: found [..] errors
"#]]);
}
