//! Steering over sockets that another process has opened: a predecessor, or systemd.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::thread;

use core_affinity::CoreId;

use crate::control::ADMIN;
use crate::http::{Backend, connect, get};
use crate::program::{Program, wait_until};
use crate::upgrade::upgrade;

const CLIENTS: usize = 20;

/// One or two of the CPUs that this process may use.
fn cpus() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap().iter().map(|core| core.id).take(2).collect()
}

/// The sum over the workers of a metric's series that have `label`.
fn metric(admin: SocketAddr, name: &str, label: &str) -> usize {
    let (page, name) = (get(admin, "/metrics"), format!("throughline_worker_{name}{{"));
    let series = page.lines().filter(|line| line.starts_with(&name) && line.contains(label));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
}

/// Connects from each of `cpus`, which on loopback is the CPU that receives the connection.
fn assert_steered(address: SocketAddr, admin: SocketAddr, cpus: &[usize]) {
    for &id in cpus {
        let clients = thread::spawn(move || {
            assert!(core_affinity::set_for_current(CoreId { id }));
            (0..CLIENTS).for_each(|_| assert_eq!(get(address, "/"), "app"));
        });
        clients.join().unwrap();
    }
    let arrivals = |cpu| metric(admin, "arrivals_total", cpu);
    assert_eq!((arrivals("same"), arrivals("other")), (CLIENTS * cpus.len(), 0));
}

#[test]
fn steering_by_cpu_follows_the_workers_of_each_new_process() {
    let (backend, cpus) = (Backend::start("app"), cpus());
    let config = |lines: &str| backend.config(&format!("{ADMIN}[runtime]\n{lines}"));
    let mut proxy = Program::installed(&config("workers = 3\npin = false"), |_| {});
    let (address, admin) = (proxy.listener(), proxy.address_with("admin endpoint"));
    let reversed: Vec<_> = cpus.iter().copied().rev().collect();
    for pin in [&cpus[..], &reversed, &reversed[..1], &cpus] {
        proxy.rewrite(&config(&format!("steering = 'cpu'\npin = {pin:?}")));
        upgrade(&proxy);
        proxy.line_with("the old process has drained");
        assert_steered(address, admin, pin);
    }
}

#[test]
fn the_workers_steer_by_cpu_themselves_when_they_share_an_activated_socket() {
    let (backend, cpus) = (Backend::start("app"), cpus());
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let config = backend.config(&format!(
        "[[listener]]\naddress = '{address}'\n{ADMIN}[runtime]\nsteering = 'cpu'\npin = {cpus:?}"
    ));
    let mut proxy = Program::activated(&config, OwnedFd::from(socket));
    assert_steered(address, proxy.address_with("admin endpoint"), &cpus);
}

#[test]
fn the_least_loaded_worker_may_be_one_that_an_upgrade_has_added() {
    let backend = Backend::start("app");
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let config = |workers: usize| {
        let runtime = format!("[runtime]\nsteering = 'least_loaded'\nworkers = {workers}");
        backend.config(&format!("[[listener]]\naddress = '{address}'\n{ADMIN}{runtime}"))
    };
    let mut proxy = Program::activated(&config(1), OwnedFd::from(socket));
    let admin = proxy.address_with("admin endpoint");
    proxy.rewrite(&config(3));
    upgrade(&proxy);
    proxy.line_with("the old process has drained");

    let mut clients = Vec::new();
    wait_until("clients are passed on, and every worker has some", || {
        clients.push(connect(address).unwrap());
        let has_some = |worker| metric(admin, "client_connections", &format!("\"{worker}\"")) > 0;
        (0..3).all(has_some) && metric(admin, "steered_connections_total", "handed_over") > 0
    });
    assert_eq!(get(address, "/"), "app");
}
