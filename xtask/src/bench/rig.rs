//! Prepares the machine: one core for the proxy, another for the clients and the origin.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::scenario::{Scenario, Work};
use crate::certificate::Certificate;
use crate::system::{Scratch, tool};
use crate::workspace;

pub(super) struct Rig {
    pub(super) proxy_core: usize,
    pub(super) origin_core: usize,
    /// The Go origin, if a scenario needs it.
    pub(super) application: Option<PathBuf>,
    /// What every contestant serves, if a scenario needs TLS.
    certificate: Option<Certificate>,
    _scratch: Scratch,
}

impl Rig {
    /// Afterwards this thread, and whatever it starts, runs on the origin's core.
    pub(super) fn prepare(scenarios: &[&Scenario]) -> Result<Self> {
        let slots = scenarios.iter().map(|it| it.client_slots()).max();
        // HAProxy will not start without two descriptors a slot and a few of its own.
        raise_open_file_limit(2 * slots.unwrap_or_default() as u64 + 128)?;
        let (origin_core, proxy_core) = two_cores()?;

        let scratch = Scratch::new()?;
        let needs_go = |it: &&Scenario| matches!(it.work, Work::Application { .. });
        let application = (scenarios.iter().any(needs_go))
            .then(|| workspace::build_go("origin", &scratch))
            .transpose()?;
        let certificate = (scenarios.iter().any(|it| it.tls.is_some()))
            .then(|| Certificate::new(1))
            .transpose()?;

        let mut cores = CpuSet::new();
        cores.set(origin_core);
        sched_setaffinity(None, &cores)?;
        Ok(Self { proxy_core, origin_core, application, certificate, _scratch: scratch })
    }

    /// `None` if the scenario is not over TLS.
    pub(super) fn certificate_for(&self, scenario: &Scenario) -> Option<&Certificate> {
        scenario.tls.and(self.certificate.as_ref())
    }

    pub(super) fn on_proxy_core(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut taskset = tool::TASKSET.command()?;
        taskset.args(["--cpu-list", &self.proxy_core.to_string()]);
        taskset.arg(program);
        Ok(taskset)
    }
}

/// Two allowed CPUs that, where the machine has such, are not threads of one core.
fn two_cores() -> Result<(usize, usize)> {
    let allowed = sched_getaffinity(None)?;
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let siblings = |cpu: usize| {
        let topology = format!("/sys/devices/system/cpu/cpu{cpu}/topology");
        fs::read(topology + "/thread_siblings_list").ok()
    };
    let first = cpus.next().context("no CPU is allowed")?;
    let second = cpus.min_by_key(|&cpu| siblings(cpu) == siblings(first));
    Ok((first, second.context("the benchmark needs two CPUs")?))
}

fn raise_open_file_limit(needed: u64) -> Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    ensure!(
        limit.maximum.is_none_or(|maximum| maximum >= needed),
        "these scenarios need {needed} open files, more than `ulimit -Hn` allows"
    );
    limit.current = limit.maximum;
    Ok(setrlimit(Resource::Nofile, limit)?)
}
