//! Repositories as people have them. `init` takes them as they are, and never leaves a tool worse off.

use serde_json::json;

use crate::support::farm::{BY_KEY, Farm};
use crate::support::site::Site;
use crate::support::sshd::Machines;
use crate::support::{Sandbox, TERRAFORM, resource, state};

const MACHINE: &str = "resource \"aws_instance\" \"web\" {}\n";
const PLAYBOOK: &str = "- hosts: all\n  tasks: []\n";

fn repository(files: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.install_ansible().write("infra/main.tf", MACHINE);
    for (name, text) in files {
        sandbox.write(name, text);
    }
    sandbox
}

fn listed(sandbox: &Sandbox) -> String {
    sandbox.run("ansible all --list-hosts").ok().words()
}

fn settings(sandbox: &Sandbox) -> serde_json::Value {
    toml::from_str(&sandbox.read("tfleet.toml")).unwrap()
}

#[test]
fn ansible_keeps_its_hosts_however_its_inventories_are_listed() {
    let (one, two) = (("one", "a\n"), ("two", "b\n"));
    let cases: [(&str, &[(&str, &str)]); 5] = [
        ("inventory = one,\n  two\n", &[one, two]),
        ("  inventory = one, two, gone\n  forks = 9\n", &[one, two]),
        (
            "inventory = one, two, broken.yml\n",
            &[one, two, ("broken.yml", "plugin: no.such.plugin\n")],
        ),
        (
            "inventory = hosts\ninventory_ignore_extensions = .ini\n",
            &[
                ("hosts/main", "a\nb\n"),
                ("hosts/local.ini", "controller ansible_connection=local\n"),
            ],
        ),
        (
            "inventory = hosts\n[inventory]\nignore_patterns = ^old\n",
            &[("hosts/main", "a\nb\n"), ("hosts/old/main", "gone\n")],
        ),
    ];
    for (config, files) in cases {
        let sandbox = repository(files);
        sandbox.write("ansible.cfg", format!("[defaults]\n{config}"));
        sandbox.run("tfleet init").ok();
        assert_eq!(listed(&sandbox), "hosts (2): a b", "{config}");
    }
}

#[test]
fn an_old_ansible_passes_over_ini_files_in_a_folder_and_so_does_the_fleet() {
    let sandbox = Sandbox::new();
    sandbox
        .install("ansible-2.15/bin/ansible-playbook")
        .write("ansible.cfg", "[defaults]\ninventory = inventory\n")
        .write("inventory/hosts", "a\n")
        .write("inventory/local.ini", "controller\n");
    sandbox.run("tfleet init --no-provider").ok();
    assert_eq!(sandbox.hosts(""), "a");

    sandbox.write("tfleet.toml", "sources = ['inventory']\n");
    let doctor = sandbox.run("tfleet doctor --no-logins").exits(1);
    assert!(doctor.out.contains("the host controller is gained"), "{doctor}");
}

#[test]
fn edits_that_would_change_what_a_host_gets_are_not_written() {
    let sandbox = repository(&[
        ("ansible.cfg", "[defaults]\ninventory = inventory/hosts\n"),
        ("inventory/hosts", "a\n"),
        ("inventory/group_vars/all.yml", "password: right\n"),
        ("playbooks/site.yml", PLAYBOOK),
        ("group_vars/all.yml", "password: unused\n"),
    ]);
    let refusal = sandbox.run("tfleet init").refused().never_says("unused");
    assert!(refusal.err.contains("a gets another value of password"), "{refusal}");
    assert!(!sandbox.exists("tfleet.toml") && !sandbox.exists("tfleet-inventory"));
}

