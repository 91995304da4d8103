//! What Ansible is seen to read for each host, and so which hosts an edit outdates.

use serde_json::{Value, json};

use crate::support::site::Site;
use crate::support::{Sandbox, repository, tool};

const COLLECTION: &str = "../home/.ansible/collections/ansible_collections/my/own";
const STEP: &str = "[[steps]]\nansible = ['site.yml', '-e', 'motd=texts/motd', '-e', '@extra.yml']\n";
const FILES: [(&str, &str); 24] = [
    (
        "filter_plugins/own.py",
        "import os\nclass FilterModule:\n    def filters(self):\n        return {'own': lambda it: it + os.getenv('SUFFIX', '')}\n",
    ),
    (
        "site.yml",
        "- {hosts: web, gather_facts: false, vars_files: [common.yml], roles: [app]}\n- import_playbook: lb.yml\n",
    ),
    (
        "lb.yml",
        "- {hosts: lb, gather_facts: false, roles: [balancer, my.own.role]}\n",
    ),
    ("common.yml", "dir: pages\n"),
    ("extra.yml", "page: index\n"),
    (
        "group_vars/web.yml",
        "listen: '{{ base + 1 }}'\nbase: 80\nrelease: 1\nansible_user: \"{{ lookup('env', 'LOGIN') }}\"\n",
    ),
    (
        "roles/app/tasks/main.yml",
        r#"
- {copy: {src: "{{ item }}", dest: "{{ out }}/{{ inventory_hostname }}"}, loop: [Caddyfile]}
- debug: {msg: "{{ lookup('file', dir ~ '/' ~ page) }} {{ lookup('file', motd) }} {{ lookup('file', own_file) }}"}
- debug: {msg: "{{ lookup('env', 'RELEASE') | own }} {{ query('fileglob', 'conf.d/*') | map('basename') | list }}"}
- include_tasks: "{{ inventory_hostname }}.yml"
"#,
    ),
    ("roles/app/tasks/web1.yml", "- include_vars: only.yml\n"),
    ("roles/app/tasks/web2.yml", "- script: run.sh\n"),
    ("roles/app/vars/only.yml", "a: 1\n"),
    ("roles/app/files/run.sh", "#!/bin/sh\n"),
    ("files/Caddyfile", ""),
    ("files/conf.d/a", ""),
    ("pages/index", ""),
    ("texts/motd", ""),
    ("texts/web1", ""),
    ("texts/web2", ""),
    (
        "roles/balancer/tasks/main.yml",
        "- template: {src: pool, dest: '{{ out }}/pool'}\n- include_role: {name: tuning}\n",
    ),
    (
        "roles/balancer/templates/pool",
        "{% include 'head.txt' %}{% for it in groups.web %}{{ hostvars[it].listen }} {{ hostvars[it].weight }}{% endfor %}",
    ),
    ("roles/balancer/templates/head.txt", ""),
    ("roles/balancer/meta/.galaxy_install_info", "install_date: then\n"),
    ("roles/tuning/tasks/main.yml", "- debug:\n"),
    ("roles/unused/tasks/main.yml", "- debug:\n"),
    ("README.md", ""),
];

/// `web1`, `web2` and `lb` are all this computer.
fn local_site<'a>(sandbox: &'a Sandbox, settings: &str) -> Site<'a> {
    let mut site = Site::start(sandbox, 0, settings);
    for (name, group) in [("web1", "web"), ("web2", "web"), ("lb", "balancers")] {
        let vars = json!({
            "ansible_connection": "local", "ansible_python_interpreter": "/usr/bin/python3",
            "out": sandbox.outside("out"), "own_file": format!("texts/{name}"), "weight": 1, "size": 1,
        });
        site.hosts[name] = json!({"groups": [group], "vars": vars});
    }
    site.save();
    site.write("../out/.keep", "")
        .run("tfleet init --ansible --no-provider")
        .ok();
    site
}

