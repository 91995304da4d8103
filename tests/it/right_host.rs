//! Work lands on the machine that it is meant for, with the values that are meant for that.

use serde_json::{Value, json};

use crate::support::site::Site;
use crate::support::sshd::{Machines, with};
use crate::support::{Sandbox, TERRAFORM, resource};

#[test]
fn a_state_that_publishes_reaches_its_own_target() {
    let sandbox = Sandbox::with("salt/bin/salt-ssh");
    let site = Site::start(&sandbox, 2, "");
    site.run("tfleet init --salt --no-provider").ok();
    let state = "{% for target in ['web2', 'nobody*'] %}
{% do salt['publish.publish'](target, 'cmd.shell', 'echo $SSH_CONNECTION >>TOUCHED', roster='tfleet') %}
{% endfor %}
version {{ pillar.app_version }}: test.nop";
    site.write(
        "srv/salt/app.sls",
        state.replace("TOUCHED", site.outside("touched").to_str().unwrap()),
    );
    site.write("srv/salt/top.sls", "base: {'*': [app]}");
    site.run("tfleet configure web1").ok();
    let servers: Vec<String> = site
        .read("../touched")
        .lines()
        .map(|it| it.split(' ').nth(2).unwrap().into())
        .collect();
    assert_eq!(servers, ["127.0.0.3"]);
}

fn declaring(sandbox: &Sandbox, name: &str, target: &str) {
    let host = "{ machine_id = terraform_data.db.id, groups = [\"data\"], vars = { ansible_connection = \"local\" } }";
    let code = format!(
        "resource \"terraform_data\" \"db\" {{}}\nlocals {{ spare = [\"cache\"] }}\n\
         output \"tfleet\" {{ value = {{ hosts = {{ {name} = {host} }} }} }}"
    );
    let step = format!("[[steps]]\nwhen = 'before-destroy'\ntarget = '{target}'\ncommand = ['touch', 'drained']");
    sandbox.write("main.tf", code).write("tfleet.toml", step);
}

#[test]
fn a_new_name_is_no_reason_to_drain_and_a_misspelt_group_is_refused() {
    let sandbox = Sandbox::with(TERRAFORM);
    declaring(&sandbox, "db", "N@data or N@cache");
    sandbox.run("tfleet up --yes").ok().never_says("cache`");
    declaring(&sandbox, "db1", "N@data");
    sandbox.run("tfleet up --yes").ok();
    assert!(!sandbox.exists("drained"));

    // The same where only the address tells the machine.
    for name in ["db1", "db2"] {
        declaring(&sandbox, name, "N@data");
        let by_address = sandbox
            .read("main.tf")
            .replace("machine_id = terraform_data.db.id", "address = terraform_data.db.input");
        sandbox.write(
            "main.tf",
            by_address.replace("\"db\" {}", "\"db\" { input = \"192.0.2.1\" }"),
        );
        sandbox.run("tfleet up --yes").ok();
        assert!(!sandbox.exists("drained"));
    }

    declaring(&sandbox, "db1", "N@dta");
    for command in ["up --yes -- -replace=terraform_data.db", "down --yes"] {
        let said = sandbox.run(&format!("tfleet {command}")).refused().err;
        assert!(
            said.contains("tfleet.toml: steps[0]: nothing defines a group `dta`"),
            "{said}"
        );
    }
    // A name that the code has and the state does not must not hide the machine either.
    declaring(&sandbox, "db1", "N@data");
    sandbox.run("tfleet down --yes").ok();
    assert!(sandbox.exists("drained"));
}

fn listed_by_ansible(sandbox: &Sandbox) -> Value {
    sandbox
        .install_ansible()
        .run("tfleet init --ansible --no-provider")
        .ok();
    sandbox.run("ansible-inventory --list").ok().json()
}

#[test]
fn one_machines_tags_cost_only_that_machine() {
    let machine = |name: &str, tags: Value| {
        resource(
            &format!("aws_instance.{name}"),
            json!({"id": name, "public_ip": "192.0.2.1", "tags": tags}),
        )
    };
    let sandbox = Sandbox::with_state(vec![
        machine("a", json!({"Name": "localhost"})),
        machine("b", json!({"Name": "all"})),
        machine("c", json!({"Name": "no-port", "Port": "ssh"})),
        machine("d", json!({"Name": "type_aws_instance"})),
        machine("e", json!({"Name": "good", "Port": "2222"})),
    ]);
    sandbox.write("tfleet.toml", "[discovery]\nport = 'tags.Port'\n");
    let listed = listed_by_ansible(&sandbox);
    let names: Vec<&String> = listed["_meta"]["hostvars"].as_object().unwrap().keys().collect();
    assert_eq!(names, ["aws_instance.a", "aws_instance.b", "good"]);
    let said = sandbox.run("tfleet hosts").ok().err;
    assert!(said.contains("aws_instance.c is left without an address"), "{said}");
}

