//! The reply headers that steer the client.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::HeaderMap;

use crate::RateLimit;

pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

pub(super) fn rate_limit(headers: &HeaderMap) -> Option<RateLimit> {
    Some(RateLimit {
        remaining: text(headers, "x-ratelimit-remaining")?.parse().ok()?,
        limit: text(headers, "x-ratelimit-limit").and_then(|limit| limit.parse().ok()),
        reset: text(headers, "x-ratelimit-reset").and_then(|reset| Timestamp::from_second(reset.parse().ok()?).ok()),
        resource: text(headers, "x-ratelimit-resource").map(str::to_owned),
    })
}

/// `Retry-After`, or else the time until a spent budget is reset. Dates count from the server's clock, not ours.
pub(super) fn wait_asked(headers: &HeaderMap) -> Option<Duration> {
    let now = text(headers, "date").and_then(http_date).unwrap_or_else(Timestamp::now);
    let until = |time: Timestamp| Duration::try_from(time.duration_since(now)).unwrap_or_default();
    let retry_after = text(headers, "retry-after").and_then(|value| match value.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => http_date(value).map(until),
    });
    retry_after.or_else(|| rate_limit(headers).filter(|limit| limit.remaining == 0)?.reset.map(until))
}

fn http_date(text: &str) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(text).ok()
}

/// The target of `Link: <…>; rel="next"`.
pub(crate) fn next_link(headers: &HeaderMap) -> Option<&str> {
    let values = headers.get_all("link").into_iter().filter_map(|value| value.to_str().ok());
    // Split at `<`, since a target may hold commas and semicolons.
    values.flat_map(|value| value.split('<').skip(1)).find_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        let mut relations = parameters
            .split([';', ','])
            .filter_map(|parameter| parameter.split_once('='))
            .filter(|(name, _)| name.trim().eq_ignore_ascii_case("rel"))
            .flat_map(|(_, value)| value.trim().trim_matches('"').split_whitespace());
        relations.any(|relation| relation.eq_ignore_ascii_case("next")).then_some(target)
    })
}
