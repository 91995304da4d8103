//! Ansible's inventories and Salt's roster as sources, beside what Ansible and Salt themselves make of them.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use snapbox::str;

use crate::properties::samples;
use crate::support::{Cases, Sandbox, tool};

const HOSTS: [&str; 14] = [
    "web1",
    "web2",
    "db.example",
    "web[1:3]",
    "n[08:11].example",
    "r[a:e:2]-[0:1]",
    "web1:2222",
    "app[1:2]:2200",
    "192.0.2.7",
    "192.0.2.[8:9]:22",
    "2001:db8::1",
    "[2001:db8::2]:2022",
    "Mixed_Case",
    "bad[1]",
];
const GROUPS: [&str; 7] = ["a", "b", "c", "with-dash", "d.e", "ungrouped", "all"];
const INI_VALUES: [&str; 34] = [
    "1",
    "-2",
    "1.5",
    "1e3",
    "0644",
    "0x1F",
    "1_000",
    "True",
    "true",
    "None",
    "yes",
    "",
    "text",
    "a,b",
    "1,2",
    "1.2.3",
    "\"two words\"",
    "'\"80\"'",
    "\"'quoted'\"",
    "\"[1, 'a', (2,)]\"",
    "\"{'k': [None], 3: 4}\"",
    "[1",
    "a#b",
    "1 # note",
    "a\\ b",
    "\"a\\$b\"",
    "\"{{ other }}\"",
    "x=y",
    "/a/b",
    "\"r'\\d'\"",
    "\"'a\\tb'\"",
    "'open",
    "é",
    "10.0.0.1",
];
const YAML_VALUES: [&str; 26] = [
    "1",
    "-2",
    "1.5",
    "1e3",
    "1.0e+3",
    "0644",
    "089",
    "0x1F",
    "0b11",
    "1_000",
    "1:30",
    "yes",
    "No",
    "on",
    "y",
    "~",
    "",
    "'yes'",
    "text",
    "[1, a]",
    "{k: [off]}",
    "'{{ other }}'",
    "!!str 1",
    "1.2.3",
    ".5",
    "+1",
];

/// What Ansible's own inventory manager makes of each file, or null where it fails.
const ASK_ANSIBLE: &str = r#"
import json, os, sys
from ansible.inventory.helpers import get_group_vars
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.loader import init_plugin_loader
init_plugin_loader()
def hosts_of(path):
    try:
        hosts = InventoryManager(DataLoader(), [path]).hosts.values()
    except Exception:
        return None
    def own(host):
        merged = {**get_group_vars(host.get_groups()), **host.vars}
        return {key: value for key, value in merged.items() if not key.startswith("inventory_")}
    return {host.name: {"groups": sorted({g.name for g in host.get_groups()} - {"all", "ungrouped"}), "vars": own(host)} for host in hosts}
print(json.dumps({path: hosts_of(path) for path in sys.argv[1:]}))
"#;

fn vars(values: &'static [&'static str]) -> impl Strategy<Value = Vec<(&'static str, &'static str)>> + Clone {
    vec((select(&["x", "y", "z"][..]), select(values)), 0..3)
}

fn ini() -> impl Strategy<Value = String> {
    let host = (select(&HOSTS[..13]), vars(&INI_VALUES)).prop_map(|(host, vars)| {
        vars.iter()
            .fold(host.to_owned(), |line, (key, value)| format!("{line} {key}={value}"))
            + "\n"
    });
    let group = || select(&GROUPS[..]);
    let section = prop_oneof![
        4 => (group(), vec(host.clone(), 0..3)).prop_map(|(name, hosts)| format!("[{name}] # note\n{}", hosts.concat())),
        2 => (group(), vars(&INI_VALUES)).prop_map(|(name, vars)| {
            vars.iter().fold(format!("[{name}]\n; note\n[{name}:vars]\n"), |text, (key, value)| format!("{text} {key} = {value}\n"))
        }),
        2 => (0..4usize, 1..5usize).prop_map(|(parent, step)| format!("[{}:children]\n{}\n", GROUPS[parent], GROUPS[(parent + step).min(4)])),
    ];
    (vec(host, 0..2), vec(section, 1..7), prop::bool::weighted(0.7)).prop_map(|(loose, sections, defines_all)| {
        loose.concat()
            + &sections.concat()
            + if defines_all {
                "[b]\n[c]\n[with-dash]\n[d.e]\n"
            } else {
                ""
            }
    })
}

fn yaml() -> impl Strategy<Value = String> {
    let lines = |vars: &[(&str, &str)], indent: &str| {
        vars.iter()
            .map(|(key, value)| format!("{indent}{key}: {value}\n"))
            .collect::<String>()
    };
    let host = (select(&HOSTS[..]), vars(&YAML_VALUES))
        .prop_map(move |(host, vars)| format!("    '{host}':\n{}", lines(&vars, "      ")));
    let group = (vec(host, 0..3), vars(&YAML_VALUES))
        .prop_map(move |(hosts, vars)| format!("  hosts:\n{}  vars:\n{}", hosts.concat(), lines(&vars, "    ")));
    vec((0..4usize, group.clone(), proptest::option::of(group)), 1..4).prop_map(|groups| {
        let mut text = String::new();
        for (number, own, child) in groups {
            text += &format!("{}:\n{own}", ["all", "a", "b", "c"][number]);
            if let Some(child) = child {
                let indented: String = child.lines().map(|line| format!("    {line}\n")).collect();
                text += &format!("  children:\n    {}:\n{indented}", GROUPS[number + 1]);
            }
        }
        text
    })
}

