//! One name gives the folder, the workspace, the variables and the backend, and nothing crosses to another.

use serde_json::json;
use snapbox::str;

use crate::backends::{minio, s3_backend};
use crate::support::sshd::Machines;
use crate::support::{Cases, Sandbox, TERRAFORM, TOFU};

/// Its one host needs no SSH, and is named by a variable.
fn code(more: &str) -> String {
    format!(
        r#"{more}
        variable "name" {{}}
        resource "terraform_data" "machine" {{ input = var.name }}
        output "tfleet" {{ value = {{ hosts = {{ (var.name) = {{ vars = {{ ansible_connection = "local" }} }} }} }} }}"#
    )
}

fn two_in_one_folder(program: &str, more_code: &str, setting: impl Fn(&str) -> String) -> Sandbox {
    let sandbox = Sandbox::with(program);
    let mut settings = String::new();
    for name in ["stage", "prod"] {
        sandbox.write(&format!("infra/{name}.tfvars"), format!("name = \"{name}-web\"\n"));
        settings += &format!(
            "[environments.{name}]\ndir = 'infra'\nvar_files = ['{name}.tfvars']\n{}\n",
            setting(name)
        );
    }
    sandbox
        .write("infra/main.tf", code(more_code))
        .write("tfleet.toml", settings);
    sandbox
}

#[test]
fn each_workspace_gets_its_own_variables_whatever_is_selected() {
    let sandbox = two_in_one_folder(TERRAFORM, "", |name| format!("workspace = '{name}'"));
    sandbox.append(
        "tfleet.toml",
        "[[environments.prod.steps]]\ncommand = ['sh', '-c', 'tfleet hosts > seen']\n",
    );
    sandbox.run("tfleet --env stage up --yes").ok();
    sandbox.run_in("infra", "terraform workspace select stage").ok();
    assert!(!sandbox.exists("seen"));
    sandbox.run("TFLEET_ENV=prod tfleet up --yes").ok();
    assert_eq!(sandbox.read("seen"), "prod-web\n");
    assert_eq!(sandbox.hosts("--env stage"), "stage-web");
    sandbox.run("tfleet --env prod state refresh").ok();
    assert!(sandbox.run("tfleet --env prod logs").ok().out.contains("command"));
    sandbox.run("tfleet --env stage logs").ok().never_says("command");

    sandbox.run("tfleet --env stage down --yes").ok();
    assert_eq!(sandbox.hosts("--env prod"), "prod-web");
    assert_eq!(sandbox.run_in("infra", "terraform workspace show").words(), "stage");
}

#[test]
fn the_first_up_makes_the_workspace_in_a_remote_backend() {
    for program in [TERRAFORM, TOFU] {
        let (sandbox, server) = minio();
        let backend = format!("terraform {{\n{}\n}}", s3_backend(&server, ""));
        sandbox.install(program).write("main.tf", code(&backend)).write(
            "tfleet.toml",
            "[environments]\nstage = { workspace = 'stage' }\nprod = { workspace = 'prod' }",
        );
        for name in ["stage", "prod"] {
            sandbox.run("rm -rf .terraform").ok();
            sandbox
                .run(&format!("tfleet --env {name} plan -- -var name={name}"))
                .ok();
            sandbox
                .run(&format!("tfleet --env {name} up --yes -- -var name={name}"))
                .ok();
        }
        assert_eq!(sandbox.hosts("--env stage"), "stage");
        assert_eq!(sandbox.hosts("--env prod"), "prod");
    }
}

#[test]
fn a_partial_backend_is_completed_without_touching_the_users_own_init() {
    let backend = "terraform {\n backend \"local\" {}\n}";
    let sandbox = two_in_one_folder(TERRAFORM, backend, |name| {
        format!("backend_config = ['{name}.tfbackend']")
    });
    for name in ["stage", "prod"] {
        sandbox.write(
            &format!("infra/{name}.tfbackend"),
            format!("path = \"../{name}.tfstate\"\n"),
        );
    }
    sandbox
        .run_in("infra", "terraform init -backend-config=stage.tfbackend")
        .ok();
    sandbox
        .run_in("infra", "terraform apply -auto-approve -var-file=stage.tfvars")
        .ok();
    let recorded = sandbox.read("infra/.terraform/terraform.tfstate");

    sandbox.run("tfleet --env prod hosts").refused();
    sandbox.run("tfleet --env prod plan --out ../plan").ok();
    let elsewhere = sandbox.run("tfleet --env stage up --yes --plan ../plan").refused();
    assert!(elsewhere.err.contains("the plan is for another state"), "{elsewhere}");
    sandbox.run("tfleet --env prod up --yes --plan ../plan").ok();
    assert_eq!(sandbox.read("infra/.terraform/terraform.tfstate"), recorded);
    sandbox.clone_project();
    for name in ["stage", "prod"] {
        assert_eq!(
            sandbox.hosts(&format!("--env {name} --dir ../clone")),
            format!("{name}-web")
        );
    }
}

