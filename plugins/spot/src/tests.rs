use pacer_sdk::settings;

use super::*;

const POOLS: &str = r#"{
    "spot": {"nodeSelector": {"spot": "true"}, "tolerations": [{"key": "spot", "operator": "Exists"}]},
    "onDemand": {"nodeSelector": {"pool": "steady"}}}"#;

fn template() -> PodPlacement {
    PodPlacement::default().node_selector("arch", "arm64")
}

fn on_spot() -> PodPlacement {
    template().node_selector("spot", "true").tolerations([Toleration::default().key("spot").operator("Exists")])
}

fn on_demand() -> PodPlacement {
    template().node_selector("pool", "steady")
}

fn preempted(minute: u64) -> Incident {
    Incident::default()
        .kind(IncidentKind::Disruption)
        .reason("TerminationByKubelet")
        .at(minute * MINUTE)
        .placement(on_spot())
}

fn place(json: &str, minute: u64, history: impl IntoIterator<Item = Incident>) -> PodPlacement {
    let facts = placement::Facts::default().template(template()).history(history);
    let proposed = placement::Verdict::default().placement(template());
    let policy: Spot = settings(json).unwrap();
    policy.placement(&Context::default().now(minute * MINUTE), &facts, proposed).unwrap().placement
}

#[test]
fn three_incidents_close_together_move_pods_to_on_demand_nodes_for_a_while() {
    let history = [preempted(0), preempted(5).kind(IncidentKind::Unschedulable), preempted(10)];
    assert_eq!(place(POOLS, 6, history[..2].to_vec()), on_spot());
    assert_eq!(place(POOLS, 39, history.clone()), on_demand());
    assert_eq!(place(POOLS, 40, history), on_spot());
}

#[test]
fn incidents_far_apart_or_not_of_spot_nodes_do_not_count() {
    for third in [
        preempted(16),
        preempted(2).kind(IncidentKind::Failure),
        preempted(2).reason("Deleted"),
        preempted(2).placement(on_demand()),
    ] {
        assert_eq!(place(POOLS, 17, [preempted(0), preempted(1), third]), on_spot());
    }
}

#[test]
fn with_no_settings_the_template_stands_until_karpenter_is_asked_for_on_demand_nodes() {
    assert_eq!(place("{}", 3, []), template());
    assert_eq!(
        place("{}", 3, [0, 1, 2].map(preempted)).node_selector.value("karpenter.sh/capacity-type"),
        Some("on-demand")
    );
}

#[test]
fn capacity_shrinks_only_while_pods_cannot_be_scheduled() {
    let capacity = |unschedulable| {
        let facts = scale::Facts::default()
            .runners(scale::RunnerCounts::default().busy(4).starting(6).unschedulable(unschedulable));
        Spot::default().scale(&Context::default(), &facts, scale::Verdict::default().capacity(50)).unwrap().capacity
    };
    assert_eq!((capacity(0), capacity(6)), (50, 5));
}

#[test]
fn a_pod_with_no_node_makes_way_without_a_failure() {
    let ask = |reason: &str, waited| {
        let facts = health::Facts::default().state(health::State::Starting).waiting_reason(reason).in_state(waited);
        let verdict = Spot::default().health(&Context::default(), &facts, health::Verdict::default()).unwrap();
        (verdict.action, verdict.failure)
    };
    assert_eq!(ask("Unschedulable", 2 * MINUTE), (health::Action::Keep, false));
    assert_eq!(ask("Unschedulable", 3 * MINUTE), (health::Action::Replace, false));
    assert_eq!(ask("ContainerCreating", 9 * MINUTE), (health::Action::Keep, false));
}

#[test]
fn settings_that_could_never_fall_back_are_refused() {
    assert_eq!(Spot::default().validate(), Ok(()));
    for (json, key) in [(r#"{"incidents": 17}"#, "incidents:"), (r#"{"onDemand": {}}"#, "onDemand.nodeSelector:")] {
        assert!(settings::<Spot>(json).unwrap().validate().unwrap_err().starts_with(key));
    }
}
