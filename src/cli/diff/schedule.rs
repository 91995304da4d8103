//! A rollout's schedule, in lines that are safe to print.

use std::collections::BTreeMap;

use tfleet_base::wording::{first_few, printable};
use tfleet_tools::tool::schedule::Schedule;

pub fn schedule(schedule: &Schedule) -> Vec<String> {
    let mut rows = vec![("first".to_owned(), few(&schedule.first))];
    for (hosts, number) in schedule.batches.iter().zip(1..) {
        rows.push((format!("batch {number}"), hosts.join(", ")));
    }
    rows.push(("last".to_owned(), few(&schedule.last)));

    let mut alike: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for (host, disruption) in &schedule.disruptions {
        alike
            .entry((disruption.action, &disruption.budgets))
            .or_default()
            .push(host.clone());
    }
    for ((action, budgets), hosts) in alike {
        let budgets = String::from_iter(budgets.iter().map(|budget| format!(" ({budget})")));
        rows.push((action.name().to_owned(), few(&hosts) + &budgets));
    }
    rows.push((
        "configured before its turn, to follow its `watch`".to_owned(),
        few(&schedule.brought_forward),
    ));
    rows.extend(
        schedule
            .blocked
            .iter()
            .map(|reason| ("blocked".to_owned(), reason.clone())),
    );

    let rows = rows.iter().filter(|(_, text)| !text.is_empty());
    let lines = rows.map(|(label, text)| format!("  {label}: {}", printable(text)));
    ["Rollout:".to_owned()].into_iter().chain(lines).collect()
}

fn few(names: &[String]) -> String {
    first_few(&Vec::from_iter(names.iter().map(String::as_str)))
}
