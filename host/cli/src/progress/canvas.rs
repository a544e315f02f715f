//! Draws the live panel through [`STDERR`], so that a frozen terminal cannot keep a signal from
//! ending the process.

use std::io;

use console::Term;
use indicatif::{ProgressDrawTarget, TermLike};
use parking_lot::Mutex;

use crate::streams::STDERR;

const MOST_FRAMES_A_SECOND: u8 = 20;

/// Hidden unless stderr is a terminal that can move its cursor.
pub fn draw_target() -> ProgressDrawTarget {
    match ProgressDrawTarget::stderr().is_hidden() {
        true => ProgressDrawTarget::hidden(),
        false => {
            ProgressDrawTarget::term_like_with_hz(Box::<Canvas>::default(), MOST_FRAMES_A_SECOND)
        }
    }
}

/// Gathers a frame, and writes it whole.
#[derive(Debug, Default)]
struct Canvas {
    frame: Mutex<String>,
}

impl Canvas {
    /// `direction` is the last letter of the ANSI sequence.
    fn move_cursor(&self, steps: usize, direction: char) -> io::Result<()> {
        if steps == 0 { Ok(()) } else { self.write_str(&format!("\x1b[{steps}{direction}")) }
    }
}

impl TermLike for Canvas {
    fn width(&self) -> u16 {
        Term::stderr().size().1
    }

    fn height(&self) -> u16 {
        Term::stderr().size().0
    }

    fn move_cursor_up(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'A')
    }

    fn move_cursor_down(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'B')
    }

    fn move_cursor_right(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'C')
    }

    fn move_cursor_left(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'D')
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(&format!("{text}\n"))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.frame.lock().push_str(text);
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\r\x1b[2K")
    }

    fn flush(&self) -> io::Result<()> {
        let frame = std::mem::take(&mut *self.frame.lock());
        STDERR.write(frame.as_bytes())
    }
}
