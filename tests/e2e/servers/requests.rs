//! Work on the real servers is tied to the request that caused it.

use super::{Server, sets};

#[test]
#[ignore = "it is slow, and needs mmdebstrap"]
fn record_training_and_mixed() {
    for server in Server::chosen() {
        assert_eq!(sets::mixed(server).sent.len(), 220);
        assert_eq!(sets::training(server).len(), 4);
    }
}

#[test]
#[ignore = "it is slow, and needs mmdebstrap"]
fn record_fresh() {
    for server in Server::chosen() {
        assert_eq!(sets::fresh(server).sent.len(), 1000);
    }
}
