//! The providers, under real Terraform and real OpenTofu.

use std::path::Path;

use serde_json::json;
use snapbox::str;

use crate::support::{Sandbox, TERRAFORM, TOFU, repository, tool};

/// Every resource, with values that are unknown at plan time.
const EVERYTHING: &str = r#"
variable "n" {
  type    = number
  default = 1
}
resource "terraform_data" "machine" { input = { name = "web${var.n}", address = "192.0.2.${var.n}" } }
locals {
  machine = terraform_data.machine.output
  nested  = { n = var.n, ratio = 0.1, on = true, none = null, list = [1, "a", { ip = local.machine.address }], set = toset(["b", "a"]) }
}
resource "salt_host" "a" {
  salt_id = local.machine.name
  host    = local.machine.address
  port    = 2200
  passwd  = "hunter2-secret"
  sudo    = true
  groups  = ["web"]
  grains  = { nested = local.nested }
  pillar  = { token = sensitive("token-secret"), plain = "shown" }
}
resource "salt_pillar" "a" {
  target = "G@nested:on:true and web*"
  data   = { from_salt = local.nested }
}
resource "ansible_host" "a" {
  inventory_hostname = "db"
  vars               = { nested = local.nested }
}
resource "ansible_group" "a" {
  name      = "front"
  children  = ["web"]
  variables = { from_group = var.n }
}
resource "ansible_host_var" "a" {
  inventory_hostname = "db"
  key                = "one"
  value              = [var.n]
}
resource "ansible_group_var" "a" {
  inventory_group_name = "front"
  key                  = "two"
  value                = "text ${var.n}"
}
resource "tfleet_host" "a" {
  name  = "cache"
  facts = local.machine
}
resource "tfleet_group" "a" {
  name = "web"
  vars = tomap({ mapped = var.n })
}
resource "tfleet_vars" "a" {
  target = "cache"
  data   = { type = "string", value = "looks like a wrapper ${var.n}" }
}
resource "tfleet_export" "a" {
  type       = "role::db"
  title      = "main"
  parameters = { port = 5431 + var.n }
}
"#;

