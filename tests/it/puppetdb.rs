//! `--pdburl` against Debian's PuppetDB, over TLS with client certificates.

use serde_json::{Value, json};
use snapbox::str;

use crate::puppet::{check, collected, site};
use crate::puppet_model::messages;
use crate::support::servers::{Certificates, PG_SECRET, Server, free_port};
use crate::support::{Sandbox, eventually};

fn start(sandbox: &Sandbox, postgres: &Server) -> Server {
    let (port, certificates) = (free_port(), Certificates::new(sandbox).dir);
    let config = format!(
        "[global]\nvardir = {}\n[puppetdb]\ndisable-update-checking = true\n\
         [database]\nsubname = //127.0.0.1:{}/postgres\nusername = tester\npassword = {PG_SECRET}\n\
         [jetty]\nssl-host = 127.0.0.1\nssl-port = {port}\nssl-key = {certificates}/server.key\n\
         ssl-cert = {certificates}/server.pem\nssl-ca-cert = {certificates}/ca.pem\n",
        sandbox.outside("home").display(),
        postgres.port,
    );
    sandbox
        .write("../puppetdb/config.ini", config)
        .run("cp /etc/puppetdb/conf.d/auth.conf ../puppetdb")
        .ok();
    let java = "java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx768m -cp /usr/share/puppetdb/puppetdb.jar clojure.main -m puppetlabs.puppetdb.core";
    Server::start(
        sandbox.command(&format!(
            "{java} services --config ../puppetdb --bootstrap-config /etc/puppetdb/bootstrap.cfg"
        )),
        "127.0.0.1",
        port,
    )
}

