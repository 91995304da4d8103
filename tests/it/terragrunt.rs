//! Units and trees of the real Terragrunt.

use snapbox::str;

use crate::backends::minio;
use crate::support::{Sandbox, TERRAFORM, TERRAGRUNT, tool};

const MODULE: &str = r#"
variable "name" {}
variable "after" { default = "" }
resource "terraform_data" "machine" { input = var.after }
output "id" { value = terraform_data.machine.id }
output "tfleet" {
  value = { hosts = { "${var.name}-${terraform.workspace}" = { vars = { ansible_connection = "local" } } } }
}
"#;
const LOCAL_STATE: &str = r#"
locals { states = "${get_parent_terragrunt_dir()}/../${get_env("STATES", "states")}/${path_relative_to_include()}" }
remote_state {
  backend  = "local"
  generate = { path = "backend.tf", if_exists = "overwrite" }
  config   = { path = "${local.states}/terraform.tfstate", workspace_dir = local.states }
}
"#;

/// The real program behind a script that notes each run.
fn install(sandbox: &Sandbox, program: &str) {
    let (real, log) = (tool(program), sandbox.outside("runs"));
    sandbox.install(TERRAFORM).write("modules/host/main.tf", MODULE);
    sandbox.script(
        "../bin/terragrunt",
        &format!("echo \"$*\" >> {}\nexec {} \"$@\"", log.display(), real.display()),
    );
    sandbox.write("../runs", "");
}

fn add_unit(sandbox: &Sandbox, name: &str, root: &str, more: &str) {
    let unit = format!(
        "include {{ path = find_in_parent_folders(\"{root}\") }}\n\
         terraform {{ source = \"../../modules//host\" }}\n{more}\n"
    );
    let inputs = if more.contains("inputs") {
        String::new()
    } else {
        format!("inputs = {{ name = \"{name}\" }}\n")
    };
    sandbox.write(&format!("live/{name}/terragrunt.hcl"), unit + &inputs);
}

fn tree(program: &str, root: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    install(&sandbox, program);
    sandbox.write(&format!("live/{root}"), LOCAL_STATE);
    add_unit(&sandbox, "net", root, "");
    let depends = "dependency \"net\" { config_path = \"../net\" }\ninputs = { name = \"app\", after = dependency.net.outputs.id }";
    add_unit(&sandbox, "app", root, depends);
    sandbox
}

/// The hosts, and how often Terragrunt ran to find them.
fn hosts_and_runs(sandbox: &Sandbox, line: &str) -> (String, usize) {
    sandbox.write("../runs", "");
    let hosts = sandbox.run(line).ok().words();
    (hosts, sandbox.read("../runs").lines().count())
}

/// How many units Terragrunt worked out for the last of those.
fn renders(sandbox: &Sandbox) -> usize {
    sandbox
        .read("../runs")
        .lines()
        .filter(|run| run.contains("render"))
        .count()
}

fn drop_caches(sandbox: &Sandbox) {
    sandbox.run("sh -c 'rm -rf .tfleet live/*/.terragrunt-cache'").ok();
}

