//! Real salt-ssh, on real sshd.

use serde_json::json;
use snapbox::str;

use crate::support::servers::free_port;
use crate::support::sshd::{Machines, with};
use crate::support::{Sandbox, TERRAFORM, TOFU};

/// examples/loopback with its machines running.
pub struct Loopback(pub Sandbox);

impl Loopback {
    pub fn start(sandbox: Sandbox) -> Self {
        Self::start_example(sandbox, "loopback")
    }

    /// Another example that has the same machines.
    pub fn start_example(mut sandbox: Sandbox, name: &str) -> Self {
        let user = sandbox.run("id -un").words();
        sandbox
            .set("TF_VAR_port", free_port())
            .set("TF_VAR_user", user)
            .copy_example(name);
        assert!(
            sandbox
                .command("./machines start")
                .stdout(std::process::Stdio::null())
                .stderr(std::process::Stdio::null())
                .status()
                .unwrap()
                .success()
        );
        Self(sandbox)
    }

    pub fn assert_minions_know_their_master(&self) {
        for minion in ["minion1", "minion2", "minion3"] {
            assert_eq!(
                self.0.read(&format!("run/{minion}/master.conf")),
                "master: 127.0.0.11\n"
            );
            self.0.remove(&format!("run/{minion}/master.conf"));
        }
    }
}

impl Drop for Loopback {
    fn drop(&mut self) {
        self.0.run("./machines stop");
    }
}

fn main_job(program: &str, salt: &str) {
    let example = Loopback::start(Sandbox::with(program));
    let (sandbox, name) = (&example.0, program.rsplit('/').next().unwrap());
    sandbox
        .install(salt)
        .install_ansible()
        .run("tfleet init --salt --ansible")
        .ok();
    sandbox.run(&format!("{name} apply -auto-approve")).ok();

    sandbox.script("../bin/counting", "echo \"$1\" >> calls; exec tfleet \"$@\"");
    sandbox.run("TFLEET_BIN=counting salt-ssh '*' state.apply").ok();
    example.assert_minions_know_their_master();
    assert_eq!(sandbox.read("run/master/minions"), "minion1\nminion2\nminion3\n");
    assert_eq!(
        sandbox.read("calls"),
        "salt-adapter\n",
        "four hosts read the state once"
    );

    sandbox.run("ansible-playbook site.yml").ok();
    example.assert_minions_know_their_master();
}

#[test]
fn the_main_job_with_terraform_and_current_salt() {
    main_job(TERRAFORM, "salt/bin/salt-ssh");
}

#[test]
fn the_main_job_with_opentofu_and_salt_3006() {
    main_job(TOFU, "salt-3006/bin/salt-ssh");
}

/// The hosts that a raw command reaches, which needs no Salt on them.
fn reached(sandbox: &Sandbox, target: &str) -> String {
    let returned = sandbox
        .run(&format!("salt-ssh --out=json --static {target} -r 'echo hello'"))
        .ok()
        .json();
    let mut names: Vec<&str> = returned
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, r)| r["stdout"] == "hello\n")
        .map(|(name, _)| name.as_str())
        .collect();
    names.sort_unstable();
    names.join(" ")
}

#[test]
fn the_roster_serves_every_target_and_the_folder_can_move() {
    let mut sandbox = Sandbox::with("salt/bin/salt-ssh");
    let machines = Machines::new(&sandbox);
    let _running = [2, 3].map(|number| machines.start(number));
    // The port and the key come from `roster_defaults`.
    let host = |number, os: &str| {
        with(
            machines.host(number),
            json!({"port": null, "identity_file": null, "facts": {"os": os}, "groups": [os]}),
        )
    };
    machines.declare(json!({"localhost": host(2, "debian"), "db": host(3, "rocky")}));
    let defaults = format!(
        "roster_defaults: {{port: {}, priv: {}, user: nobody}}\nnodegroups: {{own: 'd*'}}\n",
        machines.port,
        machines.key.display()
    );
    sandbox
        .write("etc/salt/master", defaults)
        .run("tfleet init --salt")
        .ok();
    std::fs::rename(&sandbox.dir, sandbox.outside("moved here")).unwrap();
    sandbox.dir = sandbox.outside("moved here");

    for (target, hosts) in [
        ("localhost", "localhost"),
        ("-E 'd.'", "db"),
        ("-L db,localhost", "db localhost"),
        ("-G os:debian", "localhost"),
        ("-N rocky", "db"),
        ("-N own", "db"),
        ("'* and not G@os:rocky'", "localhost"),
    ] {
        assert_eq!(reached(&sandbox, target), hosts, "{target}");
    }
    sandbox.write(
        "backwards.py",
        "def match(tgt, opts=None, minion_id=None):\n    return minion_id == tgt[::-1]\n",
    );
    sandbox.append("tfleet.toml", "[matchers.glob]\npython = 'backwards.py'\n");
    assert_eq!(reached(&sandbox, "bd"), "db");
}

