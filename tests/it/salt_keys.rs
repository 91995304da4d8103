//! The minions' keys on a stopped master, where no host can be asked. `salt_master_lab.rs` has the rest.

use serde_json::{Value, json};
use snapbox::str;

use crate::support::Sandbox;
use crate::support::salt_master::{LocalMaster, VERSIONS, public_key};
use crate::support::servers::free_port;

/// Nothing listens on its port.
fn host(declared_key: Option<&str>) -> Value {
    json!({"address": "127.0.0.1", "port": free_port(), "vars": {"salt_minion_key": declared_key.map(public_key)}})
}

fn declare(project: &Sandbox, hosts: Value) {
    project.write("fleet.json", json!({"hosts": hosts}).to_string());
}

fn project(master: &LocalMaster, hosts: Value) -> Sandbox {
    let project = Sandbox::with_fleet(json!({"hosts": hosts}));
    master.serve(&project, "");
    project
}

fn plant(master: &LocalMaster, file: &str, body: &str) {
    master.folder.write(&LocalMaster::key_file(file), public_key(body));
}

#[test]
fn a_declared_key_is_accepted_in_place_of_an_impostors_and_an_unproved_one_stays_pending() {
    let master = LocalMaster::new("salt");
    let project = project(&master, json!({"a": host(Some("real")), "b": host(None)}));
    plant(&master, "minions_pre/a", "impostor");
    plant(&master, "minions_pre/b", "unproved");
    plant(&master, "minions_pre/stranger", "stranger");
    project.run("tfleet salt sync --yes").shows(str![[r#"
exit 1
--- stderr
note: published 2 minions to the Salt master on this computer, as the fleet `project`
note: accepted the key of a
warning: another machine has asked to join as a, with a key that is not that host's; it is not accepted
note: the Salt master on this computer is not running; its minions get their pillars when it starts
error: the fleet is published, but 1 minion cannot use it:
  b: the key that is offered in its name cannot be verified: exit 255: ssh: connect to host 127.0.0.1 port [..]: Connection refused; fix that, or declare its public key in the var `salt_minion_key`
"#]]);
    assert_eq!(master.keys(), "minions/a minions_pre/b minions_pre/stranger");
    assert_eq!(
        master.folder.read(&LocalMaster::key_file("minions/a")),
        public_key("real").trim()
    );
}

#[test]
fn a_destroyed_hosts_key_goes_only_after_a_yes_and_a_strangers_never() {
    for version in VERSIONS {
        let master = LocalMaster::new(version);
        let project = project(&master, json!({"a": host(Some("a")), "b": host(Some("b"))}));
        plant(&master, "minions/stranger", "stranger");
        project.run("tfleet salt sync").ok();

        declare(&project, json!({"a": host(Some("a2"))}));
        project.run("tfleet salt sync").shows(str![[r#"
exit 2
--- stderr
For the Salt master on this computer, this deletes
  the keys of hosts that are gone: b
  the earlier keys of hosts that have new ones: a
Delete them? [y/N] 
error: nobody answered, so nothing was changed
 hint: pass --yes where there is no terminal
"#]]);
        assert_eq!(master.keys(), "minions/a minions/b minions/stranger");
        assert_eq!(master.ask("pillars", &["b"])["b"]["tfleet"]["self"]["name"], "b");

        project.feed("tfleet salt sync", "y\n").ok();
        assert_eq!(master.keys(), "minions/a minions/stranger");
        assert_eq!(
            master.folder.read(&LocalMaster::key_file("minions/a")),
            public_key("a2").trim()
        );
        assert_eq!(master.ask("pillars", &["b"])["b"], json!({}));
    }
}

#[test]
fn another_machines_key_under_a_hosts_name_gets_no_pillar_and_is_never_deleted() {
    let master = LocalMaster::new("salt");
    let project = project(&master, json!({"a": host(Some("ours")), "b": host(None)}));
    plant(&master, "minions/a", "theirs");
    let refused = project.run("tfleet salt sync --yes").exits(1);
    assert!(
        refused.err.contains("a: the master has accepted another machine's key"),
        "{refused}"
    );
    assert_eq!(master.ask("pillars", &["a"])["a"], json!({}));

    declare(&project, json!({"b": host(None)}));
    project.run("tfleet salt sync --yes").ok();
    assert_eq!(master.keys(), "minions/a");
}

#[test]
fn a_host_that_is_no_minion_any_more_keeps_its_key_and_a_rejected_one_stays_rejected() {
    let master = LocalMaster::new("salt");
    let project = project(
        &master,
        json!({"a": host(Some("a")), "b": host(Some("b")), "c": host(Some("c"))}),
    );
    plant(&master, "minions_rejected/c", "c");
    project.run("tfleet salt sync").exits(1);
    project
        .append("tfleet.toml", "minions = 'a'\n")
        .run("tfleet salt sync --yes")
        .ok();
    assert_eq!(master.keys(), "minions/a minions/b minions_rejected/c");
}

#[test]
fn a_private_key_in_the_var_is_refused_and_not_shown() {
    let master = LocalMaster::new("salt");
    let private = public_key("c2VjcmV0").replace("PUBLIC", "RSA PRIVATE");
    let project = project(&master, json!({"a": {"vars": {"salt_minion_key": private}}}));
    project.run("tfleet salt sync").never_says("c2VjcmV0").shows(str![[r#"
exit 2
--- stderr
error: [..]salt_minion_key: it is not a public key in PEM
 hint: give the text that starts with `-----BEGIN PUBLIC KEY-----`
"#]]);
    assert!(!master.folder.exists("master.d"));
}

#[test]
fn among_hundreds_of_keys_one_that_is_overwritten_in_place_is_noticed() {
    let master = LocalMaster::new("salt");
    let declared = |number| {
        (
            format!("h{number}"),
            json!({"vars": {"salt_minion_key": public_key(&format!("k{number}"))}}),
        )
    };
    let project = project(&master, (0..300).map(declared).collect());
    project.run("tfleet salt sync").ok();
    // A fingerprint is kept only once its file is older than the clock's greatest lag.
    std::thread::sleep(std::time::Duration::from_secs(3));
    project.run("tfleet salt sync").ok();
    assert!(master.folder.read("tfleet/fingerprints.json").contains("h7"));

    plant(&master, "minions/h7", "other");
    let refused = project.run("tfleet salt sync").exits(1);
    assert!(
        refused
            .err
            .contains("h7: the master has accepted another machine's key"),
        "{refused}"
    );
}
