//! A scrape of the operator's metrics.

#[derive(Debug)]
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// The lines of the series with this name that have all these labels.
    pub fn series(&self, name: &str, labels: &[(&str, &str)]) -> Vec<&str> {
        let named = |line: &&str| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' ']));
        let has = |line: &str, (key, value): &(&str, &str)| {
            ['{', ','].iter().any(|lead| line.contains(&format!("{lead}{key}=\"{value}\"")))
        };
        self.text.lines().filter(named).filter(|line| labels.iter().all(|label| has(line, label))).collect()
    }

    /// The sum of those series, if there is any.
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let values =
            self.series(name, labels).into_iter().filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        values.reduce(|sum, value| sum + value)
    }
}
