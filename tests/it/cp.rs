//! `tfleet cp`, and ssh's own options on `tfleet ssh`.

use std::io::Read;

use snapbox::str;

use crate::support::servers::free_port;
use crate::support::site::Site;
use crate::support::{Sandbox, eventually};

#[test]
fn files_go_to_many_hosts_and_come_back_by_host() {
    let sandbox = Sandbox::new();
    let site = Site::start(&sandbox, 2, "");
    let folder = sandbox.outside("there");
    let there = folder.display();
    sandbox.write("tree/a:b $(c).txt", "text").write("../there/.keep", "");
    sandbox.run(&format!("tfleet cp -rp tree web1:{there}")).ok();
    assert_eq!(sandbox.read("../there/tree/a:b $(c).txt"), "text");

    let file = format!("{there}/tree/a:b $(c).txt");
    sandbox
        .run(&format!("tfleet cp '{}@web2:{file}' one", site.machines.user))
        .ok();
    sandbox.run(&format!("tfleet cp 'web*:{file}' many")).ok();
    sandbox.run(&format!("tfleet cp -L 'web1,none:{file}' listed")).ok();
    for copy in [
        "one",
        "many/web1/a:b $(c).txt",
        "many/web2/a:b $(c).txt",
        "listed/web1/a:b $(c).txt",
    ] {
        assert_eq!(sandbox.read(copy), "text", "{copy}");
    }
}

#[test]
fn a_copy_that_fails_on_one_host_goes_on_and_fails_at_the_end() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(&sandbox, 2, "");
    site.servers[0] = None;
    sandbox.write("note", "text").write("folder/file", "");
    let run = sandbox
        .run(&format!(
            "tfleet cp note 'web*:{}'",
            sandbox.outside("arrived").display()
        ))
        .exits(1);
    assert!(
        run.err.contains("1 ok, 1 failed") && run.err.contains("Connection refused"),
        "{run}"
    );
    assert_eq!(sandbox.read("../arrived"), "text");
    sandbox.run("tfleet cp web2:/no/such/file .").shows(str![[r#"
exit 1
--- stderr

Summary: 0 ok, 1 failed
FAILED web2: cp: exit 1: scp: /no/such/file: No such file or directory
error: 1 of 1 host failed: web2
"#]]);
    for line in [
        "gone web2:",
        "folder web2:",
        "note copy",
        "web1:a web2:b",
        "web1:a web2:a .",
    ] {
        sandbox.run(&format!("tfleet cp {line}")).refused();
    }
    sandbox.run("tfleet cp note nobody:").exits(1);
}

#[test]
fn ssh_takes_its_own_options_and_a_user() {
    let sandbox = Sandbox::new();
    let site = Site::start(&sandbox, 2, "ssh.reuse = '5s'");
    let settings = sandbox
        .run("tfleet ssh -GA -p 2200 other@web1 -tt -o Compression=yes")
        .ok()
        .out;
    for line in [
        "user other",
        "port 2200",
        "forwardagent yes",
        "requesttty force",
        "compression yes",
    ] {
        assert!(settings.lines().any(|it| it == line), "no `{line}` in {settings}");
    }
    assert_eq!(sandbox.run("tfleet ssh web1 echo -t -L").ok().words(), "-t -L");

    let (local, far) = (free_port(), site.machines.port);
    let _tunnel = sandbox.start(&format!("tfleet ssh -N -L 127.0.0.1:{local}:127.0.0.3:{far} web1"));
    let mut greeting = [0; 4];
    eventually("the tunnel", || {
        std::net::TcpStream::connect(("127.0.0.1", local)).is_ok_and(|mut it| it.read_exact(&mut greeting).is_ok())
    });
    assert_eq!(&greeting, b"SSH-");
}
