//! Shows our own warnings, notes and `-v` lines on stderr. The libraries' logs stay off, since they can hold
//! credentials.

use console::style;
use log::{Level, LevelFilter, Metadata, Record};

use super::output::{message, tell};

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("tfleet")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let label = match record.level() {
            Level::Error | Level::Warn => style("warning:").yellow(),
            Level::Info => style("note:").cyan(),
            Level::Debug => style("debug:").dim(),
            Level::Trace => style("trace:").dim(),
        };
        tell(format_args!(
            "{} {}",
            label.for_stderr(),
            message(&record.args().to_string())
        ));
    }

    fn flush(&self) {}
}

pub fn start() {
    if log::set_logger(&Logger).is_ok() {
        set_verbosity(0);
    }
}

pub fn set_verbosity(verbosity: u8) {
    log::set_max_level(match verbosity {
        0 => LevelFilter::Info,
        1 => LevelFilter::Debug,
        _ => LevelFilter::Trace,
    });
}
