//! Cuts a child's output into blocks of text, in bounded memory.
//!
//! A block is one or more whole lines and ends in a newline, or else it is the start of a line that goes on.

pub struct Lines {
    /// The start of a line whose end has not arrived.
    pending: Vec<u8>,
    /// Part of the current line has been handed on already.
    is_line_open: bool,
    longest: usize,
}

impl Lines {
    /// A line of more than `longest` bytes is handed on in pieces.
    pub fn new(longest: usize) -> Self {
        Self {
            pending: Vec::new(),
            is_line_open: false,
            longest,
        }
    }

    /// The block that these bytes complete, if any.
    pub fn push(&mut self, bytes: &[u8]) -> Option<String> {
        let old_length = self.pending.len();
        self.pending.extend_from_slice(bytes);
        match bytes.iter().rposition(|&byte| byte == b'\n') {
            Some(newline) => self.take(old_length + newline + 1),
            None if self.pending.len() > self.longest => self.unfinished_line(),
            None => None,
        }
    }

    /// What has arrived of the current line, such as a prompt.
    pub fn unfinished_line(&mut self) -> Option<String> {
        let cut_off_character = self
            .pending
            .utf8_chunks()
            .last()
            .map_or(0, |chunk| chunk.invalid().len());
        self.take(self.pending.len() - cut_off_character)
    }

    /// The last line, if the output did not end in a newline.
    pub fn finish(&mut self) -> Option<String> {
        if self.pending.is_empty() && !self.is_line_open {
            return None;
        }
        self.push(b"\n")
    }

    fn take(&mut self, length: usize) -> Option<String> {
        if length == 0 {
            return None;
        }
        let block = String::from_utf8_lossy(&self.pending[..length]).into_owned();
        self.pending.drain(..length);
        self.is_line_open = !block.ends_with('\n');
        Some(block)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use tfleet_base::testing::seeded;

    use super::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_blocks_add_up_to_the_output_however_it_arrives(
            output in vec(prop_oneof![Just(b"\n".to_vec()), Just("é😀".into()), vec(any::<u8>(), 1..4)], 0..40),
            chunk in 1..9_usize,
            longest in 1..12_usize,
        ) {
            let output = output.concat();
            let mut lines = Lines::new(longest);
            let mut joined = String::new();
            for bytes in output.chunks(chunk) {
                joined.extend(lines.push(bytes));
                prop_assert!(lines.pending.len() <= longest.max(chunk).max(3));
            }
            joined.extend(lines.finish());

            let mut expected = String::from_utf8_lossy(&output).into_owned();
            if !expected.is_empty() && !expected.ends_with('\n') {
                expected.push('\n');
            }
            prop_assert_eq!(joined, expected);
        }
    }
}
