use pacer_github::{JobEventKind, Message};
use serde_json::{Value, json};

use crate::server::*;

async fn deliver(envelope: Value) -> Message {
    let server = Server::start().await;
    server.on(POLL, [text(200, format!("\u{feff}{envelope}"))]);
    server.session(&server.client()).await.poll(1).await.unwrap().unwrap()
}

#[tokio::test]
async fn items_of_both_backends_are_read_and_odd_ones_counted() {
    let body = json!([
        {"messageType": "JobAvailable", "runnerRequestId": 101, "jobId": null, "requestLabels": null},
        {"messageType": "JobStarted", "runnerRequestId": 0, "jobId": "uuid", "runnerId": 42, "runnerName": "r",
         "jobDisplayName": "build", "jobWorkflowRef": "o/r/f.yml@main", "workflowRunId": 9_000_000_000i64, "new": {},
         "queueTime": "2026-01-02T03:04:05.1234567Z", "finishTime": "0001-01-01T00:00:00Z"},
        {"messageType": "JobCompleted", "runnerId": 0, "runnerName": "", "result": "canceled", "eventName": 7},
        {"messageType": "JobTeleported"},
        {"messageType": "JobStarted", "runnerId": "many"},
        null,
    ]);
    let statistics = json!({"totalAssignedJobs": 2, "totalIdleRunners": -1, "totalBusyRunners": null});
    let message = deliver(json!({"messageId": 1, "statistics": statistics, "body": body.to_string()})).await;
    assert_eq!((message.skipped, message.offers()), (3, vec![101]));
    assert_eq!(message.statistics.map(|counts| (counts.assigned_jobs, counts.idle_runners)), Some((2, 0)));
    let [offer, started, cancelled] = &message.events[..] else { panic!("{message:?}") };
    assert_eq!([offer, started, cancelled].map(|e| e.job.key()), [Some("101".into()), Some("uuid".into()), None]);
    assert_eq!((started.kind, started.runner_id), (JobEventKind::Started, Some(42)));
    assert_eq!((started.job.display_name.as_str(), started.job.workflow_run_id), ("build", 9_000_000_000));
    assert_eq!(started.job.queue_time, Some("2026-01-02T03:04:05.1234567Z".parse().unwrap()));
    assert_eq!(started.job.finish_time, None);
    assert_eq!((cancelled.runner_id, &cancelled.runner_name), (None, &None));
    assert_eq!(cancelled.result.as_deref(), Some("canceled"));
}

#[tokio::test]
async fn an_envelope_that_cannot_be_read_keeps_its_id_and_claims_no_demand() {
    for (envelope, skipped) in [
        (json!({"messageId": 9, "body": "", "statistics": null}), 0),
        (json!({"messageId": 9, "body": "[{\"messageType\":", "statistics": "none"}), 1),
        (json!({"messageId": 9, "messageType": "Maintenance", "body": "[]"}), 1),
    ] {
        assert_eq!(deliver(envelope).await, Message { id: 9, statistics: None, events: vec![], skipped });
    }
}
