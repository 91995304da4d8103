//! A backend that is down, slow, lying or being written to. No run may give a wrong or an empty fleet.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};
use snapbox::str;

use crate::backends::{TOKEN, applied, consul_backend, http_backend, minio, s3_backend, terraform};
use crate::support::servers::{MINIO_SECRET, Server};
use crate::support::{Cases, Sandbox, eventually, resource, signal, state};

fn emulated(backend: impl Fn(&Server) -> String) -> (Sandbox, Server) {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    sandbox
        .set("GOOGLE_OAUTH_ACCESS_TOKEN", TOKEN)
        .write("tfleet.toml", "[backend]\ntimeout = '3s'\n");
    applied(&sandbox, &backend(&server));
    (sandbox, server)
}

/// One backend that we call ourselves, and one that a library calls.
fn emulated_backends() -> [(Sandbox, Server); 2] {
    [
        emulated(http_backend),
        emulated(|_| "backend \"gcs\" { bucket = \"states\" }".to_owned()),
    ]
}

#[test]
fn an_outage_with_no_copy_is_an_error() {
    for (sandbox, server) in emulated_backends() {
        server.fault(&sandbox, "500");
        sandbox
            .run("tfleet hosts")
            .shows(str![[r#"
exit 2
--- stderr
error: [..] it is unreachable: it answered 500 Internal Server Error
 hint: check the server and the network
"#]])
            .never_says(TOKEN);
        sandbox.run("tfleet hosts --offline").shows(str![[r#"
exit 2
--- stderr
error: [..] there is no cache to use offline
 hint: run once without --offline
"#]]);
    }
}

#[test]
fn an_outage_is_answered_from_the_copy() {
    for (sandbox, server) in emulated_backends() {
        assert_eq!(sandbox.hosts(""), "default-1");
        for outage in ["500", "429", "cut", "hang"] {
            server.fault(&sandbox, outage);
            sandbox
                .run("tfleet hosts")
                .shows(str![[r#"
exit 0
--- stdout
default-1
--- stderr
warning: [..] it is unreachable: [..] using the cached state, from [TIME]
"#]])
                .never_says(TOKEN);
        }
    }
}

#[test]
fn a_denial_or_a_damaged_state_is_an_error_and_leaves_the_copy() {
    let mut cases = Cases::default();
    for (sandbox, server) in emulated_backends() {
        assert_eq!(sandbox.hosts(""), "default-1");
        for fault in ["403", "401", "corrupt"] {
            server.fault(&sandbox, fault);
            cases.add(fault, sandbox.run("tfleet hosts").refused().never_says(TOKEN));
            assert_eq!(sandbox.hosts("--offline"), "default-1");
        }
    }
    cases.show("faults/not-outages");
}

#[test]
fn the_copy_of_a_state_that_was_deleted_answers_no_later_outage() {
    for (sandbox, server) in emulated_backends() {
        assert_eq!(sandbox.hosts(""), "default-1");
        server.fault(&sandbox, "missing");
        sandbox.run("tfleet hosts").shows(str![[r#"
exit 2
--- stderr
error: no state found at [..]
 hint: run `terraform apply` first, or name a source with --from
"#]]);
        drop(server);
        sandbox.run("tfleet hosts").shows(str![[r#"
exit 2
--- stderr
error: [..] it is unreachable: Connection refused (os error 111)
 hint: check the server and the network
"#]]);
    }
}

fn hang_and_then_kill(server: Server, sandbox: &Sandbox) {
    sandbox.write("tfleet.toml", "[[sources]]\nfrom = '.'\nworkspace = '*'\n");
    assert_eq!(sandbox.hosts(""), "default-1");
    server.hang();
    sandbox.run("tfleet hosts").shows(str![[r#"
exit 0
--- stdout
default-1
--- stderr
warning: [..] it is unreachable: no answer within 8s; using the cached state, from [TIME]
warning: [..] it is unreachable: no answer within 8s; using the cached state, from [TIME]
"#]]);
    drop(server);
    sandbox
        .run("tfleet hosts")
        .shows(str![[r#"
exit 0
--- stdout
default-1
--- stderr
warning: [..] it is unreachable: Connection refused (os error 111); using the cached state, from [TIME]
warning: [..] it is unreachable: Connection refused (os error 111); using the cached state, from [TIME]
"#]])
        .never_says(MINIO_SECRET);
    sandbox.run("tfleet state list").shows(str![[r#"
exit 2
--- stderr
warning: [..] it is unreachable: Connection refused (os error 111); using the cached state, from [TIME]
error: [..] it is unreachable: Connection refused (os error 111)
 hint: check the server and the network
"#]]);
}

#[test]
fn a_hung_or_killed_consul_is_answered_from_the_copy() {
    let sandbox = Sandbox::new();
    let server = Server::consul(&sandbox);
    applied(&sandbox, &consul_backend(&server, true));
    hang_and_then_kill(server, &sandbox);
}

#[test]
fn a_hung_or_killed_minio_is_answered_from_the_copy() {
    let (sandbox, server) = minio();
    applied(&sandbox, &s3_backend(&server, ""));
    hang_and_then_kill(server, &sandbox);
}

/// A project whose backend is gone, and the path of its cached state.
fn with_only_a_copy() -> (Sandbox, String) {
    let (sandbox, _server) = emulated(http_backend);
    assert_eq!(sandbox.hosts(""), "default-1");
    let copy = sandbox.run("find .tfleet/copies -type f").words();
    (sandbox, copy)
}

#[test]
fn nothing_acts_on_hosts_by_the_copy_unless_told_to() {
    let (sandbox, _) = with_only_a_copy();
    for command in [
        "run '*' -- true",
        "ssh default-1",
        "cp main.tf '*:'",
        "wait",
        "forget '*'",
        "inventory --list --known-hosts",
    ] {
        let refusal = sandbox.run(&format!("tfleet {command}")).refused();
        assert!(
            refusal.err.contains("pass --offline or set TFLEET_OFFLINE=1"),
            "{refusal}"
        );
    }
    sandbox.run("tfleet --offline forget '*'").ok();
}

#[test]
fn the_copy_is_private_out_of_git_and_holds_only_the_fleet() {
    let (sandbox, copy) = with_only_a_copy();
    assert_eq!(sandbox.mode(&copy), 0o600);
    assert!(!sandbox.read(&copy).contains("not-for-the-fleet"));
    sandbox.run("git init").ok();
    sandbox
        .run("git status --porcelain --untracked-files=all")
        .ok()
        .never_says(".tfleet/");
}

#[test]
fn settings_bound_the_age_of_the_copy() {
    let (sandbox, copy) = with_only_a_copy();
    sandbox.run(&format!("touch -d '3 hours ago' {copy}")).ok();
    let mut cases = Cases::default();
    for setting in ["max_stale = '4h'", "max_stale = '2h'", "allow_stale = false"] {
        cases.add(
            setting,
            sandbox
                .write("tfleet.toml", format!("[backend]\n{setting}"))
                .run("tfleet hosts"),
        );
        assert_eq!(sandbox.hosts("--offline"), "default-1");
    }
    cases.show("faults/age-of-the-copy");
}

#[test]
fn a_damaged_copy_is_refused() {
    let (sandbox, copy) = with_only_a_copy();
    sandbox.write(&copy, sandbox.read(&copy).replace("192.0.2.1", "192.0.2.9"));
    sandbox.run("tfleet hosts --offline").shows(str![[r#"
exit 2
--- stderr
error: .tfleet/copies/[..]: the cache is damaged
 hint: a read while the backend is up replaces it
"#]]);
}

#[test]
fn a_reader_killed_while_it_writes_leaves_a_whole_copy() {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    let url = format!("http://tester:{TOKEN}@127.0.0.1:{}/big", server.port);
    let publish = |name: &str| {
        let host = resource(
            "ansible_host.a",
            json!({"name": name, "variables": {"bulk": "x".repeat(3_000_000)}}),
        );
        sandbox
            .write("state", state(vec![host]))
            .run(&format!("curl -sf -H Expect: --data-binary @state {url}"))
            .ok();
    };
    let copies = || std::fs::read_dir(sandbox.dir.join(".tfleet/copies")).unwrap().count();
    let mut killed_while_writing = 0;
    // The write is brief, so on a busy machine some tries miss it.
    for _ in 0..60 {
        publish("old");
        assert_eq!(sandbox.hosts(&format!("--from {url}")), "old");
        publish("new");
        let before = copies();
        let mut reader = sandbox
            .command(&format!("tfleet hosts --from {url}"))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        // A second file in the folder is the new copy, still under its temporary name.
        while reader.try_wait().unwrap().is_none() {
            if copies() > before {
                signal(&reader, Signal::KILL);
                killed_while_writing += 1;
                break;
            }
        }
        reader.wait().unwrap();
        assert!(["old", "new"].contains(&&*sandbox.hosts(&format!("--from {url} --offline"))));
        if killed_while_writing == 3 {
            break;
        }
    }
    assert!(killed_while_writing > 0);
}

/// Twenty readers start again and again while an apply goes from generation 1 to 2.
fn read_during_an_apply(mut sandbox: Sandbox, backend: &str) {
    // Large enough for Consul's chunks, which a writer replaces under the readers.
    sandbox.set("TF_VAR_padding", 3);
    // No answer may come from the cached state, which would be right whatever the reader did.
    sandbox.write("tfleet.toml", "[backend]\nallow_stale = false\ntimeout = '60s'");
    applied(&sandbox, backend);

    assert_eq!(sandbox.hosts(""), "default-1");

    let sees_the_new_fleet = || {
        let run = sandbox.run("tfleet hosts").ok();
        assert!(
            ["default-1\n", "default-2\n"].contains(&run.out.as_str()) && run.err.is_empty(),
            "{run}"
        );
        run.out == "default-2\n"
    };
    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| eventually("the new fleet", sees_the_new_fleet));
        }
        terraform(&sandbox, "apply -auto-approve -var generation=2");
    });
}

#[test]
fn readers_of_a_local_state_see_the_old_fleet_or_the_new() {
    read_during_an_apply(Sandbox::new(), "");
}

#[test]
fn readers_of_consul_see_the_old_fleet_or_the_new() {
    let sandbox = Sandbox::new();
    let server = Server::consul(&sandbox);
    read_during_an_apply(sandbox, &consul_backend(&server, false));
}

#[test]
fn a_failed_read_keeps_the_static_inventory_and_the_backup() {
    let (sandbox, server) = emulated(http_backend);
    sandbox.install_ansible().write(
        "tfleet.toml",
        "[backend]\nbackup = 'backups/{workspace}.tfstate'\n[ansible]\nstatic_inventory = true",
    );
    sandbox.hosts("");
    let read = || {
        (
            sandbox.read("ansible/inventory/default"),
            sandbox.read("backups/default.tfstate"),
        )
    };
    let before = read();
    assert!(
        serde_json::from_str::<Value>(&before.1).unwrap()["resources"][0]
            .to_string()
            .contains("not-for-the-fleet")
    );
    assert_eq!(sandbox.mode("backups/default.tfstate"), 0o600);
    let listed = sandbox
        .run("ansible-inventory -i ansible/inventory/default --list")
        .ok()
        .json();
    assert_eq!(
        listed["_meta"]["hostvars"],
        json!({"default-1": {"ansible_host": "192.0.2.1"}})
    );
    // The backend has a newer fleet than the files, so any read that got through would show.
    terraform(&sandbox, "apply -auto-approve -var generation=2");
    for (fault, code) in [("corrupt", 2), ("403", 2), ("500", 0), ("missing", 2)] {
        server.fault(&sandbox, fault);
        sandbox.run("tfleet hosts").exits(code);
        assert_eq!(read(), before, "{fault}");
    }
    server.fault(&sandbox, "none");
    assert_eq!(sandbox.hosts(""), "default-2");
    assert!(read().0.contains("default-2") && read().1.contains("default-2"));
}

#[test]
fn an_answer_from_the_copy_does_not_rewrite_the_static_inventory() {
    let (sandbox, _copy) = with_only_a_copy();
    sandbox.write("tfleet.toml", "[ansible]\nstatic_inventory = true");
    sandbox.write("ansible/inventory/default", "from a colleague's newer state");
    assert_eq!(sandbox.hosts(""), "default-1");
    assert_eq!(
        sandbox.read("ansible/inventory/default"),
        "from a colleague's newer state"
    );
}
