//! The results, as a Markdown table, as JSON and as a chart.

use std::{collections::BTreeMap, fs};

use anyhow::Result;
use pacer_testbed::process::write_atomically;
use serde_json::{Value, json};

use crate::{
    chart,
    contender::{self, Contender},
    figures::{Figure, Samples, rounded},
    options::Options,
    targets::{Verdict, verdicts},
    usage::Tally,
};

pub struct Report<'a> {
    options: &'a Options,
    samples: Samples,
    /// The requests behind a figure, in its latest run.
    items: BTreeMap<Figure, BTreeMap<Contender, Tally>>,
    machine: Value,
    pub failures: Vec<String>,
}

impl<'a> Report<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, samples: Samples::default(), items: BTreeMap::new(), machine: machine(), failures: Vec::new() }
    }

    pub fn add(&mut self, figure: Figure, contender: Contender, sample: f64) {
        eprintln!("  {}: {}", figure.title(&self.options.sizes), rounded(sample));
        self.samples.add(figure, contender, sample);
    }

    pub fn itemize(&mut self, figure: Figure, contender: Contender, tally: Tally) {
        self.items.entry(figure).or_default().insert(contender, tally);
    }

    pub fn save(&self) -> Result<()> {
        if let Some(file) = &self.options.json {
            write_atomically(&std::path::absolute(file)?, format!("{:#}\n", self.json()).as_bytes())?;
        }
        if let Some(file) = &self.options.chart {
            write_atomically(&std::path::absolute(file)?, chart::svg(&self.samples, &self.options.sizes).as_bytes())?;
        }
        Ok(())
    }

    fn json(&self) -> Value {
        let sizes = &self.options.sizes;
        let figures = self.samples.0.iter().map(|(&figure, contenders)| {
            let results: BTreeMap<_, _> = contenders.keys().map(|&it| (it, self.samples.summary(figure, it))).collect();
            json!({
                "figure": figure, "title": figure.title(sizes), "results": results,
                "targets": verdicts(figure, &self.samples, sizes), "requestsInLastRun": self.items.get(&figure),
            })
        });
        json!({
            "machine": self.machine, "sizes": sizes, "pacerArguments": self.options.pacer_arg,
            "arcTuning": self.options.arc.as_ref().map(contender::tuning),
            "figures": figures.collect::<Vec<_>>(), "failures": self.failures,
        })
    }

    pub fn table(&self) -> String {
        let measured = |contender: &Contender| self.samples.0.values().any(|it| it.contains_key(contender));
        let contenders: Vec<Contender> = Contender::ALL.into_iter().filter(measured).collect();
        let names = contenders.iter().map(|it| it.name());
        let mut rows = vec![["Median (range)"].into_iter().chain(names).chain(["Target"]).map(String::from).collect()];
        for &figure in self.samples.0.keys() {
            let cell = |it: &Contender| self.samples.summary(figure, *it).map(|it| it.to_string()).unwrap_or_default();
            let targets: Vec<String> = verdicts(figure, &self.samples, &self.options.sizes).iter().map(word).collect();
            let cells = contenders.iter().map(cell).chain([targets.join("; ")]);
            rows.push([figure.title(&self.options.sizes)].into_iter().chain(cells).collect::<Vec<_>>());
        }
        // The last column is long, and is left ragged.
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..=contenders.len()).map(widest).chain([6]).collect();
        rows.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
        let line = |row: &Vec<String>| {
            let cells: Vec<String> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            format!("| {} |\n", cells.join(" | "))
        };
        rows.iter().map(line).collect()
    }
}

fn word(verdict: &Verdict) -> String {
    match verdict.met.zip(verdict.limit) {
        Some((true, _)) => format!("{}: met", verdict.target),
        Some((false, limit)) => format!("{}: **missed** ({})", verdict.target, rounded(limit.max(0.0))),
        None => format!("{}: not measured", verdict.target),
    }
}

fn machine() -> Value {
    let read = |file: &str| fs::read_to_string(format!("/proc/{file}")).unwrap_or_default();
    let field = |file: &str, name: &str| {
        read(file).lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()))
    };
    json!({
        "processor": field("cpuinfo", "model name"),
        "cores": std::thread::available_parallelism().map(usize::from).ok(),
        "memory": field("meminfo", "MemTotal"),
        "kernel": read("sys/kernel/osrelease").trim(),
        "loadAtStart": read("loadavg").split_whitespace().next(),
        "releaseBuild": !cfg!(debug_assertions),
    })
}
