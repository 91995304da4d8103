//! `tfleet puppet sync` to the settings of a server that is not running. Real Puppet reads what it has published.

use serde_json::{Value, json};

use crate::support::Sandbox;

const HIERA: &str = "# Mine.\r\nversion: 5\r\nhierarchy:\r\n  # First.\r\n  - name: own\r\n    path: own.yaml\r\n";

/// A project, and the settings of its server in `../server`.
fn project(hosts: Value) -> Sandbox {
    let sandbox =
        Sandbox::with_fleet(json!({"hosts": hosts, "groups": {"front": {"vars": {"zone": "eu", "port": 80}}}}));
    let [server, user, group] = [
        sandbox.outside("server").display().to_string(),
        sandbox.run("id -un").words(),
        sandbox.run("id -gn").words(),
    ];
    let folders = String::from_iter(
        ["codedir", "vardir", "ssldir", "cadir", "publicdir", "logdir", "rundir"]
            .map(|it| format!("{it} = {server}/{it}\n")),
    );
    sandbox
        .write(
            "../server/puppet.conf",
            format!("# Mine.\n[main]\ncertname = puppet\nuser = {user}\ngroup = {group}\n{folders}"),
        )
        .write("../server/hiera.yaml", HIERA)
        .write("../server/data/own.yaml", "own: 1\nzone: loses")
        .append("tfleet.toml", "[puppet.server]\nconfig_dir = '../server'\n");
    sandbox
}

fn classification(sandbox: &Sandbox, node: &str) -> Value {
    tfleet_base::yaml::parse(&sandbox.run(&format!("../server/tfleet/enc {node}")).ok().out).unwrap()
}

/// The messages of the node's `notify` resources, as the server's settings compile them.
fn compiled(sandbox: &Sandbox, node: &str) -> Value {
    let script = "require 'puppet'; Puppet.initialize_settings(['--confdir', File.expand_path('../server')]); \
        Puppet.settings.preferred_run_mode = 'server'; Puppet::Node.indirection.terminus_class = Puppet[:node_terminus]; \
        facts = Puppet::Node::Facts.new(ARGV[0], {}); node = Puppet::Node.indirection.find(ARGV[0], facts: facts); \
        node.trusted_data = { 'certname' => ARGV[0] }; catalog = Puppet::Parser::Compiler.compile(node); \
        puts catalog.resources.select { |it| it.type == 'Notify' }.to_h { |it| [it.title, it[:message]] }.to_json";
    sandbox.run(&format!("ruby -e \"{script}\" {node}")).ok().json()
}

