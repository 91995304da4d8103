//! What `plan` and `up` say of an edit, and what `--drift` says of a change by hand.

use serde_json::json;
use snapbox::str;

use crate::support::{Sandbox, TERRAFORM};

const STEPS: &str = r#"
[[steps]]
ansible = ["site.yml"]

[[steps]]
when = "health"
target = "N@web"
command = ["test", "-d", "."]
"#;
const CODE: &str = r#"
variable "weight" { default = 1 }
variable "size" { default = 1 }
locals { vars = { ansible_connection = "local", ansible_python_interpreter = "/usr/bin/python3" } }
output "tfleet" {
  value = { hosts = {
    lb   = { vars = local.vars }
    web1 = { vars = merge(local.vars, { weight = var.weight, size = var.size }), groups = ["web"] }
    web2 = { vars = local.vars, groups = ["web"] }
  } }
}
"#;
const PLAYS: &str = r#"
- hosts: web
  gather_facts: false
  tasks:
    - {name: Release, copy: {dest: "{{ playbook_dir }}/../{{ inventory_hostname }}", content: "r{{ release }}"}}
    - {name: Always, debug: {}, changed_when: not ansible_check_mode}
- hosts: lb
  gather_facts: false
  tasks: [{debug: {var: hostvars.web1.weight}}]
"#;

fn deployed() -> Sandbox {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox
        .install_ansible()
        .write("tfleet.toml", STEPS)
        .write("main.tf", CODE);
    sandbox
        .write("site.yml", PLAYS)
        .write("group_vars/web.yml", "release: 1");
    sandbox.run("tfleet init --ansible --no-provider").ok();
    sandbox.run("tfleet up --yes").ok();
    sandbox
}

#[test]
fn a_plan_lists_the_hosts_that_an_edit_outdates_and_up_asks_first() {
    let sandbox = deployed();
    let plan = |arguments: &str| sandbox.run(&format!("tfleet plan --detailed-exitcode {arguments}"));
    plan("").ok();
    assert_eq!(
        plan("--format json -- -var size=2").exits(2).json()["hosts"].get("lb"),
        None
    );
    assert_eq!(
        plan("--format json -- -var weight=2").exits(2).json()["hosts"]["lb"]["changes"][0]["reason"],
        "reads `web1`, whose vars change"
    );

    sandbox
        .write("group_vars/web.yml", "release: 2")
        .write("tfleet.toml", STEPS.replace(r#""test", "-d", ".""#, "'true'"));
    sandbox.clone_project();
    sandbox
        .run("tfleet --dir ../clone plan --detailed-exitcode")
        .shows(str![[r#"
exit 2
--- stdout
Hosts:
  * reconfigure web1, web2
    ~ step `health` changed
    ~ group_vars/web.yml changed
      steps: ansible
Fleet: 2 to reconfigure.
Rollout:
  reconfigure: web1, web2 (the hosts with `health` on `N@web`: at most 1 of 2 out at once)
--- stderr
...
"#]]);
    assert!(plan("--format markdown").out.starts_with("### Fleet: 2 to reconfigure"));
    let asked = sandbox.run("tfleet up").exits(2);
    assert!(
        asked.err.contains("[y/N]") && sandbox.read("../web1") == "r1",
        "{asked}"
    );
}

#[test]
fn drift_is_named_as_data_and_only_its_hosts_are_mended() {
    let sandbox = deployed();
    sandbox.run("tfleet status --drift").ok();
    sandbox.write("../web2", "by hand").run("tfleet status").ok();
    let found = sandbox.run("tfleet status --drift --format json").exits(1).json();
    let of = |host: &str| json!([found["hosts"][host]["state"], found["hosts"][host]["drift"]]);
    assert_eq!(
        [of("web1"), of("web2")],
        [
            json!(["current", []]),
            json!(["drifted", [{"step": "ansible", "name": "Release"}]])
        ]
    );

    // A release that is waiting is not deployed on the way, and its hosts do not pass for checked.
    sandbox.write("host_vars/web1.yml", "release: 2");
    let mended = sandbox.run("tfleet configure --drift").exits(1);
    assert!(
        mended.err.contains("nothing tells whether they have drifted: web1"),
        "{mended}"
    );
    assert_eq!([sandbox.read("../web1"), sandbox.read("../web2")], ["r1", "r1"]);
    assert_eq!(sandbox.history("")[0], "2 failed web2=ok");
    assert_eq!(
        sandbox.run("tfleet configure --drift --outdated").ok().summary().len(),
        1
    );
}
