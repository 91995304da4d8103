//! Exported resources, compiled by real Puppet.

use serde_json::{Value, json};
use snapbox::str;

use crate::support::{Sandbox, resource};

pub fn site(hosts: &[&str], manifest: &str) -> Sandbox {
    let sandbox = Sandbox::with_fleet(json!({"hosts": hosts.iter().map(|name| (*name, json!({}))).collect::<Value>()}));
    sandbox.write("manifests/site.pp", manifest);
    sandbox
}

pub fn check(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox
        .run(&format!("tfleet puppet check --format json {arguments}"))
        .ok()
        .json()["nodes"]
        .take()
}

/// What a node collects, as `reference<exporter`.
pub fn collected(nodes: &Value, node: &str) -> Vec<String> {
    nodes[node]["collected"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, it)| format!("{name}<{}", it["from"].as_str().unwrap_or("-")))
        .collect()
}

const CHAIN: &str = r#"define probe ($port = undef) { }
define site () { @@probe { "probe ${title}": port => 80, tag => 'Public', require => Notify['ready'] } }
node 'app' { @@site { 'shop': } @@notify { 'unwanted': } }
node 'proxy' { Site <<| |>> }
node 'monitor' {
  notify { 'ready': }
  @@probe { 'own': port => 80 }
  Probe <<| tag == 'PUBLIC' and port != '80' or title == 'own' |>> { port => 8080 }
}
node 'idle' { }
"#;

