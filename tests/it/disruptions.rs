//! What Terraform does to machines in a project that says how to roll, with no flag given.

use serde_json::json;
use snapbox::str;

use crate::support::farm::{BY_COUNT, BY_KEY, Farm};
use crate::support::{TERRAFORM, TOFU, snapshot, tool};

/// A host fails its check while `sick-NAME` exists, which a new machine cures. `keep-NAME` makes a guard refuse.
const STEPS: &str = r#"
[[steps]]
when = 'drain'
target = 'not lb'
command = ['sh', '-c', 'echo drain $TFLEET_HOSTS >>../log']

[[steps]]
name = 'guard'
when = 'before-destroy'
command = ['sh', '-c', 'for h in $TFLEET_HOSTS; do test ! -e ../keep-$h || exit; done']

[[steps]]
when = 'after-destroy'
command = ['sh', '-c', 'test ! -e ../busy && echo forget $TFLEET_HOSTS >>../log']

[[steps]]
name = 'release'
target = 'not lb'
command = ['sh', '-c', 'echo release $TFLEET_HOSTS >>../log; for h in $TFLEET_HOSTS; do rm -f ../sick-$h; done']

[[steps]]
when = 'health'
target = 'not lb'
command = ['sh', '-c', 'for h in $TFLEET_HOSTS; do test ! -e ../sick-$h || exit; done']

[[steps]]
when = 'undrain'
target = 'not lb'
command = ['sh', '-c', 'echo undrain $TFLEET_HOSTS >>../log']
"#;

const TWO: (&str, &str) = ("terraform.tfvars", "size = 2");
const TO_V2: &str = "tfleet up --yes -- -var image=v2";

fn farm(program: &'static str, code: &str) -> Farm {
    Farm::with_steps(program, STEPS, &[("main.tf", code), TWO])
}

fn replacements(hosts: &[&str]) -> String {
    let turn = |it| format!("drain {it}, end {it}, make {it}, forget {it}, release {it}, undrain {it}");
    Vec::from_iter(hosts.iter().map(turn)).join(", ")
}

