//! Makes, reads and applies saved plans. One holds every secret of the state, so it is on disk only while Terraform
//! needs it there.

use std::path::PathBuf;

use serde_json::{Map, Value};
use tfleet_base::error::Result;
use tfleet_base::files::Scratch;
use tfleet_inventory::terraform::saved_plan::is_remote_run;
use tfleet_inventory::terraform::{Driver, Goal, Shown};
use tfleet_model::plan::Plan;
use tfleet_process::DeferInterrupts;
use tfleet_process::Stream;
use tfleet_tools::tool::events::{Event, Report};

const PLAN_FILE: &str = "tfplan";
const VARIABLES_FILE: &str = "plan.tfvars.json";

pub struct SavedPlan {
    pub plan: Plan,
    pub bytes: Vec<u8>,
}

pub struct TerraformCli<'a> {
    pub driver: &'a Driver,
    /// It is made for each call, and removed after it.
    pub folder: PathBuf,
    pub report: Report<'a>,
}

/// Makes events of Terraform's output. It writes to stderr only what has gone wrong.
pub fn listener(report: Report) -> impl Fn(Stream, &str) {
    move |stream, text| {
        let is_error = stream == Stream::Err;
        for line in text.lines() {
            report(Event::Terraform { line, is_error });
        }
    }
}

#[derive(Clone, Copy)]
pub struct PlanCall<'a> {
    pub goal: Goal,
    pub arguments: &'a [String],
    /// Those of an earlier plan. They may be secrets, so they are not among the arguments.
    pub variables: Option<&'a Map<String, Value>>,
    pub shown: Shown,
}

impl TerraformCli<'_> {
    pub fn make(&self, request: PlanCall) -> Result<SavedPlan> {
        self.in_scratch("plan", |scratch| {
            let mut arguments = request.arguments.to_vec();
            if let Some(variables) = request.variables {
                let file = scratch.write(VARIABLES_FILE, serde_json::to_vec(variables)?)?;
                arguments.push(format!("-var-file={}", file.display()));
            }
            let file = scratch.path(PLAN_FILE);
            Ok(SavedPlan {
                plan: self
                    .driver
                    .plan(&file, request.goal, &arguments, request.shown, &listener(self.report))?,
                bytes: fs_err::read(file)?,
            })
        })
    }

    pub fn read(&self, bytes: Vec<u8>) -> Result<SavedPlan> {
        let plan = self.in_scratch("show", |scratch| self.driver.show(&scratch.write(PLAN_FILE, &bytes)?))?;
        Ok(SavedPlan { plan, bytes })
    }

    /// Gives the driver its text to hold, as the making of it would have.
    pub fn describe(&self, saved: &SavedPlan) -> Result<()> {
        self.in_scratch("show", |scratch| {
            self.driver.describe(&scratch.write(PLAN_FILE, &saved.bytes)?)
        })
    }

    /// Even a plan with no changes may carry refreshed addresses into the state.
    pub fn apply(&self, saved: &SavedPlan, arguments: &[String]) -> Result<()> {
        // A remote run that finds nothing to do is finished, and Terraform refuses to apply it.
        if saved.plan.is_empty() && is_remote_run(&saved.bytes) {
            return Ok(());
        }
        let shown = if saved.plan.is_empty() {
            Shown::OnlyErrors
        } else {
            Shown::All
        };
        self.in_scratch("apply", |scratch| {
            let repeated = match self.driver.variables_to_repeat(&saved.plan)? {
                Some(variables) => Some(scratch.write(VARIABLES_FILE, serde_json::to_vec(&variables)?)?),
                None => None,
            };
            let file = scratch.write(PLAN_FILE, &saved.bytes)?;
            self.driver
                .apply(&file, repeated.as_deref(), arguments, shown, &listener(self.report))
        })
    }

    fn in_scratch<T>(&self, command: &str, work: impl FnOnce(&Scratch) -> Result<T>) -> Result<T> {
        // Ctrl-C must not end tfleet before the folder is gone.
        let _deferred = DeferInterrupts::start()?;
        let scratch = Scratch::create(self.folder.clone())?;
        (self.report)(Event::Activity(Some(&format!(
            "{} {command}",
            self.driver.program.name
        ))));
        let done = work(&scratch);
        (self.report)(Event::Activity(None));
        done
    }
}
