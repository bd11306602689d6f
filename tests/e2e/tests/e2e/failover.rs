//! Two replicas and one Lease.

use std::{cell::Cell, time::Duration};

use jiff::Timestamp;
use pacer_e2e::*;
use pacer_testbed::process::Signal;

const LEASE: &str = "pacer";

async fn electing() -> World {
    let world = World::builder().operator_apart().args(&["--enable-leader-election", "--leader-election-id", LEASE]);
    let world = world.github(|it| (it.poll_hold, it.session_lapse) = (secs(1), secs(600))).build().await;
    world.operator.start().await;
    world.set("ci").min(1).max(6).apply().await;
    world.run_jobs("ci", 1).await;
    world
}

async fn leads(operator: &Operator) -> bool {
    operator.metrics().await.value("pacer_leader", &[]) == Some(1.0)
}

/// Queues a job every second during `scenario`, and then waits until every job has succeeded.
async fn with_jobs_flowing(world: &World, scenario: impl Future<Output = ()>) {
    let (over, mut jobs) = (Cell::new(false), Vec::new());
    let flow = async {
        while !over.get() {
            jobs.extend(world.github.queue(1, &JobSpec::on("ci").lasting(secs(2))));
            tokio::time::sleep(secs(1)).await;
        }
    };
    tokio::join!(flow, async {
        scenario.await;
        over.set(true);
    });
    world.wait_for_success(&jobs).await;
    assert_eq!(world.github.ledger().reused_configs, [""; 0]);
}

/// From a signal to the leader until GitHub receives a poll on a new session.
async fn failover(world: &World, leader: &Operator, signal: Signal) -> Duration {
    world.wait_for(Kind::SET, "ci", |it| it["status"]["busyRunners"].as_u64() > Some(0)).await;
    let signalled = Timestamp::now();
    leader.signal(signal);
    let polled = eventually("the standby polls", SOON, async || {
        let calls = world.github.call_log();
        let first = |op: Op, after| {
            calls.iter().filter(|it| it.op == op && it.status / 100 == 2 && it.at > after).map(|it| it.at).min()
        };
        first(Op::Poll, first(Op::OpenSession, signalled).context("no new session")?).context("no poll")
    })
    .await;
    let took = polled.duration_since(signalled).unsigned_abs();
    println!("polling again {took:.2?} after {signal}");
    took
}

#[tokio::test]
async fn the_standby_polls_within_5_seconds_of_sigterm_and_30_of_sigkill_and_no_job_is_lost() {
    let world = electing().await;
    let (first, second) = (&world.operator, world.another_operator());
    second.start().await;
    assert!(leads(first).await && !leads(&second).await);

    with_jobs_flowing(&world, async {
        let took = failover(&world, first, Signal::SIGTERM).await;
        assert!(took < secs(5), "{took:?}");
        assert_eq!(first.wait_for_exit().await, 0);
        first.start().await;
        assert!(leads(&second).await && !leads(first).await);

        let took = failover(&world, &second, Signal::SIGKILL).await;
        assert!(took < secs(30), "{took:?}");
        assert!(leads(first).await);
    })
    .await;

    let events = world.list_in(&world.own_namespace, Kind::EVENT).await;
    let elections =
        events.iter().filter(|it| it["reason"] == "LeaderElection" && it["involvedObject"]["name"] == LEASE);
    assert_eq!(elections.count(), 3, "{events:?}");
    let ledger = world.github.ledger();
    assert_eq!((ledger.sessions_opened, ledger.sessions_lapsed), (3, 0));
}

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_acting_before_its_lease_ends_and_resumes_when_it_can() {
    let world = electing().await;
    let own = &world.own_namespace;
    let role = world.list_in(own, Kind::ROLE).await.remove(0);
    let grant = async |rules: String| {
        world
            .apply(
                Kind::ROLE,
                role.name(),
                json!({"metadata": {"namespace": own}, "rules": rules.parse::<Value>().unwrap()}),
            )
            .await
    };

    with_jobs_flowing(&world, async {
        grant(role["rules"].to_string().replace("leases", "nothing")).await;
        eventually("it has stepped down", SOON, async || {
            ensure!(!leads(&world.operator).await);
            Ok(())
        })
        .await;
        let lease = world.list_in(own, Kind::LEASE).await.remove(0);
        let renewed: Timestamp = lease.text("/spec/renewTime").parse().unwrap();
        let ends = renewed + secs(lease["spec"]["leaseDurationSeconds"].as_u64().unwrap());
        let remaining = (ends + secs(2)).duration_since(Timestamp::now()).try_into().unwrap_or_default();
        holds_for("it stands by", remaining, async || {
            ensure!(!leads(&world.operator).await);
            Ok(())
        })
        .await;

        let last_write = world.operator_requests().into_iter().filter(|it| it.is_write() && it.resource != "leases");
        let last_write = last_write.map(|it| it.at).max().unwrap();
        let last_call = world.github.call_log().iter().map(|it| it.at).max().unwrap();
        assert!(
            last_write < ends && renewed < last_call && last_call < ends,
            "{renewed} {last_write} {last_call} {ends}"
        );
        assert!(world.github.counts().queued > 0, "there was work to do");
        assert_eq!(world.operator.probe("/healthz").await.unwrap().0, 200);
        grant(role["rules"].to_string()).await;
    })
    .await;
}
