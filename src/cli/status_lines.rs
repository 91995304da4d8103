//! The lines at the foot of a terminal that show what is going on now. All else that we print scrolls above them.

use std::io::Write;
use std::sync::Mutex;

use console::Term;
use tfleet_base::parallel::lock;

/// How many lines are drawn. The cursor is on the line below them.
static DRAWN: Mutex<usize> = Mutex::new(0);

/// Replaces the lines. None may wrap or scroll off the screen, or it could not be taken back.
pub fn draw(lines: &[String]) {
    let (height, width) = Term::stderr().size();
    let lines = &lines[..lines.len().min(usize::from(height).saturating_sub(1))];
    let mut text = String::new();
    for line in lines {
        text += &console::truncate_str(line, usize::from(width).saturating_sub(1), "…");
        text += "\n";
    }
    replace(&text, lines.len());
}

/// Takes the lines back and prints text in their place. The next `draw` brings them again.
pub fn print_above(text: &str) {
    replace(text, 0);
}

fn replace(text: &str, lines_to_take_back: usize) {
    let mut drawn = lock(&DRAWN);
    let erase = match *drawn {
        0 => String::new(),
        lines => format!("\r\x1b[{lines}A\x1b[J"),
    };
    // Nothing can be done about a stderr that is closed.
    let _ = std::io::stderr().write_all((erase + text).as_bytes());
    *drawn = lines_to_take_back;
}
