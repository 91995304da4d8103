//! The simulation's model of Terraform answers as the real programs do.

use std::collections::BTreeSet;

use tfleet_base::digest::Keyed;
use tfleet_model::graph::Graph;
use tfleet_model::plan::Plan;
use tfleet_rollout::Changes;
use tfleet_rollout::simulation::{PlanCall, Scenario, Transcript};

use crate::support::{Sandbox, TERRAFORM, TOFU};

/// Asks a real program for each plan that the engine asked the model for, and applies the same ones.
fn replay(program: &str, seed: u64, transcript: &Transcript) {
    let sandbox = Sandbox::with(program);
    let name = program.rsplit('/').next().unwrap();
    let terraform = |arguments: &str| sandbox.run(&format!("{name} {arguments}")).ok().out;
    sandbox.write("main.tf", &transcript.earlier_code);
    terraform("apply -auto-approve");
    sandbox.write("main.tf", &transcript.code);

    let graph = Graph::parse(&terraform("graph -type=plan")).unwrap();
    for line in transcript.code.lines().filter(|line| line.starts_with("resource ")) {
        let block = format!("terraform_data.{}", line.split('"').nth(3).unwrap());
        let [real, modelled] = [&graph, &transcript.graph].map(|it| BTreeSet::from_iter(it.ancestors(&block)));
        assert_eq!(real, modelled, "seed {seed}: what {block} depends on");
    }

    for call in &transcript.calls {
        let targets = String::from_iter(call.targets.iter().map(|address| format!(" '-target={address}'")));
        terraform(&format!("plan -out=plan{targets}"));
        let plan = Plan::parse(&terraform("show -json plan")).unwrap();
        let changes = PlanCall::describe(&Changes::of(&plan, &Keyed::new("key")));
        assert_eq!(
            changes, call.changes,
            "seed {seed}: the plan for{targets}\n{}",
            transcript.code
        );
        if call.is_applied {
            terraform("apply plan");
        }
    }
    terraform("plan -detailed-exitcode");
}

fn hold_to(program: &str, first_seed: u64) {
    let transcripts = (first_seed..).filter_map(|seed| Some((seed, Scenario::new(seed).transcript()?)));
    for (seed, transcript) in transcripts.take(6) {
        replay(program, seed, &transcript);
    }
}

#[test]
fn terraform_plans_each_stage_as_the_model_does() {
    hold_to(TERRAFORM, 0);
}

#[test]
fn opentofu_plans_each_stage_as_the_model_does() {
    hold_to(TOFU, 100);
}