#[test]
fn a_machine_that_an_inventory_lists_is_one_host() {
    let sandbox = repository(&[
        ("site.yml", PLAYBOOK),
        ("hosts", "[webs]\nwww ansible_host=192.0.2.1\n"),
    ]);
    let machine = |name: &str, ip: &str| {
        resource(
            &format!("aws_instance.{name}"),
            json!({"id": name, "public_ip": ip, "availability_zone": "z"}),
        )
    };
    let machines = vec![machine("web", "192.0.2.1"), machine("db", "192.0.2.2")];
    sandbox.write("infra/terraform.tfstate", state(machines));
    sandbox.run("tfleet init").ok();
    assert_eq!(
        (sandbox.hosts("'N@webs and G@zone:z'"), sandbox.hosts("")),
        ("www".into(), "aws_instance.db www".into())
    );

    sandbox.script(
        "cloud.sh",
        r#"echo '{"all": ["192.0.2.2"], "_meta": {"hostvars": {}}}'"#,
    );
    sandbox.write(
        "ansible.cfg",
        sandbox.read("ansible.cfg").replace("= hosts,", "= hosts, cloud.sh,"),
    );
    let doctor = sandbox.run("tfleet doctor --no-logins").exits(1);
    assert!(doctor.out.contains("db and 192.0.2.2 are one machine"), "{doctor}");
}

#[test]
fn each_layout_is_understood_without_a_question() {
    let network = "resource \"aws_vpc\" \"main\" {}\n";
    let cases: [(&[(&str, &str)], serde_json::Value); 7] = [
        (
            &[
                ("network/main.tf", network),
                ("old/main.tf", MACHINE),
                ("terraform.tfstate", "{}"),
                ("versions.tf", ""),
            ],
            json!({}),
        ),
        (
            &[
                ("test/infra/main.tf", MACHINE),
                ("terraform-modules/vm/main.tf", MACHINE),
            ],
            json!({}),
        ),
        (
            &[
                ("Puppet/manifests/site.pp", ""),
                ("Puppet/modules/a/manifests/init.pp", ""),
            ],
            json!({"puppet": {"dir": "Puppet"}}),
        ),
        (
            &[
                ("ops/playbooks/web.yml", PLAYBOOK),
                ("ops/playbooks/backup.yml", PLAYBOOK),
            ],
            json!({"ansible": {"dir": "ops", "playbook": "playbooks/web.yml"}}),
        ),
        (
            &[
                ("site.yml", PLAYBOOK),
                ("environments/common/inventory/hosts", "a\n"),
                ("environments/common/files/motd.j2", "hello\n"),
            ],
            json!({"sources": ["infra", "environments/common/inventory"]}),
        ),
        (
            &[
                ("site.yml", PLAYBOOK),
                ("inventory/sample/hosts", "node1\n"),
                ("inventory/hosts.j2", "a\n"),
            ],
            json!({}),
        ),
        (
            &[("config/states/top.sls", ""), ("config/pillars/top.sls", "")],
            json!({}),
        ),
    ];
    for (files, mut expected) in cases {
        let sandbox = repository(files);
        sandbox.run("tfleet init").ok();
        expected["terraform"] = json!({"dir": "infra"});
        expected["discovery"] = settings(&sandbox)["discovery"].take();
        assert_eq!(settings(&sandbox), expected);
        assert!(!sandbox.exists("manifests"));
        if sandbox.exists("config") {
            assert!(sandbox.read("etc/salt/master").contains("config/pillars"));
        }
    }
}

#[test]
fn one_run_names_every_open_question_and_no_playbook_that_is_not_there() {
    let sandbox = repository(&[("other/main.tf", MACHINE), ("db.yml", PLAYBOOK), ("web.yml", PLAYBOOK)]);
    let refusal = sandbox.run("tfleet init").refused();
    assert!(refusal.err.contains("--playbook and --from"), "{refusal}");
    repository(&[("ansible.cfg", "")])
        .run("tfleet init")
        .ok()
        .never_says("site.yml");
}

#[test]
fn salt_settings_that_turn_off_host_key_checks_are_named() {
    for options in ["ignore_host_keys: true", "ssh_options: [StrictHostKeyChecking=no]"] {
        let sandbox = repository(&[("Saltfile", &format!("salt-ssh:\n  {options}\n"))]);
        let said = sandbox.run("tfleet init").ok().err + &sandbox.run("tfleet doctor --no-logins").exits(1).out;
        assert_eq!(said.matches("turns host key checking off").count(), 2, "{said}");
    }
}

