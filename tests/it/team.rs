//! Several clones of one project: the lock, the history, and what each learns from the others.

use rustix::process::Signal;
use serde_json::json;
use snapbox::str;

use crate::support::site::Site;
use crate::support::{Background, Sandbox, eventually};

/// The first step lasts for as long as the file `hold-CLONE` exists. The state, and so the record, is outside the clones.
const SETTINGS: &str = r#"
sources = ["../terraform.tfstate"]

[[steps]]
name = "first"
command = ["sh", "-c", "echo first in ${PWD##*/} >>../log; while test -e ../hold-${PWD##*/}; do sleep 0.1; done; test ! -e ../fail"]
code = ["release"]

[[steps]]
name = "second"
command = ["sh", "-c", "echo second in ${PWD##*/} >>../log"]
"#;

/// Committed, and checked out as `../other`.
fn team_site(sandbox: &Sandbox, hosts: u8) -> Site<'_> {
    let site = Site::start(sandbox, hosts, SETTINGS);
    publish(&site);
    site.write("release", "1").write("../log", "").commit();
    site.check_out("other");
    site
}

fn publish(site: &Site) {
    site.save();
    site.run("mv terraform.tfstate ..").ok();
}

fn held_run(site: &Site) -> Background {
    let run = site.write("../hold-project", "").start("tfleet configure");
    eventually("the step", || site.read("../log").contains("first"));
    run
}

/// Another computer has no way to see that the process is gone.
fn hide_process(site: &Site) {
    site.remove(".tfleet/leases");
}

