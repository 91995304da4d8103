//! A comment for a pull request. Users' text stands only in code spans and fences, where Markdown leaves it alone.

use tfleet_base::limits;
use tfleet_base::wording::{count, printable};
use tfleet_tools::tool::diff::{FleetDiff, HostAction, Totals};

use super::lines::Line;
use super::{Block, blocks, no_change, remarks, tally};

const MOST_NAMED: usize = 10;
const LONGEST_LINE_CHARACTERS: usize = 500;
const BYTES_FOR_REMARKS: usize = 6_000;
/// With less than this, a block would show too little to be of use.
const FEWEST_BYTES_FOR_A_BLOCK: usize = 3_000;
/// For the last line, which says what was left out.
const BYTES_IN_RESERVE: usize = 200;
const SEE_THE_REST: &str = "`tfleet plan` prints it all";

pub fn markdown(diff: &FleetDiff) -> String {
    let mut page = summary(diff);
    let remarks = remarks(diff);
    if !remarks.is_empty() {
        page += &format!(
            "\n{}",
            fenced("text", remarks.iter().map(|line| line.text.clone()), BYTES_FOR_REMARKS)
        );
    }
    if let Some(schedule) = &diff.schedule {
        page += &format!(
            "\n{}",
            fenced(
                "text",
                super::schedule::schedule(schedule).into_iter(),
                BYTES_FOR_REMARKS
            )
        );
    }
    let blocks = blocks(diff);
    let whole: Vec<String> = blocks
        .iter()
        .map(|block| details(block, limits::MARKDOWN_BYTES))
        .collect();
    for (index, block) in blocks.iter().enumerate() {
        let room = limits::MARKDOWN_BYTES - BYTES_IN_RESERVE - page.len();
        let share = fair_share(room, &whole[index..]).max(FEWEST_BYTES_FOR_A_BLOCK);
        if whole[index].len() <= share.min(room) {
            page += &whole[index];
        } else if share <= room {
            page += &details(block, share);
        } else {
            let hosts = count(blocks[index..].iter().map(|block| block.hosts.len()).sum(), "more host");
            page += &format!("\nThe details of {hosts} do not fit here; {SEE_THE_REST}.\n");
            break;
        }
    }
    page
}

/// The most that any of the blocks may take, so that the small ones stay whole and the large ones get the same.
fn fair_share(mut room: usize, blocks: &[String]) -> usize {
    let mut sizes: Vec<usize> = blocks.iter().map(String::len).collect();
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - index);
        if *size > share {
            return share;
        }
        room -= size;
    }
    usize::MAX
}

fn summary(diff: &FleetDiff) -> String {
    let mut page = if diff.hosts.is_empty() {
        let (title, sentence) = no_change(diff);
        format!("### Fleet: {title}\n\n{sentence}\n")
    } else {
        format!("### Fleet: {}\n\n", tally(diff))
    };
    for action in HostAction::ALL {
        let hosts: Vec<&str> = diff.with_action(action).collect();
        if hosts.is_empty() {
            continue;
        }
        let named: Vec<String> = hosts.iter().take(MOST_NAMED).map(|name| code_span(name)).collect();
        page += &format!("- **{}**: {}", action.name(), named.join(", "));
        if hosts.len() > MOST_NAMED {
            page += &format!(" and {} more", hosts.len() - MOST_NAMED);
        }
        page += "\n";
    }
    let Totals {
        add, change, destroy, ..
    } = diff.terraform;
    page += &format!("\nTerraform: {add} to add, {change} to change, {destroy} to destroy.\n");
    if !diff.errors.is_empty() {
        page += &format!("\n**{} would make a step fail.**\n", count(diff.errors.len(), "error"));
    }
    page
}

fn details(block: &Block, most_bytes: usize) -> String {
    let title = format!("{} {}", block.action.name(), count(block.hosts.len(), "host"));
    let (start, end) = (format!("\n<details><summary>{title}</summary>\n\n"), "\n</details>\n");
    let mut named = format!(
        "# {}",
        printable(&block.hosts[..block.hosts.len().min(MOST_NAMED)].join(", "))
    );
    if block.hosts.len() > MOST_NAMED {
        named += &format!(" and {} more, named below", block.hosts.len() - MOST_NAMED);
    }
    let others = block.hosts.chunks(MOST_NAMED).skip(1);
    let others = others.map(|names| format!("# {}", printable(&names.join(", "))));
    let as_diff = |line: &Line| format!("{} {}{}", line.mark.symbol(), "    ".repeat(line.depth), line.text);
    let lines = [named].into_iter().chain(block.lines.iter().map(as_diff)).chain(others);
    let body = fenced("diff", lines, most_bytes - start.len() - end.len());
    start + &body + end
}

