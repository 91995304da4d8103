//! Matchers of the user's own.

use serde_json::json;

use crate::support::{Sandbox, resource};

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
        "[matchers.cpus]\nletter = 'C'\ncommand = ['./cpus']\n[nodegroups]\nbig = 'C@4'\n[[defaults]]\ntarget = 'N@big'\nvars = {size = 'big'}",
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
    sandbox
        .run("tfleet matchers")
        .ok()
        .says(&["cpus          C       tfleet.toml: ./cpus", "pillar_exact          built in"]);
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
    sandbox.run("tfleet matchers").ok().says(&["overriding the built-in one"]);
}

#[test]
fn salts_own_matcher_modules_work_unchanged() {
    let sandbox = fleet("");
    sandbox.install("salt/bin/salt-ssh");
    let module =
        sandbox.run(&format!("find {} -name grain_pcre_match.py", crate::support::tool("salt").display())).words();
    sandbox.write("tfleet.toml", format!("[matchers.real]\nletter = 'R'\npython = '{module}'"));
    assert_eq!(sandbox.hosts("'R|@cpus|[4-9]'"), "b");
}

#[test]
fn a_broken_matcher_is_an_error_and_never_no_match() {
    let sandbox = fleet("[matchers.own]\ncommand = ['./own']\ntimeout = '1s'\n[matchers.py]\npython = 'match.py'");
    for (body, words) in [
        ("echo oops >&2; exit 1", "exit 1: oops"),
        ("sleep 600", "timed out"),
        ("echo '[\"c\"]'", "unknown host `c`"),
        ("true", "JSON list"),
    ] {
        sandbox.script("own", body).run("tfleet hosts --matcher own x").refuses(&["matcher `own`", words]);
    }
    sandbox
        .write("match.py", "def match(tgt):\n    return 1 / 0")
        .run("tfleet hosts --matcher py x")
        .refuses(&["ZeroDivisionError"]);
    sandbox
        .write("tfleet.toml", "[matchers.own]\ncommand = ['x']\nletter = 'G'")
        .run("tfleet hosts")
        .refuses(&["belongs to `grain`"]);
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
        .refuses(&["unknown key `matchers`"]);
    assert_eq!(sandbox.run("find . -name ran").out, "");
}
