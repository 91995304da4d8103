//! Quoting for a POSIX shell.

use std::borrow::Cow;

use crate::error;
use crate::error::Result;

/// Quotes one word for a POSIX shell.
pub fn quote(word: &str) -> Result<Cow<'_, str>> {
    shlex::try_quote(word).map_err(|error| error!("a command cannot hold a NUL character").caused_by(error))
}

pub fn join<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<String> {
    let mut quoted = Vec::new();
    for word in words {
        quoted.push(quote(word)?);
    }
    Ok(quoted.join(" "))
}

/// The same for a login shell, which may be csh or fish. Those read line breaks, `!` and backslashes even inside quotes,
/// so a command with any of them travels escaped, for `sh` to restore.
pub fn for_login_shell<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<String> {
    let line = join(words)?;
    if !line.contains(['\n', '!', '\\']) {
        return Ok(line);
    }
    let mut escaped = String::new();
    for c in line.chars() {
        match c {
            '\n' | '!' | '\\' | '\'' => escaped += &format!("\\0{:03o}", u32::from(c)),
            _ => escaped.push(c),
        }
    }
    Ok(format!(r#"sh -c 'eval "$(printf %b "$1")"' sh '{escaped}'"#))
}

/// The command that runs one of our scripts on a host.
pub fn script(source: &str, arguments: &[&str]) -> Result<String> {
    for_login_shell(["sh", "-c", source, "sh"].iter().chain(arguments).copied())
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
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_shell_reads_a_quoted_word_back(word in "\\PC*") {
            prop_assert_eq!(shlex::split(&quote_for_reading(&word)), Some(vec![word]));
        }

        #[test]
        fn every_login_shell_hands_a_word_on(word in "[a0 '\"!\\\\\n\t$%*{}é^-]{0,12}") {
            let line = for_login_shell(["printf", "%s", &word]).unwrap();
            for shell in ["sh", "tcsh", "fish"] {
                let output = std::process::Command::new(shell).args(["-c", &line]).output().unwrap();
                prop_assert_eq!(&String::from_utf8_lossy(&output.stdout), &word, "{} -c {}", shell, line);
            }
        }
    }
}
