//! What a host or a group may be called.

use tfleet_base::error::Result;
use tfleet_base::{bail, limits};

/// Refuses a host's or group's name that no tool could use safely.
pub fn check_name(name: &str) -> Result<()> {
    if name.trim().is_empty() {
        bail!("the name is empty"; "give it a name");
    }
    if name.len() > limits::NAME_BYTES {
        bail!("the name is longer than the limit of {} bytes", limits::NAME_BYTES; "shorten it");
    }
    if name.starts_with('-') {
        bail!("the name {name:?} starts with `-`, which programs take for an option"; "rename it");
    }
    // Nearly every name is such, and holds neither of the following.
    if name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(());
    }
    if name.contains(char::is_control) {
        bail!("the name {name:?} holds a control character"; "rename it");
    }
    if name.trim() != name {
        bail!("the name {name:?} starts or ends with a space"; "rename it");
    }
    Ok(())
}

/// The text in the characters that every format and every shell takes as they are. It is empty if none is left.
pub fn plain_name(text: &str) -> String {
    let mut name = String::new();
    let mut has_gap = false;
    for c in text.chars() {
        if c.is_ascii_alphanumeric() {
            name.extend(has_gap.then_some('-'));
            name.push(c);
            has_gap = false;
        } else if "-._".contains(c) {
            name.push(c);
            has_gap = false;
        } else {
            has_gap = name.ends_with(|last: char| last.is_ascii_alphanumeric());
        }
    }
    name.trim_start_matches(['-', '.']).to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_run_of_other_characters_becomes_one_dash_between_words() {
        assert_eq!(plain_name(" Prod  Bastion (old)"), "Prod-Bastion-old");
        assert_eq!(plain_name(r#"module.w["a"].vm.this[0]"#), "module.w-a.vm.this-0");
        assert_eq!(plain_name("-\u{e9}"), "");
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn a_plain_name_is_valid_and_stays_as_it_is(text in "[a-b0-1 ._\\[\\]é\n-]{0,12}") {
            let name = plain_name(&text);
            prop_assert!(name.is_empty() || check_name(&name).is_ok());
            prop_assert_eq!(plain_name(&name), name);
        }
    }
}
