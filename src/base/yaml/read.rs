//! YAML into values, within the limits on nesting, size and alias expansion.

use serde::de::DeserializeOwned;

use crate::base::error::{Result, error};
use crate::base::limits;
use crate::base::secret::without_values;

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    let options = serde_saphyr::options! {
        // A snippet would show the lines around the fault, and they may hold a password.
        with_snippet: false,
        leading_zero_numbers_as_strings: true,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: limits::DOCUMENT_VALUES },
        budget: serde_saphyr::budget! {
            max_depth: limits::NESTING,
            max_nodes: limits::DOCUMENT_VALUES,
            max_events: 2 * limits::DOCUMENT_VALUES,
            max_aliases: limits::DOCUMENT_VALUES,
            max_merge_keys: limits::DOCUMENT_VALUES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let message = without_values(&error.to_string());
        if message.contains("budget") || message.contains("limit") {
            error!("the YAML is past a limit on nesting, size or alias expansion: {message}"; "flatten it or split it")
        } else {
            error!("invalid YAML: {message}"; "mend the file at that place")
        }
    })
}
