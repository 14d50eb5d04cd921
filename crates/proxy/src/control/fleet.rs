//! Keeps one look-up running for each name and one probe for each server, and turns what they find
//! into snapshots.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use super::{dns, probe};
use crate::config::{HealthCheck, ServerAddress};
use crate::net::{Letter, Mailbox};
use crate::snapshot::{Findings, Server, Snapshot};

pub(super) enum Finding {
    Resolved {
        host: String,
        addresses: Vec<IpAddr>,
    },
    Probed {
        server: Arc<Server>,
        passes: bool,
    },
}

pub(super) struct Fleet {
    snapshot: watch::Sender<Arc<Snapshot>>,
    mailboxes: Arc<[Mailbox]>,
    knowledge: Knowledge,
    reporter: mpsc::Sender<Finding>,
    findings: mpsc::Receiver<Finding>,
}

#[derive(Default)]
pub(crate) struct Knowledge {
    names: HashMap<String, Name>,
    probes: Vec<Probe>,
}

struct Name {
    /// `None` until the first answer.
    addresses: Option<Vec<IpAddr>>,
    _task: Task,
}

struct Probe {
    server: Arc<Server>,
    check: HealthCheck,
    passes: bool,
    _task: Task,
}

/// A task that ends with its owner.
struct Task(JoinHandle<()>);

impl Fleet {
    pub(super) fn new(snapshot: watch::Sender<Arc<Snapshot>>, mailboxes: Arc<[Mailbox]>) -> Self {
        let (reporter, findings) = mpsc::channel(64);
        Self {
            snapshot,
            mailboxes,
            knowledge: Knowledge::default(),
            reporter,
            findings,
        }
    }

    /// Runs for ever, and drops `unsettled` as soon as every name has had an answer.
    pub(super) async fn run<T>(mut self, unsettled: T) {
        let mut unsettled = Some(unsettled);
        loop {
            let snapshot = Arc::clone(&self.snapshot.borrow());
            self.follow_names(&snapshot);
            self.follow_servers(&snapshot);
            unsettled.take_if(|_| {
                self.knowledge
                    .names
                    .values()
                    .all(|name| name.addresses.is_some())
            });

            let Some(finding) = self.findings.recv().await else {
                return;
            };
            self.knowledge.add(finding);
            while let Ok(finding) = self.findings.try_recv() {
                self.knowledge.add(finding);
            }
            let next = Arc::new(snapshot.next(Arc::clone(&snapshot.config), &self.knowledge));
            for mailbox in self.mailboxes.iter() {
                mailbox.post(Letter::Snapshot(Arc::clone(&next)));
            }
            self.snapshot.send_replace(next);
        }
    }

    fn follow_names(&mut self, snapshot: &Snapshot) {
        let servers = snapshot
            .config
            .upstreams
            .iter()
            .flat_map(|upstream| &upstream.servers);
        let hosts: HashSet<&String> = servers
            .filter_map(|server| match &server.address {
                ServerAddress::Name { host, .. } => Some(host),
                ServerAddress::Tcp(_) | ServerAddress::Unix(_) => None,
            })
            .collect();
        self.knowledge.names.retain(|host, _| hosts.contains(host));
        for host in hosts {
            self.knowledge
                .names
                .entry(host.clone())
                .or_insert_with(|| Name {
                    addresses: None,
                    _task: Task(tokio::spawn(dns::follow(
                        host.clone(),
                        self.reporter.clone(),
                    ))),
                });
        }
    }

    fn follow_servers(&mut self, snapshot: &Snapshot) {
        let mut before = std::mem::take(&mut self.knowledge.probes);
        for (upstream, state) in snapshot.upstreams() {
            let Some(check) = &upstream.health else {
                continue;
            };
            for member in &state.members {
                let known = before.iter().position(|probe| {
                    Arc::ptr_eq(&probe.server, &member.server) && probe.check == *check
                });
                self.knowledge
                    .probes
                    .push(known.map(|at| before.swap_remove(at)).unwrap_or_else(|| {
                        let prober = probe::Prober::new(&upstream.name, member, check);
                        Probe {
                            server: Arc::clone(&member.server),
                            check: check.clone(),
                            passes: member.passes_probes,
                            _task: Task(tokio::spawn(
                                prober.run(member.passes_probes, self.reporter.clone()),
                            )),
                        }
                    }));
            }
        }
    }
}

impl Knowledge {
    fn add(&mut self, finding: Finding) {
        match finding {
            Finding::Resolved { host, addresses } => {
                if let Some(name) = self.names.get_mut(&host) {
                    name.addresses = Some(addresses);
                }
            }
            Finding::Probed { server, passes } => {
                for probe in self
                    .probes
                    .iter_mut()
                    .filter(|probe| Arc::ptr_eq(&probe.server, &server))
                {
                    probe.passes = passes;
                }
            }
        }
    }
}

impl Findings for Knowledge {
    fn addresses_of(&self, host: &str) -> &[IpAddr] {
        self.names
            .get(host)
            .and_then(|name| name.addresses.as_deref())
            .unwrap_or_default()
    }

    fn passes_probes(&self, server: &Arc<Server>) -> bool {
        !self
            .probes
            .iter()
            .any(|probe| !probe.passes && Arc::ptr_eq(&probe.server, server))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
