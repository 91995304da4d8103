use tfleet_model::Amount;

use super::*;
use crate::budget::{Budget, Limit, Zones};
use crate::observation::{FleetHost, FleetView, HostCheck, HostSteps};
use crate::planner::{PlanningInput, plan};
use crate::rollout::{Scope, Work};
use crate::status::{HostState, HostStatus};

/// Each word is a host and its tier, or `_` for one that the plan leaves alone. A capital is in another zone. Then `!`
/// is one that is down, `-` drained, `?` partly drained, `+` never configured, `x` one that is only destroyed, and `<`
/// one that a new machine waits for.
fn batches(hosts: &str, limit: &str, sizes: &str) -> String {
    let words = Vec::from_iter(hosts.split(' '));
    let seen = observe(&words, limit);
    let mut rollout = plan(PlanningInput::of(Work::Steps(Scope::All), &seen)).unwrap();
    rollout.policy.ignores_budgets = sizes.contains('!');
    let sizes = sizes.trim_matches('!').split_terminator(',');
    rollout.policy.batch = sizes.map(|size| size.parse().unwrap()).collect();

    let mut after = Vec::new();
    for word in &words {
        let Ok(tier) = word[1..2].parse() else { continue };
        let disruption = if word.contains('x') {
            Disruption::Destroy
        } else {
            Disruption::Replace
        };
        after.extend(word.contains('<').then_some(rollout.units.len()));
        rollout.units.push(Unit {
            tier,
            ..Unit::new(vec![word[..1].into()], disruption)
        });
    }
    rollout.units.push(Unit::new(Vec::new(), Disruption::Create { after }));

    let expected = Schedule::expected(&rollout, &seen);
    match &expected.shortage {
        Some(shortage) => shortage.to_string(),
        None => Vec::from_iter(expected.batches.iter().map(|it| rollout.names_of(it).concat())).join(" "),
    }
}

/// `limit` is `same` or `none` for the checks that the hosts have, or a budget such as `max=2 min=50% by`.
fn observe(words: &[&str], limit: &str) -> Observation {
    let names = Vec::from_iter(words.iter().map(|word| HostName::from(&word[..1])));
    let amount = |key| {
        limit
            .split(' ')
            .find_map(|it| it.strip_prefix(key)?.parse::<Amount>().ok())
    };
    let zone = |name: &HostName| (name.clone(), name.starts_with(char::is_uppercase).to_string());
    let budget = Budget {
        name: String::new(),
        hosts: names.clone(),
        limit: match limit {
            "same" => Limit::SameChecks,
            "none" => Limit::NoChecks,
            _ => Limit::Given {
                max_unavailable: amount("max="),
                min_available: amount("min="),
            },
        },
        by: limit.ends_with("by").then(|| Zones {
            fact: String::new(),
            of_hosts: names.iter().map(zone).collect(),
        }),
    };
    let steps = HostSteps::default();
    let host = |name| FleetHost {
        name,
        is_selected: true,
        steps,
        is_on_old_machine: true,
    };
    let mut seen = Observation::of(FleetView {
        hosts: names.iter().cloned().map(host).collect(),
        budgets: Vec::from_iter((!limit.is_empty()).then_some(budget)),
        watches: Vec::new(),
    });
    for (host, word) in names.into_iter().zip(words) {
        let mut status = HostStatus::new(HostState::Current, "");
        status.availability = match word.chars().last() {
            Some('-') => Availability::Drained,
            Some('?') => Availability::PartlyDrained,
            Some('+') => Availability::NeverConfigured,
            _ => Availability::InService,
        };
        let unhealthy = word.contains('!').then(String::new);
        seen.note(vec![HostCheck {
            host,
            unreachable: None,
            unhealthy,
            status,
        }]);
    }
    seen
}

