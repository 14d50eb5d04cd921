//! A program that embeds the proxy need not ignore SIGPIPE. This is a program of its own because
//! that is a setting of the whole process.

#![allow(unsafe_code)]

use throughline_tests::{Backend, FLOOD_LIMIT, Proxy};

#[test]
fn writing_to_clients_that_have_gone_does_not_kill_the_process() {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let backend = Backend::start();
    let proxy = Proxy::before(&backend, "");
    for _ in 0..3 {
        let mut client = proxy.get("/");
        // A reset that follows a FIN makes the next write fail with EPIPE, and raise the signal.
        client.send_fin();
        let download = backend.expect("GET /");
        download.head(200, &[&format!("Content-Length: {FLOOD_LIMIT}")]).flood("x");
        client.reset();
        download.expect_closed();
    }
    proxy.await_metric("worker_client_connections", 0);
}