#[test]
fn a_failure_of_tfleet_fails_salt_ssh() {
    for salt in ["salt/bin/salt-ssh", "salt-3006/bin/salt-ssh"] {
        let sandbox = Sandbox::with_fleet(json!({"hosts": {"a": {"address": "127.0.0.1", "port": 9}}}));
        sandbox.install(salt).run("tfleet init --salt").ok();
        sandbox.run("salt-ssh 'b*' test.ping").shows(str![[r#"
exit 1
--- stderr
error: no host matches `b*`
...
"#]]);
        sandbox
            .run("TFLEET_BIN=absent salt-ssh '*' test.ping")
            .shows(str![[r#"
exit 1
--- stderr
error: cannot run absent: No such file or directory; install tfleet, or set TFLEET_BIN to its path
"#]])
            .never_says("Traceback");
        sandbox
            .write("fleet.json", "{")
            .run("salt-ssh '*' test.ping")
            .shows(str![[r#"
exit 2
--- stderr
error: fleet.json: the JSON is cut off at line 1 column 1
...
"#]]);
    }
}

#[test]
fn the_pillar_adapter_works_without_the_roster() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"a": {"vars": {"own": 1}}}}));
    sandbox.run("tfleet init --salt").ok();
    let call = |minion: &str| {
        sandbox.run(&format!(
            "PYTHONPATH=ext/pillar python3 -c 'import tfleet; print(tfleet.ext_pillar(\"{minion}\", {{}}))'"
        ))
    };
    call("a").shows(str![[r#"
exit 0
--- stdout
{'own': 1, 'tfleet': {'hosts': {'a': {'address': 'a', 'groups': [], 'facts': {}}}, 'groups': {}, 'exports': [], 'self': {'name': 'a', 'address': 'a', 'groups': [], 'facts': {}}}}
"#]]);
    assert_eq!(call("stranger").ok().out, "{}\n");
    sandbox.write("fleet.json", "{");
    call("a").shows(str![[r#"
exit 1
--- stderr
...
RuntimeError: error: fleet.json: the JSON is cut off at line 1 column 1
...
"#]]);
}

#[test]
fn the_pillar_has_own_vars_and_only_what_is_public_of_others() {
    let sandbox = Sandbox::with_fleet(json!({
        "hosts": {
            "a": {"address": "192.0.2.1", "groups": ["web"], "vars": {"own": {"x": 1}}},
            "b": {"address": "192.0.2.2", "groups": ["db"], "password": "hunter2", "facts": {"os": "Debian"}, "vars": {"private": true}},
        },
        "groups": {"front": {"children": ["web"], "vars": {"own": {"y": 2}, "tls": true}}},
    }));
    let b = json!({"address": "192.0.2.2", "groups": ["db"], "facts": {"os": "Debian"}});
    let hosts = json!({"a": {"address": "192.0.2.1", "groups": ["front", "web"], "facts": {}}, "b": b});
    let own = json!({"name": "a", "address": "192.0.2.1", "groups": ["front", "web"], "facts": {}});
    let shared =
        json!({"self": own, "hosts": hosts, "groups": {"db": ["b"], "front": ["a"], "web": ["a"]}, "exports": []});
    assert_eq!(
        sandbox.run("tfleet pillar a").ok().json(),
        json!({"own": {"x": 1}, "tls": true, "tfleet": shared})
    );
    sandbox.append("tfleet.toml", "[salt]\npeers = 'N@db'");
    assert_eq!(
        sandbox.run("tfleet pillar a").ok().json()["tfleet"],
        json!({"self": own, "hosts": {"b": b}, "groups": {"db": ["b"]}, "exports": []})
    );
}

#[test]
fn init_keeps_the_users_settings_and_is_safe_to_run_again() {
    let sandbox = Sandbox::with_fleet(json!({}));
    sandbox
        .write("Saltfile", "# mine\nsalt-ssh:\n  config_dir: conf\n  max_procs: 5\n")
        .write("salt/top.sls", "");
    sandbox.write(
        "conf/master",
        "# mine\r\next_pillar:\r\n- cmd_yaml: cat x\r\n\r\n# also mine\r\ntimeout: 9\r\n",
    );
    sandbox.write(
        "ansible.cfg",
        "[defaults]\ninventory = hosts ; static\nforks: 9\n\n[ssh_connection]\nssh_common_args = -4\n",
    );
    sandbox.run("tfleet init --salt --ansible").ok();
    assert_eq!(
        sandbox.read("Saltfile"),
        "# mine\nsalt-ssh:\n  config_dir: conf\n  max_procs: 5\n"
    );
    let master = sandbox.read("conf/master");
    assert!(
        master.starts_with(
            "# mine\r\next_pillar:\r\n  - cmd_yaml: \"cat x\"\r\n  - tfleet: {}\r\n\r\n# also mine\r\ntimeout: 9\r\n"
        ),
        "{master}"
    );
    assert!(master.contains("file_roots:\r\n  base:\r\n    - salt\r\n"), "{master}");
    let config = sandbox.read("ansible.cfg");
    assert!(
        config.starts_with(
            "[defaults]\n\
        inventory = hosts, tfleet-inventory ; static\n\
        forks: 9\n\n\
        [ssh_connection]\n\
        ssh_common_args = -4 -o "
        ),
        "{config}"
    );
    sandbox
        .run("tfleet init --salt --ansible")
        .shows(str![[r#"
exit 0
--- stderr
warning: Ansible cannot read all that `inventory` in ansible.cfg lists, so [..]
everything is wired already
next: `tfleet configure`, or `salt-ssh '*' state.apply`
"#]])
        .never_says("wrote");
}

#[test]
fn init_lets_a_master_load_the_pillar_of_a_project_from_before_it_could() {
    let sandbox = Sandbox::with_fleet(json!({}));
    sandbox.write(
        "etc/salt/master",
        "root_dir: .tfleet/salt\nroster: tfleet\npillar_dirs: [ext/pillar]\n",
    );
    sandbox.run("tfleet init --salt").ok();
    let master = sandbox.read("etc/salt/master");
    assert!(master.contains("extension_modules: \"../../ext\"\n"), "{master}");
}
