//! YAML into values, within the limits on nesting, size and alias expansion.

use serde::de::DeserializeOwned;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::error::Result;
use crate::json::big_integers;
use crate::{bail, error, limits, secret};

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    refuse_big_integers(text)?;
    let options = serde_saphyr::options! {
        // A snippet would show the lines around the error, and they may hold a password.
        with_snippet: false,
        leading_zero_numbers_as_strings: true,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: limits::DOCUMENT_VALUES },
        budget: serde_saphyr::budget! {
            max_depth: limits::NESTING,
            max_nodes: limits::DOCUMENT_VALUES,
            max_events: 2 * limits::DOCUMENT_VALUES,
            max_aliases: limits::DOCUMENT_VALUES,
            max_total_scalar_bytes: limits::DOCUMENT_BYTES,
            max_merge_keys: limits::DOCUMENT_VALUES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|cause| {
        let message = secret::without_values(&cause.render_with_formatter(&serde_saphyr::UserMessageFormatter));
        let error = if is_past_a_limit(cause.original_error()) {
            error!("the YAML is past a limit on nesting, size or alias expansion: {message}"; "flatten it or split it")
        } else {
            error!("invalid YAML: {message}"; "fix the file at that place")
        };
        error.caused_by(cause)
    })
}

/// The library would round one to a float.
fn refuse_big_integers(text: &str) -> Result<()> {
    if !big_integers::has_many_digits(text) {
        return Ok(());
    }
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if let Event::Scalar {
            value,
            style: ScalarStyle::Plain { .. },
            tag: None,
            ..
        } = event
            && big_integers::is_too_big(value.trim_start_matches('+'))
        {
            bail!("line {}: the integer there does not fit in 64 bits", span.start.line(); "put it in quotes");
        }
    }
    Ok(())
}

fn is_past_a_limit(error: &serde_saphyr::Error) -> bool {
    use serde_saphyr::Error::{
        AliasExpansionLimitExceeded, AliasReplayLimitExceeded, AliasReplayStackDepthExceeded, Budget, ExternalMessage,
    };
    use serde_saphyr::ExternalMessageSource::Parser;
    use serde_saphyr::granit_parser::ErrorKind::RecursionLimitExceeded;

    match error {
        Budget { .. }
        | AliasReplayLimitExceeded { .. }
        | AliasExpansionLimitExceeded { .. }
        | AliasReplayStackDepthExceeded { .. } => true,
        ExternalMessage { source, .. } => matches!(&**source, Parser(error) if *error.kind() == RecursionLimitExceeded),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn refusal(text: &str) -> String {
        parse::<Value>(text).unwrap_err().message
    }

    #[test]
    fn deep_nesting_is_past_a_limit_whichever_layer_finds_it() {
        for depth in [limits::NESTING + 1, 100_000] {
            // The main thread's stack. A test's own is too small for the parser's frames in a debug build.
            let thread = std::thread::Builder::new().stack_size(8 * limits::MIB);
            let text = "[".repeat(depth) + &"]".repeat(depth);
            let refusal = thread.spawn(move || refusal(&text)).unwrap().join().unwrap();
            assert!(refusal.starts_with("the YAML is past a limit"), "{refusal}");
        }
    }

    #[test]
    fn an_integer_past_64_bits_needs_quotes() {
        for digits in [20, 50].map(|length| "9".repeat(length)) {
            assert_eq!(
                refusal(&format!("a: 1\nb: [-{digits}]")),
                "line 2: the integer there does not fit in 64 bits"
            );
            assert_eq!(parse::<Value>(&format!("'{digits}' # {digits}")).unwrap(), digits);
        }
    }

    #[test]
    fn a_error_that_only_mentions_a_limit_is_invalid_yaml() {
        assert!(refusal("limit: 1\nlimit: 2").starts_with("invalid YAML"));
    }
}
