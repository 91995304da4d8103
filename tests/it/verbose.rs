//! `-v` and `-vv` say what was chosen, what was run and how long it took. `secrets.rs` checks what they leave out.

use serde_json::json;
use snapbox::str;

use crate::backends::{TOKEN, applied, http_backend};
use crate::support::servers::Server;
use crate::support::sshd::Machines;
use crate::support::{Sandbox, TERRAFORM, resource, state};

fn with_workspace_prod() -> Sandbox {
    let sandbox = Sandbox::new();
    let host = resource("tfleet_host.a", json!({"name": "web"}));
    sandbox.write("infra/terraform.tfstate.d/prod/terraform.tfstate", state(vec![host]));
    sandbox.write("tfleet.toml", "sources = ['infra']");
    sandbox
}

#[test]
fn v_names_the_settings_the_source_the_backend_and_the_workspace() {
    with_workspace_prod()
        .run("TF_WORKSPACE=prod tfleet -v hosts")
        .shows(str![[r#"
exit 0
--- stdout
web
--- stderr
debug: settings: [SANDBOX]/project/tfleet.toml
debug: source: the Terraform folder infra
debug: backend: local
debug: workspace: prod, from TF_WORKSPACE
debug: fetching infra/terraform.tfstate.d/prod/terraform.tfstate took [TIME]
debug: parsing infra/terraform.tfstate.d/prod/terraform.tfstate took [TIME]
debug: finding the hosts in infra/terraform.tfstate.d/prod/terraform.tfstate took [TIME]
debug: source: the Terraform folder infra
debug: backend: local
debug: workspace: prod, from TF_WORKSPACE
debug: the team's record: [SANDBOX]/project/infra/.terraform.tfstate.d.tfleet
debug: reading the team's record took [TIME]
debug: the fleet has 1 host and 0 groups
debug: putting the fleet together took [TIME]
debug: the whole command took [TIME]
"#]]);
}

#[test]
fn vv_adds_the_details() {
    with_workspace_prod()
        .run("tfleet hosts -vv --workspace prod")
        .shows(str![[r#"
exit 0
--- stdout
web
--- stderr
debug: settings: [SANDBOX]/project/tfleet.toml
debug: source: the Terraform folder infra
debug: backend: local
debug: workspace: prod, from --workspace or TFLEET_WORKSPACE
debug: fetching infra/terraform.tfstate.d/prod/terraform.tfstate took [TIME]
debug: parsing infra/terraform.tfstate.d/prod/terraform.tfstate took [TIME]
trace: infra/terraform.tfstate.d/prod/terraform.tfstate has 1 host declaration
debug: finding the hosts in infra/terraform.tfstate.d/prod/terraform.tfstate took [TIME]
debug: source: the Terraform folder infra
debug: backend: local
debug: workspace: prod, from --workspace or TFLEET_WORKSPACE
debug: the team's record: [SANDBOX]/project/infra/.terraform.tfstate.d.tfleet
debug: reading the team's record took [TIME]
debug: the fleet has 1 host and 0 groups
debug: putting the fleet together took [TIME]
debug: the whole command took [TIME]
"#]]);
}

#[test]
fn v_names_where_the_credentials_come_from() {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    sandbox.set("TF_HTTP_PASSWORD", TOKEN);
    applied(
        &sandbox,
        &http_backend(&server).replace(&format!("password = \"{TOKEN}\""), ""),
    );
    sandbox.run("tfleet -vv hosts").never_says(TOKEN).shows(str![[r#"
exit 0
--- stdout
default-1
--- stderr
debug: settings: the defaults, since there is no [SANDBOX]/project/tfleet.toml
debug: source: the Terraform folder .
debug: `init` has recorded the backend in ./.terraform
debug: backend: http (address = http://127.0.0.1:[PORT]/state/app)
debug: credentials: TF_HTTP_PASSWORD
debug: proxy: HTTPS_PROXY is set, and serves each host that NO_PROXY does not list
debug: workspace: default, since no other is named or selected
trace: http://127.0.0.1:[PORT] answered 200 OK
debug: fetching http://127.0.0.1:[PORT]/state/app took [TIME]
debug: parsing http://127.0.0.1:[PORT]/state/app took [TIME]
trace: http://127.0.0.1:[PORT]/state/app has 1 host declaration
debug: finding the hosts in http://127.0.0.1:[PORT]/state/app took [TIME]
trace: kept a cache in .tfleet/copies/[..]
debug: source: the Terraform folder .
debug: `init` has recorded the backend in ./.terraform
debug: backend: http (address = http://127.0.0.1:[PORT]/state/app)
debug: credentials: TF_HTTP_PASSWORD
debug: proxy: HTTPS_PROXY is set, and serves each host that NO_PROXY does not list
debug: workspace: default, since no other is named or selected
debug: reading the team's record took [TIME]
debug: the fleet has 1 host and 0 groups
debug: putting the fleet together took [TIME]
debug: the whole command took [TIME]
"#]]);
}

#[test]
fn v_shows_each_command_without_the_values_of_variables() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox.write("main.tf", "variable \"word\" {}\nresource \"terraform_data\" \"a\" {}");
    let run = sandbox
        .run("tfleet -v up --yes -- -var word=hunter22")
        .ok()
        .never_says("hunter22");
    let commands: Vec<&str> = run
        .err
        .lines()
        .filter(|line| line.starts_with("debug: running") && !line.contains(": git "))
        .collect();
    crate::support::snapshot::assert_matches(
        &commands.join("\n"),
        str![[r#"
debug: running: [SANDBOX]/bin/terraform version
debug: running in .: [SANDBOX]/bin/terraform validate -var word=(sensitive)
debug: running in .: [SANDBOX]/bin/terraform plan -no-color -input=false -out=[SANDBOX]/project/.tfleet/plan/tfplan -lock-timeout=5s -var word=(sensitive)
debug: running in .: [SANDBOX]/bin/terraform show -var word=(sensitive) -json [SANDBOX]/project/.tfleet/plan/tfplan
debug: running in .: [SANDBOX]/bin/terraform apply -no-color -input=false -lock-timeout=5s [SANDBOX]/project/.tfleet/plan/tfplan
"#]],
    );
}

#[test]
fn the_variable_reaches_a_tfleet_that_ansible_runs() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"web": {}}}));
    sandbox.run("tfleet init --ansible --no-provider").ok();
    let quiet = sandbox.run("./tfleet-inventory --list").ok();
    let verbose = sandbox.run("TFLEET_VERBOSE=1 ./tfleet-inventory --list").ok();
    assert_eq!(verbose.out, quiet.out);
    assert_eq!(quiet.err, "");
    assert!(
        verbose.err.contains("debug: source: the file fleet.json\n"),
        "{verbose}"
    );
}

#[test]
fn v_says_when_the_code_has_another_backend_than_init_recorded() {
    let sandbox = Sandbox::new();
    applied(&sandbox, r#"backend "local" { path = "old.tfstate" }"#);
    sandbox.write("main.tf", sandbox.read("main.tf").replace("old.tfstate", "new.tfstate"));
    sandbox.run("tfleet -v hosts").shows(str![[r#"
exit 0
...
debug: the code now has another backend, which counts only after `terraform init`
debug: backend: local (path = old.tfstate)
...
"#]]);
}

#[test]
fn v_shows_no_argument_of_a_command_step() {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = Machines::new(&sandbox);
    let _running = machines.start(2);
    sandbox.declare_in_output(json!({"a": machines.host(2)}));
    sandbox.write("tfleet.toml", "[[steps]]\ncommand = ['true', '-u', 'me:hunter22']");
    sandbox.run("tfleet -v up --yes").never_says("hunter22").shows(str![[r#"
exit 0
...
debug: running in [..]true (sensitive) (sensitive)
...
"#]]);
}
