//! What a project can ask of discovery: facts, vars, groups, names, data sources and outputs.

use serde_json::{Value, json};
use snapbox::str;

use crate::backends::TOKEN;
use crate::support::servers::{Server, free_port};
use crate::support::{Cases, Sandbox, TERRAFORM, resource, state};

fn instance(address: &str, number: u8, more: Value) -> Value {
    let mut attributes = json!({"id": format!("i-{number}"), "private_ip": format!("10.0.0.{number}")});
    tfleet_base::json::merge(&mut attributes, more);
    resource(address, attributes)
}

fn with(mut resource: Value, pointer: &str, value: Value) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    resource.pointer_mut(parent).unwrap()[key] = value;
    resource
}

fn marked(resource: Value, paths: &[&[&str]]) -> Value {
    let steps = |path: &&[&str]| {
        path.iter()
            .map(|it| json!({"type": "get_attr", "value": it}))
            .collect::<Value>()
    };
    with(
        resource,
        "/instances/0/sensitive_attributes",
        paths.iter().map(steps).collect(),
    )
}

fn project(settings: &str, resources: Vec<Value>) -> Sandbox {
    let sandbox = Sandbox::with_state(resources);
    sandbox.write("tfleet.toml", settings);
    sandbox
}

fn host(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox
        .run(&format!("tfleet hosts --format json {arguments}"))
        .ok()
        .json()[0]
        .take()
}

/// Two machines named `worker` in instances of one module, and one with a space in its name.
fn awkward_names() -> Vec<Value> {
    let worker = |key: &str, number| {
        let machine = instance("aws_instance.this", number, json!({"tags": {"Name": "worker"}}));
        with(machine, "/module", format!("module.worker[\"{key}\"]").into())
    };
    let bastion = instance("aws_instance.gate", 3, json!({"tags": {"Name": "Prod Bastion"}}));
    vec![worker("a", 1), worker("b", 2), bastion]
}

