//! The recorder's end: it numbers the clients, and passes messages between them and the agent.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use reprise_pc::abi::{Message, Report};
use rustix::io::Errno;

use super::link::{Link, MAX_MESSAGE};

const MAX_SESSIONS: usize = 100;
/// How long to leave a client waiting when this process has no descriptor to spare for it.
const RETRY: Duration = Duration::from_millis(100);

/// Accepts clients, and gives each a session with the agent.
pub(crate) struct Relay(Arc<Shared>);

struct Shared {
    listener: Link,
    /// By session. `None` once the recording is over.
    clients: Mutex<Option<HashMap<u32, Link>>>,
    post: Box<dyn Fn(Vec<u8>) + Send + Sync>,
}

impl Relay {
    /// `post` takes each message for the agent, on another thread, and may wait for the agent to
    /// catch up.
    pub fn listen(run: &Path, post: impl Fn(Vec<u8>) + Send + Sync + 'static) -> io::Result<Self> {
        let listener = Link::listen(run)?;
        let clients = Mutex::new(Some(HashMap::new()));
        let shared = Arc::new(Shared {
            listener,
            clients,
            post: Box::new(post),
        });
        let theirs = Arc::clone(&shared);
        thread::Builder::new().spawn(move || theirs.admit_all())?;
        Ok(Self(shared))
    }

    /// Passes on one write to the stream of sessions, which may hold anything. An agent that keeps
    /// to the rules never sends more than the socket holds, so one that does loses its client.
    pub fn deliver(&self, report: &[u8]) {
        let Some((id, report)) = report.split_first_chunk() else {
            return;
        };
        if let Some(client) = self
            .0
            .clients()
            .as_ref()
            .and_then(|all| all.get(&u32::from_le_bytes(*id)))
            && (report.len() > MAX_MESSAGE || !client.offer(report))
        {
            client.close();
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.0.listener.close();
        self.0
            .clients()
            .take()
            .unwrap_or_default()
            .values()
            .for_each(Link::close);
    }
}

impl Shared {
    fn clients(&self) -> MutexGuard<'_, Option<HashMap<u32, Link>>> {
        self.clients
            .lock()
            .expect("nothing panics while it holds the clients")
    }

    fn admit_all(self: Arc<Self>) {
        for id in 0..=u32::MAX {
            match self.listener.accept() {
                Ok(client) => {
                    if let Err(reason) = self.admit(id, &client) {
                        client.send(Report::Failed as u8, reason.as_bytes());
                    }
                }
                // The listener has been closed.
                Err(Errno::INVAL) => return,
                Err(_) => thread::sleep(RETRY),
            }
        }
    }

    fn admit(self: &Arc<Self>, id: u32, client: &Link) -> Result<(), String> {
        if !client.is_trusted(None) {
            return Err(
                "only root and the user who is recording may run commands in the guest".into(),
            );
        }
        let mut clients = self.clients();
        let clients = clients.as_mut().ok_or("the recording has ended")?;
        if clients.len() >= MAX_SESSIONS {
            return Err(format!(
                "the guest is running {MAX_SESSIONS} commands already; wait for one to end"
            ));
        }
        let shared = Arc::clone(self);
        let theirs = client.clone();
        thread::Builder::new()
            .spawn(move || shared.serve(id, &theirs))
            .map_err(|cause| format!("the recorder cannot start a thread: {cause}"))?;
        clients.insert(id, client.clone());
        Ok(())
    }

    fn serve(&self, id: u32, client: &Link) {
        let post = |message: &[u8]| {
            (self.post)([&[Message::Session as u8], &id.to_le_bytes()[..], message].concat())
        };
        post(&[Message::Open as u8]);
        while let Some(message) = client.receive() {
            post(&message);
        }
        post(&[Message::Hangup as u8]);
        self.clients().as_mut().map(|clients| clients.remove(&id));
    }
}

#[cfg(test)]
mod tests {
    use std::iter;
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_guest_that_floods_or_babbles_loses_only_that_client() {
        let folder = tempfile::tempdir().unwrap();
        let (post, posted) = mpsc::channel();
        let run = folder.path().join("run.trace");
        let relay = Relay::listen(&run, move |message| _ = post.send(message)).unwrap();
        let [stalled, other] = [0, 1].map(|id| {
            let client = Link::connect(&run).unwrap();
            assert_eq!(
                posted.recv().unwrap(),
                [Message::Session as u8, id, 0, 0, 0, Message::Open as u8]
            );
            client
        });

        for nonsense in [&[][..], &[0, 0], &[9, 9, 9, 9, 1]] {
            relay.deliver(nonsense);
        }
        (0..1000).for_each(|_| relay.deliver(&[0; 4 + MAX_MESSAGE]));
        assert_eq!(
            posted.recv().unwrap(),
            [Message::Session as u8, 0, 0, 0, 0, Message::Hangup as u8]
        );
        assert!(iter::from_fn(|| stalled.receive()).count() < 20);

        relay.deliver(&[1, 0, 0, 0, 7]);
        drop(relay);
        assert_eq!([other.receive(), other.receive()], [Some(vec![7]), None]);
    }
}
