//! Getting a trace onto the disk as it grows, without holding up the guest.

use std::fs::File;
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// The time between syncs. With the writer's own delay, this is what a power cut can lose.
const INTERVAL: Duration = Duration::from_secs(2);

/// A thread that syncs the trace's file from time to time.
pub(crate) struct Syncer {
    /// Takes the next part, and is gone once the trace is finished.
    parts: Option<Sender<File>>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Syncer {
    pub fn start(file: &File) -> io::Result<Self> {
        let (parts, receiver) = mpsc::channel();
        let file = file.try_clone()?;
        let thread = thread::Builder::new()
            .name("sync".into())
            .spawn(move || keep_synced(file, &receiver))?;
        Ok(Self {
            parts: Some(parts),
            thread: Some(thread),
        })
    }

    /// The part before this one must be complete.
    pub fn move_to(&mut self, file: &File) -> io::Result<()> {
        let file = file.try_clone()?;
        if self
            .parts
            .as_ref()
            .is_some_and(|parts| parts.send(file).is_ok())
        {
            Ok(())
        } else {
            self.finish()
        }
    }

    /// Fails if a sync has. The kernel reports a failed write only once.
    pub fn check(&mut self) -> io::Result<()> {
        if self.thread.as_ref().is_some_and(JoinHandle::is_finished) {
            self.finish()
        } else {
            Ok(())
        }
    }

    /// Returns once all that has been written is on the disk.
    pub fn finish(&mut self) -> io::Result<()> {
        self.parts = None;
        self.thread.take().map_or(Ok(()), |thread| {
            thread.join().expect("syncing does not panic")
        })
    }
}

impl Drop for Syncer {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

fn keep_synced(mut file: File, parts: &Receiver<File>) -> io::Result<()> {
    let mut synced = 0;
    loop {
        let next = parts.recv_timeout(INTERVAL);
        // A pipe or a device has no length, and cannot be synced.
        let length = file.metadata()?.len();
        if length > synced {
            file.sync_data()?;
            synced = length;
        }
        match next {
            Ok(part) => {
                file = part;
                synced = 0;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}
