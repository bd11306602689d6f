//! What `drift` is told about two specs.

use pacer_core::{Pairs, diff};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::cases;

const MARK: &str = "S3CRET";
const PLACES: usize = 10;

/// A secret in each place where people put one, by mistake too.
fn holding(place: usize, secret: &str) -> Value {
    match place {
        0 => json!({"env": [{"name": "TOKEN", "value": secret}]}),
        1 => json!({"env": [format!("TOKEN={secret}")]}),
        2 => json!({"env": {"TOKEN": secret}}),
        3 => json!({"command": ["sh", "-c", secret]}),
        4 => json!({"args": secret}),
        5 => json!({"lifecycle": {"preStop": {"exec": {"command": [secret]}}}}),
        6 => json!({"livenessProbe": {"httpGet": {"httpHeaders": [{"name": "Authorization", "value": secret}]}}}),
        7 => json!({"proxy": format!("http://user:{secret}@proxy.test:3128/")}),
        8 => json!({"note": format!("see https://a.test and https://{secret}@b.test/x")}),
        _ => json!({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": secret}}),
    }
}

fn secret() -> impl Strategy<Value = String> {
    "[a-z0-9:@%=+\"é-]{0,8}".prop_map(|rest| format!("{rest}{MARK}-{rest}x"))
}

fn spec() -> impl Strategy<Value = Value> {
    let container = (0..PLACES, secret()).prop_map(|(place, secret)| holding(place, &secret)).boxed();
    let containers = prop_oneof![9 => vec(container.clone(), 0..4), 1 => vec(container, 280..290)];
    containers.prop_map(|containers| json!({"spec": {"containers": containers}}))
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn no_secret_survives_and_every_change_is_seen(old in spec(), new in spec()) {
        let changes = diff::changes(&old, &new);
        let shown = format!("{changes:?}");
        prop_assert!(!shown.contains(MARK), "{shown}");
        prop_assert_eq!(changes.is_empty(), old == new);
        prop_assert!(changes.len() <= 256 && changes.iter().all(|change| change.old != change.new));
    }

    #[test]
    fn markers_are_equal_only_when_the_values_are(secrets in vec(0..4u8, 2..8), place in 0..PLACES) {
        let spec = secrets.iter().map(|secret| holding(place, &format!("{MARK}{secret}"))).collect();
        let shown = diff::changes(&json!([]), &Value::Array(spec));
        prop_assert_eq!(shown.len(), secrets.len());
        for (a, shown_a) in secrets.iter().zip(&shown) {
            for (b, shown_b) in secrets.iter().zip(&shown) {
                prop_assert_eq!(a == b, shown_a.new == shown_b.new);
            }
        }
    }

    #[test]
    fn a_refusal_that_quotes_a_secret_loses_it(secret in secret()) {
        let message = diff::scrub(&format!("Invalid value: {secret:?}; or {secret}"), &holding(0, &secret));
        prop_assert!(message.starts_with("Invalid value") && !message.contains(MARK), "{message}");
    }

    #[test]
    fn annotations_show_no_secret(secret in secret()) {
        let annotations = Pairs::from([
            ("kubectl.kubernetes.io/last-applied-configuration".into(), secret.clone()),
            ("source".into(), format!("https://bot:{secret}@git.test/repo")),
        ]);
        let expected = Pairs::from([("source".into(), "https://<redacted:1>@git.test/repo".into())]);
        prop_assert_eq!(diff::visible_annotations(&annotations), expected);
    }
}
