//! The `remote` backend and the `cloud` block. The service is our emulator, and its other client is real Terraform.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use snapbox::str;

use crate::backends::{TOKEN, applied, code, terraform};
use crate::support::servers::Server;
use crate::support::{Sandbox, TERRAFORM, resource, state, tool};

const EVERY_WORKSPACE: &str = "sources = [{ from = '.', workspace = '*' }]";

fn service() -> (Sandbox, Server) {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    sandbox.set("TF_TOKEN_hcp_example", TOKEN);
    (sandbox, server)
}

fn block(opening: &str, workspaces: &str) -> String {
    format!(
        "{opening} {{\n hostname = \"hcp.example\"\n organization = \"acme\"\n workspaces {{\n {workspaces}\n }}\n }}"
    )
}

/// Makes workspaces with the tag `web`, each with one host of its own name.
fn add_workspaces(sandbox: &Sandbox, names: &[&str]) {
    for name in names {
        let tags = json!({"tags": {"data": [{"attributes": {"name": "web"}}]}});
        let stored = BASE64_STANDARD.encode(state(vec![resource("ansible_host.a", json!({"name": name}))]));
        for (path, data) in [
            (
                "organizations/acme/workspaces",
                json!({"attributes": {"name": name}, "relationships": tags}),
            ),
            (
                &format!("workspaces/ws-{name}/state-versions"),
                json!({"attributes": {"state": stored}}),
            ),
        ] {
            let post = format!("curl -sf -H 'Authorization: Bearer {TOKEN}' -d @- https://hcp.example/api/v2/{path}");
            sandbox.feed(&post, json!({"data": data}).to_string()).ok();
        }
    }
}

