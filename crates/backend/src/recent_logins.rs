//! Keeps a login for a few minutes, since each may take a request or a program, and a run makes many calls.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use tfleet_base::parallel::lock;

/// The clouds hand out no token with less life left than this.
const KEPT_FOR: Duration = Duration::from_mins(4);

/// By a fingerprint of the settings that gave each.
pub struct RecentLogins<T>(Mutex<BTreeMap<String, (SystemTime, T)>>);

impl<T: Clone> RecentLogins<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn get(&self, settings: &str) -> Option<T> {
        let (since, login) = lock(&self.0).get(settings).cloned()?;
        since.elapsed().is_ok_and(|age| age < KEPT_FOR).then_some(login)
    }

    pub fn keep(&self, settings: &str, login: T) -> T {
        lock(&self.0).insert(settings.to_owned(), (SystemTime::now(), login.clone()));
        login
    }
}
