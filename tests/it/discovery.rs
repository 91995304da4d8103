//! Machines among cloud resources.

use serde_json::{Value, json};
use snapbox::str;
use tfleet_inventory::declare::cloud::MachineTypes;
use tfleet_inventory::declare::extract;
use tfleet_model::state::{Content, flat};

use crate::support::sshd::Machines;
use crate::support::{Sandbox, resource, state};

/// What the cached state would hold.
pub fn copy_of(state: &tfleet_model::state::State, table: &MachineTypes) -> String {
    serde_json::to_string(&extract::of(state, Some(table), &[], &Default::default()).unwrap()).unwrap()
}

#[test]
fn every_type_and_join_has_a_case_that_passes_in_every_form() {
    let cases: Vec<Value> = tfleet_base::yaml::parse(include_str!("../fixtures/machines.yaml")).unwrap();
    let table = MachineTypes::new(&serde_json::from_value(json!({"data_sources": true})).unwrap()).unwrap();
    for kind in table.types.keys() {
        assert!(cases.iter().any(|case| case["type"] == *kind), "{kind} has no case");
    }
    let sandbox = Sandbox::new();
    sandbox.write("tfleet.toml", "discovery.data_sources = true");
    for case in &cases {
        let own = (
            format!("{}.it", case["type"].as_str().unwrap()),
            case["attributes"].clone(),
        );
        let all: Vec<_> = case["with"]
            .as_object()
            .cloned()
            .into_iter()
            .flatten()
            .chain([own])
            .collect();
        let nested = state(
            all.iter()
                .map(|(address, attributes)| resource(address, attributes.clone()))
                .collect(),
        );
        let flat: Value = all
            .iter()
            .map(|(address, attributes)| {
                (
                    address,
                    json!({"primary": {"attributes": flat::flatten(attributes.as_object().unwrap())}}),
                )
            })
            .collect();
        let flat = json!({"version": 3, "modules": [{"path": ["root"], "resources": flat}]}).to_string();
        let Ok(Content::State(parsed)) = tfleet_model::state::read(&nested) else {
            panic!("{nested}")
        };
        let copy = copy_of(&parsed, &table);
        assert!(!copy.contains("SECRET") || case["type"] == "lxd_instance", "{copy}");

        for form in [&nested, &flat, &copy] {
            let hosts = sandbox
                .feed("tfleet hosts --format json --show-sensitive --from -", form)
                .ok()
                .never_says("SECRET")
                .json();
            let ([host], is) = (hosts.as_array().unwrap().as_slice(), &case["is"]) else {
                panic!("{hosts}")
            };
            let facts = &host["facts"];
            let found = json!([
                host["name"],
                host["address"],
                facts["zone"],
                facts["tags"],
                host["user"]
            ]);
            assert_eq!(
                found,
                json!([is[0], is[1], is[2], is.get(3).unwrap_or(&json!({})), case["user"]]),
                "{form}"
            );
            for (key, expected) in tfleet_base::json::members(&case["facts"]) {
                assert_eq!(facts[key], *expected, "{key} of {form}");
            }
            if let Some(expected) = case.get("every_address") {
                assert_eq!(
                    ["ipv4", "ipv6"]
                        .iter()
                        .flat_map(|family| facts[family].as_array().unwrap().clone())
                        .collect::<Value>(),
                    *expected
                );
            }
        }
    }
}

#[test]
fn a_secret_that_the_copy_leaves_out_masks_nothing_else() {
    let profile = json!([{"admin_username": "azure", "admin_password": "SECRET"}]);
    let tags = json!({"role": "web", "owner": "hidden"});
    let attributes = json!({"name": "vm", "custom_data": "SECRET", "os_profile": profile, "tags": tags});
    let mut machine = resource("azurerm_virtual_machine.a", attributes);
    let mark = |path: &[&str]| {
        path.iter()
            .map(|step| json!({"type": "get_attr", "value": step}))
            .collect::<Value>()
    };
    machine["instances"][0]["sensitive_attributes"] = json!([
        mark(&["custom_data"]),
        mark(&["os_profile", "0", "admin_password"]),
        mark(&["tags", "owner"])
    ]);
    let whole = state(vec![machine]);
    let Ok(Content::State(parsed)) = tfleet_model::state::read(&whole) else {
        panic!("{whole}")
    };
    let table = MachineTypes::new(&Default::default()).unwrap();
    let copy = copy_of(&parsed, &table);
    assert!(!copy.contains("SECRET"), "{copy}");
    for form in [&whole, &copy] {
        let host = Sandbox::new()
            .feed("tfleet hosts --format json --from -", form)
            .ok()
            .json()[0]
            .take();
        let found = json!([host["name"], host["user"], host["facts"]["tags"]]);
        assert_eq!(found, json!(["vm", "azure", {"role": "web", "owner": "(sensitive)"}]));
    }
}