#[test]
fn a_real_puppetdb_is_read_in_pages_and_written_only_on_commit() {
    let manifest = "@@notify { \"${trusted['certname']} ${facts['role']}\": message => Sensitive('puppet-secret') }\n\
        Notify <<| title != 'x' |>>";
    let sandbox = site(&["web1", "web2"], manifest);
    let postgres = Server::postgres(&sandbox);
    let server = start(&sandbox, &postgres);
    let (url, pem) = (
        format!("https://127.0.0.1:{}", server.port),
        Certificates::new(&sandbox).dir,
    );
    let login = format!("--cacert {pem}/ca.pem --cert {pem}/client.pem --key {pem}/client.key");
    let curl = |arguments: &str| {
        sandbox.run(&format!(
            "curl -sf {login} -H Content-Type:application/json {arguments}"
        ))
    };
    eventually("PuppetDB", || curl(&format!("{url}/pdb/query/v4/nodes")).out == "[]");

    let submit = |command: &str, version: u8, node: &str, payload| {
        let about = json!({
            "certname": node,
            "environment": "production",
            "producer": "server",
            "producer_timestamp": "2024-01-01T00:00:00Z",
        });
        sandbox.write("payload", crate::support::sshd::with(about, payload).to_string());
        curl(&format!("-d @payload '{url}/pdb/cmd/v1?command={command}&version={version}&certname={node}&secondsToWaitForCompletion=60'")).ok();
    };
    // What a Puppet server would have stored: a node outside the fleet with more exports than one page holds, and
    // facts.
    let export = |n| {
        json!({
            "type": if n == 0 { "Notify" } else { "File" },
            "title": format!("/{n}"),
            "exported": true,
            "tags": ["a"],
            "parameters": {},
            "file": "legacy.pp",
            "line": 7,
        })
    };
    let resources: Vec<_> = (0..1200).map(export).collect();
    submit(
        "replace_catalog",
        9,
        "legacy",
        json!({
            "version": "1",
            "transaction_uuid": null,
            "catalog_uuid": null,
            "code_id": null,
            "edges": [],
            "resources": resources,
        }),
    );
    submit(
        "replace_facts",
        5,
        "web1",
        json!({"values": {"role": "stored", "trusted": {"certname": "web1"}}}),
    );

    let store = format!("--pdburl {url} {login}");
    let stored = || {
        sandbox
            .run(&format!("tfleet puppet exports --format json {store}"))
            .ok()
            .json()
            .as_array()
            .unwrap()
            .len()
    };
    let nodes = check(&sandbox, &store);
    assert_eq!(
        collected(&nodes, "web2"),
        ["Notify[/0]<legacy", "Notify[web1 stored]<web1", "Notify[web2 ]<web2"]
    );
    assert_eq!(nodes["web2"]["collected"]["Notify[/0]"]["line"], 7);
    assert_eq!(stored(), 1200);
    check(&sandbox, &format!("{store} --commit"));
    assert_eq!(stored(), 1202);
    let listed = |what: &str, field: &str| {
        let rows = curl(&format!("{url}/pdb/query/v4/{what}")).never_says("-secret").json();
        let mut values: Vec<String> = rows
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row[field].as_str().unwrap().to_owned())
            .collect();
        values.sort();
        // A collected resource is in the catalog of each node that collects it.
        values.dedup();
        values
    };
    assert_eq!(listed("resources/Notify", "title"), ["/0", "web1 stored", "web2 "]);

    // A secret var that a manifest does not wrap in `Sensitive` stays out too.
    sandbox.write(
        "fleet.json",
        r#"{"hosts": {"web1": {"password": "var-secret", "vars": {"db_password": "var-secret"}}}}"#,
    );
    sandbox.write(
        "manifests/site.pp",
        "@@notify { 'login': message => lookup('db_password') }",
    );
    check(&sandbox, &format!("{store} --commit"));
    assert_eq!(listed("resources/Notify", "title"), ["/0", "login"]);
    assert_eq!(listed("nodes", "certname"), ["legacy", "web1"]);
    sandbox
        .run(&format!("tfleet puppet exports --pdburl {url} --cacert {pem}/ca.pem"))
        .shows(str![[r#"
exit 2
--- stderr
error: [..]PuppetDB at https://127.0.0.1:[PORT][..]
...
"#]]);

    let deactivation = json!({"certname": "legacy", "producer_timestamp": "2025-01-01T00:00:00Z"});
    curl(&format!("-d '{deactivation}' '{url}/pdb/cmd/v1?command=deactivate_node&version=3&certname=legacy&secondsToWaitForCompletion=60'")).ok();
    our_store_answers_as_puppetdb_does(&sandbox, &store, |node, facts| {
        submit("replace_facts", 5, node, json!({"values": facts}))
    });
}

const QUERIED: &str = r#"
define host ($ip) { }
class web ($port = 80) {
  @@host { $trusted['certname']: ip => "192.0.2.${facts['cpus']}", tag => 'Pool' }
  file { '/secret': content => Sensitive('puppet-secret'), mode => '0600' }
}
node /^web/ { include web }
node 'db.example' { Host <<| title == 'web1' |>> }
node 'asker' { lookup('queries').each |$name, $query| { notify { $name: message => puppetdb_query($query) } } }
"#;

fn our_store_answers_as_puppetdb_does(sandbox: &Sandbox, puppetdb: &str, submit_facts: impl Fn(&str, Value)) {
    let lines = include_str!("../fixtures/puppetdb-queries.txt").lines();
    let queries: Value = lines
        .map(|line| (line, serde_json::from_str(line).unwrap_or(json!(line))))
        .collect();
    let hosts = json!({
        "asker": {"vars": {"queries": queries}, "facts": {}},
        "db.example": {"facts": {"role": "db", "os": {"family": "RedHat"}, "cpus": 8, "virtual": true}},
        "web1": {
            "facts": {"role": "web", "os": {"family": "Debian"}, "cpus": 2, "disks": ["sda", "sdb"], "with.dot": "x"},
            "vars": {"extension_requests": {"pp_role": "front"}},
        },
        "web2": {"facts": {"role": "web", "os": {"family": "Debian"}, "cpus": 4, "virtual": false}},
    });
    sandbox.write("fleet.json", json!({"hosts": hosts}).to_string());
    for (name, host) in hosts.as_object().unwrap() {
        let (hostname, domain) = name.split_once('.').unzip();
        let trusted = json!({
            "authenticated": "remote", "certname": name, "hostname": hostname.unwrap_or(name), "domain": domain,
            "extensions": host["vars"].get("extension_requests").unwrap_or(&json!({})), "external": {},
        });
        submit_facts(
            name,
            crate::support::sshd::with(host["facts"].clone(), json!({"clientcert": name, "trusted": trusted})),
        );
    }
    sandbox.write("manifests/site.pp", QUERIED.replace("lookup('queries')", "{}"));
    check(sandbox, &format!("{puppetdb} --commit"));
    sandbox.write("manifests/site.pp", QUERIED);

    let [real, ours] = [puppetdb, ""].map(|store| messages(sandbox, &format!("asker {store}")));
    let in_any_order = |query: &str, rows: &Value| {
        let mut rows = rows.as_array().unwrap().clone();
        rows.iter_mut().for_each(Value::sort_all_objects);
        if !query.contains("order by") {
            rows.sort_by_key(Value::to_string);
        }
        Value::from(rows)
    };
    let mut differences = Vec::new();
    for query in queries.as_object().unwrap().keys() {
        let [real, ours] = [&real, &ours].map(|answers| in_any_order(query, &answers[query]));
        if real != ours {
            differences.push(format!("{query}\n  PuppetDB: {real}\n  ours: {ours}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_eq!(ours["nodes[count()] { certname ~ \"web\" }"], json!([{"count": 2}]));
}

/// No real PuppetDB fails a command at will, so a few lines of Python give the answers that its source has.
#[test]
fn a_command_that_failed_or_is_still_queued_is_no_outage_and_is_sent_once() {
    let script = r#"
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        is_command = "/cmd/" in self.path
        open("sent", "a").write("x" * is_command)
        self.send_response(503 if is_command else 200)
        self.end_headers()
        self.wfile.write(open("answer", "rb").read() if is_command else b"[]")
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"#;
    let (sandbox, port) = (site(&["web1"], ""), free_port());
    sandbox.write("db.py", script);
    let _server = Server::start(sandbox.command(&format!("python3 db.py {port}")), "127.0.0.1", port);
    for (answer, sent, said) in [
        (
            r#"{"uuid": "u", "processed": true, "timed_out": false, "error": "hunter2"}"#,
            "x",
            "did not carry out",
        ),
        (
            r#"{"uuid": "u", "processed": false, "timed_out": true}"#,
            "x",
            "has queued",
        ),
        (
            "PuppetDB is currently down. Try again later.",
            "xxx",
            "it is unreachable",
        ),
    ] {
        sandbox.write("answer", answer).write("sent", "");
        let run = sandbox.run(&format!(
            "tfleet puppet check --commit --pdburl http://127.0.0.1:{port}"
        ));
        let run = run.exits(2).never_says("hunter2");
        assert!(run.err.contains(said), "{run}");
        assert_eq!(sandbox.read("sent"), sent);
    }
}
