//! Listing the operations of io_uring, each as it completes.

use reprise_pass::syscalls::{Call, Completion, Decoder, Detail, Operation, Progress};
use reprise_pass::{Event, Finding, Findings, Guest, Severity};

use crate::Syscalls;
use crate::details::OperationDetails;

impl Syscalls {
    pub(crate) fn follow_rings(&mut self, event: &Event, guest: &Guest, findings: &mut Findings) {
        let progress = self.rings.observe(event, guest).unwrap_or_else(|fault| {
            let loss = "operations of io_uring may be missed";
            self.causes.unreadable(loss, fault, guest, findings);
            Vec::new()
        });
        for step in progress {
            match step {
                Progress::Submitted(operation) => self.submit(&operation, guest),
                Progress::Completed(completion) => self.complete(&completion, guest, findings),
                Progress::Resubscribe => findings.resubscribe(),
            }
        }
    }

    /// A fixed file's number is no descriptor.
    fn detail_of(&self, operation: &Operation) -> Detail {
        let mut detail = self.options.detail();
        detail.descriptors &= !operation.entry.has_fixed_file();
        detail
    }

    fn submit(&mut self, operation: &Operation, guest: &Guest) {
        let mut call = Call::of_operation(operation);
        let names = [call.inner.name, call.inner.class];
        if !(self.selection.admits(Some(&operation.task)) && self.options.calls.admits(&names)) {
            return;
        }
        if !self.options.summary {
            call.read_arguments(&Decoder::new(
                guest,
                operation.abi,
                self.detail_of(operation),
                None,
            ));
            if !operation.entry.has_fixed_file() {
                call.session = self.session(&call, None, guest);
            }
        }
        self.open_operations.insert(operation.at, call);
    }

    pub(crate) fn complete(
        &mut self,
        completion: &Completion,
        guest: &Guest,
        findings: &mut Findings,
    ) {
        let operation = &*completion.operation;
        let call = match completion.is_last {
            true => self.open_operations.remove(&operation.at),
            false => self.open_operations.get(&operation.at).cloned(),
        };
        let Some(mut call) = call else { return };
        if self.options.summary {
            let failed = completion.result.is_some_and(|result| result < 0);
            return self
                .summary
                .count(operation.entry.opcode().full_name, failed);
        }
        let mut message = call.complete(completion, guest, self.detail_of(operation));
        let details = OperationDetails::new(&call, completion);
        let session = details.session.map(|session| format!("session {session}"));
        let more = details.more.then(|| "more".to_owned());
        for note in [&details.flags, &session, &more].into_iter().flatten() {
            message += &format!(" <{note}>");
        }
        let finding = Finding::new("operation", Severity::Info, operation.at, message)
            .of(Some(&operation.task));
        findings.report(if self.terse {
            finding
        } else {
            finding.with_details(details)
        });
    }
}