#[test]
fn machines_go_by_tier_and_those_out_of_service_first_within_it() {
    for (hosts, sizes, expected) in [
        ("a0 b0 c0", "1", "a b c"),
        ("a0 b0 c0 d0 e0", "1,50%", "a bc de"),
        ("a0 b0- c0", "1", "b a c"),
        ("a0 b0+ c0!", "1", "c b a"),
        ("a0- b0- c0-", "2", "ab c"),
        ("a0 b0? c0- d0-", "1", "c d b a"),
        ("a0 b1 c1-", "1", "a c b"),
        ("a0 b1 c1", "2", "ab c"),
        ("a0< b1 c1", "2", "a bc"),
        ("a0< b0 c1", "100%", "ab c"),
    ] {
        assert_eq!(batches(hosts, "", sizes), expected, "{hosts} in batches of {sizes}");
    }
}

#[test]
fn a_budget_sets_the_pace_and_no_batch_exceeds_it() {
    const EIGHT: &str = "a0 b0 c0 d0 e0 f0 g0 h0";
    for (hosts, limit, sizes, expected) in [
        (EIGHT, "same", "", "a bc de fg h"),
        (EIGHT, "none", "", "a bc de fg h"),
        ("a0 b0", "same", "", "a b"),
        (EIGHT, "same", "100%", "abcdefgh"),
        (EIGHT, "same", "1", "a b c d e f g h"),
        (EIGHT, "max=3", "", "abc def gh"),
        (EIGHT, "max=3", "100%", "abc def gh"),
        (EIGHT, "max=3", "1,2", "a bc de fg h"),
        (EIGHT, "max=3", "100%!", "abcdefgh"),
        (EIGHT, "max=3", "!", "abc def gh"),
        (EIGHT, "min=70%", "", "ab cd ef gh"),
        (EIGHT, "max=3 min=7", "", "a b c d e f g h"),
        ("a0 b0", "max=10%", "", "a b"),
        ("a0 B0 c0 D0", "max=100% by", "", "ac BD"),
        ("a0 b1 c1", "max=3", "", "a bc"),
        // A broken check makes every host look down.
        ("a0! b0! c0! d0!", "same", "", "a b c d"),
        ("a0! b0! c0! d0!", "max=2", "100%", "ab cd"),
    ] {
        assert_eq!(
            batches(hosts, limit, sizes),
            expected,
            "{hosts} under `{limit}`, in batches of `{sizes}`"
        );
    }
}

#[test]
fn a_healthy_host_goes_only_if_its_budget_can_spare_it() {
    for (hosts, limit, sizes, expected) in [
        ("a0 b0!", "same", "", "b a"),
        ("a0 b0 c_!", "same", "", "c is down, so a cannot be spared"),
        ("a0 b0 c_!", "same", "1", "c is down, so a cannot be spared"),
        ("a0 b0 c_!", "same", "!", "a b"),
        ("a0 b0 c_!", "none", "", "a b"),
        ("a0 b0 c_!", "max=2", "", "a b"),
        (
            "a0 b_- c_! d_!",
            "max=3",
            "",
            "c, d are down and b is drained, so a cannot be spared",
        ),
        ("a0- b_!", "max=1", "", "a"),
        ("a0? b_!", "max=1", "", "b is down, so a cannot be spared"),
        ("a0 b_+", "same", "", "a"),
        ("a0+ b_?", "same", "", "b is partly drained, so a cannot be spared"),
        ("a0+ b0+ c0+", "same", "", "a b c"),
        ("a0 B0 C_!", "max=3 by", "", "C is down, so a cannot be spared"),
        ("A0 B0 C_!", "max=3 by", "", "AB"),
        ("a0 b0", "min=2", "", "its budget has no room, so a cannot be spared"),
        (
            "a0x b0x c_",
            "min=2",
            "",
            "its budget has no room, so b cannot be spared",
        ),
        ("a0 b0 c1x!", "same", "", "c a b"),
    ] {
        assert_eq!(
            batches(hosts, limit, sizes),
            expected,
            "{hosts} under `{limit}`, in batches of `{sizes}`"
        );
    }
}
