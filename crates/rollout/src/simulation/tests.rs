use super::Scenario;

const LEAST_RESUMED_RUNS: usize = 10_000;

#[test]
fn the_engine_keeps_its_promises_whatever_fails_and_wherever_it_is_killed() {
    let (mut seed, mut resumed) = (0, 0);
    while resumed < LEAST_RESUMED_RUNS {
        resumed += Scenario::new(seed).simulate();
        seed += 1;
    }
    println!("{seed} scenarios, and {resumed} runs resumed after a kill");
}

/// A run costs little without its kills, so this reaches the rare combinations of a project and a change.
#[test]
fn it_keeps_them_in_many_more_scenarios_that_are_not_killed() {
    for seed in 0..3_000 {
        Scenario::new(seed).run_once();
    }
}
