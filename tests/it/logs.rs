//! What each run leaves for `tfleet logs`.

use serde_json::json;
use snapbox::str;

use crate::support::Sandbox;
use crate::support::site::Site;

#[test]
fn a_run_is_shown_by_host_with_times_and_without_secrets() {
    let sandbox = Sandbox::new();
    let steps = "[[steps]]\nname = 'tell'\ncommand = ['echo', 'to all']\ntarget = 'web1'\n\
                 [[steps]]\nrun = 'cat ~/says; test ! -e ~/broken'\n";
    let mut site = Site::start(&sandbox, 2, steps);
    site.hosts["web1"]["vars"]["ansible_become_password"] = json!("hunter22");
    site.save();
    site.run("tfleet logs").shows(str![[r#"
exit 1
--- stderr
error: no run has left such a log in this clone
 hint: `up`, `configure`, `down`, `run` and `puppet apply` each leave one
"#]]);
    site.write(&site.home(1, "says"), "one hunter22\n")
        .write(&site.home(2, "says"), "two\x1b]0;title\x07\n");
    site.write(&site.home(2, "broken"), "");
    site.run("GITHUB_ACTOR=robot tfleet configure").exits(1);
    site.run("GITHUB_ACTOR=robot tfleet run web1 -- 'cat ~/says # an argument'")
        .ok();

    site.run("tfleet logs --run 1")
        .shows(str![[r#"
exit 0
--- stdout
Run 1: configure, by robot (CI), at [..] UTC

On this computer
  [..]:[..]:[..]  tell | to all

web1
  [..]  wait: started
  [..]  wait: ok: ready
  [..]  tell: started
  [..]  tell: ok: exit 0
  [..]  run: started
  [..]  run | one [..]
  [..]  run: ok: exit 0

web2
  [..]  wait: started
  [..]  wait: ok: ready
  [..]  run: started
  [..]  run | two[..]title[..]
  [..]  run: FAILED: exit 1

Ended: 1 of 2 hosts failed: web2
"#]])
        .never_says("\x1b");
    let web2 = site
        .run("tfleet logs web2")
        .ok()
        .never_says("to all")
        .never_says("one ");
    assert!(web2.out.starts_with("Run 1: "), "{web2}");
    assert!(site.run("tfleet logs web1 --run 1").ok().out.contains("tell | to all"));
    let runs = site.run("tfleet logs --list --format json").ok().json()["runs"].take();
    assert_eq!(
        [&runs[0]["command"], &runs[0]["status"], &runs[1]["status"]],
        ["run", "ok", "failed"]
    );

    for file in [".tfleet/logs/1.jsonl", ".tfleet/logs/2.jsonl"] {
        assert_eq!(site.mode(file), 0o600);
        assert!(!site.read(file).contains("hunter22") && !site.read(file).contains("an argument"));
    }
    site.run("tfleet logs wbe1").shows(str![[r#"
exit 1
--- stderr
error: no log mentions `wbe1`
 hint: did you mean `web1`?
"#]]);
    site.run("tfleet logs --run 3").shows(str![[r#"
exit 1
--- stderr
error: there is no log of run 3
 hint: `tfleet logs --list` shows the last 50 runs, which are kept
"#]]);
}

#[test]
fn a_host_gets_its_own_part_of_a_playbook_and_its_failure_names_the_task() {
    let mut sandbox = Sandbox::new();
    sandbox.set("ANSIBLE_SSH_ARGS", "-C").install_ansible();
    let site = Site::start(&sandbox, 2, "");
    let tasks = "[{name: Greet, debug: {msg: 'hello {{ inventory_hostname }}'}}, \
                 {name: Check the disk, fail: {msg: it is full}, when: inventory_hostname == 'web2'}]";
    site.write(
        "site.yml",
        format!("- {{hosts: all, gather_facts: false, tasks: {tasks}}}"),
    );
    site.run("tfleet init --ansible --no-provider").ok();
    let failure = &site.run("tfleet configure").exits(1).summary()[1];
    assert!(
        failure.contains("Check the disk") && failure.contains("it is full"),
        "{failure}"
    );
    let log = site
        .run("tfleet logs web1")
        .ok()
        .never_says("hello web2")
        .never_says("it is full");
    assert!(log.out.contains("hello web1"), "{log}");
}

#[test]
fn a_log_that_cannot_be_written_stops_no_run() {
    let sandbox = Sandbox::new();
    let site = Site::start(&sandbox, 1, "[[steps]]\nrun = 'true'");
    let run = site
        .write(".tfleet/logs", "a file is in the way")
        .run("tfleet configure")
        .ok();
    assert!(run.err.contains("warning: this run has no log"), "{run}");
}
