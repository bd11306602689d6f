use pacer_core::decision::{Context, Decision};
use pacer_engine::FailureKind;
use serde_json::json;

use crate::fixture::*;

#[test]
fn each_misbehaviour_is_named_and_the_proposal_stands() {
    for (misbehaviour, kind, words) in [
        ("trap", FailureKind::Trap, "the probe was told to panic"),
        ("loop", FailureKind::Fuel, "used up its fuel of 20000000"),
        ("stack", FailureKind::Stack, "stack overflow"),
        ("memory", FailureKind::Memory, "memory grew above the limit of 33554432 bytes"),
        ("huge-reply", FailureKind::ReplyTooLarge, "reply is above the limit of 262144 bytes"),
        ("error", FailureKind::Error, "the probe was told to fail"),
    ] {
        let ruling = ask(&chain([probe("bad", json!({"scale": {"wanted": 9, "misbehave": misbehaviour}}))]), &jobs(2));
        let failure = ruling.steps[1].failure.as_ref().unwrap();
        assert!(failure.kind == kind && failure.message.contains(words), "{misbehaviour}: {failure:?}");
        assert_eq!(json!(kind), kind.name());
        assert_eq!(scaled(&ruling.verdict).wanted, 2);
    }
}

#[test]
fn a_growing_table_and_a_start_function_that_never_ends_are_stopped() {
    for (items, body, kind) in [
        (
            "(table $t 1 funcref)",
            "(loop (drop (table.grow $t (ref.null func) (i32.const 1000))) (br 0))",
            FailureKind::Table,
        ),
        ("(func $spin (loop (br 0))) (start $spin)", "", FailureKind::Fuel),
        ("", "(loop (memory.fill (i32.const 0) (i32.const 0) (i32.const 65536)) (br 0))", FailureKind::Fuel),
    ] {
        let step = call(ENGINE.load(&handmade("", items, body)).unwrap(), &Context::default());
        assert_eq!(step.failure.unwrap().kind, kind);
    }
}

#[test]
fn a_reply_that_is_no_valid_text_fails_the_call() {
    let body = "(i32.store8 (i32.const 64) (i32.const 0xff)) (local.set $text (i32.const 64)) (local.set $length (i32.const 1))";
    let failure = call(ENGINE.load(&handmade("", "", body)).unwrap(), &Context::default()).failure.unwrap();
    assert!(failure.message.contains("utf-8"), "{failure}");
}

#[test]
fn nothing_in_memory_outlives_a_call() {
    let body = "(if (i32.load (i32.const 64)) (then unreachable)) (i32.store (i32.const 64) (i32.const 1))";
    let module = ENGINE.load(&handmade("", "", body)).unwrap();
    for _ in 0..50 {
        assert_eq!(call(module.clone(), &Context::default()).failure, None);
    }
}

#[test]
fn far_more_threads_than_slots_all_get_an_instance() {
    let slow = "(loop (local.set $text (i32.add (local.get $text) (i32.const 1))) (br_if 0 (i32.lt_u (local.get $text) (i32.const 2000000))))
                (local.set $text (i32.const 0))";
    let module = ENGINE.load(&handmade("", "(memory $second 1)", slow)).unwrap();
    let start = std::sync::Barrier::new(64);
    std::thread::scope(|scope| {
        for _ in 0..64 {
            scope.spawn(|| {
                start.wait();
                (0..10).for_each(|_| assert_eq!(call(module.clone(), &Context::default()).failure, None));
            });
        }
    });
}

#[test]
fn every_part_of_every_verdict_comes_back_from_a_module() {
    let toleration = json!({"key": "k", "operator": "Equal", "value": "v", "effect": "NoExecute", "seconds": 5});
    let verdicts = json!({
        "exit": {"action": {"hold": "5m"}, "deregister": true, "failure": true},
        "backoff": {"action": {"wait": "7s"}},
        "busy": {"labels": {"a": "b"}, "annotations": {"c": "d é"}, "askAgain": "3s"},
        "drift": {"responses": [], "rollout": "drain-first", "batch": 4},
        "scale": {"wanted": 3, "capacity": 5, "removalOrder": "newest-first", "memo": "m", "askAgain": "2s"},
        "health": {"action": "replace", "failure": true, "askAgain": "4s"},
        "placement": {"placement": {
            "nodeSelector": {"a": "b"}, "tolerations": [toleration], "priorityClass": "high",
            "requests": {"cpu": "1"}, "limits": {"memory": "2Gi"},
        }},
    });
    let chain = chain([probe("all", verdicts.clone())]);
    for decision in Decision::ALL {
        let ruling = ask(&chain, &decision.read_facts(json!({})).unwrap());
        let mut expected = verdicts[decision.name()].clone();
        expected["reason"] = json!("the probe says so");
        assert_eq!(json!(ruling.steps[1].verdict), expected);
        assert!(ruling.steps.iter().all(|step| step.clamps.is_empty()), "{ruling:?}");
    }
}
