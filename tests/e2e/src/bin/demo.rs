//! `make demo`: twenty jobs on a real control plane and a simulated GitHub, with every decision and its reason.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pacer_e2e::{JobSpec, Kind, Object, Outcome, SOON, Value, World, ensure, eventually, json, secs};
use parking_lot::Mutex;

const JOBS: usize = 20;

/// Prints what is new in the decision log, and the counts when they change.
struct Narrator {
    world: Arc<World>,
    began: Instant,
    /// Decisions printed, and the last line of counts.
    shown: Mutex<(usize, String)>,
}

impl Narrator {
    fn say(&self, text: &str) {
        self.catch_up();
        println!("\n== {text}");
    }

    fn catch_up(&self) {
        let (mut shown, seconds) = (self.shown.lock(), self.began.elapsed().as_secs_f32());
        let decisions = self.world.operator.decisions();
        for entry in decisions.iter().skip(shown.0) {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            // The verdict is that of the first module to give its reason.
            let reason = &entry["outcome"]["reason"];
            let steps = entry["steps"].as_array().into_iter().flatten();
            let by = steps.filter(|step| step["verdict"]["reason"] == *reason).map(|step| text(&step["policy"])).next();
            println!("{seconds:5.1}s  {:<9} {:<24} {}", text(&entry["decision"]), by.unwrap_or_default(), text(reason));
        }
        let (jobs, runners) = (self.world.github.counts(), self.world.github.runners());
        let counts = format!(
            "[{:<JOBS$}] {} queued, {} running, {} succeeded, {} failed; {} runners registered",
            "#".repeat(jobs.succeeded + jobs.failed),
            jobs.queued,
            jobs.running,
            jobs.succeeded,
            jobs.failed,
            runners.len(),
        );
        if counts != shown.1 {
            println!("{seconds:5.1}s  {counts}");
        }
        *shown = (decisions.len(), counts);
    }

    async fn wait_for_ended(&self, count: usize) {
        eventually("the jobs end", SOON, async || {
            let jobs = self.world.github.counts();
            ensure!(jobs.succeeded + jobs.failed >= count, "{jobs:?}");
            Ok(())
        })
        .await;
    }
}

#[tokio::main]
async fn main() {
    let began = Instant::now();
    println!("== Starting etcd, the Kubernetes control plane, simulated nodes, a simulated GitHub and Pacer");
    let world = Arc::new(World::start().await);
    let narrator = Arc::new(Narrator { world: world.clone(), began, shown: Mutex::default() });
    let follower = narrator.clone();
    let following = tokio::spawn(async move {
        loop {
            follower.catch_up();
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    });
    let job = JobSpec::on("demo").lasting(secs(2));

    narrator.say("Applying an AutoscalingRunnerSet with maxRunners: 5, and queueing 10 jobs");
    world.set("demo").max(5).apply().await;
    let victim = world.start_jobs("demo", 1).await[0];
    world.github.queue(JOBS / 2 - 1, &job);
    narrator.wait_for_ended(4).await;

    let pod = world.pod_of(victim);
    world.wait_for(Kind::POD, &pod, Object::is_busy).await;
    narrator.say(&format!("Killing {pod} in the middle of its job, as the OOM killer would"));
    world.fault(&format!("kill-runner runner={pod} code=137 reason=OOMKilled")).await;
    narrator.wait_for_ended(JOBS / 2).await;
    world.assert_nothing_left().await;
    narrator.say("With no jobs, the stock policy keeps no runners");

    narrator.say("Swapping in the office-hours module, with no restart: it keeps 3 runners warm");
    let settings = json!({"windows": [{"from": "00:00", "to": "24:00", "warm": 3}]});
    let policy = world.policy("office-hours").bundled("office-hours").settings(settings).write();
    world.wait_for_idle_runners(3).await;
    narrator.say("3 runners now wait, with no job queued. Queueing 10 more jobs");
    world.github.queue(JOBS / 2, &job);
    narrator.wait_for_ended(JOBS).await;
    world.wait_for_idle_runners(3).await;

    narrator.say("Taking the module away again");
    std::fs::remove_file(policy).expect("the demo wrote this file");
    world.assert_nothing_left().await;
    following.abort();

    let jobs = world.github.jobs();
    let succeeded = jobs.iter().filter(|job| job.outcome == Some(Outcome::Succeeded)).count();
    assert_eq!((jobs.len(), succeeded), (JOBS, JOBS - 1), "every job but the killed one succeeds");
    let (pods, runners) = (world.pods().await.len(), world.runners().await.len());
    narrator.say(&format!(
        "Done in {:.0} s: {succeeded} jobs succeeded and 1 was killed. Left: {pods} pods, {runners} runners, {} registrations",
        began.elapsed().as_secs_f32(),
        world.github.runners().len(),
    ));
}
