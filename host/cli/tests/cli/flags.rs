//! The reference of `pacer run` is its own help.

use std::process::Command;

#[test]
fn the_configuration_page_has_the_present_flags() {
    let help = Command::new(env!("CARGO_BIN_EXE_pacer")).args(["run", "--help"]).env_clear().output().unwrap();
    let help = String::from_utf8(help.stdout).unwrap();
    assert!(help.contains("--policy-dir"), "{help}");
    let help: Vec<&str> = help.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (introduction, _) = page.split_once("-->\n").unwrap();
    let wanted = format!("{introduction}-->\n\n```\n{}\n```\n", help.join("\n"));
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(path, wanted).unwrap();
    } else {
        assert!(page == wanted, "docs/configuration.md is out of date; run UPDATE=1 make test");
    }
}
