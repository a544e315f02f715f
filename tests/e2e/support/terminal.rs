//! The binary with a pseudo-terminal for its stdin and stderr.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{grantpt, ptsname, unlockpt};

use super::{META, Ran, SCRIPT, Started, World, wait_until};

pub struct Terminal {
    run: Started,
    keyboard: File,
    shown: Arc<Mutex<Vec<u8>>>,
    reader: std::thread::JoinHandle<()>,
}

impl Terminal {
    pub fn start(world: &World, body: &str) -> Self {
        world.write(SCRIPT, format!("{META}{body}"));
        Self::command(world, &["run", SCRIPT, "--json"])
    }

    pub fn command(world: &World, args: &[&str]) -> Self {
        Self::open(world, args, false)
    }

    /// Starts the command with stdout and stderr on a terminal with no colours, and with no stdin.
    pub fn shell(world: &World, args: &[&str]) -> Self {
        Self::open(world, args, true)
    }

    /// All that the command writes to a terminal with no colours and no keyboard, stdout included.
    pub fn transcript(world: &World, args: &[&str]) -> String {
        let Self { run, shown, reader, .. } = Self::shell(world, args);
        run.finish();
        reader.join().unwrap();
        String::from_utf8(shown.lock().unwrap().clone()).unwrap()
    }

    fn open(world: &World, args: &[&str], is_plain: bool) -> Self {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        // `openpt` cannot set close-on-exec on macOS.
        let keyboard = File::from(rustix::fs::open("/dev/ptmx", flags, Mode::empty()).unwrap());
        grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
        let name = ptsname(&keyboard, Vec::new()).unwrap();
        let device = rustix::fs::open(name, flags, Mode::empty()).unwrap();

        let mut command = world.command(args);
        match is_plain {
            true => command.env("TERM", "dumb").stdout(device.try_clone().unwrap()),
            false => command.env("TERM", "xterm").stdin(device.try_clone().unwrap()),
        };
        command.stderr(device);
        let run = Started(Some(command.spawn().unwrap()));

        let shown = Arc::<Mutex<Vec<u8>>>::default();
        let (mut screen, sink) = (keyboard.try_clone().unwrap(), shown.clone());
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { run, keyboard, shown, reader }
    }

    /// Waits until each of these has been shown.
    #[track_caller]
    pub fn expect(&self, parts: &[&str]) {
        wait_until(&format!("the terminal shows {parts:?}"), || {
            let shown = String::from_utf8_lossy(&self.shown.lock().unwrap()).into_owned();
            parts.iter().all(|part| console::strip_ansi_codes(&shown).contains(part))
        });
    }

    pub fn type_line(&mut self, line: &str) {
        writeln!(self.keyboard, "{line}").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        self.run.signal(signal);
    }

    /// Presses Ctrl-D until the program exits. The key works only while a line editor is reading.
    pub fn leave(mut self) -> Ran {
        wait_until("it has left", || {
            self.keyboard.write_all(b"\x04").is_err() || self.run.has_ended()
        });
        self.finish()
    }

    pub fn finish(self) -> Ran {
        self.run.finish()
    }
}
