//! `tfleet plan`. No address here is ever connected to.

use serde_json::json;
use snapbox::str;

use crate::support::{Sandbox, TERRAFORM, TERRAFORM_0_12, TOFU, resource, state};

const FLEET: &str = r#"
variable "image" { default = "v1" }
variable "workers" { default = 2 }
variable "minions" { default = 3 }
variable "token" {
  default   = "first-secret"
  sensitive = true
}
resource "terraform_data" "master" {
  input            = "192.0.2.1"
  triggers_replace = var.image
}
resource "tfleet_host" "master" {
  name    = "master"
  address = terraform_data.master.output
  vars    = { token = var.token }
}
resource "tfleet_host" "minion" {
  count   = var.minions
  name    = "minion${count.index}"
  address = "192.0.2.1${count.index}"
  groups  = ["minions"]
}
resource "tfleet_group" "minions" {
  name = "minions"
  vars = { workers = var.workers }
}
"#;

const STEPS: &str = "
[[steps]]
name = 'join'
run = 'true'
target = 'N@minions'
watch = 'master'

[[steps]]
name = 'drain'
run = 'true'
when = 'before-destroy'
";

#[test]
fn it_shows_each_change_its_cause_its_ripple_and_its_steps_and_changes_nothing() {
    let sandbox = Sandbox::applied(TERRAFORM, FLEET, STEPS);
    let state = sandbox.read("terraform.tfstate");
    snapbox::assert_data_eq!(
        sandbox.plan("-- -var image=v2"),
        str![[r#"
Hosts:
-/+ replace master
    ~ terraform_data.master is replaced, since `triggers_replace` changes
    ? address: "192.0.2.1" -> (known after apply)
      before it goes: drain
  * reconfigure minion0, minion1, minion2
    ? watches `master`, whose address may change
      steps: join
Fleet: 1 to replace, 3 to reconfigure.

"#]]
    );
    snapbox::assert_data_eq!(
        sandbox.plan("-- -var workers=4 -var minions=2"),
        str![[r#"
Hosts:
  - destroy minion2
    - address: "192.0.2.12"
    - var workers: 2
    - group minions
      before it goes: drain
  ~ change  minion0, minion1
    ~ var workers: 2 -> "4"
      steps: join
Fleet: 1 to destroy, 2 to change.

"#]]
    );
    snapbox::assert_data_eq!(
        sandbox.plan("--format markdown -- -var workers=4"),
        str![[r####"
### Fleet: 3 to change

- **change**: `minion0`, `minion1`, `minion2`

Terraform: 0 to add, 1 to change, 0 to destroy.

<details><summary>change 3 hosts</summary>

```diff
# minion0, minion1, minion2
~ var workers: 2 -> "4"
  steps: join
```

</details>

"####]]
    );
    snapbox::assert_data_eq!(
        sandbox.plan("--format json -- -var image=v2 -var minions=1 -target=tfleet_host.master"),
        str![[r#"
{
  "hosts": {
    "master": {
      "action": "replace",
      "changes": [
        {
          "kind": "machine",
          "name": "terraform_data.master",
          "change": "changed",
          "reason": "is replaced, since `triggers_replace` changes"
        },
        {
          "kind": "field",
          "name": "address",
          "change": "unknown",
          "before": "192.0.2.1",
          "after": "(known after apply)"
        }
      ],
      "before_destroy": [
        "drain"
      ],
      "steps": []
    },
    "minion0": {
      "action": "reconfigure",
      "changes": [
        {
          "kind": "peer",
          "name": "master",
          "change": "unknown",
          "reason": "watches `master`, whose address may change"
        }
      ],
      "before_destroy": [],
      "steps": [
        "join"
      ]
    },
    "minion1": {
      "action": "reconfigure",
      "changes": [
        {
          "kind": "peer",
          "name": "master",
          "change": "unknown",
          "reason": "watches `master`, whose address may change"
        }
      ],
      "before_destroy": [],
      "steps": [
        "join"
      ]
    },
    "minion2": {
      "action": "reconfigure",
      "changes": [
        {
          "kind": "peer",
          "name": "master",
          "change": "unknown",
          "reason": "watches `master`, whose address may change"
        }
      ],
      "before_destroy": [],
      "steps": [
        "join"
      ]
    }
  },
  "terraform": {
    "add": 1,
    "change": 1,
    "destroy": 1,
    "has_changes": true
  },
  "notes": [],
  "faults": []
}

"#]]
    );
    assert_eq!(sandbox.read("terraform.tfstate"), state);
    assert!(!sandbox.exists(".tfleet/logs"));
}

#[test]
fn a_secret_says_only_that_it_changes_in_every_format() {
    let copied = FLEET.replace(
        "{ token = var.token }",
        r#"{ key = var.token, url = "x://${nonsensitive(var.token)}" }"#,
    );
    let sandbox = Sandbox::applied(TOFU, &copied, "");
    for format in ["text", "json", "markdown"] {
        let plan = sandbox.plan(&format!("--format {format} -- -var token=second-secret"));
        assert!(plan.contains("key") && !plan.contains("-secret"), "{plan}");
    }
    assert_eq!(sandbox.plan(""), "No host comes, changes or goes.\n");
}

#[test]
fn detailed_exitcode_is_terraforms() {
    let sandbox = Sandbox::applied(TERRAFORM, FLEET, "");
    for (arguments, status) in [
        ("", 0),
        ("-- -var workers=3", 2),
        ("-- -var nothing=1", 1),
        ("--no-such-flag", 1),
    ] {
        sandbox
            .run(&format!("tfleet plan --detailed-exitcode {arguments}"))
            .exits(status);
    }
    sandbox.append("main.tf", r#"resource "terraform_data" "no_host" {}"#);
    sandbox.run("tfleet plan --detailed-exitcode").exits(2);
    sandbox.run("tfleet plan --workspace prodd").refused();
    assert!(!sandbox.exists("terraform.tfstate.d"));
}

#[test]
fn moved_imported_and_removed_blocks_are_taken_for_what_they_do() {
    for program in [TERRAFORM, TOFU] {
        let sandbox = Sandbox::applied(program, FLEET, STEPS);
        let moves = "moved {\n from = terraform_data.master\n to = terraform_data.first\n}\n\
            moved {\n from = tfleet_host.minion\n to = tfleet_host.worker\n}\n";
        let renamed = FLEET
            .replace(r#""terraform_data" "master""#, r#""terraform_data" "first""#)
            .replace("data.master", "data.first")
            .replace(r#""tfleet_host" "minion""#, r#""tfleet_host" "worker""#);
        sandbox.write("main.tf", renamed + moves);
        assert_eq!(sandbox.plan(""), "No host comes, changes or goes.\n");

        let minion = FLEET.find(r#"resource "tfleet_host" "minion""#).unwrap();
        let others = "removed {\n from = tfleet_host.minion\n lifecycle { destroy = false }\n}\n\
            import {\n to = tfleet_host.old\n id = \"old\"\n}\n\
            resource \"tfleet_host\" \"old\" {\n name = \"old\"\n address = \"192.0.2.9\"\n}\n";
        sandbox.write("main.tf", format!("{}{others}", &FLEET[..minion]));
        snapbox::assert_data_eq!(
            sandbox.plan(""),
            str![[r#"
Hosts:
  - destroy minion0, minion1, minion2
    - tfleet_host.minion leaves the state, and is not destroyed
    - var workers: 2
    - group minions
      minion0:
        - address: "192.0.2.10"
      minion1:
        - address: "192.0.2.11"
      minion2:
        - address: "192.0.2.12"
  + create  old
    + tfleet_host.old is imported
    + address: "192.0.2.9"
Fleet: 3 to destroy, 1 to create.

"#]]
        );
    }
}

#[test]
fn what_only_the_apply_knows_is_never_shown_as_removed_or_unchanged() {
    let code = r#"
        variable "age" { default = 1 }
        resource "terraform_data" "hosts" {
          input            = { web = { address = "192.0.2.1", vars = { a = 1 } } }
          triggers_replace = var.age
        }
        resource "terraform_data" "name" {
          input            = "db"
          triggers_replace = var.age
        }
        resource "tfleet_host" "db" { name = terraform_data.name.output }
        output "tfleet" { value = { hosts = terraform_data.hosts.output } }"#;
    let sandbox = Sandbox::applied(TERRAFORM, code, "");
    snapbox::assert_data_eq!(
        sandbox.plan("-- -var age=2"),
        str![[r#"
Hosts:
-/+ replace db
    ~ terraform_data.name is replaced, since `triggers_replace` changes
    ? name: "db" -> (known after apply)
-/+ replace web
    ~ terraform_data.hosts is replaced, since `triggers_replace` changes
    ? address: "192.0.2.1" -> (known after apply)
    ? further roster fields: (known after apply)
    ? var a: 1 -> (known after apply)
    ? further vars: (known after apply)
    ? further facts: (known after apply)
    ? further groups: (known after apply)
Fleet: 2 to replace.
note: the hosts of terraform.tfstate: output.tfleet are known only after the apply, so any may come or go

"#]]
    );
}

#[test]
fn an_address_that_is_edited_replaces_no_machine_whatever_else_the_host_depends_on() {
    let code = r#"
        variable "last" { default = 1 }
        resource "terraform_data" "token" { triggers_replace = var.last }
        resource "tfleet_host" "db" {
          name    = "db"
          address = "192.0.2.${var.last}"
          vars    = { serial = terraform_data.token.id }
        }"#;
    let plan = Sandbox::applied(TERRAFORM, code, "").plan("-- -var last=2");
    assert!(plan.ends_with("Fleet: 1 to change.\n"), "{plan}");
}

#[test]
fn the_oldest_terraform_shows_a_change_of_the_output() {
    let code = "variable \"port\" { default = 22 }\n\
        output \"tfleet\" { value = { hosts = { web = { address = \"127.0.0.1\", port = var.port } } } }";
    let sandbox = Sandbox::with(TERRAFORM_0_12);
    sandbox.write("main.tf", code).run("terraform apply -auto-approve").ok();
    assert_eq!(sandbox.plan(""), "No host comes, changes or goes.\n");
    sandbox.write("main.tf", code.replace("22", "2222"));
    assert!(
        sandbox
            .run("tfleet up --rolling --yes")
            .refused()
            .err
            .contains("needs Terraform 1.0.0")
    );
    snapbox::assert_data_eq!(
        sandbox.plan(""),
        str![[r#"
Hosts:
  ~ change  web
    ~ port: 22 -> 2222
Fleet: 1 to change.

"#]]
    );
}

/// No cloud can be had here, so the plan is written by hand, in the form that Terraform gives it.
#[test]
fn discovered_machines_are_compared_from_a_plans_json_with_no_terraform() {
    let old = json!({"id": "i-1", "ami": "ami-1", "private_ip": "192.0.2.1", "tags": {"Name": "web", "role": "a"}});
    let new = json!({"ami": "ami-2", "tags": {"Name": "web", "role": "b"}});
    let head = json!({"address": "aws_instance.web", "mode": "managed", "type": "aws_instance", "name": "web"});
    let change = json!({
        "actions": ["delete", "create"], "before": old, "after": new,
        "after_unknown": {"id": true, "private_ip": true}, "replace_paths": [["ami"]],
    });
    let with = crate::support::sshd::with;
    let plan = json!({
        "format_version": "1.2",
        "prior_state": {"values": {"root_module": {"resources": [with(head.clone(), json!({"values": old}))]}}},
        "resource_changes": [with(head, json!({"change": change}))],
    });
    let sandbox = Sandbox::new();
    sandbox.write("terraform.tfstate", state(vec![resource("aws_instance.web", old)]));
    sandbox.write("plan.json", plan.to_string());
    let shown = sandbox.plan("--plan plan.json");
    snapbox::assert_data_eq!(
        &shown,
        str![[r#"
Hosts:
-/+ replace web
    ~ aws_instance.web is replaced, since `ami` changes
    ? address: "192.0.2.1" -> (known after apply)
    ? facts id, ipv4, private_ipv4: (known after apply)
    ~ fact image: "ami-1" -> "ami-2"
    ~ fact tags.role: "a" -> "b"
    - group tag_role_a
    + group tag_role_b
Fleet: 1 to replace.

"#]]
    );

    let as_powershell_saves_it: Vec<u8> = format!("\u{feff}{plan:#}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    sandbox.write("plan.json", as_powershell_saves_it);
    assert_eq!(sandbox.plan("--plan plan.json"), shown);
}

#[test]
fn for_hosts_with_no_receipt_a_plan_names_the_files_that_differ_from_a_commit() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox.declare_in_output(json!({"a": {}})).script("deploy", "true");
    sandbox.write(
        "tfleet.toml",
        "[[steps]]\nname = 'ship'\ncommand = ['./deploy']\ncode = ['lib']",
    );
    sandbox.run("terraform apply -auto-approve").ok();
    sandbox
        .run("sh -c 'git init -q && git add deploy && git -c user.name=a -c user.email=a@example.com commit -qm a'")
        .ok();
    let run = sandbox.run("tfleet plan --against HEAD").ok().never_says("ship");
    assert_eq!(run.err.matches("`lib` in `code` does not exist").count(), 1, "{run}");

    sandbox.append("deploy", "false\n").write("lib/new", "");
    let note = "the team's record has no receipt of a, so no edit to the code is shown there. \
        These files differ from those of --against: deploy, lib/new";
    assert_eq!(
        sandbox.run("tfleet plan --against HEAD --format json").ok().json()["notes"],
        json!([note])
    );
    let comment = sandbox.run("tfleet plan --against HEAD --format markdown").ok();
    assert!(comment.out.contains("deploy, lib/new"), "{comment}");

    sandbox.write("lib/old", "").write("lib/same", "");
    sandbox
        .run("sh -c 'git add deploy lib && git -c user.name=a -c user.email=a@example.com commit -qm b'")
        .ok();
    sandbox.run("sh -c 'rm lib/old && chmod +x lib/new'").ok();
    let run = sandbox.run("tfleet plan --against HEAD --format json").ok();
    assert_eq!(
        run.json()["notes"],
        json!([note.replace("deploy, lib/new", "lib/new, lib/old")])
    );
}
