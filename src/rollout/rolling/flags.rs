//! The flags that make Terraform plan some stages alone.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use tfleet_base::error::Result;
use tfleet_inventory::declare::OUTPUT;
use tfleet_model::plan::Cause;
use tfleet_model::state::address::Address;

use super::resources::Resource;
use super::schedule::Schedule;

/// A target brings along every instance of each block that it depends on, unless that block is a target too. So a
/// target for a key that the block does not have is a fence: it keeps all of the block's instances out.
const FENCE: &str = r#"["tfleet:none"]"#;

/// For these stages and no later one. The `tfleet` output is brought up to date as well.
pub fn targets(schedule: &Schedule, stages: RangeInclusive<usize>) -> Result<Vec<String>> {
    let (resources, graph) = (schedule.resources, &schedule.resources.graph);
    let is_later = |resource: &Resource| schedule.comes_after(resource, *stages.end());
    let due = schedule.due(stages.clone());
    let mut addresses = BTreeSet::new();
    for resource in &due {
        addresses.insert(resource.name().to_owned());
        if stages.contains(&schedule.first_stage) {
            addresses.extend(resource.planned.previous_address.as_deref().map(str::to_owned));
        }
    }

    let due_blocks: BTreeSet<&str> = due.iter().map(|it| it.block.as_str()).collect();
    let brought: BTreeSet<&str> = due_blocks.iter().flat_map(|block| graph.ancestors(block)).collect();
    for &block in brought.iter().filter(|block| graph.is_in_code(block)) {
        let (later, others): (Vec<&Resource>, _) = resources.in_block(block).into_iter().partition(|it| is_later(it));
        if !later.is_empty() || due_blocks.contains(block) {
            addresses.insert(format!("{block}{FENCE}"));
            // A `replace_triggered_by` fails unless what it names is in the plan, changed or not.
            addresses.extend(others.iter().map(|it| it.name().to_owned()));
        }
    }
    addresses.extend(for_output(schedule, &brought)?);
    Ok(addresses.iter().map(|address| format!("-target={address}")).collect())
}

/// Terraform works an output out only if the plan takes in each block that it depends on.
fn for_output(schedule: &Schedule, brought: &BTreeSet<&str>) -> Result<Vec<String>> {
    let ancestors = schedule.resources.graph.ancestors_of_output(OUTPUT);
    let missing: BTreeSet<&str> = ancestors.filter(|block| !brought.contains(block)).collect();
    let mut addresses: Vec<String> = missing.iter().map(|block| format!("{block}{FENCE}")).collect();
    // Behind a fence, a data source would not be read.
    for source in schedule
        .plan
        .prior_resources()
        .into_iter()
        .filter(|it| it["mode"] == "data")
    {
        let address = source["address"].as_str().unwrap_or_default();
        if missing.contains(address.parse::<Address>()?.block().as_str()) {
            addresses.push(address.to_owned());
        }
    }
    Ok(addresses)
}

/// A partial plan would forget what the user asked to replace, and what an earlier stage triggered.
pub fn replacements<'a>(resources: impl Iterator<Item = &'a Resource<'a>>) -> Vec<String> {
    let forced = resources.filter(|it| matches!(it.planned.cause(), Cause::Request | Cause::Trigger));
    forced.map(|it| format!("-replace={}", it.name())).collect()
}