#[test]
fn copied_attributes_keep_their_types_and_their_sensitivity_in_the_state_and_in_its_copy() {
    let settings = r#"
        [discovery]
        user = "tags.User"
        facts = { vpc = "subnet_id -> aws_subnet.id: vpc_id", owner = "subnet_id -> aws_subnet.id: owner_id" }
        vars = { disks = "disk.*.size", first = "disk.0", boot = "user_data", note = "note", none = "absent" }
        types.aws_instance.facts = { zone = "placement" }
        [[defaults]]
        user = "ubuntu"
        [[keyed_groups]]
        fact = "owner""#;
    let attributes = json!({
        "subnet_id": "s-1", "disk": [{"size": 8}], "user_data": "hidden-1", "note": "hidden-2", "placement": "here",
        "availability_zone": "there", "tags": {"User": "ops"},
    });
    let subnet = resource(
        "aws_subnet.a",
        json!({"id": "s-1", "vpc_id": "vpc-1", "owner_id": "hidden-3"}),
    );
    let mut sandbox = project(
        settings,
        vec![
            marked(instance("aws_instance.a", 1, attributes), &[&["note"]]),
            marked(subnet, &[&["owner_id"]]),
        ],
    );
    let server = Server::emulator(&mut sandbox);
    let url = format!("http://tester:{TOKEN}@127.0.0.1:{}/state", server.port);
    sandbox
        .run(&format!("curl -sf --data-binary @terraform.tfstate {url}"))
        .ok();

    for source in [
        String::new(),
        format!("--from {url}"),
        format!("--from {url} --offline"),
    ] {
        let found = host(&sandbox, &source);
        assert!(!found.to_string().contains("hidden"), "{found}");
        assert_eq!(
            json!([
                found["user"],
                found["facts"]["vpc"],
                found["facts"]["zone"],
                found["vars"]
            ]),
            json!(["ops", "vpc-1", "here", {"boot": "(sensitive)", "disks": [8], "first": {"size": 8}, "note": "(sensitive)"}])
        );
        assert_eq!(
            host(&sandbox, &format!("{source} --show-sensitive"))["facts"]["owner"],
            "hidden-3"
        );
    }
    sandbox.write("tfleet.toml", "discovery.facts.new = 'arn'");
    sandbox
        .run(&format!("tfleet hosts --from {url} --offline"))
        .shows(str![[r#"
exit 2
--- stderr
...
error: http://127.0.0.1:[PORT]/state: the cached state is from before tfleet.toml had the path `arn`
 hint: take that setting out until the backend can be read
"#]]);
    sandbox.write(
        "tfleet.toml",
        "discovery.facts.renamed = 'note'\nkeyed_groups = [{ fact = 'zone' }]",
    );
    assert_eq!(
        sandbox.hosts(&format!("--from {url} --offline -N there")),
        "aws_instance.a"
    );
}

#[test]
fn a_sensitive_tag_stays_so_in_the_map_that_the_provider_merges_it_into() {
    let tags = json!({"Name": "web", "Token": "hidden"});
    let machine = instance(
        "aws_instance.a",
        1,
        json!({"tags": tags, "tags_all": with(tags.clone(), "/Team", "a".into())}),
    );
    for mark in [&["tags", "Token"][..], &["tags"]] {
        let sandbox = project(
            "discovery.vars.copy = 'tags_all.Token'",
            vec![marked(machine.clone(), &[mark])],
        );
        let found = host(&sandbox, "web");
        assert_eq!(
            found["facts"]["tags"],
            json!({"Name": "web", "Token": "(sensitive)", "Team": "a"})
        );
        assert!(!found.to_string().contains("hidden"), "{found}");
    }
}

#[test]
fn a_tag_that_is_no_login_costs_its_machine_the_address() {
    let machine = instance("aws_instance.a", 1, json!({"tags": {"Port": "ssh"}}));
    project("discovery.port = 'tags.Port'", vec![machine])
        .run("tfleet hosts")
        .shows(str![[r#"
exit 0
--- stdout
aws_instance.a
--- stderr
note: aws_instance.a is left without an address: `tags.Port`, which is discovery.port in tfleet.toml: the port is not a number; use a whole number from 1 to 65535
warning: aws_instance.a has no address, so it is left out of the roster and the inventory
"#]]);
}

#[test]
fn salt_keeps_its_own_id_grain() {
    let sandbox = project("", vec![instance("aws_instance.a", 1, json!({}))]);
    let grains = &sandbox.run("tfleet roster --format json -G id:i-1").ok().json()["aws_instance.a"]["grains"];
    assert_eq!(json!([grains["id"], grains["instance_id"]]), json!([null, "i-1"]));
}

#[test]
fn keyed_groups_serve_declared_hosts_and_exclude_leaves_no_trace() {
    let settings = r#"
        keyed_groups = [{ fact = "tags:Role", prefix = "role", split = "," }, { fact = "rack" }]
        groups = { old = "N@role_old", nodes = "N@role_kube_node" }
        discovery = { always = true, exclude = "G@state:stopped or N@old or G@rack:r1" }"#;
    let tagged = |name: &str, number, role: &str, state: &str| {
        let attributes = json!({"tags": {"Name": name, "Role": role}, "instance_state": state});
        instance(&format!("aws_instance.{name}"), number, attributes)
    };
    let sandbox = project(
        settings,
        vec![
            tagged("one", 1, "etcd, ,kube_node,", "running"),
            tagged("off", 2, "lonely", "stopped"),
            tagged("past", 3, "old", "running"),
            resource(
                "tfleet_host.a",
                json!({"name": "declared", "facts": {"rack": ["r1", "r2"]}}),
            ),
        ],
    );
    assert_eq!(
        [sandbox.hosts(""), sandbox.hosts("N@nodes"), sandbox.hosts("N@r2")],
        ["declared one", "one", "declared"]
    );
    let inventory = sandbox.run("tfleet --list").ok().json();
    let roles = inventory
        .as_object()
        .unwrap()
        .keys()
        .filter(|name| name.starts_with("role"));
    assert_eq!(Vec::from_iter(roles), ["role_etcd", "role_kube_node"]);
}

#[test]
fn a_path_into_a_dynamic_attribute_gives_its_value_in_a_state() {
    let code = r#"resource "terraform_data" "vm" { input = { ip = "192.0.2.1", role = "web" } }"#;
    let sandbox = Sandbox::applied(TERRAFORM, code, "");
    for (address, state) in [
        ("input.ip", "input.role"),
        ("input.value.ip", "input.value.role"),
        ("input.ip", "input.value.role"),
    ] {
        sandbox.write(
            "tfleet.toml",
            format!("discovery.types.terraform_data = {{ private = ['{address}'], state = '{state}' }}"),
        );
        let hosts = sandbox.run("tfleet hosts G@state:web --format json").ok().json();
        assert_eq!(hosts[0]["address"], "192.0.2.1", "{address} and {state}");
    }
}

#[test]
fn a_secret_in_a_dynamic_attribute_is_masked_by_whichever_path() {
    let code = r#"resource "terraform_data" "vm" { input = { ip = "192.0.2.1", word = sensitive("hunter22") } }"#;
    let sandbox = Sandbox::applied(TERRAFORM, code, "");
    for path in ["input.word", "input.value.word", "input.value"] {
        sandbox.write(
            "tfleet.toml",
            format!("discovery.types.terraform_data = {{ private = ['input.ip'], facts.copy = '{path}' }}"),
        );
        let hosts = sandbox.run("tfleet hosts --format json").ok().never_says("hunter22");
        assert_eq!(hosts.json()[0]["address"], "192.0.2.1", "{path}");
        assert!(hosts.out.contains("(sensitive)"), "{hosts}");
    }
}

#[test]
fn a_plan_neither_excludes_by_what_it_does_not_know_nor_drains_what_merely_leaves() {
    let code = r#"
        variable "role" { default = "web" }
        variable "image" { default = 1 }
        resource "terraform_data" "vm" {
          input            = { ip = "192.0.2.1", role = var.role }
          triggers_replace = var.image
        }"#;
    let settings = r#"
        discovery.exclude = "not G@state:web"
        discovery.types.terraform_data = { private = ["input.ip"], state = "output.role" }
        [[steps]]
        when = "before-destroy"
        command = ["touch", "drained"]"#;
    let sandbox = Sandbox::applied(TERRAFORM, code, settings);
    let action = |arguments: &str| {
        let forecast = sandbox
            .run(&format!("tfleet plan --format json -- {arguments}"))
            .ok()
            .json();
        forecast["hosts"]["terraform_data.vm"]["action"].clone()
    };
    assert_eq!(action("-var image=2"), "replace");
    sandbox.write("tfleet.toml", settings.replace("output.", "input."));
    assert_eq!(action("-var role=spare"), "destroy");
    sandbox.write(
        "tfleet.toml",
        settings.replace("exclude = \"not G@state:web", "name = \"input.role"),
    );
    let renaming = sandbox.plan("-- -var role=spare");
    assert!(
        renaming.contains("is renamed, and stays in the fleet as spare"),
        "{renaming}"
    );
    sandbox.write("tfleet.toml", settings.replace("output.", "input."));
    let applied = sandbox.run("tfleet up --yes -- -var role=spare").ok();
    assert!(applied.err.contains("Terraform does not destroy it"), "{applied}");
    assert!(!sandbox.exists("drained"));
}

#[test]
fn templates_name_machines_and_init_gives_a_new_project_one() {
    let mut machines = awkward_names();
    machines.push(with(
        instance("aws_instance.bare", 4, json!({})),
        "/instances/0/index_key",
        0.into(),
    ));
    let sandbox = project("discovery.name = '{tags.Name}-{key}'", machines);
    assert_eq!(sandbox.hosts(""), "Prod-Bastion aws_instance.bare[0] worker-a worker-b");
    sandbox.write("tfleet.toml", "discovery.name = '{tags.Host | id}.{resource_name}'");
    assert_eq!(sandbox.hosts(""), "i-1.this i-2.this i-3.gate i-4.bare");

    sandbox.write("tfleet.toml", "").run("tfleet init --no-provider").ok();
    assert!(
        sandbox
            .hosts("")
            .starts_with("Prod Bastion aws_instance.bare[0] module")
    );
    sandbox.remove("tfleet.toml");
    sandbox.run("tfleet init --no-provider").ok();
    assert_eq!(sandbox.hosts(""), "Prod-Bastion aws_instance.bare-0 worker-a worker-b");
}

#[test]
fn a_template_gives_no_name_that_ansible_takes_for_another_thing_and_no_secret() {
    let tagged = |resource: &str, number, name: &str| {
        let attributes = json!({"tags": {"Name": name}, "user_data": "hidden"});
        instance(&format!("aws_instance.{resource}"), number, attributes)
    };
    let sandbox = project(
        "discovery.name = '{user_data} | {name} | {id}'",
        vec![
            tagged("a", 1, "localhost"),
            tagged("b", 2, "all"),
            tagged("c", 3, "a"),
            tagged("gate", 4, "gate"),
        ],
    );
    assert_eq!(sandbox.hosts(""), "gate i-1 i-2 i-3");
}

#[test]
fn an_excluded_machine_is_not_called_unknown() {
    let machine = instance("aws_instance.a", 1, json!({"tags": {"Name": "old"}}));
    let other = instance("aws_instance.b", 2, json!({}));
    let sandbox = project("discovery.exclude = 'old'", vec![machine, other]);
    for command in ["explain", "pillar", "hosts"] {
        let run = sandbox.run(&format!("tfleet {command} old")).exits(1);
        assert!(
            run.err.contains("`exclude` under [discovery] leaves that machine out"),
            "{run}"
        );
    }
}

#[test]
fn a_hosts_exact_name_selects_it_alone_but_cannot_capture_a_wildcard() {
    let names = [
        "web[1]",
        "web1",
        "Prod and Test",
        "a,b",
        "*",
        r#"module.w["a"].vm.this"#,
    ];
    let hosts: Value = names
        .iter()
        .map(|name| (*name, json!({"address": "192.0.2.1"})))
        .collect();
    let sandbox = Sandbox::with_fleet(json!({"hosts": hosts}));
    for name in names.iter().filter(|name| **name != "*") {
        for flag in ["", "-L", "-C"] {
            assert_eq!(sandbox.hosts(&format!("{flag} '{name}'")), *name);
        }
    }
    assert_eq!(sandbox.hosts("'*'"), sandbox.hosts(""));
}

#[test]
fn a_format_gets_a_stable_stand_in_for_a_discovered_name_that_it_cannot_hold() {
    let sandbox = project("[[defaults]]\njump = 'Prod Bastion'", awkward_names());
    let mut cases = Cases::default();
    for format in [
        "hosts",
        "ssh-config | grep ^Host",
        "ini | cut -c-70 | head -7",
        "bolt | grep name:",
    ] {
        cases.add(format, sandbox.run(&format!("sh -c 'tfleet render {format}'")).ok());
    }
    cases.show("render/stand-ins");
    let alone = sandbox.run("tfleet render hosts 'Prod Bastion'").ok().out;
    assert!(sandbox.run("tfleet render hosts").out.contains(&alone));

    sandbox.install_ansible();
    for format in ["ini", "yaml"] {
        sandbox.run(&format!("tfleet render {format} -o hosts.{format}")).ok();
        let read = sandbox
            .run(&format!("ansible-inventory -i hosts.{format} --list"))
            .ok()
            .json();
        let first = read["this"]["hosts"][0].as_str().unwrap();
        assert_eq!(read["_meta"]["hostvars"][first]["ansible_host"], "10.0.0.1");
    }
}

#[test]
fn a_machine_that_data_sources_list_is_one_host_with_its_own_address() {
    let listing = json!({
        "ids": ["i-1", "i-2", "i-3"], "private_ips": ["10.0.0.1", "10.0.0.2", "10.0.0.3"], "public_ips": ["203.0.113.3"],
    });
    let described = |name: &str, number| {
        let attributes = json!({"tags": {"Name": "asg"}, "instance_type": "t3.micro"});
        instance(&format!("data.aws_instance.{name}"), number, attributes)
    };
    let sandbox = project(
        "discovery.data_sources = true",
        vec![
            resource("data.aws_instances.pool", listing),
            described("second", 2),
            described("fourth", 4),
            instance("aws_instance.own", 1, json!({})),
        ],
    );
    sandbox.run("tfleet hosts --format table").shows(str![[r#"
exit 0
--- stdout
NAME              ADDRESS   GROUPS
aws_instance.own  10.0.0.1  own, pool, type_aws_instance
i-2               10.0.0.2  pool, second, tag_Name_asg, type_aws_instance
i-3               10.0.0.3  pool, type_aws_instances
i-4               10.0.0.4  fourth, tag_Name_asg, type_aws_instance
"#]]);
    sandbox.remove("tfleet.toml");
    sandbox.run("tfleet init --no-provider").ok();
    sandbox.append("tfleet.toml", "data_sources = true");
    assert!(sandbox.hosts("").ends_with(" i-3"));
    sandbox.write("tfleet.toml", "discovery.data_sources = true");
    sandbox.write(
        "other.tfstate",
        state(vec![instance("aws_instance.third", 3, json!({}))]),
    );
    assert_eq!(
        sandbox.hosts("--from . --from other.tfstate"),
        "aws_instance.own aws_instance.third i-2 i-4"
    );
}

#[test]
fn a_join_that_several_machines_match_goes_to_the_nearest_or_to_none() {
    let domain = |name: &str| resource(&format!("libvirt_domain.{name}"), json!({"name": name, "id": 1}));
    let lookup = |name: &str, ip: &str| {
        let attributes = json!({"domain": "1", "interfaces": [{"addrs": [{"addr": ip}]}]});
        resource(&format!("data.libvirt_domain_interface_addresses.{name}"), attributes)
    };
    let on = |key: &str, value: &str, resource: Value| with(resource, key, value.into());
    let addresses = |resources| {
        let hosts = project("", resources).run("tfleet hosts --format json").ok().json();
        Value::from_iter(hosts.as_array().unwrap().iter().map(|host| host["address"].clone()))
    };
    for (key, one, two) in [("/provider", "p.one", "p.two"), ("/module", "module.one", "module.two")] {
        let found = addresses(vec![
            on(key, one, domain("a")),
            on(key, two, domain("b")),
            on(key, two, lookup("x", "10.0.0.2")),
            on(key, one, lookup("y", "10.0.0.1")),
        ]);
        assert_eq!(found, json!(["10.0.0.1", "10.0.0.2"]));
    }
    assert_eq!(
        addresses(vec![domain("a"), domain("b"), lookup("b", "10.0.0.2")]),
        json!([null, "10.0.0.2"])
    );
    assert_eq!(
        addresses(vec![domain("a"), domain("b"), lookup("x", "10.0.0.2")]),
        json!([null, null])
    );
    assert_eq!(
        addresses(vec![domain("a"), lookup("x", "10.0.0.1"), lookup("y", "10.0.0.2")]),
        json!([null])
    );
}

fn ansible_inventory(hosts: &[&str]) -> Value {
    let host = |name: &&str| {
        json!({"name": name, "ansible_host": "192.0.2.1", "ansible_port": 2222, "ansible_password": "hidden-1",
            "ansible_user": null, "ansible_become": false})
    };
    let paris = json!({"name": "paris", "host": Value::from_iter(hosts.iter().map(host)), "vars": null});
    let europe = json!({"name": "europe", "host": [], "group": [paris], "vars": {"key": "hidden-2", "lang": "fr"}});
    json!({"group": [{"name": "web", "group": [europe], "host": [], "vars": {"lang": "en"}}], "json": "hidden"})
}

#[test]
fn the_ansible_inventory_data_source_declares_hosts_and_a_plan_compares_it_with_the_state() {
    let inventory = resource("data.ansible_inventory.main", ansible_inventory(&["a", "b"]));
    let key = ["group", "0", "group", "0", "vars", "key"];
    let sandbox = project("", vec![marked(inventory, &[&["json"], &key])]);
    let found = host(&sandbox, "a");
    assert_eq!(
        json!([
            found["address"],
            found["port"],
            found["groups"],
            found["vars"]["lang"],
            found["vars"]["ansible_become"]
        ]),
        json!(["192.0.2.1", 2222, ["europe", "paris", "web"], "fr", null])
    );
    assert!(!found.to_string().contains("hidden"), "{found}");

    // Terraform reads a data source while it plans, so the plan's own prior state already lacks the host.
    let read = json!({"address": "data.ansible_inventory.main", "mode": "data", "type": "ansible_inventory",
        "name": "main", "values": ansible_inventory(&["a"]), "sensitive_values": {}});
    let plan = json!({"format_version": "1.2", "planned_values": {},
        "prior_state": {"values": {"root_module": {"resources": [read]}}}});
    let forecast = sandbox
        .write("plan.json", plan.to_string())
        .run("tfleet plan --plan plan.json --format json");
    assert_eq!(forecast.ok().json()["hosts"]["b"]["action"], "destroy");
}

#[test]
fn a_sources_outputs_are_vars_of_its_hosts_alone_and_a_plan_follows_them() {
    let code = r#"
        variable "db" { default = "one" }
        output "db_host" { value = var.db }
        output "db_key" {
          value     = "hidden-1"
          sensitive = true
        }
        output "huge" { value = 123456789012345678901234567890 }
        output "unasked" { value = 1 }
        output "tfleet" { value = { hosts = { a = {}, b = { vars = { db_host = "own" } } } } }"#;
    let sandbox = Sandbox::with(TERRAFORM);
    let settings = "sources = [{ from = '.', outputs = ['db_*', 'huge', 'tf*'] }, 'other.yaml']";
    sandbox
        .write("main.tf", code)
        .write("tfleet.toml", settings)
        .write("other.yaml", "hosts: {c: {}}");
    sandbox.run("terraform apply -auto-approve").ok();
    let listed = sandbox.run("tfleet hosts --format json").ok();
    assert_eq!(
        listed.err,
        "warning: an integer past 64 bits is kept as text, so that it loses no digit\n"
    );
    let vars = [0, 1, 2].map(|index| listed.json()[index]["vars"].take());
    assert_eq!(
        vars[0],
        json!({"db_host": "one", "db_key": "(sensitive)", "huge": "123456789012345678901234567890"})
    );
    assert_eq!(json!([vars[1]["db_host"], vars[2]]), json!(["own", {}]));

    let forecast = sandbox.run("tfleet plan --format json -- -var db=two").ok().json();
    assert_eq!(Vec::from_iter(forecast["hosts"].as_object().unwrap().keys()), ["a"]);
}

#[test]
fn an_empty_fleet_names_what_looks_like_machines_from_the_state_and_from_its_copy() {
    let mut sandbox = project(
        "",
        vec![
            resource(
                "acme_box.a",
                json!({"gateway": "10.0.0.254", "nics": [{"ip": "10.0.0.1"}]}),
            ),
            resource("other_server_v2.a", json!({})),
            resource("acme_dns_record.a", json!({"value": "10.0.0.1"})),
            resource("aws_db_instance.a", json!({"address": "10.0.0.2"})),
            resource("aws_s3_bucket.a", json!({})),
            resource("azurerm_linux_virtual_machine_scale_set.pool", json!({})),
        ],
    );
    let server = Server::emulator(&mut sandbox);
    let url = format!("http://tester:{TOKEN}@127.0.0.1:{}/state", server.port);
    sandbox
        .run(&format!("curl -sf --data-binary @terraform.tfstate {url}"))
        .ok();
    for _ in ["fetched", "unchanged"] {
        sandbox.run(&format!("tfleet hosts --from {url}")).shows(str![[r#"
exit 0
--- stderr
note: the fleet is empty: no source declares a host or holds a machine that tfleet knows
note: `acme_box` looks like a machine; to make hosts of it, add [discovery.types.acme_box] with `addresses = ["nics.*.ip"]` to tfleet.toml
note: `other_server_v2` looks like a machine; to make hosts of it, add [discovery.types.other_server_v2] with `addresses = ["PATH_OF_ITS_ADDRESS"]` to tfleet.toml
note: the members of azurerm_linux_virtual_machine_scale_set.pool are not hosts; list them with a `data "azurerm_virtual_machine_scale_set"` block, and set `data_sources = true` under [discovery] in tfleet.toml
"#]]);
    }
    sandbox.write(
        "tfleet.toml",
        "[discovery]\ndata_sources = false\ntypes.acme_box.addresses = ['nics.*.ip']",
    );
    sandbox.run("tfleet hosts").shows(str![[r#"
exit 0
--- stdout
acme_box.a
"#]]);
}

#[test]
fn doctor_reports_what_matches_nothing_and_the_machines_that_declarations_hide() {
    let settings = r#"
        sources = [{ from = ".", outputs = ["db_endpont"] }]
        keyed_groups = [{ fact = "tags.Role" }]
        groups = { none = "G@role:x" }
        [discovery]
        name = "{tags.Hostnme}-{key}"
        exclude = "G@stat:stopped"
        facts = { right = "tags.Hostname" }
        types.aws_instanse = { name = "id" }
        types.aws_instance = { zone = "place" }"#;
    // Its connection is not SSH, so that nothing is connected to.
    let declared = json!({"name": "a", "address": "10.0.0.1", "vars": {"ansible_connection": "winrm"}});
    let sandbox = project(
        settings,
        vec![
            instance("aws_instance.behind", 1, json!({"tags": {"Hostname": "h"}})),
            instance("aws_instance.forgotten", 2, json!({})),
            resource("tfleet_host.a", declared),
            resource("acme_server.a", json!({"ip": "10.0.0.3"})),
        ],
    );
    let mut cases = Cases::default();
    cases.add("slips", sandbox.run("tfleet doctor").exits(1));
    let for_several = format!("default_environment = 'a'\nenvironments.a = {{}}\n{settings}");
    sandbox
        .write("tfleet.toml", for_several)
        .run("tfleet doctor")
        .ok()
        .never_says("ERROR");
    cases.add("none", sandbox.write("tfleet.toml", "").run("tfleet doctor").ok());
    for (case, target) in [
        ("idle", "G@tags:Hostnme:h"),
        ("at work", "G@id:i-2 or G@only_on_the_excluded:x"),
    ] {
        let settings = format!(
            "discovery = {{ always = true, exclude = '{target}' }}\n\
            defaults = [{{ vars.ansible_connection = 'winrm' }}]"
        );
        cases.add(case, sandbox.write("tfleet.toml", settings).run("tfleet doctor").ok());
    }
    let settings = "discovery = { always = true, exclude = 'state:stopped', name = 'tag:Name', user = 'ubuntu' }\n\
        defaults = [{ vars.ansible_connection = 'winrm' }]";
    cases.add(
        "habits from aws_ec2",
        sandbox.write("tfleet.toml", settings).run("tfleet doctor").exits(1),
    );
    cases.show("discovery/doctor");
}

#[test]
fn doctor_can_leave_the_logins_out() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"down": {"address": "127.0.0.1", "port": free_port()}}}));
    sandbox.run("tfleet doctor").exits(1);
    sandbox.run("tfleet doctor --no-logins").ok().never_says("down");
}
