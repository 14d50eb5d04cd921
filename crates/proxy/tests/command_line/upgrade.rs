//! Replacing the process while its sockets stay open.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::{fs, thread};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::process::{Pid, Signal, kill_process};

use crate::control::{ADMIN, answering, pair};
use crate::http::{Backend, ask, body, connect, get};
use crate::program::{BINARY, Program, wait_until};

const UNIX_LISTENER: &str = "[[listener]]\naddress = 'unix:a.sock'\n";

/// Upgrades, and gives the new process.
#[track_caller]
pub(crate) fn upgrade(proxy: &Program) -> Pid {
    let output = proxy.beside("upgrade").exits_with(0);
    let pid = output.split(' ').nth(1).and_then(|word| word.parse().ok());
    Pid::from_raw(pid.expect(&output)).unwrap()
}

fn get_unix(path: &Path) -> String {
    body(ask(UnixStream::connect(path).unwrap(), "/").unwrap())
}

/// Makes the next process wait for its configuration, which it reads once it has the sockets.
fn stall_next_start(proxy: &Program) {
    let file = proxy.path("proxy.toml");
    fs::remove_file(&file).unwrap();
    mknodat(CWD, &file, FileType::Fifo, Mode::RWXU, 0).unwrap();
}

/// Returns once the new process is waiting. It goes on when this has been written and closed.
fn await_stalled_start(proxy: &Program) -> fs::File {
    fs::File::options().write(true).open(proxy.path("proxy.toml")).unwrap()
}

fn freeze(proxy: &Program) {
    proxy.signal(Signal::STOP);
    wait_until("every thread has stopped", || {
        let mut threads = fs::read_dir(format!("/proc/{}/task", proxy.pid())).unwrap().flatten();
        threads.all(|it| {
            fs::read_to_string(it.path().join("stat")).is_ok_and(|it| it.contains(") T "))
        })
    });
}

#[test]
fn the_new_process_takes_every_socket_while_the_old_one_finishes_its_requests() {
    let [old, new] = ["old", "new"].map(Backend::start);
    let rest = format!("{UNIX_LISTENER}{ADMIN}");
    let mut proxy =
        Program::installed(&old.config(&format!("{rest}[runtime]\ndrain_delay = '1h'")), |_| {});
    let (address, admin) = (proxy.listener(), proxy.address_with("admin endpoint"));
    let client = thread::spawn(move || get(address, "/held"));
    let held = old.holds_a_request();

    proxy.rewrite(&new.config(&rest));
    upgrade(&proxy);
    wait_until("the old process accepts no more", || answering(address) == "new");
    drop(held);
    assert_eq!(client.join().unwrap(), "old");
    proxy.line_with("the old process has drained");

    // The successor has all that it takes to do the same.
    let last = upgrade(&proxy);
    proxy.line_with("the old process has drained");
    assert_eq!(get_unix(&proxy.path("a.sock")), "new");
    get(admin, "/readyz");
    proxy.beside("reload").exits_with(0);

    let stage = proxy.beside("--version");
    kill_process(last, Signal::TERM).unwrap();
    proxy.exits_with(0);
    assert!(!stage.path("a.sock").exists());
    assert_eq!(fs::read_dir(stage.path("run")).unwrap().count(), 0);
}

#[test]
fn clients_in_the_backlog_are_served_whatever_the_new_number_of_workers() {
    let [old, new] = ["old", "new"].map(Backend::start);
    let workers = |count| format!("[runtime]\npin = false\nworkers = {count}");
    for (before, after) in [(3, 1), (3, 2), (2, 2), (1, 3)] {
        let mut proxy = Program::installed(&old.config(&workers(before)), |_| {});
        let address = proxy.listener();
        stall_next_start(&proxy);
        proxy.signal(Signal::USR2);
        let mut file = await_stalled_start(&proxy);
        freeze(&proxy);

        let queued: Vec<_> =
            (0..40).map(|_| ask(connect(address).unwrap(), "/").unwrap()).collect();
        file.write_all(new.config(&workers(after)).as_bytes()).unwrap();
        drop(file);
        assert!(queued.into_iter().all(|client| body(client) == "new"));

        proxy.signal(Signal::CONT);
        proxy.line_with("the old process has drained");
        assert_eq!(answering(address), "new");
    }
}

#[test]
fn a_failed_upgrade_says_why_and_leaves_the_old_process_as_it_was() {
    let [old, new] = ["old", "new"].map(Backend::start);
    let mut proxy = Program::installed(&old.config(UNIX_LISTENER), |_| {});
    let address = proxy.listener();
    let taken = format!("[[listener]]\naddress = '{}'", old.address);
    for (binary, rest, cause) in [
        (BINARY, "retrys = 1", "upstream.app.retrys: unknown key"),
        (BINARY, &taken, "cannot listen on"),
        ("/bin/false", "", "ended before it served (exit status: 1)"),
        ("absent", "", "cannot run"),
    ] {
        fs::remove_file(proxy.path("throughline")).unwrap();
        symlink(binary, proxy.path("throughline")).unwrap();
        proxy.rewrite(&new.config(&format!("{rest}\n{UNIX_LISTENER}")));
        let output = proxy.beside("upgrade").exits_with(1);
        assert!(output.contains(cause), "{output}");
        assert_eq!(answering(address), "old");
        assert_eq!(get_unix(&proxy.path("a.sock")), "old");
    }
    proxy.beside("reload").exits_with(0);
}

#[test]
fn a_listener_that_the_new_process_does_not_want_goes_with_the_old() {
    let backend = Backend::start("app");
    let mut proxy = Program::installed(&backend.config(UNIX_LISTENER), |_| {});
    proxy.listener();
    proxy.rewrite(&backend.config(""));
    upgrade(&proxy);
    wait_until("its name is removed", || !proxy.path("a.sock").exists());
}

#[test]
fn a_drained_server_stays_drained() {
    let [one, two] = ["one", "two"].map(Backend::start);
    let mut proxy = Program::installed(&pair(&one, &two), |_| {});
    let address = proxy.listener();
    proxy.beside(&format!("drain {}", one.address)).exits_with(0);
    upgrade(&proxy);
    proxy.line_with("the old process has drained");
    assert_eq!(answering(address), "two");
}

#[test]
fn a_server_that_fails_its_probes_stays_out() {
    let [one, two] = ["sick", "well"].map(Backend::start);
    let config = |fall| {
        let probe = "path = '/'\nbody = 'well'\ninterval = '1h'\ntimeout = '1m'";
        format!("{}[upstream.app.health]\n{probe}\nfall = {fall}", pair(&one, &two))
    };
    let mut proxy = Program::installed(&config(1), |_| {});
    let address = proxy.listener();
    wait_until("it is out", || answering(address) == "well");
    // The new process could not find that out by itself within the hour.
    proxy.rewrite(&config(2));
    upgrade(&proxy);
    proxy.line_with("the old process has drained");
    assert_eq!(answering(address), "well");
}

#[test]
fn a_signal_to_stop_during_an_upgrade_stops_both() {
    let backend = Backend::start("app");
    let mut proxy = Program::installed(&backend.config(""), |_| {});
    proxy.listener();
    stall_next_start(&proxy);
    proxy.signal(Signal::USR2);
    let mut file = await_stalled_start(&proxy);
    proxy.signal(Signal::TERM);
    proxy.line_with("SIGTERM");
    file.write_all(backend.config("").as_bytes()).unwrap();
    drop(file);
    assert_eq!(proxy.exits_with(0).matches("SIGTERM").count(), 2);
}
