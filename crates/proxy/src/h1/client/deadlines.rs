//! How long a client may take over each thing that is waited for.

use std::time::Duration;

use super::{Client, House, Reading, Stage, UploadClock};
use crate::config::Limits;
use crate::engine::{Demand, Engine};
use crate::h1::body::BodyDecoder;
use crate::message::Refusal;
use crate::store::Watch;

/// How long a client may go on sending after its last answer.
const LINGER: Duration = Duration::from_secs(5);
/// A FIN alone does not say whether its sender is still there. This long without progress does.
const HALF_CLOSED_PATIENCE: Duration = Duration::from_secs(10);
/// While draining, a quiet connection is kept this long: a request may be on its way, and its
/// response can announce the close.
const DRAIN_GRACE: Duration = Duration::from_millis(500);

enum Overdue {
    Refuse(Refusal),
    Abort,
}

impl Client {
    /// Acts on a deadline that has passed, and tells `watch` of those ahead.
    #[inline]
    pub(super) fn review(&mut self, house: &House, engine: &mut Engine, watch: &mut Watch) {
        let Some(overdue) = self.overdue(house, engine, watch) else {
            return;
        };
        match overdue {
            Overdue::Refuse(refusal) => self.refuse(refusal, engine),
            Overdue::Abort => self.stage = Stage::Aborted,
        }
        engine.wake(self.session);
    }

    #[inline]
    fn overdue(&mut self, house: &House, engine: &Engine, watch: &mut Watch) -> Option<Overdue> {
        let limits = &house.config.limits;
        if let Stage::Lingering(since) = self.stage {
            let linger = if house.draining { DRAIN_GRACE } else { LINGER };
            return watch.passed(since + linger).then_some(Overdue::Abort);
        }
        let between_requests = matches!(self.reading, Reading::Head(_)) && !self.has_begun_a_head();
        let patience = if !self.output.is_empty() {
            Some(limits.body_timeout)
        } else if !self.turns.is_empty() {
            self.eof.then_some(HALF_CLOSED_PATIENCE)
        } else if between_requests && house.draining {
            Some(DRAIN_GRACE)
        } else {
            between_requests.then_some(if self.fresh {
                limits.head_timeout
            } else {
                limits.idle_timeout
            })
        };
        if patience.is_some_and(|patience| watch.passed(self.progress_at + patience)) {
            return Some(Overdue::Abort);
        }
        let refusal = match &mut self.reading {
            Reading::Head(Some(head)) if between_requests => {
                head.since = None;
                None
            }
            Reading::Head(Some(head)) => {
                let since = *head.since.get_or_insert(engine.now());
                watch
                    .passed(since + limits.head_timeout)
                    .then_some(Refusal::HeadTooSlow)
            }
            Reading::Body(upload) if engine.demand(upload.exchange) == Demand::Awaited => {
                let now = engine.now();
                let clock = upload.clock.get_or_insert(UploadClock {
                    read_at: now,
                    period_start: now,
                    period_bytes: 0,
                });
                let has_length = matches!(upload.decoder, BodyDecoder::Length(_));
                clock
                    .is_too_slow(limits, has_length, watch)
                    .then_some(Refusal::BodyTooSlow)
            }
            Reading::Body(upload) => {
                upload.clock = None;
                None
            }
            _ => None,
        };
        refusal.map(Overdue::Refuse)
    }
}

impl UploadClock {
    fn is_too_slow(&mut self, limits: &Limits, has_length: bool, watch: &mut Watch) -> bool {
        let period = limits.body_timeout;
        while has_length && limits.min_body_rate > 0 && watch.passed(self.period_start + period) {
            if (self.period_bytes as f64) < limits.min_body_rate as f64 * period.as_secs_f64() {
                return true;
            }
            self.period_start += period;
            self.period_bytes = 0;
        }
        watch.passed(self.read_at + period)
    }
}