const WRITTEN: &str = r#"
resource "local_file" "inventory" {
  filename = "${path.module}/inventory/hosts"
  content  = "[webs]\n${join("", [for name, it in terraform_data.web : "LINE\n"])}[webs:vars]\ntier=front\n"
}
"#;

/// The machines of a farm, as hosts of an inventory that Terraform writes.
fn farm_with_written_inventory(line: &str) -> Farm {
    let machines = &BY_KEY[..BY_KEY.find("resource \"tfleet_host\"").unwrap()];
    let steps = "[[steps]]\nwhen = 'health'\ntarget = 'N@webs'\n\
        command = ['sh', '-c', 'echo check $(tfleet hosts --format json | grep -o \"127[.0-9]*\" | cut -d. -f4 | uniq) >>../log']\n";
    let play = "- hosts: webs\n  gather_facts: false\n  tasks: [assert: {that: 'tier == \"front\" and beside'}]\n";
    Farm::with_steps(
        TERRAFORM,
        steps,
        &[
            ("main.tf", &(machines.to_owned() + &WRITTEN.replace("LINE", line))),
            ("ansible.cfg", "[defaults]\ninventory = inventory/hosts\n"),
            ("inventory/group_vars/webs.yml", "beside: true\n"),
            ("site.yml", play),
        ],
    )
}

#[test]
fn an_inventory_that_terraform_writes_is_read_from_the_state_and_followed_through_a_rollout() {
    let farm = farm_with_written_inventory("${name} ansible_host=${it.output.address}");
    farm.remove("inventory/hosts");
    assert_eq!(listed(&farm), "hosts (3): web1 web2 web3");
    assert_eq!(farm.run("tfleet plan").ok().out, "No host comes, changes or goes.\n");

    farm.write("../full-web3", "");
    farm.run("tfleet up --yes -- -var image=v2").exits(2);
    let log = farm.log();
    let checks_between = |from: &str, to: &str| &log[log.find(from).unwrap()..log.find(to).unwrap()];
    assert!(
        checks_between("make web1", "end web2").contains("check 21 12 13"),
        "{log}"
    );
    assert!(
        checks_between("make web2", "end web3").contains("check 21 22 13"),
        "{log}"
    );
    assert_eq!(farm.run("tfleet --host web2").json()["ansible_host"], "127.0.0.22");
    assert_eq!(listed(&farm), "hosts (3): web1 web2 web3");
    farm.run("tfleet plan -- -var image=v2").ok().never_says("destroy web");
    farm.remove("../full-web3");
    farm.run("tfleet up --yes -- -var image=v2").ok();
    farm.assert_finished("-var image=v2");
}

#[test]
fn such_an_inventory_outlasts_an_apply_that_fails_outside_a_rollout() {
    let farm = farm_with_written_inventory("${name} ansible_host=${it.output.address}");
    farm.write("../full-web4", "");
    farm.run("tfleet up --yes -- -var size=4").exits(2);
    assert_eq!(listed(&farm), "hosts (3): web1 web2 web3");
    farm.remove("../full-web4");
    farm.run("tfleet up --yes --outdated -- -var size=4").ok();
    assert_eq!(farm.hosts(""), "web1 web2 web3 web4");
}

#[test]
fn hosts_that_such_an_inventory_names_by_their_addresses_are_replaced_in_turn() {
    let farm = farm_with_written_inventory("${it.output.address}");
    farm.run("tfleet up --yes -- -var image=v2 -var size=2").ok();
    let log = farm.log();
    let between = &log[log.find("make web1").unwrap()..log.find("end web2").unwrap()];
    assert!(between.contains("check") && between.contains("21"), "{log}");
    assert_eq!(farm.hosts(""), "127.0.0.21 127.0.0.22");
    farm.assert_finished("-var image=v2 -var size=2");
}

