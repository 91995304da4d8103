//! Input past each limit is refused with a clear message, under a 1 GiB memory cap.

use std::io::Write;

use serde_json::{Value, json};
use tfleet::base::limits;

use crate::support::servers::Server;
use crate::support::{Sandbox, resource, state};

const CAPPED: &str = "prlimit --as=1073741824 tfleet hosts";

#[test]
fn a_state_that_is_too_large_is_refused_however_it_arrives() {
    let sandbox = Sandbox::new();
    sandbox.run("truncate -s 2G terraform.tfstate").ok();
    sandbox.run(CAPPED).refuses(&["terraform.tfstate", "limit of 512 MiB"]);
    sandbox.run(&format!("sh -c '{CAPPED} --from - < /dev/zero'")).refuses(&["limit of 512 MiB"]);

    // Many small members, so that the trailer does not give the size away.
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    member.write_all(&[b' '; 2 << 20]).unwrap();
    let server = Server::consul(&sandbox);
    let bomb = member.finish().unwrap().repeat(300);
    let put = |key: &str, value: &[u8]| {
        drop(
            sandbox
                .feed(&format!("curl -sf -X PUT --data-binary @- http://127.0.0.1:{}/v1/kv/{key}", server.port), value)
                .ok(),
        )
    };
    put("a", &bomb[..bomb.len() / 2]);
    put("b", &bomb[bomb.len() / 2..]);
    put("state", br#"{"current-hash": "0", "chunks": ["a", "b"]}"#);
    sandbox.write("tfleet.toml", "backend.timeout = '2m'");
    sandbox.run(&format!("{CAPPED} --from consul://127.0.0.1:{}/state", server.port)).refuses(&["limit of 512 MiB"]);
}

#[test]
fn deep_and_exploding_files_are_refused() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let host = |attributes: &str| {
        state(vec![resource("ansible_host.a", json!("here"))]).replace("\"attributes\":\"here\"", attributes)
    };
    let laughs: String =
        (1..12).map(|n| format!("      l{n}: &l{n} [{}]\n", vec![format!("*l{}", n - 1); 9].join(", "))).collect();
    let chain = |length: usize, entry: &dyn Fn(usize) -> Value| {
        (0..length).map(|n| (format!("g{n}"), entry(n + 1))).collect::<Value>()
    };
    let modules = r#"{"child_modules": ["#.repeat(1000) + &"]}".repeat(1000);
    let many: Value = (0..=limits::HOSTS).map(|n| (format!("h{n}"), Value::Null)).collect();
    for (name, content, words) in [
        ("a.tfstate", host(&format!(r#""attributes": {{"name": "a", "vars": {deep}}}"#)), "128 levels"),
        ("a.tfstate", host(&format!(r#""attributes_flat": {{"{}b": "c"}}"#, "a.".repeat(50_000))), "128 levels"),
        ("a.json", format!(r#"{{"format_version": "1.0", "values": {{"root_module": {modules}}}}}"#), "128 levels"),
        ("a.json", format!(r#"{{"hosts": {deep}}}"#), "128 levels"),
        ("a.yaml", format!("hosts: {deep}"), "limit"),
        ("a.yaml", format!("hosts:\n  a:\n    vars:\n      l0: &l0 [x]\n{laughs}"), "alias expansion"),
        (
            "a.json",
            json!({"groups": chain(5000, &|n| json!({"children": [format!("g{n}")]}))}).to_string(),
            "limit of 64",
        ),
        ("a.json", json!({"hosts": many}).to_string(), "limit of 250000 hosts"),
        ("a.json", format!(r#"{{"hosts": {{"a": {{"vars": {{"x": [{}0]}}}}}}}}"#, "0,".repeat(20_000_000)), "limit of"),
        ("main.tf", r#"terraform { backend = { local = { path = "${1 / 0}" } } }"#.to_owned(), "use variables"),
        ("tfleet.toml", format!("sources = {deep}"), "line 1"),
        ("main.tf", format!("terraform {{\n backend \"s3\" {{ key = {deep} }}\n}}"), "at most 64 nested levels"),
    ] {
        let from = if name.starts_with("a.") { name } else { "." };
        Sandbox::new().write(name, content).run(&format!("{CAPPED} --from {from}")).refuses(&[words]);
    }
}

#[test]
fn a_state_of_very_many_small_entries_is_refused_in_every_format() {
    let many = |entry: &str, count: usize| vec![entry; count].join(",");
    let instances = |kind: &str, list: String| {
        format!(r#"{{"version": 4, "resources": [{{"type": "{kind}", "name": "a", "instances": [{list}]}}]}}"#)
    };
    let (past, named) = (8 * limits::STATE_ENTRIES, r#"{"type":"a","name":"a"}"#);
    for (content, words) in [
        (instances("a", many("{}", past)), "limit of 1000000"),
        (instances("a", many(r#"{"index_key":0}"#, past)), "limit of 1000000"),
        (format!(r#"{{"version": 3, "modules": [{}]}}"#, many(r#"{"path":[]}"#, past)), "limit of 1000000"),
        (format!(r#"{{"values": {{"root_module": {{"resources": [{}]}}}}}}"#, many(named, past)), "limit of 1000000"),
        (instances("aws_instance", many("{}", limits::HOSTS + 1)), "limit of 250000 hosts"),
    ] {
        Sandbox::new().write("terraform.tfstate", content).run(CAPPED).refuses(&["terraform.tfstate", words]);
    }
}

#[test]
fn a_block_with_very_many_labels_overflows_nothing() {
    let code = format!("terraform {{\n backend \"local\" {{}}\n other {} {{}}\n}}", "a ".repeat(100_000));
    let sandbox = Sandbox::with_state(vec![resource("ansible_host.a", json!({"name": "a"}))]);
    assert_eq!(sandbox.write("main.tf", code).run(CAPPED).ok().words(), "a");
}

#[test]
fn costly_targets_are_refused() {
    let doubling = (0..40)
        .map(|n| (format!("d{n}"), json!(format!("N@d{0} or N@d{0}", n + 1))))
        .chain([("d40".to_owned(), json!("*"))]);
    let nested = (0..60)
        .map(|n| (format!("n{n}"), json!(format!("{}N@n{}{}", "not ( a or ".repeat(60), n + 1, " )".repeat(60)))));
    let sandbox = Sandbox::with_fleet(
        json!({"hosts": {"a".repeat(60): {}}, "nodegroups": doubling.chain(nested).collect::<Value>()}),
    );
    for (target, words) in [
        ("a".repeat(limits::TARGET_BYTES + 1), "longer than the limit"),
        (format!("'{}a'", "( ".repeat(20_000)), "limit of 64"),
        (format!("-G {}", "a:".repeat(1000)), "limit of 32 keys"),
        (r"-E '(a*)*\1b'".to_owned(), "steps"),
        ("-E '((a{999}){999}){999}'".to_owned(), "size"),
        (format!("-E '{}'", "(".repeat(20_000)), "regex is invalid"),
        ("-N d0".to_owned(), "limit of 10000 terms"),
        ("-N n0".to_owned(), "nest deeper"),
    ] {
        sandbox.run(&format!("{CAPPED} {target}")).refuses(&[words]);
    }
}
