//! Arithmetic and sequences. The cases in `policies/stock` pin single verdicts of the built module.

mod drift;
mod runner;
mod scale;

use pacer_sdk::{Validate, settings};

use crate::Stock;

fn stock(json: &str) -> Stock {
    let stock: Stock = settings(json).unwrap();
    stock.validate().unwrap();
    stock
}

#[test]
fn settings_that_would_need_a_guardrail_or_do_nothing_are_refused() {
    for (json, expected) in [
        (r#"{"exit": {"lateReportWait": "11m"}}"#, "exit.lateReportWait: 11m is above 10m"),
        (r#"{"scale": {"recheck": 0}}"#, "scale.recheck: 0s is not between 1s and 1h"),
        (r#"{"drift": {"ignore": ["spec.image"]}}"#, "drift.ignore: `spec.image` is no JSON pointer"),
        (r#"{"helth": {}}"#, "helth: unknown field `helth`"),
    ] {
        let error = settings::<Stock>(json).and_then(|stock| stock.validate()).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}
