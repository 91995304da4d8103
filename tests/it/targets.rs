//! Targets, and the three errors of Salt that we do not copy.

use serde_json::json;
use snapbox::str;

use crate::support::{Cases, Sandbox, resource};

fn fleet() -> Sandbox {
    Sandbox::with_fleet(json!({
        "hosts": {
            "web2": {"address": "192.0.2.2", "groups": ["web"], "facts": {"os": "Debian", "mac": "52:54:00", "disks": [{"size": 20}]}, "vars": {"env": "prod"}},
            "web1": {"address": "192.0.2.1", "groups": ["web"], "facts": {"os": "Rocky", "rack": "a7", "ipv6": ["2001:db8::1"]}},
            "db1": {"address": "198.51.100.1", "facts": {"os": "Debian", "rack": "12"}, "vars": {"url": "https://db*"}},
        },
        "groups": {"front": {"children": ["web"], "vars": {"env": "stage", "tls": true}}},
        "nodegroups": {"edge": "web1 or db1", "outer": "N@edge and not web*", "listed": ["web1", "db*"], "loop": "N@loop2", "loop2": "db1 or N@loop"},
    }))
}

#[test]
fn every_kind_of_target_selects() {
    let sandbox = fleet();
    for (target, hosts) in [
        ("'web*'", "web1 web2"),
        ("-E '(?!web).*1'", "db1"),
        ("-L db1,web2,absent", "db1 web2"),
        ("-G os:deb*", "db1 web2"),
        ("-G disks:size:20", "web2"),
        ("-G 'mac|52:*' --delimiter '|'", "web2"),
        ("'G|@mac|52:54:*'", "web2"),
        ("-P 'os:(?:rocky|suse)'", "web1"),
        ("-I env:stage", "web1"),
        ("-I tls:True", "web1 web2"),
        ("-J 'url:https?://'", "db1"),
        ("--matcher pillar_exact 'url:https://db*'", "db1"),
        ("-S 192.0.2.0/255.255.255.0", "web1 web2"),
        ("-S 2001:db8::/32", "web1"),
        ("-N front", "web1 web2"),
        ("-N outer", "db1"),
        ("-N listed", "db1 web1"),
        ("-N ungrouped", "db1"),
        ("'db1 or web* and G@os:Rocky'", "db1 web1"),
        ("'(db1 or web*) not G@os:Rocky'", "db1 web2"),
        ("'(E@(db|web)1) and not (G@os:Rocky)'", "db1"),
        ("--pattern 'front:!web1'", "web2"),
        ("--pattern 'web[0]'", "web2"),
        ("--pattern '&~.*1$,all'", "db1 web1"),
        // Salt would read `web1 or db1 and G@os:Debian`, and `\D` as `\d`.
        ("'N@edge and G@os:Debian'", "db1"),
        (r"-P 'rack:\D'", "web1"),
    ] {
        assert_eq!(sandbox.hosts(target), hosts, "{target}");
    }
    for nothing in [
        "'WEB*'",
        "-G OS:Debian",
        "--matcher pillar_exact 'env:pro*'",
        "'not not web1'",
    ] {
        assert_eq!(sandbox.run(&format!("tfleet hosts {nothing}")).exits(1).out, "");
    }
}

#[test]
fn a_bad_target_is_an_error_that_points_at_the_token() {
    let sandbox = fleet();
    let mut cases = Cases::default();
    for target in [
        "'web* and'",
        "'web* and or db1'",
        "-C 'web* db1'",
        "'web* AND db1'",
        "'( web* or db1'",
        "'web* )'",
        "'X@a'",
        "'absent and E@[a'",
        "-E 'a)(b'",
        "-G os",
        "-S 192.0.2.1/24",
        "-N fron",
        "-N loop",
        "--pattern 'db1,web[5]'",
        "--matcher grian os:x",
        "''",
        "-G",
    ] {
        cases.add(target, sandbox.run(&format!("tfleet hosts {target}")).refused());
    }
    cases.show("targets/bad");
}

#[test]
fn a_bare_target_that_matches_nothing_says_what_may_be_meant() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"alpha": {"groups": ["front", "prod"]}}}));
    let mut cases = Cases::default();
    for target in ["front", "front:&prod", "alpah", "x"] {
        cases.add(target, sandbox.run(&format!("tfleet hosts '{target}'")).exits(1));
    }
    cases.show("targets/no-match");
}

#[test]
fn explain_gives_each_terms_verdict_and_value() {
    let run = fleet()
        .run("tfleet explain web2 --target 'G@os:Debian and not (N@edge or I@env:stage)'")
        .ok();
    let expected = r#"yes  compound G@os:Debian and not (N@edge or I@env:stage)
yes  └─ and
yes     ├─ G@os:Debian   (os = "Debian")
yes     └─ not
no         └─ or
no            ├─ N@edge
no            │  └─ compound web1 or db1
no            │     └─ or
no            │        ├─ web1   (name = web2)
no            │        └─ db1   (name = web2)
no            └─ I@env:stage   (env = "prod")
"#;
    assert_eq!(run.out, expected);
}

#[test]
fn targeted_vars_see_only_declared_vars_in_any_order() {
    let mut resources = vec![
        resource("tfleet_host.a", json!({"name": "a", "vars": {"role": "web", "own": 1}})),
        resource("tfleet_host.b", json!({"name": "b"})),
        resource(
            "salt_pillar.all",
            json!({"target": "*", "data": {"tier": "base", "role": "none", "own": 2}}),
        ),
        resource(
            "salt_pillar.web",
            json!({"target": "I@role:web", "data": {"tier": "web"}}),
        ),
        resource(
            "tfleet_vars.blind",
            json!({"target": "I@tier:*", "data": {"seen": true}}),
        ),
    ];
    for _ in 0..2 {
        let hosts = Sandbox::with_state(resources.clone())
            .run("tfleet hosts --format json")
            .ok()
            .json();
        assert_eq!(hosts[0]["vars"], json!({"own": 1, "role": "web", "tier": "web"}));
        assert_eq!(hosts[1]["vars"], json!({"own": 2, "role": "none", "tier": "base"}));
        resources.reverse();
    }
}

#[test]
fn localhost_is_no_host_unless_it_is_declared() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"alpha": {}}}));
    sandbox.run("tfleet hosts --pattern localhost").exits(1);
}

#[test]
fn a_double_negation_matches_nothing_and_says_why() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"alpha": {}}}));
    sandbox.run("tfleet hosts 'not not alpha'").shows(str![[r#"
exit 1
--- stderr
error: `not not` matches no host, as in Salt
  not not alpha
      ^^^
 hint: remove both, or write `not ( not … )`
"#]]);
}