fn each_input_outdates_its_readers(ansible: &str, strategy: &str) {
    let mut sandbox = Sandbox::new();
    sandbox.install(&format!("{ansible}/bin/ansible-playbook"));
    let library = sandbox
        .run(&format!(
            "sh -c 'echo {}/lib/python3.??/site-packages'",
            tool(ansible).display()
        ))
        .words();
    let library = library.rsplit(' ').next().unwrap().to_owned();
    sandbox
        .set(
            "ANSIBLE_STRATEGY_PLUGINS",
            format!("{library}/ansible_mitogen/plugins/strategy"),
        )
        .set("ANSIBLE_STRATEGY", strategy)
        .set("ANSIBLE_VAULT_PASSWORD_FILE", "../password")
        .write("../password", "open sesame");
    let mut site = local_site(&sandbox, STEP);
    for (file, text) in FILES {
        site.write(file, text);
    }
    let (role, module) = (
        format!("{COLLECTION}/roles/role/tasks/main.yml"),
        format!("{COLLECTION}/plugins/modules/it.py"),
    );
    site.write(&role, "- my.own.it:\n");
    site.write(
        &module,
        "#!/usr/bin/python\nfrom ansible.module_utils.basic import AnsibleModule\nAnsibleModule({}).exit_json()\n",
    );
    site.run("tfleet configure").ok();
    assert_eq!(
        site.status_in_clone(),
        ["lb: current", "web1: current", "web2: current"]
    );

    let (task, var, all) = ("- debug: {}\n", "b: 2\n", "lb web1 web2");
    for (file, more, expected) in [
        ("files/Caddyfile", "x", "web1 web2"),
        ("pages/index", "x", "web1 web2"),
        ("texts/motd", "x", "web1 web2"),
        ("texts/web2", "x", "web2"),
        ("files/conf.d/b", "", "web1 web2"),
        ("common.yml", var, "web1 web2"),
        ("extra.yml", var, all),
        ("ansible.cfg", "[diff]\ncontext = 5\n", all),
        ("roles/app/tasks/main.yml", task, "web1 web2"),
        ("roles/app/tasks/web1.yml", task, "web1"),
        ("roles/app/vars/only.yml", var, "web1"),
        ("roles/app/files/run.sh", "true", "web2"),
        ("roles/balancer/templates/head.txt", "x", "lb"),
        ("roles/tuning/tasks/main.yml", task, "lb"),
        (&role, task, "lb"),
        // Mitogen imports a module once, for all hosts.
        (&module, "pass\n", if strategy == "mitogen_linear" { all } else { "lb" }),
        ("group_vars/web.yml", "release: 2\n", "web1 web2"),
        ("group_vars/web.yml", "base: 90\n", all),
        // What would now be found first, or would now apply.
        ("roles/app/files/Caddyfile", "", "web1 web2"),
        ("roles/app/defaults/main.yml", var, "web1 web2"),
        ("host_vars/web1/more.yml", var, "web1"),
        ("host_vars/web2.yml", "weight: 3\n", "lb web2"),
        ("lb.yml", "- {hosts: 'web:!web1', tasks: []}\n", "web2"),
        ("site.yml", "- {hosts: db, roles: [unused]}\n", ""),
        // What changes no host.
        ("roles/balancer/tasks/main.yml", "# A comment.\n", ""),
        ("roles/app/vars/only.yml", "\r\n# A comment.\r\n", ""),
        ("site.yml", "# A comment.\n", ""),
        ("ansible.cfg", "# A comment.\n", ""),
        ("roles/balancer/meta/.galaxy_install_info", "version: 1\n", ""),
        ("roles/unused/tasks/main.yml", task, ""),
        ("roles/app/files/other", "", ""),
        ("README.md", "x", ""),
    ] {
        assert_eq!(
            site.while_edited(file, more, || site.outdated()),
            expected,
            "{file} with {more:?}, under {ansible}"
        );
    }
    for (file, text) in FILES.iter().filter(|(file, _)| file.ends_with(".yml")) {
        site.write(file, text.replace('\n', "\r\n"));
    }
    site.run("LOGIN=other tfleet status").ok();
    site.run("ANSIBLE_HASH_BEHAVIOUR=merge tfleet status").exits(1);
    site.run("SUFFIX=2 tfleet status").exits(1);
    let of_variable = site.run("RELEASE=2 tfleet status --format json").json();
    assert_eq!(
        of_variable["hosts"]["web1"]["reasons"],
        json!(["the environment's `RELEASE` is new"])
    );

    site.hosts["web1"]["vars"]["size"] = json!(2);
    site.hosts["db"] = json!({"vars": {"ansible_connection": "local"}});
    site.save();
    assert_eq!(site.outdated(), "db web1");
    site.hosts["web1"]["vars"]["weight"] = json!(2);
    site.hosts["db"]["groups"] = json!(["web"]);
    site.save();
    assert_eq!(
        site.status()[1],
        "lb: outdated: the group `web` has other hosts: var `weight` of `web1` changed"
    );
}

