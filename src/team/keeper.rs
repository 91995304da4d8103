//! Holds the lease: takes it, renews it on a thread of its own, and stops the run once it is lost.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use tfleet_base::clock::in_seconds;
use tfleet_base::error;
use tfleet_base::error::{Error, Result};
use tfleet_base::parallel::lock;
use tfleet_inventory::load::team::{Revision, TeamRecord};
use tfleet_process::lease::{self, HeldLease};
use tfleet_process::{self as process};
use tfleet_rollout::{Lease, LeaseAge, LeaseDuty};
use tfleet_tools::tool::notifications::NotifiedFiles;

use super::head::{Head, Holder};

pub struct Keeper {
    held: Arc<Held>,
    /// Its end tells the thread to stop.
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

struct Held {
    record: Arc<TeamRecord>,
    token: String,
    notified: NotifiedFiles,
    /// As it is to be stored. It has a lock of its own, so that a note of progress never waits for the store.
    head: Mutex<Head>,
    /// Whether `head` has changed since it was last stored.
    has_news: AtomicBool,
    contact: Mutex<Contact>,
}

/// The holder's dealings with the store so far.
struct Contact {
    revision: Revision,
    renewed: Stopwatch,
    checked: Stopwatch,
    has_warned: bool,
    lost: Option<Error>,
}

/// The system's steady clock stands still while a laptop sleeps, and its calendar may be set back. One of them is right.
#[derive(Clone, Copy)]
struct Stopwatch(Instant, SystemTime);

/// What came of one try for the lease.
pub enum Claim {
    Taken(Keeper),
    /// The run that has started this tfleet holds it.
    Inherited,
    /// With the time that it has left.
    Refused(Box<Holder>, Duration),
}

impl Keeper {
    pub fn claim(record: &Arc<TeamRecord>, own: &Holder, notified: &NotifiedFiles) -> Result<Claim> {
        record.until_written(|| {
            let started = Stopwatch::start();
            let (mut head, revision) = record.read::<Head>(Head::NAME)?;
            let now = record.now()?;
            // An earlier try may have been written although its answer was lost.
            if let Some(holder) = head.holder.as_ref().filter(|it| it.lease.token != own.lease.token) {
                if !holder.has_ended(now) {
                    let is_inherited = lease::token().is_some_and(|token| head.is_held_by(&token));
                    let refusal = Claim::Refused(holder.clone().into(), holder.lease.time_left(now));
                    return Ok(Some(if is_inherited { Claim::Inherited } else { refusal }));
                }
                holder.process_lock.await_programs()?;
                log::debug!(
                    "`{}` by {} has ended without giving up the lock",
                    holder.command,
                    holder.by
                );
                head.dismiss_holder();
            }
            if revision.is_of_nothing() {
                record.refuse_unconditional_store()?;
                record.name_state()?;
                head.key_name = record.key_name()?;
            }
            head.holder = Some(Holder {
                lease: Lease {
                    renewed_at: now,
                    ..own.lease.clone()
                },
                ..own.clone()
            });
            let Some(revision) = record.write(Head::NAME, &head, &revision)? else {
                return Ok(None);
            };
            notified.add(&head.notified)?;
            let contact = Contact {
                revision,
                renewed: started,
                checked: Stopwatch::start(),
                has_warned: false,
                lost: None,
            };
            Ok(Some(Claim::Taken(Self::start(Held {
                record: Arc::clone(record),
                token: own.lease.token.clone(),
                notified: notified.clone(),
                head: head.into(),
                has_news: false.into(),
                contact: contact.into(),
            }))))
        })
    }

