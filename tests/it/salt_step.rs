//! What `up` makes of a real salt-ssh run, and what top files see of the fleet.

use serde_json::json;
use snapbox::str;

use crate::support::servers::Server;
use crate::support::sshd::{Machines, with};
use crate::support::{Cases, Sandbox, TERRAFORM};

const SALTS: [&str; 2] = ["salt/bin/salt-ssh", "salt-3006/bin/salt-ssh"];

/// The hosts `lb1`, in the group `lb`, and `web1`, which has a secret var.
fn fleet(salt: &str) -> (Sandbox, [Server; 2]) {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = Machines::new(&sandbox);
    let running = [2, 3].map(|number| machines.start(number));
    sandbox.declare_in_output(json!({
        "lb1": with(machines.host(2), json!({"groups": ["lb"], "facts": {"zone": "east"}})),
        "web1": with(machines.host(3), json!({"vars": {"api_token": "t0ken".repeat(120)}})),
    }));
    sandbox.install(salt).run("tfleet init --salt --no-provider").ok();
    (sandbox, running)
}

#[test]
fn a_top_file_that_does_not_render_fails_every_host() {
    for salt in SALTS {
        let (sandbox, _running) = fleet(salt);
        sandbox.write("srv/salt/top.sls", "base: {{ undefined_name }}");
        let run = sandbox.run("tfleet up --yes").exits(1);
        run.shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 2 failed
FAILED lb1: salt: Unable to render top file: Jinja variable 'undefined_name' is undefined
FAILED web1: salt: Unable to render top file: Jinja variable 'undefined_name' is undefined
note: `tfleet logs` shows all that the steps printed
error: 2 of 2 hosts failed: lb1, web1
 hint: `tfleet up --changed` finishes the work
"#]]);
    }
}

