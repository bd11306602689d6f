//! One SVG, with a panel of bars for each figure in which contenders are compared.

use crate::{
    contender::Contender,
    figures::{Figure, Samples, rounded},
    options::Sizes,
};

const PANELS: [Figure; 6] =
    [Figure::Burst, Figure::Memory, Figure::SteadyMedian, Figure::SteadyTail, Figure::Writes, Figure::Cpu];
const PANEL_WIDTH: usize = 420;
const PANEL_HEIGHT: usize = 130;
const ROW: usize = 22;
const MARGIN: usize = 16;
/// Where bars start, and how long the longest is.
const BARS_AT: f64 = 84.0;
const LONGEST: f64 = 260.0;

pub fn svg(samples: &Samples, sizes: &Sizes) -> String {
    let figures: Vec<Figure> = PANELS.into_iter().filter(|it| samples.0.contains_key(it)).collect();
    let (width, height) = (2 * PANEL_WIDTH + MARGIN, figures.len().div_ceil(2) * PANEL_HEIGHT + 2 * MARGIN);
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" role="img">"#
        ),
        "<title>Pacer and ARC side by side</title>".into(),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
    ];
    for (index, figure) in figures.into_iter().enumerate() {
        let (x, y) = (MARGIN + index % 2 * PANEL_WIDTH, MARGIN + index / 2 * PANEL_HEIGHT);
        lines.push(format!(r#"<g transform="translate({x} {y})">"#));
        lines.push(format!(r#"<text y="12" font-weight="bold">{}</text>"#, figure.title(sizes)));
        lines.extend(bars(samples, figure));
        lines.push("</g>".into());
    }
    let note = "Shorter is better. A bar is the median of the runs, and its line their range.";
    lines.push(format!(r#"<text x="{MARGIN}" y="{}" fill="dimgray">{note}</text>"#, height - MARGIN));
    lines.join("\n") + "\n</svg>\n"
}

fn bars(samples: &Samples, figure: Figure) -> Vec<String> {
    let results: Vec<_> =
        Contender::ALL.into_iter().filter_map(|it| Some((it, samples.summary(figure, it)?))).collect();
    let largest = results.iter().map(|(_, it)| it.most).fold(f64::MIN_POSITIVE, f64::max);
    let mut lines = Vec::new();
    for (row, (contender, summary)) in results.into_iter().enumerate() {
        let [length, least, most] = [summary.median, summary.least, summary.most].map(|it| it / largest * LONGEST);
        let colour = match contender {
            Contender::Floor => "#c9ced4",
            Contender::Pacer => "#2f81f7",
            Contender::ArcDefault | Contender::ArcTuned => "#e0a04a",
        };
        let top = (row + 1) * ROW;
        let (middle, baseline, from, to) = (top + 8, top + 13, BARS_AT + least, BARS_AT + most);
        lines.extend([
            format!(r#"<text y="{baseline}">{}</text>"#, contender.name()),
            format!(r#"<rect x="{BARS_AT}" y="{top}" width="{length:.1}" height="16" fill="{colour}"/>"#),
            format!(r#"<path d="M{from:.1} {middle}H{to:.1}" stroke="black"/>"#),
            format!(r#"<text x="{:.1}" y="{baseline}">{}</text>"#, to + 6.0, rounded(summary.median)),
        ]);
    }
    lines
}
