//! Carries out what signals and the control socket ask for, one thing at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;

use rustix::process::{Pid, Signal, kill_process};
use tokio::task::AbortHandle;
use tracing::{error, info};

use super::log::Dial;
use super::notify::{Notifier, Watchdog};
use super::socket::{Caller, ControlSocket, Reply, Request};
use super::upgrade::Successor;
use super::{Origin, SERVING};
use crate::cache::Purge;
use crate::proxy::Selection;
use crate::{Config, Proxy};

pub(super) enum Errand {
    /// From the control socket, or with no caller from a signal.
    Request(Request, Option<Caller>),
    /// Look at [`Steward::stopping`].
    Stop,
}

pub(super) struct Steward {
    pub(super) proxy: Proxy,
    pub(super) origin: Origin,
    /// With the task that serves it.
    pub(super) control: Option<(ControlSocket, AbortHandle)>,
    pub(super) notifier: Notifier,
    pub(super) watchdog: Watchdog,
    pub(super) dial: Dial,
    /// A signal has asked the process to stop. That goes before the errands that are waiting.
    pub(super) stopping: Arc<AtomicBool>,
}

impl Steward {
    /// Returns when the proxy has stopped, or has been replaced and has drained.
    pub(super) fn run(mut self, errands: Receiver<Errand>) {
        let mut successor = None;
        while successor.is_none()
            && !self.stopping.load(Ordering::SeqCst)
            && let Ok(Errand::Request(request, caller)) = errands.recv()
        {
            let reply = self.carry_out(request, &mut successor);
            if successor.is_some() {
                // Before the caller hears, so that its next command reaches the new process.
                self.close_control();
            }
            if let Some(caller) = caller {
                caller.answer(&reply.unwrap_or_else(Reply::refused));
            }
        }
        self.close_control();
        for errand in errands.try_iter() {
            if let Errand::Request(_, Some(caller)) = errand {
                caller.answer(&Reply::refused("this process is ending; try again"));
            }
        }
        drop((errands, self.watchdog));
        let Some(successor) = successor else {
            self.notifier.stopping();
            return self.proxy.shutdown();
        };
        if self.stopping.load(Ordering::SeqCst) {
            // The signal came during the upgrade, and was meant for whichever process serves.
            let _ = kill_process(Pid::from_child(&successor.child), Signal::TERM);
        }
        self.proxy.retire();
        info!("the old process has drained");
    }

    fn carry_out(
        &mut self,
        request: Request,
        successor: &mut Option<Successor>,
    ) -> Result<Reply, String> {
        match &request {
            Request::Reload => self.reload(),
            Request::Upgrade => {
                let new = self.upgrade().map_err(|cause| {
                    error!("the upgrade failed, and this process goes on: {cause}");
                    format!("{cause}\nThe old process goes on serving.")
                })?;
                let (pid, version) = (new.child.id(), &new.version);
                info!(pid, version, "a new process serves; finishing the requests in flight");
                let reply = Reply::done(format!("process {pid} (version {version}) is serving"));
                *successor = Some(new);
                Ok(reply)
            }
            Request::Drain { server, upstream, force } => {
                let selection = Selection::new(server, upstream.as_deref());
                self.proxy.drain_server(selection, *force)?;
                self.describe(selection, Some("drained"))
            }
            Request::Undrain { server, upstream } => {
                let selection = Selection::new(server, upstream.as_deref());
                self.proxy.undrain_server(selection)?;
                self.describe(selection, Some("undrained"))
            }
            Request::InFlight { server, upstream } => {
                self.describe(Selection::new(server, upstream.as_deref()), None)
            }
            Request::Purge { url, prefix } => self.purge(url, *prefix),
            Request::Status => Err("a status is no errand".into()),
        }
    }

    fn describe(&self, selection: Selection, change: Option<&str>) -> Result<Reply, String> {
        let (upstreams, in_flight) = self.proxy.survey(selection)?;
        let text = change.map(|change| format!("{change} {selection} in {}", upstreams.join(", ")));
        let text = text.inspect(|text| info!("{text}")).unwrap_or_default();
        Ok(Reply { in_flight, ..Reply::done(text) })
    }

    fn purge(&self, url: &str, is_prefix: bool) -> Result<Reply, String> {
        let (purge, snapshot) = (Purge::new(url, is_prefix)?, self.proxy.snapshot());
        if snapshot.config.cache_in_use().is_none() {
            return Err("there is nothing to purge: no route has `cache = true`".into());
        }
        let count = snapshot.cache.purge(&purge);
        info!(url, prefix = is_prefix, count, "purged the cache");
        let ending = match count {
            0 if url.ends_with('*') => "s; `*` is no wildcard, so leave it out and use --prefix",
            1 => "",
            _ => "s",
        };
        Ok(Reply::done(format!("purged {count} response{ending}")))
    }

    fn reload(&mut self) -> Result<Reply, String> {
        self.notifier.reloading();
        match self.take_up_file() {
            Ok(()) => {
                info!(file = %self.origin, "reloaded the configuration");
                self.notifier.ready(SERVING);
                Ok(Reply::done(format!("reloaded {}", self.origin)))
            }
            Err(cause) => {
                let summary = cause.lines().next().unwrap_or_default();
                error!("the reload failed, and the old configuration stays: {summary}");
                self.notifier.ready(&format!("{SERVING}, but the last reload failed: {summary}"));
                Err(format!("{cause}\nThe old configuration stays in force."))
            }
        }
    }

    fn take_up_file(&mut self) -> Result<(), String> {
        let Origin::File(path) = &self.origin else {
            return Err(format!("there is no file to reload; the proxy runs on {}", self.origin));
        };
        let config = Config::load(path).map_err(|error| {
            self.proxy.snapshot().lifecycle.note_reload(false);
            error.to_string()
        })?;
        let level = config.log_level();
        self.proxy.reload(config).map_err(|error| error.to_string())?;
        self.dial.set(level);
        Ok(())
    }

    fn upgrade(&self) -> Result<Successor, String> {
        if matches!(self.origin, Origin::Demo) {
            return Err("the demo cannot be upgraded".into());
        }
        let control = self.control.as_ref().map(|(control, _)| control);
        let successor = Successor::start(&self.proxy.estate(), control)?;
        if let Some(control) = control {
            control.file.set_owned(false);
        }
        self.notifier.abdicate(successor.child.id());
        successor.confirm();
        Ok(successor)
    }

    fn close_control(&mut self) {
        if let Some((_, task)) = self.control.take() {
            task.abort();
        }
    }
}
