//! Each package gives a binary that does the main job outside the checkout. `scripts/demo` does so for a build from source.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use snapbox::str;

use crate::salt::Loopback;
use crate::support::{Run, Sandbox, TERRAFORM, repository, tool};

/// Runs in the checkout, with the developer's own environment, which cargo needs.
fn build(line: &str) {
    let words = shlex::split(line).unwrap();
    Run::of(
        line,
        Command::new(&words[0])
            .args(&words[1..])
            .current_dir(repository())
            .output()
            .unwrap(),
    )
    .ok();
}

fn main_job(binary: &Path) {
    let example = Loopback::start(Sandbox::with(TERRAFORM));
    example
        .0
        .link(binary, "tfleet")
        .install("salt/bin/salt-ssh")
        .run("tfleet init --salt")
        .ok();
    example.0.run("tfleet up --yes minion1").ok();
    assert_eq!(example.0.read("run/minion1/master.conf"), "master: 127.0.0.11\n");
}

/// Builds the packages in a sandbox's folder.
fn package(sandbox: &Sandbox, binary: &Path) {
    // The best compression would take a minute on a debug build.
    let script = "env DPKG_DEB_COMPRESSOR_LEVEL=1 scripts/package";
    build(&format!("{script} {} {}", sandbox.dir.display(), binary.display()));
}

/// A release is linked against that glibc, which takes too long to do here. It can be if no function is missing there.
#[test]
fn glibc_2_28_has_every_function_that_the_binary_needs() {
    let sandbox = Sandbox::new();
    let sysroot = tool("glibc-2.28/x86_64-conda-linux-gnu/sysroot").display().to_string();
    let mut old = String::new();
    for library in ["libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "ld-2.28.so"] {
        old += &sandbox
            .run(&format!("nm -Dj --defined-only {sysroot}/lib64/{library}"))
            .ok()
            .out;
    }
    old += &sandbox
        .run(&format!("nm -j --defined-only {sysroot}/usr/lib64/libc_nonshared.a"))
        .ok()
        .out;
    let name_of = |symbol: &str| symbol.split('@').next().unwrap().to_owned();
    let old: HashSet<String> = old.lines().map(name_of).collect();
    assert!(old.contains("statx") && !old.contains("gettid"));

    let used = sandbox
        .run(&format!("nm -D --undefined-only {}", env!("CARGO_BIN_EXE_tfleet")))
        .ok()
        .out;
    // A weak symbol, which `w` marks, may be missing.
    let needed = used.lines().filter_map(|line| line.trim().strip_prefix("U "));
    let needed: Vec<String> = needed.filter(|symbol| symbol.contains("@GLIBC")).map(name_of).collect();
    assert!(needed.len() > 50);
    assert_eq!(
        Vec::from_iter(needed.iter().filter(|name| !old.contains(*name))),
        [""; 0]
    );
}

#[test]
fn pip_and_uv_install_the_wheel() {
    let sandbox = Sandbox::with("uv/bin/uv");
    package(&sandbox, env!("CARGO_BIN_EXE_tfleet").as_ref());
    let wheel = sandbox.run("sh -c 'ls *.whl'").ok().words();
    sandbox.run("python3 -m venv venv").ok();
    sandbox.run(&format!("venv/bin/pip install --no-index {wheel}")).ok();
    sandbox
        .run(&format!("uv tool install --offline --no-index ./{wheel}"))
        .ok();
    main_job(&sandbox.dir.join("venv/bin/tfleet"));
    sandbox.run("cmp venv/bin/tfleet ../home/.local/bin/tfleet").ok();
    sandbox.run("../home/.local/bin/tfleet --version").ok();
    sandbox.run("venv/bin/pip uninstall --yes tfleet").ok();
    assert_eq!(sandbox.run("find venv -name '*tfleet*' -type f").words(), "");
}

#[test]
fn the_archive_and_the_deb_work_with_their_man_pages_and_completions() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"web1": {"groups": ["webs"]}, "db1": {}}}));
    package(&sandbox, env!("CARGO_BIN_EXE_tfleet").as_ref());
    sandbox
        .run("sh -c 'mkdir archive deb && tar -xf *.tar.gz -C archive --strip-components 1'")
        .ok();
    // A root of its own has no libc to depend on.
    let dpkg = "PATH=/usr/sbin:/usr/bin:/sbin:/bin dpkg --root=deb --log=/dev/null --force-not-root --force-depends";
    sandbox.run(&format!("sh -c '{dpkg} --install *.deb'")).ok();
    sandbox.run(&format!("{dpkg} --status tfleet")).shows(str![[r#"
exit 0
--- stdout
...
Status: install ok installed
...
Depends: libc6 (>= 2.[..])[..]
...
"#]]);

    main_job(&sandbox.dir.join("deb/usr/bin/tfleet"));
    sandbox.run("cmp archive/bin/tfleet deb/usr/bin/tfleet").ok();
    for prefix in ["archive", "deb/usr"] {
        let binary = sandbox.dir.join(prefix).join("bin/tfleet");
        sandbox
            .link(&binary, "tfleet")
            .run(&format!("man -M {prefix}/share/man tfleet-puppet-check"))
            .shows(str![[r#"
exit 0
--- stdout
...
       --commit
...
"#]]);

        let bash =
            "COMP_WORDS=(tfleet hosts we); COMP_CWORD=2; _clap_complete_tfleet tfleet we hosts; echo ${COMPREPLY[@]}";
        let zsh = "words=(tfleet hosts we); CURRENT=3; _describe() { local name=$@[-1]; print -l ${(P)name} ${(P)3} }; _clap_dynamic_completer_tfleet";
        for line in [
            format!("bash -c '. {prefix}/share/bash-completion/completions/tfleet; {bash}'"),
            format!("zsh -c 'compdef() {{ }}; . {prefix}/share/zsh/vendor-completions/_tfleet; {zsh}'"),
            format!(
                "fish -c 'source {prefix}/share/fish/vendor_completions.d/tfleet.fish; complete -C \"tfleet hosts we\"'"
            ),
        ] {
            let offered = sandbox.run(&line).ok().never_says("db1");
            assert!(
                offered.out.contains("web1") && offered.out.contains("webs"),
                "{offered}"
            );
        }
    }
}