#[test]
fn a_broken_machine_is_replaced_first_and_the_question_shows_the_schedule() {
    let farm = farm(TOFU, BY_KEY);
    let plan = farm.run("tfleet plan --format json -- -var image=v2").ok().json();
    assert_eq!(plan["schedule"]["batches"], json!([["web1"], ["web2"]]));
    farm.write("../sick-web2", "")
        .feed("tfleet up -- -var image=v2", "no\n")
        .shows(str![[r#"
exit 2
--- stderr
...
Rollout:
  batch 1: web2
  batch 2: web1
  replace: web1, web2 (the hosts with `health` on `not lb`: at most 1 of 2 out at once)

Folder:    [SANDBOX]/project
Workspace: default
Backend:   local (terraform.tfstate)
Apply this plan? [y/N] error: cancelled, and nothing was changed
"#]]);
    farm.run(TO_V2).ok();
    assert_eq!(farm.log(), replacements(&["web2", "web1"]));
    farm.assert_finished("-var image=v2");
}

#[test]
fn a_host_whose_guard_refuses_is_put_back_and_a_failed_cleanup_is_done_by_the_next_run() {
    let farm = farm(TERRAFORM, BY_KEY);
    farm.write("../keep-web1", "").run(TO_V2).exits(1);
    assert_eq!(farm.log(), "drain web1, undrain web1");
    farm.assert_finished("");

    farm.remove("../keep-web1");
    farm.write("../busy", "").run(TO_V2).exits(1);
    assert_eq!(farm.log(), "drain web1, end web1, make web1");
    farm.remove("../busy");
    farm.run("tfleet up --yes --outdated -- -var image=v2").ok();
    let log = farm.log();
    assert!(
        log.starts_with("forget web1, ") && log.ends_with(&format!("undrain web1, {}", replacements(&["web2"]))),
        "{log}"
    );

    farm.run("tfleet down --yes -- -var image=v2").ok();
    assert!(farm.log().ends_with("forget web1 web2"));
}

#[test]
fn a_change_in_place_is_a_restart_unless_it_is_harmless() {
    let code = BY_KEY.replace(
        "address = each.value }",
        "address = each.value, size = var.type, tags = { a = var.tag } }",
    ) + "\nvariable \"type\" { default = 1 }\nvariable \"tag\" { default = 1 }";
    let farm = farm(TERRAFORM, &code);
    farm.run("tfleet up --yes --changed -- -var tag=2").ok();
    assert_eq!(farm.log(), "");
    farm.run("tfleet up --yes --changed -- -var tag=2 -var type=2").ok();
    assert_eq!(
        farm.log(),
        "drain web1, release web1, undrain web1, drain web2, release web2, undrain web2"
    );
    farm.assert_finished("-var tag=2 -var type=2");
}

#[test]
fn machines_that_no_host_is_tied_to_are_refused_until_machine_id_ties_them() {
    let code = r#"
        resource "terraform_data" "web" {
          count            = 2
          input            = { name = "web${count.index + 1}" }
          triggers_replace = var.image
          LOGGED
        }
        resource "tfleet_host" "web" {
          count   = 2
          name    = "web${count.index + 1}"
          address = "127.0.0.1${count.index + 1}"
          # machine_id = terraform_data.web[count.index].id
        }"#;
    let farm = farm(TERRAFORM, code);
    snapshot::assert_matches(
        &farm.refuses(TO_V2),
        str![[r#"
error: the plan disrupts terraform_data.web[0], terraform_data.web[1], and tfleet cannot tell whether that is the machine of web1, web2
 hint: set each such host's `machine_id` to its machine's `id`, or to any fixed text if Terraform does not make it, and apply that alone first
nothing was applied

"#]],
    );
    farm.write("main.tf", farm.read("main.tf").replace("# ", ""))
        .run("tfleet up --yes")
        .ok();
    farm.log();
    farm.run(TO_V2).ok();
    assert_eq!(farm.log(), replacements(&["web1", "web2"]));
}

#[test]
fn a_name_that_leaves_the_middle_of_a_count_is_refused_before_anything_is_applied() {
    let code = r#"
        variable "names" {
          type    = list(string)
          default = ["web1", "web2", "web3"]
        }
        resource "terraform_data" "web" {
          count            = length(var.names)
          input            = { name = var.names[count.index], address = "127.0.0.1${substr(var.names[count.index], 3, 1)}" }
          triggers_replace = var.names[count.index]
          LOGGED
        }
        resource "tfleet_host" "web" {
          count   = length(var.names)
          name    = var.names[count.index]
          address = terraform_data.web[count.index].output.address
        }"#;
    let farm = farm(TERRAFORM, code);
    let refusal = farm.refuses(r#"tfleet up --yes -- -var 'names=["web1","web3"]'"#);
    snapshot::assert_matches(
        &refusal,
        str![[r#"
error: after batch 1, the fleet would be broken: the host `web3` would be declared by both tfleet_host.web[1] and tfleet_host.web[2]
 hint: give the hosts `for_each` and `moved` blocks, so that each keeps its resources, or make the change in two applies, or apply it at once, with `--batch 100%` and without --rolling
nothing was applied

"#]],
    );
}

/// Only a data source knows a machine's address.
const LOOKED_UP: &str = r#"
    resource "terraform_data" "web" {
      for_each         = local.addresses
      input            = { name = each.key }
      triggers_replace = var.image
      LOGGED
      provisioner "local-exec" {
        command     = "echo $STATE >../${self.id}"
        environment = { STATE = jsonencode({ version = 4, outputs = { ip = { type = "string", value = each.value } } }) }
      }
    }
    data "terraform_remote_state" "lease" {
      for_each = local.addresses
      backend  = "local"
      config   = { path = "../${terraform_data.web[each.key].id}" }
    }
"#;

#[test]
fn an_address_from_a_data_source_is_read_again_with_its_machine() {
    let declared = r#"resource "tfleet_host" "web" {
      for_each = local.addresses
      name     = each.key
      address  = data.terraform_remote_state.lease[each.key].outputs.ip
    }"#;
    let in_output = r#"output "tfleet" {
      value = { hosts = { for name, it in terraform_data.web :
        name => { address = data.terraform_remote_state.lease[name].outputs.ip, machine_id = it.id } } }
    }"#;
    for hosts in [declared, in_output] {
        let mut farm = farm(TERRAFORM, &format!("{LOOKED_UP}{hosts}"));
        // The old machines' addresses answer no more.
        farm.append("tfleet.toml", "[ssh]\nwait = '3s'\n");
        farm.servers.drain(1..5);
        farm.run("tfleet up --yes --dead web1,web2 -- -var image=v2").ok();
        assert_eq!(
            farm.log(),
            ["web1", "web2"]
                .map(|it| format!("end {it}, make {it}, forget {it}, release {it}, undrain {it}"))
                .join(", ")
        );
        farm.assert_finished("-var image=v2");
    }
}

const READS_ALL: &str = r#"
- hosts: all
  gather_facts: false
  tasks:
    - debug: {msg: "{{ groups.all | map('extract', hostvars, 'ansible_host') | list }}"}
    - local_action: raw echo {{ inventory_hostname }} >>../log
"#;

#[test]
fn a_step_that_reads_every_host_runs_once_on_each_and_not_before_its_turn() {
    let steps = "[[steps]]\nansible = ['site.yml']\n[[steps]]\nwhen = 'health'\nrun = 'true'\n";
    let farm = Farm::with_steps(TERRAFORM, steps, &[("main.tf", BY_KEY), ("site.yml", READS_ALL)]);
    farm.append("site.yml", "# A new release.\n").run(TO_V2).ok();
    let in_turn = "end web1, make web1, web1, end web2, make web2, web2, end web3, make web3, web3";
    // Then the first two learn the addresses that came after their turns.
    assert_eq!(farm.log(), format!("{in_turn}, web1, web2"));

    // With the same addresses, no host is left for the end.
    let anew = ["web1", "web2", "web3"].map(|it| format!("'-replace=terraform_data.web[\"{it}\"]'"));
    farm.run(&format!("{TO_V2} {}", anew.join(" ")))
        .ok()
        .never_says("ERROR");
    assert_eq!(farm.log(), in_turn);
}

#[test]
fn a_watcher_follows_a_new_host_with_changed_too() {
    let farm = Farm::new(TERRAFORM, &[("main.tf", BY_COUNT)]);
    farm.run("tfleet up --yes --changed -- -var size=4").ok();
    assert_eq!(farm.log(), "make web4, check web4, balance 2 11 12 13 14");
}

#[test]
fn the_hint_to_resume_keeps_the_dead_machines_that_are_still_there() {
    let farm = farm(TERRAFORM, BY_KEY);
    let stopped = farm
        .write("../full-web1", "")
        .run("tfleet up --yes --dead web2 -- -var image=v2")
        .exits(2);
    assert!(
        stopped
            .err
            .contains("`tfleet up --dead web2 -- -var image=v2` finishes the work"),
        "{stopped}"
    );
}

#[test]
fn an_action_that_follows_the_machines_is_invoked_once() {
    let action = r#"
        action "local_command" "purge" {
          config {
            command   = "sh"
            arguments = ["-c", "echo purge >>../log"]
          }
        }
        resource "terraform_data" "cache" {
          input = [for it in terraform_data.web : it.id]
          lifecycle {
            action_trigger {
              events  = [after_update]
              actions = [action.local_command.purge]
            }
          }
        }"#;
    let farm = farm(TERRAFORM, BY_KEY);
    farm.write("action.tf", action);
    let plugins = tool("terraform/plugins");
    farm.run(&format!(
        "terraform init -plugin-dir=terraform.d/plugins -plugin-dir={}",
        plugins.display()
    ))
    .ok();
    farm.run("terraform apply -auto-approve").ok();
    farm.run(TO_V2).ok();
    assert_eq!(
        farm.log(),
        replacements(&["web1", "web2"]).replace("make web2", "make web2, purge")
    );
}

const BALANCER: &str = r#"
[[steps]]
name = 'balance'
target = 'lb'
watch = 'web*'
command = ['sh', '-c', 'test ! -e ../stuck && echo balance >>../log']
"#;

#[test]
fn no_host_is_taken_out_while_its_balancer_lacks_the_others() {
    let farm = Farm::with_steps(
        TERRAFORM,
        &format!("{STEPS}{BALANCER}"),
        &[("main.tf", BY_COUNT), ("terraform.tfvars", "size = 1")],
    );
    farm.write("terraform.tfvars", "size = 2").run("tfleet up --yes").ok();
    let scale_out = "make web2, release web2, undrain web2, balance, drain web1, release web1, undrain web1";
    assert_eq!(farm.log(), scale_out);

    let refusal = farm.refuses("tfleet up --yes 'web*' -- -var image=v2");
    assert!(
        refusal.contains("lb must follow the machines that the plan replaces"),
        "{refusal}"
    );

    farm.write("../stuck", "").run(TO_V2).exits(1);
    farm.remove("../stuck");
    farm.log();
    for command in ["run --drain 'web*' -- true", "configure 'web*'"] {
        let stopped = farm.run(&format!("tfleet {command}")).exits(1);
        assert!(
            stopped
                .err
                .contains("error: lb has not followed the hosts that it watches"),
            "{stopped}"
        );
    }
    farm.run("tfleet configure").ok();
    assert!(farm.log().starts_with("balance, drain web1"));
}

#[test]
fn a_plan_that_its_budget_can_never_allow_is_refused_as_a_whole() {
    let farm = Farm::with_steps(TERRAFORM, STEPS, &[("main.tf", BY_KEY)]);
    farm.append("tfleet.toml", "[[budgets]]\nmin_available = 2\n");
    let refusal = farm.run("tfleet up --yes --changed -- -var size=1").exits(1);
    assert!(
        refusal
            .err
            .contains("error: its budget has no room, so web3 cannot be spared"),
        "{refusal}"
    );
    assert_eq!(farm.log(), "");
}

#[test]
fn a_balancer_with_no_watch_hears_of_a_new_machine_before_its_peer_is_drained() {
    let steps = "[[steps]]\nansible = ['site.yml']\n\
        [[steps]]\nwhen = 'drain'\ntarget = 'web*'\ncommand = ['sh', '-c', 'echo drain $TFLEET_HOSTS >>../log']\n";
    let code = BY_COUNT.replace(
        "triggers_replace = var.image",
        "triggers_replace = local.addresses[\"web${count.index + 1}\"]",
    );
    let files = [
        ("main.tf", &*code),
        ("site.yml", READS_ALL),
        ("terraform.tfvars", "size = 1"),
    ];
    let farm = Farm::with_steps(TERRAFORM, steps, &files);
    farm.write("terraform.tfvars", "size = 2").run("tfleet up --yes").ok();
    assert_eq!(farm.log(), "make web2, web2, lb, drain web1, web1");

    farm.write(
        "variables.tf",
        farm.read("variables.tf").replace("${substr(var.image, 1, 1)}", "${n}"),
    );
    farm.run("tfleet up --yes --outdated").ok();
    assert_eq!(
        farm.log(),
        "drain web2, end web2, make web2, web2, lb, drain web1, web1"
    );
}
