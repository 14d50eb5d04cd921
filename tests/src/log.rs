//! Captures what the proxies of this process log.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, Once};
use std::{panic, process, thread};

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Starts capturing, if that has not been done.
pub(crate) fn capture() {
    static START: Once = Once::new();
    START.call_once(|| {
        tracing_subscriber::fmt().with_writer(|| Capture).init();
        abort_if_a_worker_panics();
    });
}

/// The proxy survives such a panic, so the test that caused it might pass.
fn abort_if_a_worker_panics() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        usual(panic);
        if thread::current().name().is_some_and(|name| name.starts_with("worker-")) {
            // Past the test runner, which would keep what is printed the usual way to itself.
            let _ = writeln!(io::stderr(), "a worker of the proxy {panic}");
            process::abort();
        }
    }));
}

/// The lines logged so far that name `server`. All tests share one log, and their servers'
/// addresses tell them apart.
pub fn logged_about(server: &dyn Display) -> Vec<String> {
    let server = server.to_string();
    LINES.lock().unwrap().iter().filter(|line| line.contains(&server)).cloned().collect()
}

/// Forgets the lines about an earlier server that had this address.
pub(crate) fn forget(server: &str) {
    LINES.lock().unwrap().retain(|line| !line.contains(server));
}

struct Capture;

impl Write for Capture {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LINES.lock().unwrap().push(String::from_utf8_lossy(line).into_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
