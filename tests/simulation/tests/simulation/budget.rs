//! The registration budget of several sets.

use pacer_core::budget::{Budget, Usage};
use pacer_core::{Span, Time};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::cases;

const START: Time = Time(1_000_000_000);
const WINDOW: Span = Span::minutes(5);

#[derive(Clone, Debug)]
enum Act {
    Take { set: usize, count: u32 },
    Wait(Span),
    Leave(usize),
    Restart,
}

fn act() -> impl Strategy<Value = Act> {
    prop_oneof![
        6 => (0..4usize, 1..60u32).prop_map(|(set, count)| Act::Take { set, count }),
        4 => (0..200_000u64).prop_map(|millis| Act::Wait(Span(millis))),
        1 => (0..4usize).prop_map(Act::Leave),
        1 => Just(Act::Restart),
    ]
}

fn shared_by(limit: u32, stored: &[Usage]) -> Budget {
    let mut budget = Budget::new(limit);
    stored.iter().enumerate().for_each(|(set, usage)| budget.join(&set.to_string(), usage));
    budget
}

fn take_all(budget: &mut Budget, set: usize, now: Time) -> u32 {
    (0..10_000).take_while(|_| budget.take(&set.to_string(), now).is_ok()).count() as u32
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn no_five_minutes_hold_more_than_the_limit(limit in 1..100u32, acts in vec(act(), 0..50)) {
        let (mut stored, mut granted, mut now) = (vec![Usage::default(); 4], Vec::new(), START);
        let mut budget = shared_by(limit, &stored);
        for act in acts {
            match act {
                Act::Wait(span) => now = now + span,
                Act::Leave(set) => budget.leave(&set.to_string(), now),
                Act::Restart => budget = shared_by(limit, &stored),
                Act::Take { set, count } => for _ in 0..count {
                    match budget.take(&set.to_string(), now) {
                        Ok(()) => {
                            stored[set].add(now);
                            granted.push(now);
                        }
                        Err(again) => prop_assert!(now < again && again <= now + WINDOW + Span::seconds(20)),
                    }
                },
            }
            prop_assert!(granted.iter().filter(|at| now.since(**at) <= WINDOW).count() <= limit as usize);
        }
    }

    #[test]
    fn one_sets_burst_leaves_room_for_every_other(limit in 100..1500u32, sets in 2..20usize) {
        let mut budget = shared_by(limit, &vec![Usage::default(); sets]);
        prop_assert!(take_all(&mut budget, 0, START) >= limit * 4 / 5);
        for _ in 0..limit / 5 / (sets as u32 - 1) {
            for set in 1..sets {
                prop_assert_eq!(budget.take(&set.to_string(), START), Ok(()));
            }
        }
    }

    #[test]
    fn a_set_that_is_alone_gets_the_whole_limit_and_again_when_told(limit in 1..1500u32) {
        let mut budget = Budget::new(limit);
        prop_assert_eq!(take_all(&mut budget, 0, START), limit);
        let again = budget.take("0", START).unwrap_err();
        prop_assert_eq!(take_all(&mut budget, 0, again), limit);
    }
}
