//! tfleet reaches each host as Ansible would.

use serde_json::json;
use snapbox::str;

use crate::support::servers::Server;
use crate::support::sshd::{Machines, with};
use crate::support::{Sandbox, TERRAFORM};

/// Machine 2 is the gate, and machine 3 is `db`.
struct Team<'a> {
    machines: Machines<'a>,
    _servers: [Server; 2],
}

/// A project whose fleet gives only addresses.
fn wired() -> Sandbox {
    let sandbox = Sandbox::with("ansible/bin/ansible-vault");
    sandbox
        .install_ansible()
        .write(
            "fleet.yaml",
            "hosts:\n  gate: {address: 127.0.0.2}\n  db: {address: 127.0.0.3, groups: [private]}\n",
        )
        .write("ansible/ansible.cfg", "[ssh_connection]\nssh_args = -C\n")
        .write(
            "ansible/site.yml",
            "- hosts: all\n  gather_facts: false\n  tasks: [{raw: 'true'}]\n",
        );
    sandbox.run("tfleet init").ok();
    sandbox
}

impl<'a> Team<'a> {
    fn start(sandbox: &'a Sandbox) -> Self {
        let machines = Machines::new(sandbox);
        sandbox.run("cp ../id key").ok();
        Self {
            _servers: [machines.start(2), machines.start(3)],
            machines,
        }
    }

    /// A command that goes through the gate, and leaves a mark in the folder that it runs in.
    fn proxy_command(&self) -> String {
        let Machines { port, user, .. } = &self.machines;
        format!(
            "ssh -i ../key -o UserKnownHostsFile=gate-keys -o StrictHostKeyChecking=accept-new -p {port} -W %h:%p {user}@127.0.0.2"
        )
    }
}

fn reaches_db(sandbox: &Sandbox, line: &str) {
    let run = sandbox.run(&format!("{line} 'echo $HOME'")).ok();
    assert!(run.out.contains("machine3"), "{run}");
}

