//! What each line that ansible-playbook prints is.

use tfleet_process::Stream;

use crate::tool::LineKind;

/// Starts a line of our callback plugin's.
const NOTICE: &str = "tfleet-notice: ";

#[derive(Default)]
pub struct Screen {
    /// The table that ends Ansible's usual output has started.
    is_in_recap: bool,
    /// A task has run with diffs on. Each callback prints those in its own way, so any later line may be one.
    may_show_contents: bool,
    /// Why the plugin could not write down an event.
    pub unrecorded: Option<String>,
}

impl Screen {
    pub fn read(&mut self, stream: Stream, line: &str) -> LineKind {
        // Another callback may have left its line unfinished.
        match line.split_once(NOTICE).map(|(_, notice)| notice) {
            Some("contents") => {
                self.may_show_contents = true;
                return LineKind::Taken;
            }
            Some(notice) if notice.starts_with("unrecorded ") => {
                self.unrecorded = notice.split_once(' ').map(|(_, cause)| cause.to_owned());
                return LineKind::Taken;
            }
            _ => {}
        }
        let is_heading = line.starts_with("PLAY RECAP *");
        self.is_in_recap |= is_heading;
        if is_heading || self.is_in_recap && line.contains("ok=") && line.contains("unreachable=") {
            LineKind::Recap
        } else if self.may_show_contents && stream == Stream::Out {
            LineKind::Contents
        } else if line.starts_with("TASK [") || line.starts_with("RUNNING HANDLER [") {
            LineKind::Heading
        } else {
            LineKind::Output
        }
    }
}
