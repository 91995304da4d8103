//! What an earlier release stored must open whole. Each folder in `fixtures/formats` was written by a real run, and
//! stays as it is.

use serde_json::json;
use snapbox::str;

use crate::support::salt_master::LocalMaster;
use crate::support::sshd::{Machines, with};
use crate::support::{Sandbox, TERRAFORM, TERRAGRUNT, repository};

/// Copies what one of the folders holds.
fn copy_fixture(folder: &str, sandbox: &Sandbox, to: &str) {
    let fixture = repository().join("tests/fixtures/formats").join(folder);
    sandbox.run(&format!("cp -RP {}/. {to}", fixture.display())).ok();
}

#[test]
fn the_files_of_format_1_open() {
    let sandbox = Sandbox::with(TERRAFORM);
    copy_fixture("1", &sandbox, ".");
    sandbox
        .run("sh -c 'mv private .tfleet && mv state.json terraform.tfstate'")
        .ok();

    let from_copy = sandbox
        .run("tfleet --offline --from http://127.0.0.1:9/terraform.tfstate pillar web")
        .ok()
        .json();
    assert_eq!(from_copy["limits"], json!({"files": 4096}));
    let export = sandbox
        .run("tfleet puppet exports --format json --show-sensitive")
        .ok()
        .json()[0]
        .take();
    assert_eq!(
        [
            &export["from"],
            &export["title"],
            &export["parameters"]["message"]["__pvalue"]
        ],
        ["web", "stored", "kept"]
    );

    // The provider finds nothing to change, the host is still the machine that it was, and it is still configured.
    sandbox
        .write(".tfleet/known_hosts", "[127.0.0.1]:9 ssh-ed25519 AAAA\n")
        .run("tfleet provider install")
        .ok();
    sandbox.run("tfleet up --changed").shows(str![[r#"
exit 0
--- stderr
...
Terraform: no changes.
...
Summary: 0 ok, 0 failed
"#]]);
    assert_ne!(sandbox.read(".tfleet/known_hosts"), "");
    // The team's record takes the clone's file over, and says the same.
    assert_eq!(sandbox.run("ls .tfleet/up").words(), "default.json");
    sandbox.remove(".tfleet/up");
    assert_eq!(sandbox.run("tfleet up --changed").ok().summary(), [""; 0]);
}

#[test]
fn the_files_of_format_1_that_are_named_by_their_state_open() {
    let sandbox = Sandbox::with(TERRAFORM);
    copy_fixture("1-by-state", &sandbox, ".");
    sandbox
        .run("sh -c 'mv private .tfleet && mv infra/state.json infra/terraform.tfstate'")
        .ok();

    let export = sandbox
        .run("tfleet puppet exports --format json --show-sensitive")
        .ok()
        .json()[0]
        .take();
    assert_eq!(export["title"], "login hunter22");
    sandbox.write("manifests/site.pp", "");
    sandbox.run("tfleet puppet check --commit").shows(str![[r#"
exit 0
--- stderr
warning: web is left out and keeps its stored exports, since `tfleet up` has not finished it
0 nodes settled in 0 rounds and 0 compilations
"#]]);

    // The earlier machine gets back the key that was set aside for it.
    sandbox
        .run("tfleet up --yes --timeout 1s -- -var machine=first")
        .exits(1);
    assert_eq!(
        sandbox.read(".tfleet/known_hosts"),
        "[127.0.0.1]:9 ssh-ed25519 AAAAfirst\n"
    );
}

fn project_with_receipts() -> Sandbox {
    let sandbox = Sandbox::new();
    copy_fixture("1-receipts", &sandbox, ".");
    sandbox
        .run("sh -c 'mv private .tfleet && mv state.json terraform.tfstate'")
        .ok();
    sandbox
}

/// The fingerprints must come out the same too, or an upgrade would outdate every host.
#[test]
fn a_receipt_and_a_log_of_format_1_open() {
    let sandbox = project_with_receipts();
    assert_eq!(
        sandbox.status(),
        ["broken: unfinished: step `check` failed", "here: current"]
    );
    sandbox.run("tfleet logs here").shows(str![[r#"
exit 0
--- stdout
Run 1: configure, by robot (CI), at 2026-12-27 10:24:52 UTC

here
  10:24:52  wait: skipped, since its connection is local, not SSH
  10:24:52  command: started
  10:24:52  command | deployed
  10:24:52  command: ok: exit 0

Ended: 1 of 2 hosts failed: broken
"#]]);
}

#[test]
fn a_host_that_a_stopped_rollout_held_in_format_1_is_still_held() {
    let sandbox = project_with_receipts();
    copy_fixture("1-rolling/private", &sandbox, ".tfleet");
    // It counts for as long as the state has its machine.
    assert_eq!(sandbox.hosts(""), "broken here");
    let machine = crate::support::resource(
        "terraform_data.d",
        json!({"id": "d8668c56-fcb0-72b0-976f-4bb84d703a2b"}),
    );
    let state = sandbox
        .read("terraform.tfstate")
        .replace("\"resources\": []", &format!("\"resources\": [{machine}]"));
    let held = sandbox
        .write("terraform.tfstate", state)
        .run("tfleet inventory --host d")
        .ok();
    assert_eq!((held.json(), &*held.err), (json!({"ansible_connection": "local"}), ""));
}

#[test]
fn what_terragrunt_said_of_a_unit_is_private_and_opens_in_format_1() {
    let sandbox = Sandbox::with(TERRAGRUNT);
    copy_fixture("1-unit", &sandbox, ".");
    copy_fixture("1-master/project", &sandbox, ".");
    sandbox.install(TERRAFORM).run("tfleet hosts").ok();
    // Its name follows from where the project is.
    let file = sandbox.run("find .tfleet/units -type f").words();
    assert_eq!(sandbox.mode(&file), 0o600);
    assert!(sandbox.read(&file).contains("../state.json"));

    sandbox.remove(&file);
    sandbox.run("rm -rf live/.terragrunt-cache").ok();
    sandbox.run("tfleet --offline hosts").refused();
    sandbox.write(&file, sandbox.read("unit.json"));
    assert_eq!(sandbox.hosts("--offline"), "web1");
}

#[test]
fn a_fleet_that_a_master_holds_in_format_1_is_served_and_stays_its_projects() {
    let master = LocalMaster::new("salt");
    let other = Sandbox::with_fleet(json!({"hosts": {"other": {}}}));
    master.serve(&other, "");
    other.run("tfleet salt sync").ok();
    copy_fixture("1-master/data", &master.folder, "tfleet/data");

    let pillar = master.ask("pillars", &["web1"])["web1"].take();
    assert_eq!(
        [&pillar["port"], &pillar["own"], &pillar["tfleet"]["self"]["facts"]],
        [&json!(80), &json!("kept"), &json!({"role": "web"})]
    );

    let project = Sandbox::new();
    copy_fixture("1-master/project", &project, ".");
    project.run("mv state.json terraform.tfstate").ok();
    master.serve(&project, "");
    project.run("tfleet salt sync").ok();
    assert_eq!(master.folder.run("ls tfleet/data/fleets").words(), "project shop");
}

#[test]
fn the_salt_adapters_of_0_3_0_give_the_same_pillar_and_an_older_one_is_refused() {
    let sandbox = Sandbox::with("salt/bin/salt-ssh");
    let machines = Machines::new(&sandbox);
    let _running = machines.start(2);
    let host = with(
        machines.host(2),
        json!({"groups": ["web"], "vars": {"own": "host", "word": "{{ 1 }}"}}),
    );
    let groups = json!({
        "all": {"vars": {"own": "all", "group": "all", "map": {"a": 1}}},
        "web": {"vars": {"own": "web", "group": "web", "map": {"b": 2}}},
    });
    sandbox.write(
        "fleet.json",
        json!({"hosts": {"a": host}, "groups": groups}).to_string(),
    );
    sandbox.write(
        "tfleet.toml",
        "sources = ['fleet.json']\ndefaults = [{vars = {default = 'rule', group = 'rule'}}]",
    );
    let expected = json!({"own": "host", "word": "{{ 1 }}", "group": "web", "default": "rule", "map": {"b": 2}});
    let old = repository().join("tests/fixtures/formats/adapters-0.3.0");
    for kinds in [&[][..], &["roster", "pillar"]] {
        sandbox.run("tfleet init --salt --no-provider").ok();
        for kind in kinds {
            sandbox
                .run(&format!("cp {}/{kind}.py ext/{kind}/tfleet.py", old.display()))
                .ok();
        }
        let mut pillar = sandbox.run("salt-ssh --out=json a pillar.items").ok().json()["a"].take();
        let ours = pillar.as_object_mut().unwrap().remove("tfleet").unwrap();
        assert_eq!(
            (&pillar, &ours["groups"]),
            (&expected, &json!({"web": ["a"]})),
            "{kinds:?}"
        );
    }

    let roster = sandbox.read("ext/roster/tfleet.py");
    for key in ["takes_layers", "login"] {
        sandbox.write(
            "ext/roster/tfleet.py",
            roster.replace(&format!("question[\"{key}\"]"), "unsent"),
        );
        let run = sandbox.run("salt-ssh a pillar.items").refused();
        assert!(run.err.contains("hint: run `tfleet init --salt`"), "{run}");
    }
}

#[test]
fn a_record_of_a_later_format_is_refused_and_left_as_it_is() {
    let sandbox = project_with_receipts();
    let found = |folder: &str| {
        sandbox
            .run(&format!("find .tfleet/{folder} -type f -name '*.json*'"))
            .words()
    };
    let later = r#"{"version": 9, "of": "another shape"}"#;
    for (file, command) in [
        (found("up"), "status"),
        (found("logs"), "logs --run 1"),
        (".tfleet/machines.json".to_owned(), "inventory --known-hosts"),
        (".tfleet/machines.json".to_owned(), "forget here"),
    ] {
        let run = sandbox.write(&file, later).run(&format!("tfleet {command}")).refused();
        assert!(run.err.contains("upgrade tfleet"), "{run}");
        assert_eq!(sandbox.read(&file), later);
    }
}
