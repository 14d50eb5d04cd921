//! The life of a serving process: start, shortage and shutdown.

use std::collections::HashSet;
use std::io::{BufReader, Read, Write};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::http::{Backend, connect, get, read_head, try_get};
use crate::program::{Program, wait_until};

#[test]
fn listen_and_to_need_no_file() {
    let [one, two] = ["one", "two"].map(|name| Backend::start(name).address.to_string());
    let mut proxy = Program::start(&["--listen", "127.0.0.1:0", "--to", &one, &two]);
    let address = proxy.listener();
    let names: HashSet<_> = (0..50).map(|_| get(address, "/")).collect();
    assert_eq!(names, ["one".into(), "two".into()].into());
}

#[test]
fn a_signal_lets_the_request_in_flight_finish() {
    for signal in [Signal::TERM, Signal::INT] {
        let backend = Backend::start("app");
        let mut proxy = Program::with_file(&backend.config(""), &["--config", "proxy.toml"]);
        let address = proxy.listener();
        let mut idle = BufReader::new(connect(address).unwrap());
        idle.get_mut().write_all(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n").unwrap();
        assert!(read_head(&mut idle)[0].contains("200"));
        let client = thread::spawn(move || get(address, "/held"));
        let held = backend.holds_a_request();

        proxy.signal(signal);
        // The idle connection's end shows that the drain has begun.
        let mut rest = String::new();
        idle.read_to_string(&mut rest).unwrap();
        assert_eq!(rest, "app");
        drop((idle, held));

        assert_eq!(client.join().unwrap(), "app");
        let output = proxy.exits_with(0);
        assert!(!output.contains('\x1b'), "{output}");
    }
}

#[test]
fn a_second_signal_stops_it_at_once() {
    let backend = Backend::start("app");
    let config = backend.config("forward_timeout = '1h'\n[runtime]\ndrain_timeout = '1h'");
    let mut proxy = Program::with_file(&config, &[]);
    let address = proxy.listener();
    let client = thread::spawn(move || try_get(address, "/held"));
    let _held = backend.holds_a_request();

    proxy.signal(Signal::TERM);
    proxy.line_with("a second signal");
    proxy.signal(Signal::INT);
    assert!(proxy.exits_with(130).contains("SIGINT: stopping at once"));
    assert_eq!(client.join().unwrap().unwrap_or_default(), "");
}

#[test]
fn a_request_that_never_ends_delays_the_exit_by_drain_timeout_only() {
    let backend = Backend::start("app");
    let config = backend.config("forward_timeout = '1h'\n[runtime]\ndrain_timeout = '50ms'");
    let mut proxy = Program::with_file(&config, &[]);
    let address = proxy.listener();
    let client = thread::spawn(move || try_get(address, "/held"));
    let _held = backend.holds_a_request();

    proxy.signal(Signal::TERM);
    proxy.exits_with(0);
    assert!(!client.join().unwrap().unwrap_or_default().contains("200"));
}

#[test]
fn a_second_copy_on_the_same_port_fails_and_takes_no_traffic() {
    let (old, new) = (Backend::start("old"), Backend::start("new").address.to_string());
    let mut first = Program::with_file(&old.config(""), &[]);
    let address = first.listener();

    let output = Program::start(&["--listen", &address.to_string(), "--to", &new]).exits_with(1);
    assert!(output.contains(&address.to_string()) && output.contains("in use"), "{output}");
    assert_eq!(get(address, "/"), "old");
}

#[cfg(target_os = "linux")]
#[test]
fn out_of_descriptors_it_sheds_without_spinning_and_recovers() {
    const FILES: usize = 64;
    let backend = Backend::start("app");
    let config = backend.config(
        "[runtime]\nworkers = 2
        [limits]\nmax_client_connections = 100000\nhead_timeout = '1h'\nidle_timeout = '1h'",
    );
    let mut proxy = Program::with_file_limit(&config, FILES);
    let address = proxy.listener();

    let crowd: Vec<_> = (0..2 * FILES).filter_map(|_| connect(address).ok()).collect();
    let is_shed = |mut stream: &std::net::TcpStream| {
        stream.set_nonblocking(true).unwrap();
        !stream.read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    wait_until("the surplus is shed", || {
        crowd.iter().filter(|stream| !is_shed(stream)).count() < FILES
    });

    // A spinning worker would use all of the hundred ticks in a second; a busy host only lowers it.
    let before = cpu_ticks(&proxy);
    thread::sleep(Duration::from_secs(1));
    assert!(cpu_ticks(&proxy) - before < 20);

    drop(crowd);
    wait_until("it serves again", || try_get(address, "/").is_ok_and(|text| text.ends_with("app")));
}

/// User and system time together: fields 14 and 15 in proc_pid_stat(5).
#[cfg(target_os = "linux")]
fn cpu_ticks(program: &Program) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", program.pid())).unwrap();
    let (_, from_third_field) = stat.rsplit_once(") ").unwrap();
    from_third_field.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}
