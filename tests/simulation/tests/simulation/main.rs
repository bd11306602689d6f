mod arbitrary;
mod budget;
mod costs;
mod hostile;
mod long_waits;
mod redaction;
mod seeds;
mod text;
mod verdicts;

use pacer_core::Span;
use pacer_simulation::{Demand, Scenario, Spec, World};
use proptest::test_runner::{Config, RngSeed};

/// A set whose first runners are up.
fn warm(demand: Demand, minimum: u32, maximum: u32) -> World {
    let mut world = World::new(&Scenario::quiet(Spec { demand, persistent: true, minimum, maximum }));
    world.run(Span::minutes(1)).unwrap();
    assert_eq!(world.disagreement(), None);
    world
}

fn number(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{variable}={text} is no whole number")))
}

/// The same cases on every run, so that a failure can be replayed. `PROPTEST_RNG_SEED=n` draws others.
fn cases(cases: u32) -> Config {
    Config {
        cases: number("PROPTEST_CASES").map_or(cases, |cases| cases as u32),
        rng_seed: RngSeed::Fixed(number("PROPTEST_RNG_SEED").unwrap_or(0)),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    }
}
