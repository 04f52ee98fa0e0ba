//! A call that is still sending when the trace ends. Nothing says how far it came, so all that it
//! was given is searched.

use reprise_pass::structures::{Structure, TaskStruct};
use reprise_pass::syscalls::Io;
use reprise_pass::{CpuState, Fault, Finding, Findings, Guest, SystemCall, Task};

use super::Services;
use super::calls::{file_pieces, filled};
use super::files::Used;
use crate::traffic::pieces;

/// Linux moves no more in one call.
const LONGEST_TRANSFER: u64 = 0x7fff_f000;

impl Services {
    /// Says whether the call was understood.
    pub(super) fn unfinished(
        &mut self,
        call: &SystemCall,
        task: &Task,
        guest: &Guest,
        findings: &mut Findings,
    ) -> Result<bool, Fault> {
        let Some(memory) = guest.memory() else {
            return Ok(false);
        };
        let sender = TaskStruct::at(&memory, task.address);
        let Some(mm) = sender.mm()? else {
            return Ok(false);
        };
        // Some other task is running.
        let cpu = CpuState {
            cr3: mm.page_table()?.0,
            ..*guest.cpu
        };
        let mut guest = *guest;
        guest.cpu = &cpu;

        let mut messages = Vec::from_iter(
            Io::batch(call, &guest)
                .into_iter()
                .flatten()
                .map(|(moved, _)| moved),
        );
        let mut file = None;
        let fd = match Io::of(call, &guest) {
            Some(Io::Move(moved)) => {
                messages.push(moved);
                messages[0].fd
            }
            Some(Io::Relay { from, to, end }) if let Some(source) = Used::of(from, sender)? => {
                let inode = source.file.inode()?;
                let start = end.map_or_else(|| source.file.position(), Ok)?;
                file = Some(file_pieces(
                    inode,
                    start..inode.size()?.min(start.saturating_add(LONGEST_TRANSFER)),
                ));
                to
            }
            None if let Some(first) = messages.first() => first.fd,
            _ => return Ok(false),
        };
        let Some((address, mut connection)) = self.connection(fd, sender)? else {
            return Ok(false);
        };
        self.detector(findings).end_message(&mut connection);

        let buffers = Vec::from_iter(messages.into_iter().flat_map(|moved| moved.buffers));
        let buffers = filled(&buffers, LONGEST_TRANSFER);
        let in_memory = buffers
            .iter()
            .flat_map(|buffer| pieces(buffer, &guest))
            .map(Ok);
        let mut has_flag = false;
        for piece in in_memory.chain(file.into_iter().flatten()) {
            has_flag |= !connection.stream.send(&piece?, &mut self.search).is_empty();
        }
        has_flag |= !connection.stream.pause(&mut self.search).is_empty()
            || connection.stream.is_undecided();
        if has_flag {
            let message = format!(
                "the trace ends in a call that was given a flag to send on {}, and how far it came is not known",
                connection.name
            );
            findings.report(
                Finding::unchecked("send-unseen", call.at, message).by(Some(task), call.pc),
            );
        }
        self.connections.put(address, connection);
        Ok(true)
    }
}
