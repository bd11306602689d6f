//! Makes a small fleet and a few bad minutes out of a seed.

use fastrand::Rng;
use pacer_core::Span;
use pacer_core::budget::GITHUB_LIMIT;
use pacer_core::decision::drift::UpdateStrategy;

use crate::{Demand, Fault, Flaw, Policy, Spec, Violation, Weather, World};

const FLAWS: [Flaw; 8] = [
    Flaw::Invalid,
    Flaw::BadImage,
    Flaw::Unschedulable,
    Flaw::InitFails,
    Flaw::Exits(0),
    Flaw::Exits(1),
    Flaw::Exits(7),
    Flaw::NeverConnects,
];

#[derive(Clone, Debug)]
pub struct Scenario {
    /// Of every chance in the run.
    pub seed: u64,
    pub spec: Spec,
    pub update_strategy: UpdateStrategy,
    /// Registrations that GitHub allows in five minutes.
    pub budget: u32,
    /// With the time from the start.
    pub faults: Vec<(Span, Fault)>,
    /// When the faults stop.
    pub length: Span,
}

impl Scenario {
    /// A set to which nothing happens.
    pub fn quiet(spec: Spec) -> Self {
        Self {
            seed: 0,
            spec,
            update_strategy: UpdateStrategy::Immediate,
            budget: GITHUB_LIMIT,
            faults: Vec::new(),
            length: Span::ZERO,
        }
    }

    pub fn from_seed(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let deployments =
            [Demand::Replicas, Demand::Replicas, Demand::AutoscaledByJobs, Demand::AutoscaledByBusyRunners];
        let demand = if rng.u8(..5) < 3 { Demand::ScaleSet } else { pick(rng, &deployments) };
        let (minimum, maximum) = size(rng, demand);
        let spec = Spec { demand, persistent: rng.u8(..3) > 0, minimum, maximum };
        let length = Span::seconds(pick(rng, &[40, 90, 180]));
        let mut faults = vec![(Span::ZERO, Fault::Weather(weather(rng)))];
        for _ in 0..rng.u8(1..=3) {
            let jobs = Fault::Jobs(rng.u32(1..=2), Span(pick(rng, &[300, 4000, 20_000, 60_000, 150_000])));
            faults.push((Span(rng.u64(..length.0)), jobs));
        }
        for _ in 0..rng.u8(2..=9) {
            faults.push((Span(rng.u64(..length.0)), fault(rng, demand)));
        }
        if rng.u8(..8) == 0 {
            faults.push((Span(rng.u64(length.0 / 2..length.0)), Fault::DeleteSet));
        }
        faults.sort_by_key(|(at, _)| *at);
        let update_strategy = if rng.u8(..4) == 0 { UpdateStrategy::Eventual } else { UpdateStrategy::Immediate };
        Self { seed, spec, update_strategy, budget: pick(rng, &[8, 40, 40, 40]), faults, length }
    }

    /// Runs the faults, and then holds the fleet to the promise. Returns how long it took to settle.
    pub fn play(&self, world: &mut World) -> Result<Span, Violation> {
        world.run(self.length)?;
        world.settle()
    }
}

fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())]
}

fn size(rng: &mut Rng, demand: Demand) -> (u32, u32) {
    // Such a deployment with no runner never learns of a job.
    let least = u32::from(matches!(demand, Demand::Replicas | Demand::AutoscaledByBusyRunners));
    let minimum = rng.u32(least..=2);
    (minimum, rng.u32(minimum.max(1)..=4))
}

fn weather(rng: &mut Rng) -> Weather {
    let mut rate = |rates: &[u8]| if rng.bool() { pick(rng, rates) } else { 0 };
    let mut weather = Weather {
        crashes: rate(&[1, 3, 8]),
        lost_calls: rate(&[2, 10, 25]),
        slow_calls: rate(&[5, 20]),
        late_calls: rate(&[2, 10]),
        echoes: rate(&[5, 25]),
        garbled_messages: rate(&[10, 40]),
        hangs: rate(&[30]),
        watch_lag: Span::seconds(rate(&[1, 5, 20]).into()),
        stale_listings: rng.bool(),
        ..Weather::default()
    };
    match rng.u8(..14) {
        0 => weather.api_down = true,
        1 | 2 => weather.github_down = true,
        3 => weather.credentials_revoked = true,
        4 => weather.session_taken = true,
        5 => weather.marks_forbidden = true,
        6 => weather.quota = Some(rng.usize(..3)),
        7 => weather.flaw = Some(pick(rng, &FLAWS)),
        8 => weather.set_unreadable = true,
        _ => {}
    }
    weather
}

fn fault(rng: &mut Rng, demand: Demand) -> Fault {
    match rng.u8(..27) {
        0..3 => Fault::Weather(weather(rng)),
        3..5 => Fault::Crash(Span(rng.u64(500..60_000))),
        5..7 => Fault::BreakWatches(Span(rng.u64(1000..60_000))),
        7..9 => Fault::KillContainer,
        9..11 => Fault::DeletePod { force: rng.bool() },
        11 => Fault::Evict,
        12 => Fault::LoseNode { dead: rng.bool() },
        13 => Fault::LabelPods,
        14 => Fault::TakePodName,
        15 => Fault::DropRegistration,
        16 => Fault::DeleteRunner,
        17 => Fault::RipOutRunner,
        18 => Fault::EditTemplate(None),
        19 | 20 => Fault::EditTemplate(Some(pick(rng, &FLAWS))),
        21 | 22 => {
            let (minimum, maximum) = size(rng, demand);
            Fault::Resize { minimum, maximum }
        }
        23 => Fault::PoliciesMissing,
        _ => Fault::SwapPolicy(Policy::Module(pick(rng, &Policy::modules()))),
    }
}
