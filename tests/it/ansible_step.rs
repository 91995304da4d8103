//! What `up` makes of a real ansible-playbook run.

use serde_json::json;
use snapbox::str;

use crate::support::servers::Server;
use crate::support::sshd::{Machines, with};
use crate::support::tmux::Tmux;
use crate::support::{Sandbox, TERRAFORM};

/// The hosts `db`, `web1` and `web2`, with a playbook.
fn fleet_in(mut sandbox: Sandbox, playbook: &str) -> (Sandbox, Server) {
    sandbox
        .set("ANSIBLE_GATHERING", "explicit")
        .set("ANSIBLE_SSH_ARGS", "-C");
    let machines = Machines::new(&sandbox);
    let running = machines.start(2);
    let web = with(machines.host(2), json!({"groups": ["web"]}));
    sandbox.declare_in_output(json!({"db": machines.host(2), "web1": web, "web2": web}));
    sandbox
        .write("site.yml", playbook)
        .install_ansible()
        .run("tfleet init --ansible --no-provider")
        .ok();
    (sandbox, running)
}

fn fleet(playbook: &str) -> (Sandbox, Server) {
    fleet_in(Sandbox::with(TERRAFORM), playbook)
}

/// A playbook that prints `ran on HOST` for each host of a pattern.
fn announcing(hosts: &str) -> String {
    format!("- hosts: {hosts}\n  tasks:\n    - debug: msg='ran on {{{{ inventory_hostname }}}}'\n")
}

fn hosts_that_ran(log: &str) -> String {
    let mut names: Vec<&str> = log
        .split("ran on ")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap())
        .collect();
    names.sort_unstable();
    names.join(" ")
}

