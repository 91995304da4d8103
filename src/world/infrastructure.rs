//! Terraform, as the engine drives it.

use tfleet_base::digest::{self, Keyed};
use tfleet_base::error::Result;
use tfleet_inventory::declare::identity;
use tfleet_inventory::load;
use tfleet_inventory::terraform::saved_plan::is_remote_run;
use tfleet_inventory::terraform::{Goal, Shown, arguments};
use tfleet_model::ResourceAddress;
use tfleet_rollout::{Changes, Infrastructure, PlanRequest};

use crate::terraform::change::{Change, NARROWING_FLAGS};
use crate::terraform::cli::{PlanCall, SavedPlan};
use crate::terraform::{staleness, unsaved_state};

pub struct Terraform<'a> {
    change: &'a Change<'a>,
    /// For the fingerprints of the plans' values.
    pub key: Keyed,
    /// The plans since the last apply, and last the one that was asked for last. Each start of Terraform may take
    /// seconds, so a trial serves as the real plan while the state is the same.
    unapplied: Vec<(PlanRequest, SavedPlan)>,
}

impl<'a> Terraform<'a> {
    pub fn new(change: &'a Change) -> Result<Self> {
        Ok(Self {
            change,
            key: Keyed::new(digest::random_token()?),
            unapplied: Vec::new(),
        })
    }

    fn take_if_current(&mut self, request: &PlanRequest) -> Option<SavedPlan> {
        let position = self.unapplied.iter().position(|(earlier, _)| earlier == request)?;
        let (_, saved) = self.unapplied.remove(position);
        // HCP Terraform may have discarded the run for a later one.
        let is_current = !is_remote_run(&saved.bytes)
            && staleness::check(self.change.options.project, &self.change.workplace, &saved).is_ok();
        is_current.then_some(saved)
    }

    fn make(&self, request: &PlanRequest) -> Result<SavedPlan> {
        let options = self.change.options;
        // Each `-replace` is left to the stage that it is for.
        let mut arguments = arguments::without(&self.change.arguments, |it| {
            it.name == "replace" || (!request.targets.is_empty() && NARROWING_FLAGS.contains(&it.name))
        });
        arguments.extend(request.targets.iter().map(|address| format!("-target={address}")));
        arguments.extend(request.replace.iter().map(|address| format!("-replace={address}")));
        self.change.cli().make(PlanCall {
            goal: Goal::Apply,
            arguments: &arguments,
            variables: options.plan_file.map(|_| self.change.plan().variables()).as_ref(),
            shown: Shown::OnlyErrors,
        })
    }
}

impl Infrastructure for Terraform<'_> {
    fn plan(&mut self, request: &PlanRequest) -> Result<Changes> {
        let saved = match self.take_if_current(request) {
            Some(saved) => saved,
            None => self.make(request)?,
        };
        let changes = Changes::of(&saved.plan, &self.key);
        self.unapplied.push((request.clone(), saved));
        Ok(changes)
    }

    fn preview(&mut self, request: &PlanRequest) -> Result<Changes> {
        Ok(Changes::of(&self.make(request)?.plan, &self.key))
    }

    fn still_has(&mut self, objects: &[ResourceAddress]) -> bool {
        let (project, workplace) = (self.change.options.project, &self.change.workplace);
        let ids = load::state_of(project, &workplace.root.source(), |whole| {
            identity::of_each_object(whole.state)
        });
        let Ok(ids) = unsaved_state::refuse(project, workplace).and(ids) else {
            return false;
        };
        let mut own = self
            .change
            .plan()
            .current_changes()
            .filter(|it| objects.contains(&it.address));
        !objects.is_empty() && own.all(|it| ids.get(&it.address) == Some(&identity::of_attributes(&it.change.before)))
    }

    fn apply(&mut self) -> Result<()> {
        let given = self.change.options.terraform_arguments;
        let Some((_, saved)) = std::mem::take(&mut self.unapplied).pop() else {
            return self.change.cli().apply(self.change.saved(), given);
        };
        // Each partial apply warns at length that it is one.
        self.change
            .cli()
            .apply(&saved, &[given, &["-compact-warnings".to_owned()]].concat())
    }
}
