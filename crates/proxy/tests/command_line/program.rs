//! Starts the real binary in a directory of its own, and watches it.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_throughline");

/// How long anything may take before its test fails rather than hangs.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A running program, which is killed when this is dropped.
pub(crate) struct Program {
    child: Child,
    /// Standard output and standard error, merged.
    lines: Receiver<String>,
    output: String,
    _directory: TempDir,
}

impl Program {
    pub(crate) fn start(arguments: &[&str]) -> Self {
        Self::spawn(Command::new(BINARY), None, arguments)
    }

    /// Starts it in a directory where `proxy.toml` holds `config`.
    pub(crate) fn with_file(config: &str, arguments: &[&str]) -> Self {
        Self::spawn(Command::new(BINARY), Some(config), arguments)
    }

    /// Starts it with a hard limit on open files, which it cannot raise.
    pub(crate) fn with_file_limit(config: &str, files: usize) -> Self {
        let script = format!("ulimit -n {files} && exec \"$0\"");
        Self::spawn(Command::new("sh"), Some(config), &["-c", &script, BINARY])
    }

    fn spawn(mut command: Command, config: Option<&str>, arguments: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        if let Some(config) = config {
            fs::write(directory.path().join("proxy.toml"), config).unwrap();
        }
        let (reader, writer) = io::pipe().unwrap();
        command
            .args(arguments)
            .current_dir(&directory)
            .stdin(Stdio::null());
        let child = command
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .spawn()
            .unwrap();
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(reader)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self {
            child,
            lines,
            output: String::new(),
            _directory: directory,
        }
    }

    /// Waits for the next line that contains `text`.
    #[track_caller]
    pub(crate) fn line_with(&mut self, text: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        while let Some(line) = self.next_line(deadline) {
            if line.contains(text) {
                return line;
            }
        }
        panic!("it ended without printing {text:?}:\n{}", self.output);
    }

    /// Waits for the next line that contains `text`, and returns the loopback address in it.
    #[track_caller]
    pub(crate) fn address_with(&mut self, text: &str) -> SocketAddr {
        let line = self.line_with(text);
        let (_, rest) = line.split_once("127.0.0.1:").expect(&line);
        let port = rest.split(|c: char| !c.is_ascii_digit()).next().unwrap();
        ([127, 0, 0, 1], port.parse().unwrap()).into()
    }

    #[track_caller]
    pub(crate) fn listener(&mut self) -> SocketAddr {
        self.address_with("listening")
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for it to exit with `code`, and returns all that it printed.
    #[track_caller]
    pub(crate) fn exits_with(mut self, code: i32) -> String {
        let deadline = Instant::now() + PATIENCE;
        while self.next_line(deadline).is_some() {}
        assert_eq!(
            self.child.wait().unwrap().code(),
            Some(code),
            "{}",
            self.output
        );
        std::mem::take(&mut self.output)
    }

    #[track_caller]
    fn next_line(&mut self, deadline: Instant) -> Option<String> {
        match self
            .lines
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            Ok(line) => {
                self.output.extend([&line, "\n"]);
                Some(line)
            }
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("it printed no more than:\n{}", self.output),
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
