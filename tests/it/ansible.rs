//! Real Ansible, and the two inventory scripts that tfleet stands in for.

use std::path::Path;

use serde_json::{Value, json};
use snapbox::str;

use crate::support::{Cases, Sandbox, resource, state};

fn with_vars_of_each_type() -> Sandbox {
    let vars = json!({
        "ansible_connection": "local",
        "n": 1.5,
        "deep": {"list": [true, null, "{{ 6 * 7 }}"]},
        "digits": "007",
    });
    let sandbox = Sandbox::with_fleet(json!({
        "hosts": {"a": {"groups": ["web"], "vars": vars}},
        "groups": {"web": {"vars": {"text": "{% if 1 %}x{% endif %}"}}, "idle": {}},
    }));
    sandbox.install_ansible().write("group_vars/web.yml", "beside: true");
    sandbox.run("tfleet init --ansible").ok();
    sandbox
}

fn vars_in_a_task(sandbox: &Sandbox) -> Value {
    let out = sandbox
        .run("ansible web -m debug -a 'msg={{ [n, deep, digits, text, beside] }}'")
        .ok()
        .out;
    serde_json::from_str::<Value>(out.split_once("=>").unwrap().1).unwrap()["msg"].take()
}

#[test]
fn values_keep_their_types_and_templates_stay_text() {
    let expected = json!([1.5, {"list": [true, null, "{{ 6 * 7 }}"]}, "007", "{% if 1 %}x{% endif %}", true]);
    assert_eq!(vars_in_a_task(&with_vars_of_each_type()), expected);
}

#[test]
fn templates_are_evaluated_on_request() {
    let sandbox = with_vars_of_each_type();
    sandbox.append("tfleet.toml", "[ansible]\ntemplates = true");
    assert_eq!(
        vars_in_a_task(&sandbox),
        json!([1.5, {"list": [true, null, 42]}, "007", "x", true])
    );
}

#[test]
fn an_empty_group_is_listed() {
    let graph = with_vars_of_each_type().run("ansible-inventory --graph").ok().words();
    assert_eq!(graph, "@all: |--@ungrouped: |--@web: | |--a |--@idle:");
}

