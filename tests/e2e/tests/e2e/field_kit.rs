//! What the tests of failures from the field share.

use std::{collections::BTreeSet, time::Duration};

use pacer_e2e::*;

/// Starts the world with these settings of the stock module in force from the first decision.
pub async fn start_with(builder: WorldBuilder, settings: Value) -> World {
    let world = builder.build().await;
    world.policy("quick").settings(settings).write();
    world.operator.start().await;
    world
}

pub async fn until(what: &str, test: impl Fn() -> bool) {
    eventually(what, SOON, async || test().then_some(()).context("not yet")).await;
}

/// Waits until the set is ready, as of its present spec.
pub async fn wait_until_serving(world: &World, set: &str) -> Object {
    let current = |set: &Object| set["status"]["observedGeneration"] == set["metadata"]["generation"];
    world.wait_for(Kind::SET, set, |set| current(set) && set.condition("Ready").is_some_and(|it| it.is_true())).await
}

/// Waits until a condition is false, with `text` as its reason or in its message.
pub async fn wait_for_complaint(world: &World, set: &str, kind: &str, text: &str) -> Condition {
    let says = |it: &Condition| it.reason == text || it.message.contains(text);
    world.wait_for_condition(set, |it| it.kind == kind && !it.is_true() && says(it)).await
}

/// The message of an Event with this reason.
pub async fn wait_for_event(world: &World, reason: &str) -> String {
    eventually(&format!("there is an Event {reason}"), SOON, async || {
        let events = world.events().await;
        Ok(events.iter().find(|event| event["reason"] == reason).context("there is none")?.text("/message").to_owned())
    })
    .await
}

/// The names that GitHub has registered.
pub fn registered(world: &World) -> BTreeSet<String> {
    world.github.runners().into_iter().map(|runner| runner.name).collect()
}

/// Waits for an idle runner whose name is none of these, and returns its name and its pod's.
pub async fn wait_for_newcomer(world: &World, known: &BTreeSet<String>) -> (String, String) {
    eventually("a runner with a new name is idle", SOON, async || {
        let runners = world.github.runners();
        let new = runners.iter().find(|it| it.online && !it.busy && !known.contains(&it.name));
        let new = new.with_context(|| format!("{runners:?}"))?;
        Ok((new.name.clone(), new.pod.iter().flat_map(|pod| pod.rsplit('/').next()).collect()))
    })
    .await
}

pub async fn pods_of(world: &World, set: &str) -> Vec<Object> {
    world.list_labelled(Kind::POD, &format!("actions.github.com/scale-set-name={set}")).await
}

pub async fn first_pod_of(world: &World, set: &str) -> Object {
    eventually("the set has a pod", SOON, async || pods_of(world, set).await.pop().context("it has none")).await
}

/// Whether this very pod, and not a namesake, is there and is not being deleted.
pub async fn still_stands(world: &World, pod: &Object) -> bool {
    world.get(Kind::POD, pod.name()).await.is_some_and(|now| now.uid() == pod.uid() && !now.is_terminating())
}

pub async fn wait_for_polls(world: &World, count: u64) {
    let before = world.github.calls(Op::Poll);
    until("the operator has polled again", || world.github.calls(Op::Poll) >= before + count).await;
}

pub async fn finish(world: &World, jobs: &[u64]) {
    jobs.iter().for_each(|job| world.github.finish(*job));
    world.wait_for_success(jobs).await;
}

/// The operator's writes to Kubernetes so far, apart from those of its lease.
pub fn writes(world: &World) -> Vec<AuditEvent> {
    let mut requests = world.operator_requests();
    requests.retain(|it| it.is_write() && it.resource != Kind::LEASE.plural);
    requests
}

/// Waits until the operator has stopped writing, and returns how many writes it has made in all.
pub async fn wait_until_writes_cease(world: &World) -> usize {
    /// Longer than the operator holds back a change of counts.
    const QUIET: Duration = secs(17);
    let began = jiff::Timestamp::now();
    loop {
        let (now, all) = (jiff::Timestamp::now(), writes(world));
        let last = all.iter().map(|it| it.at).fold(began, Ord::max);
        assert!(last < began + SOON, "the writes do not cease: {:#?}", all.last());
        match Duration::try_from(now.duration_until(last + QUIET)) {
            Ok(left) => tokio::time::sleep(left).await,
            Err(_) => return all.len(),
        }
    }
}