#[test]
fn a_pillar_that_does_not_render_fails_its_host() {
    for salt in SALTS {
        let (sandbox, _running) = fleet(salt);
        sandbox
            .write("srv/salt/top.sls", "base: {'*': [good]}")
            .write("srv/salt/good.sls", "fine: test.nop");
        sandbox
            .write("srv/pillar/top.sls", "base: {web1: [bad]}")
            .write("srv/pillar/bad.sls", "a: {{ undefined }}");
        sandbox.run("tfleet up --yes").shows(str![[r#"
exit 1
--- stderr
...
Summary: 1 ok, 1 failed
ok     lb1: salt: 0 states changed
FAILED web1: salt: Pillar failed to render with the following messages: Rendering SLS 'bad' failed. Please see master log for details.
note: `tfleet logs` shows all that the steps printed
error: 1 of 2 hosts failed: web1
 hint: `tfleet up --changed` finishes the work
"#]]);
    }
}

#[test]
fn one_hosts_failure_does_not_hide_that_another_has_no_python() {
    for salt in SALTS {
        let (sandbox, _running) = fleet(salt);
        let machines = Machines::new(&sandbox);
        let _without_python = machines.start_with(4, &format!("SetEnv PATH={}", sandbox.outside("shells").display()));
        sandbox
            .run("sh -c 'mkdir ../shells && ln -s /bin/sh /bin/cat /bin/rm ../shells'")
            .ok();
        sandbox.write("extra.json", json!({"hosts": {"bare": machines.host(4)}}).to_string());
        sandbox.write(
            "tfleet.toml",
            "sources = ['.', 'extra.json']\n[[steps]]\nsalt = ['cmd.run', 'false']",
        );
        sandbox.run("tfleet up --yes -L bare,web1").shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 2 failed
FAILED bare: salt: [..]ERROR: Unable to locate appropriate python command
FAILED web1: salt: salt-ssh failed with exit 20, without saying for which host; this one returned: [..]command not found
error: 2 of 2 hosts failed: bare, web1
 hint: `tfleet up --changed --matcher=list bare,web1` finishes the work
"#]]);
    }
}

#[test]
fn a_long_secret_in_a_failed_state_is_hidden_whole() {
    let (sandbox, _running) = fleet(SALTS[0]);
    let mut code: serde_json::Value = serde_json::from_str(&sandbox.read("main.tf.json")).unwrap();
    code["output"]["tfleet"]["sensitive"] = true.into();
    sandbox.write("main.tf.json", code.to_string());
    let state = "login:\n  test.fail_without_changes:\n    - comment: refused {{ pillar['api_token'] }}";
    sandbox
        .write("srv/salt/top.sls", "base: {web1: [login]}")
        .write("srv/salt/login.sls", state);
    let run = sandbox.run("tfleet up -v --yes web1").exits(1).never_says("t0ken");
    assert_eq!(
        run.summary(),
        ["FAILED web1: salt: 1 state failed: login: refused (sensitive)"]
    );
}

#[test]
fn a_group_is_a_nodegroup_in_state_and_pillar_top_files() {
    let top = "
base:
  lb: [{match: nodegroup}, by_nodegroup]
  'N@lb and lb*': [by_compound]
  'not N@lb': [by_negation]
  'N@empty': [by_empty]
";
    for salt in SALTS {
        let (sandbox, _running) = fleet(salt);
        sandbox.write("tfleet.toml", "[groups]\nempty = 'nobody*'");
        sandbox.run("terraform apply -auto-approve").ok();
        sandbox.write("srv/salt/top.sls", top).write("srv/pillar/top.sls", top);
        for name in ["by_nodegroup", "by_compound", "by_negation", "by_empty"] {
            sandbox.write(&format!("srv/pillar/{name}.sls"), format!("matched: {{{name}: true}}"));
        }
        let ask = |function: &str| {
            sandbox
                .run(&format!("salt-ssh '*' --static --out=json {function}"))
                .ok()
                .json()
        };
        let states = json!({"lb1": {"base": ["by_nodegroup", "by_compound"]}, "web1": {"base": ["by_negation"]}});
        assert_eq!(ask("state.show_top"), states, "{salt}");
        let pillars = json!({"lb1": {"by_nodegroup": true, "by_compound": true}, "web1": {"by_negation": true}});
        assert_eq!(ask("pillar.get matched"), pillars, "{salt}");
    }
}

#[test]
fn a_host_finds_its_own_name_groups_and_facts_in_the_pillar() {
    let (sandbox, _running) = fleet(SALTS[0]);
    sandbox.run("terraform apply -auto-approve").ok();
    let expected = json!({"name": "lb1", "address": "127.0.0.2", "groups": ["lb"], "facts": {"zone": "east"}});
    assert_eq!(
        sandbox
            .run("salt-ssh lb1 --out=json pillar.get tfleet:self")
            .ok()
            .json()["lb1"],
        expected
    );
    assert_eq!(sandbox.run("tfleet pillar lb1").ok().json()["tfleet"]["self"], expected);
}

#[test]
fn a_top_file_target_that_salt_cannot_evaluate_fails_the_step() {
    let (sandbox, _running) = fleet(SALTS[0]);
    sandbox.write("srv/salt/good.sls", "fine: test.nop");
    let mut cases = Cases::default();
    for target in ["web1 and (", "not N@absent"] {
        sandbox.write("srv/salt/top.sls", format!("base: {{'*': [good], '{target}': [good]}}"));
        cases.add(target, sandbox.run("tfleet up --yes web1").exits(1));
    }
    cases.show("salt-step/invalid-targets");
}

#[test]
fn a_top_file_target_on_a_group_that_is_empty_here_matches_nothing() {
    let (sandbox, _running) = fleet(SALTS[0]);
    let top = "base: {'*': [good], 'N@absent': [bad], 'N@absent and web*': [bad], 'web* and N@absent': [bad]}";
    sandbox
        .write("srv/salt/good.sls", "fine: test.nop")
        .write("srv/salt/top.sls", top);
    assert_eq!(
        sandbox.run("tfleet up --yes web1").ok().summary(),
        ["ok web1: salt: 0 states changed"]
    );
}
