//! A command that changes things acts on the folder that it names, with the plan that it showed.

use rustix::process::Signal;
use serde_json::json;
use snapbox::str;

use crate::backends::{applied, http_backend};
use crate::support::servers::Server;
use crate::support::sshd::Machines;
use crate::support::{Cases, Sandbox, TERRAFORM, TOFU, repository, tool};

const ONE_RESOURCE: &str = r#"resource "terraform_data" "a" {}"#;

/// Applies one resource in a folder.
fn apply_in(sandbox: &Sandbox, folder: &str) {
    sandbox.write(&format!("{folder}/main.tf"), ONE_RESOURCE);
    sandbox
        .run(&format!("terraform -chdir={folder} apply -auto-approve"))
        .ok();
}

fn resources_in(sandbox: &Sandbox, folder: &str) -> String {
    sandbox
        .run(&format!("terraform -chdir={folder} state list"))
        .ok()
        .words()
}

#[test]
fn a_source_outside_the_project_is_never_changed() {
    let sandbox = Sandbox::with(TERRAFORM);
    apply_in(&sandbox, "../network");
    sandbox
        .write("fleet.yaml", "hosts: {a: {}}")
        .write("tfleet.toml", "sources = ['fleet.yaml', '../network']");
    for command in ["down --yes", "up --yes", "state rm terraform_data.a", "state refresh"] {
        sandbox.run(&format!("tfleet {command}")).shows(str![[r#"
exit 2
--- stderr
error: [SANDBOX]/project has no Terraform code, and a source outside it is only read: ../network
 hint: name the folder to change with `dir` under [terraform] in tfleet.toml
"#]]);
    }
    assert_eq!(resources_in(&sandbox, "../network"), "terraform_data.a");
}

#[test]
fn a_state_file_in_from_does_not_mean_the_current_folder() {
    let sandbox = Sandbox::with(TERRAFORM);
    apply_in(&sandbox, ".");
    sandbox.write("staging.tfstate", sandbox.read("terraform.tfstate"));
    for command in [
        "down --yes",
        "up --yes",
        "state rm terraform_data.a",
        "state import terraform_data.b b",
    ] {
        sandbox
            .run(&format!("tfleet --from staging.tfstate {command}"))
            .shows(str![[r#"
exit 2
--- stderr
error: --from names no Terraform folder, and only a folder can be changed
 hint: leave --from out, or give it the folder that has the code
"#]]);
    }
    assert_eq!(resources_in(&sandbox, "."), "terraform_data.a");
}

#[test]
fn of_two_source_folders_only_the_one_that_is_named_is_changed() {
    let sandbox = Sandbox::with(TERRAFORM);
    apply_in(&sandbox, "stage");
    apply_in(&sandbox, "prod");
    sandbox.write("tfleet.toml", "sources = ['stage', 'prod']");
    sandbox.run("tfleet down --yes").shows(str![[r#"
exit 2
--- stderr
error: several sources are Terraform folders: stage, prod
 hint: name the folder to change with `dir` under [terraform] in tfleet.toml, or apply each yourself and run `tfleet configure`
"#]]);
    sandbox.run("tfleet --from stage down --yes").ok();
    assert_eq!(resources_in(&sandbox, "stage"), "");
    assert_eq!(resources_in(&sandbox, "prod"), "terraform_data.a");
}

#[test]
fn the_prompt_and_the_log_name_the_folder_the_workspace_and_the_backend() {
    let sandbox = Sandbox::with(TERRAFORM);
    apply_in(&sandbox, "infra");
    sandbox.write("tfleet.toml", "sources = ['infra']");
    sandbox.feed("tfleet down", "no\n").shows(str![[r#"
exit 2
--- stderr
note: acting on folder [SANDBOX]/project/infra, workspace default, backend local (infra/terraform.tfstate)
...
Folder:    [SANDBOX]/project/infra
Workspace: default
Backend:   local (infra/terraform.tfstate)
Destroy all of this? [y/N] error: cancelled, and nothing was changed
"#]]);
}

#[test]
fn no_plan_is_on_disk_at_the_prompt_or_after_ctrl_c_there() {
    let sandbox = Sandbox::with(TERRAFORM);
    apply_in(&sandbox, ".");
    let mut down = sandbox.start_with_open_input("tfleet down");
    down.wait_for("[y/N]");
    assert_eq!(sandbox.run("find . -name 'tfplan*'").out, "");
    down.signal(Signal::INT).finish();

    sandbox.run("tfleet up --yes -- -out=mine").shows(str![[r#"
exit 2
--- stderr
error: `-out` cannot be passed on, because tfleet saves the plan that it shows and applies only that
 hint: leave it out
"#]]);
    sandbox
        .run("TF_CLI_ARGS_plan=-out=mine tfleet up --yes")
        .shows(str![[r#"
exit 0
--- stderr
...
Terraform: no changes.
...
Summary: 0 ok, 0 failed
"#]]);
    assert_eq!(resources_in(&sandbox, "."), "terraform_data.a");
}

#[test]
fn a_plan_that_an_older_release_left_is_removed_and_not_applied() {
    let sandbox = Sandbox::with(TERRAFORM);
    apply_in(&sandbox, ".");
    sandbox
        .write(".tfleet/plan/tfplan", "")
        .run("terraform plan -destroy -out=.tfleet/plan/tfplan")
        .ok();
    sandbox.run("tfleet up --yes").ok();
    assert_eq!(resources_in(&sandbox, "."), "terraform_data.a");
    assert!(!sandbox.exists(".tfleet/plan"));
}

#[test]
fn a_plan_that_only_invokes_an_action_needs_the_confirmation() {
    let sandbox = Sandbox::with(TERRAFORM);
    let code = r#"
        action "local_command" "migrate" {
          config {
            command   = "touch"
            arguments = ["migrated"]
          }
        }"#;
    sandbox.write("main.tf", code);
    sandbox
        .run(&format!(
            "terraform init -plugin-dir={}",
            tool("terraform/plugins").display()
        ))
        .ok();
    sandbox
        .run("tfleet up -- -invoke=action.local_command.migrate")
        .shows(str![[r#"
exit 2
--- stderr
...
error: nobody answered, so nothing was changed
 hint: pass --yes where there is no terminal
"#]]);
    assert!(!sandbox.exists("migrated"));
    sandbox
        .feed("tfleet up -- -invoke=action.local_command.migrate", "yes\n")
        .ok();
    assert!(sandbox.exists("migrated"));
}

/// A project whose plan has the host `web1`, at an address that only the apply decides.
fn unapplied(program: &str, settings: &str) -> Sandbox {
    let sandbox = Sandbox::with(program);
    let code = r#"
        resource "terraform_data" "machine" {
          input = "127.0.0.1"
        }
        output "tfleet" {
          value = { hosts = { web1 = { address = terraform_data.machine.output, port = 9, groups = ["web"] } } }
        }"#;
    sandbox.write("main.tf", code).write("tfleet.toml", settings);
    sandbox
}

#[track_caller]
fn assert_nothing_applied(sandbox: &Sandbox) {
    assert!(!sandbox.exists("terraform.tfstate") || !sandbox.read("terraform.tfstate").contains("machine"));
}

#[test]
fn a_target_that_matches_no_planned_host_stops_up_before_the_apply() {
    for program in [TERRAFORM, TOFU] {
        let sandbox = unapplied(program, "");
        let run = sandbox.run("tfleet up --yes wbe1").exits(1);
        run.shows(str![[r#"
exit 1
--- stderr
...
error: no host matches `wbe1`
 hint: did you mean `web1`?
nothing was applied
"#]]);
        assert_nothing_applied(&sandbox);
    }
}

#[test]
fn a_target_on_what_only_the_apply_decides_is_let_through() {
    let sandbox = unapplied(TERRAFORM, "");
    let run = sandbox.run("tfleet up --yes --timeout 1s S@127.0.0.0/8").exits(1);
    run.shows(str![[r#"
exit 1
--- stderr
...
warning: no host matches `S@127.0.0.0/8` yet; only the apply can tell whether one will
...
Summary: 0 ok, 1 failed
FAILED web1: wait: no login before the deadline (exit 255: ssh: connect to host 127.0.0.1 port 9: Connection refused)
error: 1 of 1 host failed: web1
 hint: `tfleet up --changed S@127.0.0.0/8` finishes the work
"#]]);
}

#[test]
fn a_step_or_rule_that_cannot_work_stops_up_before_the_apply() {
    let mut cases = Cases::default();
    for settings in [
        "[[steps]]\nsalt = ['state.apply']",
        "[[steps]]\nansible = ['site.yml']",
        "[[steps]]\ncommand = ['./absent']",
        "[[steps]]\npuppet = true",
        "[[steps]]\nrun = 'true'\ntarget = 'web* and'",
        "[[defaults]]\ntarget = 'E@('\nuser = 'a'",
    ] {
        let sandbox = unapplied(TERRAFORM, settings);
        cases.add(settings, sandbox.run("tfleet up --yes").refused());
        assert_nothing_applied(&sandbox);
    }
    cases.show("changes/steps-that-cannot-work");
}

#[test]
fn a_missing_playbook_stops_up_before_the_apply() {
    let sandbox = unapplied(TERRAFORM, "[[steps]]\nansible = ['stie.yml']");
    sandbox.install_ansible().run("tfleet up --yes").shows(str![[r#"
exit 2
--- stderr
...
error: tfleet.toml: steps[0]: the playbook stie.yml does not exist
 hint: give its path from the folder that has ansible.cfg
nothing was applied
"#]]);
    assert_nothing_applied(&sandbox);
}

#[test]
fn a_plan_with_a_target_keeps_the_hosts_that_it_leaves_alone() {
    let sandbox = unapplied(TERRAFORM, "");
    sandbox
        .write("more.tf", ONE_RESOURCE)
        .run("terraform apply -auto-approve")
        .ok();
    let run = sandbox
        .run("tfleet up --yes --timeout 1s web1 -- -target=terraform_data.a")
        .exits(1);
    run.shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 1 failed
FAILED web1: wait: no login before the deadline (exit 255: ssh: connect to host 127.0.0.1 port 9: Connection refused)
error: 1 of 1 host failed: web1
 hint: `tfleet up --changed web1 -- -target=terraform_data.a` finishes the work
"#]]);
}

#[test]
fn a_rule_or_step_for_a_group_that_is_empty_here_matches_nothing() {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = Machines::new(&sandbox);
    let _running = machines.start(2);
    let settings = "[[defaults]]\ntarget = 'N@db'\nuser = 'postgres'\n\
                    [[steps]]\ntarget = 'N@db'\nrun = 'false'\n\
                    [[steps]]\ntarget = 'not N@db'\nrun = 'true'";
    sandbox
        .declare_in_output(json!({"web": machines.host(2)}))
        .write("db.tf", "resource \"terraform_data\" \"db\" { count = 0 }")
        .write("tfleet.toml", settings);
    let run = sandbox.run("tfleet up --yes").ok().never_says("warning");
    assert_eq!(run.summary(), ["ok web: run: exit 0"]);
    assert_eq!(sandbox.hosts(""), "web");
}

#[test]
fn the_hint_after_a_failure_repeats_the_variables_without_their_secrets() {
    let sandbox = unapplied(TERRAFORM, "");
    sandbox.write(
        "variables.tf",
        "variable \"size\" {}\nvariable \"word\" { sensitive = true }",
    );
    let run = sandbox
        .run("tfleet up --yes --timeout 1s web1 -- -var size=large -var word=hunter22")
        .exits(1);
    run.never_says("hunter22").shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 1 failed
FAILED web1: wait: no login before the deadline (exit 255: ssh: connect to host 127.0.0.1 port 9: Connection refused)
error: 1 of 1 host failed: web1
 hint: `tfleet up --changed web1 -- -var size=large -var "word=${WORD:?}"` finishes the work
"#]]);
}

#[test]
fn stage_and_prod_each_have_their_own_record() {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = Machines::new(&sandbox);
    let _running = [2, 3].map(|number| machines.start(number));
    for (folder, number) in [("stage", 2), ("prod", 3)] {
        let output = json!({"output": {"tfleet": {"value": {"hosts": {"web": machines.host(number)}}}}});
        sandbox.write(&format!("{folder}/main.tf.json"), output.to_string());
    }
    sandbox.write("tfleet.toml", "[[steps]]\nrun = 'true'");
    for folder in ["stage", "prod"] {
        let run = sandbox.run(&format!("tfleet --from {folder} up --yes --changed")).ok();
        assert_eq!(run.summary(), ["ok web: run: exit 0"]);
    }
    for folder in ["stage", "prod"] {
        sandbox
            .run(&format!("tfleet --from {folder} up --yes --changed"))
            .shows(str![[r#"
exit 0
--- stderr
...
Summary: 0 ok, 0 failed
"#]]);
    }
}

#[test]
fn a_host_that_an_old_record_leaves_unfinished_is_still_unfinished() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox
        .run(&format!(
            "cp -R {}/tests/fixtures/formats/1/. .",
            repository().display()
        ))
        .ok();
    sandbox
        .run("sh -c 'mv private .tfleet && mv state.json terraform.tfstate && tfleet provider install'")
        .ok();
    sandbox.write(".tfleet/up/default.json", r#"{"version": 1, "hosts": {}}"#);
    sandbox.run("tfleet up --changed --timeout 1s").shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 1 failed
FAILED web: wait: no login before the deadline (exit 255: ssh: connect to host 127.0.0.1 port 9: Connection refused)
error: 1 of 1 host failed: web
 hint: `tfleet up --changed` finishes the work
"#]]);
}

#[test]
fn up_fails_if_the_backend_is_down_after_the_apply() {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    applied(&sandbox, &http_backend(&server));
    assert_eq!(
        sandbox.write("tfleet.toml", "team.store = '../record'").hosts(""),
        "default-1"
    );
    let fail_after_apply = format!(
        "{} \"$@\" || exit\ntest $1 != apply || curl -sf http://127.0.0.1:{}/fault/503 >/dev/null",
        tool(TERRAFORM).display(),
        server.port
    );
    sandbox.script("../bin/failing", &fail_after_apply);
    let run = sandbox
        .run("TFLEET_TERRAFORM=failing tfleet up --yes --changed")
        .exits(2);
    run.shows(str![[r#"
exit 2
--- stderr
...
error: http://127.0.0.1:[PORT]/state/app: it is unreachable: it answered 503 Service Unavailable
 hint: this command does not work from the cached state; run it again once the backend is up
the plan is applied; after that, `tfleet up --changed` finishes the work
"#]])
        .never_says("Summary");
}

#[test]
fn terraform_is_never_run_offline() {
    let sandbox = unapplied(TERRAFORM, "");
    for command in ["up --yes", "down --yes", "state refresh"] {
        sandbox.run(&format!("tfleet --offline {command}")).shows(str![[r#"
exit 2
--- stderr
error: Terraform cannot work from the cached state
 hint: run this without --offline
"#]]);
    }
    assert_nothing_applied(&sandbox);
}

#[test]
fn a_stale_fleet_is_committed_only_on_request_and_retires_no_node() {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    applied(&sandbox, &http_backend(&server));
    sandbox
        .write("tfleet.toml", "team.store = 'clone'")
        .write("manifests/site.pp", "@@notify { $trusted['certname']: }");
    // A colleague's newer state has a host that our copy lacks.
    sandbox.run("tfleet puppet check --commit --nodes newcomer").ok();

    server.fault(&sandbox, "503");
    sandbox.run("tfleet puppet check --commit").shows(str![[r#"
exit 2
--- stderr
error: http://127.0.0.1:[PORT]/state/app: it is unreachable: it answered 503 Service Unavailable
 hint: the cached state, which is [..] old, may name other machines; to act on it all the same, pass --offline or set TFLEET_OFFLINE=1
"#]]);
    sandbox.run("tfleet --offline puppet check --commit").ok();
    assert!(sandbox.run("sh -c 'cat .tfleet/puppet/*'").out.contains("newcomer"));
}

#[test]
fn a_command_in_one_terraform_folder_does_not_change_another() {
    let sandbox = Sandbox::with(TERRAFORM);
    apply_in(&sandbox, "prod");
    sandbox
        .write("stage/main.tf", ONE_RESOURCE)
        .write("tfleet.toml", "sources = ['prod']");
    for command in ["down --yes", "up --yes", "state rm terraform_data.a"] {
        let run = sandbox.run(&format!("env -C stage tfleet {command}"));
        run.shows(str![[r#"
exit 2
--- stderr
error: the current folder has Terraform code, but the project changes [SANDBOX]/project/prod
 hint: run this in [SANDBOX]/project, or add `--from .` to change the current folder
"#]]);
    }
    assert_eq!(resources_in(&sandbox, "prod"), "terraform_data.a");
}

#[test]
fn a_folder_that_a_flag_names_may_be_changed_from_inside_another() {
    for flag in ["--from ../prod", "--dir .."] {
        let sandbox = Sandbox::with(TERRAFORM);
        apply_in(&sandbox, "prod");
        sandbox
            .write("stage/main.tf", ONE_RESOURCE)
            .write("tfleet.toml", "sources = ['prod']");
        sandbox.run(&format!("env -C stage tfleet {flag} down --yes")).ok();
        assert_eq!(resources_in(&sandbox, "prod"), "", "{flag}");
    }
}

#[test]
fn a_command_in_a_child_module_changes_the_folder_that_holds_it() {
    let sandbox = Sandbox::with(TERRAFORM);
    apply_in(&sandbox, ".");
    sandbox
        .write("modules/web/main.tf", ONE_RESOURCE)
        .write("tfleet.toml", "");
    sandbox.run("env -C modules/web tfleet down --yes").ok();
    assert_eq!(resources_in(&sandbox, "."), "");
}

#[test]
fn down_refuses_a_workspace_that_does_not_exist_and_up_warns_of_one() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox
        .write("main.tf", ONE_RESOURCE)
        .run("tfleet --workspace prod up --yes")
        .shows(str![[r#"
exit 0
--- stderr
...
warning: there is no workspace `prod`; the workspaces are: default. Terraform will create it
...
Summary: 0 ok, 0 failed
"#]]);
    sandbox
        .run("tfleet --workspace prod up --yes")
        .ok()
        .never_says("will create it");
    sandbox.run("TF_WORKSPACE=prdo tfleet down --yes").shows(str![[r#"
exit 2
--- stderr
note: acting on folder [SANDBOX]/project, workspace prdo, backend local (terraform.tfstate.d/prdo/terraform.tfstate)
error: there is no workspace `prdo`
 hint: the workspaces are: default, prod
"#]]);
    assert!(!sandbox.exists("terraform.tfstate.d/prdo"));
}

/// The folders `stage` and `prod`, with the hosts `stage1` and `prod1`. Only prod is applied.
fn stage_and_prod(settings: &str) -> Sandbox {
    let sandbox = Sandbox::with(TERRAFORM);
    for folder in ["stage", "prod"] {
        let hosts = format!(r#"{{ {folder}1 = {{ address = "127.0.0.1", port = 9 }} }}"#);
        sandbox.write(
            &format!("{folder}/main.tf"),
            format!("output \"tfleet\" {{ value = {{ hosts = {hosts} }} }}"),
        );
    }
    sandbox
        .write("tfleet.toml", settings)
        .run("terraform -chdir=prod apply -auto-approve")
        .ok();
    sandbox
}

#[test]
fn up_names_the_hosts_of_other_sources_before_it_asks() {
    let sandbox = stage_and_prod("sources = ['stage', 'prod']\nterraform.dir = 'stage'\n[[steps]]\nrun = 'true'");
    sandbox.run("tfleet up").never_says("of stage/").shows(str![[r#"
exit 2
--- stderr
...
note: the steps also reach 1 host of prod/terraform.tfstate: prod1
...
error: nobody answered, so nothing was changed
 hint: pass --yes where there is no terminal
"#]]);
    sandbox
        .run("tfleet up stage1")
        .shows(str![[r#"
exit 2
--- stderr
...
error: nobody answered, so nothing was changed
 hint: pass --yes where there is no terminal
"#]])
        .never_says("also reach");
}

#[test]
fn up_makes_no_host_that_the_sources_would_not_read() {
    let sandbox = stage_and_prod("sources = ['prod']\nterraform.dir = 'stage'");
    sandbox.run("tfleet up --yes").shows(str![[r#"
exit 2
--- stderr
...
error: no source reads the state of stage, so no step would reach stage1
 hint: add that folder to `sources` in tfleet.toml
nothing was applied
"#]]);
    assert!(!sandbox.exists("stage/terraform.tfstate"));
}

#[test]
fn up_does_not_pass_over_the_steps_of_the_folder_in_from() {
    let sandbox = stage_and_prod("");
    sandbox.write("stage/tfleet.toml", "[[steps]]\nrun = 'true'");
    sandbox.run("tfleet --from stage up --yes").shows(str![[r#"
exit 2
--- stderr
...
error: stage/tfleet.toml is not read, because the project is [SANDBOX]/project
 hint: to run its steps, use `--dir stage`
nothing was applied
"#]]);
}

#[test]
fn a_name_in_a_target_that_is_no_hosts_gets_a_warning() {
    let sandbox = unapplied(TERRAFORM, "");
    for target in ["'not wbe1'", "-L web1,wbe1", "--pattern 'all:!wbe1'"] {
        sandbox.run(&format!("tfleet up {target}")).shows(str![[r#"
exit 2
--- stderr
...
warning: `wbe1` in the target matches no host; did you mean `web1`?
...
error: nobody answered, so nothing was changed
 hint: pass --yes where there is no terminal
"#]]);
    }
    sandbox
        .run("tfleet up --pattern 'web:!canary*'")
        .shows(str![[r#"
exit 2
--- stderr
...
error: nobody answered, so nothing was changed
 hint: pass --yes where there is no terminal
"#]])
        .never_says("warning");
}

#[test]
fn the_hint_after_a_failed_apply_names_all_that_shaped_the_plan() {
    let sandbox = Sandbox::with(TERRAFORM);
    let code = r#"
        resource "terraform_data" "a" {
          provisioner "local-exec" { command = "false" }
        }"#;
    sandbox.write("main.tf", code).run("terraform workspace new stage").ok();
    let run = sandbox
        .run("TF_CLI_ARGS_plan=-refresh=false tfleet up --yes -- -replace=terraform_data.a")
        .exits(2);
    run.shows(str![[r#"
exit 2
--- stderr
...
error: `terraform apply` failed with exit 1
 hint: the plan may be partly applied; `tfleet up --changed -- -replace=terraform_data.a`, with the same TF_CLI_ARGS variables and the workspace `stage` selected, finishes the work
"#]]);
}

#[test]
fn a_state_that_terraform_has_emptied_is_not_taken_for_a_new_one() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox.write("main.tf", "resource \"terraform_data\" \"a\" {}");
    sandbox.write("terraform.tfstate", "").run("tfleet up --yes").ok();
    sandbox.write("terraform.tfstate.backup", sandbox.read("terraform.tfstate"));
    let refusal = sandbox.write("terraform.tfstate", "").run("tfleet up --yes").exits(2);
    assert!(
        refusal.err.contains("copy terraform.tfstate.backup over it"),
        "{refusal}"
    );
    assert_eq!(sandbox.read("terraform.tfstate"), "");
}

#[test]
fn a_state_that_terraform_could_not_save_must_be_pushed_before_any_other_change() {
    let sandbox = unapplied(TERRAFORM, "");
    sandbox.write("errored.tfstate", "{}");
    for command in ["up --yes", "down --yes", "plan", "state refresh"] {
        let refusal = sandbox.run(&format!("tfleet {command}")).exits(2);
        assert!(
            refusal
                .err
                .contains("hint: run `terraform state push errored.tfstate` in that folder"),
            "{refusal}"
        );
    }
    assert!(!sandbox.exists("terraform.tfstate"));
}