#[test]
fn a_missing_tfleet_fails_ansible() {
    let sandbox = with_vars_of_each_type();
    sandbox
        .run("TFLEET_BIN=absent ansible all --list-hosts")
        .shows(str![[r#"
exit 1
--- stderr
...
error: tfleet is not installed; put it on PATH, or set TFLEET_BIN
...
"#]]);
}

#[test]
fn a_source_that_cannot_be_read_fails_ansible() {
    let sandbox = with_vars_of_each_type();
    sandbox
        .write("fleet.json", "")
        .run("ansible all --list-hosts")
        .shows(str![[r#"
exit 1
--- stderr
...
error: fleet.json: the file is empty
...
"#]]);
}

#[test]
fn a_link_named_terraform_py_is_nberings_script() {
    let sandbox = Sandbox::new();
    let host = |name: &str| {
        state(vec![resource(
            "ansible_host.a",
            json!({"inventory_hostname": name, "vars": {"port": "80"}}),
        )])
    };
    sandbox
        .install_ansible()
        .link(Path::new(env!("CARGO_BIN_EXE_tfleet")), "terraform.py");
    sandbox
        .write("infra/terraform.tfstate", host("main"))
        .write("infra/terraform.tfstate.d/prod/terraform.tfstate", host("prod"));
    let listed = sandbox
        .run("ANSIBLE_TF_DIR=infra ANSIBLE_TF_WS_NAME=prod ansible-inventory -i ../bin/terraform.py --list")
        .ok()
        .json();
    assert_eq!(listed["_meta"]["hostvars"], json!({"prod": {"port": "80"}}));
    assert_eq!(
        sandbox.run("ANSIBLE_TF_DIR=infra terraform.py").ok().json()["all"]["hosts"],
        json!(["main"])
    );

    sandbox
        .write("infra/main.tf", "terraform {\n backend \"cos\" {}\n}")
        .write("infra/pulled", host("pulled"));
    sandbox.script(
        "../bin/own",
        "echo warning >&2; [ $1 = version ] && echo 'Terraform v1.5.7' || cat pulled",
    );
    assert_eq!(
        sandbox
            .run("ANSIBLE_TF_BIN=own ANSIBLE_TF_DIR=infra terraform.py --list")
            .ok()
            .json()["all"]["hosts"],
        json!(["pulled"])
    );
}

#[test]
fn a_link_named_terraform_inventory_is_adammcks_tool() {
    let machine = |n: u8| {
        json!({
            "index_key": n,
            "attributes": {
                "id": format!("i-{n}"),
                "public_ip": format!("203.0.113.{n}"),
                "private_ip": format!("10.0.0.{n}"),
                "user_data": "a secret",
                "tags": {"Role": "Web", "Name": format!("w{n}")},
            },
        })
    };
    let web = json!({
        "module": "module.app",
        "mode": "managed",
        "type": "aws_instance",
        "name": "web",
        "instances": [machine(0), machine(1)],
    });
    let eip = resource("aws_eip.a", json!({"instance": "i-1", "public_ip": "198.51.100.7"}));
    let sandbox = Sandbox::new();
    sandbox
        .install_ansible()
        .link(Path::new(env!("CARGO_BIN_EXE_tfleet")), "terraform-inventory");
    sandbox.write(
        "x.tfstate",
        state(vec![web, eip]).replace(r#""outputs":{}"#, r#""outputs":{"ports":{"value":[80,true]}}"#),
    );

    let list = sandbox
        .run("TF_STATE=x.tfstate terraform-inventory -list")
        .ok()
        .never_says("a secret")
        .json();
    let both = json!(["203.0.113.0", "198.51.100.7"]);
    assert_eq!(
        [&list["module_app_web"], &list["type_aws_instance"], &list["role_web"]],
        [&both; 3]
    );
    assert_eq!(
        (&list["module_app_web_1"], &list["all"]["vars"]),
        (&json!(["198.51.100.7"]), &json!({"ports": [80, true]}))
    );
    let keys = "TF_KEY_NAME=private_ip TF_HOSTNAME_KEY_NAME=tags.Name";
    let host = sandbox
        .run(&format!("{keys} terraform-inventory --host w1 x.tfstate"))
        .ok()
        .json();
    assert_eq!(
        (&host["ansible_host"], &host["tags.Role"]),
        (&json!("10.0.0.1"), &json!("Web"))
    );

    sandbox.write(
        "static.ini",
        sandbox
            .run(&format!("{keys} terraform-inventory --inventory x.tfstate"))
            .ok()
            .out,
    );
    for source in ["static.ini", "../bin/terraform-inventory"] {
        let vars = sandbox
            .run(&format!(
                "TF_STATE=x.tfstate {keys} ansible-inventory -i {source} --host w0"
            ))
            .ok()
            .json();
        assert_eq!(
            (&vars["ansible_host"], &vars["ports"]),
            (&json!("10.0.0.0"), &json!([80, true]))
        );
    }
}

#[test]
fn a_host_named_all_is_refused_by_name() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"all": {}, "web": {}}}));
    sandbox.run("tfleet inventory --list").shows(str![[r#"
exit 2
--- stderr
error: fleet.json: hosts.all: Ansible cannot have a host named `all`, which is its name for every host
 hint: rename the host
"#]]);
}

#[test]
fn ansible_gets_no_inventory_in_which_a_hosts_vars_would_land_on_a_group() {
    let mut cases = Cases::default();
    for hosts in [
        json!({"db": {"groups": ["db"]}, "replica": {"groups": ["db"]}}),
        json!({"db": {}, "replica": {"groups": ["db"]}}),
        json!({"ungrouped": {}}),
    ] {
        let sandbox = Sandbox::with_fleet(json!({"hosts": hosts}));
        sandbox
            .install_ansible()
            .run("tfleet init --ansible --no-provider")
            .ok();
        sandbox.run("ansible-inventory --list").exits(1);
        cases.add(
            format!("the script, with {hosts}"),
            sandbox.run("./tfleet-inventory --list").refused(),
        );
        cases.add(
            format!("a person, with {hosts}"),
            sandbox.run("tfleet inventory --list").ok(),
        );
    }
    cases.show("ansible/host-named-as-a-group");
}

#[test]
fn a_host_may_have_the_name_of_a_group_that_holds_only_itself() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"db": {"groups": ["db"], "vars": {"role": "primary"}}}}));
    sandbox
        .install_ansible()
        .run("tfleet init --ansible --no-provider")
        .ok();
    assert_eq!(
        sandbox.run("ansible-inventory --host db").ok().json(),
        json!({"role": "primary"})
    );
}
