//! `init` looks through a repository before it writes.

use serde_json::json;
use snapbox::str;

use crate::support::tmux::Tmux;
use crate::support::{Cases, Sandbox, TERRAFORM, resource, state};

const CODE: &str = "resource \"aws_instance\" \"web\" {}\n";
const PARTIAL: &str = "terraform {\n backend \"s3\" {}\n}\n";
const PLAYBOOK: &str = "- hosts: all\n  tasks: []\n";
const UNIT: &str = "include { path = find_in_parent_folders() }\nterraform { source = \"git::x\" }\n";

type Files<'a> = &'a [(&'a str, &'a str)];

fn repository(files: Files) -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, text) in files {
        sandbox.write(name, text);
    }
    sandbox
}

fn snapshot_of_files(sandbox: &Sandbox) -> String {
    sandbox.run("sh -c 'find . -type f | sort | xargs cksum'").ok().out
}

#[test]
fn each_layout_gives_its_settings_and_a_second_run_changes_nothing() {
    let layouts: [(&str, &str, Files); 9] = [
        (
            "one module, with its own child and examples",
            "",
            &[
                ("infra/main.tf", "module \"a\" { source = \"./part\" }\n"),
                ("infra/part/main.tf", CODE),
                ("infra/secret.tfvars", ""),
                ("infra/terraform.tfvars", ""),
                ("modules/unused/main.tf", CODE),
                ("ansible.cfg", "[defaults]\ninventory = ./hosts\n"),
                ("hosts", "old.example\n"),
                ("playbooks/deploy.yml", PLAYBOOK),
            ],
        ),
        (
            "one module with a backend file for each environment",
            "",
            &[
                ("terraform/main.tf", PARTIAL),
                ("terraform/common.tfvars", ""),
                ("terraform/vars/staging.tfvars", ""),
                ("terraform/vars/prod.tfvars", ""),
                ("terraform/backends/stage.hcl", ""),
                ("terraform/backends/prod.hcl", ""),
            ],
        ),
        (
            "workspaces",
            "",
            &[
                ("tf/main.tf", "locals { name = terraform.workspace }\n"),
                ("tf/blue.tfvars", ""),
                ("tf/green.tfvars", ""),
            ],
        ),
        (
            "var files that a flag explains",
            "--workspaces",
            &[("tf/main.tf", CODE), ("tf/a.tfvars", ""), ("tf/b.tfvars", "")],
        ),
        (
            "an inventory for each environment",
            "",
            &[
                ("envs/stage/main.tf", CODE),
                ("envs/prod/network/main.tf", CODE),
                ("envs/prod/app/main.tf", CODE),
                ("bootstrap/main.tf", CODE),
                ("ansible/ansible.cfg", "[defaults]\ninventory = inventories/stage\n"),
                ("ansible/site.yml", PLAYBOOK),
                ("ansible/inventories/stage/hosts", "one\n"),
                ("ansible/inventories/prod/hosts", "two\n"),
                ("ansible/inventories/dev/hosts", "three\n"),
                ("ansible/inventories/prod/ec2.py", "#!/usr/bin/python3\n"),
            ],
        ),
        (
            "inventories under other names",
            "",
            &[
                ("envs/stage/main.tf", CODE),
                ("envs/prod/main.tf", CODE),
                ("ansible/site.yml", PLAYBOOK),
                ("ansible/staging", "one\n"),
                ("ansible/production", "two\n"),
            ],
        ),
        (
            "Terragrunt",
            "",
            &[
                ("live/terragrunt.hcl", ""),
                ("live/prod/eu/app/terragrunt.hcl", UNIT),
                ("live/prod/eu/db/terragrunt.hcl", UNIT),
                ("live/dev/app/terragrunt.hcl", UNIT),
            ],
        ),
        (
            "Salt in a folder of its own",
            "",
            &[
                ("infra/main.tf", CODE),
                ("salt/Saltfile", "salt-ssh:\n  config_dir: etc\n"),
                ("salt/etc/roster", "old: 192.0.2.9\n"),
                ("salt/states/top.sls", ""),
            ],
        ),
        (
            "no Terraform at all",
            "--no-provider",
            &[("ansible.cfg", ""), ("inventory.yml", "all: {hosts: {one: }}\n")],
        ),
    ];
    let mut cases = Cases::default();
    for (name, flags, files) in layouts {
        let sandbox = repository(files);
        let before = snapshot_of_files(&sandbox);
        let diff = sandbox.run(&format!("tfleet init --dry-run {flags}")).ok().out;
        assert_eq!(snapshot_of_files(&sandbox), before);
        let show = "grep -hv \"^#\" tfleet.toml; grep -rh \"^inventory\\|^root_dir\" --include ansible.cfg --include master . || true";
        cases.add(
            name,
            sandbox
                .run(&format!("sh -c 'tfleet init {flags} && {{ {show}; }}'"))
                .ok(),
        );
        assert!(
            sandbox
                .read("tfleet.toml")
                .lines()
                .all(|line| diff.contains(&format!("+{line}\n"))),
            "{diff}"
        );
        let changed = sandbox
            .run("find . -name '*.tf' -newer tfleet.toml -o -name terraform.d")
            .ok();
        assert_eq!(changed.out, "", "{name}");
        assert_eq!(sandbox.run("tfleet init --dry-run").ok().out, "", "{name}");
    }
    cases.show("init/layouts");
}

