//! Matchers of the user's own.

use serde_json::json;
use snapbox::str;

use crate::support::{Cases, Sandbox, resource};

fn fleet(matchers: &str) -> Sandbox {
    let sandbox = Sandbox::with_state(vec![
        resource(
            "tfleet_host.a",
            json!({"name": "a", "facts": {"cpus": 2}, "groups": ["g"], "password": "hunter2-secret"}),
        ),
        resource("tfleet_host.b", json!({"name": "b", "facts": {"cpus": 8}})),
        resource("tfleet_group.g", json!({"name": "g", "vars": {"team": "red"}})),
    ]);
    sandbox.write("tfleet.toml", matchers);
    sandbox
}

#[test]
fn a_program_works_everywhere_that_a_target_does() {
    let sandbox = fleet(
        "[matchers.cpus]\n\
         letter = 'C'\n\
         command = ['./cpus']\n\
         [nodegroups]\n\
         big = 'C@4'\n\
         [[defaults]]\n\
         target = 'N@big'\n\
         vars = {size = 'big'}",
    );
    sandbox.script(
        "cpus",
        "tee request | jq '(.expression | tonumber) as $least | [.hosts[] | select(.facts.cpus >= $least) | .name]'",
    );
    assert_eq!(
        [
            sandbox.hosts("--matcher cpus 4"),
            sandbox.hosts("'not C@4'"),
            sandbox.hosts("-N big"),
            sandbox.hosts("-I size:big")
        ],
        ["b", "a", "b", "b"]
    );
    assert!(!sandbox.read("request").contains("hunter2"));
    sandbox.run("tfleet matchers").shows(str![[r#"
exit 0
--- stdout
NAME          LETTER  ORIGIN
glob                  built in
pcre          E       built in
list          L       built in
grain         G       built in
grain_pcre    P       built in
pillar        I       built in
pillar_pcre   J       built in
pillar_exact          built in
ipcidr        S       built in
nodegroup     N       built in
compound              built in
pattern               built in
cpus          C       tfleet.toml: ./cpus
"#]]);
}

#[test]
fn a_salt_matcher_sees_each_hosts_own_id_grains_and_pillar() {
    let sandbox = fleet("[matchers.grain]\npython = 'match.py'");
    let matcher = |test: &str| {
        sandbox.write(
            "match.py",
            format!("def match(tgt, opts=None, minion_id=None):\n    print('noise')\n    return {test}\n"),
        )
    };
    matcher("opts['id'] == minion_id == __opts__['id'] == tgt and opts['grains']['cpus'] == 8");
    assert_eq!([sandbox.hosts("-G b"), sandbox.hosts("'G@b or G@a'")], ["b", "b"]);
    matcher("opts['pillar'].get('team') == tgt");
    assert_eq!(sandbox.hosts("-G red"), "a");
    sandbox.run("tfleet matchers").shows(str![[r#"
exit 0
--- stdout
NAME          LETTER  ORIGIN
glob                  built in
pcre          E       built in
list          L       built in
grain_pcre    P       built in
pillar        I       built in
pillar_pcre   J       built in
pillar_exact          built in
ipcidr        S       built in
nodegroup     N       built in
compound              built in
pattern               built in
grain         G       tfleet.toml: match.py, overriding the built-in one
"#]]);
}

#[test]
fn salts_own_matcher_modules_work_unchanged() {
    let sandbox = fleet("");
    sandbox.install("salt/bin/salt-ssh");
    let module = sandbox
        .run(&format!(
            "find {} -name grain_pcre_match.py",
            crate::support::tool("salt").display()
        ))
        .words();
    sandbox.write(
        "tfleet.toml",
        format!("[matchers.real]\nletter = 'R'\npython = '{module}'"),
    );
    assert_eq!(sandbox.hosts("'R|@cpus|[4-9]'"), "b");
}

#[test]
fn a_broken_program_is_an_error_and_never_no_match() {
    let sandbox = fleet("[matchers.own]\ncommand = ['./own']\ntimeout = '3s'");
    let mut cases = Cases::default();
    for body in ["echo oops >&2; exit 1", "sleep 600", "echo '[\"c\"]'", "true"] {
        cases.add(
            body,
            sandbox
                .script("own", body)
                .run("tfleet hosts --matcher own x")
                .refused(),
        );
    }
    cases.show("matchers/broken-programs");
}

#[test]
fn a_salt_matcher_that_raises_is_an_error() {
    let sandbox = fleet("[matchers.py]\npython = 'match.py'");
    sandbox.write("match.py", "def match(tgt):\n    return 1 / 0");
    sandbox.run("tfleet hosts --matcher py x").shows(str![[r#"
exit 2
--- stderr
error: matcher `py` (match.py): it failed with exit 1: ZeroDivisionError: division by zero
 hint: fix it; to match nothing, print []
"#]]);
}

#[test]
fn a_letter_that_is_taken_is_refused_before_any_source_is_read() {
    let sandbox = fleet("sources = ['absent.yaml']\n[matchers.own]\ncommand = ['x']\nletter = 'G'");
    sandbox.run("tfleet hosts").shows(str![[r#"
exit 2
--- stderr
error: tfleet.toml: matchers.own: the letter G belongs to `grain`
 hint: choose another, or name this matcher `grain` to override it
"#]]);
}

#[test]
fn a_source_cannot_name_code_to_run() {
    let sandbox = Sandbox::new();
    sandbox
        .write("other/tfleet.toml", "[matchers.glob]\ncommand = ['touch', 'ran']")
        .write("other/fleet.yaml", "hosts: {a: }");
    assert_eq!(sandbox.hosts("--from other/fleet.yaml 'a*'"), "a");
    sandbox
        .write("bad.yaml", "matchers: {glob: {command: [touch, ran]}}")
        .run("tfleet hosts --from bad.yaml")
        .shows(str![[r#"
exit 2
--- stderr
error: bad.yaml: unknown key `matchers`
 hint: choose from hosts, groups, nodegroups, exports
"#]]);
    assert_eq!(sandbox.run("find . -name ran").out, "");
}
