//! The steps of one run, and the hosts that each is for.

use tfleet_base::error;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_config as config;
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::{Fleet, Host};

use crate::steps::choice::{ChosenSteps, Extent};
use crate::steps::step::Assignment;

#[derive(Default)]
pub struct Course<'a> {
    pub steps: Vec<Assignment<'a>>,
    left_out: Vec<Assignment<'a>>,
    altered: Vec<Assignment<'a>>,
    is_by_name: bool,
}

impl<'a> Course<'a> {
    pub fn new(chosen: &'a ChosenSteps, loaded: &Loaded) -> Result<Self> {
        Ok(Self {
            steps: Assignment::of_each(&chosen.steps, loaded)?,
            left_out: Assignment::of_each(&chosen.left_out, loaded)?,
            altered: Assignment::of_each(&chosen.altered, loaded)?,
            is_by_name: chosen.is_by_name,
        })
    }

    pub fn warn_of_idle_steps(&self) {
        if self.steps.is_empty() {
            let file = config::FILE;
            log::warn!(
                "there is no step to configure the hosts with; run `tfleet init --ansible`, `--salt` or `--puppet`, or list \
                 `steps` in {file}"
            );
        }
        for assignment in &self.steps {
            assignment.warn_if_idle();
        }
    }

    /// A run of some steps by their names leaves alone the hosts that those are not for.
    pub fn keep_those_with_steps<'h>(&self, mut hosts: Vec<&'h Host>) -> Result<Vec<&'h Host>> {
        if !self.is_by_name || hosts.is_empty() {
            return Ok(hosts);
        }
        hosts.retain(|host| self.steps.iter().any(|step| step.is_for(host)));
        if hosts.is_empty() {
            let error =
                error!("no chosen step is for any of these hosts"; "see the step's `target` in {}", config::FILE);
            return Err(error.kind(ErrorKind::NoMatch));
        }
        Ok(hosts)
    }

    pub fn extent(&self, host: &Host, fleet: &Fleet) -> Extent {
        let has_any = |steps: &[Assignment]| steps.iter().any(|step| step.runs_on(host, fleet));
        if has_any(&self.altered) {
            Extent::Altered
        } else if has_any(&self.left_out) {
            Extent::SomeSteps
        } else {
            Extent::Whole
        }
    }
}
