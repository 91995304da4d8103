//! Receipts on bad days: failures, kills, other clones, other machines, and hosts that cannot keep one.

use rustix::process::Signal;
use serde_json::json;
use snapbox::str;

use crate::support::site::{LINEAGE, Site};
use crate::support::{Sandbox, eventually, with_enough_time};

/// It fails where `~/broken` exists, and hangs while `~/slow` does.
const STEP: &str = "[[steps]]\nname = 'deploy'\nrun = 'touch ~/started; while test -e ~/slow; do sleep 0.1; done; test ! -e ~/broken'\n";

#[test]
fn a_fresh_clone_finishes_the_host_that_another_clone_failed_on() {
    let sandbox = Sandbox::new();
    let site = Site::start(&sandbox, 2, STEP);
    site.run("tfleet configure").ok();
    site.write(&site.home(2, "broken"), "");
    site.run("tfleet configure").shows(str![[r#"
exit 1
--- stderr
==> wait (2 hosts)
==> deploy (2 hosts)

Summary: 1 ok, 1 failed
ok     web1: deploy: exit 0
FAILED web2: deploy: exit 1
error: 1 of 2 hosts failed: web2
 hint: `tfleet configure --changed` finishes the work
"#]]);
    assert_eq!(
        site.status_in_clone(),
        ["web1: current", "web2: unfinished: step `deploy` failed"]
    );

    site.remove(&site.home(2, "broken"));
    let retried = site.run("tfleet --dir ../clone configure --changed").ok();
    assert_eq!(retried.summary(), ["ok web2: deploy: exit 0"]);
    assert_eq!(site.status(), ["web1: current", "web2: current"]);
}

#[test]
fn a_killed_run_leaves_its_host_unfinished_for_every_clone() {
    let sandbox = Sandbox::new();
    let site = Site::start(&sandbox, 1, STEP);
    site.run("tfleet configure").ok();
    site.write(&site.home(1, "slow"), "").remove(&site.home(1, "started"));
    let mut run = site.start("tfleet configure");
    eventually("the step", || site.exists(&site.home(1, "started")));
    run.signal(Signal::KILL).finish();
    site.remove(&site.home(1, "slow"));

    let status = &site.status_in_clone()[0];
    assert!(
        status.starts_with("web1: unfinished: a run that ") && status.ends_with("has not finished"),
        "{status}"
    );
    assert!(
        site.run("tfleet logs")
            .ok()
            .out
            .contains("Ended: not yet, or it was killed")
    );
}

#[test]
fn two_runs_with_records_of_their_own_on_one_host_at_once_leave_it_unfinished() {
    let sandbox = Sandbox::new();
    let site = Site::start(&sandbox, 1, STEP);
    // A command on the host itself would keep the second run waiting.
    let step = "cd ../machine2; touch started; while test -e slow; do sleep 0.1; done";
    site.write("tfleet.toml", format!("[[steps]]\ncommand = ['sh', '-c', '{step}']"));
    site.write(&site.home(1, "slow"), "").clone_project();
    site.write("../clone/tfleet.toml", "team.store = 'clone'\n[[steps]]\nrun = 'true'");
    let mut first = site.start("tfleet configure");
    eventually("the step", || site.exists(&site.home(1, "started")));
    site.run("tfleet --dir ../clone configure").ok();
    site.remove(&site.home(1, "slow"));

    assert_eq!(
        first.finish().exits(1).summary(),
        ["FAILED web1: receipt: another run worked on it at the same time; configure it once more"]
    );
    assert_eq!(site.status_in_clone(), ["web1: unfinished: step `receipt` failed"]);
}

#[test]
fn a_replaced_machine_is_new_even_with_the_old_ones_disk_and_so_is_a_copy_of_a_peer() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(&sandbox, 2, STEP);
    site.hosts["web1"]["machine_id"] = json!("i-1");
    site.save();
    site.run("tfleet configure web1").ok();
    site.run(&format!("cp -R {} {}", site.home(1, ".tfleet"), site.home(2, "")))
        .ok();
    site.hosts["web1"]["machine_id"] = json!("i-2");
    site.save();
    let expected = ["web1: new: its machine was replaced", "web2: new: it has no receipt"];
    assert_eq!(site.status(), expected);
    assert_eq!(site.status_in_clone(), expected);
}

#[test]
fn a_receipt_that_is_gone_or_damaged_proves_nothing_whatever_the_teams_record_says() {
    let sandbox = Sandbox::new();
    let site = Site::start(&sandbox, 2, STEP);
    site.run("tfleet configure").ok();
    site.remove(&site.receipt(1));
    site.write(&site.receipt(2), "{\"version\": 1, \"mach");
    assert_eq!(
        site.status(),
        [
            "web1: new: its receipt is gone",
            "web2: unfinished: its receipt is damaged, or was written by a later tfleet"
        ]
    );
    assert_eq!(site.run("tfleet configure --changed").ok().summary().len(), 2);
    assert_eq!(site.status_in_clone(), ["web1: current", "web2: current"]);
}

#[test]
fn a_host_with_no_place_for_a_receipt_falls_back_on_the_teams_record() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(&sandbox, 2, STEP);
    site.write(&site.home(1, ".tfleet"), "a file is in the way");
    // This one's shell knows no `sh`.
    site.script(&site.home(2, "bin/sh"), "exit 127");
    site.run("tfleet configure").ok();
    assert_eq!(site.status(), ["web1: current", "web2: current"]);
    assert_eq!(site.status_in_clone(), ["web1: current", "web2: current"]);

    site.hosts["web2"]["vars"]["app_version"] = json!(2);
    site.save();
    assert_eq!(site.status()[1], "web2: outdated: var `app_version` changed");
}

#[test]
fn a_receipt_that_cannot_be_replaced_is_removed_and_the_record_remembers() {
    let sandbox = Sandbox::new();
    let site = Site::start(&sandbox, 1, STEP);
    site.run("tfleet configure").ok();
    site.script(
        &site.home(1, "bin/mv"),
        "echo 'mv: No space left on device' >&2; exit 1",
    );
    site.run("tfleet configure").shows(str![[r#"
exit 0
--- stderr
==> wait (web1)
==> deploy (web1)
warning: web1 could not take its receipt, so only the record says that it is done: mv: No space left on device

Summary: 1 ok, 0 failed
ok     web1: deploy: exit 0
"#]]);
    assert_eq!(site.status_in_clone(), ["web1: current"]);
}

#[test]
fn a_silent_host_is_unreachable_and_fails_any_run_that_cannot_tell_that_it_is_done() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(&sandbox, 2, STEP);
    site.run("tfleet configure").ok();
    site.servers[1] = None;
    assert!(site.status_in_clone()[1].starts_with("web2: unreachable: exit 255: ssh: connect to host"));

    site.run("tfleet status").exits(1).never_says("configure --outdated");

    let left_alone = site.run("tfleet configure --changed").ok();
    assert!(left_alone.err.contains("warning: web2 does not answer"), "{left_alone}");
    site.remove("../clone/.terraform.tfstate.tfleet");
    for command in ["configure --outdated", "--dir ../clone configure --changed"] {
        let run = with_enough_time(1, "Summary: 0 ok, 1 failed", |seconds| {
            site.run(&format!("tfleet {command} --timeout {seconds}s"))
        });
        let summary = run.exits(1).summary();
        assert!(summary[0].starts_with("FAILED web2: wait: no login"), "{summary:?}");
    }
}

#[test]
fn a_receipt_is_private_and_holds_no_value_and_no_way_to_match_one() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(&sandbox, 2, STEP);
    for host in ["web1", "web2"] {
        site.hosts[host]["vars"] = json!({"token": "hunter22"});
    }
    site.save();
    site.run("tfleet configure").ok();
    let receipts = [1, 2].map(|number| site.read(&site.receipt(number)));
    for text in ["hunter22", LINEAGE, "127.0.0", "~/broken"] {
        assert!(!receipts[0].contains(text), "{text} in {}", receipts[0]);
    }
    let [first, second] = receipts.map(|text| {
        let receipt: serde_json::Value = serde_json::from_str(&text).unwrap();
        receipt["configured"]["inputs"]["parts"]["vars"]["items"]["token"]
            .as_str()
            .unwrap()
            .to_owned()
    });
    assert_ne!(first, second);
    assert_eq!(site.mode(&site.receipt(1)), 0o600);
}

#[test]
fn two_states_keep_their_own_receipts_on_one_machine() {
    let sandbox = Sandbox::new();
    let site = Site::start(&sandbox, 1, STEP);
    site.run("tfleet configure").ok();
    site.clone_project();
    site.write(
        "../clone/terraform.tfstate",
        site.read("terraform.tfstate").replace(LINEAGE, "another"),
    );
    site.run("tfleet --dir ../clone status").exits(1);
    site.write(&site.home(1, "broken"), "")
        .run("tfleet --dir ../clone configure")
        .exits(1);
    assert_eq!(site.status(), ["web1: current"]);
}

#[test]
fn a_fleet_document_with_a_secret_needs_a_shared_key_for_other_clones() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(&sandbox, 1, &format!("sources = ['fleet.json']\n{STEP}"));
    site.machines.declare(site.hosts.clone());
    site.run("tfleet configure").ok();
    assert_eq!(site.status_in_clone(), ["web1: current"]);

    site.hosts["web1"]["vars"]["ansible_become_password"] = json!("hunter22");
    site.machines.declare(site.hosts.clone());
    let run = site.run("tfleet configure").ok();
    assert!(run.err.contains("set TFLEET_RECEIPT_KEY"), "{run}");
    assert_eq!(site.status(), ["web1: current"]);
    assert_eq!(
        site.status_in_clone(),
        ["web1: outdated: its receipt was made with another key, so it cannot be compared"]
    );
    site.run("TFLEET_RECEIPT_KEY=shared tfleet configure").ok();
    site.run("TFLEET_RECEIPT_KEY=shared tfleet --dir ../clone status").ok();
    site.append("tfleet.toml", "\n[rollout]\nreceipt_key = 'shared'");
    assert_eq!(site.status_in_clone(), ["web1: current"]);
}

#[test]
fn a_host_that_an_earlier_release_configured_is_outdated_and_changed_leaves_it_alone() {
    let sandbox = Sandbox::new();
    let site = Site::start(&sandbox, 2, STEP);
    let done = json!({"endpoint": format!("[127.0.0.2]:{}", site.machines.port), "fingerprints": []});
    site.write(
        ".tfleet/up/default.json",
        json!({"version": 1, "hosts": {"web1": done}}).to_string(),
    );
    assert_eq!(
        site.run("tfleet configure --changed").ok().summary(),
        ["ok web2: deploy: exit 0"]
    );
    assert_eq!(
        site.status(),
        [
            "web1: outdated: it was configured before tfleet kept receipts",
            "web2: current"
        ]
    );
}