#[test]
fn a_check_that_passes_nowhere_does_not_take_a_fleet_from_before_tfleet_at_once() {
    let sandbox = Sandbox::new();
    let steps = "[[steps]]\nwhen = 'drain'\nrun = 'touch ~/drained'\n[[steps]]\nrun = 'touch ~/released'\n\
        [[steps]]\nwhen = 'health'\nrun = 'test -e ~/released -a ! -e ~/bad'";
    let site = Site::start(&sandbox, 3, steps);
    site.write(&site.home(1, "bad"), "");
    for _ in 0..2 {
        assert_eq!(site.run("tfleet configure --outdated").exits(1).batches(), ["web1"]);
        assert!(site.exists(&site.home(1, "drained")) && !site.exists(&site.home(2, "released")));
    }
    site.remove(&site.home(1, "bad"));
    assert_eq!(
        site.run("tfleet configure --outdated").ok().batches(),
        ["web1", "web2", "web3"]
    );
    assert!(site.exists(&site.home(3, "drained")));
}

#[test]
fn a_first_step_may_shut_its_own_login() {
    for (keyword, arguments) in [
        ("", ", '--private-key', '../image'"),
        ("  vars: {ansible_private_key_file: ../image}\n", ""),
    ] {
        let sandbox = Sandbox::new();
        let machines = Machines::new(sandbox.install_ansible());
        sandbox
            .run("sh -c 'ssh-keygen -q -t ed25519 -N \"\" -f ../image && cp ../image.pub ../open'")
            .ok();
        let (open, lasting) = (sandbox.outside("open"), machines.key.display());
        let _server = machines.start_with(2, &format!("AuthorizedKeysFile {}", open.display()));
        let mut host = machines.host(2);
        host.as_object_mut().unwrap().remove("identity_file");
        let play = |more: &str, command: &str| {
            format!("- hosts: all\n  gather_facts: false\n{more}  tasks: [raw: '{command}']\n")
        };
        let steps = format!("[[steps]]\nansible = ['first.yml'{arguments}]\n[[steps]]\nansible = ['site.yml']\n");
        sandbox
            .write("fleet.json", json!({"hosts": {"web": host}}).to_string())
            .write("tfleet.toml", format!("sources = ['fleet.json']\n{steps}"))
            .write("ansible.cfg", format!("[defaults]\nprivate_key_file = {lasting}\n"))
            .write(
                "first.yml",
                play(keyword, &format!("cp {lasting}.pub {}", open.display())),
            )
            .write("site.yml", play("", "echo ran >>$HOME/runs"));
        sandbox.run("tfleet init --ansible").ok();
        sandbox.run("tfleet configure").ok();
        sandbox.run("rm -r .tfleet/logins").ok();
        sandbox.run("tfleet status").ok();
        let again = sandbox.run("tfleet configure").ok().summary();
        assert!(again[0].contains("skipped, since its login is shut"), "{again:?}");
        assert_eq!(
            sandbox
                .run("tfleet run web -- 'cat $HOME/runs'")
                .ok()
                .out
                .matches("ran")
                .count(),
            2
        );
        sandbox.run("tfleet status").ok();
    }
}

#[test]
fn one_answer_is_enough_where_the_rest_follows_from_it() {
    let remote = "module \"a\" { source = \"git::https://example.com/worker\" }\n";
    let sandbox = Sandbox::new();
    sandbox
        .write("keys/main.tf", "resource \"tls_private_key\" \"a\" {}\n")
        .write("nodes/main.tf", remote);
    sandbox.run("tfleet init --no-provider").ok();
    assert!(sandbox.read("tfleet.toml").contains("dir = \"nodes\""));

    let sandbox = repository(&[
        ("infra/ansible/site.yml", PLAYBOOK),
        ("shop/main.tf", MACHINE),
        ("shop/ansible/site.yml", PLAYBOOK),
    ]);
    sandbox.run("tfleet init").exits(2).never_says("--ansible-dir");
    sandbox.run("tfleet init --from shop").ok();
    assert!(sandbox.read("tfleet.toml").contains("dir = \"shop/ansible\""));
}
