//! Swapping modules on a running operator.

use std::time::Instant;

use pacer_e2e::*;

use crate::policy_kit::*;

/// The set is idle and its timer is a minute long, so only the swap itself can bring a decision in time.
#[tokio::test]
async fn a_swap_by_each_source_is_decided_on_within_two_seconds() {
    let Some(registry) = Registry::start() else { return };
    let flags = ["--policy-registry-plain-http", &registry.host, "--policy-tag-refresh=1s"];
    let world = World::builder().args(&flags).start().await;
    world.set("ci").apply().await;
    wait_for_trouble(&world, "ci", None).await;
    log_in(&world, &registry).await;

    let mut editions = (0..).map(|number| edition(SPARE, number));
    for source in ["directory", "config-map", "bundled", "digest", "tag"] {
        // Other tests share the cores, so the bound is on the best of a few tries. Each compiles anew.
        let mut times = Vec::new();
        while times.len() < 2 || times.iter().all(|time| *time > secs(2)) {
            assert!(times.len() < 8, "swaps by {source} took {times:?}");
            let module = editions.next().unwrap();
            let pinned =
                if matches!(source, "digest" | "tag") { push(&registry, &module).await } else { String::new() };
            let (mut decisions, started) = (Decisions::from_now(&world.operator), Instant::now());
            let mut sign = digest(&module);
            match source {
                "directory" => drop(world.write_policy_file("file.wasm", &module)),
                "config-map" => {
                    put_module(&world, "module", &module).await;
                    from_config_map(&world, "p", "module").apply().await;
                }
                "bundled" => {
                    let wait = format!("{}m", 7 + times.len());
                    let settings = json!({"scale": {"recheck": wait}});
                    world.policy("p").bundled("stock").settings(settings.clone()).apply().await;
                    sign = settings.to_string();
                }
                "digest" => drop(from_registry(&world, "p", &pinned).apply().await),
                // From the second time on the spec is the same, and only the tag has moved.
                _ => drop(from_registry(&world, "p", &format!("{}/policy", registry.host)).apply().await),
            }
            decisions.next_with(&sign).await;
            times.push(started.elapsed());
        }
        println!("swaps by {source}: {times:.2?}");
    }
    assert_no_password_in(&world.operator.log());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_hundred_swaps_during_two_hundred_jobs_lose_no_job_no_session_and_no_memory() {
    let world = World::start().await;
    let resident_mib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", world.operator.pid().unwrap())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        kib.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
    };
    world.set("ci").max(30).apply().await;
    let (mut jobs, mut memory) = (Vec::new(), Vec::new());
    let mut decisions = Decisions::from_now(&world.operator);
    for swap in 0..100 {
        jobs.extend(world.github.queue(2, &JobSpec::on("ci").lasting(secs(1))));
        // Every swap changes the settings, and every fourth the module, which an unoptimized build is slow to compile.
        let (module, priority) = (edition(if swap % 8 < 4 { SPARE } else { EMPTY }, swap / 4), 1000 + swap);
        if swap % 4 == 0 {
            put_module(&world, "module", &module).await;
        }
        from_config_map(&world, "p", "module")
            .spec(json!({"priority": priority}))
            .settings(json!({"runners": swap % 2}))
            .apply()
            .await;
        let sign =
            format!(r#""digest":"{}","origin":"cluster","mode":"Enforce","priority":{priority}"#, digest(&module));
        decisions.next_with(&sign).await;
        memory.push(resident_mib());
    }
    world.wait_for_success(&jobs).await;
    world.assert_nothing_left().await;

    let ledger = world.github.ledger();
    assert_eq!((ledger.sessions_opened, ledger.sessions_closed, ledger.sessions_lapsed), (1, 0, 0));
    let metrics = world.operator.metrics().await;
    assert_eq!(metrics.value("pacer_policy_modules", &[]), Some(2.0));
    assert_eq!(metrics.value("pacer_policy_failures_total", &[]), None);
    let (early, late) = (memory[30], memory[99]);
    println!("MiB after each tenth swap: {:?}", memory.iter().skip(9).step_by(10).collect::<Vec<_>>());
    assert!(late <= early + 24, "memory grew from {early} to {late} MiB");
}
