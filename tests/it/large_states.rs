//! A large local state is read from its cache while it is unchanged, and that may change no answer.

use serde_json::{Value, json};
use snapbox::str;

use crate::support::{Sandbox, resource, state};

const HOSTS: usize = 300;
const FROM_COPY: &str = "has not changed, so it is read from the cache";

fn many(address: &str, attributes: impl Fn(usize) -> Value) -> Value {
    let mut block = resource(address, json!({}));
    block["instances"] = (0..HOSTS)
        .map(|n| json!({"index_key": n, "attributes": attributes(n)}))
        .collect();
    block
}

fn address(n: usize) -> String {
    format!("10.0.{}.{}", n / 250, n % 250 + 1)
}

fn machines() -> Value {
    many("aws_instance.web", |n| {
        json!({
            "id": format!("i-{n}"),
            "private_ip": address(n),
            "private_dns": format!("ip-{n}.internal"),
            "tags": {"Name": format!("machine{n}")},
            "user_data": format!("MACHINE-SECRET {}", "é ".repeat(3000)),
        })
    })
}

fn hosts(address_of: impl Fn(usize) -> String) -> Value {
    many(
        "tfleet_host.web",
        |n| json!({"name": format!("web{n}"), "address": address_of(n), "groups": ["web"], "vars": {"word": "first"}}),
    )
}

/// Indented, as Terraform writes it.
fn project(resources: Vec<Value>) -> Sandbox {
    let sandbox = Sandbox::new();
    let whole: Value = serde_json::from_str(&state(resources)).unwrap();
    sandbox.write("terraform.tfstate", serde_json::to_string_pretty(&whole).unwrap());
    sandbox
}

/// Ansible's call, and whether the copy answered it.
#[track_caller]
fn call(sandbox: &Sandbox, flags: &str) -> (Value, bool) {
    let run = sandbox.run(&format!("tfleet -v {flags} inventory --known-hosts")).ok();
    (run.json(), run.err.contains(FROM_COPY))
}

fn copies(sandbox: &Sandbox) -> String {
    sandbox.run("find .tfleet/copies -type f").words()
}

/// Keeps the file's size, time and inode.
fn change_in_place(sandbox: &Sandbox, from: &str, to: &str) {
    let mut text = sandbox.read("terraform.tfstate");
    let last = text.rfind(from).unwrap();
    text.replace_range(last..last + to.len(), to);
    sandbox.run("touch -r terraform.tfstate ../time").ok();
    sandbox.write("terraform.tfstate", text);
    sandbox.run("touch -r ../time terraform.tfstate").ok();
}

#[test]
fn every_way_of_reading_gives_the_same_hosts_and_machines() {
    let by_dns_name = hosts(|n| format!("ip-{n}.internal"));
    for (resources, flags) in [
        (vec![machines(), hosts(address)], ""),
        (vec![hosts(address), machines()], "--discover"),
        (vec![machines(), by_dns_name], ""),
        (vec![machines()], ""),
        (
            vec![
                machines(),
                json!({"type": "salt_host", "name": "none", "instances": []}),
            ],
            "",
        ),
    ] {
        let sandbox = project(resources);
        let mut answers = Vec::new();
        // A backup takes the plain way.
        for (settings, is_from_copy) in [("backend.backup = 'backup'", false), ("", false), ("", true)] {
            sandbox.write("tfleet.toml", settings);
            let (inventory, was_from_copy) = call(&sandbox, flags);
            assert_eq!(was_from_copy, is_from_copy);
            answers.push((inventory, sandbox.read(".tfleet/machines.json")));
            sandbox.remove(".tfleet/machines.json");
        }
        assert!(answers.iter().all(|answer| *answer == answers[0]));
        let recorded: Value = serde_json::from_str(&answers[0].1).unwrap();
        assert_eq!(recorded["endpoints"].as_object().unwrap().len(), HOSTS);
    }
}

#[test]
fn a_change_at_the_very_end_shows_though_the_size_and_the_time_are_the_same() {
    let sandbox = project(vec![machines(), hosts(address)]);
    call(&sandbox, "");
    change_in_place(&sandbox, "first", "later");
    let (inventory, was_from_copy) = call(&sandbox, "");
    assert_eq!(inventory["_meta"]["hostvars"]["web299"]["word"], "later");
    assert!(!was_from_copy);
    assert_eq!(call(&sandbox, ""), (inventory, true));
}

