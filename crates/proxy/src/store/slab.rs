//! A slab whose keys never name a later occupant of the same place.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

/// Names one value of a [`Slab`]. Once that value is removed the key finds nothing, which is what
/// keeps a late response from reaching whoever took the place over.
pub(crate) struct Key<T> {
    index: u32,
    generation: u32,
    of: PhantomData<fn() -> T>,
}

impl<T> Key<T> {
    /// Finds nothing in any slab.
    pub(crate) const NONE: Self = Self { index: u32::MAX, generation: 0, of: PhantomData };

    /// The value's place, which later values reuse.
    pub(crate) fn index(self) -> usize {
        self.index as usize
    }
}

impl<T> Clone for Key<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Key<T> {}

impl<T> PartialEq for Key<T> {
    fn eq(&self, other: &Self) -> bool {
        (self.index, self.generation) == (other.index, other.generation)
    }
}

impl<T> Eq for Key<T> {}

impl<T> fmt::Debug for Key<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.index, self.generation)
    }
}

pub(crate) struct Slab<T> {
    places: Vec<Place<T>>,
    vacant: Vec<u32>,
    len: usize,
}

struct Place<T> {
    generation: u32,
    value: Option<T>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { places: Vec::new(), vacant: Vec::new(), len: 0 }
    }
}

impl<T> Slab<T> {
    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> Key<T> {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.places.push(Place { generation: 0, value: None });
            (self.places.len() - 1) as u32
        });
        let place = &mut self.places[index as usize];
        place.value = Some(value);
        self.len += 1;
        Key { index, generation: place.generation, of: PhantomData }
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: Key<T>) -> Option<T> {
        self.get(key)?;
        let place = &mut self.places[key.index()];
        self.len -= 1;
        // A place that has run out of generations is left vacant for good.
        if let Some(next) = place.generation.checked_add(1) {
            place.generation = next;
            self.vacant.push(key.index);
        }
        place.value.take()
    }

    #[inline]
    pub(crate) fn get(&self, key: Key<T>) -> Option<&T> {
        let place = self.places.get(key.index())?;
        place.value.as_ref().filter(|_| place.generation == key.generation)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key<T>) -> Option<&mut T> {
        let place = self.places.get_mut(key.index())?;
        place.value.as_mut().filter(|_| place.generation == key.generation)
    }

    /// The key of the value that is in this place now.
    pub(crate) fn key_at(&self, index: usize) -> Option<Key<T>> {
        let place = self.places.get(index).filter(|place| place.value.is_some())?;
        Some(Key { index: index as u32, generation: place.generation, of: PhantomData })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Key<T>, &T)> {
        (0..self.places.len()).filter_map(|index| self.key_at(index)).map(|key| (key, &self[key]))
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }
}

/// For keys that are known to be live; a stale one is a bug in the caller.
impl<T> Index<Key<T>> for Slab<T> {
    type Output = T;

    #[inline]
    #[track_caller]
    fn index(&self, key: Key<T>) -> &T {
        self.get(key).expect("a live key")
    }
}

impl<T> IndexMut<Key<T>> for Slab<T> {
    #[inline]
    #[track_caller]
    fn index_mut(&mut self, key: Key<T>) -> &mut T {
        self.get_mut(key).expect("a live key")
    }
}

/// What another layer keeps about the values of a `Slab<T>`, under the same keys.
pub(crate) struct SideTable<T, V>(Vec<Option<(Key<T>, V)>>);

impl<T, V> Default for SideTable<T, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, V> SideTable<T, V> {
    pub(crate) fn insert(&mut self, key: Key<T>, value: V) {
        if self.0.len() <= key.index() {
            self.0.resize_with(key.index() + 1, || None);
        }
        self.0[key.index()] = Some((key, value));
    }

    pub(crate) fn remove(&mut self, key: Key<T>) -> Option<V> {
        let (_, value) = self.0.get_mut(key.index())?.take_if(|(held, _)| *held == key)?;
        Some(value)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: Key<T>) -> Option<&mut V> {
        match self.0.get_mut(key.index())? {
            Some((held, value)) if *held == key => Some(value),
            _ => None,
        }
    }

    pub(crate) fn key_at(&self, index: usize) -> Option<Key<T>> {
        self.0.get(index)?.as_ref().map(|(key, _)| *key)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = Key<T>> {
        self.0.iter().flatten().map(|(key, _)| *key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_key_does_not_find_the_next_occupant() {
        let (mut slab, mut side) = (Slab::default(), SideTable::default());
        let first = slab.insert("first");
        assert_eq!(slab.remove(first), Some("first"));
        let second = slab.insert("second");
        side.insert(second, 2);

        assert_eq!(second.index(), first.index());
        assert_eq!((slab.get(first), side.get_mut(first)), (None, None));
        assert_eq!((slab.remove(first), side.remove(first)), (None, None));
        assert_eq!((slab[second], side.remove(second)), ("second", Some(2)));
    }

    #[test]
    fn generations_never_wrap() {
        let mut slab = Slab::default();
        slab.insert(());
        slab.places[0].generation = u32::MAX;
        let last = slab.key_at(0).unwrap();
        slab.remove(last);
        assert_ne!(slab.insert(()).index(), last.index());
        assert_eq!(slab.get(last), None);
    }
}
