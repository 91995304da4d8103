//! Without a server, a node gets what a server would give it.

use serde_json::{Value, json};

use crate::puppet::site;
use crate::support::Sandbox;

/// The messages of a node's `notify` resources, by their titles.
pub fn messages(sandbox: &Sandbox, arguments: &str) -> Value {
    let catalog = sandbox
        .run(&format!(
            "tfleet puppet catalog {arguments} --type notify --format json"
        ))
        .ok()
        .json();
    let resources = catalog["resources"].as_array().unwrap().iter();
    resources
        .map(|it| (it["title"].as_str().unwrap(), it["parameters"]["message"].clone()))
        .collect()
}

#[test]
fn vars_classify_a_node_and_give_it_its_trusted_facts() {
    let manifest = r#"
$port = lookup('port') + 1
class app ($size) { notify { 'class': message => $size } }
notify {
  'scope':    message => [$::zone, $port, $environment, $tfleet_groups, lookup('name')];
  'hiera':    message => [lookup('by_zone'), lookup('by_role'), lookup('by_environment')];
  'server':   message => [$server_facts['servername'], $server_facts['environment'], $trusted['authenticated']];
  'settings': message => [$settings::vardir, $settings::all_local['certdir'], $settings::environmentpath];
  'code':     message => file("${settings::environmentpath}/${environment}/data/eu.yaml");
}"#;
    let sandbox = site(&[], manifest);
    let vars = json!({
        "classes": ["app"], "app::size": 3, "zone": "eu", "port": 80, "name": "shop", "environment": "stage",
        "extension_requests": {"pp_role": "web"},
    });
    let levels = "['%{::zone}.yaml', '%{trusted.extensions.pp_role}.yaml', '%{environment}.yaml']";
    sandbox
        .write(
            "fleet.json",
            json!({"hosts": {"a": {"vars": vars, "groups": ["front"]}}}).to_string(),
        )
        .write(
            "hiera.yaml",
            format!("version: 5\nhierarchy: [{{name: all, paths: {levels}}}]"),
        )
        .write("data/eu.yaml", "by_zone: 1")
        .write("data/web.yaml", "by_role: 2")
        .write("data/stage.yaml", "by_environment: 3");
    let expected = json!({
        "class": 3,
        "scope": ["eu", 81, "stage", ["front"], "shop"],
        "hiera": [1, 2, 3],
        "server": ["puppet", "stage", "remote"],
        "settings": ["/opt/puppetlabs/puppet/cache", "/etc/puppetlabs/puppet/ssl/certs", "/etc/puppetlabs/code/environments"],
        "code": "by_zone: 1",
    });
    assert_eq!(messages(&sandbox, "a"), expected);
}

const POOL: &str = r#"
class web ($port = 80) { }
node /^web/ { include web if $facts['is_broken'] { fail('broken') } }
node 'lb' {
  notify { 'pool': message => puppetdb_query('resources[certname] { type = "Class" and title = "Web" }') }
}"#;

#[test]
fn a_query_sees_this_runs_catalogs_and_never_a_part_of_them() {
    let sandbox = site(&["lb", "web1", "web2"], POOL);
    assert_eq!(
        messages(&sandbox, "lb")["pool"],
        json!([{"certname": "web1"}, {"certname": "web2"}])
    );

    sandbox.run("tfleet puppet check --commit").ok();
    sandbox.write(
        "fleet.json",
        r#"{"hosts": {"lb": {}, "web1": {}, "web2": {"facts": {"is_broken": true}}}}"#,
    );
    let run = sandbox.run("tfleet puppet check").exits(1);
    assert!(
        run.err.contains("lb: its query on resources needs the catalog of web2"),
        "{run}"
    );
    assert!(run.err.contains("`tfleet puppet facts` gathers them"), "{run}");

    let refusals = [
        ("reports { }", "`reports` needs a PuppetDB"),
        (
            "nodes { report_timestamp > 1 }",
            "the field \"report_timestamp\" of `nodes` needs a PuppetDB",
        ),
        (
            "facts[avg(value)] { }",
            "the function `avg` with arguments needs a PuppetDB",
        ),
    ];
    let hosts: Value = refusals
        .iter()
        .enumerate()
        .map(|(n, (query, _))| (format!("n{n}"), json!({"vars": {"query": query}})))
        .collect();
    sandbox
        .write("fleet.json", json!({"hosts": hosts}).to_string())
        .write("manifests/site.pp", "puppetdb_query($query)");
    let run = sandbox.run("tfleet puppet check").exits(1);
    for (_, refusal) in refusals {
        assert!(run.err.contains(refusal), "{run}");
    }
}