#[test]
fn a_machine_that_is_replaced_in_place_loses_its_key() {
    let sandbox = project(vec![machines(), hosts(address)]);
    call(&sandbox, "");
    let keys = [7, 299].map(|n| format!("{} ssh-ed25519 AAAA\n", address(n)));
    sandbox.write(".tfleet/known_hosts", keys.concat());
    change_in_place(&sandbox, "i-299", "i-new");
    call(&sandbox, "");
    assert_eq!(sandbox.read(".tfleet/known_hosts"), keys[0]);
}

#[test]
fn other_settings_are_not_answered_from_a_copy_that_lacks_what_they_need() {
    let sandbox = project(vec![machines(), hosts(address)]);
    call(&sandbox, "");
    assert_eq!(sandbox.hosts("--discover machine7"), "machine7");
    call(&sandbox, "--discover");
    sandbox.write("tfleet.toml", "discovery.vars.dns = 'private_dns'");
    let (inventory, _) = call(&sandbox, "--discover");
    assert_eq!(inventory["_meta"]["hostvars"]["machine7"]["dns"], "ip-7.internal");
}

#[test]
fn a_copy_that_is_damaged_or_deleted_is_made_anew_without_a_word() {
    let sandbox = project(vec![machines(), hosts(address)]);
    let (expected, _) = call(&sandbox, "");
    let copy = copies(&sandbox);
    for damage in ["sed -i s/first/wrong/", "truncate -s 3000", "truncate -s 0", "rm"] {
        sandbox.run(&format!("{damage} {copy}")).ok();
        let run = sandbox.run("tfleet inventory --known-hosts").ok();
        assert_eq!((run.json(), run.err), (expected.clone(), String::new()), "{damage}");
        assert!(call(&sandbox, "").1, "{damage}");
    }
}

#[test]
fn the_copy_never_stands_in_for_a_damaged_state_whose_fault_keeps_its_column() {
    let sandbox = project(vec![machines(), hosts(address)]);
    call(&sandbox, "");
    change_in_place(&sandbox, "\"user_data\":", "\"user_data\";");
    for flags in ["", "--offline"] {
        sandbox
            .run(&format!("tfleet {flags} inventory --known-hosts"))
            .shows(str![[r#"
exit 2
--- stderr
error: terraform.tfstate: invalid JSON: expected `:` at line [..] column 24
 hint: fix the file at that place, or restore it from a backup
"#]]);
    }
}

#[test]
fn the_copy_is_private_holds_only_the_fleet_and_goes_with_its_state() {
    let sandbox = project(vec![machines(), hosts(address)]);
    sandbox.hosts("");
    assert!(!sandbox.exists(".tfleet"));
    call(&sandbox, "");
    let copy = copies(&sandbox);
    assert_eq!(sandbox.mode(&copy), 0o600);
    assert!(!sandbox.read(&copy).contains("MACHINE-SECRET"));

    change_in_place(&sandbox, "first", "later");
    sandbox.hosts("");
    assert_eq!(copies(&sandbox), "");

    call(&sandbox, "");
    change_in_place(&sandbox, "\"user_data\":", "\"user_data\";");
    sandbox.run("tfleet hosts").refused();
    assert_eq!(copies(&sandbox), "");

    change_in_place(&sandbox, "\"user_data\";", "\"user_data\":");
    call(&sandbox, "");

    sandbox.remove("terraform.tfstate");
    sandbox.run("tfleet --offline hosts").refused();
    assert_eq!(copies(&sandbox), "");
}

#[test]
fn calls_at_the_same_moment_agree() {
    let sandbox = project(vec![machines(), hosts(address)]);
    let mut calls = [(); 4].map(|()| sandbox.start("sh -c 'tfleet inventory --known-hosts | cksum'"));
    let sums = calls.each_mut().map(|call| call.finish().ok().transcript());
    assert!(
        sums.iter().all(|sum| *sum == sums[0] && !sum.contains("stderr")),
        "{sums:?}"
    );
    assert!(call(&sandbox, "").1);
    assert_eq!(copies(&sandbox).split(' ').count(), 1);
}
