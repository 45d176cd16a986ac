//! The terminal, taken over for as long as `weir top` runs.

use std::io::{self, Write};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{Event, KeyCode, KeyModifiers};
use crossterm::style::Print;
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{execute, queue};
use tokio::sync::mpsc;

use super::Line;
use crate::output::bold;

pub(super) enum Key {
    Quit,
    Next,
    Number(usize),
    /// Anything else after which the screen should be drawn again.
    Other,
}

pub(super) struct Screen {
    pub(super) keys: mpsc::Receiver<Key>,
}

fn key(event: Event) -> Key {
    let Event::Key(press) = event else { return Key::Other };
    match press.code {
        KeyCode::Char('q') | KeyCode::Esc => Key::Quit,
        KeyCode::Char('c') if press.modifiers == KeyModifiers::CONTROL => Key::Quit,
        KeyCode::Tab => Key::Next,
        KeyCode::Char(c) => c.to_digit(10).map_or(Key::Other, |digit| Key::Number(digit as usize)),
        _ => Key::Other,
    }
}

impl Screen {
    pub(super) fn take() -> io::Result<Self> {
        let (sender, keys) = mpsc::channel(16);
        terminal::enable_raw_mode()?;
        let screen = Self { keys };
        execute!(io::stdout(), EnterAlternateScreen, Hide)?;
        std::thread::spawn(move || {
            while crossterm::event::read()
                .is_ok_and(|event| sender.blocking_send(key(event)).is_ok())
            {}
        });
        Ok(screen)
    }

    /// Columns and rows.
    pub(super) fn size(&self) -> (usize, usize) {
        let size = terminal::size().ok().filter(|(columns, rows)| *columns > 0 && *rows > 0);
        size.map_or((80, 24), |(columns, rows)| (columns.into(), rows.into()))
    }

    pub(super) fn draw(&self, lines: &[Line]) -> io::Result<()> {
        let ((columns, rows), mut frame) = (self.size(), Vec::new());
        for (row, line) in (0..).zip(lines.iter().take(rows)) {
            let text: String = line.text.chars().take(columns).collect();
            let text = if line.is_heading { bold(&text) } else { text };
            queue!(frame, MoveTo(0, row), Clear(ClearType::CurrentLine), Print(text))?;
        }
        if lines.len() < rows {
            queue!(frame, MoveTo(0, lines.len() as u16), Clear(ClearType::FromCursorDown))?;
        }
        io::stdout().write_all(&frame)?;
        io::stdout().flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        _ = execute!(io::stdout(), Show, LeaveAlternateScreen);
        _ = terminal::disable_raw_mode();
    }
}
