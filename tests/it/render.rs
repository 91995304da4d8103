//! Each format goes through its real reader, with text that breaks careless quoting.

use serde_json::{Value, json};

use crate::properties::{awkward_text, awkward_value, samples};
use crate::support::{Cases, Sandbox, tool};

fn awkward_vars() -> Value {
    samples(awkward_value(), 300)
        .into_iter()
        .enumerate()
        .map(|(n, value)| (format!("v{n}"), value))
        .collect()
}

/// What Ansible makes of a host's vars in a play, which is after templating.
fn evaluated(sandbox: &Sandbox, inventory: &str, host: &str) -> Value {
    let task = json!({
        "copy": {
            "dest": sandbox.dir.join("vars.json"),
            "content": "{{ dict(names | zip(query('vars', *names))) | to_json }}",
        },
    });
    let vars =
        json!({"names": "{{ query('varnames', '^v[0-9]+$') }}", "ansible_python_interpreter": "/usr/bin/python3"});
    sandbox.write(
        "play.json",
        json!([{"hosts": host, "connection": "local", "gather_facts": false, "vars": vars, "tasks": [task]}])
            .to_string(),
    );
    sandbox.run(&format!("ansible-playbook -i {inventory} play.json")).ok();
    serde_json::from_str(&sandbox.read("vars.json")).unwrap()
}

#[test]
fn ansible_reads_the_script_and_the_yaml_to_the_same_text() {
    let vars = awkward_vars();
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"a": {"vars": vars}}}));
    sandbox
        .install_ansible()
        .run("tfleet render yaml -o inventory.yaml")
        .ok();
    assert_eq!(evaluated(&sandbox, "inventory.yaml", "a"), vars);
    assert_eq!(evaluated(&sandbox, "../bin/tfleet", "a"), vars);
}

#[test]
fn ansible_reads_the_ini_to_the_same_hosts_groups_and_vars() {
    let hosts = json!({
        "own": {"vars": awkward_vars()},
        "it's é #1": {"groups": ["web"], "address": "2001:db8::1"},
        "2001:db8::2": {},
    });
    let sandbox = Sandbox::with_fleet(json!({
        "hosts": hosts,
        "groups": {"front": {"children": ["web"], "vars": awkward_vars()}, "all": {"vars": {"x": "1"}}},
    }));
    sandbox
        .install_ansible()
        .append("tfleet.toml", "[ansible]\ntemplates = true")
        .run("tfleet render ini -o inventory.ini")
        .ok();
    let listed = |source: &str| {
        sandbox
            .run(&format!("ansible-inventory -i {source} --list"))
            .ok()
            .json()
    };
    assert_eq!(listed("inventory.ini"), listed("../bin/tfleet"));
}

#[test]
fn salt_reads_the_roster_through_jinja_and_ruby_reads_bolts_inventory() {
    let facts = awkward_vars();
    let sandbox = Sandbox::with_fleet(json!({
        "hosts": {
            "04": {"address": "192.0.2.1", "groups": ["web"], "facts": facts, "password": "0123", "jump": "gate"},
            "gate": {"port": 2200},
        },
    }));
    let script =
        "import jinja2, json, sys, yaml; print(json.dumps(yaml.safe_load(jinja2.Template(sys.stdin.read()).render())))";
    let roster = sandbox
        .feed(
            &format!("{} -c '{script}'", tool("salt/bin/python").display()),
            sandbox.run("tfleet roster").ok().out,
        )
        .ok()
        .json();
    assert_eq!(roster, sandbox.run("tfleet roster --format json").ok().json());

    let bolt = sandbox
        .feed(
            "ruby -ryaml -rjson -e 'puts YAML.safe_load(STDIN.read).to_json'",
            sandbox.run("tfleet render bolt").ok().out,
        )
        .ok()
        .json();
    let config =
        json!({"transport": "ssh", "ssh": {"host": "192.0.2.1", "password": "0123", "proxyjump": "gate:2200"}});
    assert_eq!(
        bolt["targets"][0],
        json!({"name": "04", "config": config, "facts": facts, "vars": {}})
    );
    assert_eq!(bolt["groups"], json!([{"name": "web", "targets": ["04"]}]));
    sandbox.run("tfleet render bolt -o bolt.yaml").ok();
    assert_eq!(sandbox.mode("bolt.yaml"), 0o600);
}

