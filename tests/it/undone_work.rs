//! A run that has not done its work makes no host current.

use rustix::process::Signal;
use serde_json::json;

use crate::support::site::Site;
use crate::support::{Sandbox, eventually};

const UNMANAGED: &str = "unmanaged: no step has anything to do on it";

fn with_ansible<'a>(sandbox: &'a mut Sandbox, hosts: u8, playbook: &str) -> Site<'a> {
    sandbox.set("ANSIBLE_GATHERING", "explicit").install_ansible();
    let site = Site::start(sandbox, hosts, "");
    site.write("site.yml", playbook)
        .run("tfleet init --ansible --no-provider")
        .ok();
    site
}

fn set_steps(site: &Site, steps: &[&str]) {
    site.write(
        "tfleet.toml",
        steps
            .iter()
            .flat_map(|step| ["[[steps]]\n", step, "\n"])
            .collect::<String>(),
    );
}

#[test]
fn a_playbook_that_can_reach_no_host_fails_even_in_a_run_for_one() {
    let mut sandbox = Sandbox::new();
    let tasks = "tasks: [{debug: {}, tags: [always]}, {debug: {}, tags: [app]}]";
    let site = with_ansible(&mut sandbox, 2, &format!("- {{hosts: web2, {tasks}}}"));
    site.write(
        "typo.yml",
        format!("- {{hosts: localhost, {tasks}}}\n- {{hosts: wbe, {tasks}}}"),
    );
    for (arguments, fault) in [
        (
            "'typo.yml'",
            "no play of typo.yml has a task for any host; check the plays' `hosts`",
        ),
        (
            "'site.yml', '--tags', 'typo'",
            "no play of site.yml has a task for any host; check the tags and the task that its arguments name",
        ),
        (
            "'site.yml', '--start-at-task', 'typo'",
            "no play of site.yml has a task for any host; check the tags and the task that its arguments name",
        ),
        (
            "'site.yml', '--limit', 'wbe'",
            "its --limit matches no host; check the limit in its arguments",
        ),
    ] {
        set_steps(&site, &[&format!("ansible = [{arguments}]")]);
        let summary = site.run("tfleet configure web2").exits(1).summary();
        assert_eq!(summary, [format!("FAILED web2: ansible: {fault}")]);
    }
    set_steps(&site, &["ansible = ['site.yml', '--tags', 'app']"]);
    site.run("tfleet configure --batch 1").ok();
    assert_eq!(site.status_in_clone(), [&format!("web1: {UNMANAGED}"), "web2: current"]);
}

#[test]
fn a_dry_run_makes_nothing_current_unless_a_step_does_its_work() {
    let mut sandbox = Sandbox::new();
    let site = with_ansible(&mut sandbox, 1, "- {hosts: all, tasks: [debug: {}]}");
    set_steps(&site, &["ansible = ['site.yml', '-C']", "run = 'true'"]);
    site.run("tfleet configure").ok();
    assert_eq!(site.status(), ["web1: unfinished: only part of its work has been done"]);
    site.write("app.yml", "- {hosts: all, tasks: [debug: {}]}");
    set_steps(
        &site,
        &["ansible = ['site.yml', 'app.yml', '--check']", "ansible = ['site.yml']"],
    );
    site.run("tfleet configure").ok();
    assert_eq!(site.status(), ["web1: unfinished: only part of its work has been done"]);
    set_steps(&site, &["ansible = ['site.yml', '--check']", "ansible = ['site.yml']"]);
    site.run("tfleet configure --changed").ok();
    assert_eq!(site.status(), ["web1: current"]);
}

#[test]
fn salt_does_no_work_under_test_or_without_states() {
    let sandbox = Sandbox::with("salt/bin/salt-ssh");
    let site = Site::start(&sandbox, 2, "");
    site.run("tfleet init --salt --no-provider").ok();
    site.write("srv/salt/app.sls", "fine: test.nop");
    site.write("srv/salt/top.sls", "base: {'wbe*': [app]}");
    let summary = site.run("tfleet configure web1").exits(1).summary();
    assert!(
        summary[0].contains("the top file gives no state to any host"),
        "{summary:?}"
    );

    site.write("srv/salt/top.sls", "base: {web2: [app]}");
    set_steps(&site, &["salt = ['state.apply', 'test=True']"]);
    site.run("tfleet configure --batch 1").ok();
    let expected = [
        &format!("web1: {UNMANAGED}"),
        "web2: unfinished: only part of its work has been done",
    ];
    assert_eq!(site.status(), expected);
}