fn as_tfleet_reads(sandbox: &Sandbox, source: &str) -> Value {
    let run = sandbox.run(&format!("tfleet --from {source} hosts --format json --show-sensitive"));
    if run.code != Some(0) {
        return Value::Null;
    }
    let entry = |host: &Value| {
        let mut groups = host["groups"].as_array().unwrap().clone();
        groups.retain(|group| group != "ungrouped");
        (
            host["name"].as_str().unwrap().to_owned(),
            json!({"groups": groups, "vars": host["vars"]}),
        )
    };
    run.json().as_array().unwrap().iter().map(entry).collect()
}

#[test]
fn seeded_random_inventories_give_what_ansible_gives() {
    let sandbox = Sandbox::new();
    let mut sources = Vec::new();
    for (number, (ini, yaml)) in samples((ini(), yaml()), 100).into_iter().enumerate() {
        let names = match number % 3 {
            0 => [format!("{number}.ini"), format!("{number}.yml")],
            1 => [format!("ini{number}"), format!("yaml{number}")],
            _ => [format!("dir{number}/1-hosts"), format!("dir{number}/sub/2.yaml")],
        };
        sandbox.write(&names[0], ini).write(&names[1], yaml);
        if number % 3 == 2 {
            sandbox.write(&format!("dir{number}/README.md"), "Not an inventory.");
            sources.push(format!("dir{number}"));
        } else {
            sources.extend(names);
        }
    }
    sandbox.write("../ask.py", ASK_ANSIBLE);
    let python = tool("ansible/bin/python").display().to_string();
    let strict = "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=1 ANSIBLE_INVENTORY_ENABLED=yaml,ini";
    let expected = sandbox
        .run(&format!("{strict} {python} ../ask.py {}", sources.join(" ")))
        .ok()
        .json();
    for source in &sources {
        let text = sandbox.run(&format!("find {source} -type f -exec cat {{}} +")).out;
        assert_eq!(as_tfleet_reads(&sandbox, source), expected[source], "{source}:\n{text}");
    }
    let readable = sources.iter().filter(|source| !expected[source].is_null()).count();
    assert!(
        readable > sources.len() / 2 && readable < sources.len(),
        "{readable} were readable"
    );
}

#[test]
fn ansible_gets_from_the_fleet_what_it_gets_from_the_inventory_itself() {
    let sandbox = Sandbox::new();
    sandbox
        .install_ansible()
        .install("ansible/bin/ansible-vault")
        .write("password", "open");
    let vaulted = sandbox
        .run("ansible-vault encrypt_string --vault-password-file password hidden")
        .ok()
        .out;
    let vaulted = vaulted.trim().replace('\n', "\n  ");
    let inventory = format!(
        "all:\n  vars: &shared {{greeting: 'hi {{{{ inventory_hostname }}}}'}}\n  children:\n    web:\n      hosts:\n        \
         web[1:2]:2222:\n          <<: *shared\n          raw: !unsafe '{{{{ kept }}}}'\n          secret: {vaulted}\n"
    );
    sandbox.write("hosts.yml", inventory);
    let listing = sandbox.run("ansible-inventory -i hosts.yml --list").ok().out;
    sandbox.write("listing.json", listing).write("tfleet.toml", "");
    let show =
        "ansible web2 --vault-password-file password -m debug -a 'msg={{ [greeting, raw, secret, ansible_port] }}' -o";
    let own = sandbox.run(&format!("{show} -i hosts.yml")).ok().out;
    assert!(
        own.contains("hi web2") && own.contains("{{ kept }}") && own.contains("hidden"),
        "{own}"
    );
    for source in ["hosts.yml", "listing.json"] {
        assert_eq!(
            sandbox
                .run(&format!("TFLEET_FROM={source} {show} -i ../bin/tfleet"))
                .ok()
                .out,
            own,
            "{source}"
        );
    }
}

