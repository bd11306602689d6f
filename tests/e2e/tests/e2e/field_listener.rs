//! The listener keeps its session and its scale set, and gets past any message.

use std::time::Duration;

use pacer_e2e::*;

use crate::field_kit::*;

fn brisk() -> WorldBuilder {
    World::builder().github(|it| it.poll_hold = Duration::from_millis(500))
}

#[tokio::test]
async fn a_crashed_predecessors_session_is_closed_at_once_and_another_clusters_is_waited_for() {
    let world = World::builder().github(|it| it.session_lapse = secs(3600)).start().await;
    world.set("ci").apply().await;
    wait_until_serving(&world, "ci").await;

    world.operator.kill().await;
    world.operator.start().await;

    world.run_jobs("ci", 1).await;
    let ledger = world.github.ledger();
    assert_eq!((ledger.sessions_opened, ledger.sessions_closed, ledger.session_conflicts), (2, 1, 0));

    world.fault("foreign-session owner=elsewhere seconds=3600").await;
    wait_for_complaint(&world, "ci", "GitHubConnected", "SessionConflict").await;
    let jobs = world.github.queue(1, &JobSpec::on("ci"));
    world.operator.restart().await;
    let conflicts = world.github.ledger().session_conflicts;
    until("it has tried again", || world.github.ledger().session_conflicts > conflicts).await;
    assert_eq!(world.github.scale_set("ci").unwrap().session_owner.as_deref(), Some("elsewhere"));

    world.fault("drop-session").await;
    finish(&world, &jobs).await;
    wait_until_serving(&world, "ci").await;
}

#[tokio::test]
async fn polling_goes_on_after_empty_replies_a_hang_and_a_refused_refresh() {
    let world = brisk().args(&["--github-poll-timeout", "4s"]).start().await;
    world.set("ci").apply().await;
    wait_until_serving(&world, "ci").await;
    let wait_for_age = async |what: &str, fits: fn(f64) -> bool| {
        eventually(what, SOON, async || {
            let age = world.operator.metrics().await.value("pacer_listener_poll_age_seconds", &[("name", "ci")]);
            ensure!(age.is_some_and(fits), "it is {age:?}");
            Ok(())
        })
        .await;
    };

    world.fault("empty-reply count=3").await;
    wait_for_polls(&world, 4).await;
    world.run_jobs("ci", 1).await;

    world.fault("hang op=poll").await;
    wait_for_age("the last good poll grows old", |age| age > 3.0).await;
    world.fault("clear").await;
    world.run_jobs("ci", 1).await;
    wait_for_age("the last good poll is recent", |age| age < 2.0).await;

    world.fault("fail op=refresh-session status=404 count=1").await;
    world.fault("expire-tokens kind=queue").await;
    until("a refresh is refused", || world.github.calls(Op::RefreshSession) > 0).await;
    world.run_jobs("ci", 1).await;
    assert_eq!(world.github.ledger().sessions_lapsed, 0, "the old session was closed, not waited out");
    world.assert_nothing_left().await;
}

#[tokio::test]
async fn a_scale_set_that_github_removed_is_created_again_or_found_by_name() {
    let world = brisk().start().await;
    world.set("ci").min(1).apply().await;
    world.wait_for_idle_runners(1).await;
    let first = world.github.scale_set("ci").unwrap().id;
    let follows = async |id: u64| {
        world.wait_for(Kind::SET, "ci", |set| set.annotation("runner-scale-set-id") == Some(&id.to_string())).await;
        world.run_jobs("ci", 2).await;
    };

    world.fault("vanish-set").await;
    until("it is created again", || world.github.scale_set("ci").is_some_and(|set| set.id != first)).await;
    follows(world.github.scale_set("ci").unwrap().id).await;

    world.operator.kill().await;
    world.fault("vanish-set").await;
    let namesake = world.github.add_scale_set(&Scope::default(), "ci");
    world.operator.start().await;
    follows(namesake).await;

    assert_eq!(world.github.scale_sets().len(), 1);
    world.set("ci").apply().await;
    world.assert_nothing_left().await;
}

#[tokio::test]
async fn strange_unreadable_and_repeated_messages_are_handled_once_and_acknowledged() {
    let world = brisk().start().await;
    world.set("ci").apply().await;
    wait_until_serving(&world, "ci").await;
    let all_acknowledged = || world.github.scale_set("ci").is_some_and(|set| set.backlog == 0);

    for kind in ["unparsable", "empty", "unknown-type", "unknown-item", "wrong-shape", "unknown-runner"] {
        world.fault(&format!("garbage-message kind={kind}")).await;
        until(&format!("the {kind} message is acknowledged"), all_acknowledged).await;
    }
    let started = async || world.operator.metrics().await.value("gha_started_jobs_total", &[]).unwrap_or_default();
    let before = started().await;

    // Each item comes twice, and so does each message whose acknowledgement fails.
    world.fault("duplicate-messages").await;
    world.fault("set ignore-cursor=true").await;
    world.fault("fail op=ack count=5").await;
    world.run_jobs("ci", 3).await;

    world.assert_nothing_left().await;
    until("all is acknowledged", all_acknowledged).await;
    assert_eq!(started().await - before, 3.0, "each job is counted once");
    assert_eq!(world.github.ledger().sessions_opened, 1);

    // An assignment that comes again after its job has ended is no demand.
    world.fault("clear").await;
    world.fault("duplicate-messages type=JobAssigned delay=4").await;
    world.run_jobs("ci", 1).await;
    wait_for_polls(&world, 8).await;
    world.assert_nothing_left().await;
}
