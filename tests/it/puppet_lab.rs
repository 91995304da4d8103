//! Puppet without a server, on a machine of its own. This test needs root.

use serde_json::json;

use crate::support::lab::Lab;

#[test]
fn facts_are_stored_and_a_disabled_agent_is_left_alone() {
    let lab = Lab::of_example("salt-master");
    lab.run("../lab/lab create node --key id.pub public=198.18.0.20").ok();
    let host = json!({"address": "198.18.0.20", "user": "deploy", "identity_file": "id", "roster": {"sudo": true}});
    let manifest = r#"
file { '/etc/vardir': content => "${settings::vardir} ${facts['os']['family']}" }
file { '/etc/copied': source => "puppet://${server_facts['servername']}/modules/own/a" }"#;
    lab.remove("main.tf");
    lab.write("tfleet.toml", "sources = ['fleet.json']")
        .write("fleet.json", json!({"hosts": {"node": host}}).to_string())
        .write("environment.conf", "modulepath = modules")
        .write("modules/own/files/a", "from the module")
        .write("manifests/site.pp", manifest);
    lab.run("tfleet wait").ok();
    lab.on("node", "puppet agent --disable 'disk swap'").ok();
    lab.run("tfleet puppet check").exits(1);
    assert_eq!(
        lab.run("tfleet puppet facts").ok().summary(),
        ["ok node: facts: its facts are stored"]
    );
    lab.run("tfleet puppet check").ok();

    let expected = ["FAILED node: puppet: its Puppet agent is disabled: disk swap; run `puppet agent --enable` there"];
    assert_eq!(lab.run("tfleet puppet apply").exits(1).summary(), expected);
    lab.on("node", "test -e /etc/copied").exits(1);
    lab.on("node", "puppet agent --enable").ok();
    lab.run("tfleet puppet apply").ok();
    let vardir = lab.on("node", "puppet config print vardir").words();
    assert_eq!(
        lab.on("node", "cat /etc/vardir /etc/copied").out,
        format!("{vardir} Debianfrom the module")
    );
}