#[test]
fn each_input_outdates_the_hosts_that_read_it_and_no_other() {
    each_input_outdates_its_readers("ansible", "linear");
}

#[test]
fn the_same_under_mitogen_and_with_the_oldest_and_the_newest_ansible() {
    each_input_outdates_its_readers("ansible", "mitogen_linear");
    each_input_outdates_its_readers("ansible-2.15", "free");
    each_input_outdates_its_readers("ansible-2.22", "linear");
}

#[test]
fn every_file_counts_for_work_that_cannot_be_watched_unless_the_step_names_its_code() {
    let sandbox = Sandbox::new();
    sandbox.install_ansible();
    let steps = "[[steps]]\nansible = ['site.yml']\n[[steps]]\nname = 'make'\ncommand = ['sh', '-c', 'date +%N >log']\ntarget = 'lb'\n";
    let site = local_site(&sandbox, steps);
    let plays = r#"
- {hosts: web1, gather_facts: false, tasks: [{debug: {msg: "{{ lookup('pipe', 'cat data') }}"}}]}
- {hosts: web2, gather_facts: false, tasks: [{command: cat data, delegate_to: localhost}]}
"#;
    site.write("site.yml", plays)
        .write("data", "")
        .write("build/.gitignore", "*")
        .commit();
    site.run("tfleet configure").ok();
    site.write("build/made", "")
        .write("log", "other")
        .write("more.tfvars", "");
    assert_eq!(site.outdated(), "");
    assert_eq!(
        site.write("data", "x").status(),
        [
            "lb: outdated: data changed: every file counts for the step `make`, since it is a command",
            "web1: outdated: data changed: every file counts for the step `ansible`, since the lookup `pipe` starts a program",
            "web2: outdated: data changed: every file counts for the step `ansible`, since a `command` task runs on this computer",
        ]
    );

    site.write(
        "tfleet.toml",
        steps.replace("['site.yml']", "['site.yml']\ncode = ['data']") + "code = []\n",
    );
    site.run("tfleet configure").ok();
    assert_eq!(site.write("README.md", "").outdated(), "");
    assert_eq!(site.write("data", "y").status()[1], "web1: outdated: data changed");
}

#[test]
fn a_strategy_that_is_not_known_is_not_trusted_and_an_edit_during_the_run_is_not_taken_as_deployed() {
    let sandbox = Sandbox::new();
    sandbox.install_ansible();
    let site = local_site(&sandbox, "[[steps]]\nansible = ['site.yml']\n");
    let plays = r#"
- {hosts: lb, gather_facts: false, strategy: own, tasks: [{debug: {}}]}
- {hosts: web1, gather_facts: false, tasks: [{debug: {msg: "{{ lookup('file', 'data') }}"}}, {raw: echo x >>data}]}
"#;
    site.write("site.yml", plays).write("data", "");
    site.write(
        "strategy_plugins/own.py",
        "from ansible.plugins.strategy.linear import StrategyModule\n",
    );
    site.run("tfleet configure").ok();
    assert_eq!(
        site.write("README.md", "").status()[..2],
        [
            "lb: outdated: README.md is new: every file counts for the step `ansible`, since tfleet does not know the strategy `own`",
            "web1: outdated: data changed"
        ]
    );
}