fn lifecycle(program: &str) {
    let sandbox = Sandbox::with(program);
    let name = program.rsplit('/').next().unwrap();
    let terraform = |arguments: &str| sandbox.run(&format!("{name} {arguments} -no-color")).ok();
    let check = |n: u8| {
        let nested = json!({
            "n": n,
            "ratio": 0.1,
            "on": true,
            "none": null,
            "list": [1, "a", {"ip": format!("192.0.2.{n}")}],
            "set": ["a", "b"],
        });
        let mut pillar = sandbox.run(&format!("tfleet pillar web{n}")).ok().json();
        assert_eq!(
            pillar["tfleet"].take()["hosts"][format!("web{n}")]["facts"],
            json!({"nested": nested})
        );
        let two = format!("text {n}");
        assert_eq!(
            pillar,
            json!({
                "from_group": n,
                "from_salt": nested,
                "mapped": n,
                "plain": "shown",
                "token": "token-secret",
                "two": two,
                "tfleet": null,
            })
        );
        assert_eq!(
            sandbox.run("tfleet --host db").ok().json(),
            json!({"nested": nested, "one": [n]})
        );
        assert_eq!(
            sandbox.run("tfleet pillar cache").ok().json()["value"],
            format!("looks like a wrapper {n}")
        );
        assert_eq!(
            sandbox.run("tfleet puppet exports --format json").ok().json()[0]["parameters"],
            json!({"port": 5431 + u16::from(n)})
        );
        terraform(&format!("plan -detailed-exitcode -var n={n}"));
    };
    sandbox.write("main.tf", EVERYTHING).run("tfleet init").ok();
    terraform("init");
    terraform("validate");
    let resources_after = |arguments: &str| {
        let printed = terraform(arguments).never_says("hunter2").out;
        printed
            .split_once("complete! Resources: ")
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        resources_after("apply -auto-approve"),
        "11 added, 0 changed, 0 destroyed."
    );
    check(1);
    let explained = sandbox.run("tfleet explain web1").ok().never_says("-secret").out;
    assert!(explained.contains("\"shown\""), "{explained}");
    let shown = sandbox
        .feed("tfleet --from - explain web1", terraform("show -json").out)
        .ok()
        .out;
    assert_eq!(
        shown.matches("(sensitive)").count(),
        explained.matches("(sensitive)").count()
    );

    assert_eq!(
        resources_after("apply -auto-approve -var n=2"),
        "0 added, 11 changed, 0 destroyed."
    );
    check(2);

    let ids = [
        ("salt_host", "web2"),
        ("salt_pillar", "web*"),
        ("ansible_host", "db"),
        ("ansible_group", "front"),
        ("ansible_host_var", "db/one"),
        ("ansible_group_var", "front/two"),
        ("tfleet_host", "cache"),
        ("tfleet_group", "web"),
        ("tfleet_vars", "cache"),
        ("tfleet_export", "role::db[main]"),
    ];
    sandbox
        .run(&format!(
            "{name} state rm {}",
            ids.map(|(kind, _)| format!("{kind}.a")).join(" ")
        ))
        .ok();
    sandbox.write(
        "import.tf",
        ids.map(|(kind, id)| format!("import {{\n to = {kind}.a\n id = \"{id}\"\n}}\n"))
            .concat(),
    );
    assert!(resources_after("apply -auto-approve -var n=2").starts_with("10 imported, 0 added,"));
    check(2);

    let renamed = EVERYTHING
        .replace(r#""tfleet_group" "a""#, r#""tfleet_group" "b""#)
        .replace(
            "\"ansible_host\" \"a\" {\n  inventory_hostname",
            "\"tfleet_host\" \"b\" {\n  name",
        );
    sandbox.write("main.tf", renamed).write(
        "import.tf",
        "
        moved {
          from = tfleet_group.a
          to = tfleet_group.b
        }
        moved {
          from = ansible_host.a
          to = tfleet_host.b
        }",
    );
    assert_eq!(
        resources_after("apply -auto-approve -var n=2"),
        "0 added, 0 changed, 0 destroyed."
    );
    check(2);
    assert_eq!(resources_after("destroy -auto-approve"), "11 destroyed.");
    assert_eq!(sandbox.hosts(""), "");
}

#[test]
fn every_resource_through_its_life_in_terraform() {
    lifecycle(TERRAFORM);
}

#[test]
fn every_resource_through_its_life_in_opentofu() {
    lifecycle(TOFU);
}

#[test]
fn validate_reports_each_fault_at_its_attribute() {
    let sandbox = Sandbox::with(TERRAFORM);
    let code = r#"resource "salt_host" "a" {
      salt_id = ""
      host    = "-oProxyCommand=x"
      port    = 70000
      grains  = "text"
    }
    resource "tfleet_vars" "a" {
      target = "web* and"
      data   = { ansible_port = 0 }
    }
    resource "salt_pillar" "own_letter" {
      target = "X@a and N@later"
      data   = {}
    }"#;
    sandbox
        .write("main.tf", code)
        .write("tfleet.toml", "[matchers.x]\nletter = 'X'\ncommand = ['false']")
        .run("tfleet init")
        .ok();
    let report = sandbox.run("terraform validate -json").exits(1).json();
    let faults = report["diagnostics"].as_array().unwrap().iter();
    let mut faults: Vec<_> = faults
        .map(|fault| {
            (
                fault["range"]["start"]["line"].as_u64().unwrap(),
                fault["summary"].as_str().unwrap(),
            )
        })
        .collect();
    faults.sort_unstable();
    assert_eq!(
        faults,
        [
            (2, "Invalid salt_id"),
            (3, "Invalid host"),
            (4, "Invalid port"),
            (5, "Invalid grains"),
            (8, "Invalid target"),
            (9, "Invalid data")
        ]
    );
}

#[test]
fn salt_3006s_own_roster_reads_our_state_to_the_same_roster() {
    let sandbox = Sandbox::with(TERRAFORM);
    let fields = r#"
        user = "u"
        passwd = "p"
        port = 2200
        sudo = true
        sudo_user = "s"
        tty = false
        priv = "k"
        timeout = 5
        thin_dir = "/t"
        cmd_umask = 18
        minion_opts = { a = "b" }"#;
    sandbox.write(
        "main.tf",
        format!(
            r#"
        resource "salt_host" "a" {{
          count = 2
          salt_id = "web${{count.index}}"
          host = "192.0.2.1"
          {fields}
        }}"#
        ),
    );
    sandbox.run("tfleet init").ok();
    sandbox.run("terraform apply -auto-approve").ok();
    let read = "import json, salt.roster.terraform as t; t.__opts__ = {'pki_dir': 'none'}; print(json.dumps(t._parse_state_file()))";
    let theirs = sandbox
        .run(&format!("{} -c \"{read}\"", tool("salt-3006/bin/python").display()))
        .ok()
        .json();
    assert_eq!(sandbox.run("tfleet roster --format json").ok().json(), theirs);
}

