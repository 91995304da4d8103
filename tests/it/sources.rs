//! Reading states and fleet documents, merging them, and refusing what is broken.

use std::collections::BTreeSet;

use serde_json::json;
use snapbox::str;

use crate::support::{Cases, Sandbox, TERRAFORM, TERRAFORM_0_12, TOFU, resource, state, tool};

#[test]
fn state_list_is_what_each_real_program_prints() {
    let mut listed_by_0_12 = String::new();
    for program in [TERRAFORM, TOFU, TERRAFORM_0_12, "terraform-0.11/bin/terraform"] {
        let (sandbox, path, is_old) = (Sandbox::new(), tool(program), program.contains("-0."));
        let kind = if is_old { "null_resource" } else { "terraform_data" };
        let keyed =
            r#"resource "terraform_data" "b" { for_each = toset(["10", "9", "é \"q\"", "$${x}", "a\nb", "\u00a0"]) }"#;
        let calls = if is_old {
            "module \"m\" { source = \"./m\" }"
        } else {
            "module \"m\" {\n source = \"./m\"\n count = 11\n}"
        };
        sandbox.write(
            "main.tf",
            format!(
                "resource \"{kind}\" \"a\" {{ count = 11 }}\n{}\n{calls}\n",
                if is_old { "" } else { keyed }
            ),
        );
        sandbox.append(
            "main.tf",
            r#"output "tfleet" { value = "{\"hosts\": {\"web\": {\"port\": 2200}}}" }"#,
        );
        sandbox.write("m/main.tf", format!("resource \"{kind}\" \"inner\" {{}}"));
        let plugins = if is_old {
            format!("-plugin-dir={}", tool("terraform-0.12/bin").display())
        } else {
            String::new()
        };
        let real = |arguments: &str| sandbox.run(&format!("{} {arguments}", path.display())).ok().out;
        real(&format!("init {plugins}"));
        real("apply -auto-approve");
        let (ours, theirs) = (sandbox.run("tfleet state list").ok().out, real("state list"));
        // 0.11 sorts its lines as text. We list its state as every later release does.
        if program.contains("0.11") {
            assert_eq!(ours, listed_by_0_12);
            assert_eq!(BTreeSet::from_iter(ours.lines()), BTreeSet::from_iter(theirs.lines()));
        } else {
            assert_eq!(ours, theirs);
            listed_by_0_12 = theirs;
        }
        assert_eq!(sandbox.hosts(""), "web");
        if !program.contains("0.11") {
            assert_eq!(
                sandbox.feed("tfleet --from - state list", real("show -json")).ok().out,
                real("state list")
            );
            real("plan -out=plan");
            sandbox.run("tfleet hosts --from plan").shows(str![[r#"
exit 2
--- stderr
error: plan: this is a plan file, not a state
 hint: apply it, then read the state
"#]]);
            sandbox
                .feed("tfleet hosts --from -", real("show -json plan"))
                .shows(str![[r#"
exit 2
--- stderr
error: standard input: this is a plan, not a state
 hint: apply it, then read the state
"#]]);
        }
    }
}

#[test]
fn only_current_managed_instances_are_hosts() {
    let instance = |name: &str, more| {
        crate::support::sshd::with(json!({"attributes": {"salt_id": name, "host": "192.0.2.1"}}), more)
    };
    let flat = json!({
        "index_key": 2,
        "attributes_flat": {
            "salt_id": "flat",
            "host": "192.0.2.2",
            "sudo": "false",
            "port": "2200",
            "minion_opts.%": "1",
            "minion_opts.a.b": "c",
        },
    });
    let instances = [
        instance("tainted", json!({"index_key": 0, "status": "tainted"})),
        instance("deposed", json!({"index_key": 0, "deposed": "00ff"})),
        flat,
    ];
    let sandbox = Sandbox::with_state(vec![
        json!({"mode": "managed", "type": "salt_host", "name": "a", "instances": instances}),
        resource("data.salt_host.b", json!({"salt_id": "data", "host": "192.0.2.3"})),
    ]);
    let flat = json!({"host": "192.0.2.2", "port": 2200, "minion_opts": {"a.b": "c"}, "sudo": false});
    assert_eq!(
        sandbox.run("tfleet roster --format json").ok().json(),
        json!({"flat": flat, "tainted": {"host": "192.0.2.1"}})
    );
    assert_eq!(
        sandbox.run("tfleet state list").ok().words(),
        "data.salt_host.b salt_host.a[0] salt_host.a[2]"
    );
}

#[test]
fn formats_1_and_2_are_read() {
    let host = json!({
        "type": "ansible_host",
        "primary": {
            "id": "a",
            "attributes": {
                "inventory_hostname": "old",
                "vars.#": "1",
                "vars.a.b": "c",
                "groups.#": "1",
                "groups.2914": "web",
            },
        },
    });
    // Format 2 gave each output a type.
    for (version, output) in [
        (1, json!("y")),
        (2, json!({"type": "string", "value": "y", "sensitive": false})),
    ] {
        let root = json!({"path": ["root"], "outputs": {"x": output}, "resources": {"ansible_host.a": host}});
        let sandbox = Sandbox::new();
        sandbox.write(
            "terraform.tfstate",
            json!({"version": version, "modules": [root]}).to_string(),
        );
        assert_eq!(
            sandbox.run("tfleet hosts --format json").ok().json(),
            json!([{"name": "old", "groups": ["web"], "facts": {}, "vars": {"a.b": "c"}}])
        );
    }
}

#[test]
fn declarations_merge_by_priority_and_serve_every_tool() {
    let sandbox = Sandbox::with_state(vec![
        resource(
            "ansible_host_var.a",
            json!({"inventory_hostname": "web", "key": "ansible_host", "value": "192.0.2.9"}),
        ),
        resource(
            "ansible_host_var.b",
            json!({"inventory_hostname": "web", "key": "tier", "value": "low", "variable_priority": 10}),
        ),
        resource(
            "ansible_host.a",
            json!({"name": "web", "groups": ["front"], "variables": {"ansible_host": "192.0.2.1", "tier": "own"}}),
        ),
        resource(
            "ansible_group.a",
            json!({"name": "front", "variables": {"ansible_user": "deploy", "tier": "group", "tls": "on"}}),
        ),
    ]);
    sandbox.write("more.yaml", "hosts:\n  web: {port: 2200, facts: {os: Debian}}\n  db:\n");
    let roster = sandbox
        .run("tfleet --from . --from more.yaml roster --format json")
        .ok()
        .json();
    assert_eq!(
        roster,
        json!({
            "db": {"host": "db"},
            "web": {"host": "192.0.2.9", "port": 2200, "user": "deploy", "grains": {"os": "Debian"}},
        })
    );
    let vars = sandbox.run("tfleet --from . --from more.yaml --host web").ok().json();
    assert_eq!(
        vars,
        json!({"ansible_host": "192.0.2.9", "ansible_port": 2200, "tier": "own", "tfleet_facts": {"os": "Debian"}})
    );

    let tier = &sandbox.run("tfleet explain web --format json").ok().json()["vars"]["tier"];
    assert_eq!(
        (&tier["value"], &tier["origin"]),
        (&json!("own"), &json!("terraform.tfstate: ansible_host.a"))
    );
    assert_eq!(
        tier["overrode"]
            .as_array()
            .unwrap()
            .iter()
            .map(|loser| &loser["value"])
            .collect::<Vec<_>>(),
        ["low", "group"]
    );
    sandbox.run("tfleet explain web").shows(str![[r#"
exit 0
--- stdout
KIND        NAME          VALUE        ORIGIN
connection  address       "192.0.2.9"  terraform.tfstate: ansible_host_var.a
              overrode    "192.0.2.1"  terraform.tfstate: ansible_host.a
connection  user          "deploy"     terraform.tfstate: ansible_group.a
group       front                      terraform.tfstate: ansible_host.a
var         ansible_host  "192.0.2.9"  terraform.tfstate: ansible_host_var.a
              overrode    "192.0.2.1"  terraform.tfstate: ansible_host.a
var         ansible_user  "deploy"     terraform.tfstate: ansible_group.a
var         tier          "own"        terraform.tfstate: ansible_host.a
              overrode    "low"        terraform.tfstate: ansible_host_var.b
              overrode    "group"      terraform.tfstate: ansible_group.a
var         tls           "on"         terraform.tfstate: ansible_group.a
"#]]);
    sandbox.run("tfleet explain wob").shows(str![[r#"
exit 1
--- stderr
error: unknown host `wob`
 hint: did you mean `web`?
"#]]);
}

#[test]
fn each_kind_of_bad_input_has_its_own_message() {
    let whole = state(vec![resource(
        "salt_host.a",
        json!({"salt_id": "a", "host": "192.0.2.1"}),
    )]);
    let two_addresses = state(vec![
        resource("salt_host.a", json!({"salt_id": "a", "host": "192.0.2.1"})),
        resource(
            "ansible_host.b",
            json!({"name": "a", "variables": {"ansible_host": "192.0.2.2"}}),
        ),
    ]);
    let mut cases = Cases::default();
    for (name, content) in [
        ("a.tfstate", " "),
        ("a.tfstate", &whole[..whole.len() - 30]),
        ("a.tfstate", "<<<<<<< HEAD\n{}"),
        ("a.tfstate", "{}"),
        ("a.tfstate", r#"{"version": 4}"#),
        (
            "a.tfstate",
            r#"{"version": 5, "terraform_version": "2.0.0", "resources": {}}"#,
        ),
        (
            "a.tfstate",
            r#"{"version": 3, "backend": {"type": "s3"}, "modules": [{"path": ["root"], "resources": {}}]}"#,
        ),
        ("a.tfstate", r#"{"encrypted_data": "AA==", "encryption_version": "v0"}"#),
        ("a.tfstate", &whole.replace("\"host\"", "\"port\": 70000, \"host\"")),
        ("a.tfstate", &two_addresses),
        ("a.json", r#"{"format_version": "1.0"}"#),
        ("a.json", r#"{"hosts": {"a": {}, "a": {}}}"#),
        ("a.yaml", "# nothing"),
        ("a.yaml", "hosts:\n  a: {}\n  a: {}"),
        ("a.yaml", "hosts: [a"),
        ("a.yaml", "Hosts: {}"),
        ("a.yaml", "hosts: {a: {adress: x}}"),
        ("a.yaml", "hosts: {a: {port: 0}}"),
        ("a.yaml", "hosts: {a: {groups: web}}"),
        ("a.yaml", "hosts: {a: {address: -oProxyCommand=x}}"),
        ("a.yaml", "hosts: {a: {address: 'x; reboot'}}"),
        ("a.yaml", "hosts: {-a: {}}"),
        (
            "a.yaml",
            "groups: {a: {children: [b]}, b: {children: [c]}, c: {children: [a]}}",
        ),
        ("a.yaml", "exports: [{title: x}]"),
    ] {
        let run = Sandbox::new()
            .write(name, content)
            .run(&format!("tfleet inventory --list --from {name}"));
        cases.add(format!("{name}: {content:.100}"), run.refused());
    }
    cases.show("sources/bad-input");
}

#[test]
fn a_folder_with_no_state_is_an_error() {
    Sandbox::new().run("tfleet hosts").shows(str![[r#"
exit 2
--- stderr
error: no state found at terraform.tfstate
 hint: run `terraform apply` first, or name a source with --from
"#]]);
}

#[test]
fn a_source_that_does_not_exist_is_an_error() {
    Sandbox::new().run("tfleet hosts --from absent.tfstate").shows(str![[r#"
exit 2
--- stderr
error: absent.tfstate does not exist
 hint: check the path; a Terraform folder is enough
"#]]);
}

#[test]
fn a_misspelt_setting_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write("tfleet.toml", "[ansible]\ntemplate = true");
    sandbox.run("tfleet hosts").shows(str![[r#"
exit 2
--- stderr
error: tfleet.toml: line 2 column 1: unknown key `template`
 hint: did you mean `templates`?
"#]]);
}

#[test]
fn a_state_without_hosts_is_an_empty_fleet_with_a_note() {
    let run = Sandbox::with_state(Vec::new()).run("tfleet --list").shows(str![[r#"
exit 0
--- stdout
{
  "all": {"hosts":[]},
  "_meta": {
    "hostvars": {}
  }
}
--- stderr
note: the fleet is empty: no source declares a host or holds a machine that tfleet knows
"#]]);
    assert_eq!(run.json(), json!({"all": {"hosts": []}, "_meta": {"hostvars": {}}}));
}

/// A state and both kinds of fleet document, each with the host `zürich`.
fn clean_files() -> [(&'static str, String); 3] {
    let state = state(vec![resource("ansible_host.a", json!({"name": "zürich"}))]);
    let state: serde_json::Value = serde_json::from_str(&state).unwrap();
    [
        ("a.tfstate", format!("{state:#}\n")),
        ("A.YML", "hosts:\n  zürich:\n".to_owned()),
        ("a.json", "{\"hosts\":\n{\"zürich\": {}}}\n".to_owned()),
    ]
}

fn utf16(text: &str, byte_order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(byte_order).collect()
}

/// The text with CRLF and a byte order mark, in UTF-8 and both kinds of UTF-16.
fn as_windows_saves(text: &str) -> [Vec<u8>; 3] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        utf16(&text, u16::to_le_bytes),
        utf16(&text, u16::to_be_bytes),
        text.into_bytes(),
    ]
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let sandbox = Sandbox::new();
    for (name, clean) in clean_files() {
        let settings = format!("# é\nsources = ['{name}']\n");
        for (source, settings) in as_windows_saves(&clean).into_iter().zip(as_windows_saves(&settings)) {
            assert_eq!(
                sandbox.write(name, source).write("tfleet.toml", settings).hosts(""),
                "zürich"
            );
        }
    }
}

#[test]
fn an_encoding_that_cannot_be_known_is_named() {
    let mut cases = Cases::default();
    for (name, clean) in clean_files() {
        let latin1 = clean.chars().map(|character| character as u8).collect();
        let unmarked = utf16(&clean.replace('ü', "u"), u16::to_le_bytes);
        for (encoding, bytes) in [("Latin-1", latin1), ("UTF-16 with no mark", unmarked)] {
            let run = Sandbox::new()
                .write(name, bytes)
                .run(&format!("tfleet hosts --from {name}"));
            cases.add(encoding, run.refused());
        }
    }
    cases.show("sources/encodings");
}

#[test]
fn a_state_large_enough_to_be_read_in_parts_keeps_its_order_and_its_faults() {
    let names: Vec<String> = (0..3000).map(|n| format!("host{n}")).collect();
    let instance = |(n, name)| json!({"index_key": n, "attributes": {"name": name, "unused": "é".repeat(1000)}});
    let mut hosts = resource("ansible_host.a", json!({}));
    hosts["instances"] = names.iter().enumerate().map(instance).collect();
    let (sandbox, whole) = (Sandbox::new(), state(vec![hosts]));
    assert_eq!(
        sandbox
            .write("terraform.tfstate", &whole)
            .run("tfleet --list")
            .ok()
            .json()["all"]["hosts"],
        json!(names)
    );
    let damaged = whole.replace(r#""host2000","unused""#, "\"host2000\",\nunused");
    sandbox
        .write("terraform.tfstate", damaged)
        .run("tfleet --list")
        .shows(str![[r#"
exit 2
--- stderr
error: terraform.tfstate: invalid JSON: key must be a string at line 2 column 1
 hint: fix the file at that place, or restore it from a backup
"#]]);
}

#[test]
fn each_workspace_of_a_glob_gets_its_own_static_inventory() {
    let sandbox = Sandbox::new();
    for workspace in ["prod", "stage"] {
        let host = resource(
            "ansible_host.a",
            json!({"name": "web", "vars": {"ansible_host": format!("{workspace}.example")}}),
        );
        sandbox.write(
            &format!("terraform.tfstate.d/{workspace}/terraform.tfstate"),
            state(vec![host]),
        );
    }
    let settings = "sources = ['fleet.yaml', {from = '.', workspace = '*', prefix = '{workspace}-'}]\n\
        ansible.static_inventory = true\n";
    assert_eq!(
        sandbox
            .write("fleet.yaml", "hosts: {shared: }")
            .write("tfleet.toml", settings)
            .hosts(""),
        "prod-web shared stage-web"
    );
    let lines = |file: &str| sandbox.read(file).lines().skip(1).collect::<Vec<_>>().join("; ");
    assert_eq!(
        lines("ansible/inventory/prod"),
        "shared; prod-web ansible_host=prod.example"
    );
    assert_eq!(
        lines("ansible/inventory/stage"),
        "shared; stage-web ansible_host=stage.example"
    );

    // Shared secrets are in the file too, whatever the fleet holds.
    sandbox
        .append(
            "tfleet.toml",
            "ansible.static_inventory_path = 'whole'\nshare = [{sensitive = true}]",
        )
        .hosts("");
    assert!(lines("whole").starts_with("shared; prod-web ansible_host=prod.example; stage-web"));
    assert_eq!(sandbox.mode("whole"), 0o600);
}

#[test]
fn the_project_is_found_from_below_and_flags_have_variables() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"a": {}}}));
    sandbox.write(
        "deep/er/other.yaml",
        "hosts: {b: {address: 192.0.2.2, user: ops, groups: [x, z]}}",
    );
    assert_eq!(sandbox.run("env -C deep/er tfleet hosts").ok().words(), "a");
    assert_eq!(
        sandbox
            .run(&format!("env -C / TFLEET_DIR={} tfleet hosts", sandbox.dir.display()))
            .ok()
            .words(),
        "a"
    );
    let table = sandbox
        .run("TFLEET_FROM=deep/er/other.yaml tfleet hosts --format table")
        .ok()
        .out;
    assert_eq!(table, "NAME  ADDRESS    USER  GROUPS\nb     192.0.2.2  ops   x, z\n");
    sandbox.run("script -qec 'tfleet hosts' /dev/null").shows(str![[r#"
exit 0
--- stdout
NAME
a
"#]]);
}

#[test]
fn a_prefix_renames_a_host_wherever_its_source_names_it() {
    let sandbox = Sandbox::with_fleet(json!({
        "hosts": {"gate.example": {}, "db": {"address": "10.0.0.2", "jump": "gate.example"}},
        "nodegroups": {"n": ["db"]},
    }));
    sandbox.write("tfleet.toml", "[[sources]]\nfrom = 'fleet.json'\nprefix = 'eu-'");
    let hosts = sandbox.run("tfleet hosts --format json").ok().json();
    assert_eq!(
        (&hosts[0]["jump"], &hosts[1]["address"]),
        (&json!("eu-gate.example"), &json!("gate.example"))
    );
    assert_eq!(sandbox.hosts("-N n"), "eu-db");
}

#[test]
fn completion_offers_hosts_and_writes_nothing() {
    let sandbox = Sandbox::with_state(vec![resource("ansible_host.a", json!({"name": "web1"}))]);
    sandbox.write(
        "tfleet.toml",
        "ansible.static_inventory = true\nbackend.backup = 'backup.tfstate'",
    );
    let files = || sandbox.run("find . ../home").out;
    let before = files();
    assert_eq!(
        sandbox
            .run("TFLEET_COMPLETE=fish tfleet -- tfleet hosts we")
            .ok()
            .words(),
        "web1"
    );
    assert_eq!(files(), before);
    sandbox.hosts("");
    assert_ne!(files(), before);
}

#[test]
fn completion_runs_no_matcher_and_no_terragrunt() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"web1": {}}}));
    let ran = sandbox.outside("ran");
    sandbox.script("../bin/terragrunt", &format!("touch {}; echo []", ran.display()));
    sandbox.write("unit/terragrunt.hcl", "");
    for settings in [
        "sources = ['fleet.json']\ngroups.own = 'X@any'\nmatchers.own = {letter = 'X', command = ['terragrunt']}",
        "sources = ['fleet.json', 'unit']",
    ] {
        sandbox.write("tfleet.toml", settings);
        sandbox.run("TFLEET_COMPLETE=fish tfleet -- tfleet hosts we").ok();
        assert!(!ran.exists(), "{settings}");
        sandbox.run("tfleet hosts");
        sandbox.remove("../ran");
    }
}