#[test]
fn a_host_that_an_earlier_release_left_current_stays_so_until_one_of_its_files_changes() {
    let sandbox = Sandbox::new();
    let local = json!({"vars": {"ansible_connection": "local"}});
    let output = json!({"type": "dynamic", "value": {"hosts": {"a": local, "b": local}}});
    let state = json!({"version": 4, "serial": 1, "lineage": "a", "outputs": {"tfleet": output}, "resources": []});
    let receipts = std::fs::read(repository().join("tests/fixtures/formats/receipts-with-all-code.json")).unwrap();
    sandbox
        .write("terraform.tfstate", state.to_string())
        .write("tfleet.toml", "[[steps]]\nansible = ['site.yml']\n")
        .write("site.yml", "- {hosts: all, gather_facts: false, roles: [app]}")
        .write("roles/app/tasks/main.yml", "- debug:")
        .write("host_vars/a.yml", "x: 1")
        .write("ansible.cfg", "[defaults]\ninventory = tfleet-inventory\n")
        .write(".tfleet/up/default-f0543f47d07e.json", receipts);
    for (file, expected) in [
        ("README.md", ""),
        ("roles/app/tasks/main.yml", "a b"),
        ("roles/app/defaults/main.yml", "a b"),
        ("host_vars/a.yml", "a"),
        ("host_vars/b.yml", "b"),
    ] {
        assert_eq!(
            sandbox.while_edited(file, "\n", || sandbox.outdated()),
            expected,
            "{file}"
        );
    }
}

const MEMBERS: &str = r#"
- hosts: all
  gather_subset: ['!all', '!min', user]
  tasks:
    - copy:
        dest: '{{ playbook_dir }}/../out-{{ inventory_hostname }}'
        content: "{% for it in ansible_play_hosts if hostvars[it].ansible_user_id is defined %}{{ it }} {% endfor %}"
"#;

#[test]
fn a_batch_has_the_facts_of_the_hosts_outside_it_or_does_not_pass_for_current() {
    let mut sandbox = Sandbox::new();
    sandbox.set("ANSIBLE_SSH_ARGS", "-C").install_ansible();
    let mut site = Site::start(&sandbox, 2, "[[steps]]\nansible = ['site.yml']\n");
    site.write("site.yml", MEMBERS);
    site.run("tfleet init --ansible --no-provider").ok();
    site.run("tfleet configure web1").ok();
    assert_eq!(
        (site.read("../out-web1").as_str(), site.exists("../out-web2")),
        ("web1 web2 ", false)
    );
    assert_eq!(site.outdated(), "web2");

    site.servers[1] = None;
    site.run("tfleet configure web1").ok();
    assert_eq!(
        site.status()[0],
        "web1: outdated: it was configured without the facts of `web2`"
    );

    site.write("site.yml", MEMBERS.replace(" is defined", " | length"));
    let summary = site.run("tfleet configure web1").exits(1).summary();
    assert!(summary[0].contains("its peer web2 gave no facts"), "{summary:?}");
}

const COMPUTED: &str = r#"
- hosts: web
  gather_facts: false
  tasks:
    - {command: "touch {{ out }}/touched-{{ inventory_hostname }}", register: touched}
    - include_vars: weights.yml
    - include_tasks: more.yml
    - group_by: {key: "size_{{ size }}"}
    - {set_fact: {leader: "{{ inventory_hostname }}"}, run_once: true}
    - set_fact: {status: "{{ touched.rc | default(9) }}"}
    - copy: {dest: "{{ out }}/{{ inventory_hostname }}", content: "{{ leader }}"}
- hosts: lb
  gather_facts: false
  tasks:
    - copy:
        dest: "{{ out }}/lb"
        content: "{% for it in groups.size_1 | default([]) | sort %}{{ hostvars[it][wanted] | default(0) }}/{{ hostvars[it].label }} {% endfor %}{{ 'size_1' in groups }}"
