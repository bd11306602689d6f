//! No demand is lost, whatever GitHub's statistics and messages say.

use std::time::Duration;

use pacer_e2e::*;

use crate::field_kit::*;

#[tokio::test]
async fn assignments_get_runners_while_the_statistics_say_zero() {
    let world = World::start().await;
    world.set("ci").apply().await;
    wait_until_serving(&world, "ci").await;
    world.fault("wrong-statistics assigned=0").await;

    let mut jobs = world.start_jobs("ci", 3).await;
    jobs.extend(world.start_jobs("ci", 2).await);

    finish(&world, &jobs).await;
    world.assert_nothing_left().await;
}

#[tokio::test]
async fn an_assigned_count_that_stays_too_high_is_shown_and_a_policy_can_discount_it() {
    let world = World::start().await;
    world.set("ci").apply().await;
    wait_until_serving(&world, "ci").await;

    world.fault("wrong-statistics extra=3").await;

    world.wait_for_idle_runners(3).await;
    world
        .wait_for(Kind::SET, "ci", |set| set["status"]["assignedJobs"] == 3 && set["status"]["busyRunners"] == 0)
        .await;
    let metrics = world.operator.metrics().await;
    assert_eq!(metrics.value("pacer_unserved_jobs", &[("name", "ci")]), Some(3.0));

    world.policy("discount").settings(json!({"scale": {"discountAfter": "2s"}})).write();
    world.assert_nothing_left().await;
    world.run_jobs("ci", 2).await;
    world.assert_nothing_left().await;
}

#[tokio::test]
async fn a_pod_that_waits_for_a_node_outlasts_empty_polls() {
    let world = World::builder().github(|it| it.poll_hold = Duration::from_millis(300)).start().await;
    world.set("ci").on_own_nodes().apply().await;
    let jobs = world.github.queue(1, &JobSpec::on("ci"));
    let pod = first_pod_of(&world, "ci").await;

    wait_for_polls(&world, 6).await;

    assert!(still_stands(&world, &pod).await);
    world.add_node("late", |node| node).await;
    finish(&world, &jobs).await;
    assert_eq!(world.github.ledger().registrations, 1);
}

#[tokio::test]
async fn jobs_that_enterprise_server_offers_are_acquired_despite_errors_and_a_crash() {
    let world = World::builder().backend(Backend::Pipelines).start().await;
    let short = JobSpec::on("ci").lasting(secs(1));
    let early = world.github.queue(2, &short);
    world.set("ci").max(2).apply().await;
    world.wait_for_success(&early).await;

    world.fault("fail op=acquire count=5").await;
    world.fault("lose-reply op=acquire count=1").await;
    world.run_jobs("ci", 3).await;

    // The offer has been delivered and not taken up when the operator dies.
    let before = world.github.calls(Op::Acquire);
    world.fault("hang op=acquire count=1").await;
    let offered = world.github.queue(1, &short);
    until("the operator tries to acquire the job", || world.github.calls(Op::Acquire) > before).await;
    world.operator.kill().await;
    world.operator.start().await;
    world.wait_for_success(&offered).await;
    world.assert_nothing_left().await;
}

#[tokio::test]
async fn bookkeeping_for_many_starting_jobs_does_not_hold_up_scaling() {
    let world = World::start().await;
    world.set("ci").apply().await;
    wait_until_serving(&world, "ci").await;
    // A message is acknowledged once its bookkeeping is done. Here that never ends.
    world.fault("hang op=ack").await;

    let mut jobs = world.start_jobs("ci", 30).await;
    jobs.extend(world.start_jobs("ci", 5).await);

    assert!(world.github.scale_set("ci").unwrap().backlog > 0);
    assert!(!world.github.call_log().iter().any(|call| call.op == Op::Ack && call.status / 100 == 2));
    finish(&world, &jobs).await;
    world.assert_nothing_left().await;
}
