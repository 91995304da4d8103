//! `up --rolling`: the order in which it takes each kind of code.

use serde_json::{Value, json};

use crate::support::farm::{BY_COUNT, BY_KEY, Farm, LOGGED, ONE_BY_ONE, TO_V2};
use crate::support::{Run, TERRAFORM, TOFU, tool};

fn events(run: &Run, kind: &str) -> Vec<Value> {
    let all = run.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|event| event["event"] == kind).collect()
}

#[test]
fn each_machine_is_drained_replaced_checked_and_announced_before_the_next() {
    for program in [TERRAFORM, TOFU] {
        let farm = Farm::new(program, &[("main.tf", BY_COUNT)]);
        farm.feed("tfleet up --rolling -- -var image=v2", "no\n").exits(2);
        assert_eq!(farm.log(), "");

        let run = farm.feed("tfleet up --rolling -- -var image=v2", "yes\n").ok();
        assert_eq!(run.err.matches("[y/N]").count(), 1);
        assert_eq!(farm.log(), ONE_BY_ONE);
        assert_eq!(
            run.summary()[..2],
            ["ok lb: balance: exit 0", "ok web1: drain: exit 0; healthy: exit 0"]
        );
        farm.assert_finished("-var image=v2");
    }
}

#[test]
fn what_attaches_to_a_machine_goes_with_it_and_the_rest_comes_first_or_last() {
    let others = r#"
        resource "terraform_data" "network" {
          count = var.image == "v2" ? 1 : 0
          input = { name = "network" }
          LOGGED
        }
        resource "terraform_data" "disk" {
          for_each         = local.addresses
          input            = { name = "disk-${each.key}" }
          triggers_replace = var.image
          LOGGED
        }
        resource "terraform_data" "record" {
          count            = var.size
          input            = { name = "record-${var.size - count.index}" }
          triggers_replace = terraform_data.web["web${var.size - count.index}"].id
          LOGGED
        }
        locals { ids = [for web in terraform_data.web : web.id] }
        resource "terraform_data" "pool" {
          input = local.ids
        }
        resource "terraform_data" "alarm" {
          count            = var.image == "v2" ? 1 : 0
          input            = { name = "alarm" }
          triggers_replace = local.ids
          LOGGED
        }
        resource "terraform_data" "bucket" {
          input            = { name = "bucket" }
          triggers_replace = var.image
          LOGGED
        }"#;
    let web = BY_KEY.replace(
        "LOGGED",
        "depends_on = [terraform_data.network, terraform_data.disk]\nLOGGED",
    );
    let farm = Farm::new(
        TOFU,
        &[
            ("main.tf", &web),
            ("others.tf", others),
            ("terraform.tfvars", "size = 2"),
        ],
    );
    let run = farm
        .run("tfleet up --rolling --yes --format json -- -var image=v2")
        .ok();
    let schedule = &events(&run, "schedule")[0];
    assert_eq!(schedule["first"], json!(["terraform_data.network[0]"]));
    assert_eq!(schedule["batches"], json!([["web1"], ["web2"]]));
    assert_eq!(schedule["last"], json!(["terraform_data.bucket"]));
    assert_eq!((events(&run, "batch").len(), events(&run, "applied").len()), (2, 1));
    let batch = |n| {
        format!(
            "drain web{n}, end record-{n}, end web{n}, end disk-web{n}, make disk-web{n}, make web{n}, \
                make record-{n}, check web{n}"
        )
    };
    let log = farm.log();
    assert!(log.find("make alarm") > log.find("make web2"), "{log}");
    assert_eq!(
        log.replace("make alarm, ", ""),
        format!("make network, {}, {}, end bucket, make bucket", batch(1), batch(2))
    );
    farm.assert_finished("-var image=v2");
}

#[test]
fn modules_with_create_before_destroy_go_in_batches_of_the_size_that_is_asked_for() {
    let root = r#"
        module "web" {
          source   = "./node"
          for_each = local.addresses
          name     = each.key
          address  = each.value
        }"#;
    let node = r#"
        variable "name" {}
        variable "address" {}
        resource "terraform_data" "this" {
          input            = { name = var.name, address = var.address }
          triggers_replace = var.address
          lifecycle { create_before_destroy = true }
          provisioner "local-exec" { command = "echo make >>../log" }
        }
        resource "tfleet_host" "this" {
          name    = var.name
          address = terraform_data.this.output.address
        }"#;
    for program in [TERRAFORM, TOFU] {
        let farm = Farm::new(program, &[("main.tf", root), ("node/main.tf", node)]);
        farm.run("tfleet up --rolling --yes --batch 1,100% -- -var image=v2")
            .ok();
        assert_eq!(
            farm.log(),
            "drain web1, make, check web1, drain web2 web3, make, make, check web2 web3"
        );
        farm.assert_finished("-var image=v2");
    }
}

