//! What the way that tfleet connects must not cost: a false failure, or a stale login.

use serde_json::{Map, json};

use crate::support::site::Site;
use crate::support::sshd::{Machines, with};
use crate::support::{Sandbox, tool};

#[test]
fn many_hosts_share_one_login_to_their_jump_host() {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let _running = [machines.start(2), machines.start_with(3, "MaxStartups 1")];
    let Machines { port, key, .. } = &machines;
    let trust = "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null";
    let gate = format!(
        "Host gate\nHostName 127.0.0.3\nPort {port}\nIdentityFile {}\n{trust}\n",
        key.display()
    );
    // ssh takes the home folder from the user database.
    let config = sandbox.outside("ssh_config");
    sandbox.script(
        "../bin/ssh",
        &format!("exec /usr/bin/ssh -F {} \"$@\"", config.display()),
    );

    for (way, in_config) in [
        (json!({"jump": "bastion"}), ""),
        (
            json!({"vars": {"ansible_ssh_common_args": "-o ProxyCommand='ssh -W %h:%p gate'"}}),
            "",
        ),
        (json!({}), "Host 127.0.0.2\nProxyJump gate\n"),
    ] {
        sandbox.write("../ssh_config", format!("{gate}{in_config}"));
        let host = |number| (format!("web{number}"), with(machines.host(2), way.clone()));
        let mut hosts: Map<_, _> = (1..=10).map(host).collect();
        hosts.insert("bastion".to_owned(), machines.host(3));
        machines.declare(hosts.into());
        sandbox.run("tfleet run 'web*' -- true").ok();
    }
}

/// `id` is a stand-in, since the test may not change this computer's users.
#[test]
fn a_step_logs_in_anew_only_after_one_that_changed_the_login() {
    let sandbox = Sandbox::new();
    let note = "[[steps]]\nrun = 'echo $SSH_CONNECTION >>~/log'\n";
    let site = Site::start(
        &sandbox,
        1,
        &format!("{note}{note}[[steps]]\nrun = 'echo docker >~/groups'\n{note}"),
    );
    site.script(
        &site.home(1, "bin/id"),
        "test \"$1\" = -G && cat ~/groups; exec /usr/bin/id \"$@\"",
    );
    site.run("tfleet configure").ok();
    let log = site.read(&site.home(1, "log"));
    let connections: Vec<&str> = log.lines().collect();
    assert!(
        connections[0] == connections[1] && connections[1] != connections[2],
        "{log}"
    );
}

#[test]
fn openssh_10_is_told_the_user_as_it_is_and_its_penalties_hide_no_cause() {
    let sandbox = Sandbox::with("openssh/bin/ssh");
    let mut machines = Machines::new(&sandbox);
    machines.sshd = tool("openssh/bin/sshd");
    let _running = machines.start_with(2, "PerSourcePenalties authfail:5 min:4");
    machines.declare(json!({"web": with(machines.host(2), json!({"user": "a%hb"}))}));
    let summary = sandbox.run("tfleet wait --timeout 3s").exits(1).summary();
    assert!(summary[0].contains("a%hb@127.0.0.2: Permission denied"), "{summary:?}");
}
