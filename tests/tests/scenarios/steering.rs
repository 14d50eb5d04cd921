//! Which worker gets a connection: the one on the CPU that received it, or the least loaded.

use std::thread;

use core_affinity::CoreId;
use throughline_tests::{Authority, Client, ClientTls, Origin, Proxy, Setup, wait_until};

const CPU: &str = "steering = 'cpu'";
const LEAST_LOADED: &str = "steering = 'least_loaded'";
/// So many that chance does not give them all to one of two workers.
const MANY: usize = 24;

/// One or two of the CPUs that this process may use.
fn cpus() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap().iter().map(|core| core.id).take(2).collect()
}

/// On loopback, the CPU that sends a packet is the one that receives it.
fn visit_from(id: usize, proxy: &Proxy, clients: usize) {
    let address = proxy.address();
    let visitor = thread::spawn(move || {
        assert!(core_affinity::set_for_current(CoreId { id }));
        (0..clients).for_each(|_| assert_eq!(Client::connect(address).fetch("/"), "/"));
    });
    visitor.join().unwrap();
}

fn of_worker(proxy: &Proxy, name: &str, worker: usize) -> usize {
    proxy.metric(&format!("worker_{name}{{worker=\"{worker}\"}}")) as usize
}

/// Has a client served, and says which of two workers did that.
fn served(proxy: &Proxy, connect: impl Fn() -> Client) -> (usize, Client) {
    let before = of_worker(proxy, "requests_total", 1);
    let mut client = connect();
    assert_eq!(client.fetch("/"), "/");
    (of_worker(proxy, "requests_total", 1) - before, client)
}