#[test]
fn a_tree_is_one_fleet_and_unchanged_units_cost_no_run() {
    let sandbox = tree(TERRAGRUNT, "root.hcl");
    sandbox.run("tfleet init").ok();
    sandbox.run("tfleet hosts").refused();
    sandbox.run("tfleet up --yes").shows(str![[r#"
exit 2
--- stderr
error: the sources are 2 Terragrunt units, and tfleet changes one folder: live/app, live/net
 hint: change them with `terragrunt run --all` and then run `tfleet configure`, or name one unit with `--from UNIT`
"#]]);
    sandbox.run_in("live/net", "tfleet down --yes").refused();
    assert!(!sandbox.exists("states"));

    // A unit that is not applied yet has no hosts, even one whose inputs cannot be worked out.
    sandbox.run_in("live/net", "tfleet --from . up --yes").ok();
    assert_eq!(sandbox.hosts(""), "net-default");
    sandbox
        .run_in("live", "terragrunt run --all --non-interactive apply")
        .ok();
    sandbox.run("tfleet configure").ok();
    let both = "app-default net-default".to_owned();
    assert_eq!(hosts_and_runs(&sandbox, "tfleet hosts"), (both.clone(), 0));
    assert_eq!(
        hosts_and_runs(&sandbox, "tfleet --from 'live/*' hosts"),
        (both.clone(), 0)
    );

    drop_caches(&sandbox);
    assert_eq!(hosts_and_runs(&sandbox, "tfleet hosts").0, both);
    assert_eq!(renders(&sandbox), 2);
    // Working out a dependency's outputs has made Terragrunt copy the code, and tfleet asks once where to.
    sandbox.hosts("");
    sandbox.append("live/app/terragrunt.hcl", "# edited\n");
    assert_eq!(hosts_and_runs(&sandbox, "tfleet hosts").0, both);
    assert_eq!(renders(&sandbox), 1);
    sandbox.run("STATES=elsewhere tfleet hosts").refused();
    sandbox.write("live/root.hcl", LOCAL_STATE.replace("\"states\")", "\"moved\")"));
    sandbox.run("tfleet hosts").refused();
}

#[test]
fn the_selected_workspace_is_the_one_that_is_read_and_changed() {
    for (program, root, run) in [
        (TERRAGRUNT, "root.hcl", "run --"),
        ("terragrunt-0.67/bin/terragrunt", "terragrunt.hcl", ""),
    ] {
        let sandbox = tree(program, root);
        let up = |arguments: &str| {
            sandbox
                .run(&format!("tfleet --from live/net up --yes {arguments}"))
                .ok()
        };
        up("");
        sandbox
            .run_in("live/net", &format!("terragrunt {run} workspace new blue"))
            .ok();
        up("-- -var name=given");
        assert_eq!(sandbox.hosts("--from live/net"), "given-blue");
        assert_eq!(sandbox.hosts("--from live/net --workspace default"), "net-default");
        sandbox.write(
            "tfleet.toml",
            "sources = [{ from = 'live/n*', workspace = '*', prefix = '{folder}.' }]",
        );
        assert_eq!(sandbox.hosts(""), "net.given-blue net.net-default");
    }
}

#[test]
fn a_unit_in_json_with_its_own_code_can_be_planned_imported_into_and_rolled() {
    let sandbox = Sandbox::new();
    install(&sandbox, TERRAGRUNT);
    let backend = format!(
        "terraform {{\n backend \"local\" {{ path = \"{}\" }}\n}}",
        sandbox.outside("state").display()
    );
    sandbox
        .write("main.tf", MODULE.to_owned() + &backend)
        .write("terragrunt.hcl.json", r#"{"inputs": {"name": "json"}}"#);
    sandbox.run("tfleet plan --out ../plan").ok();
    sandbox.run("tfleet up --yes --plan ../plan").ok();
    assert_eq!(hosts_and_runs(&sandbox, "tfleet hosts"), ("json-default".to_owned(), 0));
    sandbox
        .run("tfleet up --yes --rolling -- -replace=terraform_data.machine")
        .ok();
    sandbox.run("tfleet state import terraform_data.found some-id").ok();
    assert_eq!(
        sandbox.run("tfleet state list").ok().words(),
        "terraform_data.found terraform_data.machine"
    );
    sandbox.run("tfleet state rm terraform_data.found").ok();
    sandbox.run("tfleet down --yes").ok();
}

#[test]
fn a_first_init_may_take_longer_than_a_backend_may() {
    let sandbox = tree(TERRAGRUNT, "root.hcl");
    sandbox.run_in("live/net", "terragrunt apply -auto-approve").ok();
    // The variable keeps tfleet from reading the backend itself.
    let slow = r#"terraform {
      source = "../../modules//host"
      extra_arguments "login" {
        commands = ["init"]
        env_vars = { AWS_PROFILE = "other" }
      }
      before_hook "download" {
        commands = ["init"]
        execute  = ["sleep", "3"]
      }
    }"#;
    let unit = sandbox
        .read("live/net/terragrunt.hcl")
        .replace("terraform { source = \"../../modules//host\" }", slow);
    sandbox
        .write("live/net/terragrunt.hcl", unit)
        .write("tfleet.toml", "backend.timeout = '2s'\nsources = ['live/net']\n");
    drop_caches(&sandbox);
    assert_eq!(sandbox.hosts(""), "net-default");
    assert!(sandbox.read("../runs").contains("run -- state pull"));
}

#[test]
fn a_generated_s3_backend_is_read_directly_and_from_its_copy_in_an_outage() {
    let (sandbox, server) = minio();
    install(&sandbox, TERRAGRUNT);
    let backend = crate::backends::s3_backend(&server, "").replace("team/app", "${path_relative_to_include()}");
    sandbox.write(
        "live/root.hcl",
        format!("generate \"backend\" {{\n path = \"backend.tf\"\n if_exists = \"overwrite\"\n contents = <<END\nterraform {{\n{backend}\n}}\nEND\n}}\n"),
    );
    add_unit(&sandbox, "net", "root.hcl", "");
    sandbox.write("tfleet.toml", "terraform.dir = 'live'\n");
    sandbox.run("tfleet up --yes").ok();
    assert_eq!(hosts_and_runs(&sandbox, "tfleet hosts"), ("net-default".to_owned(), 0));
    drop(server);
    assert_eq!(
        hosts_and_runs(&sandbox, "tfleet --offline hosts"),
        ("net-default".to_owned(), 0)
    );
}

#[test]
fn what_hooks_print_and_split_variables_break_no_run() {
    for (program, root) in [
        (TERRAGRUNT, "root.hcl"),
        ("terragrunt-0.67/bin/terragrunt", "terragrunt.hcl"),
    ] {
        let sandbox = Sandbox::new();
        install(&sandbox, program);
        let unit = r#"
locals { noise = run_cmd("echo", "{\"a\": 1} {") }
terraform {
  source = "../../modules//host"
  after_hook "chatter" {
    commands = ["show", "state", "graph"]
    execute  = ["echo", "done -> {}"]
  }
  extra_arguments "name" {
    commands  = ["plan", "apply"]
    arguments = ["-var", "name=given"]
  }
}"#;
        sandbox.write(&format!("live/{root}"), LOCAL_STATE);
        let include = format!("include {{ path = find_in_parent_folders(\"{root}\") }}");
        sandbox.write("live/app/terragrunt.hcl", include + unit);
        sandbox.run("tfleet --dir live/app up --yes").ok();
        assert_eq!(sandbox.hosts("--dir live/app"), "given-default");
    }
}

#[test]
fn an_interrupt_stops_terraform_at_once() {
    let sandbox = Sandbox::new();
    install(&sandbox, TERRAGRUNT);
    let first = "resource \"terraform_data\" \"first\" {\n provisioner \"local-exec\" { command = \"echo begun; sleep 5\" }\n}\n";
    let second = "resource \"terraform_data\" \"second\" { input = terraform_data.first.id }\n";
    sandbox.append("modules/host/main.tf", &format!("{first}{second}"));
    sandbox.write("live/root.hcl", LOCAL_STATE);
    add_unit(&sandbox, "app", "root.hcl", "");
    let mut up = sandbox.start("tfleet --dir live/app up -v --yes");
    up.wait_for("(local-exec): begun")
        .signal(rustix::process::Signal::INT)
        .finish()
        .exits(2);
    let state = sandbox.read("states/app/terraform.tfstate");
    assert!(state.contains("\"first\"") && !state.contains("\"second\""), "{state}");
}