/// As many of the lines as fit, in a fence that none of them can close.
fn fenced(language: &str, lines: impl Iterator<Item = String>, most_bytes: usize) -> String {
    let cut_short = format!("# … and more; {SEE_THE_REST}\n");
    let mut body = String::new();
    let mut ticks = "```".len();
    for line in lines.map(shortened) {
        let needed_ticks = ticks.max(longest_run_of_ticks(&line) + 1);
        let frame = 2 * (needed_ticks + 1) + language.len() + cut_short.len();
        if body.len() + line.len() + 1 + frame > most_bytes {
            body += &cut_short;
            break;
        }
        ticks = needed_ticks;
        body += &line;
        body += "\n";
    }
    let fence = "`".repeat(ticks);
    format!("{fence}{language}\n{body}{fence}\n")
}

fn shortened(line: String) -> String {
    match line.char_indices().nth(LONGEST_LINE_CHARACTERS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

fn code_span(text: &str) -> String {
    let text = printable(text);
    let text = &text[..text.floor_char_boundary(limits::NAME_BYTES)];
    match longest_run_of_ticks(text) {
        0 => format!("`{text}`"),
        longest => format!("{0} {text} {0}", "`".repeat(longest + 1)),
    }
}

fn longest_run_of_ticks(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use pulldown_cmark::{Event, Parser, Tag, TagEnd};
    use tfleet_base::redactor::Redactor;
    use tfleet_tools::tool::diff::{ChangeKind, Difference, HostDiff, Kind};

    use super::*;

    /// Each holds `§`, which none of our own words does.
    const HOSTILE: &str = r"(§|`{1,5}|\n|\r|~~~|</details>|<img src=x>|\[a\]\(b\)|@all|\*\*|\||# |é){0,12}§";

    fn diff(texts: &[String], hosts: usize) -> FleetDiff {
        let none = Redactor::default();
        let mut diff = FleetDiff::default();
        for (number, text) in texts.iter().cycle().take(hosts).enumerate() {
            let mut host = HostDiff::new(HostAction::ALL[number % 5]);
            let value = text.repeat(number % 40).into();
            let difference = Difference::new(Kind::Var, Some(&format!("{text}{}", number % 97)), ChangeKind::Added);
            host.changes
                .push(difference.showing(None, Some(&value), [&none, &none]));
            host.steps.push(text.clone());
            diff.hosts.insert(format!("{text}{number}").into(), host);
            diff.notes.push(text.clone());
        }
        diff
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn any_fleet_fits_and_its_text_stays_in_code(
            texts in vec(HOSTILE, 1..4),
            hosts in prop_oneof![9 => 0..12_usize, 1 => 300..600_usize],
        ) {
            let page = markdown(&diff(&texts, hosts));
            prop_assert!(page.len() < limits::MARKDOWN_BYTES);
            let (mut is_fenced, mut open_details) = (false, 0);
            for event in Parser::new(&page) {
                match event {
                    Event::Start(Tag::CodeBlock(_)) => is_fenced = true,
                    Event::End(TagEnd::CodeBlock) => is_fenced = false,
                    Event::Text(text) => prop_assert!(is_fenced || !text.contains('§'), "{page}"),
                    Event::Html(html) | Event::InlineHtml(html) => {
                        prop_assert!(!html.contains('§') && !html.contains("<img"), "{page}");
                        open_details += if html.starts_with("<details>") { 1 } else { -1 };
                    }
                    Event::Start(Tag::Link { .. }) => prop_assert!(false, "{page}"),
                    _ => {}
                }
            }
            prop_assert_eq!(open_details, 0);
        }
    }

    #[test]
    fn the_longest_names_leave_room_for_the_rest() {
        let page = markdown(&diff(&["`".repeat(300)], 500));
        assert!(page.len() < limits::MARKDOWN_BYTES && page.contains("<details>"));
    }
}
