//! Batches, health checks and timeouts.

use serde_json::Value;
use snapbox::str;

use crate::support::site::Site;
use crate::support::{Sandbox, eventually, snapshot, with_enough_time};

/// Two steps that note their hosts in `order`. The second fails where `~/broken` exists.
fn two_steps(sandbox: &Sandbox, hosts: u8) -> Site<'_> {
    let steps = "[[steps]]\nname = 'first'\ncommand = ['sh', '-c', 'echo $TFLEET_HOSTS >>order']\n\
                 [[steps]]\nname = 'second'\nrun = 'test ! -e ~/broken'\n";
    Site::start(sandbox, hosts, steps)
}

#[test]
fn a_batch_goes_through_every_step_before_the_next_starts() {
    let sandbox = Sandbox::new();
    let site = two_steps(&sandbox, 4);
    let run = site
        .run("tfleet configure --batch 1,50% --parallel 1 --format json")
        .ok();
    assert_eq!(site.read("order"), "web1\nweb2 web3\nweb4\n");

    let mut ends = Vec::new();
    for line in run.out.lines() {
        let event: Value = serde_json::from_str(line).unwrap();
        assert!(event["time"].as_str().unwrap().ends_with('Z'), "{line}");
        if event["status"] == "ok" && event["step"] != "wait" {
            ends.push(format!(
                "{} {}",
                event["host"].as_str().unwrap(),
                event["step"].as_str().unwrap()
            ));
        }
    }
    let expected = "web1 first, web1 second, web2 first, web3 first, web2 second, web3 second, web4 first, web4 second";
    assert_eq!(ends.join(", "), expected);
}

