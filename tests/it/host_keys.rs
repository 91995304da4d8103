//! No tool gets past the project's host keys in silence, and no damage to our records stops a tool.

use serde_json::json;
use snapbox::str;

use crate::support::sshd::{Machines, with};
use crate::support::{Cases, Sandbox, resource};

#[test]
fn a_host_with_its_own_ssh_arguments_is_still_checked_against_the_projects_keys() {
    let mut sandbox = Sandbox::new();
    sandbox.set("ANSIBLE_SSH_ARGS", "-C").install_ansible();
    let machines = Machines::new(&sandbox);
    let _running = machines.start(2);
    let declare = |arguments: &str, key: &str| {
        let more = json!({"vars": {"ansible_ssh_common_args": arguments}, "host_key": key});
        machines.declare(json!({"a": with(machines.host(2), more)}));
    };
    declare("-o Compression=no", &machines.public_key(2));
    sandbox.run("tfleet init --ansible --no-provider").ok();
    sandbox.run("ansible a -m raw -a true").ok();

    declare(
        "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null",
        &sandbox.read("../id.pub"),
    );
    sandbox.run("ansible a -m raw -a true").shows(str![[r#"
exit 4
--- stdout
...
[..]Host key verification failed.[..]
...
"#]]);
}

#[test]
fn init_and_doctor_say_when_ansible_cfg_turns_checking_off() {
    let mut cases = Cases::default();
    for config in [
        "[defaults]\nhost_key_checking = False",
        "[defaults]\nhost_key_checking = no # for CI",
        "[defaults]\nhost_key_checking = \"True\"",
        "[ssh_connection]\nssh_args = -o StrictHostKeyChecking=no",
    ] {
        let sandbox = Sandbox::with_fleet(json!({"hosts": {}}));
        sandbox.install_ansible().write("ansible.cfg", config);
        cases.add(
            format!("init, with {config}"),
            sandbox.run("tfleet init --ansible --no-provider").ok(),
        );
        cases.add("doctor, with the same", sandbox.run("tfleet doctor").exits(1));
    }
    cases.show("host-keys/checking-is-off");
}

#[test]
fn a_key_that_was_recorded_by_address_alone_still_guards_a_host_behind_a_jump_host() {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let _running = [2, 3].map(|number| machines.start(number));
    machines.declare(json!({"gate": machines.host(2), "db": with(machines.host(3), json!({"jump": "gate"}))}));
    let another_key = sandbox.read("../id.pub");
    sandbox.write(
        ".tfleet/known_hosts",
        format!("[127.0.0.3]:{} {another_key}", machines.port),
    );
    sandbox.run("tfleet run db -- true").shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 1 failed
  db: its host key has changed; if you know why, run `tfleet forget db`
error: 1 of 1 host failed: db
"#]]);
}

fn one_machine() -> Sandbox {
    let sandbox = Sandbox::with_state(vec![
        resource("unknown_cloud_server.a", json!({"id": "i-1", "ip": "192.0.2.1"})),
        resource("tfleet_host.a", json!({"name": "a", "address": "192.0.2.1"})),
    ]);
    sandbox.run("tfleet init --ansible --no-provider").ok();
    sandbox
}

#[test]
fn a_damaged_record_of_machines_is_started_anew() {
    let sandbox = one_machine();
    sandbox.write(".tfleet/machines.json", "{\"version\": 1, \"endpo");
    let first = sandbox.run("./tfleet-inventory --list").shows(str![[r#"
exit 0
--- stdout
{
  "all": {"hosts":["a"]},
  "_meta": {
    "hostvars": {
      "a": {"ansible_host":"192.0.2.1"}
    }
  }
}
--- stderr
warning: .tfleet/machines.json: the JSON is cut off at line 1 column 21. It is started anew, so a machine that was replaced meanwhile needs `tfleet forget`
"#]]);
    assert_eq!(first.json()["all"]["hosts"], json!(["a"]));
    assert_eq!(sandbox.run("./tfleet-inventory --list").ok().err, "");
}

#[test]
fn the_inventory_works_in_a_read_only_folder_that_is_up_to_date() {
    let sandbox = one_machine();
    let expected = sandbox.run("./tfleet-inventory --list").ok().out;
    sandbox.run("chmod -R a-w .").ok();
    // Root may write anywhere, unless it gives that right up.
    let is_root = rustix::process::geteuid().is_root();
    let as_anyone = if is_root {
        "setpriv --bounding-set -dac_override"
    } else {
        ""
    };
    let writing = sandbox.run(&format!("{as_anyone} touch .tfleet/probe"));
    let listing = sandbox.run(&format!("{as_anyone} ./tfleet-inventory --list"));
    sandbox.run("chmod -R u+w .").ok();
    writing.exits(1);
    assert_eq!(listing.ok().out, expected);
}

#[test]
fn a_key_by_address_alone_goes_to_neither_of_two_hosts_that_have_that_address() {
    let behind = |jump| json!({"address": "10.0.0.1", "jump": jump});
    let by_address = "10.0.0.1 ssh-ed25519 AAAA\n";
    for (hosts, is_moved) in [
        (json!({"a": behind("east")}), true),
        (json!({"a": behind("east"), "b": behind("west")}), false),
    ] {
        let sandbox = Sandbox::with_fleet(json!({"hosts": hosts}));
        sandbox.write(".tfleet/known_hosts", by_address);
        sandbox.run("tfleet inventory --known-hosts").ok();
        assert_eq!(sandbox.read(".tfleet/known_hosts").contains("-via-"), is_moved);
    }
}

#[test]
fn pinned_keys_are_written_in_the_fleets_order() {
    let host = |n| {
        (
            format!("h{n}"),
            json!({"address": format!("192.0.2.{n}"), "host_key": "ssh-ed25519 AAAA"}),
        )
    };
    let sandbox = Sandbox::with_fleet(json!({"hosts": serde_json::Map::from_iter((1..20).map(host))}));
    sandbox.run("tfleet inventory --known-hosts").ok();
    let expected: String = (1..20)
        .map(|n| format!("192.0.2.{n},[192.0.2.{n}]:* ssh-ed25519 AAAA\n"))
        .collect();
    assert_eq!(sandbox.read(".tfleet/known_hosts"), expected);
}
