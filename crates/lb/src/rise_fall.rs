//! Turns the results of probes into a verdict that one stray result does not flip.

/// A server's state by its probes. It starts up.
///
/// ```
/// use throughline_lb::RiseFall;
///
/// let mut probes = RiseFall::new(1, 2);
/// assert_eq!(probes.record(false), None);
/// assert_eq!(probes.record(false), Some(false));
/// assert_eq!(probes.record(true), Some(true));
/// ```
#[derive(Clone, Debug)]
pub struct RiseFall {
    rise: u32,
    fall: u32,
    up: bool,
    /// Results in a row that contradict the verdict.
    dissent: u32,
}

impl RiseFall {
    /// Goes down after `fall` failures in a row, and up after `rise` successes in a row. Zero acts as one.
    pub const fn new(rise: u32, fall: u32) -> Self {
        Self { rise, fall, up: true, dissent: 0 }
    }

    /// Records a probe's result, and returns the new verdict (true for up) if it changed.
    pub fn record(&mut self, ok: bool) -> Option<bool> {
        if ok == self.up {
            self.dissent = 0;
            return None;
        }
        self.dissent += 1;
        if self.dissent < if ok { self.rise } else { self.fall } {
            return None;
        }
        (self.up, self.dissent) = (ok, 0);
        Some(ok)
    }

    /// The current verdict.
    pub const fn is_up(&self) -> bool {
        self.up
    }
}
