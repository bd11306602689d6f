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

/// A set whose first runners are up.
fn warm(demand: Demand, minimum: u32, maximum: u32) -> World {
    let mut world = World::new(&Scenario::quiet(Spec { demand, persistent: true, minimum, maximum }));
    world.run(Span::minutes(1)).unwrap();
    assert_eq!(world.disagreement(), None);
    world
}

/// A failure prints its smallest input, and leaves no file behind.
fn cases(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config { cases, failure_persistence: None, max_shrink_iters: 200, ..Default::default() }
}
