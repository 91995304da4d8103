//! Whose exports a store holds, who may retire a node, and which secrets stay out of what is shared.

use serde_json::json;
use snapbox::str;

use crate::puppet::{check, site};
use crate::support::sshd::{Machines, with};
use crate::support::{Sandbox, TERRAFORM, resource, state};

const EACH_EXPORTS_ITS_NAME: &str = "@@notify { $trusted['certname']: }";

fn stored_titles(sandbox: &Sandbox, flags: &str) -> String {
    let exports = sandbox
        .run(&format!("tfleet {flags} puppet exports --format json"))
        .ok()
        .json();
    exports
        .as_array()
        .unwrap()
        .iter()
        .map(|export| export["title"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_part_of_the_fleet_retires_no_node() {
    let sandbox = site(&["db", "web"], EACH_EXPORTS_ITS_NAME);
    check(&sandbox, "--commit");
    sandbox
        .write("subset.yaml", "hosts: {web: {}}")
        .run("tfleet --from subset.yaml puppet check --commit")
        .ok();
    assert_eq!(stored_titles(&sandbox, ""), "db web");
}

#[test]
fn stage_and_prod_each_have_their_own_store() {
    let sandbox = Sandbox::new();
    sandbox.write("manifests/site.pp", EACH_EXPORTS_ITS_NAME);
    for name in ["stage", "prod"] {
        let host = resource("tfleet_host.a", json!({"name": name}));
        sandbox.write(&format!("{name}/terraform.tfstate"), state(vec![host]));
        sandbox.run(&format!("tfleet --from {name} puppet check --commit")).ok();
    }
    assert_eq!(stored_titles(&sandbox, "--from stage"), "stage");
    assert_eq!(stored_titles(&sandbox, "--from prod"), "prod");
}

#[test]
fn a_store_from_before_stores_had_owners_goes_to_the_state_that_has_its_nodes() {
    let sandbox = site(&["db", "web"], EACH_EXPORTS_ITS_NAME);
    check(&sandbox, "--commit");
    let hosts = ["db", "web"].map(|name| resource(&format!("tfleet_host.{name}"), json!({"name": name})));
    sandbox
        .write("infra/terraform.tfstate", state(hosts.to_vec()))
        .write("tfleet.toml", "sources = ['infra']");
    assert_eq!(stored_titles(&sandbox, ""), "db web");
    check(&sandbox, "--commit");
    assert!(!sandbox.exists(".tfleet/puppet/default.json"));
    assert_eq!(stored_titles(&sandbox, ""), "db web");
}

#[test]
fn one_off_flags_never_reach_the_static_inventory() {
    let sandbox = site(&["web"], "");
    sandbox
        .append("tfleet.toml", "[ansible]\nstatic_inventory = true")
        .hosts("");
    let before = sandbox.read("ansible/inventory/default");
    check(&sandbox, "--nodes stranger");
    sandbox
        .write("other.yaml", "hosts: {other: {}}")
        .hosts("--from other.yaml");
    assert_eq!(sandbox.read("ansible/inventory/default"), before);
}

#[test]
fn a_host_that_failed_an_earlier_step_publishes_nothing_until_it_passes() {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = Machines::new(&sandbox);
    let _running = [2, 3].map(|number| machines.start(number));
    let host = |number| with(machines.host(number), json!({"vars": {"out": sandbox.dir}}));
    sandbox.declare_in_output(json!({"lb": host(2), "web": host(3)}));
    let manifest = "
        node 'web' { @@file { \"${lookup('out')}/backend\": ensure => file } }
        node 'lb' { File <<| |>> }";
    sandbox
        .write("manifests/site.pp", manifest)
        .write("environment.conf", "modulepath = modules");
    sandbox.write(
        "tfleet.toml",
        "[[steps]]\nrun = 'test ! -e ~/broken'\n[[steps]]\npuppet = true",
    );

    let failed = sandbox.write("../machine3/broken", "").run("tfleet up --yes").exits(1);
    failed.shows(str![[r#"
exit 1
--- stderr
...
Summary: 1 ok, 1 failed
ok     lb: run: exit 0; puppet: 0 resources changed
FAILED web: run: exit 1
error: 1 of 2 hosts failed: web
 hint: `tfleet up` finishes the work
"#]]);
    sandbox.run("tfleet puppet apply lb").ok();
    assert!(!sandbox.exists("backend"));

    sandbox.remove("../machine3/broken");
    let finished = sandbox.run("tfleet up --changed").ok().never_says("apply them too");
    assert_eq!(finished.summary()[0], "ok lb: run: exit 0; puppet: 1 resource changed");
    assert!(sandbox.exists("backend"));
}

/// The host `db` has the sensitive var `word`, and every export is shared.
fn with_secret_var(manifest: &str) -> Sandbox {
    let mut db = resource("tfleet_host.db", json!({"name": "db", "vars": {"word": "hunter22"}}));
    db["instances"][0]["sensitive_attributes"] = json!([[{"type": "get_attr", "value": "vars"}]]);
    let sandbox = Sandbox::with_state(vec![db, resource("tfleet_host.web", json!({"name": "web"}))]);
    sandbox.write(
        "manifests/site.pp",
        format!("node 'db' {{ {manifest} }}\nnode 'web' {{ Notify <<| |>> }}"),
    );
    sandbox.write("tfleet.toml", "[[share]]\ntype = '*'");
    sandbox
}

#[test]
fn a_sensitive_var_in_a_shared_export_reaches_no_other_pillar() {
    let sandbox = with_secret_var("@@notify { 'login': message => \"root:${lookup('word')}\", withpath => true }");
    check(&sandbox, "--commit");
    let pillar = sandbox.run("tfleet pillar web").ok().never_says("hunter22").json();
    assert_eq!(pillar["tfleet"]["exports"][0]["parameters"], json!({"withpath": true}));
    sandbox.run("tfleet inventory --host web").ok().never_says("hunter22");
}

#[test]
fn a_secret_in_an_exports_title_is_never_printed() {
    let sandbox = with_secret_var("@@notify { \"login ${lookup('word')}\": }");
    for command in [
        "puppet check --commit",
        "puppet check --format json",
        "puppet exports",
        "puppet exports --format json",
        "puppet catalog web",
        "puppet catalog web --format json",
        "pillar web",
    ] {
        sandbox.run(&format!("tfleet {command}")).ok().never_says("hunter22");
    }
    sandbox.run("tfleet puppet exports --show-sensitive").shows(str![[r#"
exit 0
--- stdout
TYPE    TITLE           FROM  SOURCE               PARAMETERS
Notify  login hunter22  db    manifests/site.pp:1  {}
"#]]);
}

#[test]
fn facts_from_a_sensitive_output_reach_only_their_own_host() {
    let hosts = json!({"db": {"facts": {"licence": "hunter22"}}, "web": {}});
    let outputs = json!({"tfleet": {"sensitive": true, "value": {"hosts": hosts}}});
    let sandbox = Sandbox::new();
    sandbox.write(
        "terraform.tfstate",
        state(vec![]).replace(r#""outputs":{}"#, &format!(r#""outputs":{outputs}"#)),
    );
    sandbox.run("tfleet pillar web").ok().never_says("hunter22");
    assert_eq!(
        sandbox.run("tfleet pillar db").ok().json()["tfleet"]["self"]["facts"],
        json!({"licence": "hunter22"})
    );
}

#[test]
fn an_export_with_a_secret_in_its_title_or_a_tag_is_shared_only_on_request() {
    for manifest in [
        "@@notify { \"login ${lookup('word')}\": }",
        "@@notify { 'a': tag => lookup('word') }",
    ] {
        let sandbox = with_secret_var(manifest);
        sandbox.run("tfleet puppet check --commit").ok();
        sandbox.run("tfleet pillar web").ok().never_says("hunter22");
        let run = sandbox
            .append("tfleet.toml", "\nsensitive = true")
            .run("tfleet pillar web")
            .ok();
        assert!(run.out.contains("hunter22"), "{run}");
    }
}
