//! The updates of one turn, numbered from 0. Past its size limit, the log drops the middle ones.

use std::collections::VecDeque;

use crate::temporal::Data;
use crate::wire::Update;

/// The size limit for each half of the log. It equals the default limit for a whole transcript.
const HALF_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Log {
    first: Vec<Entry>,
    first_bytes: usize,
    latest: VecDeque<Entry>,
    latest_bytes: usize,
    count: u64,
}

struct Entry {
    number: u64,
    bytes: usize,
    update: Update,
}

impl Log {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn push(&mut self, update: Update) {
        let entry = Entry { number: self.count, bytes: Data::of(&update).bytes().len(), update };
        self.count += 1;
        if self.first_bytes < HALF_BYTES {
            self.first_bytes += entry.bytes;
            return self.first.push(entry);
        }
        self.latest_bytes += entry.bytes;
        self.latest.push_back(entry);
        while self.latest_bytes > HALF_BYTES
            && let Some(dropped) = self.latest.pop_front()
        {
            self.latest_bytes -= dropped.bytes;
        }
    }

    fn since(&self, from: u64) -> impl Iterator<Item = &Entry> + Clone {
        let is_earlier = |entry: &Entry| entry.number < from;
        let first = &self.first[self.first.partition_point(is_earlier)..];
        first.iter().chain(self.latest.range(self.latest.partition_point(is_earlier)..))
    }

    /// The updates from number `from` on, until they add up to at least `least_bytes`.
    pub fn read(&self, from: u64, least_bytes: usize) -> Vec<(u64, Update)> {
        let mut bytes = 0;
        let has_room = |entry: &&Entry| {
            bytes += entry.bytes;
            bytes - entry.bytes < least_bytes
        };
        self.since(from)
            .take_while(has_room)
            .map(|entry| (entry.number, entry.update.clone()))
            .collect()
    }

    /// All updates from number `from` on, or none if they add up to more than `most_bytes`.
    pub fn all_or_none(&self, from: u64, most_bytes: usize) -> Vec<(u64, Update)> {
        let fits = self.since(from).map(|entry| entry.bytes).sum::<usize>() <= most_bytes;
        self.read(from, if fits { usize::MAX } else { 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_its_bound_it_loses_only_the_middle() {
        let mut log = Log::default();
        (0..100).for_each(|_| log.push(Update::Warning("x".repeat(1 << 20))));
        let numbers = |updates: Vec<(u64, Update)>| Vec::from_iter(updates.iter().map(|it| it.0));
        assert_eq!(numbers(log.read(0, usize::MAX)), [0, 1, 2, 3, 97, 98, 99]);
        assert_eq!(numbers(log.read(50, 1)), [97]);
        assert_eq!(numbers(log.all_or_none(98, 3 << 20)), [98, 99]);
        assert!(log.all_or_none(98, 2 << 20).is_empty());
    }
}