#[test]
fn each_kind_of_block_reads_what_terraform_wrote() {
    let (sandbox, server) = service();
    let start_over = |backend: String| {
        sandbox.run("rm -rf .terraform").ok();
        sandbox.write("main.tf", code(&backend));
    };

    applied(&sandbox, &block("backend \"remote\"", "name = \"app-prod\""));
    assert_eq!(sandbox.hosts(""), "default-1");
    server.fault(&sandbox, "none");
    assert_eq!(sandbox.hosts(""), "default-1");
    assert!(
        server
            .fault(&sandbox, "none")
            .iter()
            .all(|request| request.starts_with("GET") && !request.contains("download"))
    );

    start_over(block("backend \"remote\"", "prefix = \"app-\""));
    terraform(&sandbox, "init -input=false");
    terraform(&sandbox, "workspace new stage");
    terraform(&sandbox, "apply -auto-approve");
    assert_eq!(
        [sandbox.hosts(""), sandbox.hosts("--workspace prod")],
        ["stage-1", "default-1"]
    );
    sandbox.run("tfleet hosts --workspace test").shows(str![[r#"
exit 2
--- stderr
error: .: there is no workspace `test`
 hint: the workspaces are: prod, stage
"#]]);

    start_over(block("cloud", "name = \"app-stage\""));
    assert_eq!(sandbox.hosts(""), "stage-1");
    terraform(&sandbox, "init -input=false");
    terraform(&sandbox, "apply -auto-approve");
    assert_eq!(
        [
            sandbox.hosts(""),
            sandbox.hosts("--from cloud://hcp.example/acme/app-stage")
        ],
        ["app-stage-1", "app-stage-1"]
    );

    start_over(block("cloud", "tags = [\"web\"]"));
    sandbox
        .feed(&format!("{} init", tool(TERRAFORM).display()), "tagged\n")
        .ok();
    terraform(&sandbox, "apply -auto-approve");
    assert_eq!(sandbox.hosts(""), "tagged-1");
    sandbox.run("tfleet hosts --workspace app-stage").shows(str![[r#"
exit 2
--- stderr
error: .: there is no workspace `app-stage`
 hint: the workspaces are: tagged
"#]]);

    sandbox
        .run("TF_TOKEN_hcp_example=wrong-token tfleet hosts")
        .shows(str![[r#"
exit 2
--- stderr
error: cloud://hcp.example/acme/* (workspace tagged): access was denied: 401 Unauthorized
 hint: check the credentials and what they may read
"#]])
        .never_says("wrong-token");
    sandbox.write(
        "../home/.terraform.d/credentials.tfrc.json",
        json!({"credentials": {"hcp.example": {"token": TOKEN}}}).to_string(),
    );
    assert_eq!(
        sandbox.run("TF_TOKEN_hcp_example= tfleet hosts").ok().words(),
        "tagged-1"
    );
}

#[test]
fn a_state_that_the_token_may_not_read_fails_the_glob_and_keeps_its_copy() {
    let (sandbox, server) = service();
    add_workspaces(&sandbox, &["a", "b"]);
    sandbox.write("main.tf", code(&block("cloud", "tags = [\"web\"]")));
    assert_eq!(sandbox.write("tfleet.toml", EVERY_WORKSPACE).hosts(""), "a b");
    for denial in ["hidden-b", "forbidden-b"] {
        server.fault(&sandbox, denial);
        sandbox.run("tfleet hosts").shows(str![[r#"
exit 2
--- stderr
error: cloud://hcp.example/acme/* (workspace b): access was denied: the token may see the workspace, but not its state
 hint: check the credentials and what they may read
"#]]);
        assert_eq!(sandbox.hosts("--offline"), "a b");
    }
}

#[test]
fn a_project_a_bare_block_and_a_prefix_choose_the_workspaces_that_terraform_does() {
    let (sandbox, _server) = service();
    add_workspaces(&sandbox, &["app-a", "app-app-a", "shop-a"]);
    sandbox.write("tfleet.toml", EVERY_WORKSPACE);
    let read = |variables: &str, opening: &str, workspaces: &str, flags: &str| {
        sandbox.write("main.tf", code(&block(opening, workspaces)));
        sandbox.run(&format!("{variables} tfleet hosts {flags}"))
    };
    let tags = "tags = [\"web\"]";
    assert_eq!(read("TF_CLOUD_PROJECT=shop", "cloud", tags, "").ok().words(), "shop-a");
    let listed = sandbox.run(&format!(
        "TF_CLOUD_PROJECT=shop TF_WORKSPACE=shop-a sh -c '{0} init >&2 && {0} workspace list'",
        tool(TERRAFORM).display()
    ));
    assert!(listed.ok().out.starts_with("* shop-a\n\n"));
    sandbox.remove(".terraform");
    let in_app = format!("{tags}\n project = \"app\"");
    read("", "cloud", &in_app, "--offline").refused();
    assert_eq!(
        read("TF_CLOUD_PROJECT=shop", "cloud", &in_app, "").ok().words(),
        "app-a app-app-a"
    );

    assert_eq!(read("TF_WORKSPACE=shop-a", "cloud", "", "").ok().words(), "shop-a");
    assert!(read("", "cloud", "", "").refused().err.contains("set TF_WORKSPACE"));

    let (remote, prefix) = ("backend \"remote\"", "prefix = \"app-\"");
    assert_eq!(read("", remote, prefix, "").ok().words(), "app-a app-app-a");
    assert_eq!(
        read("TF_WORKSPACE=app-a", remote, prefix, "--from .").ok().words(),
        "app-a"
    );
}

#[test]
fn a_glob_lists_once_and_stays_within_the_rate_limit() {
    let (sandbox, server) = service();
    let names: Vec<String> = (10..30).map(|number| format!("w{number}")).collect();
    add_workspaces(&sandbox, &Vec::from_iter(names.iter().map(String::as_str)));
    sandbox
        .write("main.tf", code(&block("cloud", "tags = [\"web\"]")))
        .write("tfleet.toml", format!("{EVERY_WORKSPACE}\nbackend.timeout = '1m'"));
    server.fault(&sandbox, "none");
    let started = std::time::Instant::now();
    assert_eq!(sandbox.hosts(""), names.join(" "));
    let (taken, requests) = (started.elapsed(), server.fault(&sandbox, "busy"));
    let pages = requests.iter().filter(|it| it.ends_with("/acme/workspaces 200"));
    assert_eq!(pages.count(), names.len(), "the emulator has one workspace to a page");
    assert!(requests.len() as f64 <= 30.0 * (taken.as_secs_f64() + 1.0));

    let patient = sandbox
        .run("tfleet hosts --from cloud://hcp.example/acme/w10 --fresh")
        .ok();
    assert_eq!((patient.words().as_str(), patient.err.as_str()), ("w10", ""));
    assert!(
        server
            .fault(&sandbox, "none")
            .iter()
            .filter(|it| it.ends_with("429"))
            .count()
            > 3
    );
}

#[test]
fn the_token_comes_from_where_each_program_takes_it() {
    let (mut sandbox, _server) = service();
    add_workspaces(&sandbox, &["a"]);
    sandbox.unset("TF_TOKEN_hcp_example");
    sandbox.write("main.tf", code(&block("cloud", "name = \"a\"")));
    let login_file = ".terraform.d/credentials.tfrc.json";
    let tofu = "TFLEET_TERRAFORM=tofu XDG_CONFIG_HOME=../home/xdg";
    for (variables, right, wrong) in [
        (&*format!("TF_TOKEN_HCP_EXAMPLE={TOKEN}"), "unread", login_file),
        ("", login_file, ".terraformrc"),
        ("", ".terraformrc", ".tofurc"),
        ("TF_CLI_CONFIG_FILE=../home/own", "own", login_file),
        (tofu, ".tofurc", ".terraformrc"),
        (tofu, "xdg/opentofu/credentials.tfrc.json", "xdg/opentofu/tofurc"),
    ] {
        sandbox.run("sh -c 'rm -rf ../home && mkdir ../home'").ok();
        for (file, token) in [(right, TOKEN), (wrong, "wrong")] {
            let config = json!({"credentials": {"HCP.example": {"token": token}}});
            sandbox.write(&format!("../home/{file}"), config.to_string());
        }
        assert_eq!(sandbox.run(&format!("{variables} tfleet hosts")).ok().words(), "a");
    }
}

#[test]
fn remote_runs_are_refused_first_or_applied_only_if_they_change_something() {
    let (sandbox, server) = service();
    sandbox
        .install(TERRAFORM)
        .write("tfleet.toml", "team.store = 'clone'\n[[steps]]\ncommand = ['true']");
    let only = |backend: String| format!("terraform {{\n {backend}\n}}");
    add_workspaces(&sandbox, &["a"]);
    server.fault(&sandbox, "remote");

    sandbox.write("main.tf", only(block("backend \"remote\"", "name = \"a\"")));
    for command in ["up --yes", "down --yes", "plan"] {
        sandbox.run(&format!("tfleet {command}")).shows(str![[r#"
exit 2
--- stderr
...
error: this workspace runs remotely, where its backend cannot save a plan
 hint: run `terraform apply` yourself and then `tfleet configure`; or change to a `cloud` block, or to local execution
"#]]);
    }
    assert!(server.fault(&sandbox, "remote").iter().all(|it| !it.contains("/runs")));

    sandbox.remove(".terraform");
    sandbox.write("main.tf", only(block("cloud", "name = \"a\"")));
    sandbox
        .run("tfleet -v plan --out saved")
        .ok()
        .never_says("-lock-timeout");
    let refusal = sandbox.run("terraform apply -no-color saved").exits(1);
    assert!(refusal.err.contains("Saved plan has no changes"), "{refusal}");
    sandbox.run("tfleet down --yes").ok();

    server.fault(&sandbox, "vcs");
    let refusal = sandbox.run("tfleet up --yes").refused();
    assert!(
        refusal.err.contains("this workspace is connected to a VCS"),
        "{refusal}"
    );
}
