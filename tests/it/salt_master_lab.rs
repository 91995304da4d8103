//! `examples/salt-master` on separate hosts, with a real master and real minions. These tests need root.
//!
//! A master takes long to set up, so each version of Salt has one, which goes through its whole life.

use serde_json::json;
use snapbox::str;

use crate::support::lab::Lab;
use crate::support::{Run, eventually};

const REPLACE_WEB: &str = r#"'-replace=terraform_data.machine["web"]'"#;
const REPLACE_MASTER: &str = r#"'-replace=terraform_data.machine["master"]'"#;

#[test]
fn a_master_of_salt_3008_follows_the_fleet() {
    let lab = Lab::of_salt_master("salt");
    from_nothing(&lab);
    a_dry_run_publishes_nothing(&lab);
    faults_fail_their_hosts(&lab);
    minions_come_and_go(&lab);
    the_master_is_replaced(&lab);
    a_group_that_is_gone_matches_nobody(&lab);
    a_key_changes_for_no_reason(&lab);
    a_second_project_leaves_nothing_behind(&lab);
    lab.run("tfleet down --yes").ok().never_says("warning");
}

#[test]
fn a_master_of_salt_3006_follows_the_fleet() {
    let lab = Lab::of_salt_master("salt-3006");
    from_nothing(&lab);
    a_dry_run_publishes_nothing(&lab);
    groups_change_without_a_restart(&lab);
    other_functions_are_judged_by_their_status(&lab);
    minions_come_and_go(&lab);
    lab.run("tfleet down --yes").ok().never_says("warning");
}

fn minions_come_and_go(lab: &Lab) {
    the_mine_is_filled_before_it_is_read(lab);
    start_salt_at_boot(lab);
    an_impostor_is_not_accepted(lab);
    a_minion_is_replaced(lab);
    a_minion_is_destroyed(lab);
}

fn on_master(lab: &Lab, command: &str) -> Run {
    lab.on("master", &format!("env PATH=/usr/local/bin:/usr/bin {command}"))
}

/// The minions that a target of Salt's reaches.
fn reached(lab: &Lab, target: &str) -> String {
    let answers = on_master(
        lab,
        &format!("salt {target} test.ping --timeout=60 --static --out=json"),
    );
    let answers = answers.ok().json();
    let mut names = Vec::from_iter(answers.as_object().unwrap().keys().map(String::as_str));
    names.sort_unstable();
    names.join(" ")
}

fn keys(lab: &Lab) -> String {
    on_master(lab, "sh -c 'cd /etc/salt/pki/master && find minions* -type f | sort'").words()
}

fn has_own_key_accepted(lab: &Lab, minion: &str) -> bool {
    let accepted = on_master(lab, &format!("cat /etc/salt/pki/master/minions/{minion}"));
    accepted.ok().words() == lab.on(minion, "cat /etc/salt/pki/minion/minion.pub").words()
}

fn from_nothing(lab: &Lab) {
    lab.run("tfleet init --salt").ok();
    let up = lab.run("tfleet up --yes").ok();
    let expected = [
        "ok db: install: 3 states changed; salt: 2 states changed",
        "ok master: install: 2 states changed",
        "ok web: install: 3 states changed; salt: 1 state changed",
    ];
    assert_eq!(up.summary(), expected);
    assert!(!up.err.contains("restart") && !up.err.contains("warning"), "{up}");
    assert_eq!(
        lab.on("db", "cat /etc/greeting /etc/database").words(),
        "hello from db, a db server postgres"
    );
    assert_eq!(
        reached(lab, "-C 'N@dbs and G@role:db and I@tfleet:self:facts:role:db'"),
        "db"
    );
    assert_eq!(
        on_master(lab, "stat -c '%U %a' /etc/salt/tfleet/data").words(),
        "salt 700"
    );
    lab.run("tfleet status").ok();

    // The step that installs has been seen, and is most of a run's time.
    let settings = lab.read("tfleet.toml");
    let (head, steps) = settings.split_once("[[steps]]").unwrap();
    lab.write(
        "tfleet.toml",
        format!("{head}{}", &steps[steps.find("[[steps]]").unwrap()..]),
    );
}

