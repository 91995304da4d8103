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
