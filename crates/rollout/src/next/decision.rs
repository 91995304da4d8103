//! What [`next`](super::next) can answer.

use std::fmt;

use tfleet_base::wording::count;
use tfleet_model::HostName;

use crate::budget::Shortage;
use crate::progress::Action;

#[derive(Debug, PartialEq)]
pub enum Decision {
    Do(Action),
    /// Nothing can start until a lane's job has ended.
    Wait,
    Stop {
        reason: StopReason,
        /// The hosts that were next in line, and that no step has touched.
        skipped: Vec<HostName>,
    },
    Done,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StopReason {
    Interrupted,
    /// A host that was to be drained did not answer.
    Unreachable,
    HostsFailed {
        failed: usize,
        tolerated: usize,
    },
    Blocked(Shortage),
    /// The run does not configure this watcher, which has not followed the hosts that it watches.
    WatcherBehind(HostName),
}

/// It completes "skipped, since …".
impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interrupted => f.write_str("the run was interrupted"),
            Self::Unreachable => f.write_str("another host did not answer"),
            Self::HostsFailed { failed, tolerated } => {
                write!(f, "{} failed, and the limit is {tolerated}", count(*failed, "host"))
            }
            Self::Blocked(shortage) => shortage.fmt(f),
            Self::WatcherBehind(host) => write!(f, "{host} has not followed the hosts that it watches"),
        }
    }
}
