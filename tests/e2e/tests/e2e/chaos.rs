//! Jobs run while everything breaks, and the simulated GitHub is the judge.
//!
//! `CHAOS_JOBS` and `CHAOS_KILLS` give the size. `CHAOS_SEED` repeats the order of the faults and the jobs' lengths;
//! the timing of real processes does not repeat.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use kube::api::{DeleteParams, Preconditions};
use pacer_e2e::*;
use pacer_testbed::process::Signal;
use tokio::time::{Instant, sleep};

use crate::field_kit::*;

/// Each set's name, organization and minimum.
const SETS: [(&str, &str, u32); 3] = [("warm", "acme", 2), ("cold", "acme", 0), ("other", "globex", 1)];
const MAX_RUNNERS: u32 = 20;
/// Between them they strike a tenth of the calls. Some are refused, some cut off, and some carried out unanswered.
const FAILING_CALLS: [&str; 3] =
    ["fail status=503 fraction=0.05", "fail status=0 fraction=0.02", "lose-reply fraction=0.035"];
/// For the backlog to shrink after any one fault, and for all to agree after the last.
const RECOVERY: Duration = secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillOperator,
    RestartApiServer,
    ExpireWatches,
    DeletePod,
}

struct Chaos {
    world: World,
    random: Rng,
    /// The runners whose pod the test deleted. Pods' names are used again, and runners' are not.
    victims: BTreeSet<String>,
}

fn number(variable: &str, default: u64) -> u64 {
    let given = std::env::var(variable).ok().filter(|text| !text.trim().is_empty());
    given.map_or(default, |text| text.trim().parse().unwrap_or_else(|_| panic!("{variable}={text} is no whole number")))
}

#[tokio::test]
async fn no_job_is_killed_or_stranded_and_nothing_leaks_whatever_breaks() {
    let (jobs, kills) = (number("CHAOS_JOBS", 150) as usize, number("CHAOS_KILLS", 4) as usize);
    let seed = number("CHAOS_SEED", fastrand::u32(..).into());
    println!("chaos: CHAOS_SEED={seed} CHAOS_JOBS={jobs} CHAOS_KILLS={kills}");
    let plan = BTreeMap::from([
        (Fault::KillOperator, kills),
        (Fault::RestartApiServer, jobs / 1000),
        (Fault::ExpireWatches, 1 + jobs / 2000),
        (Fault::DeletePod, jobs.div_ceil(25)),
    ]);
    let mut chaos = Chaos::start(seed).await;
    let mut faults: Vec<Fault> = plan.iter().flat_map(|(fault, count)| vec![*fault; *count]).collect();
    chaos.random.shuffle(&mut faults);

    let began = Instant::now();
    let storm = async {
        for (step, fault) in faults.iter().enumerate() {
            chaos.feed((step + 1) * jobs / faults.len() - step * jobs / faults.len()).await;
            chaos.strike(*fault).await;
        }
    };
    tokio::time::timeout(2 * RECOVERY + secs(jobs as u64), storm).await.expect("the run is past its time");
    let Chaos { world, victims, .. } = &chaos;
    world.fault("clear").await;
    let (last_fault, calls) = (Instant::now(), world.github.call_log());
    eventually("the cluster and GitHub agree", RECOVERY, async || agreement(world).await).await;
    let (recovery, total) = (last_fault.elapsed(), began.elapsed());

    let (lost, succeeded): (Vec<_>, Vec<_>) =
        world.github.jobs().into_iter().partition(|job| job.outcome != Some(Outcome::Succeeded));
    let (by_the_test, by_the_operator): (Vec<_>, Vec<_>) =
        lost.into_iter().partition(|job| job.runner.as_ref().is_some_and(|runner| victims.contains(runner)));
    let failed_calls = calls.iter().filter(|call| [0, 503].contains(&call.status)).count();
    println!(
        "chaos: {jobs} jobs in {total:.0?}: {} succeeded, {} lost a pod that the test deleted, {} killed by the operator",
        succeeded.len(),
        by_the_test.len(),
        by_the_operator.len(),
    );
    println!("chaos: faults {plan:?}; {failed_calls} of {} GitHub calls failed", calls.len());
    println!(
        "chaos: {} registrations; agreement {recovery:.1?} after the last fault",
        world.github.ledger().registrations
    );
    assert!(by_the_operator.is_empty(), "{by_the_operator:#?}");
    assert_eq!(succeeded.len() + by_the_test.len(), jobs);
    assert!(failed_calls * 20 > calls.len(), "too few calls failed for the run to mean anything");

    wait_until_writes_cease(world).await;
    for (name, ..) in SETS {
        world.delete(Kind::SET, name).await;
    }
    world.assert_nothing_left().await;
    until("the scale sets are gone", || world.github.scale_sets().is_empty()).await;
}

