//! Each command in the manual runs, and prints all that the manual shows and nothing else.

use crate::salt::Loopback;
use crate::support::manual::{code_blocks, page, page_names};
use crate::support::servers::free_port;
use crate::support::{Sandbox, TERRAFORM, snapshot};

/// Writes each `file=` block and runs each `console` block, in order.
fn follow(sandbox: &Sandbox, name: &str) {
    follow_text(sandbox, name, &page(name));
}

fn follow_text(sandbox: &Sandbox, name: &str, text: &str) {
    for block in code_blocks(text) {
        if let Some(file) = block.file {
            sandbox.write(file, block.body);
        }
        if block.language != "console" {
            continue;
        }
        for example in format!("\n{}", block.body.trim_end()).split("\n$ ").skip(1) {
            let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
            assert_ne!(
                shown.trim(),
                "…",
                "{name}: `{command}` shows nothing that could be wrong"
            );
            // A reader sees both streams on one terminal.
            let script = format!("exec 2>&1; {command}");
            let printed = sandbox
                .feed(&format!("sh -c {}", shlex::try_quote(&script).unwrap()), "yes\n")
                .exits(shown.lines().any(|line| line.starts_with("error: ")).into())
                .out;
            if let Err(difference) = compare(&printed, shown) {
                panic!("{name}: `{command}`{difference}");
            }
        }
    }
}

/// A line of `…` stands for any lines, and `…` within a line for any text.
fn compare(printed: &str, shown: &str) -> snapbox::assert::Result<()> {
    let mut expected = String::new();
    for line in shown.lines() {
        if line.trim() == "…" {
            expected += "...";
        } else {
            expected += &line.replace('…', "[..]");
        }
        expected += "\n";
    }
    snapshot::comparison().try_eq(None, printed.into(), expected.into())
}

#[test]
fn an_example_fails_on_a_line_that_it_does_not_show_or_shows_out_of_order() {
    let printed = "minion1\nminion2\nminion3\n";
    for right in [
        "minion1\nminion2\nminion3",
        "minion1\n…",
        "…\nminion3",
        "minion1\nmin…2\nminion3",
    ] {
        assert!(compare(printed, right).is_ok(), "{right}");
    }
    for wrong in [
        "",
        "minion1\nminion3",
        "minion1\nminion2",
        "…\nminion3\nminion1",
        "minion\n…",
    ] {
        assert!(compare(printed, wrong).is_err(), "{wrong}");
    }
}

#[test]
fn every_page_with_an_example_is_followed() {
    for name in page_names() {
        let has_example = code_blocks(&page(&name))
            .iter()
            .any(|block| block.language == "console");
        let is_followed = include_str!("manual.rs").contains(&format!("\"{name}\""));
        assert_eq!(has_example, is_followed, "{name}");
    }
}

fn follow_in_the_loopback_example(name: &str) {
    let example = Loopback::start(Sandbox::with(TERRAFORM));
    example
        .0
        .install("salt/bin/salt-ssh")
        .write("environment.conf", "modulepath = modules");
    follow(&example.0, name);
}

/// After the commands at the top of its `main.tf`.
fn follow_in_the_shop_example(names: &[&str]) {
    let example = Loopback::start_example(Sandbox::with(TERRAFORM), "shop");
    example.0.install_ansible().run("tfleet init").ok();
    example.0.run("tfleet up --yes").ok();
    for name in names {
        follow(&example.0, name);
    }
}

/// Ends the tutorial's SSH servers if it fails before it does so itself.
struct TutorialMachines<'a>(&'a Sandbox);

impl Drop for TutorialMachines<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.run("sh -c 'kill $(cat run/*.pid)'");
        }
    }
}

#[test]
fn tutorial() {
    let (sandbox, name) = (&Sandbox::with(TERRAFORM), "docs/tutorial.md");
    let identity = "[user]\nname = Platform team\nemail = platform@example.com\n";
    sandbox.install_ansible().write("../home/.gitconfig", identity);
    let _machines = TutorialMachines(sandbox);
    // The table of hosts is laid out for a port of four digits.
    let text = page(name).replace("PORT  GROUPS", "PORT…GROUPS");
    follow_text(sandbox, name, &text.replace("2222", &free_port().to_string()));
}

#[test]
fn adopt() {
    follow(
        Sandbox::with(TERRAFORM).install_ansible().copy_example("team"),
        "docs/guides/adopt.md",
    );
}

#[test]
fn deploy() {
    follow_in_the_shop_example(&["docs/guides/deploy.md"]);
}

#[test]
fn ci() {
    follow_in_the_shop_example(&["docs/guides/ci.md"]);
}

#[test]
fn team() {
    follow_in_the_shop_example(&["docs/guides/team.md"]);
}

#[test]
fn pages_that_leave_the_shop_as_it_is_and_then_status() {
    follow_in_the_shop_example(&[
        "docs/guides/ansible.md",
        "docs/guides/ssh.md",
        "docs/guides/drift.md",
        "docs/concepts/plans.md",
        "docs/concepts/status.md",
    ]);
}

#[test]
fn pages_that_start_from_nothing() {
    for name in [
        "docs/guides/providers.md",
        "docs/concepts/declaring.md",
        "docs/concepts/discovery.md",
        "docs/reference/targets.md",
        "docs/reference/output.md",
    ] {
        follow(&Sandbox::with(TERRAFORM), name);
    }
}

#[test]
fn salt() {
    follow_in_the_loopback_example("docs/guides/salt.md");
}

#[test]
fn puppet() {
    follow_in_the_loopback_example("docs/guides/puppet.md");
}