#[test]
fn a_host_that_no_step_is_for_is_unmanaged_from_the_start() {
    let sandbox = Sandbox::new();
    let site = Site::start(&sandbox, 2, "[[steps]]\nrun = 'true'\ntarget = 'web2'");
    site.run("tfleet configure web2").ok();
    assert_eq!(site.status(), [&format!("web1: {UNMANAGED}"), "web2: current"]);
}

#[test]
fn a_handler_that_a_failure_kept_from_running_runs_once_at_the_retry() {
    let playbook = |task: &str| {
        format!(
            "
- hosts: all
  tasks:
    - {{name: {task}, copy: {{content: '{{{{ app_version }}}}', dest: ~/config}}, notify: restart}}
    - {{fail: {{}}, when: \"'../broken' is file\"}}
    - meta: flush_handlers
    - raw: echo checked >>~/log
  handlers: [{{name: restart, raw: echo restarted >>~/log}}]"
        )
    };
    let mut sandbox = Sandbox::new();
    let mut site = with_ansible(&mut sandbox, 1, &playbook("write"));
    site.write("../broken", "").run("tfleet configure").exits(1);
    site.remove("../broken");
    site.clone_project();
    site.run("tfleet --dir ../clone configure").ok();
    site.run("tfleet configure").ok();
    assert_eq!(site.read(&site.home(1, "log")), "restarted\nchecked\nchecked\n");

    // The fix may rename the very task that notified.
    site.hosts["web1"]["vars"]["app_version"] = json!(2);
    site.save();
    site.write("../broken", "").run("tfleet configure").exits(1);
    site.remove("../broken");
    site.write(&site.home(1, "log"), "")
        .write("site.yml", playbook("renamed"));
    site.run("tfleet configure").ok();
    assert_eq!(site.read(&site.home(1, "log")), "checked\nrestarted\n");
}

#[test]
fn a_handler_that_the_retry_would_skip_runs_or_fails_its_host() {
    let playbook = |handler: &str| {
        format!(
            "
- hosts: all
  tasks:
    - {{raw: 'test ! -e ~/a && touch ~/a', register: made, changed_when: made.rc == 0, failed_when: false, notify: {handler}}}
    - {{include_role: {{name: once}}, when: \"'../broken' is file\"}}
    - {{fail: {{}}, when: \"'../broken' is file\"}}
  handlers: [{{name: {handler}, raw: echo restarted >>~/log, when: made is changed}}]"
        )
    };
    let mut sandbox = Sandbox::new();
    let site = with_ansible(&mut sandbox, 1, &playbook("restart"));
    site.write("roles/once/tasks/main.yml", "- {raw: 'true', notify: reload}");
    site.write("roles/once/handlers/main.yml", "- {name: reload, raw: 'true'}");
    site.write("../broken", "").run("tfleet configure").exits(1);
    site.write("site.yml", playbook("renamed")).remove("../broken");
    let summary = site.run("tfleet configure").exits(1).summary();
    assert!(summary[0].contains("left the handler `reload` to run"), "{summary:?}");
    site.run("tfleet configure").ok();
    assert_eq!(site.read(&site.home(1, "log")), "restarted\n");
}

#[test]
fn a_delegated_task_waits_for_what_a_killed_run_left_on_another_host() {
    let playbook = |script: &str| format!("- {{hosts: web1, tasks: [{{shell: '{script}', delegate_to: web2}}]}}");
    let mut sandbox = Sandbox::new();
    let site = with_ansible(&mut sandbox, 2, &playbook(SLOW));
    // These hosts share a process table, where the wait for web1 itself would find the process.
    site.script(&site.home(1, "bin/cut"), "exit");
    let mut first = site.start("tfleet configure web1");
    eventually("v1 starts", || site.exists(&site.home(2, "started")));
    first.signal(Signal::KILL).finish();

    site.write("site.yml", playbook("echo v2 >>~/log"));
    let run = site.run("tfleet configure web1 --timeout 0s").exits(1);
    assert!(
        run.summary()[0].contains("ansible: ") && run.err.contains("an earlier run is still at work"),
        "{run}"
    );
    site.write(&site.home(2, "go"), "").run("tfleet configure web1").ok();
    assert_eq!(site.read(&site.home(2, "log")), "v1\nv2\n");
}

/// v1 writes once `~/go` exists, and v2 at once.
const SLOW: &str = "touch ~/started; until test -e ~/go; do sleep 0.1; done; echo v1 >>~/log";

#[test]
fn the_next_run_waits_for_what_a_killed_one_left() {
    let mut sandbox = Sandbox::new();
    let site = with_ansible(&mut sandbox, 1, "");
    let playbook = |task: &str| format!("- hosts: all\n  tasks:\n    - {task}");
    for (step, playbook) in [
        (format!("run = '{SLOW}'"), String::new()),
        ("ansible = ['site.yml']".to_owned(), playbook(&format!("shell: {SLOW}"))),
        ("ansible = ['site.yml']".to_owned(), playbook(&format!("raw: {SLOW}"))),
        (
            "ansible = ['site.yml']".to_owned(),
            playbook(&format!("{{shell: '{SLOW}', async: 99, poll: 1}}")),
        ),
    ] {
        site.write("site.yml", playbook)
            .run("sh -c 'cd ../machine2 && rm -f started go log'")
            .ok();
        set_steps(&site, &[&step]);
        let mut first = site.start("tfleet configure");
        eventually("v1 starts", || site.exists(&site.home(1, "started")));
        first.signal(Signal::KILL).finish();

        set_steps(&site, &["run = 'echo v2 >>~/log'"]);
        let summary = site.run("tfleet configure --timeout 0s").exits(1).summary();
        assert!(
            summary[0].contains("an earlier run is still at work there"),
            "{summary:?}"
        );
        site.write(&site.home(1, "go"), "").run("tfleet configure").ok();
        assert_eq!(site.read(&site.home(1, "log")), "v1\nv2\n");
    }
}

#[test]
fn a_timeout_ends_the_work_on_the_host() {
    let mut sandbox = Sandbox::new();
    let site = with_ansible(
        &mut sandbox,
        1,
        "- {hosts: all, tasks: [{raw: sleep 99, timeout: '{{ 2 * 99 }}'}]}",
    );
    for step in ["run = 'trap \"\" TERM; sleep 99'", "ansible = ['site.yml']"] {
        set_steps(&site, &[&format!("{step}\ntimeout = '2s'")]);
        site.run("tfleet configure").exits(1);
        set_steps(&site, &["run = 'true'"]);
        site.run("tfleet configure --timeout 0s").ok();
    }
}

#[test]
fn a_tasks_templated_timeout_holds_within_the_steps() {
    let mut sandbox = Sandbox::new();
    let site = with_ansible(
        &mut sandbox,
        1,
        "- {hosts: all, tasks: [{pause: {seconds: 50}, timeout: '{{ app_version }}'}]}",
    );
    set_steps(&site, &["ansible = ['site.yml']\ntimeout = '10m'"]);
    let summary = site.run("tfleet configure").exits(1).summary();
    assert!(summary[0].contains("Timed out after 1 second"), "{summary:?}");
}

/// cloud-init is a stand-in, since the real one would configure this computer.
#[test]
fn cloud_init_is_waited_for_under_any_login_shell() {
    for shell in ["sh", "fish", "tcsh"] {
        let sandbox = Sandbox::new();
        let mut site = Site::start(
            &sandbox,
            1,
            "[[steps]]\nrun = \"echo step >> ~/log\\necho 'more' >> ~/log\"",
        );
        site.servers[0] = None;
        let login = format!("ForceCommand SHELL={shell} exec {shell} -c \"$SSH_ORIGINAL_COMMAND\"");
        site.servers[0] = Some(site.machines.start_with(2, &login));
        let cloud_init = |body: &str| site.script(&site.home(1, "bin/cloud-init"), body);

        cloud_init("echo 'status: error'; exit 1");
        let summary = site.run("tfleet configure").exits(1).summary();
        assert!(summary[0].contains("wait: cloud-init failed"), "{summary:?}");

        cloud_init("echo 'status: running'; test \"$2\" = --wait && sleep 0.5 && echo boot >~/log");
        site.run("tfleet configure").ok();
        assert_eq!(site.read(&site.home(1, "log")), "boot\nstep\nmore\n", "{shell}");
        assert_eq!(site.status_in_clone(), ["web1: current"], "{shell}");

        cloud_init("echo 'status: error'; exit 1").run("tfleet configure").ok();
    }
}
