//! How a container misbehaves: words in its image tag, joined by `_`, or in `SIM_BEHAVIOR`, joined by commas.

use std::time::Duration;

use k8s_openapi::api::core::v1::Container;

use crate::github::seconds;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Behavior {
    /// Exits with this code after this long. A runner takes no job meanwhile.
    pub exit: Option<(i32, Duration)>,
    /// Runs for ever. A runner never connects, and an init container never completes.
    pub hang: bool,
    /// A runner stays up after its job, and after its registration is removed.
    pub never_exit: bool,
    pub unpullable: bool,
    pub slow_start: Duration,
    pub slow_stop: Duration,
    /// The kubelet refuses the pod with this reason.
    pub rejected: Option<&'static str>,
    /// A word of `SIM_BEHAVIOR` that means nothing.
    pub unknown: Option<String>,
}

impl Behavior {
    pub fn of(container: &Container) -> Self {
        let mut behavior = Self::default();
        let tag = container.image.as_deref().and_then(|image| image.rsplit_once(':')).map_or("", |(_, tag)| tag);
        tag.split('_').for_each(|word| _ = behavior.add(word));
        let variables = container.env.iter().flatten().filter(|variable| variable.name == "SIM_BEHAVIOR");
        for word in variables.filter_map(|variable| variable.value.as_deref()).flat_map(|value| value.split(',')) {
            if !word.trim().is_empty() && behavior.add(word.trim()).is_none() {
                behavior.unknown = Some(word.to_owned());
            }
        }
        behavior
    }

    fn add(&mut self, word: &str) -> Option<()> {
        let duration = |text: &str| seconds::from_f64(text.parse().ok()?).ok();
        match word.split('-').collect::<Vec<_>>()[..] {
            ["exit", code] => self.exit = Some((code.parse().ok()?, Duration::ZERO)),
            ["exit", code, "after", wait] => self.exit = Some((code.parse().ok()?, duration(wait)?)),
            ["hang"] => self.hang = true,
            ["never", "exit"] => self.never_exit = true,
            ["unpullable"] => self.unpullable = true,
            ["slow", "start", wait] => self.slow_start = duration(wait)?,
            ["slow", "stop", wait] => self.slow_stop = duration(wait)?,
            ["evicted"] => self.rejected = Some("Evicted"),
            ["out", "of", "pods"] => self.rejected = Some("OutOfpods"),
            _ => return None,
        }
        Some(())
    }
}
