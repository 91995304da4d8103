//! `up --rolling` on a bad day: what stops it, what it refuses, and how it resumes.

use rustix::process::Signal;
use snapbox::str;

use crate::support::farm::{BY_COUNT, BY_KEY, Farm, LOGGED, ONE_BY_ONE, TO_V2};
use crate::support::{TERRAFORM, TOFU, eventually};

#[test]
fn a_failed_check_stops_it_and_another_clone_resumes_at_that_host() {
    let farm = Farm::new(TERRAFORM, &[("main.tf", BY_COUNT)]);
    farm.write("../sick-web2", "");
    farm.run(TO_V2).shows(str![[r#"
exit 1
--- stderr
...
Rollout:
  batch 1: web1
  batch 2: web2
  batch 3: web3
...
Summary: 2 ok, 1 failed, 1 skipped
ok     lb: balance: exit 0
ok     web1: drain: exit 0; healthy: exit 0
FAILED web2: healthy: `sh` failed with exit 1
skip   web3: rollout: it keeps its machine, since the rollout stopped
error: 1 of 4 hosts failed: web2
 hint: the rollout has stopped; `tfleet up --rolling -- -var image=v2` finishes the work
"#]]);
    assert!(farm.log().ends_with("make web2, check web2"));

    farm.clone_project();
    let in_clone = TO_V2.replace("tfleet", "tfleet --dir ../clone");
    farm.run(&in_clone).exits(1);
    assert_eq!(farm.log(), "check web2");
    farm.remove("../sick-web2");
    farm.run(&in_clone).ok();
    assert!(ONE_BY_ONE.ends_with(&format!("make web2, {}", farm.log())));
}

#[test]
fn a_host_that_is_out_of_service_goes_first_and_is_not_announced_meanwhile() {
    let farm = Farm::new(TERRAFORM, &[("main.tf", BY_COUNT)]);
    farm.write("../sick-web2", "");
    farm.run(TO_V2).exits(1);
    farm.remove("../sick-web2");
    farm.log();
    farm.run("tfleet up --rolling --yes").ok();
    assert_eq!(
        farm.log(),
        "drain web2, end web2, make web2, check web2, \
        drain web1, end web1, make web1, check web1, balance 2 11 12 13"
    );
    farm.assert_finished("");
}

#[test]
fn a_failed_apply_or_a_kill_is_resumed_with_no_second_host_out_of_service() {
    let farm = Farm::new(TOFU, &[("main.tf", BY_COUNT)]);
    farm.write("../full-web1", "");
    let failed = farm.run(TO_V2).exits(2);
    assert!(failed.summary()[0].starts_with("FAILED web1: apply: "), "{failed}");
    assert_eq!(farm.log(), "drain web1, end web1");
    farm.remove("../full-web1");

    let mut rollout = farm.start(&format!("{TO_V2} -parallelism=1"));
    eventually("the second machine", || farm.read("../log").contains("make web2"));
    rollout.signal(Signal::KILL);
    rollout.finish();
    farm.run(TO_V2).ok();
    let log = farm.log();
    let mut out_of_service = "web1";
    for (event, host) in log.split(", ").filter_map(|line| line.split_once(' ')) {
        match event {
            "check" if host == out_of_service => out_of_service = "",
            "drain" if out_of_service.is_empty() => out_of_service = host,
            "drain" | "end" => assert_eq!(host, out_of_service, "{log}"),
            _ => {}
        }
    }
    assert!(log.contains("drain web3") && out_of_service.is_empty(), "{log}");
    farm.assert_finished("-var image=v2");
}

#[test]
fn a_replacement_that_was_asked_for_is_left_out_of_the_hint_once_it_is_done() {
    let farm = Farm::new(TERRAFORM, &[("main.tf", BY_COUNT)]);
    farm.write("../sick-web1", "");
    let both = "tfleet up --rolling --yes -- '-replace=terraform_data.web[0]' '-replace=terraform_data.web[2]'";
    let stopped = farm.run(both).exits(1);
    assert!(
        stopped
            .err
            .ends_with("--rolling -- '-replace=terraform_data.web[2]'` finishes the work\n"),
        "{stopped}"
    );
    assert_eq!(farm.log(), "drain web1, end web1, make web1, check web1");
}

#[test]
fn what_cannot_be_done_in_parts_is_refused_before_anything_is_touched() {
    let triggered = |trigger| {
        BY_KEY.replace(
            "triggers_replace = var.image",
            &format!("lifecycle {{ replace_triggered_by = [{trigger}] }}"),
        )
    };
    let triggers = r#"
        resource "terraform_data" "image" { input = var.image }
        resource "terraform_data" "images" {
          for_each = local.addresses
          input    = var.image
        }"#;
    let files = [
        ("main.tf", &*triggered("terraform_data.image")),
        ("triggers.tf", triggers),
        ("terraform.tfvars", "size = 2"),
    ];
    let farm = Farm::new(TERRAFORM, &files);
    snapbox::assert_data_eq!(
        farm.refuses(TO_V2),
        str![[r#"
error: terraform_data.web["web1"] is replaced by a `replace_triggered_by` that fires once for several machines: terraform_data.image
 hint: give each machine a trigger of its own, with the same `count` or `for_each`, or apply it at once, with `--batch 100%` and without --rolling
nothing was applied

"#]]
    );

    let own_triggers = triggered("terraform_data.images[each.key]").replace("LOGGED", LOGGED);
    farm.write(
        "main.tf",
        own_triggers
            .replace("\"terraform_data\" \"web\"", "\"terraform_data\" \"new\"")
            .replace("data.web", "data.new"),
    );
    farm.append(
        "main.tf",
        "moved {\n from = terraform_data.web\n to = terraform_data.new\n}",
    );
    assert!(
        farm.refuses(TO_V2)
            .contains(r#"both moves and changes terraform_data.new["web1"]"#)
    );
    farm.run("tfleet up --rolling --yes").ok();
    assert!(
        farm.refuses("tfleet up --rolling --yes web1 -- -var image=v2")
            .contains("replaces web2, which `web1` leaves out")
    );
    assert!(
        farm.refuses("tfleet up --rolling --yes -- -destroy")
            .contains("`-destroy`")
    );

    farm.run(TO_V2).ok();
    assert_eq!(
        farm.log(),
        "drain web1, end web1, make web1, check web1, drain web2, end web2, make web2, check web2"
    );
    farm.assert_finished("-var image=v2");
}

#[test]
fn code_that_changes_during_the_rollout_is_not_applied() {
    let farm = Farm::new(
        TERRAFORM,
        &[("main.tf", BY_KEY), ("terraform.tfvars", "image = \"v2\"")],
    );
    farm.append(
        "tfleet.toml",
        "[[steps]]\ncommand = ['sh', '-c', 'echo image = \\\"v1-unseen\\\" >terraform.tfvars']",
    );
    farm.write("terraform.tfvars", "");
    farm.run("tfleet up --rolling --yes").shows(str![[r#"
exit 2
--- stderr
...
error: the plan for web2 would
  replace terraform_data.web["web1"] out of its turn, since [..] depend on it
  replace terraform_data.web["web2"] with another `triggers_replace` than the whole plan has
 hint: the rollout has stopped; `tfleet up --rolling` finishes the work
"#]]);
    assert_eq!(farm.log(), "drain web1, end web1, make web1, check web1");
}

#[test]
fn a_machine_whose_making_failed_is_still_its_hosts_and_needs_no_drain() {
    let output = r#"output "tfleet" {
      value = { hosts = { for name, web in terraform_data.web : name => { address = web.output.address } } }
    }"#;
    let in_output = format!(
        "{}{output}",
        &BY_KEY[..BY_KEY.find(r#"resource "tfleet_host""#).unwrap()]
    );
    let records = r#"resource "terraform_data" "record" {
      for_each = terraform_data.web
      input    = each.value.output.address
    }"#;
    for (program, code) in [(TERRAFORM, BY_KEY), (TOFU, &in_output)] {
        let mut farm = Farm::new(
            program,
            &[("main.tf", code), ("dns.tf", records), ("terraform.tfvars", "size = 2")],
        );
        farm.write("../full-web2", "").run(TO_V2).exits(2);
        // The old machine of web2.
        farm.servers.remove(2);
        farm.remove("../full-web2");
        farm.log();
        farm.clone_project();
        farm.run(&TO_V2.replace("tfleet", "tfleet --dir ../clone")).ok();
        assert_eq!(farm.log(), "make web2, check web2");
        farm.run("tfleet --dir ../clone status").ok();
    }
}

#[test]
fn a_machine_that_is_gone_comes_back_first_with_what_attaches_to_it() {
    let records = r#"
        resource "terraform_data" "record" {
          for_each         = local.addresses
          input            = { name = "record-${each.key}" }
          triggers_replace = terraform_data.web[each.key].id
          LOGGED
        }"#;
    let farm = Farm::new(
        TERRAFORM,
        &[
            ("main.tf", BY_KEY),
            ("dns.tf", records),
            ("terraform.tfvars", "size = 2"),
        ],
    );
    farm.run(r#"terraform state rm 'terraform_data.web["web2"]'"#).ok();
    farm.run(TO_V2).ok();
    assert_eq!(
        farm.log(),
        "end record-web2, make web2, make record-web2, check web2, \
        drain web1, end record-web1, end web1, make web1, make record-web1, check web1"
    );
    farm.assert_finished("-var image=v2");
}

#[test]
fn what_a_failed_create_before_destroy_left_behind_goes_with_its_batch() {
    let code = BY_KEY.replace("LOGGED", "lifecycle { create_before_destroy = true }\nLOGGED");
    let farm = Farm::new(TERRAFORM, &[("main.tf", &code), ("terraform.tfvars", "size = 2")]);
    farm.write("../full-web1", "").run(TO_V2).exits(2);
    assert_eq!(farm.log(), "drain web1");
    farm.remove("../full-web1");
    farm.run(TO_V2).ok();
    // Which objects Terraform runs a destroy provisioner for is its own affair.
    let log = farm.log().replace("end web1, ", "").replace("end web2, ", "");
    assert_eq!(
        log,
        "drain web1, make web1, check web1, drain web2, make web2, check web2"
    );
    farm.assert_finished("-var image=v2");
}

#[test]
fn a_host_whose_drain_failed_goes_after_those_that_are_drained() {
    let farm = Farm::new(TOFU, &[("main.tf", BY_COUNT)]);
    let settings = farm.read("tfleet.toml");
    farm.append(
        "tfleet.toml",
        "[[steps]]\nname = 'refuse'\nwhen = 'before-destroy'\ntarget = 'web1'\nrun = 'false'\n",
    );
    farm.run("tfleet up --yes -- -var image=v2").exits(1);
    farm.log();
    farm.write(
        "tfleet.toml",
        settings + "[[steps]]\nname = 'refuse'\nwhen = 'before-destroy'\ntarget = 'web1'\nrun = 'true'\n",
    );
    farm.run("rm -r .terraform.tfstate.tfleet").ok();

    farm.run(TO_V2).ok();
    let log = farm.log();
    let ends = Vec::from_iter(log.split(", ").filter(|line| line.starts_with("end ")));
    assert_eq!(ends, ["end web2", "end web3", "end web1"]);
}

#[test]
fn an_edit_is_told_from_the_values_that_a_list_of_machines_has_between_batches() {
    let list = r#"
        variable "port" { default = 80 }
        resource "terraform_data" "list" {
          input = [var.port, [for web in terraform_data.web : web.input.address]]
        }"#;
    let farm = Farm::new(TOFU, &[("main.tf", BY_KEY), ("list.tf", list)]);
    farm.run("tfleet up --rolling --yes -- -var image=v2").ok();
    farm.log();

    farm.append(
        "tfleet.toml",
        "[[steps]]\ntarget = 'web1'\ncommand = ['sh', '-c', 'echo port = 81 >terraform.tfvars']",
    );
    let stopped = farm.run("tfleet up --rolling --yes").exits(2);
    let refusal = "change terraform_data.list with another `input` than the whole plan has";
    assert!(stopped.err.contains(refusal), "{stopped}");
    assert_eq!(farm.log(), "drain web1, end web1, make web1, check web1");
}
