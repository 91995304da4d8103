//! The forms that a secret takes on its way through shells, templates and logs.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What Python and Go escape in a query, what Jinja's `urlencode` does, and what JavaScript does.
const URL_ESCAPES: [&AsciiSet; 3] = [
    UNRESERVED,
    &UNRESERVED.remove(b'/'),
    &UNRESERVED
        .remove(b'!')
        .remove(b'\'')
        .remove(b'(')
        .remove(b')')
        .remove(b'*'),
];
/// `base64` starts a new line after this many.
const BYTES_IN_BASE64_LINE: usize = 57;

/// One line as it is, and escaped. Each form may be escaped once more, since tools print their results as JSON.
pub fn escaped(line: &str) -> Vec<String> {
    let mut forms = vec![line.to_owned()];
    if line.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return forms;
    }
    // Python's shlex, other shell quoting, YAML and SQL, and Puppet.
    for quote in [r#"'"'"'"#, r"'\''", "''", r"\'"] {
        forms.push(line.replace('\'', quote));
    }
    forms.push(in_python(line));
    forms.extend(in_json(line));
    for escapes in URL_ESCAPES {
        let encoded = utf8_percent_encode(line, escapes).to_string();
        forms.push(encoded.replace("%20", "+"));
        forms.push(encoded);
    }
    forms.sort_unstable();
    forms.dedup();
    let quoted: Vec<String> = forms.iter().flat_map(|form| in_json(form)).collect();
    forms.extend(quoted);
    forms.sort_unstable();
    forms.dedup();
    // Ansible's -vvv prints that JSON as Python's bytes.
    let printed: Vec<String> = forms.iter().map(|form| in_python(form)).collect();
    forms.extend(printed);
    forms
}

fn in_python(text: &str) -> String {
    text.replace('\\', r"\\").replace('\'', r"\'")
}

/// As most write it, as Python does, and as Go does.
fn in_json(text: &str) -> [String; 3] {
    let quoted = Value::from(text).to_string();
    let plain = &quoted[1..quoted.len() - 1];
    [
        plain.to_owned(),
        with_unicode_escapes(plain, |c| !c.is_ascii()),
        with_unicode_escapes(plain, |c| "<>&".contains(c)),
    ]
}

fn with_unicode_escapes(text: &str, is_escaped: fn(char) -> bool) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if !is_escaped(character) {
            escaped.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            write!(escaped, "\\u{unit:04x}").expect("a string takes any text");
        }
    }
    escaped
}

/// The base64 of the secret alone.
pub fn whole_base64(secret: &str) -> String {
    STANDARD.encode(secret)
}

/// What base64 makes of the secret wherever it stands in a longer text, as in `user:secret`. A character that shares
/// its bits with a neighbour is left out.
pub fn base64_within(secret: &str) -> Vec<String> {
    let mut forms = Vec::new();
    for bytes_before in 0..3_usize {
        let encoded = STANDARD_NO_PAD.encode([&[0, 0][..bytes_before], secret.as_bytes()].concat());
        let own = (bytes_before * 8).div_ceil(6)..(bytes_before + secret.len()) * 8 / 6;
        forms.push(encoded[own].to_owned());
    }
    let for_urls: Vec<String> = forms.iter().map(|it| it.replace('+', "-").replace('/', "_")).collect();
    forms.extend(for_urls);
    if secret.len() > BYTES_IN_BASE64_LINE {
        for line in secret.as_bytes().chunks(BYTES_IN_BASE64_LINE) {
            forms.push(STANDARD_NO_PAD.encode(line)[..line.len() * 8 / 6].to_owned());
        }
    }
    forms
}
