//! The Puppet step of `up`.

use super::apply::Run;
use super::{Access, Session, compiler};
use crate::base::error::Result;
use crate::events::Outcome;
use crate::step::{Preflight, Runner, Work};

pub fn check(preflight: &Preflight) -> Result<()> {
    compiler::refuse_without_manifests(preflight.project)?;
    compiler::puppet_version(preflight.project).map(drop)
}

pub fn run(runner: &Runner, work: &Work) -> Result<Vec<Outcome>> {
    let session = Session::open(runner.project, &[], Access::Write)?;
    let commit = session.store.is_file();
    Run { session: &session, runner, noop: false, commit, unfinished: work.unfinished }.apply(work.hosts)
}
