//! A backend that is down, slow, lying or being written to. No run may give a wrong or an empty fleet.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::backends::{TOKEN, applied, consul_backend, http_backend, s3_backend, terraform};
use crate::support::servers::{MINIO_SECRET, Server};
use crate::support::{Sandbox, resource, signal, state};

fn emulated(backend: impl Fn(&Server) -> String) -> (Sandbox, Server) {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    sandbox.set("GOOGLE_OAUTH_ACCESS_TOKEN", TOKEN).write("tfleet.toml", "[backend]\ntimeout = '3s'\n");
    applied(&sandbox, &backend(&server));
    (sandbox, server)
}

#[test]
fn only_an_outage_is_answered_from_the_copy() {
    for (sandbox, server) in
        [emulated(http_backend), emulated(|_| "backend \"gcs\" { bucket = \"states\" }".to_owned())]
    {
        server.fault(&sandbox, "500");
        sandbox.run("tfleet hosts").refuses(&["unreachable", "500"]).never_says(TOKEN);
        sandbox.run("tfleet hosts --offline").refuses(&["no copy"]);
        server.fault(&sandbox, "none");
        assert_eq!(sandbox.hosts(""), "default-1");

        for outage in ["500", "429", "cut", "hang"] {
            server.fault(&sandbox, outage);
            let run = sandbox.run("tfleet hosts").ok().says(&["warning", "last good copy", "s ago"]).never_says(TOKEN);
            assert_eq!(run.words(), "default-1");
        }
        for (fault, word) in [("403", "denied"), ("401", "denied"), ("corrupt", "invalid JSON")] {
            server.fault(&sandbox, fault);
            sandbox.run("tfleet hosts").refuses(&[word]).never_says(TOKEN);
            assert_eq!(sandbox.hosts("--offline"), "default-1");
        }
        server.fault(&sandbox, "missing");
        sandbox.run("tfleet hosts").refuses(&["no state found"]);
        drop(server);
        sandbox.run("tfleet hosts").refuses(&["unreachable"]);
    }
}

#[test]
fn a_killed_or_hung_real_server_is_answered_from_the_copy() {
    for is_s3 in [false, true] {
        let mut sandbox = Sandbox::new();
        sandbox.set("AWS_ACCESS_KEY_ID", "tester").set("AWS_SECRET_ACCESS_KEY", MINIO_SECRET);
        let server = if is_s3 { Server::minio(&sandbox) } else { Server::consul(&sandbox) };
        applied(&sandbox, &if is_s3 { s3_backend(&server, "") } else { consul_backend(&server, true) });
        sandbox.write("tfleet.toml", "[[sources]]\nfrom = '.'\nworkspace = '*'\n");
        assert_eq!(sandbox.hosts(""), "default-1");
        server.hang();
        assert_eq!(
            sandbox.run("tfleet hosts").ok().says(&["no answer within 8s", "last good copy"]).words(),
            "default-1"
        );
        drop(server);
        assert_eq!(
            sandbox.run("tfleet hosts").ok().says(&["last good copy"]).never_says(MINIO_SECRET).words(),
            "default-1"
        );
        sandbox.run("tfleet state list").refuses(&["unreachable"]);
    }
}

#[test]
fn the_copy_is_private_small_and_bounded_by_settings() {
    let (sandbox, server) = emulated(http_backend);
    assert_eq!(sandbox.hosts(""), "default-1");
    let copy = sandbox.run("find .tfleet/copies -type f").words();
    assert_eq!(sandbox.mode(&copy), 0o600);
    assert!(!sandbox.read(&copy).contains("not-for-the-fleet"));
    sandbox.run("git init").ok();
    sandbox.run("git status --porcelain --untracked-files=all").ok().never_says(".tfleet/");

    drop(server);
    sandbox.run(&format!("touch -d '3 hours ago' {copy}")).ok();
    sandbox.write("tfleet.toml", "[backend]\nmax_stale = '4h'").run("tfleet hosts").ok().says(&["from 3h"]);
    for setting in ["max_stale = '2h'", "allow_stale = false"] {
        sandbox.write("tfleet.toml", format!("[backend]\n{setting}")).run("tfleet hosts").refuses(&["does not allow"]);
        assert_eq!(sandbox.hosts("--offline"), "default-1");
    }
    sandbox
        .write(&copy, sandbox.read(&copy).replace("192.0.2.1", "192.0.2.9"))
        .run("tfleet hosts --offline")
        .refuses(&["damaged"]);
}

#[test]
fn a_reader_killed_while_it_writes_leaves_a_whole_copy() {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    let url = format!("http://tester:{TOKEN}@127.0.0.1:{}/big", server.port);
    let publish = |name: &str| {
        let host = resource("ansible_host.a", json!({"name": name, "variables": {"bulk": "x".repeat(3_000_000)}}));
        sandbox.write("state", state(vec![host])).run(&format!("curl -sf -H Expect: --data-binary @state {url}")).ok();
    };
    let copies = || std::fs::read_dir(sandbox.dir.join(".tfleet/copies")).unwrap().count();
    let mut killed_while_writing = 0;
    // The write is brief, so on a busy machine some tries miss it.
    for _ in 0..60 {
        publish("old");
        assert_eq!(sandbox.hosts(&format!("--from {url}")), "old");
        publish("new");
        let before = copies();
        let mut reader = sandbox.command(&format!("tfleet hosts --from {url}")).stdout(Stdio::null()).spawn().unwrap();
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

#[test]
fn twenty_readers_during_an_apply_see_the_old_fleet_or_the_new() {
    for is_local in [true, false] {
        let mut sandbox = Sandbox::new();
        let server = Server::consul(&sandbox);
        // Large enough for Consul's chunks, which a writer replaces under the readers.
        sandbox.set("TF_VAR_padding", 3).write("tfleet.toml", "[backend]\nallow_stale = false\ntimeout = '60s'");
        applied(&sandbox, &if is_local { String::new() } else { consul_backend(&server, false) });
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                (2..=3).for_each(|n| terraform(&sandbox, &format!("apply -auto-approve -var generation={n}")))
            });
            while !writer.is_finished() {
                let readers: Vec<_> = (0..20).map(|_| scope.spawn(|| sandbox.hosts(""))).collect();
                for seen in readers.into_iter().map(|reader| reader.join().unwrap()) {
                    assert!(["default-1", "default-2", "default-3"].contains(&seen.as_str()), "{seen}");
                }
            }
        });
        assert_eq!(sandbox.hosts(""), "default-3");
    }
}

#[test]
fn a_failed_read_keeps_the_static_inventory_and_the_backup() {
    let (sandbox, server) = emulated(http_backend);
    sandbox
        .install_ansible()
        .write("tfleet.toml", "[backend]\nbackup = 'backups/{workspace}.tfstate'\n[ansible]\nstatic_inventory = true");
    sandbox.hosts("");
    let read = || (sandbox.read("ansible/inventory/default"), sandbox.read("backups/default.tfstate"));
    let before = read();
    assert!(
        serde_json::from_str::<Value>(&before.1).unwrap()["resources"][0].to_string().contains("not-for-the-fleet")
    );
    assert_eq!(sandbox.mode("backups/default.tfstate"), 0o600);
    let listed = sandbox.run("ansible-inventory -i ansible/inventory/default --list").ok().json();
    assert_eq!(listed["_meta"]["hostvars"], json!({"default-1": {"ansible_host": "192.0.2.1"}}));
    for fault in ["corrupt", "403", "500", "missing"] {
        server.fault(&sandbox, fault);
        sandbox.run("tfleet hosts");
        assert_eq!(read(), before);
    }
}
