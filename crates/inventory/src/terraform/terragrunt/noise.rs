//! Terragrunt's stdout also carries what hooks and `run_cmd` print, before and after Terraform's own.

use serde::de::IgnoredAny;

/// The first JSON object that has `key` in it. Text that has the key and no such object is left for the parser to refuse.
pub fn json_with(key: &str, printed: &[u8]) -> Vec<u8> {
    let key = format!("\"{key}\"");
    let has_key = |text: &[u8]| text.windows(key.len()).any(|window| window == key.as_bytes());
    let mut rest = printed;
    while let Some(start) = rest.iter().position(|&byte| byte == b'{') {
        rest = &rest[start..];
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        let length = match values.next() {
            Some(Ok(_)) => values.byte_offset(),
            Some(Err(error)) if error.is_eof() => break,
            _ => 1,
        };
        if has_key(&rest[..length]) {
            return rest[..length].to_vec();
        }
        rest = &rest[length..];
    }
    if has_key(printed) { printed.to_vec() } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tfleet_base::testing::seeded;

    use super::*;

    #[test]
    fn noise_alone_is_nothing_and_half_a_state_is_not() {
        assert_eq!(json_with("serial", b"hook {\"a\": 1}\n"), b"");
        let half = b"{\"serial\": 1, \"outputs\": {\"a\": {}";
        assert_eq!(json_with("serial", half), half);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_object_is_found_in_any_noise(before in r#"([a-c {}]|\{"a": 1\}|\n){0,12}"#, after in "\\PC*") {
            let state = r#"{"serial": 1, "outputs": {"}": {}}}"#;
            prop_assert_eq!(json_with("serial", format!("{before}{state}{after}").as_bytes()), state.as_bytes());
        }
    }
}