#[test]
fn ssh_reads_its_config() {
    let is_possible = |text: &String| !text.contains(char::is_control) && !text.contains("${");
    let texts: Vec<String> = samples(awkward_text(), 80)
        .into_iter()
        .filter(is_possible)
        .map(|text| format!("x{text}x"))
        .collect();
    let host = |(n, text)| {
        (
            format!("h{n}"),
            json!({"address": "fe80::1%eth0", "port": 2200, "user": text, "identity_file": format!("/{text}")}),
        )
    };
    let sandbox = Sandbox::with_fleet(json!({"hosts": texts.iter().enumerate().map(host).collect::<Value>()}));
    sandbox.run("tfleet render ssh-config -o config").ok();
    for (n, text) in texts.iter().enumerate() {
        // `ssh -G` shows a path before it expands `%`.
        let settings = sandbox.run(&format!("ssh -G -F config h{n}")).ok().out;
        for expected in [
            format!("user {text}"),
            format!("identityfile /{}", text.replace('%', "%%")),
            "hostname fe80::1%eth0".to_owned(),
            "port 2200".to_owned(),
        ] {
            assert!(
                settings.lines().any(|line| line == expected),
                "no `{expected}` in {settings}"
            );
        }
    }
}

#[test]
fn promtool_reads_the_targets() {
    let facts: Value = samples(awkward_text(), 50)
        .into_iter()
        .enumerate()
        .map(|(n, text)| (format!("f-{n}"), format!("x{text}")))
        .collect();
    let sandbox =
        Sandbox::with_fleet(json!({"hosts": {"a": {"address": "2001:db8::1", "groups": ["web"], "facts": facts}}}));
    sandbox.run("tfleet render prometheus --port 9200 -o targets.json").ok();
    sandbox.write(
        "prometheus.yml",
        "scrape_configs: [{job_name: fleet, file_sd_configs: [{files: [targets.json]}]}]",
    );
    let found = sandbox
        .run("promtool check service-discovery --timeout 7s prometheus.yml fleet")
        .ok()
        .json()[0]["discoveredLabels"]
        .take();
    assert_eq!(
        [&found["__address__"], &found["host"], &found["__meta_tfleet_groups"]],
        ["[2001:db8::1]:9200", "a", ",web,"]
    );
    for n in 0..50 {
        assert_eq!(found[format!("__meta_tfleet_fact_f_{n}")], facts[format!("f-{n}")]);
    }
}

#[test]
fn what_a_format_cannot_hold_is_named_and_the_old_file_stays() {
    let mut cases = Cases::default();
    for (format, hosts) in [
        ("ini", json!({"a": {"vars": {"motd": "{{ x }}"}}})),
        ("ini", json!({"a": {"vars": {"a=b": 1}}})),
        ("ini", json!({"a": {"groups": ["two words"]}})),
        ("yaml", json!({"web[0]": {"address": "192.0.2.1"}})),
        ("ssh-config", json!({"web*": {"address": "192.0.2.1"}})),
        ("hosts", json!({"a": {"address": "db.example"}})),
        ("hosts", json!({"a #b": {"address": "192.0.2.1"}})),
        ("bolt", json!({"a": {"groups": ["Web", "two words"]}})),
        ("bolt", json!({"a,b": {"address": "192.0.2.1"}})),
        ("bolt", json!({"a": {"vars": {"x": {"_plugin": "task"}}}})),
    ] {
        let sandbox = Sandbox::with_fleet(json!({"hosts": hosts}));
        let run = sandbox
            .write("old", "kept")
            .run(&format!("tfleet render {format} -o old"));
        cases.add(format!("{format} of {hosts}"), run.refused());
        assert_eq!(sandbox.read("old"), "kept");
    }
    cases.show("render/cannot-hold");
}

#[test]
fn a_target_selects_what_is_rendered() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {
        "a": {"address": "192.0.2.1"},
        "b": {"address": "2001:db8::1"},
        "c": {"address": "192.0.2.3"},
    }}));
    assert_eq!(
        sandbox.run("tfleet render hosts '[ab]'").ok().out,
        "192.0.2.1 a\n2001:db8::1 b\n"
    );
}