const TWO_MODULES: Files = &[("network/main.tf", CODE), ("app/main.tf", CODE)];

#[test]
fn without_a_terminal_a_choice_names_its_flag_and_nothing_is_written() {
    let with_code = |more: Files<'static>| [&[("infra/main.tf", CODE)], more].concat();
    let mut cases = Cases::default();
    for (files, answer) in [
        (TWO_MODULES.to_vec(), "--from app"),
        (
            with_code(&[("infra/a.tfvars", ""), ("infra/b.tfvars", "")]),
            "--var-file infra/a.tfvars",
        ),
        (
            with_code(&[("a/ansible.cfg", ""), ("b/ansible.cfg", "")]),
            "--ansible-dir b",
        ),
        (
            with_code(&[("ansible.cfg", ""), ("db.yml", PLAYBOOK), ("web.yml", PLAYBOOK)]),
            "--playbook web.yml",
        ),
        (
            with_code(&[("ansible.cfg", ""), ("hosts", "a\n"), ("inventory.ini", "b\n")]),
            "--inventory hosts",
        ),
    ] {
        let sandbox = repository(&files);
        let before = snapshot_of_files(&sandbox);
        cases.add(answer, sandbox.run("tfleet init").refused());
        assert_eq!(snapshot_of_files(&sandbox), before);
        sandbox.run(&format!("tfleet init {answer}")).ok();
        let chosen = answer.rsplit([' ', '/']).next().unwrap();
        assert!(
            sandbox.read("tfleet.toml").contains(&format!("\"{chosen}\"")),
            "{answer}"
        );
    }
    cases.show("init/choices");
}

#[test]
fn at_a_terminal_it_asks() {
    let sandbox = repository(TWO_MODULES);
    let terminal = Tmux::open(&sandbox);
    terminal.run("tfleet init");
    assert!(terminal.wait_for("Number:").contains("2  network"));
    terminal.type_line("2");
    terminal.wait_for("wrote tfleet.toml");
    assert!(sandbox.read("tfleet.toml").contains("dir = \"network\""));
}

#[test]
fn from_is_recorded_so_that_ansible_goes_on_working() {
    let sandbox = repository(&[("site.yml", PLAYBOOK), ("more.ini", "[old]\nkept\n")]);
    let hosts = vec![resource("ansible_host.a", json!({"name": "made"}))];
    sandbox
        .install_ansible()
        .write("../infra/terraform.tfstate", state(hosts));
    sandbox
        .run("tfleet init --ansible --from ../infra/terraform.tfstate")
        .ok();
    sandbox
        .append("tfleet.toml", "# mine\n")
        .run("tfleet init --from more.ini")
        .ok();
    assert_eq!(
        sandbox.run("ansible all --list-hosts").ok().words(),
        "hosts (2): made kept"
    );
    assert!(sandbox.read("tfleet.toml").ends_with("# mine\n") && !sandbox.exists("tfleet.tf"));

    let before = sandbox.read("tfleet.toml");
    for source in [
        "-",
        "gone",
        "postgres://me:hunter2@db/states",
        "'s3://a/b?secret_key=hunter2'",
    ] {
        sandbox
            .run(&format!("tfleet init --from {source}"))
            .refused()
            .never_says("hunter2");
    }
    assert_eq!(sandbox.read("tfleet.toml"), before);
}