#[test]
fn check_settles_and_recompiles_only_what_changed() {
    let sandbox = site(&["app", "idle", "monitor", "proxy"], CHAIN);
    let run = sandbox.run("tfleet puppet check --format json").shows(str![[r#"
exit 0
--- stdout
...
--- stderr
warning: nobody collects Notify[unwanted], exported by app (manifests/site.pp:3)
4 nodes settled in 3 rounds and 6 compilations
"#]]);
    let nodes = run.json()["nodes"].take();
    assert_eq!(
        collected(&nodes, "monitor"),
        ["Probe[own]<monitor", "Probe[probe shop]<proxy"]
    );
    let parameters = json!({"port": 8080, "tag": "Public", "require": "Notify[ready]"});
    assert_eq!(
        nodes["monitor"]["collected"]["Probe[probe shop]"],
        json!({"from": "proxy", "parameters": parameters, "file": "manifests/site.pp", "line": 2})
    );
    assert!(!sandbox.exists(".tfleet") && sandbox.run("ls -A ../home").out.is_empty());

    let catalog = sandbox
        .run("tfleet puppet catalog app --format json --type notify")
        .ok()
        .json();
    assert_eq!(
        (&catalog["resources"], &catalog["exported_resources"][0]["title"]),
        (&json!([]), &json!("unwanted"))
    );
    sandbox
        .run("tfleet puppet catalog monitor --type probe")
        .shows(str![[r#"
exit 0
--- stdout
# Resources
probe { "own":  # from monitor at manifests/site.pp:7
  port => 8080,
}

probe { "probe shop":  # from proxy at manifests/site.pp:2
  port    => 8080,
  tag     => "Public",
  require => "Notify[ready]",
}

# Exported resources
@@probe { "own":  # at manifests/site.pp:7
  port => 8080,
}
"#]]);
    sandbox.run("tfleet puppet graph").shows(str![[r#"
exit 0
--- stdout
flowchart LR
  n0["app"]
  n1["idle"]
  n2["monitor"]
  n3["proxy"]
  n0 -->|"Site"| n3
  n2 -->|"Probe"| n2
  n3 -->|"Probe"| n2
"#]]);
    sandbox.run("tfleet puppet graph --format dot").shows(str![[r#"
exit 0
--- stdout
digraph fleet {
  rankdir=LR;
  "app";
  "idle";
  "monitor";
  "proxy";
  "app" -> "proxy" [label="Site"];
  "monitor" -> "monitor" [label="Probe"];
  "proxy" -> "monitor" [label="Probe"];
}
"#]]);
}

#[test]
fn each_fault_names_the_resource_and_the_nodes() {
    let manifest = r#"define thing () { }
        node /^twin/ { @@notify { 'same': } }
        node 'both' { Notify <<| |>> }
        node 'needy' { @@thing { 'a': before => Service['absent'] } }
        node 'lacking' { Thing <<| |>> }
        node 'broken' { fail('no good') }
        node 'patient' { File <<| |>> exec { '/bin/true': require => File['/late'] } }
        node 'late' { @@file { '/late': } }"#;
    let sandbox = site(
        &[
            "both", "broken", "lacking", "late", "needy", "patient", "twin1", "twin2",
        ],
        manifest,
    );
    sandbox.run("tfleet puppet check --commit").shows(str![[r#"
exit 1
--- stdout
NODE     EXPORTS  COLLECTS  FROM
late     1        0
needy    1        0
patient  0        1         late
twin1    1        0
twin2    1        0
--- stderr
error: both: A duplicate resource was found while collecting exported resources, with the type and title Notify[same]
  Notify[same] is exported by twin1 (manifests/site.pp:2)
  Notify[same] is exported by twin2 (manifests/site.pp:2)
error: broken: Evaluation Error: Error while evaluating a Function Call, no good (file: manifests/site.pp, line: 6, column: 25)
error: lacking: Could not find resource 'Service[absent]' in parameter 'before'
  Thing[a] is exported by needy (manifests/site.pp:4)
error: the check found 3 errors
 hint: the facts of both, broken, lacking are not known yet; `tfleet puppet facts` gathers them
"#]]);
    assert!(!sandbox.exists(".tfleet/puppet/default.json"));
}

#[test]
fn exports_that_never_settle_are_named() {
    let growing = "define to_ping ($n) { @@to_pong { 'ball': n => $n + 1 } }\ndefine to_pong ($n) { @@to_ping { \"ball\": n => $n + 1 } }
        node 'ping' { To_ping <<| |>> }\nnode 'pong' { To_pong <<| |>> }";
    let sandbox = site(&["ping", "pong"], growing);
    sandbox.write(
        "store.yaml",
        "resources: {pong: {data: {resources: [{type: to_ping, title: ball, exported: true, parameters: {n: 0}}]}}}",
    );
    sandbox.run("tfleet puppet check --pdbfile store.yaml").shows(str![[r#"
exit 1
--- stdout
NODE  EXPORTS  COLLECTS  FROM
ping  1        1         pong
pong  0        0
--- stderr
warning: nobody collects To_pong[ball], exported by ping (manifests/site.pp:1)
error: no fixed point: after 25 rounds these exports still change:
  To_ping[ball] of pong (manifests/site.pp:2)
  To_pong[ball] of ping (manifests/site.pp:1)
error: the check found 1 error
"#]]);
}

const MESH: &str = "@@notify { \"${trusted['certname']} ${lookup('word', undef, undef, 'one')}\": }\nNotify <<| |>>";

#[test]
fn the_store_follows_the_fleet() {
    let sandbox = site(&["web1", "web2", "database"], MESH);
    check(&sandbox, "--commit");
    assert_eq!(
        (
            sandbox.mode(".tfleet/puppet/default.json"),
            sandbox.read(".tfleet/puppet/default.json").lines().nth(1)
        ),
        (0o600, Some("  \"version\": 1,"))
    );
    sandbox.run("tfleet puppet exports --title 'web*'").shows(str![[r#"
exit 0
--- stdout
TYPE    TITLE     FROM  SOURCE               PARAMETERS
Notify  web1 one  web1  manifests/site.pp:1  {}
Notify  web2 one  web2  manifests/site.pp:1  {}
"#]]);

    sandbox.write(
        "fleet.json",
        json!({
            "hosts": {"web1": {"vars": {"word": "two"}}, "databse": {}},
            "exports": [{"type": "notify", "title": "managed"}],
        })
        .to_string(),
    );
    let run = sandbox
        .run("tfleet puppet check --format json --commit")
        .shows(str![[r#"
exit 0
--- stdout
...
--- stderr
warning: the store has a node `database` that is not in the fleet; is it `databse`?
2 nodes settled in 2 rounds and 4 compilations
"#]]);
    assert_eq!(
        collected(&run.json()["nodes"], "web1"),
        [
            "Notify[databse one]<databse",
            "Notify[managed]<-",
            "Notify[web1 two]<web1"
        ]
    );
    assert_eq!(
        run.json()["nodes"]["web1"]["collected"]["Notify[managed]"]["file"],
        "fleet.json: exports[0]"
    );
    assert!(!sandbox.read(".tfleet/puppet/default.json").contains("web2"));
}

#[test]
fn a_store_of_a_later_format_is_refused() {
    site(&["web1"], MESH)
        .write(".tfleet/puppet/default.json", r#"{"version": 2}"#)
        .run("tfleet puppet exports")
        .shows(str![[r#"
exit 2
--- stderr
error: .tfleet/puppet/default.json: it has format 2, and this tfleet reads format 1
 hint: upgrade tfleet
"#]]);
}

#[test]
fn a_pdbfile_needs_no_terraform_and_keeps_what_people_wrote() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "manifests/site.pp",
        "class base { }\ninclude base\n@@notify { \"${facts['role']}\": }\nNotify <<| |>>",
    );
    let by_hand = "facts:\n  db.prod: {role: db}\nresources:\n  app.prod:\n    data:\n      resources:\n        \
        - {type: notify, title: by hand, exported: true, parameters: {require: 'Class[base]'}, sourcefile: 'null', sourceline: 1}\n        \
        - {type: notify, title: local, exported: false}\n";
    sandbox.write("store.yaml", by_hand);
    for arguments in ["", "--commit", ""] {
        let nodes = check(&sandbox, &format!("--pdbfile store.yaml {arguments}"));
        assert_eq!(
            collected(&nodes, "db.prod"),
            ["Notify[by hand]<app.prod", "Notify[db]<db.prod"]
        );
        assert_eq!(nodes["db.prod"]["collected"]["Notify[by hand]"]["file"], "store.yaml");
        assert_eq!(
            sandbox.read("store.yaml") == by_hand,
            sandbox.read("store.yaml").matches("transaction-uuid").count() == 0
        );
    }
    assert!(sandbox.read("store.yaml").contains("title: local") && sandbox.read("store.yaml").contains("title: db"));
    sandbox.write("manifests/site.pp", MESH);
    assert_eq!(
        collected(&check(&sandbox, "--nodes a,b"), "a"),
        ["Notify[a one]<a", "Notify[b one]<b"]
    );
    sandbox.run("tfleet puppet check").shows(str![[r#"
exit 2
--- stderr
error: there are no nodes: no state, no fleet document and no facts in the store
 hint: name them with --nodes a,b, or give a fleet document with --from
"#]]);
}

#[test]
fn vars_answer_hiera_beside_the_projects_own_data() {
    let sandbox = site(
        &[],
        "class app ($a, $b) { notify { 'n': message => [$a, $b, lookup('tfleet_groups')] } }\ninclude app",
    );
    let vars = json!({"app::a": "%{facts.kernel} ü", "classes": ["app"], "zone": "eu"});
    sandbox.write(
        "fleet.json",
        json!({"hosts": {"web": {"groups": ["front"]}}, "groups": {"front": {"vars": vars}}}).to_string(),
    );
    for (file, data) in [("hiera.yaml", "data"), ("other/own.yaml", "other/data")] {
        sandbox.write(
            file,
            "version: 5\nhierarchy: [{name: all, path: all.yaml, data_hash: yaml_data}]",
        );
        sandbox.write(&format!("{data}/all.yaml"), format!("app::a: loses\napp::b: {data}"));
    }
    for (arguments, b) in [("", "data"), ("--hiera other/own.yaml", "other/data")] {
        let catalog = sandbox
            .run(&format!(
                "tfleet puppet catalog web --type notify --format json {arguments}"
            ))
            .ok()
            .json();
        assert_eq!(
            catalog["resources"][0]["parameters"]["message"],
            json!(["%{facts.kernel} ü", b, ["front"]])
        );
    }

    sandbox
        .script("enc", "exec tfleet puppet enc \"$1\"")
        .write("agent.pp", "class app ($a) { notice(\"got ${a} in ${::zone}\") }");
    let own = "--confdir ../p --vardir ../p --codedir ../p --publicdir ../p --facts_terminus memory";
    sandbox
        .run(&format!(
            "puppet apply {own} --certname web --node_terminus exec --external_nodes {}/enc agent.pp",
            sandbox.dir.display()
        ))
        .shows(str![[r#"
exit 0
--- stdout
[..]Notice: Scope(Class[App]): got %{facts.kernel} ü in eu[..]
...
"#]]);
}

#[test]
fn salt_and_ansible_see_only_the_exports_that_are_shared() {
    let mut managed = resource(
        "tfleet_export.db",
        json!({"type": "Db", "title": "managed", "parameters": {"port": 5432, "key": "terraform-secret"}}),
    );
    managed["instances"][0]["sensitive_attributes"] =
        json!([[{"type": "get_attr", "value": "parameters"}, {"type": "index", "value": {"value": "key"}}]]);
    let sandbox = Sandbox::with_state(vec![
        resource("tfleet_host.a", json!({"name": "a"})),
        resource("tfleet_host.b", json!({"name": "b"})),
        managed,
    ]);
    let manifest = "define db ($port, $key) { }\n\
        node 'a' { @@db { 'own': port => 1, key => Sensitive('puppet-secret') } @@notify { 'private': } }\n\
        node 'b' { Db <<| |>> }";
    sandbox
        .write("manifests/site.pp", manifest)
        .run("tfleet puppet check --commit --format json")
        .shows(str![[r#"
exit 0
--- stdout
...
        "Db[managed]": {
...
        "Db[own]": {
...
--- stderr
warning: nobody collects Notify[private], exported by a (manifests/site.pp:2)
2 nodes settled in 2 rounds and 3 compilations
"#]])
        .never_says("-secret");
    sandbox
        .run("tfleet puppet catalog b --format json --show-sensitive")
        .shows(str![[r#"
exit 0
--- stdout
...
        "key": "puppet-secret"
...
      "sensitive_parameters": [
...
        "key": "terraform-secret"
...
"#]]);
    let shared = || sandbox.run("tfleet pillar b").ok().json()["tfleet"]["exports"].take();
    let parameters = || {
        shared()
            .as_array()
            .unwrap()
            .iter()
            .map(|export| export["parameters"].clone())
            .collect::<Value>()
    };
    assert_eq!(shared(), json!([]));
    sandbox.write("tfleet.toml", "[[share]]\ntype = 'db'\n");
    assert_eq!(parameters(), json!([{"port": 1}, {"port": 5432}]));
    assert_eq!(
        sandbox.run("tfleet --list").ok().json()["all"]["vars"]["tfleet_exports"],
        shared()
    );
    sandbox.append("tfleet.toml", "sensitive = true");
    assert_eq!(
        parameters(),
        json!([{"port": 1, "key": "puppet-secret"}, {"port": 5432, "key": "terraform-secret"}])
    );
}