    fn start(held: Held) -> Self {
        let (held, (stop, stopped)) = (Arc::new(held), channel());
        let shared = Arc::clone(&held);
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(Lease::CHECKED_AFTER) == Err(RecvTimeoutError::Timeout) {
                if lease::without_confirming(|| shared.keep()).is_err() {
                    return;
                }
            }
        });
        lease::set(Some(Arc::clone(&held) as Arc<dyn HeldLease>));
        Self {
            held,
            running: Some((stop, thread)),
        }
    }

    pub fn head<T>(&self, read: impl FnOnce(&Head) -> T) -> T {
        read(&lock(&self.held.head))
    }

    /// The change is stored within a second, so that a run which is killed still shows the hosts that it has touched.
    pub fn note(&self, change: impl FnOnce(&mut Head)) {
        change(&mut lock(&self.held.head));
        self.held.has_news.store(true, Ordering::SeqCst);
    }

    pub fn store(&self) -> Result<()> {
        lease::without_confirming(|| self.held.renew(&mut lock(&self.held.contact)))
    }

    pub fn loss(&self) -> Option<Error> {
        lock(&self.held.contact).lost.clone()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
        lease::set(None);
        if self.loss().is_some() {
            return;
        }
        self.note(|head| (head.holder, head.notified) = (None, self.held.notified.all()));
        process::despite_interrupt(|| {
            if let Err(error) = self.store() {
                log::warn!(
                    "{}. The lock ends by itself within {}",
                    error.message,
                    in_seconds(Lease::TERM)
                );
            }
        });
    }
}

impl Held {
    /// A killed run's handlers are due in whichever clone goes on, so they are stored as soon as they are notified.
    fn keep(&self) -> Result<()> {
        let notified = self.notified.all();
        let has_notified = std::mem::replace(&mut lock(&self.head).notified, notified.clone()) != notified;
        self.do_duty(has_notified || self.has_news.load(Ordering::SeqCst))
    }

    fn do_duty(&self, has_news: bool) -> Result<()> {
        let contact = &mut *lock(&self.contact);
        contact.lost.clone().map_or(Ok(()), Err)?;
        let done = match contact.age().duty() {
            LeaseDuty::None if !has_news => return Ok(()),
            LeaseDuty::Check if !has_news => self.check(contact),
            _ => self.renew(contact),
        };
        contact.checked = Stopwatch::start();
        let Err(error) = done else { return Ok(()) };
        if contact.lost.is_some() {
            return Err(error);
        }
        if !contact.age().outlasts_outage() {
            return Err(contact.lose(format!("it could not be renewed in time: {}", error.message)));
        }
        if !std::mem::replace(&mut contact.has_warned, true) {
            log::warn!("{}. The run goes on for as long as its lock lasts", error.message);
        }
        Ok(())
    }

    fn check(&self, contact: &mut Contact) -> Result<()> {
        let (stored, revision) = self.record.read::<Head>(Head::NAME)?;
        if !stored.is_held_by(&self.token) {
            return Err(contact.lose(match stored.holder {
                Some(other) => other.to_string(),
                None => "it has run out, or somebody has run `tfleet unlock`".to_owned(),
            }));
        }
        (contact.revision, contact.checked) = (revision, Stopwatch::start());
        Ok(())
    }

    fn renew(&self, contact: &mut Contact) -> Result<()> {
        contact.lost.clone().map_or(Ok(()), Err)?;
        // The store's time is known from its last answer, and a sleep since then would falsify it.
        let mut needs_check = contact.age().duty() != LeaseDuty::None;
        self.record.until_written(|| {
            let started = Stopwatch::start();
            if std::mem::replace(&mut needs_check, true) {
                self.check(contact)?;
            }
            self.has_news.store(false, Ordering::SeqCst);
            let mut head = lock(&self.head).clone();
            if let Some(holder) = &mut head.holder {
                holder.lease.renewed_at = self.record.now()?;
            }
            let written = self.record.write(Head::NAME, &head, &contact.revision)?;
            Ok(written.map(|revision| (contact.revision, contact.renewed) = (revision, started)))
        })
    }
}

impl HeldLease for Held {
    fn token(&self) -> &str {
        &self.token
    }

    fn confirm(&self) -> Result<()> {
        self.do_duty(false)
    }
}

impl Contact {
    fn age(&self) -> LeaseAge {
        LeaseAge {
            renewal: self.renewed.elapsed(),
            check: self.checked.elapsed(),
        }
    }

    /// Ends the programs that are running, and returns the error.
    fn lose(&mut self, how: String) -> Error {
        process::interrupt();
        let error = error!("this run has lost its lock, and so has stopped: {how}";
            "`tfleet history` shows what has run since, and `tfleet status` what is left to do");
        self.lost.insert(error).clone()
    }
}

impl Stopwatch {
    fn start() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}
