//! Keeps secrets out of what a person reads.

/// Drops the offending text from serde's `invalid type: string "…", expected …`, since it may be a secret.
pub fn without_values(message: &str) -> String {
    match (message.find("string \""), message.rfind("\", expected")) {
        (Some(start), Some(end)) if start < end => format!("{}string{}", &message[..start], &message[end + 1..]),
        _ => message.to_owned(),
    }
}

/// What a person sees in place of a sensitive value.
pub const MASK: &str = "(sensitive)";

/// Hides the secrets, and the login and query of any URL.
pub fn scrub(message: &str, secrets: &[String]) -> String {
    let long_enough = secrets.iter().filter(|secret| secret.len() >= 4);
    let message = long_enough.fold(message.to_owned(), |message, secret| message.replace(secret, MASK));
    let word = |word: &str| match word.split_once("://") {
        Some((scheme, rest)) => {
            let rest = rest.rsplit_once('@').map_or(rest, |(_, place)| place);
            let trailing_space = &word[word.trim_end().len()..];
            format!("{scheme}://{}{trailing_space}", rest.split('?').next().unwrap_or_default().trim_end())
        }
        None => word.to_owned(),
    };
    message.split_inclusive(char::is_whitespace).map(word).collect()
}
