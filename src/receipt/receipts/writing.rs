//! Withdraws and writes receipts, on the hosts and in the team's record.

use std::time::Duration;

use tfleet_base::clock::Moment;
use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_base::parallel::{in_parallel, lock};
use tfleet_base::stage::Stage;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::Outcome;
use tfleet_tools::tool::notifications;

use super::Receipts;
use crate::receipt::document::RecordedReceipt;
use crate::receipt::format::{Attempt, AttemptStatus, Configured, DrainMark, Inputs, Receipt};
use crate::receipt::keys;
use crate::receipt::on_host::{Delivery, Found, Written};

/// What a failure to keep a receipt is reported under.
const STEP: &str = "receipt";
const TIME_TO_WRITE: Duration = Duration::from_secs(60);
/// A host that failed may hang, and it counts as unfinished anyway.
const TIME_TO_NOTE_FAILURE: Duration = Duration::from_secs(10);

/// What a run has made of a host.
pub enum Verdict {
    Configured {
        inputs: Inputs,
        is_unmanaged: bool,
    },
    /// It was current, and some of its steps have run again.
    AsBefore,
    Stopped(AttemptStatus),
}

impl Receipts<'_> {
    /// Gives the record the receipts that were written without it.
    pub fn record_answers(&self, hosts: &[&Host]) -> Result<()> {
        for host in hosts {
            let answer = self.answer(host);
            if let Found::Receipt(receipt) = &answer.found
                && self.newest_receipt(host, &answer).as_ref() == Some(&**receipt)
                && receipt.machine.difference(&self.machine(host, &answer)).is_none()
            {
                if self.was_configured_unrecorded(host, &answer) {
                    if let (Some(run), Some(configured)) = (self.recorded.run, &receipt.configured) {
                        let deployed = format!(
                            "which {} deployed on {} at {}",
                            configured.by, host.name, configured.time
                        );
                        run.refuse_code_without(configured.commit.as_deref(), &deployed)?;
                    }
                    self.recorded.note_as_done(host);
                }
                let (receipt, home) = (Receipt::clone(receipt), Some(self.home(host, &answer)));
                self.recorded.keep_copy(host, RecordedReceipt { receipt, home });
            }
        }
        Ok(())
    }

    /// Hands the tools the notifications that the last run left on each host, whichever clone that was.
    fn restore_notifications(&self, hosts: &[&Host]) -> Result<()> {
        let project = self.context.project;
        for host in hosts {
            let mut notified = Vec::new();
            if let Some(attempt) = self.receipt_of_this_machine(host).and_then(|receipt| receipt.attempt) {
                // A run that was killed could not put its own into the receipt.
                notified = notifications::read(project, host);
                notified.retain(|own| !attempt.notified.contains(own));
                notified.extend(attempt.notified);
            }
            notifications::write(project, host, &notified)?;
        }
        Ok(())
    }

    /// Marks the hosts as unfinished before work on them starts. One whose old receipt stays in place fails.
    pub fn withdraw(&self, hosts: &[&Host], progress: &AttemptStatus) -> Result<Vec<Outcome>> {
        let _stage = Stage::start("withdrawing the receipts");
        self.restore_notifications(hosts)?;
        self.rewrite(
            hosts
                .iter()
                .map(|&host| (host, self.stopped(host, progress.clone())))
                .collect(),
        )
    }

    /// Notes on each host how far its drain or undrain has come. `None` is for one that is back in service.
    pub fn mark_drain(&self, hosts: &[&Host], is_complete: Option<bool>) -> Result<Vec<Outcome>> {
        let drain = is_complete.map(|is_complete| DrainMark {
            time: Moment::now(),
            is_complete,
        });
        let marked = |host| Receipt {
            machine: self.machine(host, &self.answer(host)),
            drain,
            ..self.receipt_of(host)
        };
        self.rewrite(hosts.iter().map(|&host| (host, marked(host))).collect())
    }

    /// Returns the failures of the hosts whose old receipts stay in place.
    pub fn rewrite(&self, marks: Vec<(&Host, Receipt)>) -> Result<Vec<Outcome>> {
        if marks.is_empty() {
            return Ok(Vec::new());
        }
        for (host, mark) in &marks {
            self.recorded.keep(host, self.as_next(host, mark.clone()), None);
        }
        self.recorded.save()?;
        let mut failures = Vec::new();
        for (host, written) in self.deliver(marks, false) {
            if let Err(cause) = written {
                let error = error!("its receipt could not be withdrawn, so no step ran: {cause}");
                failures.push(self.context.outcome(&host.name, STEP, Err(error)));
            }
        }
        self.recorded.save()?;
        Ok(failures)
    }

    /// Records how the run ended on hosts whose receipts it withdrew. One that another run has touched fails.
    pub fn record(&self, verdicts: Vec<(&Host, Verdict)>) -> Result<Vec<Outcome>> {
        let _stage = Stage::start("writing the receipts");
        let receipts = verdicts
            .into_iter()
            .map(|(host, verdict)| (host, self.receipt_after(host, verdict)))
            .collect();
        let mut overtaken = Vec::new();
        let mut failures = Vec::new();
        for (host, written) in self.deliver(receipts, true) {
            let has_passed = !self.recorded.is_unfinished(host);
            let cause = match written {
                Ok(Some(Written::TakenByAnother)) => {
                    let progress = AttemptStatus::Failed { step: STEP.to_owned() };
                    overtaken.push((host, self.stopped(host, progress)));
                    let error = error!("another run worked on it at the same time"; "configure it once more");
                    failures.push(self.context.outcome(&host.name, STEP, Err(error)));
                    continue;
                }
                Ok(Some(Written::Removed(reason))) => reason,
                Ok(_) => continue,
                Err(error) => error.to_string(),
            };
            if has_passed {
                let cause = self.context.redactor().text(&cause);
                log::warn!(
                    "{} could not take its receipt, so only the record says that it is done: {cause}",
                    host.name
                );
            }
        }
        self.deliver(overtaken, false);
        self.recorded.save()?;
        Ok(failures)
    }

    /// Gives each receipt to the team's record, and to its host if that has a place for it.
    fn deliver<'h>(
        &self,
        receipts: Vec<(&'h Host, Receipt)>,
        follows_own_mark: bool,
    ) -> Vec<(&'h Host, Result<Option<Written>>)> {
        let receipts = Vec::from_iter(receipts.into_iter().map(|(host, it)| (host, self.as_next(host, it))));
        let written = in_parallel(&receipts, self.context.parallelism.hosts(), |(host, receipt)| {
            if self.answer(host).found == Found::NoPlace {
                return Ok(None);
            }
            let has_failed = matches!(
                &receipt.attempt,
                Some(Attempt {
                    progress: AttemptStatus::Failed { .. },
                    ..
                })
            );
            let delivery = Delivery {
                host,
                name: keys::file_name(self.context.loaded, host),
                receipt: receipt.clone(),
                run: &self.answers.run,
                follows_own_mark: follows_own_mark && !has_failed,
                timeout: if has_failed {
                    TIME_TO_NOTE_FAILURE
                } else {
                    TIME_TO_WRITE
                },
            };
            delivery.write(self.context).map(Some)
        });
        let mut delivered = Vec::new();
        for ((host, receipt), written) in receipts.into_iter().zip(written) {
            let is_on_host = matches!(written, Ok(Some(Written::Stored)));
            if is_on_host && let Some(answer) = lock(&self.answers.by_host).get_mut(&*host.name) {
                answer.found = Found::Receipt(receipt.clone().into());
            }
            self.recorded
                .keep(host, receipt, is_on_host.then(|| self.home(host, &self.answer(host))));
            delivered.push((host, written));
        }
        delivered
    }

    fn as_next(&self, host: &Host, receipt: Receipt) -> Receipt {
        let recorded = self.recorded.receipt_of(host).map_or(0, |it| it.receipt.generation);
        let on_host = match self.answer(host).found {
            Found::Receipt(receipt) => receipt.generation,
            _ => 0,
        };
        Receipt {
            generation: recorded.max(on_host) + 1,
            ..receipt
        }
    }

    fn receipt_after(&self, host: &Host, verdict: Verdict) -> Receipt {
        let (commit, dirty) = self.recorded.run.map(|run| run.commit()).unwrap_or_default();
        let configured = match verdict {
            Verdict::Stopped(progress @ AttemptStatus::Failed { .. }) => return self.stopped(host, progress),
            // It has passed what it was given, and its undrain with that.
            Verdict::Stopped(progress) => {
                return Receipt {
                    drain: None,
                    ..self.stopped(host, progress)
                };
            }
            Verdict::AsBefore => self.last_configured(host),
            Verdict::Configured { inputs, is_unmanaged } => Some(Configured {
                time: Moment::now(),
                by: self.answers.operator.clone(),
                run: self.recorded.run.and_then(|run| run.id()),
                commit,
                dirty,
                inputs: Some(inputs),
                unmanaged: is_unmanaged,
            }),
        };
        Receipt {
            machine: self.machine(host, &self.answer(host)),
            configured,
            ..Receipt::default()
        }
    }

    fn stopped(&self, host: &Host, progress: AttemptStatus) -> Receipt {
        Receipt {
            machine: self.machine(host, &self.answer(host)),
            configured: self.last_configured(host),
            drain: self.receipt_of(host).drain,
            attempt: Some(Attempt {
                time: Moment::now(),
                by: self.answers.operator.clone(),
                run: self.answers.run.clone(),
                progress,
                notified: notifications::read(self.context.project, host),
            }),
            ..Receipt::default()
        }
    }

    fn last_configured(&self, host: &Host) -> Option<Configured> {
        self.receipt_of_this_machine(host)?.configured
    }

    /// The host's newest, unless that is of a machine that has since been replaced.
    pub(super) fn receipt_of_this_machine(&self, host: &Host) -> Option<Receipt> {
        let answer = self.answer(host);
        let receipt = self.newest_receipt(host, &answer)?;
        let is_same_machine = receipt.machine.difference(&self.machine(host, &answer)).is_none();
        is_same_machine.then_some(receipt)
    }
}
