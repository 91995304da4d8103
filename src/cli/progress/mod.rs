//! The views of a long command's events: text, with live lines on a terminal, or JSON. Most also go to a log.

mod live;
mod text;
mod withheld;

use std::io::IsTerminal;
use std::sync::Mutex;

use serde::Serialize;
use tfleet_base::clock::Moment;
use tfleet_base::error::Result;
use tfleet_base::parallel::lock;
use tfleet_config::Project;
use tfleet_tools::tool::events::{Event, Report};

use self::live::Live;
use self::text::Text;
pub use self::text::{batch_heading, step_heading};
use super::output;
use super::output::Format;
use crate::run_log::RunLog;

#[derive(Clone, Copy)]
pub struct View {
    pub format: Format,
    /// Whether the tools' own output is shown even without `-v`.
    pub shows_output: bool,
}

impl From<Format> for View {
    fn from(format: Format) -> Self {
        Self {
            format,
            shows_output: false,
        }
    }
}

pub struct ProgressView {
    format: Format,
    text: Mutex<Text>,
    live: Option<Live>,
}

#[derive(Serialize)]
struct Timed<'a> {
    #[serde(flatten)]
    event: Event<'a>,
    time: Moment,
}

impl ProgressView {
    pub fn new(view: impl Into<View>) -> Self {
        let View { format, shows_output } = view.into();
        let draws = format == Format::Text && can_draw();
        Self {
            format,
            text: Mutex::new(Text::new(draws, shows_output || is_verbose())),
            live: (format == Format::Text).then(|| Live::start(draws)),
        }
    }

    pub fn report(&self, event: Event) {
        if let Some(live) = &self.live {
            live.update(&event);
        }
        // Under JSON a person may still be asked about the plan, or has to read why it failed.
        if self.format == Format::Text || matches!(event, Event::Terraform { .. } | Event::Resources(_)) {
            lock(&self.text).show(&event);
        } else if event.is_public() {
            let time = Moment::now();
            output::during_work(output::json_line(&Timed { event, time }));
        }
    }
}

/// Runs a command whose events are shown, and kept in a log under its name.
pub fn logged(
    project: &Project,
    command: &str,
    view: impl Into<View>,
    work: impl FnOnce(Report) -> Result<()>,
) -> Result<()> {
    let progress = ProgressView::new(view);
    let log = RunLog::new(project, command);
    let result = work(&|event| {
        log.record(&event);
        progress.report(event);
    });
    log.end(&result);
    result
}

/// Live lines need a terminal, and the lines of `-v` would tear them up.
fn can_draw() -> bool {
    std::io::stderr().is_terminal() && console::colors_enabled_stderr() && !is_verbose()
}

fn is_verbose() -> bool {
    log::log_enabled!(log::Level::Debug)
}
