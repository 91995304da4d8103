//! States of the older providers move over with `state replace-provider`, and nothing changes.

use serde_json::{Value, json};

use crate::support::{Sandbox, TERRAFORM, TERRAFORM_0_12, TOFU, resource, state};

const CODE: &str = r#"
variable "typed" {
  type    = map(string)
  default = { tier = "web" }
}
resource "salt_host" "a" {
  salt_id     = "web"
  host        = "192.0.2.1"
  user        = "root"
  passwd      = "linux"
  port        = 22
  minion_opts = { a = "b" }
}
resource "ansible_host" "a" {
  inventory_hostname = "web"
  groups             = ["front"]
  vars               = { port = "80", type = "string", value = "x" }
}
resource "ansible_group" "a" {
  inventory_group_name = "front"
  vars                 = var.typed
}
resource "ansible_host_var" "a" {
  inventory_hostname = "web"
  key                = "k"
  value              = "v"
}
resource "ansible_group_var" "a" {
  inventory_group_name = "front"
  key                  = "k"
  value                = "v"
  variable_priority    = 70
}
"#;

/// As dmacvicar/salt and nbering/ansible store them. One was last written by Terraform 0.11.
fn old_resources(registry: &str) -> Vec<Value> {
    let salt = json!({
        "id": "web",
        "salt_id": "web",
        "host": "192.0.2.1",
        "user": "root",
        "passwd": "linux",
        "port": 22,
        "minion_opts": {"a": "b"},
        "sudo": null,
        "priv": null,
    });
    let mut resources = vec![
        resource("salt_host.a", salt),
        resource(
            "ansible_host.a",
            json!({
                "id": "web",
                "inventory_hostname": "web",
                "groups": ["front"],
                "variable_priority": 50,
                "vars": {"port": "80", "type": "string", "value": "x"},
            }),
        ),
        resource(
            "ansible_host_var.a",
            json!({"id": "web/k", "inventory_hostname": "web", "key": "k", "value": "v", "variable_priority": 60}),
        ),
        resource(
            "ansible_group_var.a",
            json!({
                "id": "front/k",
                "inventory_group_name": "front",
                "key": "k",
                "value": "v",
                "variable_priority": 70,
            }),
        ),
        resource("ansible_group.a", json!(null)),
    ];
    resources[4]["instances"][0] = json!({
        "schema_version": 0,
        "attributes_flat": {
            "id": "front",
            "inventory_group_name": "front",
            "variable_priority": "50",
            "vars.%": "1",
            "vars.tier": "web",
        },
    });
    for resource in &mut resources {
        let source = if resource["type"] == "salt_host" {
            "dmacvicar/salt"
        } else {
            "nbering/ansible"
        };
        resource["provider"] = format!("provider[\"{registry}/{source}\"]").into();
        resource["instances"][0]["private"] = "bnVsbA==".into();
    }
    resources
}

#[test]
fn the_plan_after_replace_provider_is_empty() {
    for (program, name, registry) in [
        (TERRAFORM, "terraform", "registry.terraform.io"),
        (TOFU, "tofu", "registry.opentofu.org"),
    ] {
        let sandbox = Sandbox::with(program);
        sandbox
            .write("main.tf", CODE)
            .write("terraform.tfstate", state(old_resources(registry)));
        let before = sandbox.run("tfleet --list").ok().json();
        for (old, new) in [("dmacvicar/salt", "salt"), ("nbering/ansible", "ansible")] {
            sandbox
                .run(&format!(
                    "{name} state replace-provider -auto-approve {old} tfleet.local/tfleet/{new}"
                ))
                .ok();
        }
        sandbox.run("tfleet init").ok().never_says("warning");
        sandbox.run(&format!("{name} plan -no-color -detailed-exitcode")).ok();
        sandbox.run(&format!("{name} apply -auto-approve")).ok();
        assert_eq!(sandbox.run("tfleet --list").ok().json(), before);
    }
}

#[test]
fn a_resource_that_a_later_tfleet_wrote_is_refused() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox.write("main.tf", "resource \"tfleet_host\" \"a\" { name = \"a\" }");
    sandbox.run("tfleet init").ok();
    sandbox.run("terraform apply -auto-approve").ok();
    let later = sandbox
        .read("terraform.tfstate")
        .replace(r#""schema_version": 1"#, r#""schema_version": 2"#);
    let run = sandbox
        .write("terraform.tfstate", later)
        .run("terraform plan -no-color")
        .exits(1);
    assert!(run.err.contains("newer"), "{run}");
}

#[test]
fn a_terraform_that_is_too_old_for_the_providers_is_pointed_to_the_output() {
    let sandbox = Sandbox::with(TERRAFORM_0_12);
    let run = sandbox.write("main.tf", "").run("tfleet init --salt").ok();
    assert!(
        run.err.contains("the providers need Terraform 0.15.4 or later"),
        "{run}"
    );
    assert!(!sandbox.exists("terraform.d"));
}