#[test]
fn a_folder_that_was_initialised_for_another_backend_is_not_changed() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox
        .write("main.tf", code("terraform {\n backend \"local\" {}\n}"))
        .write("tfleet.toml", "[terraform]\nbackend_config = ['path=ours.tfstate']\n");
    sandbox.run("terraform init -backend-config=path=theirs.tfstate").ok();
    sandbox.run("terraform apply -auto-approve -var name=theirs").ok();
    let before = sandbox.read("theirs.tfstate");
    sandbox.run("tfleet hosts").refused();
    sandbox.run("tfleet up --yes -- -var name=ours").refused();
    assert_eq!(sandbox.read("theirs.tfstate"), before);
}

#[test]
fn an_ephemeral_variable_reaches_the_apply() {
    let more = r#"
        variable "token" { ephemeral = true }
        variable "shape" { type = object({ sizes = set(number), note = optional(string) }) }
        resource "terraform_data" "user" {
          provisioner "local-exec" { command = "echo ${var.token} > token" }
        }"#;
    for program in [TERRAFORM, TOFU] {
        let sandbox = two_in_one_folder(program, more, |name| format!("workspace = '{name}'"));
        sandbox.append(
            "infra/stage.tfvars",
            "token = \"from-file\"\nshape = { sizes = [2, 1.5, 2] }\n",
        );
        sandbox.run("tfleet --env stage up --yes").ok();
        assert_eq!(sandbox.read("infra/token"), "from-file\n");

        // The plan has another name than the file, and the apply must not bring the file's back.
        sandbox
            .run("tfleet --env stage plan --out ../plan -- -var name=other -replace=terraform_data.user")
            .ok();
        sandbox
            .run("tfleet -v --env stage up --yes --plan ../plan -- -var token=from-flag")
            .ok()
            .never_says("from-flag");
        assert_eq!(sandbox.read("infra/token"), "from-flag\n");
        assert_eq!(sandbox.hosts("--env stage"), "other");
    }
}

#[test]
fn opentofu_gets_its_passphrase_from_the_variables() {
    let encryption = r#"
        variable "passphrase" { sensitive = true }
        terraform {
          encryption {
            key_provider "pbkdf2" "main" {
              passphrase = PASSPHRASE
              iterations = 200000
            }
            method "aes_gcm" "main" { keys = key_provider.pbkdf2.main }
            state { method = method.aes_gcm.main }
            plan { method = method.aes_gcm.main }
          }
        }"#;
    // tfleet evaluates the first itself, and leaves the second to `state pull`.
    for (expression, is_in_file) in [("var.passphrase", false), ("lower(var.passphrase)", true)] {
        let sandbox = Sandbox::with(TOFU);
        sandbox.write("main.tf", code(&encryption.replace("PASSPHRASE", expression)));
        let secret = "a-passphrase-of-some-length";
        let (in_file, typed) = if is_in_file {
            (format!("passphrase = \"{secret}\""), String::new())
        } else {
            (String::new(), format!("-- -var passphrase={secret}"))
        };
        sandbox
            .write("own.tfvars", format!("name = \"web\"\n{in_file}\n"))
            .write(
                "tfleet.toml",
                "terraform.var_files = ['own.tfvars']\n[[steps]]\ncommand = ['sh', '-c', 'tfleet hosts > seen']\n",
            );
        sandbox
            .run(&format!("tfleet -vv up --yes {typed}"))
            .ok()
            .never_says(secret);
        assert_eq!(sandbox.read("seen"), "web\n");
        assert!(sandbox.read("terraform.tfstate").contains("encrypted_data"));
        sandbox.run(&format!("grep -r {secret} .tfleet")).exits(1);
        if is_in_file {
            sandbox.run("tfleet state rm terraform_data.machine").ok();
        }
    }
}

#[test]
fn the_tools_follow_the_variable_and_no_key_crosses() {
    let sandbox = Sandbox::with("salt/bin/salt-ssh");
    sandbox.install_ansible().write(
        "tfleet.toml",
        "[environments]\nstage.sources = ['stage.json']\n\
         prod = { sources = ['prod.json'], defaults = [{ vars = { tier = 'live' } }] }\n",
    );
    sandbox.run("tfleet init --salt --ansible --no-provider").ok();
    let machines = Machines::new(&sandbox);
    // One address is another machine in each environment, as it is behind two VPNs.
    for name in ["stage", "prod"] {
        let _server = machines.start(2);
        sandbox.write(
            &format!("{name}.json"),
            json!({"hosts": {format!("{name}-web"): machines.host(2)}}).to_string(),
        );
        let by_salt = sandbox
            .run(&format!("TFLEET_ENV={name} salt-ssh '*' -r 'echo here'"))
            .ok();
        assert!(by_salt.out.starts_with(&format!("{name}-web:")), "{by_salt}");
        let play = "ansible all -m raw -a 'echo {{ tier | default(0) }}' -e ansible_ssh_args=-C";
        let by_ansible = sandbox.run(&format!("TFLEET_ENV={name} {play}")).ok();
        assert_eq!(by_ansible.out.contains("live"), name == "prod", "{by_ansible}");
        let key = machines.public_key(2);
        let known = sandbox.read(&format!(".tfleet/environments/{name}/known_hosts"));
        assert!(
            known.lines().count() == 1 && known.contains(key.split(' ').nth(1).unwrap()),
            "{known}"
        );
    }
    assert!(!sandbox.exists(".tfleet/known_hosts"));
    let unchosen = sandbox.run("ansible all --list-hosts");
    assert!(
        unchosen.code != Some(0) && unchosen.err.contains("no environment is chosen"),
        "{unchosen}"
    );
    let sockets = |name| {
        sandbox.run(&format!("TFLEET_ENV={name} ./tfleet-inventory")).json()["all"]["vars"]["ansible_control_path_dir"]
            .take()
    };
    assert_ne!(sockets("stage"), sockets("prod"));
}

