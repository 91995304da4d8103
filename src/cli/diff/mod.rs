//! A fleet diff for people: as text, and as Markdown for a pull request.

mod folding;
mod lines;
mod markdown;
mod schedule;

use std::collections::BTreeMap;

use console::style;
use tfleet_base::wording::printable;
use tfleet_tools::tool::diff::{Difference, FleetDiff, HostAction, HostDiff, Kind};
use tfleet_tools::tool::events::ResourceLine;

use self::lines::{Line, Mark};
pub use self::markdown::markdown;
pub use self::schedule::schedule;

/// Hosts that undergo the same change, though perhaps to different values.
struct Block<'a> {
    action: HostAction,
    hosts: Vec<&'a str>,
    lines: Vec<Line>,
}

fn blocks(diff: &FleetDiff) -> Vec<Block<'_>> {
    let mut alike: BTreeMap<_, Vec<(&str, &HostDiff)>> = BTreeMap::new();
    for (name, host) in &diff.hosts {
        let subjects: Vec<_> = host.changes.iter().map(subject_of).collect();
        let steps = [&host.before_destroy, &host.steps, &host.possible_steps];
        alike
            .entry((host.action, subjects, steps))
            .or_default()
            .push((name, host));
    }
    let mut blocks: Vec<Block> = alike.into_values().map(|hosts| block(&hosts)).collect();
    blocks.sort_by_key(|block| (block.action, block.hosts[0]));
    blocks
}

/// Each host has a machine of its own.
fn subject_of(difference: &Difference) -> (Kind, Option<&str>) {
    let name = difference.name.as_deref().filter(|_| difference.kind != Kind::Machine);
    (
        difference.kind,
        name.or(difference.reason.as_deref().filter(|_| difference.kind == Kind::Input)),
    )
}

/// What is the same for all comes once, and the rest under each host.
fn block<'a>(hosts: &[(&'a str, &HostDiff)]) -> Block<'a> {
    let (_, first) = hosts[0];
    let (mut common, mut own) = (Vec::new(), Vec::new());
    for index in 0..first.changes.len() {
        match folding::shared(&Vec::from_iter(hosts.iter().map(|(_, host)| &host.changes[index]))) {
            Some(difference) => common.push(difference),
            None => own.push(index),
        }
    }
    let mut lines = folding::describe(&common, 0);
    for (name, host) in hosts.iter().filter(|_| !own.is_empty()) {
        lines.push(Line::plain(0, format!("{name}:")));
        lines.extend(folding::describe(
            &Vec::from_iter(own.iter().map(|&index| host.changes[index].clone())),
            1,
        ));
    }
    for (label, steps) in [
        ("before it goes", &first.before_destroy),
        ("steps", &first.steps),
        ("steps that the apply decides", &first.possible_steps),
    ] {
        if !steps.is_empty() {
            lines.push(Line::plain(0, format!("{label}: {}", steps.join(", "))));
        }
    }
    Block {
        action: first.action,
        hosts: hosts.iter().map(|(name, _)| *name).collect(),
        lines,
    }
}

/// For a diff that names no host: its title, and the same as a sentence.
fn no_change(diff: &FleetDiff) -> (&'static str, &'static str) {
    if diff.may_lack_hosts {
        (
            "known only after the apply",
            "Only the apply can tell whether a host comes, changes or goes.",
        )
    } else {
        ("no changes", "No host comes, changes or goes.")
    }
}

/// `2 to replace, 1 to reconfigure`.
fn tally(diff: &FleetDiff) -> String {
    let counts = HostAction::ALL.map(|action| (diff.with_action(action).count(), action.name()));
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    Vec::from_iter(counts.map(|(count, action)| format!("{count} to {action}"))).join(", ")
}

/// The errors and the notes, each under its label.
fn remarks(diff: &FleetDiff) -> Vec<Line> {
    let errors = diff.errors.iter().map(|error| format!("error: {error}"));
    let remarks = errors.chain(diff.notes.iter().map(|note| format!("note: {note}")));
    let mut lines = Vec::new();
    for remark in remarks {
        lines.extend(
            remark
                .lines()
                .enumerate()
                .map(|(number, line)| Line::plain(number.min(1), line)),
        );
    }
    lines
}

/// For stderr.
pub fn resource_line(ResourceLine { mark, text }: &ResourceLine) -> String {
    let padded = style(format!("{mark:>3}")).for_stderr();
    let painted = match *mark {
        "" => return printable(text).into_owned(),
        "+" => padded.green(),
        "-" | "-/+" => padded.red(),
        _ => padded.yellow(),
    };
    format!("{painted} {}", printable(text))
}

/// `is_coloured` is for the stream that it will be written to.
pub fn text(diff: &FleetDiff, is_coloured: bool) -> Vec<String> {
    let paint = |text: String, mark| {
        let plain = style(text).force_styling(is_coloured);
        match mark {
            Mark::Added => plain.green(),
            Mark::Removed => plain.red(),
            Mark::Changed => plain.yellow(),
            Mark::Unknown => plain.cyan(),
            Mark::None => plain,
        }
    };
    let (_, no_change) = no_change(diff);
    let mut text = vec![if diff.hosts.is_empty() { no_change } else { "Hosts:" }.to_owned()];
    for block in blocks(diff) {
        let (symbol, mark) = match block.action {
            HostAction::Create => ("+", Mark::Added),
            HostAction::Change => ("~", Mark::Changed),
            HostAction::Replace => ("-/+", Mark::Removed),
            HostAction::Destroy => ("-", Mark::Removed),
            HostAction::Reconfigure => ("*", Mark::Unknown),
        };
        let action = paint(format!("{symbol:>3} {:7}", block.action.name()), mark);
        text.push(format!("{action} {}", printable(&block.hosts.join(", "))));
        for line in block.lines {
            let mark = paint(line.mark.symbol().to_string(), line.mark);
            text.push(
                format!("    {}{mark} {}", "    ".repeat(line.depth), line.text)
                    .trim_end()
                    .to_owned(),
            );
        }
    }
    if !diff.hosts.is_empty() {
        text.push(format!("Fleet: {}.", tally(diff)));
    }
    text.extend(diff.schedule.iter().flat_map(schedule));
    text.extend(
        remarks(diff)
            .into_iter()
            .map(|line| "  ".repeat(line.depth) + &line.text),
    );
    text
}
