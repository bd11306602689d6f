use pacer_sdk::drift::{Change, Facts, Response, Rollout, UpdateStrategy, Verdict};
use pacer_sdk::{Context, Drift};

use super::stock;

fn ask(json: &str, facts: Facts) -> Verdict {
    stock(json).drift(&Context::default(), &facts, Verdict::default()).unwrap()
}

/// The response to a change, which must be the same in both directions. Empty text stands for a missing field.
fn response(json: &str, (path, one, other): (&str, &str, &str)) -> Response {
    let side = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    let change = |old, new| Change { path: path.into(), old: side(old), new: side(new) };
    let responses = ask(json, Facts::default().changes([change(one, other), change(other, one)])).responses;
    assert_eq!(responses[0], responses[1], "{path}");
    responses[0]
}

#[test]
fn defaults_and_empty_values_are_no_drift() {
    for change in [
        ("/replicas", "1", ""),
        ("/spec/containers/0/ports/0/protocol", r#""TCP""#, ""),
        (
            "/spec/containers/0/ports",
            r#"[{"containerPort":80,"protocol":"TCP","name":""}]"#,
            r#"[{"containerPort":80}]"#,
        ),
        ("/spec/containers/0/resources", r#"{"limits":{}}"#, "null"),
        ("/spec/volumes", "[]", ""),
        ("/metadata", r#"{"creationTimestamp":null}"#, ""),
        ("/spec/containers/0/env/1/valueFrom/fieldRef/apiVersion", r#""v1""#, ""),
        ("/spec/containers/0/startupProbe/periodSeconds", "10", ""),
    ] {
        assert_eq!(response("{}", change), Response::Ignore, "{change:?}");
    }
}

#[test]
fn a_value_that_only_looks_empty_or_default_is_drift() {
    for change in [
        ("/spec/containers/0/image", r#""runner:1""#, r#""runner:2""#),
        ("/spec/containers/0/ports/0/protocol", r#""UDP""#, ""),
        ("/spec/nodeSelector/node-role.kubernetes.io~1ci", r#""""#, ""),
        ("/spec/nodeSelector", r#"{"ci":""}"#, ""),
        ("/spec/containers/0/args/1", r#""""#, ""),
        ("/spec/topologySpreadConstraints/0/labelSelector", "{}", ""),
        ("/spec/automountServiceAccountToken", "false", ""),
        ("/spec/securityContext/runAsUser", "0", ""),
        ("/replicasets", "1", ""),
        ("/spec/x", "not JSON", ""),
    ] {
        assert_eq!(response("{}", change), Response::Replace, "{change:?}");
    }
}

#[test]
fn a_pointer_in_the_settings_hides_all_below_it() {
    let json = r#"{"drift": {"ignore": ["/spec/containers/*/env"]}}"#;
    assert_eq!(response(json, ("/spec/containers/1/env/0/value", r#""a""#, r#""b""#)), Response::Ignore);
    assert_eq!(response(json, ("/spec/containers/1/envFrom", r#"[{"prefix":"a"}]"#, "")), Response::Replace);
}

#[test]
fn one_runner_proves_the_spec_before_a_batch_rolls() {
    assert_eq!(ask("{}", Facts::default()).batch, 1);
    assert_eq!(ask("{}", Facts::default().ready(1)).batch, 10);
    assert_eq!(ask(r#"{"drift": {"batch": 0}}"#, Facts::default()).batch, 0);
    assert_eq!(ask("{}", Facts::default().update_strategy(UpdateStrategy::Eventual)).rollout, Rollout::DrainFirst);
}