#[test]
fn a_default_loses_to_every_group() {
    let sandbox = Sandbox::with_fleet(json!({
        "hosts": {"plain": {}, "filed": {"groups": ["files"]}, "declared": {"groups": ["fleet"]}},
        "groups": {"fleet": {"vars": {"size": "fleet", "ansible_ssh_user": "fleet"}}},
    }));
    sandbox.append(
        "tfleet.toml",
        "[[defaults]]\nuser = 'default'\nvars = { size = 'default' }\n",
    );
    sandbox.write("group_vars/files.yml", "{size: file, ansible_user: file}");
    let listed = listed_by_ansible(&sandbox);
    for (host, value) in [("plain", "default"), ("filed", "file"), ("declared", "fleet")] {
        assert_eq!(listed["_meta"]["hostvars"][host]["size"], value);
        let explained = sandbox.run(&format!("tfleet explain {host} --format json")).ok().json();
        assert_eq!(explained["connection"]["user"]["value"], value);
    }
    assert_eq!(sandbox.run("tfleet pillar declared").ok().json()["size"], "fleet");
    assert_eq!(
        sandbox.run("ansible ungrouped --list-hosts").ok().words(),
        "hosts (1): plain"
    );
}

#[test]
fn a_default_jump_host_outlasts_other_arguments_and_loses_to_another_way() {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let _running = [2, 3].map(|number| machines.start(number));
    let gate = machines.start(4);
    machines.declare(json!({"web": machines.host(2), "gate": machines.host(4)}));
    sandbox.append(
        "tfleet.toml",
        "[[defaults]]\njump = 'gate'\n[[steps]]\nansible = ['site.yml']\n",
    );
    sandbox.write("site.yml", "- {hosts: all, gather_facts: false, tasks: [raw: 'true']}");
    sandbox.write("group_vars/all.yml", "ansible_ssh_common_args: -o ConnectionAttempts=1");
    listed_by_ansible(&sandbox);
    sandbox.run("tfleet configure web").ok();
    drop(gate);
    sandbox
        .run("ansible web -m raw -a true -e ansible_ssh_args=-C")
        .exits(4);

    let Machines { port, key, .. } = &machines;
    let way = format!(
        "ssh -W %h:%p -p {port} -i {} -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null 127.0.0.3",
        key.display()
    );
    sandbox.write(
        "group_vars/all.yml",
        format!("ansible_ssh_common_args: -o ProxyCommand='{way}'"),
    );
    sandbox.run("tfleet configure web").ok();
}

#[test]
fn a_port_from_other_settings_finds_the_hosts_key() {
    for is_salts in [false, true] {
        let sandbox = Sandbox::with("salt/bin/salt-ssh");
        let machines = Machines::new(&sandbox);
        let declare =
            |more: Value| machines.declare(json!({"web": with(with(machines.host(2), json!({"port": null})), more)}));
        declare(json!({"machine_id": "first"}));
        if is_salts {
            sandbox.run("tfleet init --salt --no-provider").ok();
            sandbox.append(
                "etc/salt/master",
                &format!("roster_defaults: {{port: {}}}\n", machines.port),
            );
        } else {
            // ssh takes the home folder from the user database.
            sandbox.write("../ssh_config", format!("Port {}", machines.port));
            sandbox.script(
                "../bin/ssh",
                &format!(
                    "exec /usr/bin/ssh -F {} \"$@\"",
                    sandbox.outside("ssh_config").display()
                ),
            );
        }
        let log_in = || sandbox.run("tfleet run web -- true");
        let server = machines.start(2);
        log_in().ok();
        sandbox
            .install_ansible()
            .run("tfleet init --salt --ansible --no-provider")
            .ok();
        sandbox.run("salt-ssh web -r true").ok();
        sandbox.run("ansible web -m raw -a true -e ansible_ssh_args=-C").ok();
        drop(server);
        let server = machines.start(2);
        log_in().exits(1);
        declare(json!({"machine_id": "second"}));
        log_in().ok();
        drop(server);
        let server = machines.start(2);
        sandbox.run("tfleet forget web").ok();
        log_in().ok();

        let earlier = machines.public_key(2);
        drop(server);
        let _server = machines.start(2);
        declare(json!({"host_key": machines.public_key(2)}));
        log_in().ok();
        declare(json!({"host_key": earlier}));
        log_in().exits(1);
    }
}
