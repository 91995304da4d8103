//! Health checks and budgets: which hosts take their turn when, and what stops a run.

use rustix::process::Signal;
use serde_json::json;
use snapbox::str;

use crate::support::site::Site;
use crate::support::{Sandbox, eventually};

/// A host fails its check while `sick-NAME` exists. A release cures it, unless `bad-NAME` exists. The release of a
/// host waits while `slow-NAME` exists.
const STEPS: &str = r#"
[[steps]]
when = 'drain'
target = 'web*'
command = ['sh', '-c', 'echo drain $TFLEET_HOSTS >>../log']

[[steps]]
name = 'release'
command = ['sh', '-c', '''
  echo release $TFLEET_HOSTS >>../log
  for h in $TFLEET_HOSTS; do
    while [ -e ../slow-$h ]; do sleep 0.1; done
    rm -f ../sick-$h; [ ! -e ../bad-$h ] || touch ../sick-$h
  done''']

[[steps]]
when = 'health'
target = 'web*'
command = ['sh', '-c', 'for h in $TFLEET_HOSTS; do test ! -e ../sick-$h || exit; done']

[[steps]]
when = 'undrain'
target = 'web*'
command = ['sh', '-c', 'echo undrain $TFLEET_HOSTS >>../log']
"#;

/// Configured, with an empty log.
fn site<'a>(sandbox: &'a Sandbox, hosts: u8, settings: &str) -> Site<'a> {
    let mut site = Site::start(sandbox, hosts, STEPS);
    for number in 1..=hosts {
        site.hosts[format!("web{number}")]["facts"] = json!({"zone": number % 2});
    }
    site.save();
    site.run("tfleet configure --batch 100%").ok();
    site.append("tfleet.toml", settings).write("../log", "");
    site
}

fn turns(batches: &[&str]) -> String {
    Vec::from_iter(
        batches
            .iter()
            .map(|it| format!("drain {it}, release {it}, undrain {it}")),
    )
    .join(", ")
}

#[test]
fn a_canary_goes_first_and_then_a_quarter_at_a_time_unless_a_batch_is_given() {
    let sandbox = Sandbox::new();
    let site = site(&sandbox, 8, "");
    site.run("tfleet configure").ok();
    assert_eq!(
        site.log(),
        turns(&["web1", "web2 web3", "web4 web5", "web6 web7", "web8"])
    );
    site.run("tfleet configure 'web[1-3]' --batch 100%").ok();
    assert_eq!(site.log(), turns(&["web1 web2 web3"]));
}