#[test]
fn new_machines_come_first_and_those_that_only_go_come_last() {
    let farm = Farm::new(TERRAFORM, &[("main.tf", BY_COUNT), ("terraform.tfvars", "size = 1")]);
    farm.run(&format!("{TO_V2} -var size=2")).ok();
    assert_eq!(
        farm.log(),
        "make web2, check web2, balance 2 11 22, drain web1, end web1, make web1, check web1, balance 2 21 22"
    );
    farm.run("tfleet up --rolling --yes").ok();
    assert_eq!(
        farm.log(),
        "drain web1, end web1, make web1, check web1, balance 2 11 22, drain web2, end web2, balance 2 11"
    );
    farm.assert_finished("");
}

#[test]
fn the_machines_of_a_block_that_is_deleted_go_one_by_one() {
    let farm = Farm::new(TOFU, &[("main.tf", BY_COUNT), ("terraform.tfvars", "size = 2")]);
    farm.write(
        "main.tf",
        &BY_COUNT[BY_COUNT.find(r#"resource "tfleet_host" "lb""#).unwrap()..],
    );
    farm.run("tfleet up --rolling --yes").ok();
    assert_eq!(farm.log(), "drain web1, balance 2 12, drain web2, balance 2");
    farm.assert_finished("");
}

#[test]
fn the_steps_see_the_hosts_of_the_output_as_they_are_between_batches() {
    let output = r#"
        output "tfleet" {
          value = { hosts = merge({ lb = { address = "127.0.0.2" } }, { for n, a in local.addresses : n => { address = a } }) }
        }"#;
    let machines = &BY_KEY[..BY_KEY.find(r#"resource "tfleet_host""#).unwrap()];
    let from_machines = output.replace("address = a", "address = terraform_data.web[n].output.address");
    for (program, output) in [(TERRAFORM, output), (TOFU, &from_machines)] {
        let farm = Farm::new(program, &[("main.tf", machines), ("output.tf", output)]);
        farm.run(&format!("{TO_V2} -var size=2")).ok();
        let two = &ONE_BY_ONE[..ONE_BY_ONE.find("drain web3").unwrap()];
        assert_eq!(farm.log(), format!("{two}drain web3, end web3, balance 2 21 22"));
        assert_eq!(farm.read("../fleets"), "lb\nweb1\nweb2\nweb3\n".repeat(3));
        farm.assert_finished("-var image=v2 -var size=2");
    }
}

#[test]
fn a_machine_comes_after_those_that_it_depends_on_and_stays_if_they_come_out_the_same() {
    let app = r#"
        resource "terraform_data" "app" {
          input            = { name = "app", address = "127.0.0.2" }
          triggers_replace = terraform_data.web["web1"].output.address
          LOGGED
        }
        resource "tfleet_host" "app" {
          name    = "app"
          address = terraform_data.app.output.address
        }"#;
    let farm = Farm::new(
        TERRAFORM,
        &[("main.tf", BY_KEY), ("app.tf", app), ("terraform.tfvars", "size = 1")],
    );
    farm.run(TO_V2).ok();
    assert_eq!(
        farm.log(),
        "drain web1, end web1, make web1, check web1, drain app, end app, make app, check app"
    );
    farm.run(&format!(r#"{TO_V2} '-replace=terraform_data.web["web1"]'"#))
        .ok();
    assert_eq!(farm.log(), "drain web1, end web1, make web1, check web1");
    farm.assert_finished("-var image=v2");
}

#[test]
fn a_saved_plan_is_rolled_out_with_its_own_variables_and_only_from_its_own_code() {
    let farm = Farm::new(TERRAFORM, &[("main.tf", BY_COUNT)]);
    farm.run("tfleet plan --out ../plan -- -var image=v2").ok();
    farm.write("extra.tf", r#"resource "terraform_data" "unseen" {}"#);
    let refusal = farm.refuses("tfleet up --rolling --yes --plan ../plan");
    assert!(
        refusal.contains("create terraform_data.unseen, which the whole plan does not"),
        "{refusal}"
    );
    farm.remove("extra.tf");
    farm.run("tfleet up --rolling --yes --plan ../plan").ok();
    assert_eq!(farm.log(), ONE_BY_ONE);
    farm.assert_finished("-var image=v2");
}

#[test]
fn a_machine_behind_a_reserved_address_is_its_hosts() {
    let code = r#"
        resource "terraform_data" "web" {
          for_each         = local.addresses
          input            = { name = each.key }
          triggers_replace = var.image
          LOGGED
        }
        resource "terraform_data" "reserved" {
          for_each = local.addresses
          input    = "127.0.0.1${substr(each.key, 3, 1)}"
        }
        resource "terraform_data" "association" {
          for_each         = local.addresses
          triggers_replace = [terraform_data.web[each.key].id, terraform_data.reserved[each.key].id]
        }
        resource "tfleet_host" "web" {
          for_each = terraform_data.reserved
          name     = each.key
          address  = each.value.output
        }
        resource "terraform_data" "other" {
          count            = 2
          triggers_replace = var.image
        }"#;
    let farm = Farm::new(TERRAFORM, &[("main.tf", code), ("terraform.tfvars", "size = 2")]);
    assert!(
        farm.run(TO_V2)
            .ok()
            .err
            .contains("warning: 2 instances of terraform_data.other are replaced at once")
    );
    assert_eq!(
        farm.log(),
        "drain web1, end web1, make web1, check web1, drain web2, end web2, make web2, check web2"
    );
}

#[test]
fn a_removed_instance_of_a_module_goes_first_and_several_only_together() {
    let root = r#"
        variable "names" {
          type    = list(string)
          default = ["web1", "web2", "web3"]
        }
        module "web" {
          source   = "./node"
          for_each = toset(var.names)
          name     = each.key
          address  = "127.0.0.${substr(var.image, 1, 1)}${substr(each.key, 3, 1)}"
        }"#;
    let node = r#"
        variable "name" {}
        variable "address" {}
        resource "terraform_data" "disk" { triggers_replace = var.address }
        resource "terraform_data" "this" {
          input = { name = var.name, address = var.address }
          lifecycle { replace_triggered_by = [terraform_data.disk] }
        }
        resource "tfleet_host" "this" {
          name    = var.name
          address = terraform_data.this.output.address
        }"#;
    let farm = Farm::new(TERRAFORM, &[("main.tf", root), ("node/main.tf", node)]);
    let refusal = farm.refuses(&format!(r#"{TO_V2} -var 'names=["web1"]'"#));
    assert!(
        refusal.contains("the removed instances of a module") && refusal.contains("--batch 2,1"),
        "{refusal}"
    );
    let names = r#"-var 'names=["web1","web2","web4"]'"#;
    farm.run(&format!("{TO_V2} {names}")).ok();
    assert_eq!(
        farm.log(),
        "drain web3, check web4, drain web1, check web1, drain web2, check web2"
    );
    farm.assert_finished(&format!("-var image=v2 {names}"));
}

#[test]
fn discovered_machines_go_one_by_one_too() {
    let machines = BY_KEY.split("resource \"tfleet_host\"").next().unwrap();
    let farm = Farm::new(TERRAFORM, &[("terraform.tfvars", "size = 2"), ("main.tf", "")]);
    let described = "name = 'input.value.name | input.name'\nprivate = ['output.value.address | output.address']";
    farm.append("tfleet.toml", &format!("[discovery.types.terraform_data]\n{described}"))
        .write("main.tf", machines.replace("LOGGED", LOGGED))
        .run("tfleet up --yes")
        .ok();
    farm.log();
    farm.run(TO_V2).ok();
    assert_eq!(
        farm.log(),
        "drain web1, end web1, make web1, check web1, drain web2, end web2, make web2, check web2"
    );
    farm.assert_finished("-var image=v2");
}

#[test]
fn four_batches_start_terraform_at_most_21_times() {
    let farm = Farm::new(TOFU, &[("main.tf", BY_KEY), ("terraform.tfvars", "size = 4")]);
    let (counting, starts) = (farm.outside("counting/tofu"), farm.outside("starts"));
    let script = format!(
        "echo \"$*\" >>{}\nexec {} \"$@\"",
        starts.display(),
        tool(TOFU).display()
    );
    farm.write("../counting/tofu", "").script("../counting/tofu", &script);
    farm.run(&format!("env TFLEET_TERRAFORM={} {TO_V2}", counting.display()))
        .ok();

    let starts = farm.read("../starts");
    assert_eq!(
        starts.lines().filter(|line| line.contains("apply ")).count(),
        4,
        "{starts}"
    );
    assert!(starts.lines().count() <= 21, "{starts}");
    farm.assert_finished("-var image=v2");
}

#[test]
fn explain_names_the_machine_that_a_rollout_would_replace() {
    let farm = Farm::new(TOFU, &[("main.tf", BY_COUNT)]);
    let machine_of = |host| farm.run(&format!("tfleet explain {host} --format json")).ok().json()["machine"].take();
    let resources = machine_of("web2")["resources"].take();
    assert!(
        resources.as_array().unwrap().contains(&json!("terraform_data.web[1]")),
        "{resources}"
    );
    assert!(!resources.to_string().contains("[0]"), "{resources}");
    assert!(
        farm.run("tfleet explain web2")
            .ok()
            .words()
            .contains("machine resource terraform_data.web[1]")
    );
}