/// Leaves all clients with one worker, and shows that a reload to `setup` has it pass on new ones.
/// Gives those that went to the other.
fn relieve(proxy: &mut Proxy, setup: Setup, connect: impl Fn(&Proxy) -> Client) -> Vec<Client> {
    let mut crowds = [Vec::new(), Vec::new()];
    while crowds.iter().all(|crowd| crowd.len() < MANY) {
        let (worker, client) = served(proxy, || connect(proxy));
        crowds[worker].push(client);
    }
    let idle = usize::from(crowds[1].len() < MANY);
    crowds[idle].clear();
    setup.reload(proxy, "").unwrap();

    let mut moved = Vec::new();
    // A worker that the scheduler has held up in a turn looks busy for a moment.
    wait_until("the idle worker to get every new client", || {
        moved.clear();
        let before = proxy.metric(r#"worker_steered_connections_total{outcome="handed_over"}"#);
        (0..MANY / 2).all(|_| {
            let (worker, client) = served(proxy, || connect(proxy));
            moved.push(client);
            worker == idle
        }) && proxy.metric(r#"worker_steered_connections_total{outcome="handed_over"}"#) > before
    });
    moved
}

#[test]
fn a_connection_is_served_on_the_cpu_that_received_it() {
    let (origin, mut cpus) = (Origin::echoing(), cpus());
    cpus.reverse();
    let proxy = Setup::before(&[&origin]).pinned_to(&cpus).runtime(CPU).start("");
    for (worker, &cpu) in cpus.iter().enumerate() {
        visit_from(cpu, &proxy, MANY);
        assert_eq!(of_worker(&proxy, "requests_total", worker), MANY);
    }
    assert_eq!(proxy.metric(r#"worker_arrivals_total{cpu="same"}"#) as usize, MANY * cpus.len());
    assert_eq!(proxy.metric(r#"worker_arrivals_total{cpu="other"}"#), 0.0);
}

#[test]
fn a_reload_turns_steering_by_cpu_on_and_off() {
    let (origin, cpus) = (Origin::echoing(), cpus());
    let setup = |runtime| Setup::before(&[&origin]).pinned_to(&cpus).runtime(runtime);
    let mut proxy = setup("").start("");
    for _ in 0..2 {
        let strays = |proxy: &Proxy| proxy.metric(r#"worker_arrivals_total{cpu="other"}"#);
        setup(CPU).reload(&mut proxy, "").unwrap();
        let before = strays(&proxy);
        visit_from(cpus[0], &proxy, MANY);
        assert_eq!(strays(&proxy), before);

        setup("").reload(&mut proxy, "").unwrap();
        wait_until("the hash to pick another CPU, if there is one", || {
            visit_from(cpus[0], &proxy, 1);
            cpus.len() == 1 || strays(&proxy) > before
        });
    }
}

#[test]
fn a_connection_that_no_workers_cpu_received_is_served_and_counted() {
    let (origin, cpus) = (Origin::echoing(), cpus());
    let proxy = Setup::before(&[&origin]).pinned_to(&cpus[..1]).runtime(CPU).start("");
    cpus.iter().for_each(|&cpu| visit_from(cpu, &proxy, 1));
    proxy.await_metric(r#"worker_arrivals_total{cpu="same"}"#, 1);
    proxy.await_metric(r#"worker_arrivals_total{cpu="other"}"#, cpus.len() - 1);
}

#[test]
fn steering_by_cpu_is_refused_where_auto_does_not_pin() {
    let origin = Origin::echoing();
    let workers = core_affinity::get_core_ids().unwrap().len() + 1;
    let setup = |runtime| Setup::before(&[&origin]).workers(workers).pin("'auto'").runtime(runtime);
    let error = setup(CPU).try_start("").err().expect("the start fails");
    assert!(error.starts_with(r#"runtime.steering: "cpu" needs pinned workers"#), "{error}");

    let mut proxy = setup("").start("");
    assert_eq!(setup(CPU).reload(&mut proxy, ""), Err(error));
    proxy.get("/").expect_ok("/");
    assert!(!proxy.admin("/metrics").text().contains("throughline_worker_arrivals_total{"));
}

#[test]
fn a_crowded_worker_passes_on_clients_before_their_proxy_header_and_handshake() {
    let (origin, authority) = (Origin::echoing(), Authority::root());
    let (certificate, tls) = (authority.issue(&["a.test"]), ClientTls::trusting(&authority));
    let listener = format!(
        "proxy_protocol_from = ['127.0.0.1']\ntls.certificates = [{{ {} }}]",
        certificate.keys()
    );
    let setup = || Setup::before(&[&origin]).workers(2).listener(&listener);
    let connect =
        |proxy: &Proxy| proxy.send("PROXY TCP4 192.0.2.7 10.0.0.1 12345 80\r\n").secure(&tls);
    relieve(&mut setup().start(""), setup().runtime(LEAST_LOADED), connect);
    for request in origin.requests() {
        request.has("X-Forwarded-For", "192.0.2.7").has("X-Forwarded-Proto", "https");
    }
}

#[test]
fn a_client_that_was_passed_on_follows_later_changes_to_its_listener() {
    let origin = Origin::echoing();
    let setup = || Setup::before(&[&origin]).workers(2).listener("trusted_proxies = ['127.0.0.1']");
    let mut proxy = setup().start("");
    let moved = relieve(&mut proxy, setup().runtime(LEAST_LOADED), Proxy::client);
    setup().listener("").reload(&mut proxy, "").unwrap();
    for mut client in moved {
        client.send("GET / HTTP/1.1\r\nHost: a.test\r\nX-Forwarded-For: 192.0.2.7\r\n\r\n");
        client.expect_ok("/");
        origin.requests().pop().unwrap().has("X-Forwarded-For", "127.0.0.1");
    }
}

#[test]
fn the_clients_of_a_unix_listener_are_evened_out_under_either_setting() {
    let (origin, directory) = (Origin::echoing(), tempfile::tempdir().unwrap());
    let path = directory.path().join("proxy.sock");
    for steering in [LEAST_LOADED, CPU] {
        let setup = Setup::before(&[&origin]).workers(2).pin("true").runtime(steering);
        let proxy = setup.listen_on(format!("unix:{}", path.display())).start("");
        let mut crowds = [Vec::new(), Vec::new()];
        // Which worker accepts is a race. Whichever wins it is left with clients, the other not.
        wait_until("a client to be passed on", || {
            let (worker, client) = served(&proxy, || Client::connect_unix(&path));
            crowds[worker].push(client);
            crowds.iter_mut().min_by_key(|crowd| crowd.len()).unwrap().clear();
            proxy.metric(r#"worker_steered_connections_total{outcome="handed_over"}"#) > 0.0
        });
        assert_eq!(proxy.metric("worker_arrivals_total"), 0.0);
    }
}

#[test]
fn every_client_that_has_connected_is_served_when_the_workers_drain() {
    let origin = Origin::echoing();
    for _ in 0..5 {
        let proxy = Setup::before(&[&origin]).workers(4).runtime(LEAST_LOADED).start("");
        let clients: Vec<_> = (0..2 * MANY).map(|n| proxy.get(&format!("/{n}"))).collect();
        thread::scope(|scope| {
            scope.spawn(|| proxy.shutdown());
            for (n, mut client) in clients.into_iter().enumerate() {
                client.expect_ok(&format!("/{n}"));
            }
        });
    }
}
