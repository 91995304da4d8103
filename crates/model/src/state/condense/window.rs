//! Reads JSON that comes in pieces, of which only a few are held at a time.

use jiter::{Jiter, JiterError};
use tfleet_base::limits;

/// A larger value, such as an output, is left to the plain way of reading.
const LARGEST_VALUE: usize = 32 * limits::MIB;

pub struct Window<Pieces> {
    pieces: Pieces,
    /// The piece that is being read, after what was left of the one before.
    text: Vec<u8>,
    position: usize,
    dropped: usize,
}

/// What a window shows.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub text: &'a [u8],
    /// All before this has been read.
    pub position: usize,
    /// How many bytes came before `text`.
    pub dropped: usize,
}

impl<Pieces: Iterator<Item = Vec<u8>>> Window<Pieces> {
    pub fn new(pieces: Pieces) -> Self {
        Self {
            pieces,
            text: Vec::new(),
            position: 0,
            dropped: 0,
        }
    }

    /// `read` returns a value and the position after it. Any failure may be for want of more text, so it then tries
    /// again with twice as much.
    pub fn read<T>(&mut self, mut read: impl FnMut(View) -> Option<(T, usize)>) -> Option<T> {
        loop {
            let view = View {
                text: &self.text,
                position: self.position,
                dropped: self.dropped,
            };
            if let Some((value, end)) = read(view) {
                self.position = end;
                return Some(value);
            }
            self.widen()?;
        }
    }

    /// The same with a parser at the start of the unread text.
    pub fn parse<T>(&mut self, mut parse: impl FnMut(&mut Jiter) -> Result<T, JiterError>) -> Option<T> {
        self.read(|View { text, position, .. }| {
            let mut json = Jiter::new(&text[position..]);
            Some((parse(&mut json).ok()?, position + json.current_index()))
        })
    }

    /// Nothing but white space may follow.
    pub fn finish(self) -> Option<()> {
        let mut rest = self.text.into_iter().skip(self.position).chain(self.pieces.flatten());
        rest.all(|byte| b" \t\r\n".contains(&byte)).then_some(())
    }

    #[cold]
    fn widen(&mut self) -> Option<()> {
        self.text.drain(..self.position);
        self.dropped += self.position;
        self.position = 0;
        let unread = self.text.len();
        while self.text.len() <= 2 * unread
            && let Some(piece) = self.pieces.next()
        {
            self.text.extend_from_slice(&piece);
        }
        (self.text.len() > unread && unread <= LARGEST_VALUE).then_some(())
    }
}