#[test]
fn past_the_limit_the_rest_are_skipped_and_keep_their_receipts() {
    let sandbox = Sandbox::new();
    let site = two_steps(&sandbox, 4);
    site.run("tfleet configure").ok();
    site.write(&site.home(2, "broken"), "").write("order", "");
    site.append("tfleet.toml", "[rollout]\nbatch = [1]\n");
    site.run("tfleet configure").shows(str![[r#"
exit 1
--- stderr
==> wait (4 hosts)

Batch 1 of 4: web1
==> first (web1)
==> second (web1)

Batch 2 of 4: web2
==> first (web2)
==> second (web2)

Summary: 1 ok, 1 failed, 2 skipped
ok     web1: first: exit 0; second: exit 0
FAILED web2: second: exit 1
skip   web3: rollout: skipped, since 1 host failed, and the limit is 0
skip   web4: rollout: skipped, since 1 host failed, and the limit is 0
error: 1 of 4 hosts failed: web2
 hint: `tfleet configure` finishes the work
"#]]);
    assert_eq!(site.read("order"), "web1\nweb2\n");
    assert_eq!(site.status()[2..], ["web3: current", "web4: current"]);

    for (limit, expected) in [("25%", "3 ok, 1 failed\n"), ("24%", "1 ok, 1 failed, 2 skipped\n")] {
        let run = site.run(&format!("tfleet configure --max-failures {limit}")).exits(1);
        assert!(run.err.contains(expected), "{run}");
    }
}

#[test]
fn a_host_that_never_answers_counts_when_its_batch_comes() {
    let sandbox = Sandbox::new();
    let mut site = two_steps(&sandbox, 3);
    site.servers[1] = None;
    let run = with_enough_time(1, "ok     web1", |seconds| {
        site.run(&format!("tfleet configure --batch 1 --timeout {seconds}s"))
    });
    let summary = run.exits(1).summary();
    assert_eq!(site.read("order"), "web1\n");
    assert_eq!(
        summary[2],
        "skip web3: rollout: skipped, since 1 host failed, and the limit is 0"
    );
}

#[test]
fn run_works_in_batches_too() {
    let sandbox = Sandbox::new();
    let site = two_steps(&sandbox, 3);
    site.write(&site.home(2, "broken"), "");
    site.run("tfleet run '*' --batch 1 -- 'echo hi; test ! -e ~/broken'")
        .shows(str![[r#"
exit 1
--- stdout
web1 | hi
web2 | hi
--- stderr
Batch 1 of 3: web1
Batch 2 of 3: web2
Summary: 1 ok, 1 failed, 1 skipped
  web2: exit 1
  web3: skipped, since 1 host failed, and the limit is 0
error: 1 of 3 hosts failed: web2
"#]]);
    let results = site
        .run("tfleet run '*' --batch 2 --format json -- 'test ! -e ~/broken'")
        .exits(1)
        .json();
    assert_eq!(
        ["web1", "web2", "web3"].map(|host| &results[host]["status"]),
        ["ok", "failed", "skipped"]
    );
}

#[test]
fn a_health_check_passes_once_the_host_is_well_and_fails_when_its_time_is_over() {
    let sandbox = Sandbox::new();
    let check = "echo x >>~/tries; test $(wc -l <~/tries) -ge 3 -a ! -e ~/broken || { echo not well >&2; exit 7; }";
    let site = Site::start(
        &sandbox,
        2,
        &format!("[[steps]]\nname = 'healthy'\nrun = '{check}'\nretry_for = '6s'\n"),
    );
    site.write(&site.home(2, "broken"), "");
    assert_eq!(
        site.run("tfleet configure").exits(1).summary(),
        [
            "ok web1: healthy: exit 0",
            "FAILED web2: healthy: still failing after 6s: exit 7: not well"
        ]
    );
    assert_eq!(site.read(&site.home(1, "tries")), "x\nx\nx\n");
}

#[test]
fn a_command_is_tried_again_too() {
    let sandbox = Sandbox::new();
    let steps = "[[steps]]\ncommand = ['sh', '-c', 'test -e tried || { touch tried; exit 1; }']\nretry_for = '1m'\n";
    let site = Site::start(&sandbox, 1, steps);
    let run = site.run("tfleet configure --format json").ok();
    assert!(
        run.out.contains("\"limit_seconds\":60") && !run.out.contains("\"failed\""),
        "{run}"
    );
}

const HANG: &str = "while test -e ~/slow; do sleep 0.2; done";

/// `web1` hangs in the first step. The other host must get through both.
fn check_timeout(sandbox: &Sandbox, step: &str, first_seconds: u64, init: &str) -> String {
    let site = Site::start(sandbox, 2, &format!("[[steps]]\n{step}\n"));
    site.run(&format!("tfleet init --no-provider {init}")).ok();
    let settings = site.read("tfleet.toml");
    site.write(&site.home(1, "slow"), "");
    let run = with_enough_time(first_seconds, "ok     web2", |seconds| {
        let rest = format!("timeout = '{seconds}s'\n[[steps]]\nname = 'after'\nrun = 'true'\n");
        site.write("tfleet.toml", settings.clone() + &rest)
            .run("tfleet configure")
    });
    site.remove(&site.home(1, "slow"));
    let summary = run.exits(1).summary();
    assert!(
        summary[1].starts_with("ok web2: ") && summary[1].ends_with("after: exit 0"),
        "{summary:?}"
    );
    summary[0].clone()
}

#[test]
fn a_host_that_hangs_in_a_command_fails_at_its_timeout_alone() {
    let failure = check_timeout(&Sandbox::new(), &format!("run = '{HANG}'"), 3, "");
    assert_eq!(failure, "FAILED web1: run: timed out after [DEADLINE]");
}

#[test]
fn a_host_that_hangs_in_a_playbook_fails_at_its_timeout_alone() {
    let sandbox = Sandbox::new();
    let tasks = format!("[{{name: Hang, raw: '{HANG}'}}, {{raw: 'true'}}]");
    sandbox.install_ansible().write(
        "site.yml",
        format!("- {{hosts: all, gather_facts: false, tasks: {tasks}}}"),
    );
    let failure = check_timeout(&sandbox, "ansible = ['site.yml']", 8, "--ansible");
    assert_eq!(
        failure,
        "FAILED web1: ansible: timed out after [DEADLINE], in the task `Hang`"
    );
}

#[test]
fn a_host_that_hangs_in_salt_fails_at_its_timeout_alone() {
    let sandbox = Sandbox::new();
    sandbox.install("salt/bin/salt-ssh");
    let failure = check_timeout(&sandbox, &format!("salt = ['-r', '{HANG}']"), 25, "--salt");
    assert_eq!(failure, "FAILED web1: salt: timed out after [DEADLINE]");
}

#[test]
fn a_run_logs_in_to_each_host_once_and_leaves_no_connection() {
    let sandbox = Sandbox::new();
    sandbox.install_ansible();
    let note = "echo $SSH_CONNECTION >>~/connections";
    let site = Site::start(
        &sandbox,
        1,
        &format!("[[steps]]\nrun = '{note}'\n[[steps]]\nansible = ['site.yml']\n"),
    );
    site.write(
        "site.yml",
        format!("- {{hosts: all, gather_facts: false, tasks: [{{raw: '{note}'}}]}}"),
    );
    site.run("tfleet init --ansible --no-provider").ok();
    site.run("env -u ANSIBLE_SSH_ARGS tfleet configure").ok();
    let connections = site.read(&site.home(1, "connections"));
    let [first, second] = connections.lines().collect::<Vec<_>>()[..] else {
        panic!("{connections}");
    };
    assert_eq!(first, second);
    let open = format!("ss -Htn state established dst 127.0.0.2:{}", site.machines.port);
    eventually("the connection to end", || site.run(&open).ok().out.is_empty());
}

#[test]
fn a_malformed_step_or_size_is_refused_before_any_host_is_touched() {
    let sandbox = Sandbox::new();
    let site = Site::start(&sandbox, 1, "");
    let mut said = String::new();
    for settings in [
        "[[steps]]\nrun = 'a'\nname = 'x'\n[[steps]]\nrun = 'b'\nname = 'x'",
        "[[steps]]\nrun = 'a'\nwhen = 'before_destroy'",
        "[[steps]]\nrun = 'a'\nwatch = 'web and'",
        "[[steps]]\nrun = 'a'\ntimeout = '0s'",
        "[[steps]]\nrun = 'a'\nretry_for = 'soon'",
        "[[steps]]\nrun = 'a'\n[[steps]]\ncommand = ['./missing']",
        "[rollout]\nbatch = [1, 0]",
        "[rollout]\nmax_failures = '110%'",
    ] {
        said += &site
            .write("tfleet.toml", settings)
            .run("tfleet configure")
            .refused()
            .err;
    }
    snapshot::assert_matches(
        &said,
        str![[r#"
error: tfleet.toml: steps[1]: another step is named `x`
 hint: give each step a name of its own
error: tfleet.toml: line 3 column 8: unknown variant `before_destroy`, expected one of `drain`, `before-destroy`, `after-destroy`, `configure`, `health`, `undrain`
 hint: `tfleet schema settings` describes every setting
error: tfleet.toml: steps[0]: the target ends after `and`
  web and
      ^^^
 hint: add a term, or remove it
error: tfleet.toml: steps[0]: a `timeout` of zero would fail every host
 hint: leave it out for a step that may take for ever
error: tfleet.toml: line 3 column 13: `soon` is not a length of time, such as 30s, 5m or 2h
 hint: `tfleet schema settings` describes every setting
error: tfleet.toml: steps[1]: cannot run `[SANDBOX]/project/missing`: it is missing, or not executable
 hint: install it, or put it on PATH
error: tfleet.toml: line 2 column 9: a batch cannot be empty; give 1 or more
 hint: `tfleet schema settings` describes every setting
error: tfleet.toml: line 2 column 16: `110%` is neither a number of hosts nor a share of them, such as 2 or 25%
 hint: `tfleet schema settings` describes every setting

"#]],
    );
    assert!(!site.exists(&site.home(1, ".tfleet")));
}
