//! Keeps secrets out of what a person reads.
//!
//! A credential is held in one of the `secrecy` crate's types, which have no `Display` and a blank `Debug`.

use secrecy::{ExposeSecret, SecretString};

/// What a person sees in place of a sensitive value.
pub const MASK: &str = "(sensitive)";

/// A shorter credential would be found in every other word.
const SHORTEST_CREDENTIAL: usize = 4;

/// Endings of the names that providers and people give to secrets.
const SECRET_NAMES: [&str; 16] = [
    "password",
    "passwd",
    "_pass",
    "passphrase",
    "secret",
    "token",
    "private_key",
    "private_key_pem",
    "private_key_openssh",
    "private_key_pem_pkcs8",
    "access_key",
    "secret_key",
    "secret_string",
    "user_data",
    "user_data_base64",
    "custom_data",
];

pub fn is_named_like_a_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_NAMES.iter().any(|ending| name.ends_with(ending))
}

/// Drops the offending text from serde's `invalid type: string "…", expected …`, since it may be a secret.
pub fn without_values(message: &str) -> String {
    match (message.find("string \""), message.rfind("\", expected")) {
        (Some(start), Some(end)) if start < end => format!("{}string{}", &message[..start], &message[end + 1..]),
        _ => message.to_owned(),
    }
}

/// Drops the login and the query of every URL in a text.
pub fn without_credentials(text: &str) -> String {
    let mut shown = String::new();
    for piece in text.split_inclusive(char::is_whitespace) {
        let word = piece.trim_end();
        match word.split_once("://") {
            Some((scheme, rest)) => {
                let after_login = rest.rsplit_once('@').map_or(rest, |(_, after)| after);
                let before_query = after_login.split_once('?').map_or(after_login, |(before, _)| before);
                shown += &format!("{scheme}://{before_query}");
            }
            None => shown += word,
        }
        shown += &piece[word.len()..];
    }
    shown
}

/// Hides known credentials in a server's or a program's message, and those of any URL.
pub fn scrub(message: &str, credentials: &[SecretString]) -> String {
    let mut message = message.to_owned();
    for credential in credentials {
        let credential = credential.expose_secret();
        if credential.len() >= SHORTEST_CREDENTIAL {
            message = message.replace(credential, MASK);
        }
    }
    without_credentials(&message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_loses_its_login_and_query_and_the_rest_stays() {
        let text = "at https://me:p@ss@example.com/a?token=t\tand b?c";
        assert_eq!(without_credentials(text), "at https://example.com/a\tand b?c");
    }

    #[test]
    fn a_known_credential_is_hidden_unless_it_is_too_short_to_tell() {
        assert_eq!(
            scrub("bad abcd, abc", &["abcd".into(), "abc".into()]),
            "bad (sensitive), abc"
        );
    }

    #[test]
    fn a_value_of_the_wrong_type_is_not_repeated() {
        let message = r#"invalid type: string "a", expected "b", expected a map"#;
        assert_eq!(without_values(message), "invalid type: string, expected a map");
    }
}
