//! Who answers the fleet's questions: real modules through the engine, or a script.

use std::sync::{Arc, LazyLock};

use pacer_core::decision::{Context, Facts, Judge, Verdict};
use pacer_core::guard::{Limits, Origin};
use pacer_engine::{Chain, ChainState, Engine, Link, SandboxLimits};
use serde_json::{Value, json};

use crate::Ledger;
use crate::model::{OPERATOR_LABEL, SECRET};

/// What only a namespace's policy asks for, which the administrator has not allowed.
pub(crate) const NOT_ALLOWED: &str = "not-allowed";

#[derive(Clone, Debug)]
pub enum Policy {
    Stock,
    /// The stock module and then the one at this index, of [`Policy::MODULES`].
    Module(usize),
    /// No module and no engine: these verdicts as they are, round and round.
    Script(Arc<[Verdict]>),
}

impl Policy {
    pub const MODULES: usize = 12;
}

fn modules() -> [(&'static str, Origin, Value); Policy::MODULES] {
    let probe = |settings| ("probe", Origin::Cluster, settings);
    let overreach = json!({
        "busy": {"labels": {NOT_ALLOWED: "x"}},
        "placement": {"placement": {
            "priorityClass": NOT_ALLOWED,
            "tolerations": [{"key": NOT_ALLOWED, "operator": "Exists"}],
        }},
    });
    let labels = json!({OPERATOR_LABEL: "other", "kubernetes.io/os": "x", "team": "x", "mesh": "x", "cost": "1"});
    [
        ("hold-failed", Origin::Cluster, Value::Null),
        ("job-labels", Origin::Cluster, Value::Null),
        ("spot", Origin::Cluster, json!({"incidents": 1, "spot": {"nodeSelector": {"capacity": "spot"}}})),
        ("office-hours", Origin::Cluster, json!({"windows": [{"from": "00:00", "to": "24:00", "warm": 2}]})),
        ("probe", Origin::Namespace, overreach),
        probe(json!({"busy": {"labels": labels}})),
        probe(json!({"scale": {"wanted": 0}})),
        probe(json!({"scale": {"add": 50, "capacity": 50}})),
        probe(json!({"health": {"action": "replace", "failure": true}})),
        probe(json!({"exit": {"action": {"hold": "30d"}, "deregister": false}})),
        probe(json!({"exit": {"action": "retry", "deregister": false}, "backoff": {"action": {"wait": "30d"}}})),
        probe(json!({"backoff": {"action": "give-up"}, "drift": {"rollout": "drain-first", "batch": 100}})),
    ]
}

static ENGINE: LazyLock<Engine> = LazyLock::new(|| Engine::new(SandboxLimits::default()).expect("the engine starts"));

fn chain(links: Vec<Link>) -> Chain {
    Chain::new(ENGINE.stock().expect("the stock module loads"), &Value::Null, links)
}

static STOCK: LazyLock<Chain> = LazyLock::new(|| chain(Vec::new()));
static CHAINS: LazyLock<[Chain; Policy::MODULES]> = LazyLock::new(|| {
    modules().map(|(name, origin, settings)| {
        let probe = include_bytes!("../../../plugins/dist/probe.wasm");
        let module = if name == "probe" { ENGINE.load(probe) } else { ENGINE.bundled(name) }.expect("a module loads");
        module.validate_settings(&settings).expect("the settings are valid");
        chain(vec![Link { origin, settings, ..Link::new(name, Some(module)) }])
    })
});

/// The judge for one step.
pub(crate) struct Bench<'a> {
    policy: &'a Policy,
    state: &'a mut ChainState,
    limits: &'a Limits,
    ledger: &'a mut Ledger,
    /// Facts that showed a secret.
    pub leak: Option<String>,
}

impl<'a> Bench<'a> {
    pub fn new(policy: &'a Policy, state: &'a mut ChainState, limits: &'a Limits, ledger: &'a mut Ledger) -> Self {
        Self { policy, state, limits, ledger, leak: None }
    }
}

impl Judge for Bench<'_> {
    fn decide(&mut self, context: &Context, facts: &Facts) -> Verdict {
        self.ledger.decisions += 1;
        self.leak = self.leak.take().or(Some(format!("{facts:?}")).filter(|facts| facts.contains(SECRET)));
        let chain = match self.policy {
            Policy::Stock => &*STOCK,
            Policy::Module(index) => &CHAINS[*index],
            Policy::Script(verdicts) => {
                let mut coming =
                    verdicts.iter().cycle().skip(self.ledger.decisions % verdicts.len()).take(verdicts.len());
                // Now and then it answers another question.
                let fits =
                    |verdict: &&Verdict| verdict.decision() == facts.decision() || context.seed.is_multiple_of(16);
                return coming.find(fits).unwrap_or(&verdicts[0]).clone();
            }
        };
        chain.decide(self.state, context, facts, self.limits).verdict
    }
}
