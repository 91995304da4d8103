//! The runs that have changed an environment. They are kept in a ring of pages, which only `history` and `rollback` read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tfleet_base::clock::Moment;
use tfleet_base::error::Result;
use tfleet_base::files::Record;
use tfleet_base::limits;
use tfleet_base::parallel::in_parallel;
use tfleet_inventory::load::team::TeamRecord;
use tfleet_model::HostName;

use super::head::Head;
use super::revision::Deployment;

const RUNS_ON_PAGE: u64 = 25;
/// One more than the limit takes, since the newest is not full.
const PAGES: u64 = limits::RECORDED_RUNS as u64 / RUNS_ON_PAGE + 1;
const PAGES_AT_ONCE: usize = 8;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Run {
    /// They count from 1, and give the runs their order.
    pub id: u64,
    /// Without its secrets.
    pub command: String,
    pub by: String,
    pub commit: Option<String>,
    pub dirty: bool,
    pub started_at: Moment,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Moment>,
    pub result: RunResult,
    pub hosts: BTreeMap<HostName, HostResult>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment: Option<Deployment>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RunResult {
    Running,
    Ok,
    Failed,
    /// It ended without saying how, or lost its lease.
    Killed,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HostResult {
    Unfinished,
    Ok,
    Failed,
    Skipped,
    Destroyed,
}

#[derive(Default, Deserialize, Serialize)]
struct Page {
    runs: Vec<Run>,
}

impl Record for Page {}

impl Run {
    pub fn short_commit(&self) -> String {
        short_commit(self.commit.as_deref(), self.dirty)
    }
}

pub fn short_commit(commit: Option<&str>, is_dirty: bool) -> String {
    let mark = if is_dirty { "-dirty" } else { "" };
    commit.map(|commit| format!("{commit:.10}{mark}")).unwrap_or_default()
}

fn page_name(number: u64) -> String {
    format!("history-{}", number % PAGES)
}

pub(super) fn all_page_names() -> impl Iterator<Item = String> {
    (0..PAGES).map(page_name)
}

/// It takes the place of the runs that the page held in the ring's last round.
pub(super) fn add(record: &TeamRecord, run: &Run) -> Result<()> {
    let number = run.id / RUNS_ON_PAGE;
    record.update(&page_name(number), |page: &mut Page| {
        page.runs
            .retain(|other| other.id / RUNS_ON_PAGE == number && other.id != run.id);
        page.runs.push(run.clone());
        Ok(true)
    })?;
    Ok(())
}

/// Newest first. It reads no further than it takes to find `enough` that are wanted.
pub fn read(record: &TeamRecord, enough: usize, is_wanted: impl Fn(&Run) -> bool) -> Result<Vec<Run>> {
    let (head, _) = record.read::<Head>(Head::NAME)?;
    let Some(mut latest) = head.latest else {
        return Ok(Vec::new());
    };
    if latest.ended_at.is_none()
        && head
            .holder
            .is_none_or(|it| record.now().is_ok_and(|now| it.has_ended(now)))
    {
        latest.result = RunResult::Killed;
    }
    let (last_id, last_page) = (latest.id, (latest.id - 1) / RUNS_ON_PAGE);
    let mut runs = Vec::from_iter(Some(latest).filter(&is_wanted));
    let numbers = Vec::from_iter((0..=last_page).rev().take(PAGES as usize));
    for numbers in numbers.chunks(PAGES_AT_ONCE) {
        if runs.len() >= enough {
            break;
        }
        for page in in_parallel(numbers, PAGES_AT_ONCE, |&number| {
            record.read::<Page>(&page_name(number))
        }) {
            runs.extend(
                page?
                    .0
                    .runs
                    .into_iter()
                    .rev()
                    .filter(|run| run.id < last_id && is_wanted(run)),
            );
        }
    }
    runs.truncate(enough);
    Ok(runs)
}

#[cfg(test)]
pub mod tests {
    use tfleet_tools::tool::code::testing::project;

    use super::*;

    pub fn run(id: u64) -> Run {
        Run {
            id,
            command: String::new(),
            by: String::new(),
            commit: None,
            dirty: false,
            started_at: Moment::now(),
            ended_at: Some(Moment::now()),
            result: RunResult::Ok,
            hosts: BTreeMap::new(),
            deployment: None,
        }
    }

    #[test]
    fn the_last_thousand_runs_are_kept_in_order_wherever_the_ring_has_come_to() {
        let (_dir, project) = project(&[]);
        let record = TeamRecord::of(&project).unwrap();
        for id in 2..=1_052 {
            add(&record, &run(id - 1)).unwrap();
            if [2, 25, 26, 1_024, 1_025, 1_026, 1_050, 1_052].contains(&id) {
                record
                    .update(Head::NAME, |head: &mut Head| {
                        Ok(head.latest.replace(run(id)).is_none_or(|it| it.id < id))
                    })
                    .unwrap();
                let ids = Vec::from_iter(read(&record, usize::MAX, |_| true).unwrap().iter().map(|it| it.id));
                assert!(
                    (id.min(1_000)..=1_026).contains(&(ids.len() as u64)),
                    "{} of {id}",
                    ids.len()
                );
                assert!(ids.iter().copied().eq((1..=id).rev().take(ids.len())), "{ids:?}");
            }
        }
    }
}