"#;

const TOKEN: &str = r#"
- hosts: web
  gather_facts: false
  vars: {fresh: "{{ 999999999 | random }}"}
  tasks:
    - {set_fact: {token: "{{ lookup('password', '/dev/null') }}", numbers: ["{{ fresh }}"]}, run_once: true}
    - copy: {dest: "{{ out }}/{{ inventory_hostname }}", content: "{{ token }} {{ numbers[0] }}"}
"#;

fn a_batch_has_what_tasks_work_out_for_other_hosts(ansible: &str) {
    let sandbox = Sandbox::new();
    sandbox.install(&format!("{ansible}/bin/ansible-playbook"));
    let site = local_site(&sandbox, "[[steps]]\nansible = ['site.yml']\n");
    site.write("site.yml", TOKEN)
        .run("tfleet configure N@web --batch 1")
        .ok();
    assert_eq!(site.read("../out/web1"), site.read("../out/web2"));
    assert_eq!(site.run("find .tfleet -path '*/step/*'").words(), "");

    site.write("site.yml", COMPUTED)
        .write("group_vars/all.yml", "wanted: weight")
        .write("weights.yml", "weight: '{{ size * 50 }}'\n")
        .write("more.yml", "- set_fact: {label: '{{ inventory_hostname | upper }}'}");
    site.run("tfleet configure 'web2 or lb' --batch 1").ok();
    assert_eq!(
        [site.read("../out/web2"), site.read("../out/lb")],
        ["web1", "50/WEB1 50/WEB2 True"]
    );
    assert!(!site.exists("../out/touched-web1"));
    assert_eq!(site.outdated(), "web1");
    assert_eq!(
        site.while_edited("weights.yml", "a: 1", || site.outdated()),
        "lb web1 web2"
    );

    site.write("group_vars/all.yml", "wanted: status");
    let summary = site.run("tfleet configure lb").exits(1).summary();
    assert!(
        summary[0].contains("`status` follows from a task's result on web1"),
        "{summary:?}"
    );
}

#[test]
fn a_batch_has_the_vars_and_groups_that_tasks_give_other_hosts_or_fails() {
    for ansible in ["ansible", "ansible-2.15", "ansible-2.22"] {
        a_batch_has_what_tasks_work_out_for_other_hosts(ansible);
    }
}

#[test]
fn a_host_watches_the_peers_that_it_has_read_and_no_other() {
    let sandbox = Sandbox::new();
    sandbox.install_ansible();
    let mut site = local_site(&sandbox, "[[steps]]\nansible = ['site.yml']\n");
    let debug = |hosts, message| json!({"hosts": hosts, "gather_facts": false, "tasks": [{"debug": {"msg": message}}]});
    site.write(
        "site.yml",
        json!([debug("web", ""), debug("lb", "{{ groups['web'] }}")]).to_string(),
    );
    site.run("tfleet configure").ok();
    site.hosts["web3"] = site.hosts["web1"].clone();
    site.save();
    assert_eq!(
        site.run("tfleet configure --changed --batch 1").ok().batches(),
        ["web3", "lb"]
    );
}

