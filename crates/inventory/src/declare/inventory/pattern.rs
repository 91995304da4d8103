//! A host as an inventory writes it: `web[01:20].example.com:2222`.

use std::net::Ipv6Addr;
use std::sync::LazyLock;

use fancy_regex::Regex;
use tfleet_base::error::{Error, Result};
use tfleet_base::{bail, error, limits};

const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// The names, and the port that they share.
pub fn expand(pattern: &str) -> Result<(Vec<String>, Option<u64>)> {
    if pattern.len() > 2 * limits::NAME_BYTES {
        bail!("the name is longer than the limit of {} bytes", limits::NAME_BYTES; "shorten it");
    }
    let (mut rest, port) = split_port(pattern);
    if port.is_none() && pattern.ends_with(':') {
        bail!("the host `{pattern}` ends in `:`"; "give a port after it, or remove it");
    }
    let mut names = vec![String::new()];
    while let Some((head, after)) = rest.split_once('[') {
        let (bounds, tail) = after.split_once(']').ok_or_else(malformed)?;
        let members = range(bounds)?;
        if names.len() * members.len() > limits::HOSTS {
            return Err(limits::too_many_hosts());
        }
        let longer = |name: &String| Vec::from_iter(members.iter().map(|member| format!("{name}{head}{member}")));
        names = names.iter().flat_map(longer).collect();
        rest = tail;
    }
    Ok((names.into_iter().map(|name| name + rest).collect(), port))
}

/// What is no address without its port is taken whole for a name.
fn split_port(pattern: &str) -> (&str, Option<u64>) {
    let Some((host, digits)) = pattern.rsplit_once(':') else {
        return (pattern, None);
    };
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let is_address = match bracketed {
        Some(inner) => without_ranges(inner).parse::<Ipv6Addr>().is_ok() || is_host_name(inner),
        None => is_host_name(host),
    };
    match digits.parse() {
        Ok(port) if is_address && !digits.starts_with('+') => (bracketed.unwrap_or(host), Some(port)),
        _ => (pattern, None),
    }
}

fn without_ranges(host: &str) -> String {
    static RANGE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)\[([a-z]:[a-z]|[0-9]+:[0-9]+)(:[0-9]+)?\]").expect("the pattern is valid"));
    RANGE.replace_all(host, "1").into_owned()
}

fn is_host_name(host: &str) -> bool {
    let is_label = |label: &str| {
        let has_good_ends = !label.starts_with('-') && label.ends_with(char::is_alphanumeric);
        has_good_ends && label.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
    };
    without_ranges(host).split('.').all(is_label)
}

fn range(bounds: &str) -> Result<Vec<String>> {
    let (first, last, step) = match bounds.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (
            first,
            last,
            step.parse().ok().filter(|step| *step > 0).ok_or_else(malformed)?,
        ),
        _ => return Err(malformed()),
    };
    let first = if first.is_empty() { "0" } else { first };
    let place = |letter: &str| LETTERS.find(letter).filter(|_| letter.len() == 1);
    if let (Some(first), Some(last)) = (place(first), place(last)) {
        let letters = LETTERS
            .get(first..=last)
            .filter(|_| first <= last)
            .ok_or_else(malformed)?;
        return Ok(letters.chars().step_by(step).map(String::from).collect());
    }
    let width = if first.starts_with('0') { first.len() } else { 1 };
    if width > 1 && width != last.len() {
        bail!("the ends of the range `[{bounds}]` differ in length"; "pad both with zeros, or neither");
    }
    let (Ok(first), Ok(last)) = (first.parse::<u64>(), last.parse::<u64>()) else {
        return Err(malformed());
    };
    let numbers = (first..=last).step_by(step).take(limits::HOSTS + 1);
    Ok(numbers.map(|number| format!("{number:0width$}")).collect())
}

fn malformed() -> Error {
    error!("a range in the host's name is malformed"; "write it like `[01:20]`, `[a:f]` or `[0:10:2]`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_and_ports() {
        for (pattern, names, port) in [
            (
                "web[08:10].example:2222",
                "web08.example web09.example web10.example",
                Some(2222),
            ),
            ("[a:e:2]-[:1]", "a-0 a-1 c-0 c-1 e-0 e-1", None),
            ("2001:db8::1", "2001:db8::1", None),
            ("[2001:db8::[1:2]]:22", "2001:db8::1 2001:db8::2", Some(22)),
            ("odd_:22", "odd_:22", None),
            ("none[2:1]", "", None),
        ] {
            let expanded = expand(pattern).unwrap();
            assert_eq!((expanded.0.join(" ").as_str(), expanded.1), (names, port));
        }
        for pattern in [
            "a[1]",
            "a[01:100]",
            "a[f:a]",
            "a[1:2:0]",
            "a[1:2",
            "a:",
            "a[1:999][1:999]",
            "a[0:99999999999]",
        ] {
            assert!(expand(pattern).is_err(), "{pattern}");
        }
    }
}
