//! Quoting for a POSIX shell.

use std::borrow::Cow;

use crate::base::error::{Result, error};

/// Quotes one word for a POSIX shell.
pub fn quote(word: &str) -> Result<Cow<'_, str>> {
    shlex::try_quote(word).map_err(|fault| error!("a command cannot hold a NUL character").caused_by(fault))
}

pub fn join<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<String> {
    let mut quoted = Vec::new();
    for word in words {
        quoted.push(quote(word)?);
    }
    Ok(quoted.join(" "))
}

/// Quotes one word for a person to read and paste. Unlike [`quote`], it leaves `-var=n=2` bare.
pub fn quote_for_reading(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_=./:@,+".contains(c));
    if is_plain {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_shell_reads_a_quoted_word_back(word in "\\PC*") {
            prop_assert_eq!(shlex::split(&quote_for_reading(&word)), Some(vec![word]));
        }
    }
}
