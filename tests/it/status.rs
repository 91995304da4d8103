//! What outdates a host, and what makes it current again.

use serde_json::json;
use snapbox::str;

use crate::support::Sandbox;
use crate::support::site::Site;

const MARK: &str = "[[steps]]\nrun = 'echo x >>~/ran'\n";
const CURRENT: [&str; 2] = ["web1: current", "web2: current"];

#[test]
fn a_change_to_one_host_outdates_that_host_and_outdated_takes_only_it() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(&sandbox, 2, MARK);
    assert_eq!(
        site.status(),
        ["web1: new: it has no receipt", "web2: new: it has no receipt"]
    );
    site.run("tfleet configure").ok();
    assert_eq!(site.status(), CURRENT);

    site.hosts["web2"]["vars"]["app_version"] = json!(2);
    site.hosts["web2"]["facts"] = json!({"role": "app"});
    site.hosts["web2"]["groups"] = json!(["canary"]);
    site.save();
    site.run("GITHUB_ACTOR=robot tfleet configure web1").ok();
    site.run("tfleet status web1").shows(str![[r#"
exit 0
--- stdout
HOST  STATE    CONFIGURED               BY
web1  current  [..] UTC  robot (CI)
--- stderr
1 host, all current
"#]]);
    assert_eq!(
        site.status_in_clone()[1],
        "web2: outdated: var `app_version` changed: fact `role` is new: it joined the group `canary`"
    );
    site.run("tfleet configure --changed").shows(str![[r#"
exit 0
--- stderr
note: nothing to do: no host is new or unfinished
warning: --changed leaves outdated hosts alone: web2. `tfleet status` says why, and --outdated takes them

Summary: 0 ok, 0 failed
"#]]);
    assert_eq!(
        site.run("tfleet configure --outdated").ok().summary(),
        ["ok web2: run: exit 0"]
    );
    site.run("tfleet configure --outdated").shows(str![[r#"
exit 0
--- stderr
note: nothing to do: every host is current (2 hosts)

Summary: 0 ok, 0 failed
"#]]);
    assert_eq!(site.read(&site.home(2, "ran")), "x\nx\n");
}

#[test]
fn the_order_of_keys_and_the_way_to_log_in_outdate_nothing() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(&sandbox, 2, MARK);
    site.hosts["web1"]["vars"] = json!({"a": {"x": 1, "y": 2}, "b": 1});
    site.save();
    site.run("tfleet configure").ok();
    site.run("cp ../id ../other").ok();
    site.hosts["web1"]["vars"] = json!({"b": 1, "a": {"y": 2, "x": 1}});
    site.hosts["web1"]["identity_file"] = json!(site.outside("other"));
    site.save();
    site.append("tfleet.toml", "timeout = '1m'\n");
    assert_eq!(site.status(), CURRENT);
}

#[test]
fn a_watched_peer_that_moves_outdates_its_watchers_and_an_unwatched_one_nobody() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(&sandbox, 3, &format!("{MARK}watch = 'web1'\n"));
    site.run("tfleet configure").ok();
    site.hosts["web3"]["facts"] = json!({"rack": 2});
    site.save();
    assert_eq!(site.status()[..2], CURRENT);

    let _moved = site.machines.start(9);
    site.hosts["web1"]["address"] = json!("127.0.0.9");
    site.save();
    assert_eq!(
        site.status()[..2],
        ["web1: new: it has another address", "web2: outdated: peer `web1` moved"]
    );
    assert_eq!(site.run("tfleet configure --outdated").ok().summary().len(), 3);
    assert_eq!(site.status_in_clone()[..2], CURRENT);
}

#[test]
fn a_misspelt_watch_or_target_is_pointed_out() {
    let sandbox = Sandbox::new();
    let site = Site::start(&sandbox, 1, &format!("{MARK}watch = 'N@lsb'\ntarget = 'wbe*'\n"));
    site.run("tfleet status").shows(str![[r#"
...
warning: tfleet.toml: steps[0]: skipped, since no host matches `wbe*`
warning: tfleet.toml: steps[0]: `lsb` in `watch` matches no host
...
"#]]);
}

#[test]
fn a_step_and_its_code_outdate_the_hosts_that_it_is_for() {
    let sandbox = Sandbox::new();
    let steps = format!(
        "{MARK}[[steps]]\nname = 'ship'\ncommand = ['sh', 'ship.sh']\ntarget = 'web1'\ncode = ['lib', '!lib/out']\n"
    );
    let site = Site::start(&sandbox, 2, &steps);
    site.write("ship.sh", "date +%N >lib/out").write("lib/a", "1");
    site.run("tfleet configure").ok().never_says("warning");
    assert_eq!(site.status(), CURRENT);

    site.write("lib/b", "").append("ship.sh", "; date +%N >lib/a");
    assert_eq!(
        site.status(),
        ["web1: outdated: lib/b is new: ship.sh changed", "web2: current"]
    );
    let run = site.run("tfleet configure --outdated").ok();
    assert!(run.err.contains("warning: lib/a changed during the run"), "{run}");
    assert_eq!(site.status()[0], "web1: outdated: lib/a changed");

    site.write("tfleet.toml", MARK.replace("echo x", "echo y"));
    assert_eq!(site.status()[1], "web2: outdated: step `run` changed");
}

#[test]
fn some_steps_alone_keep_a_current_host_current_and_make_no_other_so() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(
        &sandbox,
        2,
        &format!("{MARK}[[steps]]\nname = 'restart'\nrun = 'true'\n"),
    );
    site.run("tfleet configure web1").ok();
    site.run("tfleet configure --step restart").shows(str![[r#"
exit 0
--- stderr
==> wait (2 hosts)
==> restart (2 hosts)
note: this run did only part of the work, so it does not make web2 current

Summary: 2 ok, 0 failed
ok     web1: restart: exit 0
ok     web2: restart: exit 0
"#]]);
    assert!(!site.exists(&site.home(2, "ran")));
    assert_eq!(
        site.status_in_clone(),
        ["web1: current", "web2: unfinished: only part of its work has been done"]
    );

    // Going back to the old value does not undo what the step did with the new one.
    for version in [2, 1] {
        site.hosts["web1"]["vars"]["app_version"] = json!(version);
        site.save();
        site.run("tfleet configure web1 --step restart").ok();
    }
    assert_eq!(
        site.status()[0],
        "web1: outdated: the last run did only part of the work"
    );
    site.run("tfleet configure --step restrat").shows(str![[r#"
exit 2
--- stderr
error: unknown step `restrat`
 hint: did you mean `restart`?
"#]]);
    site.run("tfleet configure --salt-args pillarenv=dev").shows(str![[r#"
exit 2
--- stderr
error: --salt-args has no use, since this run has no salt step
 hint: leave it out
"#]]);
}

#[test]
fn a_playbook_is_tried_dry_then_in_part_and_then_whole() {
    let mut sandbox = Sandbox::new();
    sandbox.set("ANSIBLE_SSH_ARGS", "-C").install_ansible();
    let site = Site::start(&sandbox, 2, &format!("[[steps]]\nansible = ['site.yml']\n{MARK}"));
    let task = "{name: Write the version, copy: {dest: '{{ playbook_dir }}/{{ inventory_hostname }}', content: '{{ app_version }}'}, tags: [app]}";
    site.write(
        "site.yml",
        format!("- {{hosts: all, gather_facts: false, tasks: [{task}]}}\n"),
    );
    site.run("tfleet init --ansible --no-provider").ok();

    site.run("tfleet configure --check web1").shows(str![[r#"
exit 0
--- stderr
==> wait (web1)
==> ansible (web1)
...
ansible | changed: [web1]
...
Summary: 1 ok, 0 failed
ok     web1: ansible: 1 task would change (Write the version); run: skipped, since it has no dry run
"#]]);
    for untouched in ["../project/web1", "ran", ".tfleet"] {
        assert!(!site.exists(&site.home(1, untouched)), "{untouched}");
    }
    assert!(!site.exists(".tfleet/up"));

    site.run("tfleet configure --ansible-args '-v --diff'").ok();
    site.write("host_vars/web2.yml", "a: 1");
    assert_eq!(
        site.status_in_clone(),
        ["web1: current", "web2: outdated: host_vars/web2.yml is new"]
    );
    site.append("site.yml", "- {hosts: all, gather_facts: false}\n");
    site.run("tfleet configure web1 --ansible-args '--tags app'").ok();
    assert_eq!(
        site.status()[0],
        "web1: outdated: the last run did only part of the work: site.yml changed"
    );
    site.run("ANSIBLE_RUN_TAGS=app tfleet configure web2").ok();
    assert_eq!(site.status()[1], "web2: outdated: step `ansible` changed");
    site.run("tfleet configure --outdated").ok();
    assert_eq!(site.status(), CURRENT);
}

#[test]
fn a_host_without_ssh_gets_the_steps_that_can_reach_it_and_a_receipt_in_the_record() {
    let sandbox = Sandbox::new();
    sandbox.install_ansible();
    let mut site = Site::start(&sandbox, 0, &format!("{MARK}[[steps]]\nansible = ['site.yml']\n"));
    site.hosts["here"] = json!({"vars": {"ansible_connection": "local"}});
    site.save();
    site.write(
        "site.yml",
        "- {hosts: all, gather_facts: false, tasks: [{raw: touch done}]}",
    );
    site.run("tfleet init --ansible --no-provider").ok();

    assert_eq!(
        site.run("tfleet configure").ok().summary(),
        ["ok here: wait: skipped, since its connection is local, not SSH; \
          run: skipped, since its connection is local, not SSH; ansible: 1 task changed"]
    );
    assert!(site.exists("done"));
    assert_eq!(site.status(), ["here: current"]);
    assert_eq!(site.status_in_clone(), ["here: current"]);
}

/// `web1` collects a file from each of the others.
fn with_collector(sandbox: &Sandbox) -> Site<'_> {
    let site = Site::start(sandbox, 2, "[[steps]]\npuppet = true\n");
    let manifest = format!(
        "if $trusted['certname'] == 'web1' {{ File <<| |>> }} \
         else {{ @@file {{ \"{}/from-${{trusted['certname']}}\": content => \"v${{lookup('app_version')}}\" }} }}",
        site.dir.display()
    );
    site.write("manifests/site.pp", manifest)
        .write("environment.conf", "modulepath = modules");
    site.run("tfleet init --puppet --no-provider").ok();
    site
}

#[test]
fn a_collector_is_outdated_by_an_export_that_would_change() {
    let sandbox = Sandbox::new();
    let mut site = with_collector(&sandbox);
    site.run("tfleet configure").ok();
    assert_eq!(site.status(), CURRENT);
    assert_eq!(site.status_in_clone(), CURRENT);

    site.hosts["web2"]["vars"]["app_version"] = json!(2);
    site.save();
    assert_eq!(site.status()[0], "web1: outdated: exports of `web2` changed");
    assert_eq!(site.status_in_clone(), site.status());
    site.run("tfleet configure --outdated").ok();
    assert_eq!(site.read("from-web2"), "v2");
}

#[test]
fn a_collector_in_an_early_batch_gets_what_a_later_one_exports() {
    let sandbox = Sandbox::new();
    let site = with_collector(&sandbox);
    let run = site.run("tfleet configure --batch 1").ok().never_says("warning");
    assert_eq!(
        run.summary()[0],
        "ok web1: puppet: 0 resources changed; puppet: 1 resource changed"
    );
    assert_eq!(site.read("from-web2"), "v1");
    assert_eq!(site.status(), CURRENT);
}

#[test]
fn a_fresh_clone_does_not_take_a_serving_host_from_its_collector_when_that_host_fails() {
    let sandbox = Sandbox::new();
    let site = with_collector(&sandbox);
    site.write(
        "tfleet.toml",
        "[[steps]]\nrun = 'test ! -e ~/broken'\n[[steps]]\npuppet = true\n",
    );
    site.write(&site.home(2, "broken"), "");
    let first = site.run("tfleet configure").exits(1);
    assert!(
        first.err.contains("have no stored exports: web2") && !site.exists("from-web2"),
        "{first}"
    );
    site.remove(&site.home(2, "broken"));
    site.run("tfleet configure").ok();

    site.write(&site.home(2, "broken"), "")
        .run("rm -r .tfleet from-web2")
        .ok();
    site.run("tfleet configure").exits(1);
    assert_eq!(site.read("from-web2"), "v1");
}
