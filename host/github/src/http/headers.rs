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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    proptest! {
        #[test]
        fn the_next_link_is_found_among_others(
            target in "https://x/[a-z?=&,;]{0,20}",
            relation in "; ?(rel=next|rel=\"next\"|REL=\"last Next\"|title=\"a\"; rel=\"next\")",
            before in "(<https://x/next>; rel=\"(prev|nextish)\", ){0,2}",
            after in "(, <https://x/9>; rel=\"last\")?",
        ) {
            let with = headers(&[("link", &format!("{before}<{target}>{relation}{after}"))]);
            prop_assert_eq!(next_link(&with), Some(&*target));
            let without = headers(&[("link", &format!("{before}{after}"))]);
            prop_assert_eq!(next_link(&without), None);
        }

        #[test]
        fn retry_after_is_the_same_in_seconds_and_as_a_date(now in 0i64..4_000_000_000, wait in 0u32..100_000) {
            let date = |second| Timestamp::from_second(second).unwrap().strftime("%a, %d %b %Y %T GMT").to_string();
            for value in [wait.to_string(), date(now + i64::from(wait))] {
                let asked = wait_asked(&headers(&[("date", &date(now)), ("retry-after", &value)]));
                prop_assert_eq!(asked, Some(Duration::from_secs(wait.into())));
            }
        }

        #[test]
        fn garbage_asks_for_no_wait_and_links_nowhere(text in "-[1-9]{1,30}|inf|NaN|1e999|[a-qs-z<>;,=\" ]{0,30}") {
            let headers = headers(&[("retry-after", &text), ("link", &text)]);
            prop_assert_eq!((wait_asked(&headers), next_link(&headers)), (None, None));
        }
    }
}
