//! tfleet cannot know every secret, so it shows what is in a file only when asked, and never stores that.

use serde_json::json;

use crate::support::site::Site;
use crate::support::{Sandbox, TERRAFORM};

const OLD: &str = "rotated-out";
const NEW: &str = "unknown-to-tfleet";

#[track_caller]
fn assert_not_stored(sandbox: &Sandbox) {
    // The project's own files are copied for the hosts.
    sandbox.run(&format!("grep -rl {OLD} .tfleet")).exits(1);
    sandbox.run(&format!("grep -rl {NEW} .tfleet/logs")).exits(1);
}

#[test]
fn a_files_contents_show_only_under_diff_and_only_on_the_screen() {
    for (tool, file, code) in [
        (
            "ansible",
            "site.yml",
            "- {hosts: all, gather_facts: false, tasks: [copy: {dest: PATH, content: NEW}]}",
        ),
        ("salt", "srv/salt/app.sls", "PATH: {file.managed: [contents: NEW]}"),
        ("puppet", "manifests/site.pp", "file { 'PATH': content => 'NEW' }"),
    ] {
        let sandbox = Sandbox::with("salt/bin/salt-ssh");
        let site = Site::start(sandbox.install_ansible(), 1, "");
        let code = code
            .replace("PATH", site.outside("file").to_str().unwrap())
            .replace("NEW", NEW);
        site.write(file, code).write("../file", OLD);
        if tool == "salt" {
            site.write("srv/salt/top.sls", "base: {'*': [app]}");
        }
        site.run(&format!("tfleet init --{tool} --no-provider")).ok();

        let run = site
            .run("tfleet configure --check")
            .ok()
            .never_says(OLD)
            .never_says(NEW);
        assert!(run.summary()[0].contains("would change"), "{run}");
        let run = site.run("tfleet configure --diff").ok();
        assert!(run.err.contains(OLD) && run.err.contains(NEW), "{run}");
        assert_not_stored(&site);
    }
}

#[test]
fn what_eyaml_decrypts_is_sensitive_wherever_it_goes() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"a": {}}}));
    sandbox.run("eyaml createkeys").ok();
    let sealed = sandbox.run(&format!("eyaml encrypt -o string -s {NEW}")).ok().words();
    let keys = sandbox.dir.join("keys").display().to_string();
    let options =
        format!("pkcs7_private_key: {keys}/private_key.pkcs7.pem, pkcs7_public_key: {keys}/public_key.pkcs7.pem");
    let level = format!("name: sealed, lookup_key: eyaml_lookup_key, path: common.eyaml, options: {{{options}}}");
    sandbox
        .write("hiera.yaml", format!("version: 5\nhierarchy: [{{{level}}}]"))
        .write("data/common.eyaml", format!("key: {sealed}"))
        .write(
            "manifests/site.pp",
            "$text = \"key=${lookup('key')}\"\n@@file { '/a': content => $text }\nfile { '/b': content => $text }",
        );
    sandbox.run("tfleet puppet check --commit").ok().never_says(NEW);
    for command in ["catalog a", "exports"] {
        sandbox
            .run(&format!("tfleet puppet {command} --format json"))
            .ok()
            .never_says(NEW);
        let run = sandbox
            .run(&format!("tfleet puppet {command} --format json --show-sensitive"))
            .ok();
        assert!(run.out.contains(NEW), "{run}");
    }
}

#[test]
fn run_and_terraform_print_no_password_unless_asked() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(&sandbox, 1, "");
    site.hosts["web1"]["password"] = json!("it's-ä");
    site.save();
    site.write(&site.home(1, "config"), "it's-ä it%27s-%C3%A4\n");
    assert_eq!(
        site.run("tfleet run web1 -- 'cat ~/config'").ok().words(),
        "web1 | (sensitive) (sensitive)"
    );
    assert!(
        site.run("tfleet run --show-sensitive web1 -- 'cat ~/config'")
            .ok()
            .out
            .contains("it's-ä")
    );
    site.run("grep -r it.s- .tfleet/logs").exits(1);

    let sandbox = Sandbox::with(TERRAFORM);
    sandbox.declare_in_output(json!({"a": {"password": NEW, "vars": {"ansible_connection": "local", "copy": NEW}}}));
    sandbox.run("tfleet plan").ok().never_says(NEW);
    sandbox.run("tfleet up -v --yes").ok().never_says(NEW);

    // `terraform_data` drops the mark from its output.
    let variable = format!("variable \"a\" {{\n sensitive = true\n default = \"{OLD}\"\n}}\n");
    sandbox.write(
        "more.tf",
        variable + "resource \"terraform_data\" \"a\" { input = var.a }",
    );
    sandbox.run("tfleet up -v --yes").ok().never_says(OLD);
    sandbox.run("tfleet down -v --yes").ok().never_says(OLD);
}