#[test]
fn only_the_providers_that_are_used_or_asked_for_are_required() {
    let sandbox = repository(&[
        ("envs/stage/main.tf", "module \"m\" { source = \"../../modules/m\" }\n"),
        ("envs/prod/main.tf", "locals {}\n"),
        (
            "modules/m/main.tf",
            "resource \"tfleet_host\" \"a\" {\n name = \"a\"\n vars = { ansible_connection = \"local\" }\n}\n",
        ),
    ]);
    sandbox.install(TERRAFORM).run("tfleet init --salt").ok();
    let written = "sh -c 'find . -name tfleet.tf -o -name terraform.d | sort'";
    assert_eq!(
        sandbox.run(written).words(),
        "./envs/stage/terraform.d ./modules/m/tfleet.tf"
    );
    sandbox.run("tfleet --env stage plan").ok();
    sandbox.write(
        "envs/stage/more.tf",
        "resource \"ansible_group\" \"a\" { name = \"a\" }\n",
    );
    let unrequired = sandbox.run("tfleet --env stage plan").refused();
    assert!(unrequired.err.contains("run `tfleet init`"), "{unrequired}");
    sandbox.run("tfleet init --provider salt").ok();
    let required = sandbox.read("envs/prod/tfleet.tf");
    assert!(
        required.contains("tfleet/salt") && !required.contains("tfleet/tfleet\""),
        "{required}"
    );

    let without_folder = repository(&[("tfleet.toml", "terraform.dir = 'not-yet'\n")]);
    without_folder.run("tfleet init --ansible --no-provider").ok();
    assert!(!without_folder.exists("not-yet"));
}