#[test]
fn group_vars_host_vars_and_the_config_all_count_with_templates_and_vaults() {
    let sandbox = wired();
    let team = Team::start(&sandbox);
    let Machines { port, user, .. } = &team.machines;
    sandbox
        .write("ansible/password", "open")
        .write("ansible/group_vars/all/vault.yml", format!("vault_user: {user}\n"))
        .write(
            "ansible/group_vars/all/vars.yml",
            "ansible_user: '{{ vault_user }}'\nansible_port: 1\n",
        )
        .write(
            "ansible/group_vars/private.yml",
            format!(
                "ansible_ssh_common_args: -o ProxyCommand=\"{}\"\n",
                team.proxy_command()
            ),
        );
    for host in ["gate", "db"] {
        sandbox.write(
            &format!("ansible/host_vars/{host}.yml"),
            format!("ansible_port: '{{{{ {port} + 0 }}}}'\n"),
        );
    }
    sandbox
        .run_in(
            "ansible",
            "ansible-vault encrypt --vault-password-file password group_vars/all/vault.yml",
        )
        .ok();
    let config = sandbox
        .read("ansible/ansible.cfg")
        .replace("[defaults]\n", "[defaults]\nprivate_key_file = ../key\n");
    sandbox.write("ansible/ansible.cfg", &config);
    sandbox.run("tfleet run db -- true").shows(str![[r#"
exit 2
--- stderr
error: Ansible cannot open ansible/group_vars/all/vault.yml, and so cannot say how to reach db: `ansible_user` has no value
 hint: give the right password with `vault_password_file` in ansible.cfg, or ANSIBLE_VAULT_PASSWORD_FILE
"#]]);
    sandbox
        .run("tfleet configure --ansible-args '--vault-password-file password'")
        .ok();
    assert!(sandbox.exists("ansible/gate-keys"));

    sandbox.write(
        "ansible/ansible.cfg",
        config.replace("[defaults]\n", "[defaults]\nvault_password_file = password\n"),
    );
    sandbox.write("../config", sandbox.run("tfleet render ssh-config").ok().out);
    for line in ["tfleet run db --", "tfleet ssh db", "ssh -F ../config db"] {
        sandbox.remove("ansible/gate-keys");
        reaches_db(&sandbox, line);
        assert!(sandbox.exists("ansible/gate-keys"), "`{line}` went round the gate");
    }
    let explained = sandbox.run("tfleet explain db --format json").ok().json();
    for (field, origin) in [
        ("user", "ansible/group_vars/all/vars.yml: ansible_user"),
        ("port", "ansible/host_vars/db.yml: ansible_port"),
        ("identity_file", "ansible/ansible.cfg: private_key_file"),
        (
            "proxycommand",
            "ansible/group_vars/private.yml: ansible_ssh_common_args",
        ),
    ] {
        assert_eq!(explained["connection"][field]["origin"], origin);
    }

    // The inventory script runs no Ansible, and still knows the name that the key is under.
    sandbox.write(
        "fleet.yaml",
        sandbox
            .read("fleet.yaml")
            .replace("127.0.0.3,", "127.0.0.3, machine_id: one,"),
    );
    sandbox.run("tfleet wait").ok();
    sandbox.write("fleet.yaml", sandbox.read("fleet.yaml").replace("one", "two"));
    let listed = sandbox
        .run("TFLEET_VERBOSE=1 ansible/tfleet-inventory --list")
        .ok()
        .never_says("running");
    assert!(
        listed
            .err
            .contains(&format!("the machine at [127.0.0.3]:{port} was replaced")),
        "{listed}"
    );
}

#[test]
fn a_jump_in_an_ssh_config_of_the_teams_is_followed_by_tfleet_and_salt() {
    let sandbox = wired();
    let team = Team::start(&sandbox);
    let Machines { port, user, .. } = &team.machines;
    sandbox
        .install("salt/bin/salt-ssh")
        .write("ansible/ssh.cfg", format!("Host 127.0.0.3\n ProxyJump door\nHost door\n HostName 127.0.0.2\nHost *\n Port {port}\n User {user}\n IdentityFile ../key\n"))
        .write("ansible/ansible.cfg", sandbox.read("ansible/ansible.cfg").replace("ssh_args = -C", "ssh_args = -F ssh.cfg"));
    sandbox.run("tfleet init --salt --no-provider").ok();
    for line in ["tfleet run db --", "salt-ssh db -r"] {
        reaches_db(&sandbox, line);
        assert!(
            sandbox
                .read(".tfleet/known_hosts")
                .contains(&format!("[127.0.0.2]:{port} ")),
            "`{line}` went round the gate"
        );
        sandbox.remove(".tfleet/known_hosts");
    }
    // Salt's own login stays its own.
    sandbox.append("etc/salt/master", "roster_defaults: {user: nobody}\n");
    assert_ne!(sandbox.run("salt-ssh db -r true").code, Some(0));
}

#[test]
fn a_declared_proxy_serves_salt_and_puppet_without_ansible() {
    let sandbox = Sandbox::with("salt/bin/salt-ssh");
    let team = Team::start(&sandbox);
    let (machines, command) = (&team.machines, team.proxy_command().replace("../key", "key"));
    let jump = format!("-J {}@127.0.0.2:{}", machines.user, machines.port);
    let declare = |arguments: &str| {
        machines.declare(json!({"db": with(machines.host(3), json!({"vars": {"ansible_ssh_common_args": arguments}}))}))
    };
    declare(&format!("-o ProxyCommand=\"{command}\""));
    sandbox.run("tfleet init --salt --puppet").ok();
    for line in ["salt-ssh db -r true", "tfleet puppet apply --noop"] {
        sandbox.run(line).ok();
        sandbox.remove("gate-keys");
    }
    declare(&jump);
    reaches_db(&sandbox, "salt-ssh db -r");
    assert!(sandbox.read(".tfleet/known_hosts").contains("[127.0.0.2]"));
}

#[test]
fn explain_shows_the_default_that_group_vars_beat() {
    let sandbox = wired();
    sandbox
        .append("tfleet.toml", "[[defaults]]\nuser = 'admin'\nport = 1\n")
        .write("fleet.yaml", "hosts: {db: {address: 127.0.0.3, groups: [private]}}")
        .write("ansible/group_vars/private.yml", "ansible_user: deploy\n");
    sandbox.run("tfleet explain db").shows(str![[r#"
exit 0
--- stdout
KIND        NAME        VALUE        ORIGIN
connection  address     "127.0.0.3"  fleet.yaml: hosts.db
connection  port        1            tfleet.toml: defaults[0]
connection  user        "deploy"     ansible/group_vars/private.yml: ansible_user
              overrode  "admin"      tfleet.toml: defaults[0]
group       private                  fleet.yaml: hosts.db
"#]]);
}

#[test]
fn what_ansible_cannot_evaluate_is_not_guessed() {
    let sandbox = wired();
    let team = Team::start(&sandbox);
    let all = format!(
        "ansible_port: {}\nansible_ssh_private_key_file: ../key\n",
        team.machines.port
    );
    sandbox
        .write("ansible/group_vars/all.yml", &all)
        .write("ansible/host_vars/db.yml", "ansible_host: '{{ later }}'\n");
    let run = sandbox.run("tfleet wait").exits(1);
    assert!(
        run.err.contains("1 ok, 1 failed")
            && run
                .err
                .contains("host_vars/db.yml: ansible_host: Ansible cannot evaluate"),
        "{run}"
    );

    sandbox.write("ansible/host_vars/db.yml", "ansible_password: [hunter2\n");
    let broken = sandbox.run("tfleet wait").refused().never_says("hunter2");
    assert!(broken.err.contains("host_vars/db.yml"), "{broken}");
    sandbox.append("tfleet.toml", "connection_settings = false\n");
    sandbox.run("tfleet render ssh-config").ok().never_says("Port");
}

#[test]
fn a_shut_vault_stops_up_before_the_apply_if_a_login_needs_it() {
    let sandbox = wired();
    sandbox
        .install(TERRAFORM)
        .declare_in_output(json!({"db": {"address": "127.0.0.3"}}));
    sandbox
        .write("tfleet.toml", "ansible.dir = 'ansible'\n")
        .write("password", "open")
        .write("ansible/group_vars/all/vault.yml", "vault_user: deploy\n");
    sandbox
        .run("ansible-vault encrypt --vault-password-file password ansible/group_vars/all/vault.yml")
        .ok();
    sandbox.write("ansible/group_vars/all/vars.yml", "ansible_user: '{{ vault_user }}'\n");
    let refused = sandbox.run("tfleet up --yes").refused();
    assert!(
        refused.err.contains("nothing was applied") && !sandbox.exists("terraform.tfstate"),
        "{refused}"
    );

    sandbox.remove("ansible/group_vars/all/vars.yml");
    sandbox
        .run("tfleet --from fleet.yaml render ssh-config db")
        .shows(str![[r#"
exit 0
--- stdout
Host db
  HostName 127.0.0.3
  UserKnownHostsFile [SANDBOX]/project/.tfleet/known_hosts
  StrictHostKeyChecking accept-new
  HashKnownHosts no
  UpdateHostKeys no

--- stderr
warning: Ansible cannot open ansible/group_vars/all/vault.yml, so no connection setting in it is used; give the right password with `vault_password_file` in ansible.cfg, or ANSIBLE_VAULT_PASSWORD_FILE
"#]]);
}

#[test]
fn a_relative_key_is_found_from_any_folder() {
    let sandbox = wired();
    let team = Team::start(&sandbox);
    let host = with(team.machines.host(3), json!({"identity_file": "key"}));
    sandbox
        .write("fleet.yaml", json!({"hosts": {"db": host}}).to_string())
        .write("deep/down/.keep", "");
    for (folder, line) in [
        ("deep/down", "tfleet -v run db -- true"),
        ("ansible", "ansible db -m raw -a true"),
        (
            "deep/down",
            "ANSIBLE_CONFIG=../../ansible/ansible.cfg ansible db -m raw -a true",
        ),
    ] {
        sandbox.run_in(folder, line).ok().never_says("asking Ansible");
    }
    assert_eq!(sandbox.run("find . -name known_hosts").words(), "./.tfleet/known_hosts");
}

#[test]
fn a_rosters_own_key_and_proxy_serve_tfleet_too() {
    let sandbox = Sandbox::with("salt/bin/salt-ssh");
    let team = Team::start(&sandbox);
    let Machines { port, user, .. } = &team.machines;
    let proxy = format!("ProxyCommand=\"{}\"", team.proxy_command().replace("../key", "key"));
    let entry = json!({"host": "127.0.0.3", "port": port, "user": user, "priv": "key", "ssh_options": [proxy]});
    sandbox
        .write("salt/Saltfile", "salt-ssh:\n  config_dir: etc\n")
        .write("salt/etc/roster", json!({"db": entry}).to_string());
    sandbox.run("mv key salt").ok();
    sandbox.run("tfleet init").ok();
    for (folder, line) in [(".", "tfleet run db -- true"), ("salt", "salt-ssh db -r true")] {
        sandbox.run_in(folder, line).ok();
        sandbox.remove("salt/gate-keys");
    }
}