#[test]
fn no_batch_exceeds_a_given_budget_or_has_two_zones() {
    let sandbox = Sandbox::new();
    let site = site(
        &sandbox,
        5,
        "[[budgets]]\ntarget = 'web*'\nmin_available = 3\nby = 'zone'\n",
    );
    site.run("tfleet configure --batch 100%").ok();
    assert_eq!(site.log(), turns(&["web1 web3", "web2 web4", "web5"]));
    site.run("tfleet configure --batch 100% --ignore-budgets").ok();
    assert_eq!(site.log(), turns(&["web1 web2 web3 web4 web5"]));

    site.write("tfleet.toml", site.read("tfleet.toml").replace("'zone'", "'zoen'"));
    site.run("tfleet configure").shows(str![[r#"
exit 2
--- stderr
error: tfleet.toml: budgets[0]: web1 has no fact `zoen`, so the budget cannot tell which hosts may go with it
 hint: give it that fact, or correct `by`; `tfleet explain web1` lists its facts
"#]]);
    assert_eq!(site.log(), "");
}

#[test]
fn a_broken_host_goes_first_and_no_healthy_one_goes_while_it_stays_broken() {
    let sandbox = Sandbox::new();
    let site = site(&sandbox, 3, "");
    site.write("../sick-web3", "");
    let status = site.run("tfleet status --health --format json").exits(1).json();
    assert_eq!(
        ["web1", "web3"].map(|it| &status["hosts"][it]["healthy"]),
        [true, false]
    );
    site.run("tfleet status").ok();

    site.run("tfleet configure web1 --timeout 1s").shows(str![[r#"
exit 1
--- stderr
==> wait (web1)
note: waiting, 0s of 1s: web3 is down, so web1 cannot be spared

Summary: 0 ok, 0 failed, 1 skipped
skip   web1: rollout: skipped, since web3 is down, so web1 cannot be spared
error: web3 is down, so web1 cannot be spared
 hint: the budget is for the hosts with `health` on `web*`: at most 1 of 3 out at once
web3: health: `sh` failed with exit 1
bring web3 back into service first; in an emergency, add --ignore-budgets
`tfleet configure web1` finishes the work
"#]]);
    assert_eq!(site.log(), "");
    site.run("tfleet configure").ok();
    assert_eq!(site.log(), turns(&["web3", "web1", "web2"]));
}

#[test]
fn a_run_waits_for_the_host_that_is_down_and_goes_on_once_that_is_back() {
    let sandbox = Sandbox::new();
    let site = site(&sandbox, 2, "");
    let mut run = site.write("../sick-web2", "").start("tfleet configure web1");
    run.wait_for("web2 is down, so web1 cannot be spared");
    assert_eq!(site.log(), "");
    site.remove("../sick-web2");
    run.finish().ok();
    assert_eq!(site.log(), turns(&["web1"]));
}

#[test]
fn the_host_that_a_bad_release_left_drained_gets_the_revert_first_from_any_clone() {
    let sandbox = Sandbox::new();
    let site = site(&sandbox, 3, "");
    site.write("../bad-web2", "").run("tfleet configure").exits(1);
    assert_eq!(site.log(), turns(&["web1"]) + ", drain web2, release web2");

    // It is healthy again, and still serves nobody.
    site.run("rm ../bad-web2 ../sick-web2").ok();
    site.clone_project();
    let blocked = site.run("tfleet --dir ../clone configure web1").exits(1);
    assert!(
        blocked.err.contains("web2 is drained, so web1 cannot be spared"),
        "{blocked}"
    );
    let patched = site.run("tfleet --dir ../clone run --drain web2 -- true").exits(1);
    assert!(patched.err.contains("it stays drained"), "{patched}");
    site.log();
    site.run("tfleet --dir ../clone configure").ok();
    assert_eq!(site.log(), turns(&["web2", "web1", "web3"]));
}

#[test]
fn a_host_that_turns_sick_in_its_soak_is_drained_and_stops_the_run() {
    let sandbox = Sandbox::new();
    let site = site(&sandbox, 2, "[rollout]\nsoak = '10m'\n");
    let mut run = site.start("tfleet configure");
    run.wait_for("==> soak");
    site.write("../sick-web1", "");
    let summary = run.finish().exits(1).summary();
    assert_eq!(
        summary[1],
        "skip web2: rollout: skipped, since 1 host failed, and the limit is 0"
    );
    assert_eq!(site.log(), turns(&["web1"]) + ", drain web1");
    assert_eq!(
        site.status(),
        ["web1: unfinished: step `soak` failed: it is drained", "web2: current"]
    );
}

#[test]
fn a_killed_run_is_finished_by_changed_though_its_later_hosts_were_never_touched() {
    let sandbox = Sandbox::new();
    let site = site(&sandbox, 3, "");
    let mut run = site.write("../slow-web2", "").start("tfleet configure --batch 1");
    eventually("the second release", || site.read("../log").contains("release web2"));
    run.signal(Signal::KILL).finish();
    site.remove("../slow-web2");
    site.log();
    site.run("tfleet configure --changed").ok();
    assert_eq!(site.log(), turns(&["web2", "web3"]));
}

#[test]
fn hosts_of_independent_budgets_roll_side_by_side() {
    let sandbox = Sandbox::new();
    let site = site(
        &sandbox,
        4,
        "[[budgets]]\ntarget = 'web[12]'\n[[budgets]]\ntarget = 'web[34]'\n",
    );
    let mut run = site.write("../slow-web1", "").start("tfleet configure");
    eventually("the other budget's last host", || {
        site.read("../log").contains("undrain web4")
    });
    assert!(!site.read("../log").contains("web2"));
    site.remove("../slow-web1");
    run.finish().ok();
}

#[test]
fn a_command_between_drain_and_undrain_leaves_its_hosts_current_and_a_plain_one_drains_nobody() {
    let sandbox = Sandbox::new();
    let site = site(&sandbox, 2, "");
    site.run("tfleet run --drain '*' -- true").ok();
    assert_eq!(site.log(), "drain web1, undrain web1, drain web2, undrain web2");
    site.run("tfleet run '*' -- true").ok();
    assert_eq!(site.status_in_clone(), ["web1: current", "web2: current"]);

    site.run("tfleet run --drain '*' -- false").exits(1);
    assert_eq!(site.log(), "drain web1");
    site.run("tfleet run --drain '*' -- true").ok();
    assert_eq!(site.status_in_clone(), ["web1: current", "web2: current"]);
}

#[test]
fn a_run_step_with_retries_is_a_health_check_unless_it_says_when() {
    let sandbox = Sandbox::new();
    let steps =
        "[[steps]]\ncommand = ['sh', '-c', 'echo $TFLEET_HOSTS >>../log']\n[[steps]]\nrun = 'true'\nretry_for = '1s'\n";
    let site = Site::start(&sandbox, 2, steps);
    site.run("tfleet configure").ok();
    assert_eq!(site.log(), "web1, web2");
    site.append("tfleet.toml", "when = 'configure'")
        .run("tfleet configure")
        .ok();
    assert_eq!(site.log(), "web1 web2");
}

#[test]
fn a_host_that_another_clone_has_put_back_is_no_longer_taken_for_drained() {
    let sandbox = Sandbox::new();
    let site = site(&sandbox, 2, "");
    let failed = site.run("tfleet run --drain web1 -- false").exits(1);
    assert!(
        failed
            .err
            .contains("out of service until a run gives them their turn: web1"),
        "{failed}"
    );
    site.clone_project();
    site.run("tfleet --dir ../clone run --drain web1 -- true").ok();
    assert_eq!(site.status(), ["web1: current", "web2: current"]);
    site.log();
    site.write("../sick-web2", "")
        .run("tfleet configure web1 --timeout 1s")
        .exits(1);
    assert_eq!(site.log(), "");
}

#[test]
fn a_soak_that_is_cut_short_is_done_again_before_the_next_batch() {
    let sandbox = Sandbox::new();
    let site = site(&sandbox, 2, "[rollout]\nsoak = '10m'\n");
    site.start("tfleet configure")
        .wait_for("==> soak")
        .signal(Signal::KILL)
        .finish();
    site.write("tfleet.toml", site.read("tfleet.toml").replace("10m", "1s"));
    site.log();
    site.run("tfleet configure --changed").ok();
    assert_eq!(site.log(), turns(&["web1", "web2"]));
    assert_eq!(site.status_in_clone(), ["web1: current", "web2: current"]);
}