#[test]
fn seeded_random_rosters_give_what_salt_gives() {
    const FIELDS: [&str; 12] = [
        "user: deploy",
        "port: 2222",
        "port: '22'",
        "priv: keys/id",
        "passwd: it's",
        "sudo: yes",
        "tty: False",
        "timeout: 030",
        "thin_dir: /var/thin",
        "minion_opts: {grains: {role: web}}",
        "grains: {zone: 1}",
        "ssh_options: [A=b]",
    ];
    let entry = prop_oneof![
        1 => Just(" 192.0.2.1".to_owned()),
        4 => vec(select(&FIELDS[..]), 0..4).prop_map(|fields| fields.iter().fold("\n  host: a.example".to_owned(), |text, it| format!("{text}\n  {it}"))),
    ];
    let roster = vec(entry, 1..4).prop_map(|entries| {
        entries
            .iter()
            .enumerate()
            .map(|(n, it)| format!("web{n}:{it}\n"))
            .collect::<String>()
    });
    let sandbox = Sandbox::new();
    let mut files = Vec::new();
    for (number, text) in samples(roster, 60).into_iter().enumerate() {
        files.push(format!(
            "{}{number}",
            if number % 2 == 0 { "roster" } else { "machines" }
        ));
        sandbox.write(&files[number], text);
    }
    let ask = "import json, sys, salt.config, salt.roster\n\
        opts = {**salt.config.master_config(None), 'cachedir': '../cache', 'extension_modules': '../cache'}\n\
        roster = salt.roster.Roster(opts, 'flat')\n\
        flat = roster.rosters['flat.targets']\n\
        def targets(file):\n    roster.rosters.opts['roster_file'] = file\n    roster.rosters.pack['__opts__'] = roster.rosters.opts\n    \
        try: return flat('*', 'glob')\n    except Exception: return None\n\
        print(json.dumps({file: targets(file) for file in sys.argv[1:]}))";
    sandbox.write("../ask.py", ask);
    let expected = sandbox
        .run(&format!(
            "{} ../ask.py {}",
            tool("salt/bin/python").display(),
            files.join(" ")
        ))
        .ok()
        .json();
    for file in &files {
        let ours = sandbox.run(&format!("tfleet --from {file} roster --format json"));
        let ours = if ours.code == Some(0) { ours.json() } else { Value::Null };
        let salts: Value =
            serde_json::from_str(&expected[file].to_string().replace(r#""port":"22""#, r#""port":22"#)).unwrap();
        assert_eq!(ours, salts, "{}", sandbox.read(file));
    }
    assert!(files.iter().filter(|file| expected[file].is_object()).count() > files.len() / 2);
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let mut cases = Cases::default();
    for (name, text) in [
        (
            "roster",
            "{% for n in range(3) %}\nweb{{ n }}: {host: a}\n{% endfor %}\n",
        ),
        ("machines", "web:\n  host: a\n  passwd: \"{{ hunter2 }}\"\n"),
        ("gpg-roster", "#!yaml|gpg\nweb: {host: a}\n"),
        ("sdb.yml", "web: {host: a, passwd: 'sdb://vault/hunter2'}\n"),
        ("script", "#!/bin/sh\necho {}\n"),
        ("vaulted", "$ANSIBLE_VAULT;1.1;AES256\n6162\n"),
        ("aws_ec2.yml", "plugin: amazon.aws.aws_ec2\n"),
        ("hosts", "[web]\nweb1 ansible_password='hunter2\n"),
        ("typo.ini", "[web]\nweb1\n[wbe:vars]\na=1\n"),
        ("section.ini", "[web servers]\nweb1\n"),
        ("words.ini", "[web]\nweb1 hunter2\n"),
        ("huge.ini", "web[0:999]-[0:999]\n"),
        ("list.yml", "all:\n  hosts:\n    web1: 192.0.2.1\n"),
        ("tag.yml", "all:\n  hosts:\n    web1: {a: !env hunter2}\n"),
        ("bare.yml", "all:\n  hosts:\n    web1:\n      a: {{ hunter2 }}\n"),
        ("folder/script", "#!/bin/sh\n"),
    ] {
        sandbox.write(name, text);
        let source = name.split('/').next().unwrap();
        cases.add(
            name,
            sandbox
                .run(&format!("tfleet --from {source} hosts"))
                .refused()
                .never_says("hunter2"),
        );
    }
    cases.show("inventories/refused");
}

#[test]
fn an_inventory_stands_beside_a_state() {
    let sandbox = Sandbox::with_state(vec![crate::support::resource(
        "ansible_host.a",
        json!({"name": "made", "groups": ["web"]}),
    )]);
    sandbox
        .write("tfleet.toml", "sources = ['.', 'inventory']\n")
        .write(
            "inventory/hosts",
            "[web]\n[old]\nkept:2222 ansible_password=hunter2\n[site:children]\nweb\nold\n",
        )
        .write("inventory/group_vars/all.yml", "ansible_user: deploy\n");
    assert_eq!(sandbox.hosts("N@site"), "kept made");
    assert_eq!(sandbox.run("tfleet state list").ok().words(), "ansible_host.a");
    sandbox.run("tfleet explain kept").shows(str![[r#"
exit 0
--- stdout
KIND        NAME              VALUE          ORIGIN
connection  password          "(sensitive)"  inventory: hosts: line 3
connection  port              2222           inventory: hosts: line 3
group       old                              inventory: hosts: line 3
group       site              through old    inventory: hosts: line 6
var         ansible_password  "(sensitive)"  inventory: hosts: line 3
var         ansible_port      2222           inventory: hosts: line 3
"#]]);
}
