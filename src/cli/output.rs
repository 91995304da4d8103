//! Data goes to stdout, and all else to stderr.

use std::fmt::Display;
use std::io::{BufWriter, StdoutLock, Write};
use std::sync::OnceLock;

use console::{measure_text_width, style};
use serde::Serialize;
use tfleet_base::error::{At, Error, ErrorKind, Result};
use tfleet_base::wording::printable;
use tfleet_config::Flags;
use tfleet_model::fleet::Secrets;

use super::status_lines;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[value(alias = "table")]
    Text,
    /// For programs
    Json,
}

/// What `--show-sensitive` means.
pub fn secrets(flags: &Flags) -> Secrets {
    if flags.show_sensitive {
        Secrets::Shown
    } else {
        Secrets::Masked
    }
}

/// One long value in a table must not push every other row's next column off the screen.
const WIDEST_PADDING: usize = 48;
const BUFFER_BYTES: usize = 64 * 1024;

const SUGGESTED_COMMAND: &str = "`tfleet ";

static NAMED_ENVIRONMENT: OnceLock<String> = OnceLock::new();
/// The first write to stdout that failed while work went on.
static LOST_OUTPUT: OnceLock<Error> = OnceLock::new();

/// Writes to stdout through one large buffer. A reader that has had enough, as `head` has, is no error, so that
/// the command goes on to its own verdict.
pub fn stream(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, std::io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush().at("standard output")) {
        Err(error) if error.kind == ErrorKind::ClosedPipe => Ok(()),
        written => written,
    }
}

/// A failed write must not stop work half way. It fails the command at its end.
pub fn during_work(written: Result<()>) {
    if let Err(error) = written {
        LOST_OUTPUT.get_or_init(|| error);
    }
}

pub fn lost_output() -> Result<()> {
    match LOST_OUTPUT.get() {
        Some(error) => Err(error.clone().at("the work is done, but its output was lost")),
        None => Ok(()),
    }
}

pub fn print(text: impl Display) -> Result<()> {
    stream(|out| Ok(write!(out, "{text}")?))
}

pub fn lines(lines: impl IntoIterator<Item = impl Display>) -> Result<()> {
    stream(|out| {
        for line in lines {
            writeln!(out, "{line}")?;
        }
        Ok(())
    })
}

pub fn json(value: &impl Serialize) -> Result<()> {
    stream(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        Ok(writeln!(out)?)
    })
}

pub fn json_line(value: &impl Serialize) -> Result<()> {
    lines([serde_json::to_string(value)?])
}

/// Aligned columns under a bold heading. A column that is empty throughout is left out.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let rows: Vec<[String; N]> = rows
        .into_iter()
        .map(|row| row.map(|cell| printable(&cell).into_owned()))
        .collect();
    if rows.is_empty() {
        return Ok(());
    }
    let mut widths = [None; N];
    for (column, title) in heading.iter().enumerate() {
        let widest = rows
            .iter()
            .map(|row| measure_text_width(&row[column]))
            .max()
            .unwrap_or(0);
        if widest > 0 {
            widths[column] = Some(widest.min(WIDEST_PADDING).max(title.len()));
        }
    }
    let mut table = vec![style(table_line(&heading, &widths)).bold().to_string()];
    table.extend(rows.iter().map(|row| table_line(row, &widths)));
    lines(table)
}

/// A cell whose column has no width is left out.
fn table_line(cells: &[impl AsRef<str>], widths: &[Option<usize>]) -> String {
    let mut padded = Vec::new();
    for (cell, width) in cells.iter().zip(widths) {
        if let Some(width) = width {
            padded.push(console::pad_str(cell.as_ref(), *width, console::Alignment::Left, None));
        }
    }
    padded.join("  ").trim_end().to_owned()
}

/// A line on stderr.
pub fn tell(line: impl Display) {
    status_lines::print_above(&format!("{line}\n"));
}

/// Text that may quote a state or a host, made safe for a terminal.
pub fn safe(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// The same for a line of a program's output, which keeps the colours that the user asked that program for.
pub fn safe_with_colours(line: &str) -> String {
    let mut shown = String::new();
    let mut has_colours = false;
    for (part, is_escape) in console::AnsiCodeIterator::new(line) {
        let is_colour = is_escape && part.starts_with("\u{1b}[") && part.ends_with('m');
        if is_colour {
            has_colours = true;
            shown += part;
        } else {
            shown += &printable(part);
        }
    }
    if has_colours { shown + "\u{1b}[0m" } else { shown }
}

/// From now on, each command that a message suggests is for this environment.
pub fn suggest_environment(name: &str) {
    NAMED_ENVIRONMENT.get_or_init(|| name.to_owned());
}

/// A message of ours. Without the environment that the user named, a command in it would act on the default environment.
pub fn message(text: &str) -> String {
    let Some(name) = NAMED_ENVIRONMENT.get() else {
        return safe(text);
    };
    let mut parts = text.split(SUGGESTED_COMMAND);
    let mut message = parts.next().unwrap_or_default().to_owned();
    for rest in parts {
        message += SUGGESTED_COMMAND;
        if !rest.starts_with('-') && !rest.starts_with("init") {
            message += &format!("--env {name} ");
        }
        message += rest;
    }
    safe(&message)
}

pub fn show_error(error: &Error) {
    tell(format_args!(
        "{} {}",
        style("error:").red().bold().for_stderr(),
        safe(&error.message)
    ));
    if let Some(hint) = &error.hint {
        tell(format_args!(
            "{} {}",
            style(" hint:").cyan().for_stderr(),
            message(hint)
        ));
    }
}
