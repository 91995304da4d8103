//! `plan --out` and `up --plan`: the plan that was reviewed is the one that is applied.

use snapbox::str;

use crate::support::sshd::Machines;
use crate::support::{Sandbox, TERRAFORM, TOFU, tool};

const CODE: &str = r#"
variable "note" { default = "first" }
resource "terraform_data" "note" {
  input            = var.note
  triggers_replace = var.note
}
output "note" { value = terraform_data.note.output }
"#;

#[track_caller]
fn refusal(sandbox: &Sandbox, arguments: &str) -> String {
    let said = sandbox.run(&format!("tfleet up --yes {arguments}")).refused().err;
    let (_, error) = said.split_once("error: ").unwrap();
    error.lines().next().unwrap().to_owned()
}

#[test]
fn the_saved_plan_is_applied_once_whatever_the_code_has_become() {
    for program in [TERRAFORM, TOFU] {
        let sandbox = Sandbox::with(program);
        sandbox
            .write("main.tf", CODE)
            .plan("--out ../plan -- -var note=reviewed");
        assert_eq!(sandbox.mode("../plan"), 0o600);
        sandbox
            .append("main.tf", r#"resource "terraform_data" "unseen" {}"#)
            .clone_project();
        sandbox.feed("tfleet --dir ../clone up --plan ../plan", "no\n").exits(2);
        assert!(!sandbox.exists("../clone/terraform.tfstate"));

        sandbox.run("tfleet --dir ../clone up --yes --plan ../plan").ok();
        let state = sandbox.read("../clone/terraform.tfstate");
        assert!(state.contains("reviewed") && !state.contains("unseen"));
        assert_eq!(
            refusal(&sandbox, "--dir ../clone --plan ../plan"),
            "../plan: the plan is stale: the state has changed since it was made"
        );
    }
}

#[test]
fn a_plan_for_another_state_workspace_or_backend_is_refused() {
    let backend = |path| format!("terraform {{\n backend \"local\" {{ path = \"{path}\" }}\n}}");
    let [sandbox, other] = [(); 2].map(|()| Sandbox::applied(TERRAFORM, CODE, ""));
    other.plan(&format!("--out {} -- -var note=2", sandbox.outside("others").display()));
    assert!(refusal(&sandbox, "--plan ../others").contains("the plan is for another state"));
    assert!(
        sandbox
            .plan("--plan ../others")
            .contains("note: `up --plan` would refuse it")
    );

    sandbox.plan("--out ../plan -- -var note=2");
    sandbox.run("terraform workspace new stage").ok();
    assert!(refusal(&sandbox, "--plan ../plan").contains("for the workspace `default`, and this is `stage`"));

    // A copy of a state has its lineage and its serial.
    other
        .run("sh -c 'cp terraform.tfstate prod.tfstate && mv terraform.tfstate stage.tfstate'")
        .ok();
    other
        .write("backend.tf", backend("prod.tfstate"))
        .plan("--out ../plan -- -var note=2");
    other
        .write("backend.tf", backend("stage.tfstate"))
        .run("terraform init -reconfigure")
        .ok();
    snapbox::assert_data_eq!(
        refusal(&other, "--plan ../plan"),
        str![
            "../plan: the plan is for another state, in local (path = prod.tfstate), and this folder's is in local (path = stage.tfstate)"
        ]
    );
}

#[test]
fn a_stale_plan_drains_no_host() {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = Machines::new(&sandbox);
    let _server = machines.start(2);
    let drain = "[[steps]]\nwhen = 'before-destroy'\ncommand = ['touch', 'drained']";
    sandbox.write("tfleet.toml", drain).write("note.tf", CODE);
    sandbox.declare_in_output(serde_json::json!({"web": machines.host(2)}));
    sandbox.run("tfleet up --yes").ok();
    sandbox.declare_in_output(serde_json::json!({})).plan("--out ../plan");
    sandbox
        .run("terraform apply -auto-approve -target=terraform_data.note -var note=2")
        .ok();
    assert!(refusal(&sandbox, "--plan ../plan").contains("stale"));
    assert!(!sandbox.exists("drained"));

    sandbox.plan("--out ../plan");
    sandbox.run("tfleet up --yes --plan ../plan").ok();
    assert!(sandbox.exists("drained"));
}

#[test]
fn an_encrypted_plan_is_applied_and_then_known_to_be_stale() {
    let mut sandbox = Sandbox::with(TOFU);
    let encryption = "key_provider \"pbkdf2\" \"k\" {\n passphrase = \"a long enough passphrase\"\n iterations = 200000\n}\n\
        method \"aes_gcm\" \"m\" { keys = key_provider.pbkdf2.k }\n\
        plan { method = method.aes_gcm.m }\nstate { method = method.aes_gcm.m }";
    sandbox
        .set("TF_ENCRYPTION", encryption)
        .write("main.tf", CODE)
        .run("tfleet up --yes")
        .ok();
    sandbox.plan("--out ../plan -- -var note=2");
    assert!(sandbox.read("../plan").contains("encrypted_data"));
    sandbox.run("tfleet up --yes --plan ../plan").ok();
    assert!(refusal(&sandbox, "--plan ../plan").contains("stale"));
}

#[test]
fn a_plan_and_its_json_show_the_same_and_only_the_first_can_be_applied() {
    let sandbox = Sandbox::applied(TERRAFORM, CODE, "");
    sandbox.declare_in_output(serde_json::json!({"web": {"address": "192.0.2.1"}}));
    sandbox
        .run("sh -c 'terraform plan -out=saved && terraform show -json saved >shown && head -c 400 saved >cut'")
        .ok();
    let made = sandbox.plan("");
    assert!(made.contains("+ create  web"));
    assert_eq!(
        [sandbox.plan("--plan saved"), sandbox.plan("--plan shown")],
        [made.clone(), made]
    );

    let refusals = [
        "--plan shown",
        "--plan cut",
        "--plan main.tf",
        "--plan saved -- -var note=2",
    ];
    snapbox::assert_data_eq!(
        refusals.map(|it| refusal(&sandbox, it)).join("\n"),
        str![[r#"
shown: this is a plan's JSON, which Terraform cannot apply
cut: it is not a whole saved plan
main.tf: this is neither a saved plan nor JSON
a saved plan has its variables and targets in it, so it takes none after `--`
"#]]
    );
}

#[test]
fn a_plan_that_terraform_would_refuse_is_refused_before_any_step() {
    let sandbox = Sandbox::with(TERRAFORM);
    let variables = "variable \"token\" {\n ephemeral = true\n default = \"\"\n}\nvariable \"from\" {\n type = string\n const = true\n}\n";
    sandbox
        .write("main.tf", format!("{CODE}{variables}"))
        .plan("--out ../plan -- -var token=a -var from=b");
    assert_eq!(
        refusal(&sandbox, "--plan ../plan -- -var from=b"),
        "../plan: the variable `token` is ephemeral, so the plan does not hold it"
    );
    sandbox
        .run("tfleet up --yes --plan ../plan -- -var token=c -var from=b")
        .ok();

    let host = "resource \"tfleet_host\" \"a\" { name = \"a\" }";
    sandbox.write("main.tf", host).run("tfleet init").ok();
    sandbox.plan("--out ../plan");
    let lock_file = sandbox.read(".terraform.lock.hcl");
    let hash = format!("hashes = [\n\"zh:{}\",", "0".repeat(64));
    sandbox.write(".terraform.lock.hcl", lock_file.replace("hashes = [", &hash));
    assert_eq!(
        refusal(&sandbox, "--plan ../plan"),
        "../plan: the plan is stale: .terraform.lock.hcl has changed since it was made"
    );
}

#[test]
fn an_ephemeral_block_is_no_change() {
    let sandbox = Sandbox::with(TOFU);
    let code = "terraform {\n required_providers {\n tls = { source = \"registry.terraform.io/hashicorp/tls\" }\n}\n}\n\
        ephemeral \"tls_private_key\" \"key\" { algorithm = \"ED25519\" }\n";
    sandbox.write("main.tf", format!("{code}{CODE}"));
    sandbox
        .run(&format!(
            "tofu init -plugin-dir={}",
            tool("terraform/plugins").display()
        ))
        .ok();
    sandbox.run("tfleet up --yes").ok();
    sandbox.run("tfleet plan --detailed-exitcode").ok();
}

#[test]
fn an_encrypted_plan_is_stale_after_a_change_in_place() {
    // tfleet can open the plan only if it can work out the passphrase.
    for (passphrase, cause) in [
        ("\"sixteen characters\"", "the state"),
        ("sha256(\"a\")", "terraform_data.note"),
    ] {
        let sandbox = Sandbox::with(TOFU);
        let code = format!(
            "terraform {{\n encryption {{\n key_provider \"pbkdf2\" \"k\" {{\n passphrase = {passphrase}\n iterations = 200000\n}}\n\
             method \"aes_gcm\" \"m\" {{ keys = key_provider.pbkdf2.k }}\n plan {{ method = method.aes_gcm.m }}\n}}\n}}\n\
             variable \"note\" {{}}\nresource \"terraform_data\" \"note\" {{ input = var.note }}"
        );
        sandbox
            .write("main.tf", code)
            .run("tfleet up --yes -- -var note=a")
            .ok();
        sandbox.plan("--out ../first -- -var note=b");
        sandbox.plan("--out ../second -- -var note=c");
        sandbox.run("tfleet up --yes --plan ../second").ok();
        assert_eq!(
            refusal(&sandbox, "--plan ../first"),
            format!("../first: the plan is stale: {cause} has changed since it was made")
        );
    }
}
