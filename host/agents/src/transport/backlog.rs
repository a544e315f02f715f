//! Bounds what an agent's own requests make the host hold.
//!
//! Each request costs a task until it is answered, and then a place in the outgoing queue until
//! the agent reads the reply. Nothing else that an agent sends gets either.

use std::collections::HashMap;

use agent_client_protocol::RawJsonRpcId;

const MOST_REQUESTS: usize = 1024;
/// The bytes that the backlog may hold in addition to one message of the largest size.
const SPARE_BYTES: usize = 64 << 20;

pub struct Backlog {
    /// The sizes of the requests that have no reply yet. An agent may use an id twice.
    unanswered: HashMap<RawJsonRpcId, Vec<usize>>,
    /// `count` and `bytes` cover both unanswered requests and unwritten replies.
    count: usize,
    bytes: usize,
    most_bytes: usize,
}

#[derive(Debug, PartialEq)]
pub struct Full;

impl Backlog {
    pub fn new(most_message_bytes: usize) -> Self {
        let most_bytes = most_message_bytes.saturating_add(SPARE_BYTES);
        Self { unanswered: HashMap::new(), count: 0, bytes: 0, most_bytes }
    }

    pub fn asked(&mut self, id: &RawJsonRpcId, bytes: usize) -> Result<(), Full> {
        self.unanswered.entry(id.clone()).or_default().push(bytes);
        self.add(bytes)
    }

    /// The reply takes the place of its request.
    pub fn answered(&mut self, id: &RawJsonRpcId, bytes: usize) -> Result<(), Full> {
        if let Some((id, mut sizes)) = self.unanswered.remove_entry(id) {
            sizes.pop().inspect(|request| self.release(*request));
            if !sizes.is_empty() {
                self.unanswered.insert(id, sizes);
            }
        }
        self.add(bytes)
    }

    /// Releases a reply that has been written, or a request that has been answered.
    pub fn release(&mut self, bytes: usize) {
        (self.count, self.bytes) = (self.count - 1, self.bytes - bytes);
    }

    /// Counts one item. If it is the only one, it may have any size, so that the host can always
    /// give one large reply.
    fn add(&mut self, bytes: usize) -> Result<(), Full> {
        (self.count, self.bytes) = (self.count + 1, self.bytes + bytes);
        let is_full = self.count > MOST_REQUESTS || self.count > 1 && self.bytes > self.most_bytes;
        if is_full { Err(Full) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: RawJsonRpcId = RawJsonRpcId::Number(1);

    #[test]
    fn requests_whose_replies_are_read_never_fill_it() {
        let mut backlog = Backlog::new(0);
        for _ in 0..3 * MOST_REQUESTS {
            assert_eq!(backlog.asked(&ID, SPARE_BYTES), Ok(()));
            assert_eq!(backlog.answered(&ID, 2 * SPARE_BYTES), Ok(()));
            backlog.release(2 * SPARE_BYTES);
        }
        assert!(backlog.unanswered.is_empty());
    }

    #[test]
    fn unanswered_requests_and_unread_replies_count_together() {
        let mut backlog = Backlog::new(0);
        (0..MOST_REQUESTS).for_each(|_| backlog.asked(&ID, 1).unwrap());
        (0..MOST_REQUESTS / 2).for_each(|_| backlog.answered(&ID, 1).unwrap());
        assert_eq!(backlog.asked(&ID, 1), Err(Full));
    }

    #[test]
    fn a_few_large_requests_or_replies_fill_it() {
        let mut backlog = Backlog::new(0);
        backlog.asked(&ID, SPARE_BYTES).unwrap();
        assert_eq!(backlog.asked(&ID, 1), Err(Full));

        let mut backlog = Backlog::new(0);
        (0..2).for_each(|_| backlog.asked(&ID, 1).unwrap());
        assert_eq!(backlog.answered(&ID, SPARE_BYTES), Err(Full));
    }
}
