//! Real Ansible, and the two inventory scripts that tfleet stands in for.

use std::path::Path;

use serde_json::json;

use crate::support::{Sandbox, resource, state};

#[test]
fn values_keep_their_types_and_templates_stay_text() {
    let vars = json!({"ansible_connection": "local", "n": 1.5, "deep": {"list": [true, null, "{{ 6 * 7 }}"]}, "digits": "007"});
    let sandbox = Sandbox::with_fleet(
        json!({"hosts": {"a": {"groups": ["web"], "vars": vars}}, "groups": {"web": {"vars": {"text": "{% if 1 %}x{% endif %}"}}, "idle": {}}}),
    );
    sandbox.install_ansible().write("group_vars/web.yml", "beside: true").run("tfleet init --ansible").ok();
    let debug = || {
        let out = sandbox.run("ansible web -m debug -a 'msg={{ [n, deep, digits, text, beside] }}'").ok().out;
        serde_json::from_str::<serde_json::Value>(out.split_once("=>").unwrap().1).unwrap()["msg"].take()
    };
    assert_eq!(debug(), json!([1.5, {"list": [true, null, "{{ 6 * 7 }}"]}, "007", "{% if 1 %}x{% endif %}", true]));
    assert_eq!(sandbox.run("ansible-inventory --graph").ok().words(), "@all: |--@ungrouped: |--@web: | |--a |--@idle:");
    sandbox.append("tfleet.toml", "[ansible]\ntemplates = true");
    assert_eq!(debug(), json!([1.5, {"list": [true, null, 42]}, "007", "x", true]));

    sandbox.run("TFLEET_BIN=absent ansible all --list-hosts").exits(1).says(&["tfleet is not installed"]);
    sandbox.write("fleet.json", "").run("ansible all --list-hosts").exits(1).says(&["is empty"]);
}

#[test]
fn a_link_named_terraform_py_is_nberings_script() {
    let sandbox = Sandbox::new();
    let host = |name: &str| {
        state(vec![resource("ansible_host.a", json!({"inventory_hostname": name, "vars": {"port": "80"}}))])
    };
    sandbox.install_ansible().link(Path::new(env!("CARGO_BIN_EXE_tfleet")), "terraform.py");
    sandbox
        .write("infra/terraform.tfstate", host("main"))
        .write("infra/terraform.tfstate.d/prod/terraform.tfstate", host("prod"));
    let listed = sandbox
        .run("ANSIBLE_TF_DIR=infra ANSIBLE_TF_WS_NAME=prod ansible-inventory -i ../bin/terraform.py --list")
        .ok()
        .json();
    assert_eq!(listed["_meta"]["hostvars"], json!({"prod": {"port": "80"}}));
    assert_eq!(sandbox.run("ANSIBLE_TF_DIR=infra terraform.py").ok().json()["all"]["hosts"], json!(["main"]));

    sandbox.write("infra/main.tf", "terraform {\n backend \"cos\" {}\n}").write("infra/pulled", host("pulled"));
    sandbox.script("../bin/own", "echo warning >&2; [ $1 = version ] && echo 'Terraform v1.5.7' || cat pulled");
    assert_eq!(
        sandbox.run("ANSIBLE_TF_BIN=own ANSIBLE_TF_DIR=infra terraform.py --list").ok().json()["all"]["hosts"],
        json!(["pulled"])
    );
}

#[test]
fn a_link_named_terraform_inventory_is_adammcks_tool() {
    let machine = |n: u8| json!({"index_key": n, "attributes": {"id": format!("i-{n}"), "public_ip": format!("203.0.113.{n}"), "private_ip": format!("10.0.0.{n}"), "user_data": "a secret", "tags": {"Role": "Web", "Name": format!("w{n}")}}});
    let web = json!({"module": "module.app", "mode": "managed", "type": "aws_instance", "name": "web", "instances": [machine(0), machine(1)]});
    let eip = resource("aws_eip.a", json!({"instance": "i-1", "public_ip": "198.51.100.7"}));
    let sandbox = Sandbox::new();
    sandbox.install_ansible().link(Path::new(env!("CARGO_BIN_EXE_tfleet")), "terraform-inventory");
    sandbox.write(
        "x.tfstate",
        state(vec![web, eip]).replace(r#""outputs":{}"#, r#""outputs":{"ports":{"value":[80,true]}}"#),
    );

    let list = sandbox.run("TF_STATE=x.tfstate terraform-inventory -list").ok().never_says("a secret").json();
    let both = json!(["203.0.113.0", "198.51.100.7"]);
    assert_eq!([&list["module_app_web"], &list["type_aws_instance"], &list["role_web"]], [&both; 3]);
    assert_eq!(
        (&list["module_app_web_1"], &list["all"]["vars"]),
        (&json!(["198.51.100.7"]), &json!({"ports": [80, true]}))
    );
    let keys = "TF_KEY_NAME=private_ip TF_HOSTNAME_KEY_NAME=tags.Name";
    let host = sandbox.run(&format!("{keys} terraform-inventory --host w1 x.tfstate")).ok().json();
    assert_eq!((&host["ansible_host"], &host["tags.Role"]), (&json!("10.0.0.1"), &json!("Web")));

    sandbox.write("static.ini", sandbox.run(&format!("{keys} terraform-inventory --inventory x.tfstate")).ok().out);
    for source in ["static.ini", "../bin/terraform-inventory"] {
        let vars =
            sandbox.run(&format!("TF_STATE=x.tfstate {keys} ansible-inventory -i {source} --host w0")).ok().json();
        assert_eq!((&vars["ansible_host"], &vars["ports"]), (&json!("10.0.0.0"), &json!([80, true])));
    }
}

#[test]
fn a_host_named_all_is_refused_by_name() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"all": {}, "web": {}}}));
    sandbox.run("tfleet inventory --list").refuses(&["fleet.json", "cannot have a host named `all`", "rename"]);
}

#[test]
fn ansible_gets_no_inventory_in_which_a_hosts_vars_would_land_on_a_group() {
    for hosts in [
        json!({"db": {"groups": ["db"]}, "replica": {"groups": ["db"]}}),
        json!({"db": {}, "replica": {"groups": ["db"]}}),
        json!({"ungrouped": {}}),
    ] {
        let sandbox = Sandbox::with_fleet(json!({"hosts": hosts}));
        sandbox.install_ansible().run("tfleet init --ansible --no-provider").ok();
        sandbox.run("ansible-inventory --list").exits(1).says(&["rename"]);
        sandbox.run("tfleet inventory --list").ok().says(&["warning: fleet.json", "rename"]);
    }
}

#[test]
fn a_host_may_have_the_name_of_a_group_that_holds_only_itself() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"db": {"groups": ["db"], "vars": {"role": "primary"}}}}));
    sandbox.install_ansible().run("tfleet init --ansible --no-provider").ok();
    assert_eq!(sandbox.run("ansible-inventory --host db").ok().json(), json!({"role": "primary"}));
}
