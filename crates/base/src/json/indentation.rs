//! Two fifths of a state that Terraform writes are the spaces at the start of its lines.

use wide::u8x16;

/// One bit of a `u64` stands for each of its bytes.
const BLOCK: usize = 64;

/// Appends JSON, or any piece of it, without the spaces after its line ends, but for those of its last few lines. No
/// JSON string holds a line end, so this changes neither a value nor the line of a fault.
pub fn append_unindented(out: &mut Vec<u8>, mut json: &[u8]) {
    let mut starts_in_indentation = 0;
    while let Some(ahead) = json.first_chunk::<{ 2 * BLOCK }>() {
        let (line_ends, spaces) = (bits_of(b'\n', ahead), bits_of(b' ', ahead));
        // Adding a bit at the start of a run of bits clears that run.
        let indentation = spaces & !spaces.wrapping_add(line_ends << 1 | starts_in_indentation);
        starts_in_indentation = (line_ends | indentation) >> (BLOCK - 1);
        let mut kept = !indentation;
        while kept != 0 {
            let start = kept.trailing_zeros() as usize;
            let end = out.len() + (kept >> start).trailing_ones() as usize;
            // A copy of a fixed size takes half the time of one that fits.
            out.extend_from_slice(&ahead[start..start + BLOCK]);
            out.truncate(end);
            kept &= kept.wrapping_add(1 << start);
        }
        json = &json[BLOCK..];
    }
    out.extend_from_slice(json);
}

/// Where a byte is in the first block of a text.
fn bits_of(byte: u8, text: &[u8; 2 * BLOCK]) -> u64 {
    let mut bits = 0;
    for (position, &lane) in text[..BLOCK].as_chunks().0.iter().enumerate() {
        let found = u8x16::from_array(lane).simd_eq(u8x16::splat(byte));
        bits |= u64::from(found.to_bitmask()) << (16 * position);
    }
    bits
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_carriage_return_an_empty_line_and_the_spaces_in_a_text_stay() {
        let end = "z".repeat(2 * BLOCK);
        let mut out = Vec::new();
        append_unindented(
            &mut out,
            format!("[\r\n{:20}1,\n\n  \"  a  long  text\"]{end}", "").as_bytes(),
        );
        assert_eq!(
            out.strip_suffix(end.as_bytes()).unwrap(),
            b"[\r\n1,\n\n\"  a  long  text\"]"
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_spaces_go_and_the_lines_stay(lines in prop::collection::vec((0..150_usize, "(a[ a\r]{0,90})?"), 0..20)) {
            let last = "z".repeat(2 * BLOCK);
            let indented: String = lines.iter().map(|(width, line)| format!("\n{:width$}{line}", "")).collect();
            let expected: String = lines.iter().map(|(_, line)| format!("\n{line}")).collect();
            let mut out = Vec::new();
            append_unindented(&mut out, format!(" {indented}{last}").as_bytes());
            prop_assert_eq!(String::from_utf8(out).unwrap(), format!(" {expected}{last}"));
        }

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