#[test]
fn a_node_gets_from_a_server_what_it_gets_without_one_and_nothing_of_anothers() {
    let text = "%{facts.kernel} ü\u{2028}: 'yes'";
    let sandbox = project(json!({
        "web": {"groups": ["front"], "vars": {"classes": ["app"], "app::text": text, "name": "shop", "none": null}},
        "db": {"vars": {"password": "db-secret"}},
    }));
    let manifest = "$port = lookup('port', undef, undef, 0) + 1\n\
        class app ($text) { notify { 'class': message => $text } }\n\
        notify { 'all': message => [$port, $::zone, lookup('zone'), lookup('tfleet_groups'), lookup('password', undef, undef, 0)] }";
    sandbox.write("manifests/site.pp", manifest);
    let sync = sandbox.run("tfleet puppet sync").ok();
    assert!(
        sync.err
            .contains("published 2 nodes to the Puppet server on this computer"),
        "{sync}"
    );

    let expected = json!({"class": text, "all": [81, "eu", "eu", ["front"], 0]});
    assert_eq!(compiled(&sandbox, "web"), expected);
    assert_eq!(crate::puppet_model::messages(&sandbox, "web"), expected);
    assert_eq!(
        [classification(&sandbox, "stranger"), compiled(&sandbox, "stranger")],
        [json!({}), json!({})]
    );
    assert_eq!(classification(&sandbox, "db")["parameters"]["password"], "db-secret");
    assert_eq!(
        [
            sandbox.mode("../server/tfleet/data"),
            sandbox.mode("../server/tfleet/hiera/db.json")
        ],
        [0o750, 0o600]
    );
    for file in ["puppet.conf", "hiera.yaml"] {
        assert!(sandbox.read(&format!("../server/{file}")).starts_with("# Mine."));
    }
    let again = sandbox.run("tfleet puppet sync").ok();
    assert!(again.err.contains("has this fleet already"), "{again}");

    sandbox
        .write("fleet.json", r#"{"hosts": {"web": {}}}"#)
        .run("tfleet puppet sync")
        .ok();
    assert_eq!(sandbox.run("grep -rl db-secret ../server").out, "");
}

#[test]
fn every_node_is_found_among_the_others_and_no_near_name_is() {
    let names = ["0", "a", "a-b", "a.b", "a0", "a_b", "ab", "web1", "web10", "web2", "z"];
    let hosts = names
        .iter()
        .enumerate()
        .map(|(n, name)| (*name, json!({"vars": {"own": name.repeat(n * n + 1)}})));
    let sandbox = project(hosts.collect());
    sandbox.run("tfleet puppet sync").ok();
    for (n, name) in names.iter().enumerate() {
        assert_eq!(
            classification(&sandbox, name)["parameters"]["own"],
            name.repeat(n * n + 1)
        );
    }
    for name in ["web", "web11", "zz", "00", "../data"] {
        assert_eq!(classification(&sandbox, name), json!({}), "{name}");
    }
}

#[test]
fn the_servers_own_classifier_and_environments_stay() {
    let sandbox = project(json!({"web": {"vars": {"environment": "production"}}}));
    let earlier = format!(
        "[server]\nnode_terminus = exec\nexternal_nodes = {}/enc.sh --flag\n",
        sandbox.dir.display()
    );
    sandbox
        .script("enc.sh", "echo \"classes: [of_$2]\"")
        .append("../server/puppet.conf", &earlier)
        .write(
            "../server/codedir/environments/production/manifests/site.pp",
            "# Deployed.",
        )
        .write("manifests/site.pp", "# Not deployed yet.");
    let refused = sandbox.run("tfleet puppet sync").refused();
    assert!(
        refused
            .err
            .contains("manifests/site.pp in its own environment `production` is not as in the project"),
        "{refused}"
    );

    sandbox
        .write("manifests/site.pp", "# Deployed.")
        .run("tfleet puppet sync")
        .ok();
    assert_eq!(classification(&sandbox, "web")["environment"], "production");
    assert_eq!(classification(&sandbox, "legacy"), json!({"classes": ["of_legacy"]}));
    assert_eq!(sandbox.run("find ../server/codedir -type l").out, "");

    sandbox
        .write(
            "fleet.json",
            r#"{"hosts": {"web": {"vars": {"environment": "stage"}}}}"#,
        )
        .run("tfleet puppet sync")
        .ok();
    assert_eq!(
        sandbox.read("../server/codedir/environments/stage/manifests/site.pp"),
        "# Deployed."
    );

    sandbox.run("cp -R . ../second").ok();
    sandbox.write("../second/fleet.json", r#"{"hosts": {"web": {}}}"#);
    let refused = sandbox.run("tfleet --dir ../second puppet sync").refused();
    assert!(refused.err.contains("has web in the fleet `project`"), "{refused}");
    sandbox
        .write("../second/fleet.json", r#"{"hosts": {"other": {}}}"#)
        .run("tfleet --dir ../second puppet sync")
        .ok();
    let environments = ["web", "other"].map(|node| classification(&sandbox, node)["environment"].take());
    assert_eq!(environments, ["stage", "tfleet_second"]);
}

#[test]
fn the_level_is_added_to_any_hiera_5_file_and_an_older_one_is_refused() {
    let sandbox = project(json!({"web": {}}));
    for (text, levels) in [
        ("version: 5\nhierarchy: []", 1),
        ("\u{feff}---\nversion: 5\n", 2),
        ("hierarchy:\n- {name: a, path: a}\nversion: 5\n", 2),
    ] {
        sandbox
            .write("../server/hiera.yaml", text)
            .run("tfleet puppet sync")
            .ok();
        let hiera: Value = tfleet_base::yaml::parse(&sandbox.read("../server/hiera.yaml")).unwrap();
        assert_eq!(
            (
                &hiera["hierarchy"][0]["name"],
                hiera["hierarchy"].as_array().unwrap().len()
            ),
            (&json!("tfleet"), levels)
        );
    }
    let refused = sandbox
        .write("../server/hiera.yaml", ":backends: [yaml]\n")
        .run("tfleet puppet sync")
        .refused();
    assert!(
        refused.err.contains("hiera.yaml: tfleet cannot add its level"),
        "{refused}"
    );
}
