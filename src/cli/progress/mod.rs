//! The views of a long command's events: text, with live lines on a terminal, or JSON. Most also go to a log.

mod live;
mod text;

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

pub enum ProgressView {
    Json,
    Text { text: Mutex<Text>, live: Option<Live> },
}

#[derive(Serialize)]
struct Timed<'a> {
    #[serde(flatten)]
    event: Event<'a>,
    time: Moment,
}

impl ProgressView {
    pub fn new(format: Format) -> Self {
        if format == Format::Json {
            return Self::Json;
        }
        let live = can_draw().then(Live::start);
        Self::Text {
            text: Mutex::new(Text::new(live.is_some())),
            live,
        }
    }

    pub fn report(&self, event: Event) {
        match self {
            Self::Json if event.is_public() => {
                let time = Moment::now();
                output::during_work(output::json_line(&Timed { event, time }));
            }
            Self::Json => {}
            Self::Text { text, live } => {
                if let Some(live) = live {
                    live.update(&event);
                }
                lock(text).show(&event);
            }
        }
    }
}

/// Runs a command whose events are shown, and kept in a log under its name.
pub fn logged(project: &Project, command: &str, format: Format, work: impl FnOnce(Report) -> Result<()>) -> Result<()> {
    let progress = ProgressView::new(format);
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
    std::io::stderr().is_terminal() && console::colors_enabled_stderr() && !log::log_enabled!(log::Level::Debug)
}
