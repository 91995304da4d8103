//! Separate hosts, with sudo, passwords, private networks and replacement. These tests need root.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::Signal;
use serde_json::json;
use snapbox::str;

use crate::support::eventually;
use crate::support::lab::{Lab, PASSWORD};
use crate::support::tmux::Tmux;

const MACHINES: [&str; 4] = ["db", "gate", "legacy", "web"];

/// Each of the three tools has written the machine's name into its /etc.
fn is_configured(lab: &Lab, machine: &str) -> bool {
    lab.on(machine, "cat /etc/by-salt /etc/by-ansible /etc/by-puppet")
        .words()
        == [machine; 3].join(" ")
}

#[test]
fn up_configures_four_machines_from_nothing_and_then_a_replaced_one() {
    let lab = Lab::open();
    lab.run("tfleet init --salt --ansible --puppet").ok();
    lab.run("tfleet up --yes")
        .shows(str![[r#"
exit 0
--- stderr
...
Summary: 4 ok, 0 failed
ok     db: salt: 1 state changed; ansible: 1 task changed; puppet: 1 resource changed
ok     gate: salt: 1 state changed; ansible: 1 task changed; puppet: 3 resources changed
ok     legacy: salt: 1 state changed; ansible: 1 task changed; puppet: 1 resource changed
ok     web: salt: 1 state changed; ansible: 1 task changed; puppet: 1 resource changed
"#]])
        .never_says(PASSWORD);
    for machine in MACHINES {
        assert!(is_configured(&lab, machine), "{machine}");
    }
    assert_eq!(
        lab.on("gate", "cat /etc/backend-legacy /etc/backend-web").words(),
        "legacy web"
    );
    assert_eq!(
        lab.run("tfleet run '*' -p 1 -- id -un")
            .ok()
            .out
            .matches("| deploy\n")
            .count(),
        4
    );
    lab.run("ssh -o BatchMode=yes -i id deploy@198.19.0.2").shows(str![[r#"
exit 255
--- stderr
...
ssh: connect to host 198.19.0.2 port 22: Network is unreachable
"#]]);

    let old_key = lab.on("db", "cat /run/host_key.pub").out;
    lab.on("web", "rm /etc/by-salt").ok();
    let replaced = lab
        .run(r#"tfleet up --yes --changed -- '-replace=terraform_data.machine["db"]'"#)
        .ok();
    replaced.shows(str![[r#"
exit 0
--- stderr
...
-/+ replace db
...
Summary: 1 ok, 0 failed
ok     db: salt: 1 state changed; ansible: 1 task changed; puppet: 1 resource changed
"#]]);
    assert_ne!(lab.on("db", "cat /run/host_key.pub").out, old_key);
    assert!(is_configured(&lab, "db"));
    assert!(
        !is_configured(&lab, "web"),
        "--changed went back to a host that was done"
    );

    lab.run("tfleet down --yes").ok();
    lab.on("web", "true").exits(1);
}

/// What `up` prints as it enters each phase.
const PHASES: [&str; 8] = [
    "acting on",
    "Hosts:",
    "Provisioning with 'local-exec'",
    "==> wait",
    "==> salt",
    "==> ansible",
    "==> puppet",
    "web | Notice: ",
];

#[test]
fn up_finishes_after_being_stopped_in_each_phase() {
    let lab = Lab::open();
    // The jump host and the host behind it take too long to be worth eight runs.
    let code = lab.read("main.tf");
    let is_kept = |line: &&str| !line.contains("wiring = ") || line.trim_start().starts_with("web");
    lab.write("main.tf", code.lines().filter(is_kept).collect::<Vec<_>>().join("\n"));
    lab.run("tfleet init --salt --ansible --puppet").ok();

    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[12; 32]);
    for phase in PHASES {
        let how = [Signal::INT, Signal::TERM, Signal::KILL, Signal::KILL][random.next_u32() as usize % 4];
        // The run before may have been stopped too late to keep Terraform from making the machine.
        let anew = if phase.starts_with("Provisioning") {
            r#"-- '-replace=terraform_data.machine["web"]'"#
        } else {
            ""
        };
        let mut up = lab.start(&format!("tfleet up -v --yes --changed {anew}"));
        up.wait_for(phase);
        std::thread::sleep(std::time::Duration::from_millis(random.next_u64() % 100));
        let stopped = up.signal(how).finish();
        if stopped.code == Some(0) {
            assert!(is_configured(&lab, "web"), "{how:?} at `{phase}`: {stopped}");
        }
    }

    lab.run("tfleet up --yes --changed").ok();
    assert!(is_configured(&lab, "web"));
    for leftover in [".tfleet/plan", ".terraform.tfstate.lock.info"] {
        assert!(!lab.exists(leftover), "{leftover}");
    }
    assert_eq!(lab.run("find .tfleet -path '*/step/*'").ok().out, "");
    assert_eq!(lab.on("web", "find /tmp -name 'tfleet-*'").ok().out, "");
    lab.run("tfleet up --changed").shows(str![[r#"
exit 0
--- stderr
...
Summary: 0 ok, 0 failed
"#]]);
}

#[test]
fn a_become_password_is_asked_for_on_the_terminal_and_not_shown() {
    let lab = Lab::open();
    lab.run("./lab create web --key id.pub --sudo-password public=198.18.0.11")
        .ok();
    let web = json!({"address": "198.18.0.11", "user": "deploy", "identity_file": "id"});
    lab.remove("main.tf");
    lab.declare_in_output(json!({"web": web}))
        .write("tfleet.toml", "[[steps]]\nansible = ['-K', 'site.yml']\n");
    lab.run("tfleet init --ansible --no-provider").ok();

    let terminal = Tmux::open(&lab);
    terminal.run("tfleet up --yes");
    terminal.wait_for("BECOME password:");
    terminal.type_line(PASSWORD);
    let screen = terminal.wait_for("[exit");
    assert!(screen.contains("[exit 0]") && !screen.contains(PASSWORD), "{screen}");
    assert_eq!(lab.on("web", "cat /etc/by-ansible").words(), "web");
}

/// Two private networks, each with a jump host and a machine at 198.19.0.2.
fn twin_networks() -> Lab {
    let lab = Lab::open();
    let mut hosts = json!({});
    for (zone, address) in [("east", "198.18.0.10"), ("west", "198.18.0.20")] {
        lab.run(&format!(
            "./lab create {zone} --key id.pub public={address} {zone}=198.19.0.1"
        ))
        .ok();
        lab.run(&format!("./lab create {zone}-db --key id.pub {zone}=198.19.0.2"))
            .ok();
        hosts[zone] = json!({"address": address, "user": "deploy", "identity_file": "id"});
        hosts[format!("{zone}-db")] =
            json!({"address": "198.19.0.2", "user": "deploy", "identity_file": "id", "jump": zone});
    }
    lab.write("fleet.json", json!({"hosts": hosts}).to_string())
        .write("tfleet.toml", "sources = ['fleet.json']\n");
    lab.run("tfleet init --salt --ansible --no-provider").ok();
    lab.run("tfleet wait").ok();
    lab
}

#[test]
fn one_private_address_behind_two_jump_hosts_is_two_machines_to_every_tool() {
    let lab = twin_networks();
    assert_eq!(
        lab.run("tfleet run '*-db' -p 1 -- hostname").ok().out,
        "east-db | east-db\nwest-db | west-db\n"
    );
    let salt = lab.run("salt-ssh '*-db' --static --out=json -r hostname").ok().json();
    // Ansible shares connections here, which it does by address.
    let sharing = "ANSIBLE_SSH_ARGS='-o ControlMaster=auto -o ControlPersist=5s'";
    let ansible = lab
        .run(&format!("{sharing} ansible '*-db' -f 1 -o -m raw -a hostname"))
        .ok();
    for name in ["east-db", "west-db"] {
        assert_eq!(salt[name]["stdout"].as_str().unwrap().trim(), name);
        assert!(
            ansible
                .out
                .contains(&format!("{name} | CHANGED | rc=0 | (stdout) {name}")),
            "{ansible}"
        );
    }
}

#[test]
fn a_jump_host_whose_key_changed_is_the_one_to_forget() {
    let lab = twin_networks();
    lab.run("./lab create east --key id.pub public=198.18.0.10 east=198.19.0.1")
        .ok();
    let refused = lab.run("tfleet wait east-db").exits(1);
    refused.shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 1 failed
FAILED east-db: wait: the host key of its jump host east has changed; if you know why, run `tfleet forget east`
error: 1 of 1 host failed: east-db
"#]]);
    lab.run("tfleet forget east").ok();
    lab.run("tfleet wait").ok();
}

#[test]
fn every_tool_gives_up_on_a_host_that_goes_silent() {
    let lab = Lab::open();
    lab.run("./lab create web --key id.pub public=198.18.0.11").ok();
    let web = json!({"address": "198.18.0.11", "user": "deploy", "identity_file": "id"});
    lab.write("fleet.json", json!({"hosts": {"web": web}}).to_string());
    lab.write("tfleet.toml", "sources = ['fleet.json']\n");
    lab.run("tfleet init --salt --ansible --no-provider").ok();
    lab.run("tfleet wait").ok();

    let mut runs = Vec::new();
    for (tool, command) in [
        ("tfleet", "run web --"),
        ("salt-ssh", "web -r"),
        ("ansible", "web -m raw -a"),
    ] {
        runs.push(lab.start(&format!("{tool} {command} 'touch /tmp/{tool}; sleep 600'")));
        eventually(tool, || lab.on("web", &format!("test -e /tmp/{tool}")).code == Some(0));
    }
    lab.on("web", "ip link set public down").ok();
    for mut run in runs {
        let ended = run.finish();
        assert_ne!(ended.code, Some(0), "{ended}");
    }
}