/// A project whose roles only print what they read. Each input is a file, with what an edit adds to it.
fn generate(site: &Site, random: &mut impl FnMut(usize) -> usize) -> Vec<(String, &'static str)> {
    const TASK: &str = "- debug: {msg: more}\n";
    let (mut plays, mut inputs) = (String::new(), Vec::new());
    let mut add = |file: String, text: Option<String>, more: &'static str| {
        if let Some(text) = text {
            site.write(&file, text);
        }
        inputs.push((file, more));
    };
    for role in ["a", "b", "c", "d"] {
        let mut tasks = String::new();
        for number in 0..3 {
            let (name, own) = (format!("{role}{number}"), format!("roles/{role}"));
            let message = match random(6) {
                0 => {
                    add(format!("files/{name}"), Some(String::new()), "x");
                    add(format!("{own}/files/{name}"), None, "nearer");
                    format!("lookup('file', '{role}' ~ {number})")
                }
                1 => {
                    add(
                        format!("{own}/templates/{name}"),
                        Some(format!("{{% include 'in-{name}' %}}")),
                        "x",
                    );
                    add(format!("{own}/templates/in-{name}"), Some("a".to_owned()), "x");
                    format!("lookup('template', '{name}')")
                }
                2 => {
                    add(format!("{own}/files/{name}.d/one"), Some(String::new()), "x");
                    add(format!("{own}/files/{name}.d/two"), None, "x");
                    format!("query('fileglob', '{name}.d/*') | map('basename') | sort")
                }
                3 => {
                    add(format!("{own}/vars/{name}-web1.yml"), None, "found: own\n");
                    add(
                        format!("{own}/vars/{name}.yml"),
                        Some("found: usual\n".to_owned()),
                        "found: other\n",
                    );
                    tasks += &format!(
                        "- {{include_vars: '{{{{ item }}}}', with_first_found: ['{name}-{{{{ inventory_hostname }}}}.yml', {name}.yml]}}\n"
                    );
                    "found".to_owned()
                }
                4 => format!("hostvars.{}.colour", ["web1", "web2", "lb"][random(3)]),
                _ => "colour".to_owned(),
            };
            tasks += &format!("- debug: {{msg: \"{{{{ {message} }}}}\"}}\n");
        }
        add(
            format!("roles/{role}/tasks/main.yml"),
            Some(tasks),
            [TASK, "# A comment.\n"][random(2)],
        );
        let hosts = ["web", "lb", "web2", "all:!web2", "nobody"][random(if role == "a" { 4 } else { 5 })];
        plays += &format!("- {{hosts: '{hosts}', gather_facts: false, roles: [{role}]}}\n");
    }
    add(
        "site.yml".to_owned(),
        Some(plays),
        "- {hosts: web1, gather_facts: false, roles: [d]}\n",
    );
    add(
        "group_vars/all.yml".to_owned(),
        Some("colour: red\n".to_owned()),
        "colour: blue\n",
    );
    for file in ["group_vars/web.yml", "host_vars/web2.yml", "host_vars/lb/main.yml"] {
        add(file.to_owned(), None, "colour: green\n");
    }
    inputs
}

#[test]
fn any_edit_that_changes_a_hosts_result_outdates_that_host() {
    let (mut changed, mut needless) = (0, 0);
    for mut seed in [1_u64, 2, 3] {
        let mut random = |bound: usize| {
            seed = seed
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            (seed >> 33) as usize % bound
        };
        let sandbox = Sandbox::new();
        sandbox.install_ansible();
        let site = local_site(&sandbox, "[[steps]]\nansible = ['site.yml']\n");
        let mut inputs = generate(&site, &mut random);
        let results = || -> [Value; 3] {
            let printed = site
                .run("ANSIBLE_STDOUT_CALLBACK=oneline ansible-playbook site.yml")
                .ok()
                .out;
            ["lb", "web1", "web2"].map(|host| printed.lines().filter(|it| it.starts_with(host)).collect())
        };
        site.run("tfleet configure").ok();
        let before = results();
        for _ in 0..8 {
            let (file, more) = inputs.swap_remove(random(inputs.len()));
            let (outdated, after) = site.while_edited(&file, more, || (site.outdated(), results()));
            for (index, host) in ["lb", "web1", "web2"].into_iter().enumerate() {
                let (has_changed, is_outdated) = (before[index] != after[index], outdated.contains(host));
                assert!(
                    is_outdated || !has_changed,
                    "{host} is current after {more:?} in {file}: {}",
                    site.read("site.yml")
                );
                changed += usize::from(has_changed);
                needless += usize::from(is_outdated && !has_changed);
            }
        }
    }
    println!("{changed} results changed, and each host was outdated. So were {needless} others");
    assert!(
        changed >= 10 && needless < changed,
        "{changed} changed, {needless} needlessly outdated"
    );
}