#[test]
fn exports_stay_in_their_environment() {
    let sandbox = Sandbox::new();
    sandbox
        .write(
            "tfleet.toml",
            "puppet.store = 'exports.json'\n[environments]\na.sources = ['a.yaml']\nb.sources = ['b.yaml']\n",
        )
        .write("a.yaml", "hosts: {one: {}}")
        .write("b.yaml", "hosts: {two: {}}")
        .write(
            "manifests/site.pp",
            "@@notify { $trusted['certname']: }\nNotify <<| |>>\n",
        );
    sandbox.run("tfleet --env a puppet check --commit").ok();
    let checked = sandbox.run("tfleet --env b puppet check --commit --format json").ok();
    checked.never_says("Notify[one]");
    assert!(sandbox.read("a/exports.json").contains("\"one\""));
}

#[test]
fn what_would_change_the_wrong_environment_is_refused() {
    let sandbox = Sandbox::with(TERRAFORM);
    let settings = "[environments]\nstage.dir = 'stage'\nprod = { dir = 'prod', workspace = 'live' }\n\
        blue = { dir = 'shared', var_files = ['a'] }\ngreen = { dir = 'shared', var_files = ['b'] }\n\
        lost = { dir = 'lost', var_files = ['gone.tfvars'] }\n";
    for folder in ["stage", "prod", "shared", "lost"] {
        sandbox.write(&format!("{folder}/main.tf"), code(""));
    }
    sandbox.write("tfleet.toml", settings);
    let mut cases = Cases::default();
    for (folder, line) in [
        (".", "tfleet up --yes"),
        (".", "tfleet --env stgae down --yes"),
        (".", "TF_WORKSPACE=default tfleet --env prod up --yes"),
        (".", "tfleet --env stage --from prod up --yes"),
        (".", "tfleet --from prod up --yes"),
        ("stage", "TFLEET_ENV=prod tfleet down --yes"),
        (".", "tfleet --env blue up --yes"),
        (".", "tfleet --env lost up --yes"),
    ] {
        cases.add(format_args!("{folder}: {line}"), sandbox.run_in(folder, line).refused());
    }
    cases.show("environments/refused");
    assert_eq!(sandbox.run("find . -name '*.tfstate*'").ok().out, "");

    sandbox.write("tfleet.toml", "");
    sandbox.run("TFLEET_ENV=prod tfleet hosts").shows(str![[r#"
exit 2
--- stderr
error: unknown environment `prod`
 hint: the project has none; add [environments.prod] to tfleet.toml, or leave out --env and TFLEET_ENV
"#]]);
}

#[test]
fn the_units_and_inventories_of_another_environment_are_refused_too() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox.install_ansible().install(crate::support::TERRAGRUNT);
    let mut settings =
        "team.store = 'clone'\ndefault_environment = 'prod'\nsteps = [{ ansible = ['site.yml'] }]\n".to_owned();
    for name in ["stage", "prod"] {
        sandbox
            .write(&format!("live/{name}/net/terragrunt.hcl"), "")
            .write(&format!("inventories/{name}/hosts"), "db ansible_connection=local\n");
        settings += &format!("[environments.{name}]\ndir = 'live/{name}'\nsources = ['inventories/{name}']\n");
    }
    sandbox
        .write("tfleet.toml", settings)
        .write("site.yml", "- hosts: all\n");
    for (folder, line) in [
        (".", "tfleet --env stage --from live/prod/net up --yes"),
        ("live/prod/net", "TFLEET_ENV=stage tfleet --from . down --yes"),
        (".", "ANSIBLE_INVENTORY=inventories/prod tfleet --env stage configure"),
    ] {
        let refused = sandbox.run_in(folder, line);
        assert!(refused.err.contains("of the environment `prod`"), "{refused}");
        assert_ne!(refused.code, Some(0));
    }
    // Pasted without the flag, a suggested command would be for the default.
    let unknown = sandbox.run("tfleet --env stage run web -- true");
    assert!(unknown.err.contains("`tfleet --env stage hosts`"), "{unknown}");
}
