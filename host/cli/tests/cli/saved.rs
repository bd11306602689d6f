//! Files as people and their tools save them.

use std::time::{Duration, Instant};

use crate::user::{User, manifest};

const CASES: &str = "\
cases:
  - name: передаёт 設定 🚀
    decision: drift
    facts:
      changes: [{path: /a, new: \"1\"}]
      ready: 1
    expect: {batch: 7}
  - name: text stays as written
    decision: placement
    facts: {template: {nodeSelector: {é: no}, requests: {cpu: 0.50}}}
    expect: {placement: {nodeSelector: {é: \"no\"}, requests: {cpu: \"0.50\"}}}
  - name: fails
    decision: scale
    expect: {wanted: 1}
";

type Save = fn(&str) -> Vec<u8>;

#[test]
fn any_encoding_and_line_ending_gives_the_same_result_and_the_same_lines() {
    let ways: [(&str, Save); 7] = [
        ("clean", |text| text.into()),
        ("bom", |text| format!("\u{feff}{text}").into()),
        ("crlf", |text| text.replace('\n', "\r\n").into()),
        ("cr", |text| text.replace('\n', "\r").into()),
        ("utf-16", |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("comments", |text| text.replace('\n', "  # примечание \t\n").into()),
        ("unfinished", |text| text.trim_end().into()),
    ];
    let user = User::new();
    for (name, save) in ways {
        user.write(&format!("{name}/policy.yaml"), save(&manifest("seven", "{settings: {drift: {batch: 7}}}")));
        user.write(&format!("{name}/cases.yaml"), save(CASES));
    }
    let mut ran = user.run("pacer policy test --verbose").exits(1).says("14 passed, 7 failed");
    for (name, _) in ways {
        ran = ran.says(&format!("ok {name}/cases.yaml:2: передаёт 設定 🚀"));
        ran = ran.says(&format!("{name}/cases.yaml:14: expect.wanted expected: 1 actual: 0"));
    }
}

#[test]
fn json_anchors_and_several_documents_give_the_same_result() {
    let user = User::new();
    let policy = manifest("seven", "{settings: {drift: {batch: 7}}}");
    let case = r#"{"decision": "drift", "facts": {"ready": 1.0}, "expect": {"batch": 7}}"#;
    let json = r#"{"apiVersion": "policy.pacer.dev/v1alpha1", "kind": "RunnerPolicy", "metadata": {"name": "seven"},
                   "spec": {"settings": {"drift": {"batch": 7}}}}"#;
    user.write("json/policy.json", json);
    user.write("json/cases.json", format!("{{\n\t\"$schema\": \"x\",\n\t\"cases\": [\n\t\t{case}\n\t]\n}}"));
    user.write("json/jq.cases.json", format!("{{\"cases\": [{case}]}}\n").repeat(2));
    user.write("yaml/policy.yml", format!("---\napiVersion: v1\nkind: Namespace\n---\n{policy}---\n"));
    user.write("yaml/anchors.cases.YAML", format!("x-a: &a {case}\ncases: [*a, {{<<: *a, name: merged}}]"));
    user.write("yaml/documents.cases.yaml", format!("---\ncases: [{case}]\n...\n---\n# none\n---\ncases: [{case}]\n"));
    user.write("together/cases.yaml", format!("{policy}---\ncases: [{case}]"));
    user.run("pacer policy test").exits(0).says("8 passed, 0 failed");
}

#[test]
fn files_that_are_too_large_too_deep_or_alias_bombs_are_refused_quickly() {
    let level = |n: usize| format!("x-{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", "));
    let files = [
        ("large", format!("# {}", "x".repeat(1 << 20)), "is above the size limit of 1048576 bytes"),
        ("deep", format!("x-a: {}{}", "[".repeat(33), "]".repeat(33)), "the limits are 32 levels of nesting"),
        ("bottomless", format!("x-a: {}", "[".repeat(100_000)), "limit"),
        ("bomb", format!("x-0: &a0 [x]\n{}", (1..20).map(level).collect::<String>()), "aliases that expand to 100000"),
        ("twice", "policy: stock\npolicy: spot\n".into(), "duplicate"),
    ];
    for (name, text, message) in files {
        let user = User::new();
        user.write("cases.yaml", &text);
        user.write("policy.yaml", &text);
        for command in ["pacer policy test", "pacer policy eval policy.yaml scale"] {
            let started = Instant::now();
            user.run(command).refuses(message);
            assert!(started.elapsed() < Duration::from_secs(10), "{name} took {:?}", started.elapsed());
        }
    }
}
