//! The lines at the foot of a terminal that show what is going on now. All else that we print scrolls above them.

use std::io::Write;
use std::sync::Mutex;
use std::time::Instant;

use console::Term;
use tfleet_base::parallel::lock;

static SCREEN: Mutex<Screen> = Mutex::new(Screen {
    drawn: 0,
    last_printed: None,
});

struct Screen {
    /// How many lines are drawn. The cursor is on the line below them.
    drawn: usize,
    last_printed: Option<Instant>,
}

/// Replaces the lines. None may wrap or scroll off the screen, or it could not be taken back.
pub fn draw(lines: &[String]) {
    let (height, width) = Term::stderr().size();
    let lines = &lines[..lines.len().min(usize::from(height).saturating_sub(1))];
    let mut text = String::new();
    for line in lines {
        text += &console::truncate_str(line, usize::from(width).saturating_sub(1), "…");
        text += "\x1b[K\r\n";
    }
    let mut screen = lock(&SCREEN);
    if screen.drawn > 0 && screen.drawn == lines.len() {
        // A step may have written a question on the cursor's line, which has to stay.
        write(&format!("\x1b7\r\x1b[{}A{text}\x1b8", screen.drawn));
    } else {
        screen.replace(&text, lines.len());
    }
}

/// Lets the lines stand for good, since something has been written below them.
pub fn leave() {
    lock(&SCREEN).drawn = 0;
}

pub fn last_printed() -> Option<Instant> {
    lock(&SCREEN).last_printed
}

/// Takes the lines back and prints text in their place. The next `draw` brings them again.
pub fn print_above(text: &str) {
    let mut screen = lock(&SCREEN);
    screen.replace(text, 0);
    screen.last_printed = Some(Instant::now());
}

impl Screen {
    fn replace(&mut self, text: &str, lines_to_take_back: usize) {
        let erase = match self.drawn {
            0 => String::new(),
            lines => format!("\r\x1b[{lines}A\x1b[J"),
        };
        write(&(erase + text));
        self.drawn = lines_to_take_back;
    }
}

/// Nothing can be done about a stderr that is closed.
fn write(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
