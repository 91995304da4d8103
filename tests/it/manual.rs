//! Each command in the manual runs, and prints all that the manual shows and nothing else.

use crate::salt::Loopback;
use crate::support::manual::{code_blocks, page, page_names};
use crate::support::{Sandbox, TERRAFORM, snapshot};

/// Writes each `file=` block and runs each `console` block, in order.
fn follow(sandbox: &Sandbox, name: &str) {
    for block in code_blocks(&page(name)) {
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

fn follow_in_an_empty_folder(name: &str) {
    follow(&Sandbox::with(TERRAFORM), name);
}

fn follow_in_the_loopback_example(name: &str) {
    let example = Loopback::start(Sandbox::with(TERRAFORM));
    example
        .0
        .install("salt/bin/salt-ssh")
        .install_ansible()
        .write("environment.conf", "modulepath = modules");
    follow(&example.0, name);
}

/// After the commands at the top of its `main.tf`.
fn follow_in_the_shop_example(name: &str) {
    let example = Loopback::start_example(Sandbox::with(TERRAFORM), "shop");
    example.0.install_ansible().run("tfleet init").ok();
    example.0.run("tfleet up --yes").ok();
    follow(&example.0, name);
}

#[test]
fn readme() {
    follow_in_the_shop_example("README.md");
}

#[test]
fn changing_a_var() {
    follow_in_the_shop_example("docs/changing-a-var.md");
}

#[test]
fn ci() {
    follow_in_the_shop_example("docs/ci.md");
}

#[test]
fn team() {
    follow_in_the_shop_example("docs/team.md");
}

#[test]
fn adopting() {
    follow(
        Sandbox::with(TERRAFORM).install_ansible().copy_example("team"),
        "docs/adopting.md",
    );
}

#[test]
fn inventories() {
    follow_in_an_empty_folder("docs/inventories.md");
}

#[test]
fn declaring() {
    follow_in_an_empty_folder("docs/declaring.md");
}

#[test]
fn discovery() {
    follow_in_an_empty_folder("docs/discovery.md");
}

#[test]
fn plan() {
    follow_in_an_empty_folder("docs/plan.md");
}

#[test]
fn targets() {
    follow_in_an_empty_folder("docs/targets.md");
}

#[test]
fn render() {
    follow_in_an_empty_folder("docs/render.md");
}

#[test]
fn troubleshooting() {
    follow_in_an_empty_folder("docs/troubleshooting.md");
}

#[test]
fn salt() {
    follow_in_the_loopback_example("docs/salt.md");
}

#[test]
fn ansible() {
    follow_in_the_loopback_example("docs/ansible.md");
}

#[test]
fn puppet() {
    follow_in_the_loopback_example("docs/puppet.md");
}

#[test]
fn rollouts() {
    follow_in_the_loopback_example("docs/rollouts.md");
}

#[test]
fn terraform() {
    follow_in_the_loopback_example("docs/terraform.md");
}

#[test]
fn day_two() {
    follow_in_the_loopback_example("docs/day-two.md");
}

#[test]
fn ssh() {
    follow_in_the_loopback_example("docs/ssh.md");
}