#[test]
fn hosts_whose_later_play_never_started_are_unfinished() {
    let playbook = "
- {hosts: all, tasks: [debug: {}]}
- {name: migrate, hosts: db, tasks: [{fail: {msg: locked}, when: \"'broken' is file\"}]}
";
    let (sandbox, _running) = fleet(&(playbook.to_owned() + &announcing("web")));
    sandbox.write("broken", "");
    let expected = [
        "FAILED db: ansible: 1 task failed: fail: locked",
        "FAILED web1: ansible: unfinished: Ansible stopped in the play `migrate`, after db failed",
        "FAILED web2: ansible: unfinished: Ansible stopped in the play `migrate`, after db failed",
    ];
    assert_eq!(sandbox.run("tfleet up --yes").exits(1).summary(), expected);
    sandbox.remove("broken");
    assert_eq!(
        hosts_that_ran(&sandbox.run("tfleet up -v --changed").ok().err),
        "web1 web2"
    );
}

#[test]
fn a_failure_that_stops_the_play_leaves_the_others_unfinished() {
    for stopper in ["any_errors_fatal: true", "max_fail_percentage: 10", "serial: 1"] {
        let playbook = format!(
            "
- hosts: all
  {stopper}
  tasks:
    - {{fail: {{}}, when: inventory_hostname == 'db'}}
    - debug: {{}}
"
        );
        let (sandbox, _running) = fleet(&playbook);
        sandbox.run("tfleet up --yes").shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 3 failed
FAILED db: ansible: 1 task failed: fail: Failed as requested from task
FAILED web1: ansible: unfinished: Ansible stopped in the play `all`, after db failed
FAILED web2: ansible: unfinished: Ansible stopped in the play `all`, after db failed
note: `tfleet logs` shows all that the steps printed
error: 3 of 3 hosts failed: db, web1, web2
 hint: `tfleet up --changed` finishes the work
"#]]);
    }
}

#[test]
fn a_failure_that_stops_nothing_fails_only_its_host() {
    let playbook = "
- hosts: all
  tasks:
    - {fail: {msg: no disk}, when: inventory_hostname == 'db'}
    - {fail: {}, ignore_errors: true}
    - {block: [fail: {}], rescue: [debug: {}]}
";
    let (sandbox, _running) = fleet(playbook);
    let expected = [
        "FAILED db: ansible: 1 task failed: fail: no disk",
        "ok web1: ansible: 0 tasks changed",
        "ok web2: ansible: 0 tasks changed",
    ];
    assert_eq!(sandbox.run("tfleet up --yes").exits(1).summary(), expected);
}

#[test]
fn a_teams_own_callback_colours_and_forks_stay() {
    let (sandbox, _running) = fleet("- {hosts: db, tasks: [debug: {msg: 'forks={{ ansible_forks }}'}]}");
    let callback = "
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = 'stdout'
    CALLBACK_NAME = 'terse'

    def v2_runner_on_ok(self, result):
        self._display.display('terse ' + result._result['msg'], color='green')
";
    let settings = "[defaults]\nforks = 3\nforce_color = true\nstdout_callback = terse\ncallback_plugins = team";
    sandbox.write("team/terse.py", callback).write(
        "ansible.cfg",
        sandbox.read("ansible.cfg").replace("[defaults]", settings),
    );
    sandbox
        .run("tfleet up -v --yes")
        .shows(str![[r#"
exit 0
--- stderr
...
ansible | [..][0;32mterse forks=3[..]
...
Summary: 3 ok, 0 failed
ok     db: ansible: 0 tasks changed
ok     web1: ansible: no play has a task for it
ok     web2: ansible: no play has a task for it
...
"#]])
        .never_says("PLAY RECAP");
    sandbox.run("tfleet up -v --parallel 2").shows(str![[r#"
exit 0
--- stderr
...
ansible | [..]terse forks=2[..]
...
Summary: 3 ok, 0 failed
ok     db: ansible: 0 tasks changed
ok     web1: ansible: no play has a task for it
ok     web2: ansible: no play has a task for it
...
"#]]);
}

/// The fleet beside a static inventory with the host `printer`, and plays for all and for this computer.
fn fleet_with_strangers(sandbox: Sandbox) -> (Sandbox, Server) {
    let (sandbox, running) = fleet_in(sandbox, &(announcing("localhost") + &announcing("all")));
    let config = sandbox
        .read("ansible.cfg")
        .replace("inventory = ", "inventory = static.ini,");
    sandbox.write("static.ini", "printer").write("ansible.cfg", config);
    (sandbox, running)
}

#[test]
fn with_no_selection_up_runs_what_ansible_playbook_runs() {
    let (sandbox, _running) = fleet_with_strangers(Sandbox::with(TERRAFORM));
    assert_eq!(
        hosts_that_ran(&sandbox.run("tfleet up -v --yes").ok().err),
        "db localhost printer web1 web2"
    );
}

#[test]
fn a_host_that_failed_an_earlier_step_is_the_only_one_left_out() {
    let (sandbox, _running) = fleet_with_strangers(Sandbox::with(TERRAFORM));
    sandbox.write(
        "tfleet.toml",
        "[[steps]]\ntarget = 'web1'\nrun = 'false'\n[[steps]]\nansible = ['site.yml']",
    );
    assert_eq!(
        hosts_that_ran(&sandbox.run("tfleet up -v --yes").exits(1).err),
        "db localhost printer web2"
    );
}

#[test]
fn a_selection_keeps_localhost_even_in_a_folder_with_a_space_and_a_comma() {
    let mut sandbox = Sandbox::with(TERRAFORM);
    sandbox.dir = sandbox.outside("ops, 2nd: try");
    std::fs::create_dir(&sandbox.dir).unwrap();
    let (sandbox, _running) = fleet_in(sandbox, &(announcing("localhost") + &announcing("all")));
    assert_eq!(
        hosts_that_ran(&sandbox.run("tfleet up -v --yes web1").ok().err),
        "localhost web1"
    );
}

#[test]
fn a_steps_own_limit_narrows_the_selection() {
    let (sandbox, _running) = fleet(&announcing("all"));
    sandbox.write("tfleet.toml", "[[steps]]\nansible = ['site.yml', '--limit', 'web']");
    assert_eq!(
        hosts_that_ran(&sandbox.run("tfleet up -v --yes -L db,web2").ok().err),
        "web2"
    );
}

#[test]
fn a_failed_host_of_a_static_inventory_fails_up() {
    let (sandbox, _running) = fleet_with_strangers(Sandbox::with(TERRAFORM));
    sandbox.write(
        "site.yml",
        "- {hosts: all, tasks: [{fail: {msg: jam}, when: inventory_hostname == 'printer'}]}",
    );
    let run = sandbox.run("tfleet up --yes").exits(1);
    run.shows(str![[r#"
exit 1
--- stderr
...
Summary: 3 ok, 1 failed
ok     db: ansible: 0 tasks changed
FAILED printer: ansible: 1 task failed: fail: jam
ok     web1: ansible: 0 tasks changed
ok     web2: ansible: 0 tasks changed
note: `tfleet logs` shows all that the steps printed
error: 1 of 4 hosts failed: printer
 hint: `tfleet up` finishes the work
"#]]);
}

#[test]
fn arguments_that_run_no_playbook_prove_nothing() {
    let (sandbox, _running) = fleet(&announcing("all"));
    sandbox.write("tfleet.toml", "[[steps]]\nansible = ['site.yml', '--syntax-check']");
    sandbox.run("tfleet up --yes").shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 3 failed
FAILED db: ansible: ansible-playbook gave no result; see that the step's arguments run a playbook
FAILED web1: ansible: ansible-playbook gave no result; see that the step's arguments run a playbook
FAILED web2: ansible: ansible-playbook gave no result; see that the step's arguments run a playbook
note: `tfleet logs` shows all that the steps printed
error: 3 of 3 hosts failed: db, web1, web2
 hint: `tfleet up --changed` finishes the work
"#]]);
}

#[test]
fn without_a_terminal_a_step_that_would_prompt_is_refused_before_the_apply() {
    let (sandbox, _running) = fleet(&announcing("all"));
    let run = sandbox
        .run("ANSIBLE_ASK_VAULT_PASS=true setsid -w tfleet up --yes")
        .exits(1);
    run.shows(str![[r#"
exit 1
--- stderr
...
error: the ansible step: `ask_vault_pass` makes Ansible prompt, and there is no terminal to answer on
 hint: run it in a terminal, or give the answer in a file or a var, such as with --become-password-file, --vault-password-file or -e
nothing was applied
"#]]);
    sandbox.write("tfleet.toml", "[[steps]]\nansible = ['-K', 'site.yml']");
    sandbox.run("setsid -w tfleet up --yes").shows(str![[r#"
exit 1
--- stderr
...
error: tfleet.toml: steps[0]: `-K` makes Ansible prompt, and there is no terminal to answer on
 hint: run it in a terminal, or give the answer in a file or a var, such as with --become-password-file, --vault-password-file or -e
nothing was applied
"#]]);
}

const PROMPTING: &str = "
- hosts: db
  vars_prompt: [{name: release, prompt: Which release, private: false}]
  tasks: [debug: {msg: 'deploying {{ release }}'}]
";

#[test]
fn without_a_terminal_a_playbooks_own_prompt_fails_the_step() {
    let (sandbox, _running) = fleet(PROMPTING);
    let run = sandbox.run("setsid -w tfleet up --yes").exits(1);
    run.shows(str![[r#"
exit 1
--- stderr
...
Summary: 0 ok, 3 failed
FAILED db: ansible: the playbook prompts for `release`, and there is no terminal to answer on; run it in a terminal, or give the answer in a file or a var, such as with --become-password-file, --vault-password-file or -e
...
error: 3 of 3 hosts failed: db, web1, web2
 hint: `tfleet up --changed` finishes the work
"#]]).never_says("deploying");
}

#[test]
fn without_a_terminal_a_prompt_takes_its_default() {
    let (sandbox, _running) = fleet(&PROMPTING.replace("private: false", "default: stable"));
    sandbox.run("setsid -w tfleet up -v --yes").shows(str![[r#"
exit 0
--- stderr
...
ansible |     "msg": "deploying stable"
...
Summary: 3 ok, 0 failed
ok     db: ansible: 0 tasks changed
ok     web1: ansible: no play has a task for it
ok     web2: ansible: no play has a task for it
...
"#]]);
}

#[test]
fn on_a_terminal_a_playbooks_own_prompt_is_shown_and_answered() {
    let (sandbox, _running) = fleet(PROMPTING);
    let terminal = Tmux::open(&sandbox);
    terminal.run("tfleet up --yes");
    terminal.wait_for("Which release");
    terminal.type_line("v7");
    let screen = terminal.wait_for("[exit");
    assert!(
        screen.contains("deploying v7") && screen.contains("[exit 0]"),
        "{screen}"
    );
}

#[test]
fn ctrl_c_at_a_password_prompt_ends_up_and_gives_the_terminal_back() {
    let (sandbox, _running) = fleet(&announcing("all"));
    sandbox.write("tfleet.toml", "[[steps]]\nansible = ['--ask-vault-pass', 'site.yml']");
    let terminal = Tmux::open(&sandbox);
    terminal.run("tfleet up --yes");
    terminal.wait_for("Vault password:");
    terminal.press("C-c");
    let screen = terminal.wait_for("[exit");
    assert!(
        screen.contains("error: interrupted") && screen.contains("[exit 2]"),
        "{screen}"
    );
    terminal.run("stty -a");
    assert!(terminal.wait_for("[exit 0]").contains(" echo "));
}

#[test]
fn a_steps_own_limit_may_leave_out_the_whole_selection() {
    let (sandbox, _running) = fleet(&announcing("all"));
    sandbox.write("tfleet.toml", "[[steps]]\nansible = ['site.yml', '--limit', 'web']");
    let run = sandbox.run("tfleet up --yes db").ok();
    assert_eq!(run.summary(), ["ok db: ansible: its --limit leaves it out"]);
}

#[test]
fn a_host_that_ansible_never_reached_again_fails_though_the_play_ignores_that() {
    let playbook = "
- hosts: all
  ignore_unreachable: true
  tasks:
    - {raw: 'true', vars: {ansible_ssh_common_args: '-o ProxyCommand=false'}}
    - {raw: 'true', when: inventory_hostname == 'db'}
";
    let (sandbox, _running) = fleet(playbook);
    let run = sandbox.run("tfleet up --yes -L db,web1").exits(1);
    run.shows(str![[r#"
exit 1
--- stderr
...
Summary: 1 ok, 1 failed
ok     db: ansible: 1 task changed
FAILED web1: ansible: unreachable: raw: Task failed: Failed to connect to the host via ssh: [..]
...
error: 1 of 2 hosts failed: web1
 hint: `tfleet up --changed --matcher=list db,web1` finishes the work
"#]]);
}

#[test]
fn a_dry_run_is_not_reported_as_a_change() {
    let (sandbox, _running) = fleet("- {hosts: all, tasks: [{debug: {}, changed_when: true}]}");
    sandbox.write("tfleet.toml", "[[steps]]\nansible = ['site.yml', '--check']");
    assert_eq!(
        sandbox.run("tfleet up --yes db").ok().summary(),
        ["ok db: ansible: 1 task would change (debug)"]
    );
}

#[test]
fn a_host_with_the_name_of_a_group_of_others_stops_up_before_the_apply() {
    let (sandbox, _running) = fleet(&announcing("all"));
    sandbox.declare_in_output(json!({"db": {"groups": ["db"]}, "replica": {"groups": ["db"]}}));
    sandbox.run("tfleet up --yes").shows(str![[r#"
exit 2
--- stderr
...
error: the ansible step: terraform.tfstate: output.tfleet: hosts.db: a host and a group are both named `db`, so Ansible would give the host's address and vars to the group's hosts
 hint: rename one of them
nothing was applied
"#]]);
}