#[test]
fn init_edits_the_users_block_and_each_child_module() {
    let sandbox = Sandbox::with(TERRAFORM);
    let own = "# mine\n\
        terraform {\n  \
        required_providers {\n    \
        # keep\n    \
        ansible = { source = \"ansible/ansible\" }\n  \
        }\n\
        }\n";
    sandbox.write("versions.tf", own).write(
        "main.tf",
        "module \"a\" { source = \"./a\" }\nmodule \"b\" { source = \"./b\" }",
    );
    sandbox.write(
        "a/main.tf",
        "terraform {\n  required_providers {}\n}\nresource \"tfleet_host\" \"a\" { name = \"a\" }",
    );
    sandbox.write(
        "b/main.tf.json",
        json!({"terraform": {"required_providers": {}}, "resource": {"tfleet_host": {"b": {"name": "b"}}}}).to_string(),
    );
    sandbox.run("tfleet init --ansible --provider tfleet").shows(str![[r#"
exit 0
--- stderr
found a Terraform root module: .
note: .: the provider `ansible` is not ours and stays; tfleet reads its state, and docs/guides/providers.md moves it over
note: run `terraform init` before the next apply
wrote tfleet.toml
wrote tfleet-inventory
wrote ansible.cfg
wrote terraform.d/plugins
wrote versions.tf
wrote b/main.tf.json
wrote a/main.tf
next: `tfleet up`, or `terraform apply` and then `ansible all -m ping`
"#]]);
    assert_eq!(
        sandbox.read("versions.tf"),
        own.replace(
            "\n  }\n",
            "\n    tfleet = {\n      source = \"tfleet.local/tfleet/tfleet\"\n    }\n  }\n"
        )
    );
    sandbox.write("versions.tf", "").run("terraform init").ok();
    sandbox.run("terraform apply -auto-approve").ok();
    assert_eq!(sandbox.hosts(""), "a b");
}

#[test]
fn a_lock_file_holds_for_every_platform_and_release() {
    for program in [TERRAFORM, TOFU] {
        let (sandbox, name) = (Sandbox::with(program), program.rsplit('/').next().unwrap());
        sandbox.write(
            "main.tf",
            r#"
        terraform {
          required_providers {
            salt = { source = "tfleet.local/tfleet/salt" }
          }
        }
        resource "salt_pillar" "a" {
          target = "*"
          data = {}
        }"#,
        );
        sandbox.run("tfleet provider install --user").ok();
        sandbox.run(&format!("{name} init")).ok();
        let lock = sandbox.read(".terraform.lock.hcl");
        // Users have committed this hash. A change to the launcher would break their folders.
        assert!(
            lock.contains("\"h1:7irgArew1ooov+sz6piJjvlR+G56GtdccR0URqO0G+8=\""),
            "{lock}"
        );
        sandbox.run(&format!("{name} providers lock -fs-mirror=../home/.terraform.d/plugins -platform=darwin_arm64 -platform=linux_arm64")).ok();
        assert_eq!(sandbox.read(".terraform.lock.hcl"), lock);
        sandbox
            .run(&format!("TFLEET_BIN=absent {name} plan -no-color"))
            .shows(str![[r#"
exit 1
--- stderr
...
Unrecognized remote plugin message: tfleet is not installed: put it on PATH,
...
"#]]);
    }
}

#[test]
fn run_by_a_person_the_provider_says_what_it_is() {
    let sandbox = Sandbox::new();
    sandbox.link(
        Path::new(env!("CARGO_BIN_EXE_tfleet")),
        "terraform-provider-salt_v1.0.0",
    );
    sandbox.run("terraform-provider-salt_v1.0.0").shows(str![[r#"
exit 2
--- stderr
error: this is tfleet's `salt` provider, a plugin that Terraform or OpenTofu starts for itself
...
"#]]);
}

/// The libvirt provider is in no registry that the tests can reach, so literal addresses stand in for its machines.
#[test]
fn the_libvirt_example_is_sound() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox
        .run(&format!(
            "terraform fmt -check -recursive {}/examples",
            repository().display()
        ))
        .ok();
    sandbox.copy_example("libvirt").remove("versions.tf");
    sandbox.write(
        "machines.tf",
        "locals {\n addresses = { for i, name in keys(local.roles) : name => \"192.0.2.${i + 1}\" }\n}",
    );
    sandbox.run("tfleet init --salt").ok();
    sandbox
        .run(&format!(
            "terraform init -plugin-dir=terraform.d/plugins -plugin-dir={}",
            tool("terraform/plugins").display()
        ))
        .ok();
    sandbox.run("terraform apply -auto-approve").ok();
    assert_eq!(
        sandbox.run("tfleet pillar minion2").ok().json()["minion"],
        json!({"master": "192.0.2.1"})
    );
    let key = sandbox.run("tfleet roster --format json").ok().json()["master"]["priv"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(sandbox.mode(&key), 0o600);
    sandbox.run(&format!("ssh-keygen -y -f {key}")).shows(str![[r#"
exit 0
--- stdout
ssh-ed25519 [..]
"#]]);
}
