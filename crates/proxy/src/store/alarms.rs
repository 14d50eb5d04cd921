//! Deadlines that cost nothing to postpone.

use std::time::{Duration, Instant};

/// At most one alarm for each place of a slab, in a binary heap.
///
/// An alarm only ever moves earlier, and it outlives the value that it was set for. Whoever hears
/// it works out what is really due and sets it again. A busy connection, whose deadlines only
/// recede, therefore touches the heap once per timeout and not once per request.
#[derive(Default)]
pub(crate) struct Alarms {
    heap: Vec<(Instant, usize)>,
    /// Where in the heap each place's alarm is.
    positions: Vec<Option<u32>>,
}

impl Alarms {
    /// Makes the alarm of `place` ring at `at` or sooner.
    #[inline]
    pub(crate) fn set(&mut self, place: usize, at: Instant) {
        match self.positions.get(place).copied().flatten() {
            Some(position) if self.heap[position as usize].0 <= at => {}
            Some(position) => self.sift_up(position as usize, (at, place)),
            None => {
                if self.positions.len() <= place {
                    self.positions.resize(place + 1, None);
                }
                self.heap.push((at, place));
                self.sift_up(self.heap.len() - 1, (at, place));
            }
        }
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.heap.first().map(|&(at, _)| at)
    }

    /// Takes an alarm that has rung, and gives its place and the time that it was set for.
    pub(crate) fn pop(&mut self, now: Instant) -> Option<(usize, Instant)> {
        let &(at, place) = self.heap.first().filter(|&&(at, _)| at <= now)?;
        self.positions[place] = None;
        let last = self.heap.pop()?;
        if !self.heap.is_empty() {
            self.sift_down(last);
        }
        Some((place, at))
    }

    fn sift_up(&mut self, mut position: usize, alarm: (Instant, usize)) {
        while position > 0 && self.heap[(position - 1) / 2] > alarm {
            let parent = (position - 1) / 2;
            self.put(position, self.heap[parent]);
            position = parent;
        }
        self.put(position, alarm);
    }

    fn sift_down(&mut self, alarm: (Instant, usize)) {
        let mut position = 0;
        loop {
            let children = 2 * position + 1..self.heap.len().min(2 * position + 3);
            match children.min_by_key(|&child| self.heap[child]) {
                Some(child) if self.heap[child] < alarm => {
                    self.put(position, self.heap[child]);
                    position = child;
                }
                _ => return self.put(position, alarm),
            }
        }
    }

    fn put(&mut self, position: usize, alarm: (Instant, usize)) {
        self.heap[position] = alarm;
        self.positions[alarm.1] = Some(position as u32);
    }
}

/// Goes through the deadlines of one thing whose alarm has rung, and keeps the nearest one ahead.
pub(crate) struct Watch {
    now: Instant,
    next: Option<Instant>,
}

impl Watch {
    pub(crate) fn new(now: Instant) -> Self {
        Self { now, next: None }
    }

    pub(crate) fn passed(&mut self, deadline: Instant) -> bool {
        if deadline > self.now {
            self.next = Some(self.next.map_or(deadline, |next| next.min(deadline)));
        }
        deadline <= self.now
    }

    pub(crate) fn look_again_in(&mut self, pause: Duration) {
        self.passed(self.now + pause);
    }

    /// Sets the alarm of `place` for the nearest deadline that has not passed.
    pub(crate) fn set(self, alarms: &mut Alarms, place: usize) {
        if let Some(next) = self.next {
            alarms.set(place, next);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn each_place_rings_once_at_the_earliest_time_asked() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut alarms, mut model) = (Alarms::default(), BTreeMap::new());
        let mut now = Instant::now();
        for _ in 0..5000 {
            let (place, at) = (random.usize(..50), now + Duration::from_millis(random.u64(..200)));
            alarms.set(place, at);
            let earliest = model.entry(place).or_insert(at);
            *earliest = at.min(*earliest);

            now += Duration::from_millis(random.u64(..3));
            while let Some((place, at)) = alarms.pop(now) {
                assert_eq!(model.remove(&place), Some(at));
            }
            assert_eq!(alarms.next(), model.values().min().copied());
            assert!(model.values().all(|&at| at > now));
        }
    }
}
