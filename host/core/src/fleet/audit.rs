//! Compares the runners with what GitHub lists: who is busy, who has lost a registration, and what has leaked.
//!
//! Guarantee: the sweep removes only a name that this set minted, only while it holds the session, and only after
//! the name was listed with no runner for the whole grace. A name that is missing from a listing proves nothing
//! until a look-up agrees.

use std::collections::{BTreeMap, HashMap};

use super::turn::Turn;
use super::{Effect, Listed, Listing, Registration, Runners};
use crate::{Span, Time, names};

/// Calls that one listing may lead to.
const MOST_LOOK_UPS: usize = 50;
const MOST_SWEPT: usize = 50;
/// Look-ups that stand in for a scale set's listing when that fails.
const BLIND_LOOK_UPS: usize = 5;
/// A set with no runners lists this many times less often.
const EMPTY_FACTOR: u64 = 5;

#[derive(Default)]
pub(super) struct Audit {
    last: Option<Time>,
    in_flight: bool,
    /// Registrations that no runner has, and since when.
    leaked: BTreeMap<String, Time>,
}

impl Audit {
    /// Asks for a listing when one is due. True if it was.
    pub fn tick(&mut self, runners: &Runners, turn: &mut Turn<'_>) -> bool {
        let (config, set) = (&turn.shared.config, &turn.shared.set);
        let interval = if set.deployment.is_some() { config.poll_interval } else { config.audit_interval };
        let quiet = runners.is_empty() && self.leaked.is_empty();
        let interval = if quiet { Span(config.audit_interval.0 * EMPTY_FACTOR) } else { interval };
        let connected = set.connected;
        let last = *self.last.get_or_insert(turn.now);
        if self.in_flight || !turn.reached(last + interval) {
            return false;
        }
        self.last = Some(turn.now);
        turn.reached(turn.now + interval);
        if connected {
            self.in_flight = true;
            turn.emit(Effect::List);
        }
        true
    }

    pub fn compare(&mut self, listing: Option<Listing>, runners: &mut Runners, turn: &mut Turn<'_>) {
        self.in_flight = false;
        let taken = listing.as_ref().map_or(turn.now, |listing| listing.taken);
        let mut listed: HashMap<&str, &Listed> =
            listing.iter().flat_map(|it| &it.runners).map(|it| (it.name.as_str(), it)).collect();
        let mut missing = Vec::new();
        for runner in runners.values_mut() {
            let found = runner.registration().and_then(|it| listed.remove(it.name.as_str()));
            for removal in runner.removals() {
                listed.remove(removal.name.as_str());
            }
            match found {
                Some(found) => runner.listed(found, taken, turn.now),
                None if runner.should_be_listed(taken) => missing.push(runner),
                None => {}
            }
        }
        let look_ups = match (&listing, &turn.shared.set.deployment) {
            (Some(_), _) => MOST_LOOK_UPS,
            (None, None) => BLIND_LOOK_UPS,
            // The REST API has a rate limit, and that may be why the listing failed.
            (None, Some(_)) => 0,
        };
        missing.sort_by_key(|runner| runner.looked_up);
        missing.iter_mut().take(look_ups).for_each(|runner| runner.look_up(turn));
        if listing.is_some() {
            self.sweep(listed, turn);
        }
    }

    fn sweep(&mut self, mut unclaimed: HashMap<&str, &Listed>, turn: &mut Turn<'_>) {
        let set = &turn.shared.set;
        unclaimed.retain(|name, _| set.holds_session && names::minted_by(&set.uid, name));
        self.leaked.retain(|name, _| unclaimed.contains_key(name.as_str()));
        for name in unclaimed.keys() {
            self.leaked.entry((*name).to_owned()).or_insert(turn.now);
        }
        let due = turn.now - turn.shared.config.sweep_grace;
        for (name, _) in self.leaked.iter().filter(|(_, since)| **since <= due).take(MOST_SWEPT) {
            turn.emit(Effect::Sweep(Registration { id: Some(unclaimed[name.as_str()].id), name: name.clone() }));
        }
    }
}