/// No job is open, each set has its minimum of idle runners, and there is nothing else on either side.
async fn agreement(world: &World) -> Result<()> {
    let (counts, runners) = (world.github.counts(), world.github.runners());
    ensure!(counts.queued + counts.running == 0, "{counts:?}");
    for (name, _, minimum) in SETS {
        let id = world.github.scale_set(name).map(|set| set.id);
        let own: Vec<_> = runners.iter().filter(|runner| runner.scale_set == id).collect();
        ensure!(own.len() == minimum as usize && own.iter().all(|it| it.online && !it.busy), "{name} has {own:?}");
    }
    let wanted: BTreeSet<&str> = runners.iter().filter_map(|it| it.pod.as_ref()?.rsplit('/').next()).collect();
    for kind in [Kind::POD, Kind::RUNNER, Kind::SECRET] {
        let objects = world.list(kind).await;
        let names: BTreeSet<&str> = objects.iter().map(Object::name).filter(|name| *name != CREDENTIALS).collect();
        ensure!(names == wanted, "the {} are {names:?}, and GitHub knows of {wanted:?}", kind.plural);
        ensure!(!objects.iter().any(|it| it.is_terminating() || it.is_busy()), "{objects:?}");
    }
    Ok(())
}

impl Chaos {
    /// The operator has its default settings and timings.
    async fn start(seed: u64) -> Self {
        let world = World::builder().private_cluster().github(|it| it.session_lapse = secs(10)).start().await;
        for fault in FAILING_CALLS {
            world.fault(&format!("{fault} seed={seed}")).await;
        }
        for (name, organization, minimum) in SETS {
            let url = world.github.config_url_for(&Scope::organization(organization));
            world.set(name).min(minimum).max(MAX_RUNNERS).spec(json!({"githubConfigUrl": url})).apply().await;
        }
        Self { world, random: Rng::with_seed(seed), victims: BTreeSet::new() }
    }

    /// Queues jobs, and returns at some moment when the fleet is at work on them.
    async fn feed(&mut self, jobs: usize) {
        let github = &self.world.github;
        for _ in 0..jobs {
            let (name, organization, _) = SETS[self.random.usize(..SETS.len())];
            let job = JobSpec::on(name).lasting(Duration::from_millis(self.random.u64(100..6000)));
            github.queue(1, &job.in_repository(&format!("{organization}/app")));
        }
        eventually("the backlog shrinks", RECOVERY, async || {
            ensure!(github.counts().queued <= MAX_RUNNERS as usize, "{:?}", github.counts());
            Ok(())
        })
        .await;
        sleep(Duration::from_millis(self.random.u64(..600))).await;
    }

    async fn strike(&mut self, fault: Fault) {
        let World { operator, cluster, .. } = &self.world;
        assert!(operator.is_running(), "the operator has exited by itself");
        match fault {
            Fault::KillOperator => {
                operator.kill().await;
                sleep(Duration::from_millis(self.random.u64(..1500))).await;
                operator.start().await;
            }
            Fault::RestartApiServer => cluster.restart_api_server().await,
            Fault::ExpireWatches => self.expire_watches().await,
            Fault::DeletePod => self.delete_pod().await,
        }
    }

    /// A new API server has no history, so an operator that slept through changes must list again.
    async fn expire_watches(&self) {
        let World { operator, cluster, .. } = &self.world;
        operator.signal(Signal::SIGSTOP);
        cluster.restart_api_server().await;
        let woken = jiff::Timestamp::now();
        operator.signal(Signal::SIGCONT);
        let lists_sets = |it: &AuditEvent| it.at > woken && it.verb == "list" && it.resource == Kind::SET.plural;
        eventually("the operator has listed again", RECOVERY, async || {
            sleep(secs(1)).await;
            ensure!(self.world.operator_requests().iter().any(lists_sets));
            Ok(())
        })
        .await;
    }

    /// Deletes the pod of a connected runner, busy or idle, with or without grace.
    async fn delete_pod(&mut self) {
        let (world, choice, force) = (&self.world, self.random.usize(..), self.random.bool());
        let victim = eventually("a pod is deleted", RECOVERY, async || {
            // A pod that is there before and after GitHub is asked is the one that GitHub means.
            let pods = world.pods().await;
            let mut runners = world.github.runners();
            runners.retain(|runner| runner.online);
            let runner = runners.get(choice % runners.len().max(1)).context("no runner is online")?;
            let is_its = |pod: &&Object| runner.pod == Some(format!("{}/{}", world.namespace, pod.name()));
            let pod = pods.iter().find(is_its).filter(|pod| !pod.is_terminating()).context("its pod is going")?;
            let preconditions = Some(Preconditions { uid: Some(pod.uid().to_owned()), resource_version: None });
            let how = DeleteParams { preconditions, grace_period_seconds: force.then_some(0), ..Default::default() };
            world.api(Kind::POD).delete(pod.name(), &how).await?;
            Ok(runner.name.clone())
        })
        .await;
        self.victims.insert(victim);
    }
}