fn cloud() -> Vec<Value> {
    let machine = |name: &str, n: u8| {
        json!({
            "public_ip": format!("203.0.113.{n}"),
            "private_ip": format!("10.0.0.{n}"),
            "tags": {"Name": name, "Host": format!("h{n}"), "cost-centre": "7 é"},
        })
    };
    let mut inner = resource("aws_instance.db-main", machine("db", 3));
    inner["module"] = r#"module.zone["eu"].module.data"#.into();
    vec![
        resource("aws_instance.a", machine("twin", 1)),
        resource("aws_instance.b", machine("twin", 2)),
        inner,
        resource(
            "aws_instance.stopped",
            json!({"public_ip": "", "tags": {"Name": "stopped"}}),
        ),
        resource("data.aws_instance.other", machine("data", 4)),
        resource("aws_lb.front", machine("balancer", 5)),
    ]
}

#[test]
fn names_groups_and_facts() {
    let sandbox = Sandbox::with_state(cloud());
    assert_eq!(
        sandbox
            .run("tfleet hosts")
            .shows(str![[r#"
exit 0
--- stdout
aws_instance.a
aws_instance.b
db
stopped
--- stderr
warning: stopped has no address, so it is left out of the roster and the inventory
"#]])
            .words(),
        "aws_instance.a aws_instance.b db stopped"
    );
    let db = sandbox.run("tfleet hosts db --format json").ok().json()[0].take();
    assert_eq!(
        db["groups"],
        json!([
            "db_main",
            "module_zone",
            "module_zone_data",
            "tag_Host_h3",
            "tag_Name_db",
            "tag_cost_centre_7__",
            "type_aws_instance"
        ])
    );
    assert_eq!(
        [&db["facts"]["type"], &db["facts"]["resource"]],
        ["aws_instance", r#"module.zone["eu"].module.data.aws_instance.db-main"#]
    );
    assert!(!sandbox.run("tfleet roster").ok().out.contains("stopped:"));
    assert_eq!(
        sandbox.run("tfleet --list").ok().json()["all"]["hosts"],
        json!(["aws_instance.a", "aws_instance.b", "db"])
    );

    let sandbox = Sandbox::with_state(
        [
            cloud(),
            vec![resource("salt_host.db", json!({"salt_id": "db", "host": "db.example"}))],
        ]
        .concat(),
    );
    assert_eq!(sandbox.hosts(""), "db");
    let db = sandbox.run("tfleet hosts db --discover --format json").ok().json()[0].take();
    assert_eq!([&db["address"], &db["facts"]["type"]], ["db.example", "aws_instance"]);
}

#[test]
fn settings_name_hosts_and_add_types_groups_and_defaults() {
    let sandbox = Sandbox::with_state(
        [
            cloud(),
            vec![resource(
                "own_vm.x",
                json!({"label": "own", "nics": [{"ip": "10.1.1.1"}]}),
            )],
        ]
        .concat(),
    );
    let settings = r#"
        groups = { data = "G@module:*data", rest = "not N@data" }
        [discovery]
        name = "tags.Host"
        address = ["private"]
        types.own_vm = { name = "label", private = ["nics.*.ip"] }
        types.aws_instance = { zone = "tags.Name" }
        [[defaults]]
        user = "admin"
        jump = "h1"
        [[defaults]]
        target = "N@data"
        user = "postgres"
        vars = { backups = true }"#;
    assert_eq!(
        sandbox.write("tfleet.toml", settings).hosts("-N rest"),
        "h1 h2 own stopped"
    );
    let hosts = sandbox.run("tfleet hosts -L h1,h3 --format json").ok().json();
    let summary = |host: &Value| {
        json!([
            host["address"],
            host["user"],
            host["jump"],
            host["vars"],
            host["facts"]["zone"]
        ])
    };
    assert_eq!(summary(&hosts[0]), json!(["10.0.0.1", "admin", null, {}, "twin"]));
    assert_eq!(
        summary(&hosts[1]),
        json!(["10.0.0.3", "postgres", "h1", {"backups": true}, "db"])
    );
}

#[test]
fn real_ansible_and_salt_reach_a_discovered_host() {
    let sandbox = Sandbox::with_state(vec![resource(
        "aws_instance.web",
        json!({"id": "i-1", "public_ip": "127.0.0.2", "tags": {"Role": "front"}}),
    )]);
    let machines = Machines::new(&sandbox);
    let _running = machines.start(2);
    let Machines { port, user, key, .. } = &machines;
    sandbox.write(
        "tfleet.toml",
        format!("[[defaults]]\nport = {port}\nuser = '{user}'\nidentity_file = {key:?}"),
    );
    sandbox
        .install("salt/bin/salt-ssh")
        .install_ansible()
        .run("tfleet init --salt --ansible --no-provider")
        .ok();
    sandbox
        .run("ANSIBLE_SSH_ARGS=-C ansible tag_Role_front -m raw -a 'echo $HOME'")
        .shows(str![[r#"
exit 0
--- stdout
...
[SANDBOX]/machine2
...
"#]])
        .never_says("WARNING");
    sandbox
        .run("salt-ssh -G tags:Role:front -r 'echo $HOME'")
        .shows(str![[r#"
exit 0
--- stdout
...
        [SANDBOX]/machine2
"#]]);
}