fn a_dry_run_publishes_nothing(lab: &Lab) {
    let published = || {
        on_master(
            lab,
            "sh -c 'cd /etc/salt/tfleet/data && ls -l fleets releases previews code'",
        )
        .out
    };
    let before = published();
    lab.write("srv/pillar/database.sls", "database: {engine: mysql}\n");
    lab.append("srv/salt/database.sls", "\n/etc/new: file.managed\n");
    lab.write("srv/salt/_modules/unapproved.py", "def run():\n    return 1\n");
    let checked = lab.run("tfleet configure --check --diff db").ok();
    assert!(
        checked.err.contains("the project's Salt modules have changed"),
        "{checked}"
    );
    assert_eq!(
        lab.on("db", "find /var/cache/salt -path '*extmods*' -name 'unapproved*'")
            .ok()
            .out,
        ""
    );
    lab.remove("srv/salt/_modules");
    assert_eq!(
        checked.summary(),
        ["ok db: salt: 2 states would change (/etc/database, /etc/new)"]
    );
    assert!(checked.err.contains("+mysql"), "{checked}");
    assert_eq!(lab.on("db", "cat /etc/database").words(), "postgres");
    assert_eq!(published(), before);

    let doctor = lab.run("tfleet doctor").exits(1);
    assert!(
        doctor.out.contains("ERROR published fleet") && doctor.out.contains("2 minions answered"),
        "{doctor}"
    );
    assert!(doctor.out.contains("chmod o= /var/cache/salt/master/jobs"), "{doctor}");
    on_master(lab, "chmod o= /var/cache/salt/master").ok();
    let doctor = lab.run("tfleet doctor").exits(1).never_says("job cache");
    assert!(doctor.out.contains("2 minions answered"), "{doctor}");
    lab.run("tfleet salt sync").shows(str![[r#"
exit 0
--- stderr
note: published 2 minions to the Salt master on master, as the fleet `project`
note: refreshed the pillar of db, web
"#]]);
    assert_eq!(reached(lab, "-I database:engine:mysql"), "db");
}

fn faults_fail_their_hosts(lab: &Lab) {
    let top = lab.read("srv/salt/top.sls");
    lab.write("srv/salt/broken.sls", "broken: test.fail_without_changes\n");
    lab.write("srv/salt/top.sls", "base:\n  'db': [broken]\n");
    let expected = [
        "FAILED db: salt: 1 state failed: broken: Failure!",
        "ok web: salt: no state applies to it; see top.sls",
    ];
    assert_eq!(lab.run("tfleet configure 'not master'").exits(1).summary(), expected);

    lab.write("srv/salt/top.sls", "base:\n  'not N@dsb': [broken]\n");
    let expected = ["FAILED web: salt: the top file's target `not N@dsb` names the unknown group `dsb`"];
    assert_eq!(lab.run("tfleet configure web").exits(1).summary(), expected);
    lab.write("srv/salt/top.sls", "base: {{ 1 / 0 }}\n");
    let summary = lab.run("tfleet configure web").exits(1).summary();
    assert!(
        summary[0].starts_with("FAILED web: salt: Unable to render top file"),
        "{summary:?}"
    );
    lab.write("srv/salt/top.sls", top);

    let pillar = lab.read("srv/pillar/database.sls");
    lab.write("srv/pillar/database.sls", "{{ 1 / 0 }}\n");
    let sync = lab.run("tfleet salt sync").exits(1);
    assert!(
        sync.err
            .contains("db: its pillar has errors: Rendering SLS 'database' failed"),
        "{sync}"
    );
    let summary = lab.run("tfleet configure web").exits(1).summary();
    assert!(
        summary[0].starts_with("FAILED db: salt sync: its pillar has errors"),
        "{summary:?}"
    );
    assert_eq!(
        lab.run("tfleet status db --format json").json()["hosts"]["db"]["state"],
        "unfinished"
    );
    lab.write("srv/pillar/database.sls", pillar);
}

fn groups_change_without_a_restart(lab: &Lab) {
    let settings = lab.read("tfleet.toml");
    lab.append("tfleet.toml", "\n[groups]\ndbs = 'web'\n");
    lab.run("tfleet salt sync").ok().never_says("restart");
    assert_eq!(reached(lab, "-N dbs"), "db web");
    let applied = on_master(lab, "salt web state.show_top --timeout=60 --out=json")
        .ok()
        .json();
    assert_eq!(applied["web"], json!({"tfleet-project": ["greeting", "database"]}));
    lab.write("tfleet.toml", settings);
}

fn other_functions_are_judged_by_their_status(lab: &Lab) {
    let settings = lab.read("tfleet.toml");
    lab.write(
        "srv/salt/_modules/own.py",
        "def is_db():\n    return __grains__['role'] == 'db'\n",
    );
    let steps = "salt = ['own.is_db']\n[[steps]]\nname = 'slow'\nsalt = ['test.sleep', '60']\ntimeout = '1s'\n";
    lab.write(
        "tfleet.toml",
        settings
            .replace("salt = [\"state.apply\"]\n", steps)
            .replace("target = ", "# "),
    );
    let summary = lab.run("tfleet configure 'not master'").exits(1).summary();
    assert_eq!(summary[1], "FAILED web: salt: it returned false");
    let (said, command) = summary[0].split_once('`').unwrap();
    assert_eq!(
        said,
        "FAILED db: slow: timed out after 1s; the job may still be running; "
    );
    let summary = lab.run("tfleet configure db --timeout 3s").exits(1).summary();
    assert!(summary[0].contains("its minion still runs the job"), "{summary:?}");
    let ended = on_master(lab, command.split('`').next().unwrap());
    assert!(ended.out.contains("Signal 15 sent to job"), "{ended}");
    lab.remove("srv/salt/_modules");
    lab.write("tfleet.toml", settings);
}

/// From now on a machine runs Salt before tfleet can reach it, as one from a prepared image does.
fn start_salt_at_boot(lab: &Lab) {
    let boot = r#"
PATH=$PATH:/usr/local/bin
case $(hostname) in master) part=master ;; *) part=minion ;; esac
install-salt $part
if [ $part = minion ]; then
  printf '%s\n' 'master: 198.18.0.10' "id: $(hostname | sed s/impostor/web/)" 'enable_fqdns_grains: false' \
    'acceptance_wait_time: 2' >/etc/salt/minion.d/fleet.conf
fi
service salt-$part start
"#;
    lab.append("image.sh", boot);
}

fn an_impostor_is_not_accepted(lab: &Lab) {
    lab.run(r#"sh -c '../lab/lab create impostor --image image.sh --share "$TF_VAR_salt" public=198.18.0.66'"#)
        .ok();
    eventually("the impostor's key", || keys(lab).contains("minions_denied/web"));
    let sync = lab.run("tfleet salt sync --yes").ok();
    assert!(sync.err.contains("another machine has asked to join as web"), "{sync}");
    assert!(has_own_key_accepted(lab, "web"));
    lab.run("../lab/lab destroy impostor").ok();
    on_master(lab, "rm /etc/salt/pki/master/minions_denied/web").ok();
}

/// Only `db` reads it, by a custom matcher's choice. What fills it is new in the pillar, and made by the same step.
fn the_mine_is_filled_before_it_is_read(lab: &Lab) {
    let [settings, states, pillars] =
        ["tfleet.toml", "srv/salt/top.sls", "srv/pillar/top.sls"].map(|it| (it, lab.read(it)));
    let peers = "/etc/peers:\n  file.managed: [contents: \"{{ salt['mine.get']('web', 'greeted').get('web') }}\"]\n";
    lab.append("tfleet.toml", "\n[matchers.short]\nletter = 'W'\npython = 'short.py'\n")
        .write(
            "short.py",
            "def match(tgt, minion_id=None):\n    return len(minion_id) <= int(tgt)\n",
        )
        .append("srv/salt/top.sls", "  'W@2': [peers]\n")
        .write("srv/salt/peers.sls", peers)
        .append("srv/pillar/top.sls", "  'I@tfleet:self:groups:webs': [mine]\n")
        .write(
            "srv/pillar/mine.sls",
            "mine_functions: {greeted: [{mine_function: file.file_exists}, /etc/greeting]}",
        );
    lab.on("web", "rm /etc/greeting").ok();
    lab.run("tfleet configure 'not master'").ok();
    assert_eq!(lab.on("db", "cat /etc/peers").words(), "True");
    lab.run("tfleet status 'not master'").ok();
    lab.remove("srv/salt/peers.sls");
    for (file, text) in [settings, states, pillars] {
        lab.write(file, text);
    }
}

/// By Terraform alone, so that the new minion is denied before tfleet hears of it.
fn a_minion_is_replaced(lab: &Lab) {
    lab.run(&format!("terraform apply -auto-approve {REPLACE_WEB}")).ok();
    eventually("the new machine's key", || keys(lab).contains("minions_denied/web"));
    let unasked = lab.run("tfleet configure web").exits(1);
    let expected = ["FAILED web: salt: an earlier machine's key is in its way; run this again with --yes"];
    assert_eq!(unasked.summary(), expected);
    assert!(!has_own_key_accepted(lab, "web"));

    // This run is cut off between the new key and the minion's restart, and the next finds the key in order.
    lab.on("web", "chmod -x /etc/init.d/salt-minion").ok();
    lab.run("tfleet configure --yes --timeout 1s web").exits(1);
    lab.on(
        "web",
        "sh -c 'chmod +x /etc/init.d/salt-minion; /usr/sbin/service salt-minion stop'",
    );
    let again = lab.run("tfleet configure web").ok();
    assert_eq!(again.summary(), ["ok web: salt: 1 state changed"]);
    assert!(again.err.contains("started the minion on web"), "{again}");
    assert!(has_own_key_accepted(lab, "web"));
    assert_eq!(keys(lab), "minions/db minions/web");
}

fn a_minion_is_destroyed(lab: &Lab) {
    let traces = || {
        on_master(lab, "sh -c \"find /var/cache/salt/master -name jobs -prune -o -name sessions -prune -o -name db -print -o -name db.p -print; grep -rl 'hello from db' /etc/salt\"").words()
    };
    assert!(traces().contains("/var/cache/") && traces().contains("/etc/salt/"));
    let code = lab.read("main.tf");
    let kept = code.lines().filter(|line| !line.trim_start().starts_with("db "));
    lab.write("main.tf", kept.collect::<Vec<_>>().join("\n"));
    // The plan's question is the only one.
    let up = lab.feed("tfleet up --changed", "y\n").ok();
    assert!(up.err.contains("note: deleted the key of db"), "{up}");
    assert_eq!(keys(lab), "minions/web");
    assert_eq!(traces(), "");
}

fn the_master_is_replaced(lab: &Lab) {
    lab.on("web", "rm /etc/greeting").ok();
    lab.append("tfleet.toml", "\n[groups]\nold = 'web'\n");
    let up = lab.feed(&format!("tfleet up -- {REPLACE_MASTER}"), "y\n").ok();
    assert_eq!(up.summary()[1], "ok web: salt: 1 state changed");
    assert!(has_own_key_accepted(lab, "web"));
    lab.run("tfleet doctor").ok();
}

/// The new master has loaded the groups as they were when it started.
fn a_group_that_is_gone_matches_nobody(lab: &Lab) {
    let (settings, top) = (lab.read("tfleet.toml"), lab.read("srv/salt/top.sls"));
    lab.write("tfleet.toml", settings.replace("[groups]\nold = 'web'", ""));
    lab.write("srv/salt/top.sls", "base:\n  'N@old': [missing]\n");
    let summary = lab.run("tfleet configure web").exits(1).summary();
    assert!(
        summary[0].contains("the top file gives no state to any host"),
        "{summary:?}"
    );
    lab.write("srv/salt/top.sls", top);
}

/// That project knows the master only by its address, from an output that goes with its state.
fn a_second_project_leaves_nothing_behind(lab: &Lab) {
    let key = crate::support::salt_master::public_key("QUJD").replace('\n', "\\n");
    let code = format!(
        r#"
output "tfleet" {{
  value = {{ hosts = {{
    master = {{ address = "198.18.0.10", user = "deploy", identity_file = "../project/id" }}
    app    = {{ vars = {{ salt_minion_key = "{key}" }} }}
  }} }}
}}"#
    );
    lab.write("../second/main.tf", code);
    lab.write(
        "../second/tfleet.toml",
        "[salt.master]\nhost = 'master'\nminions = 'not master'\n",
    );
    lab.run("terraform -chdir=../second apply -auto-approve").ok();
    // The key is accepted at once, and nothing waits for a minion while the master is stopped.
    on_master(lab, "/usr/sbin/service salt-master stop").ok();
    lab.run("tfleet --dir ../second salt sync").ok();
    assert!(keys(lab).contains("minions/app"));
    let down = lab.run("tfleet --dir ../second down --yes").ok();
    assert!(down.err.contains("note: deleted the key of app"), "{down}");
    assert!(!keys(lab).contains("app") && keys(lab).contains("minions/web"));
    assert_eq!(on_master(lab, "ls /etc/salt/tfleet/data/fleets").words(), "project");
}

fn a_key_changes_for_no_reason(lab: &Lab) {
    let accepted = || on_master(lab, "cat /etc/salt/pki/master/minions/web").ok().out;
    let before = accepted();
    lab.on(
        "web",
        "sh -c 'rm /etc/salt/pki/minion/minion.p*; /usr/sbin/service salt-minion restart'",
    )
    .ok();
    eventually("the changed key", || keys(lab).contains("minions_denied/web"));
    let sync = lab.run("tfleet salt sync --yes").exits(1);
    assert!(
        sync.err
            .contains("web: its minion's key has changed, and its machine has not"),
        "{sync}"
    );
    assert_eq!(accepted(), before);

    // Without the denied key, the step finds out only that the minion is silent.
    lab.on("web", "/usr/sbin/service salt-minion stop").ok();
    on_master(lab, "rm /etc/salt/pki/master/minions_denied/web").ok();
    let summary = lab.run("tfleet configure --yes --timeout 3s web").exits(1).summary();
    assert!(
        summary[0].starts_with("FAILED web: salt: its minion did not answer within 3s, since its key"),
        "{summary:?}"
    );
    lab.run("tfleet status web").exits(1);
}
