//! The lease by which one run at a time changes an environment.
//!
//! Others judge it by the store's clock, and its holder by its own. So no two computers' clocks are ever compared.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tfleet_base::clock::Moment;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Lease {
    /// Random.
    pub token: String,
    /// By the store's clock.
    pub renewed_at: Moment,
}

/// How long ago the holder last did each thing, by a clock that goes on while its computer sleeps.
#[derive(Clone, Copy)]
pub struct LeaseAge {
    /// Since it began the last renewal that succeeded.
    pub renewal: Duration,
    /// Since it last asked the store, whether or not that answered.
    pub check: Duration,
}

/// What the holder must do before it starts anything.
#[derive(Debug, PartialEq)]
pub enum LeaseDuty {
    None,
    /// Somebody may have ended the lease by hand.
    Check,
    Renew,
}

impl Lease {
    pub const TERM: Duration = Duration::from_secs(90);
    /// The rest of the term is for the holder's programs to end in.
    pub const USABLE_FOR: Duration = Duration::from_secs(60);
    const RENEWED_AFTER: Duration = Duration::from_secs(20);
    pub const CHECKED_AFTER: Duration = Duration::from_secs(1);

    /// `now` is by the store's clock.
    pub fn time_left(&self, now: Moment) -> Duration {
        Self::TERM.saturating_sub(now.since(self.renewed_at))
    }
}

impl LeaseAge {
    pub fn duty(self) -> LeaseDuty {
        if self.check < Lease::CHECKED_AFTER && self.outlasts_outage() {
            LeaseDuty::None
        } else if self.renewal < Lease::RENEWED_AFTER {
            LeaseDuty::Check
        } else {
            LeaseDuty::Renew
        }
    }

    /// Whether the holder may go on although the store does not answer.
    pub fn outlasts_outage(self) -> bool {
        self.renewal < Lease::USABLE_FOR
    }
}
