//! Two fifths of a state that Terraform writes are the spaces at the start of its lines.

/// Appends JSON, or any piece of it, without the spaces after its line ends. No JSON string holds a line end, so this
/// changes neither a value nor the line of a fault.
pub fn append_unindented(out: &mut Vec<u8>, json: &[u8]) {
    let mut start = 0;
    for line_end in memchr::memchr_iter(b'\n', json) {
        out.extend_from_slice(&json[start..=line_end]);
        start = line_end + 1 + leading_spaces(&json[line_end + 1..]);
    }
    out.extend_from_slice(&json[start..]);
}

/// It compares 16 bytes at once, and so may miss a few spaces at the very end.
fn leading_spaces(text: &[u8]) -> usize {
    const SPACES: u128 = u128::from_le_bytes([b' '; 16]);
    let mut count = 0;
    for &chunk in text.as_chunks().0 {
        let differences = u128::from_le_bytes(chunk) ^ SPACES;
        count += differences.trailing_zeros() as usize / 8;
        if differences != 0 {
            break;
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_spaces_go_and_the_lines_stay() {
        let mut out = Vec::new();
        append_unindented(
            &mut out,
            format!("[\r\n{:20}1,\n\n  \"  a  long  text\"]", "").as_bytes(),
        );
        assert_eq!(out, b"[\r\n1,\n\n\"  a  long  text\"]");
    }

    proptest! {
        #![proptest_config(crate::base::testing::seeded())]

        #[test]
        fn a_text_keeps_its_value_wherever_it_is_cut(word in "[ a\n\"\\\\]{0,40}", cut in 0..200_usize) {
            let value = json!({&word: [[[[[[[[[{"k": &word}]]]]]]]], 1]});
            let text = serde_json::to_vec_pretty(&value).unwrap();
            let (first, second) = text.split_at(cut);
            let mut out = Vec::new();
            append_unindented(&mut out, first);
            append_unindented(&mut out, second);
            prop_assert_eq!(serde_json::from_slice::<Value>(&out).unwrap(), value);
        }
    }
}
