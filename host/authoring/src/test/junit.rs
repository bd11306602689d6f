//! The JUnit report that CI systems show.

use std::path::PathBuf;

use super::{Outcome, Status};

pub fn report(files: &[(PathBuf, Vec<Outcome>)]) -> String {
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    let all = totals(files.iter().flat_map(|(_, outcomes)| outcomes));
    xml += &format!("<testsuites name=\"pacer policy test\" {all}>\n");
    for (file, outcomes) in files {
        let file = escape(&file.to_string_lossy());
        xml += &format!("  <testsuite name=\"{file}\" {}>\n", totals(outcomes.iter()));
        for Outcome { name, line, time, status } in outcomes {
            let (name, time) = (escape(name), time.as_secs_f64());
            xml += &format!(
                "    <testcase name=\"{name}\" classname=\"{file}\" file=\"{file}\" line=\"{line}\" time=\"{time:.6}\""
            );
            xml += &match status {
                Status::Passed => "/>\n".into(),
                Status::Failed(lines) => {
                    let summary = lines.iter().take(3).flat_map(|line| line.split_whitespace()).collect::<Vec<_>>();
                    problem("failure", &summary.join(" "), &lines.join("\n"))
                }
                Status::Broken(message) => problem("error", message, message),
            };
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn problem(tag: &str, summary: &str, text: &str) -> String {
    format!(">\n      <{tag} message=\"{}\">{}</{tag}>\n    </testcase>\n", escape(summary), escape(text))
}

fn totals<'a>(outcomes: impl Iterator<Item = &'a Outcome> + Clone) -> String {
    let count = |counts: fn(&Status) -> bool| outcomes.clone().filter(|outcome| counts(&outcome.status)).count();
    let (failures, errors) = (count(|it| matches!(it, Status::Failed(_))), count(|it| matches!(it, Status::Broken(_))));
    let time = outcomes.clone().fold(0.0, |sum, outcome| sum + outcome.time.as_secs_f64());
    format!("tests=\"{}\" failures=\"{failures}\" errors=\"{errors}\" time=\"{time:.6}\"", count(|_| true))
}

/// XML cannot hold most control characters, not even as references.
fn escape(text: &str) -> String {
    let forbidden = |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}');
    let text = text.replace(forbidden, "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
