use pacer_testbed::github::{JobSpec, Op};

use crate::client::{Client, text};

#[tokio::test]
async fn a_refused_call_changes_nothing_and_a_lost_reply_does() {
    let client = Client::start(|_| {}).await;
    client.github.fault("fail op=mint status=503 count=2").unwrap();
    client.github.fault("lose-reply op=mint count=1").unwrap();
    for (status, registered) in [(503, 0), (503, 0), (0, 1), (409, 1)] {
        assert_eq!((client.mint("a").await.status, client.github.runners().len()), (status, registered));
    }
    assert_eq!(client.github.calls(Op::Mint), 4);
}

#[tokio::test]
async fn a_rate_limit_says_how_long_to_wait_until_it_is_cleared() {
    let client = Client::start(|_| {}).await;
    client.github.fault("rate-limit status=403 seconds=600").unwrap();
    let refused = client.open().await;
    let wait: u64 = refused.headers["retry-after"].to_str().unwrap().parse().unwrap();
    assert!(refused.status == 403 && (500..=600).contains(&wait));
    client.github.fault("clear").unwrap();
    assert_eq!(client.open().await.status, 200);
}

#[tokio::test]
async fn items_can_be_late_or_doubled_beside_wrong_statistics() {
    let client = Client::start(|_| {}).await;
    for fault in ["late-job-started delay=600", "duplicate-messages type=JobAssigned", "wrong-statistics assigned=0"] {
        client.github.fault(fault).unwrap();
    }
    let session = client.open().await;
    let cursor = client.poll(&session, 0, 5).await.message_id();
    client.connect(&client.mint("a").await, "pod").await;
    client.github.queue(1, &JobSpec::on("ci"));
    let message = client.poll(&session, cursor, 5).await;
    assert_eq!((message.kinds(), message.assigned()), (vec!["JobAssigned".to_owned(); 2], 0));
    client.github.fault("clear").unwrap();
    assert_eq!(client.poll(&session, message.message_id(), 5).await.assigned(), 1);
}

#[tokio::test]
async fn a_vanished_set_answers_404_and_its_jobs_wait_for_a_successor() {
    let client = Client::start(|settings| settings.ignore_capacity = true).await;
    client.github.queue(3, &JobSpec::on("ci"));
    client.github.fault("vanish-set set=ci").unwrap();
    assert!(text(&client.open().await.body["typeName"]).contains("RunnerScaleSetNotFoundException"));
    client.github.add_scale_set(&Default::default(), "ci");
    assert_eq!(client.github.scale_set("ci").map(|set| (set.id, set.assigned)), Some((2, 3)));
}

#[tokio::test]
async fn a_mistyped_fault_is_refused_with_the_cause() {
    let client = Client::start(|_| {}).await;
    let cases = [
        ("explode", "no fault \"explode\""),
        ("fail times=2", "no key \"times\""),
        ("fail count", "not KEY=VALUE"),
        ("fail count=many", "count=many is not valid"),
        ("fail op=mnit", "no operation \"mnit\""),
        ("fail fraction=2", "not from 0 to 1"),
        ("outage seconds=-1", "not a number of seconds"),
        ("set latency=fast", "no value for the setting latency"),
        ("kill-runner", "no runner is online and busy"),
        ("vanish-set set=other", "no scale set named \"other\""),
        ("node-offline node=a", "simulated nodes"),
    ];
    for (line, cause) in cases {
        let error = format!("{:#}", client.github.fault(line).unwrap_err());
        assert!(error.contains(cause), "{line}: {error}");
    }
    assert_eq!(client.open().await.status, 200);
}
