//! `throughline demo`.

use std::collections::HashSet;

use rustix::process::Signal;

use crate::http::get;
use crate::program::Program;

#[test]
fn what_the_demo_suggests_works() {
    let mut demo = Program::start(&["demo"]);
    let address = demo.address_with("is serving");
    let admin = demo.address_with("/metrics");

    let greetings: HashSet<_> = (0..50).map(|_| get(address, "/")).collect();
    assert_eq!(greetings, ["Hello from blue.\n".into(), "Hello from green.\n".into()].into());
    assert!(get(address, "/echo").contains("x-forwarded-for: 127.0.0.1"));
    let slow = std::thread::spawn(move || get(address, "/slow"));
    assert_eq!(get(address, "/events").matches("data: ").count(), 5);
    assert!(slow.join().unwrap().contains("after 2s"));
    assert!(get(admin, "/metrics").contains("throughline_requests_total"));

    demo.signal(Signal::INT);
    demo.exits_with(0);
}

#[test]
fn a_second_demo_finds_ports_of_its_own() {
    let mut first = Program::start(&["demo"]);
    let taken = first.address_with("is serving");
    let mut second = Program::start(&["demo"]);
    let address = second.address_with("is serving");
    assert_ne!(address, taken);
    assert!(get(address, "/").starts_with("Hello"));
}
