//! Input past each limit is refused with a clear message, under a 1 GiB memory cap.

use std::io::Write;

use serde_json::{Value, json};
use snapbox::str;
use tfleet_base::limits;

use crate::support::servers::Server;
use crate::support::{Cases, Sandbox, resource, state};

const CAPPED: &str = "prlimit --as=1073741824 tfleet hosts";

#[test]
fn a_state_file_that_is_too_large_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("truncate -s 2G terraform.tfstate").ok();
    sandbox.run(CAPPED).shows(str![[r#"
exit 2
--- stderr
error: terraform.tfstate: it is larger than the limit of 512 MiB
 hint: split it into several
"#]]);
}

#[test]
fn endless_input_is_refused() {
    Sandbox::new()
        .run(&format!("sh -c '{CAPPED} --from - < /dev/zero'"))
        .shows(str![[r#"
exit 2
--- stderr
error: standard input: it is larger than the limit of 512 MiB
 hint: split it into several
"#]]);
}

#[test]
fn a_state_that_unpacks_to_too_much_is_refused() {
    let sandbox = Sandbox::new();
    // Many small members, so that the trailer does not give the size away.
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    member.write_all(&[b' '; 2 << 20]).unwrap();
    let server = Server::consul(&sandbox);
    let bomb = member.finish().unwrap().repeat(300);
    let put = |key: &str, value: &[u8]| {
        let url = format!("http://127.0.0.1:{}/v1/kv/{key}", server.port);
        sandbox
            .feed(&format!("curl -sf -X PUT --data-binary @- {url}"), value)
            .ok();
    };
    put("a", &bomb[..bomb.len() / 2]);
    put("b", &bomb[bomb.len() / 2..]);
    put("state", br#"{"current-hash": "0", "chunks": ["a", "b"]}"#);
    sandbox.write("tfleet.toml", "backend.timeout = '2m'");
    sandbox
        .run(&format!("{CAPPED} --from consul://127.0.0.1:{}/state", server.port))
        .shows(str![[r#"
exit 2
--- stderr
error: consul://127.0.0.1:[PORT]/state: the gzipped state: it is larger than the limit of 512 MiB
 hint: split it into several
"#]]);
}

#[test]
fn deep_and_exploding_files_are_refused() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let host = |attributes: &str| {
        state(vec![resource("ansible_host.a", json!("here"))]).replace("\"attributes\":\"here\"", attributes)
    };
    let laughs: String = (1..12)
        .map(|n| format!("      l{n}: &l{n} [{}]\n", vec![format!("*l{}", n - 1); 9].join(", ")))
        .collect();
    let chain: Value = (0..5000)
        .map(|n| (format!("g{n}"), json!({"children": [format!("g{}", n + 1)]})))
        .collect();
    let zeros = "0,".repeat(20_000_000);
    let modules = r#"{"child_modules": ["#.repeat(1000) + &"]}".repeat(1000);
    let many: Value = (0..=limits::HOSTS).map(|n| (format!("h{n}"), Value::Null)).collect();
    let mut cases = Cases::default();
    for (case, name, content) in [
        (
            "deep attributes",
            "a.tfstate",
            host(&format!(r#""attributes": {{"name": "a", "vars": {deep}}}"#)),
        ),
        (
            "a deep flat key",
            "a.tfstate",
            host(&format!(r#""attributes_flat": {{"{}b": "c"}}"#, "a.".repeat(50_000))),
        ),
        (
            "deep modules",
            "a.json",
            format!(r#"{{"format_version": "1.0", "values": {{"root_module": {modules}}}}}"#),
        ),
        ("deep JSON", "a.json", format!(r#"{{"hosts": {deep}}}"#)),
        ("deep YAML", "a.yaml", format!("hosts: {deep}")),
        (
            "aliases of aliases",
            "a.yaml",
            format!("hosts:\n  a:\n    vars:\n      l0: &l0 [x]\n{laughs}"),
        ),
        ("a chain of groups", "a.json", json!({"groups": chain}).to_string()),
        ("many hosts", "a.json", json!({"hosts": many}).to_string()),
        (
            "many values",
            "a.json",
            format!(r#"{{"hosts": {{"a": {{"vars": {{"x": [{zeros}0]}}}}}}}}"#),
        ),
        (
            "a division by zero",
            "main.tf",
            r#"terraform { backend = { local = { path = "${1 / 0}" } } }"#.to_owned(),
        ),
        ("deep TOML", "tfleet.toml", format!("sources = {deep}")),
        (
            "deep HCL",
            "main.tf",
            format!("terraform {{\n backend \"s3\" {{ key = {deep} }}\n}}"),
        ),
    ] {
        let from = if name.starts_with("a.") { name } else { "." };
        cases.add(
            case,
            Sandbox::new()
                .write(name, content)
                .run(&format!("{CAPPED} --from {from}"))
                .refused(),
        );
    }
    cases.show("limits/files");
}

#[test]
fn a_state_of_very_many_small_entries_is_refused_in_every_format() {
    let many = |entry: &str, count: usize| vec![entry; count].join(",");
    let instances = |kind: &str, list: String| {
        format!(r#"{{"version": 4, "resources": [{{"type": "{kind}", "name": "a", "instances": [{list}]}}]}}"#)
    };
    let (past, named) = (8 * limits::STATE_ENTRIES, r#"{"type":"a","name":"a"}"#);
    let mut cases = Cases::default();
    for (case, content) in [
        ("empty instances", instances("a", many("{}", past))),
        ("instances with keys", instances("a", many(r#"{"index_key":0}"#, past))),
        (
            "modules of format 3",
            format!(r#"{{"version": 3, "modules": [{}]}}"#, many(r#"{"path":[]}"#, past)),
        ),
        (
            "show -json",
            format!(
                r#"{{"values": {{"root_module": {{"resources": [{}]}}}}}}"#,
                many(named, past)
            ),
        ),
        ("machines", instances("aws_instance", many("{}", limits::HOSTS + 1))),
    ] {
        cases.add(
            case,
            Sandbox::new().write("terraform.tfstate", content).run(CAPPED).refused(),
        );
    }
    cases.show("limits/entries");
}

#[test]
fn a_block_with_very_many_labels_overflows_nothing() {
    let code = format!(
        "terraform {{\n backend \"local\" {{}}\n other {} {{}}\n}}",
        "a ".repeat(100_000)
    );
    let sandbox = Sandbox::with_state(vec![resource("ansible_host.a", json!({"name": "a"}))]);
    assert_eq!(sandbox.write("main.tf", code).run(CAPPED).ok().words(), "a");
}

#[test]
fn costly_targets_are_refused() {
    let doubling = (0..40)
        .map(|n| (format!("d{n}"), json!(format!("N@d{0} or N@d{0}", n + 1))))
        .chain([("d40".to_owned(), json!("*"))]);
    let nested = (0..60).map(|n| {
        (
            format!("n{n}"),
            json!(format!("{}N@n{}{}", "not ( a or ".repeat(60), n + 1, " )".repeat(60))),
        )
    });
    let sandbox = Sandbox::with_fleet(
        json!({"hosts": {"a".repeat(60): {}}, "nodegroups": doubling.chain(nested).collect::<Value>()}),
    );
    let mut cases = Cases::default();
    for (case, target) in [
        ("a long target", "a".repeat(limits::TARGET_BYTES + 1)),
        ("deep brackets", format!("'{}a'", "( ".repeat(20_000))),
        ("a long path to a fact", format!("-G {}", "a:".repeat(1000))),
        ("backtracking", r"-E '(a*)*\1b'".to_owned()),
        ("a large regex", "-E '((a{999}){999}){999}'".to_owned()),
        ("a deep regex", format!("-E '{}'", "(".repeat(20_000))),
        ("nodegroups that double", "-N d0".to_owned()),
        ("deep nodegroups", "-N n0".to_owned()),
    ] {
        cases.add(case, sandbox.run(&format!("{CAPPED} {target}")).refused());
    }
    cases.show("limits/targets");
}

#[test]
fn text_that_aliases_or_ranges_repeat_counts_each_time() {
    let aliases = format!(
        "hosts:\n  a:\n    vars:\n      big: &big {}\n      many: [{}]\n",
        "x".repeat(1 << 20),
        "*big,".repeat(5000)
    );
    let nested = format!("[web]\nweb[1:100000] list=[{}]\n", "0,".repeat(200));
    let ranges = format!("[web]\nweb[1:100000] big={}\n", "x".repeat(100_000));
    for (file, text) in [("fleet.yml", aliases), ("hosts.ini", ranges), ("hosts.ini", nested)] {
        let run = Sandbox::new()
            .write(file, text)
            .run(&format!("{CAPPED} --from {file}"))
            .refused();
        assert!(run.err.contains(file) && run.err.contains("limit"), "{run}");
    }
}