#[test]
fn an_inventory_of_cloud_terraform_becomes_sources_and_settings() {
    let plugin = "plugin: cloud.terraform.terraform_state
backend_type: s3
backend_config: {bucket: states, key: app/main.tfstate, region: eu-west-1, secret_key: hunter2}
hostnames: ['tag:Name', private_dns, {name: id, prefix: ami}]
compose: {ansible_host: private_ip, ansible_user: \"'ubuntu'\", cores: cpu_core_count * 2,
  ansible_become_pass: \"'hunter2'\"}
groups: {web: tags.Role == 'web', big: cpu_core_count > 4}
keyed_groups: [{key: tags, prefix: tag}, {key: instance_type}, {key: ami | lower}, {key: tenancy, prefix: t, parent_group: x}]
provider_mapping: [{provider_name: x, types: [hcloud_server, odd_box]}]
";
    let config = ("ansible/ansible.cfg", "[defaults]\ninventory = terraform_state.yml\n");
    let mut cases = Cases::default();
    let show = |sandbox: &Sandbox, flags: &str| {
        let line = format!(
            "sh -c 'tfleet init {flags} && grep -hv \"^#\" tfleet.toml && grep -rh ^inventory --include ansible.cfg .'"
        );
        sandbox.run(&line).ok().never_says("hunter2")
    };
    cases.add(
        "a backend elsewhere",
        show(&repository(&[config, ("ansible/terraform_state.yml", plugin)]), ""),
    );
    let with_code = repository(&[
        config,
        (
            "ansible/terraform_state.yml",
            "plugin: cloud.terraform.terraform_state\nbackend_type: s3\nbackend_config: {bucket: a, key: b}\n",
        ),
        ("infra/main.tf", PARTIAL),
    ]);
    cases.add("the backend of a folder here", show(&with_code, ""));

    let provider = "plugin: cloud.terraform.terraform_provider\nproject_path: [app]\nbinary_path: /opt/tofu\n";
    let sandbox = repository(&[TWO_MODULES, &[("inventory.yml", provider)]].concat());
    sandbox.write(
        "app/terraform.tfstate",
        state(vec![resource("ansible_host.a", json!({"name": "made"}))]),
    );
    cases.add("a provider's, by --from", show(&sandbox, "--from inventory.yml"));
    cases.show("init/cloud-terraform");
    assert_eq!(sandbox.hosts(""), "made");
}

#[test]
fn a_converted_inventory_names_and_groups_the_machines_as_before() {
    let plugin = "plugin: cloud.terraform.terraform_state\nbackend_type: local\nbackend_config: {path: old.tfstate}\n\
        hostnames: [private_dns]\ncompose: {ansible_host: private_ip, ansible_user: '\"ubuntu\"', disk: 'disks[0].size'}\n\
        keyed_groups: [{key: \"tags.Jobs.split(',')\", separator: ''}, {key: tenancy, prefix: is}]\n\
        groups: {web: \"tags['Role'] == 'web'\"}\n";
    let sandbox = repository(&[
        ("ansible.cfg", "[defaults]\ninventory = inventory\n"),
        ("inventory/aws.terraform_state.yml", plugin),
        ("inventory/static", "kept\n"),
    ]);
    let machine = json!({"private_dns": "a.internal", "private_ip": "10.0.0.1", "public_ip": "192.0.2.1",
        "tags": {"Role": "web", "Jobs": "a,b"}, "tenancy": "shared", "disks": [{"size": 8}]});
    sandbox.write("old.tfstate", state(vec![resource("aws_instance.app", machine)]));
    sandbox.install_ansible().run("tfleet init").ok();
    sandbox.run("tfleet hosts --format table").shows(str![[r#"
exit 0
--- stdout
NAME        ADDRESS   USER    GROUPS
a.internal  10.0.0.1  ubuntu  a, app, b, is_shared, tag_Jobs_a_b, tag_Role_web, type_aws_instance, web
kept
"#]]);
    assert_eq!(sandbox.run("tfleet --host a.internal").ok().json()["disk"], 8);
    assert_eq!(
        sandbox.run("ansible all --list-hosts").ok().words(),
        "hosts (2): a.internal kept"
    );
}

#[test]
fn no_play_reaches_a_host_without_the_group_vars_of_its_environment() {
    let play = "- hosts: all\n  gather_facts: false\n  tasks: [{raw: 'echo {{ place | default(\"none\") }} > seen'}]\n";
    let code = r#"output "tfleet" { value = { hosts = { web = { vars = { ansible_connection = "local" } } } } }"#;
    let sandbox = repository(&[
        ("envs/stage/main.tf", code),
        ("envs/prod/main.tf", code),
        ("ansible/ansible.cfg", "[defaults]\ninventory = inventories/staging\n"),
        ("ansible/site.yml", play),
        ("ansible/inventories/staging/hosts", "[web_servers]\n"),
        ("ansible/inventories/staging/group_vars/all.yml", "place: one\n"),
        ("ansible/inventories/production/hosts", "[web_servers]\n"),
        ("ansible/inventories/production/group_vars/all.yml", "place: two\n"),
    ]);
    sandbox.install(TERRAFORM).install_ansible().run("tfleet init").ok();
    sandbox.run("tfleet --env prod up --yes").ok();
    assert_eq!(sandbox.read("ansible/seen"), "two\n");
    sandbox.remove("ansible/seen");
    let plain = sandbox.run_in("ansible", "TFLEET_ENV=prod ansible-playbook site.yml");
    assert!(!sandbox.exists("ansible/seen"), "{plain}");
    assert!(plain.err.contains("provided hosts list is empty"), "{plain}");
}

#[test]
fn the_next_command_names_the_playbook_that_was_found() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {}}));
    sandbox
        .write("ansible.cfg", "")
        .write("playbooks/deploy.yml", "- hosts: all\n");
    let run = sandbox.run("tfleet init").ok();
    assert!(run.err.ends_with("`ansible-playbook playbooks/deploy.yml`\n"), "{run}");
}
