//! Data goes to stdout, and all else to stderr.

use std::fmt::Display;
use std::io::{BufWriter, StdoutLock, Write};
use std::sync::OnceLock;

use console::{measure_text_width, style};
use serde::Serialize;

use crate::base::error::{At, Error, ErrorKind, Result};
use crate::base::wording::printable;
use crate::fleet::Secrets;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For people
    #[value(alias = "table")]
    Text,
    /// For programs
    Json,
}

/// What `--show-sensitive` means.
pub fn secrets(show_sensitive: bool) -> Secrets {
    if show_sensitive { Secrets::Shown } else { Secrets::Masked }
}

/// The first write to stdout that failed while work went on.
static LOST_OUTPUT: OnceLock<Error> = OnceLock::new();

/// Writes to stdout through one large buffer. A reader that has had enough, as `head` has, is no error, so that
/// the command goes on to its own verdict.
pub fn stream(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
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
    stream(|out| Ok(lines.into_iter().try_for_each(|line| writeln!(out, "{line}"))?))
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
    /// One long value must not push every other row's next column off the screen.
    const WIDEST_PADDING: usize = 48;
    let rows: Vec<[String; N]> = rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())).collect();
    let width =
        |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().filter(|&width| width > 0);
    let columns: Vec<_> = (0..N)
        .filter_map(|column| Some((column, width(column)?.min(WIDEST_PADDING).max(heading[column].len()))))
        .collect();
    let line = |row: [&str; N]| {
        let cells =
            columns.iter().map(|&(column, width)| console::pad_str(row[column], width, console::Alignment::Left, None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    let heading = (!rows.is_empty()).then(|| style(line(heading)).bold().to_string());
    lines(heading.into_iter().chain(rows.iter().map(|row| line(row.each_ref().map(String::as_str)))))
}

/// A line on stderr. Nothing can be done about a stderr that is closed.
pub fn tell(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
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
        has_colours |= is_colour;
        shown += &if is_colour { part.into() } else { printable(part) };
    }
    if has_colours { shown + "\u{1b}[0m" } else { shown }
}

pub fn show_error(error: &Error) {
    tell(format_args!("{} {}", style("error:").red().bold().for_stderr(), safe(&error.message)));
    if let Some(hint) = &error.hint {
        tell(format_args!("{} {}", style(" hint:").cyan().for_stderr(), safe(hint)));
    }
}

/// Shows our own warnings and notes. The libraries' logs stay off, since they can hold credentials.
pub fn start_logging() {
    struct Stderr;

    impl log::Log for Stderr {
        fn enabled(&self, metadata: &log::Metadata) -> bool {
            metadata.target().starts_with("tfleet")
        }

        fn log(&self, record: &log::Record) {
            let label =
                if record.level() == log::Level::Info { style("note:").cyan() } else { style("warning:").yellow() };
            if self.enabled(record.metadata()) {
                tell(format_args!("{} {}", label.for_stderr(), safe(&record.args().to_string())));
            }
        }

        fn flush(&self) {}
    }

    if log::set_logger(&Stderr).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}