#[test]
fn a_second_run_is_refused_with_who_where_since_and_what_or_waits() {
    let sandbox = Sandbox::new();
    let site = team_site(&sandbox, 1);
    let mut first = held_run(&site);
    for command in [
        "configure",
        "reboot nobody",
        "run --drain web1 -- true",
        "rollback",
        "puppet apply",
        "salt sync",
    ] {
        site.run_in_clone("other", command).shows(str![[r#"
exit 2
--- stderr
error: Tester <tester@example.com> holds the lock for `tfleet configure`, since [..] UTC, from [..]@[..]:[SANDBOX]/project (process [..])
 hint: wait for it with --lock-timeout. If that run is dead, its lock ends within [..], or now with `tfleet unlock`
"#]]);
    }
    site.run_in_clone("other", "configure --lock-timeout 1s").exits(2);
    for command in ["configure --check", "run web1 -- true", "hosts"] {
        site.run_in_clone("other", command).ok();
    }
    let open = site.run_in_clone("other", "history --format json").ok().json()["runs"][0].take();
    assert_eq!((&open["result"], open.get("ended_at")), (&json!("running"), None));

    let mut second = site.start("tfleet --dir ../other configure --lock-timeout 5m");
    second.wait_for("waiting for up to");
    site.remove("../hold-project");
    first.finish().ok();
    second.finish().ok();
    assert_eq!(
        site.log(),
        "first in project, second in project, first in other, second in other"
    );
}

#[test]
fn a_run_that_has_lost_its_lease_starts_nothing_more() {
    let sandbox = Sandbox::new();
    let site = team_site(&sandbox, 1);
    let mut first = held_run(&site);
    first.signal(Signal::STOP);
    assert!(
        site.run_in_clone("other", "unlock")
            .exits(2)
            .err
            .contains("holds the lock for `tfleet configure`")
    );
    site.feed("tfleet --dir ../other unlock", "y\n").ok();
    site.run_in_clone("other", "configure").ok();
    site.remove("../hold-project");
    std::thread::sleep(tfleet_rollout::Lease::CHECKED_AFTER);

    let stopped = first.signal(Signal::CONT).finish().exits(2);
    assert!(stopped.err.contains("error: this run has lost its lock"), "{stopped}");
    assert_eq!(site.log(), "first in project, first in other, second in other");
    assert_eq!(site.status(), ["web1: current"]);
    assert!(site.history("")[1].starts_with("1 killed"));
}

#[test]
fn a_killed_runs_lease_ends_by_itself_and_a_long_runs_does_not() {
    let (one, other) = (Sandbox::new(), Sandbox::new());
    let (long, killed) = (team_site(&one, 1), team_site(&other, 1));
    let mut running = held_run(&long);
    held_run(&killed).signal(Signal::KILL).finish();
    for site in [&long, &killed] {
        hide_process(site);
        site.run_in_clone("other", "configure").exits(2);
    }
    killed.run_in_clone("other", "configure --lock-timeout 2m").ok();
    assert!(killed.history("")[1].starts_with("1 killed"));

    long.run_in_clone("other", "configure").exits(2);
    long.remove("../hold-project");
    running.finish().ok();
}

#[test]
fn ctrl_c_at_the_question_gives_the_lease_up() {
    let sandbox = Sandbox::with(crate::support::TERRAFORM);
    sandbox.write("main.tf", "resource \"terraform_data\" \"a\" {}");
    sandbox
        .start_with_open_input("tfleet up")
        .wait_for("[y/N]")
        .signal(Signal::INT)
        .finish()
        .exits(2);
    assert_eq!(sandbox.run("tfleet unlock").ok().err, "nobody holds the lock\n");
    assert_eq!(sandbox.history(""), [""; 0]);
}

#[test]
fn a_tfleet_that_a_step_runs_works_under_its_runs_lease() {
    let sandbox = Sandbox::with(crate::support::TERRAFORM);
    sandbox.declare_in_output(json!({"a": {"vars": {"ansible_connection": "local"}}}));
    sandbox.write("tfleet.toml", "steps = [{ command = ['tfleet', 'state', 'refresh'] }]");
    sandbox.run("tfleet up --yes").ok();
    assert_eq!(sandbox.history(""), ["1 ok a=ok"]);
}

#[test]
fn a_clone_that_is_behind_is_refused_and_a_shallow_one_that_is_ahead_is_not() {
    let sandbox = Sandbox::new();
    let site = team_site(&sandbox, 1);
    site.run("git clone -q . ../full").ok();
    let deployed = site.write("release", "2").commit();
    site.run("tfleet configure").ok();
    site.log();
    for clone in ["other", "full"] {
        let refused = site.run_in_clone(clone, "configure --outdated").exits(2);
        assert!(
            refused
                .err
                .contains(&format!("does not contain {deployed:.10}, which Tester")),
            "{refused}"
        );
    }
    let status = site
        .run_in_clone("full", "status")
        .exits(1)
        .never_says("configure --outdated");
    assert!(
        status.out.contains(&deployed[..10]) && status.err.contains("pull or merge"),
        "{status}"
    );
    assert_eq!(site.log(), "");

    // The next commit names the deployed one as its parent, and the one after that needs a fetch.
    site.commit();
    site.check_out("job").run("git -C ../job remote remove origin").ok();
    site.run_in_clone("job", "configure").ok();
    site.commit();
    site.commit();
    site.check_out("job")
        .run("git -C ../job remote set-url origin /none")
        .ok();
    assert!(
        site.run_in_clone("job", "configure")
            .exits(2)
            .err
            .contains("fetch-depth: 0")
    );
    site.check_out("job").run_in_clone("job", "configure").ok();

    site.run_in_clone("other", "configure --allow-older").ok();
    site.run_in_clone("other", "configure").ok();
}

#[test]
fn a_clone_is_refused_too_if_it_lacks_a_commit_that_only_the_hosts_tell_of() {
    let sandbox = Sandbox::new();
    let site = team_site(&sandbox, 1);
    site.run("tfleet configure").ok();
    site.run("cp -R ../.terraform.tfstate.tfleet ../before").ok();
    site.write("release", "2").commit();
    site.run("tfleet configure").ok();
    site.remove("../.terraform.tfstate.tfleet");
    site.run("mv ../before ../.terraform.tfstate.tfleet").ok();
    for _ in 0..2 {
        let refused = site.run_in_clone("other", "configure --outdated").exits(2);
        assert!(refused.err.contains("does not contain"), "{refused}");
    }
}

#[test]
fn the_history_says_who_ran_what_from_any_clone_and_outlives_the_host() {
    let sandbox = Sandbox::new();
    let mut site = team_site(&sandbox, 2);
    let commit = site.commit();
    let job = "GITHUB_ACTOR=robot GITHUB_REPOSITORY=acme/infra GITHUB_RUN_ID=7";
    site.run(&format!("{job} tfleet configure")).ok();
    site.write("release", "2")
        .run("tfleet run --drain --ignore-budgets web2 -- 'false hunter22'")
        .exits(1);
    site.hosts.as_object_mut().unwrap().remove("web2");
    publish(&site);
    site.run("tfleet configure").ok();

    let runs = site
        .run_in_clone("other", "history web2 --format json")
        .ok()
        .never_says("hunter22")
        .json()["runs"]
        .take();
    let about = |run: &serde_json::Value| {
        json!(["id", "command", "by", "commit", "dirty", "result", "hosts"].map(|key| &run[key]))
    };
    let (command, by) = (
        "tfleet run --drain --ignore-budgets web2 -- …",
        "Tester <tester@example.com>",
    );
    assert_eq!(
        about(&runs[0]),
        json!([2, command, by, commit, true, "failed", {"web2": "failed"}])
    );
    let by = "robot (CI) https://github.com/acme/infra/actions/runs/7";
    assert_eq!(
        about(&runs[1]),
        json!([1, "tfleet configure", by, commit, false, "ok", {"web1": "ok", "web2": "ok"}])
    );
    assert!(runs[1]["ended_at"].as_str() >= runs[1]["started_at"].as_str());
    assert_eq!(site.run("tfleet history").ok().out.lines().count(), 4);
    site.run("tfleet history web9").exits(1);
    let web1 = site.run("tfleet status --format json").ok().json()["hosts"]["web1"].take();
    assert_eq!((&web1["commit"], &web1["dirty"]), (&json!(commit), &json!(true)));
}

#[test]
fn a_run_that_failed_under_one_login_is_seen_under_another() {
    let sandbox = Sandbox::new();
    let mut site = team_site(&sandbox, 1);
    // One sshd gives each of its logins a home by what the client sends.
    let login = "AcceptEnv LOGIN\nForceCommand HOME=$HOME/$LOGIN; mkdir -p $HOME; eval \"$SSH_ORIGINAL_COMMAND\"";
    site.servers[0] = None;
    site.servers[0] = Some(site.machines.start_with(2, login));
    site.script("../bin/ssh", "exec /usr/bin/ssh -o SetEnv=LOGIN=${PWD##*/} \"$@\"");
    let status_of_other =
        || site.run_in_clone("other", "status --format json").json()["hosts"]["web1"]["reasons"].take();

    site.run_in_clone("other", "configure").ok();
    assert_eq!(site.status(), ["web1: current"]);
    site.write("../fail", "").run("tfleet configure").exits(1);
    assert_eq!(
        site.run("sh -c 'ls -d ../machine2/*/.tfleet'").ok().out.lines().count(),
        2
    );
    assert_eq!(status_of_other(), json!(["step `first` failed"]));

    site.remove("../fail");
    site.write("release", "2").run("tfleet configure").ok();
    assert_eq!(status_of_other()[0], "release changed");
}

#[test]
fn a_clone_at_another_depth_finds_the_same_receipts() {
    let sandbox = Sandbox::new();
    let site = team_site(&sandbox, 1);
    site.write(
        "tfleet.toml",
        SETTINGS.replace(
            "../terraform.tfstate",
            site.outside("terraform.tfstate").to_str().unwrap(),
        ),
    )
    .commit();
    site.run("tfleet configure").ok();
    site.check_out("deep/er").run_in_clone("deep/er", "status").ok();
}

#[test]
fn a_fresh_clone_refuses_a_changed_key_until_somebody_forgets_it_for_all() {
    let sandbox = Sandbox::new();
    let mut site = team_site(&sandbox, 1);
    site.run("tfleet configure").ok();
    site.servers[0] = None;
    site.servers[0] = Some(site.machines.start(2));
    site.log();

    let refused = site.run_in_clone("other", "configure").exits(1);
    assert!(refused.err.contains("its host key has changed"), "{refused}");
    assert_eq!(site.log(), "");
    site.check_out("job")
        .install_ansible()
        .run_in_clone("job", "init --ansible")
        .ok();
    let of_ansible = site
        .run_in("../job", "ansible web1 -m raw -a true -e ansible_ssh_args=-C")
        .exits(4);
    assert!(of_ansible.out.contains("Host key verification failed"), "{of_ansible}");

    site.run_in_clone("other", "forget web1").ok();
    site.run_in_clone("other", "configure").ok();
    site.run("tfleet run web1 -- true").ok();
}

#[test]
fn a_fresh_clone_keeps_the_exports_of_a_host_that_does_not_answer() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(
        &sandbox,
        3,
        "sources = ['../terraform.tfstate']\nsteps = [{ puppet = true }]",
    );
    let pool = site.outside("pool");
    site.hosts["lb"] = site.hosts["web3"].take();
    site.hosts.as_object_mut().unwrap().remove("web3");
    publish(&site);
    let manifest = format!(
        "node /^web/ {{ @@file {{ \"{0}/${{trusted['certname']}}\": content => '' }} }}\n\
         node 'lb' {{ file {{ '{0}': ensure => directory, recurse => true, purge => true }} File <<| |>> }}",
        pool.display()
    );
    site.write("manifests/site.pp", manifest).commit();
    site.run("tfleet configure").ok();
    site.servers[1] = None;

    site.check_out("job").run_in_clone("job", "configure lb").ok();
    assert_eq!(site.run("ls ../pool").words(), "web1 web2");

    // As after an upgrade, when only the hosts have their receipts.
    site.remove("../.terraform.tfstate.tfleet");
    let refused = site.check_out("job").run_in_clone("job", "configure lb").exits(1);
    assert!(
        refused.err.contains("it would lose what it collects from web2"),
        "{refused}"
    );
    assert_eq!(site.run("ls ../pool").words(), "web1 web2");
}

#[test]
fn the_handlers_of_a_killed_run_run_in_the_clone_that_goes_on() {
    let sandbox = Sandbox::new();
    let site = Site::start(
        &sandbox,
        1,
        "sources = ['../terraform.tfstate']\nsteps = [{ ansible = ['site.yml'] }]",
    );
    let play = json!([{
        "hosts": "all", "gather_facts": false,
        "tasks": [
            {"name": "write", "raw": "test -e written || { touch written; echo new; }", "register": "it", "changed_when": "'new' in it.stdout", "notify": "restart"},
            {"name": "hang", "local_action": "raw touch ../hangs; while test -e ../hold; do sleep 0.1; done"},
        ],
        "handlers": [{"name": "restart", "raw": "touch restarted"}],
    }]);
    let home = site.outside("machine2");
    let in_home = |name: &str| home.join(name).display().to_string();
    publish(&site);
    site.write(
        "site.yml",
        play.to_string()
            .replace("written", &in_home("written"))
            .replace("restarted", &in_home("restarted")),
    );
    site.install_ansible().run("tfleet init --ansible").ok();
    site.write("../hold", "").commit();
    let mut killed = site.start("tfleet configure");
    eventually("the second task", || site.exists("../hangs"));
    let head = r#"sh -c 'cut -d\" -f12 ../.terraform.tfstate.tfleet/head.json | base64 -d | gunzip'"#;
    eventually("the record", || site.run(head).out.contains("restart"));
    killed.signal(Signal::KILL).finish();
    site.remove("../hold");

    site.check_out("job").run_in_clone("job", "configure --changed").ok();
    assert!(site.exists("../machine2/restarted"));
}
