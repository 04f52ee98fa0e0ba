//! Explaining a leak of a contest's flag page, backwards from the call that sent the secret.

use std::ops::Range;

use reprise_pass::{Byte, Finding, How, SeekError, Step, Touch, VirtAddr};

use super::Explainer;
use super::cause::Cause;
use super::details::Flaw;
use super::journal::Entry;
use super::operation::Operation;
use super::provenance::{DEEP, Inputs, Subject};
use crate::layout::FLAG_PAGE;
use crate::site::Site;

/// How many of the last transmits are searched for an encoded secret, and how far into each.
const TRANSMIT_BUDGET: usize = 32;
const BYTE_BUDGET: u64 = 1024;
/// How many accesses on a secret's way out are examined.
const ACCESS_BUDGET: usize = 32;
/// A byte that is made from more of the flag page is a checksum, and gives none of it away.
const CHECKSUM_SOURCES: usize = 16;

/// A call that sends a secret, and where that begins in its buffer.
#[derive(Clone)]
pub struct Leak {
    pub call: Site,
    pub address: u64,
}

impl Explainer<'_, '_, '_> {
    /// Explains a secret that goes out as it is.
    pub fn leak(&mut self, leak: &Leak) -> Result<Vec<Finding>, SeekError> {
        self.trace_leak(leak, FLAG_PAGE)
    }

    /// Explains the leak of these bytes of the flag page, which no transmit holds. `reader` is the
    /// best guess, should no data flow from them to one: they may have only decided branches.
    pub fn encoded_leak(
        &mut self,
        proof: Range<u64>,
        reader: Option<&Site>,
    ) -> Result<Vec<Finding>, SeekError> {
        let journal = self.journal.clone();
        let is_variable = |entry: &Entry| {
            FLAG_PAGE.contains(&entry.span.start)
                || journal.is_writable(&entry.frame.task, entry.span.start) != Some(false)
        };
        let transmits = journal
            .entries
            .iter()
            .rev()
            .filter(|entry| entry.asked > Some(0) && !entry.write && is_variable(entry));
        for (index, transmit) in transmits.enumerate() {
            if !self.within_budget(index, TRANSMIT_BUDGET) {
                break;
            }
            if let Some(address) = self.first_encoded_byte(transmit, &proof)? {
                return self.trace_leak(
                    &Leak {
                        call: transmit.site(),
                        address,
                    },
                    proof,
                );
            }
        }
        let read = reader.and_then(|reader| {
            journal
                .at(reader.at)
                .find(|entry| FLAG_PAGE.contains(&entry.span.start))
        });
        let cause = read.map(|read| Cause {
            flaw: Flaw::Disclosure,
            entry: read.clone(),
            address: read.span.start,
            inputs: Inputs::default(),
        });
        self.is_doubtful = true;
        Ok(cause
            .map(|cause| self.root_cause(cause, "leak"))
            .into_iter()
            .collect())
    }

    /// The first byte of a transmit that is made from the proof.
    fn first_encoded_byte(
        &mut self,
        transmit: &Entry,
        proof: &Range<u64>,
    ) -> Result<Option<u64>, SeekError> {
        let Range { start, end } = transmit.span;
        if let Some(address) = proof
            .clone()
            .find(|address| transmit.span.contains(address))
        {
            return Ok(Some(address));
        }
        self.is_cut |= end - start > BYTE_BUDGET;
        let places = self.memory(transmit.at, start..end.min(start + BYTE_BUDGET))?;
        let flow = self
            .follow_until(transmit.at, &places, DEEP, |_, _, byte| {
                is_in(&FLAG_PAGE, byte)
            })?
            .flow;
        let carries = |&index: &usize| {
            let sources = flow.sources(index);
            let secrets = || sources.iter().filter(|hop| is_in(&FLAG_PAGE, &hop.byte));
            secrets().any(|hop| is_in(proof, &hop.byte))
                && secrets().count() <= CHECKSUM_SOURCES
                && sources.iter().all(|hop| hop.how != How::Unfollowed)
        };
        Ok((0..places.len())
            .find(carries)
            .map(|index| start + index as u64))
    }

    /// `wanted` are the bytes of the flag page to follow, of all that make the one sent.
    fn trace_leak(&mut self, leak: &Leak, wanted: Range<u64>) -> Result<Vec<Finding>, SeekError> {
        let journal = self.journal.clone();
        let at = leak.call.at;
        let Some(call) = journal.at(at).next() else {
            return Ok(Vec::new());
        };
        let mut findings = Vec::new();
        let mut touches = Vec::<(Step, Touch, Byte)>::new();
        let mut is_plain = true;
        if !FLAG_PAGE.contains(&leak.address) {
            let places = self.memory(at, leak.address..leak.address + 1)?;
            let provenance = self.follow_until(at, &places, DEEP, |step, touch, byte| {
                touches.push((step.clone(), touch, *byte));
                is_in(&FLAG_PAGE, byte)
            })?;
            self.is_cut |= touches.iter().any(|(step, ..)| step.at < journal.start);
            let mut bytes = touches.iter().map(|&(.., byte)| byte);
            let sent = bytes.clone().next();
            let source = bytes.find(|byte| is_in(&wanted, byte));
            if let Some(VirtAddr(address)) = source.and_then(|byte| byte.address) {
                let subject = Subject::SentByte {
                    address: leak.address,
                    offset: address - FLAG_PAGE.start,
                };
                findings.push(provenance.finding(&leak.call, subject, self.decree));
            }
            // Only the secret's own moves count, and not those of pointers or of what it was made
            // into.
            let secret = source.or(sent).map(|byte| byte.value);
            touches.retain(|(.., byte)| Some(byte.value) == secret);
            is_plain = sent.map(|byte| byte.value) == secret;
            self.is_doubtful |= source.is_none();
        }
        let entry = |(step, touch, byte): &(Step, Touch, Byte)| {
            let write = *touch == Touch::Write;
            let VirtAddr(address) = byte.address?;
            Some((
                journal.find(self.journal_position(step, write, address)?, write, address)?,
                address,
            ))
        };
        let sending = journal
            .find(at, false, leak.address)
            .filter(|_| is_plain)
            .map(|entry| (entry, leak.address));
        let mut accesses: Vec<_> = touches.iter().filter_map(entry).chain(sending).collect();
        accesses.sort_by_key(|(entry, _)| (entry.at, entry.write));

        let cause = match self.hijack(&call.frame)? {
            None => self.leaking_read(&accesses)?,
            cause => cause,
        };
        findings.extend(cause.map(|cause| self.root_cause(cause, "leak")));
        Ok(findings)
    }

    /// Of the accesses that moved a secret, oldest first: the first read that input aimed at it or
    /// that ran into it, or else the first of all.
    fn leaking_read(&mut self, accesses: &[(&Entry, u64)]) -> Result<Option<Cause>, SeekError> {
        let journal = self.journal.clone();
        let mut put = None;
        let mut first = None;
        for (index, &(entry, address)) in accesses.iter().enumerate() {
            if !self.within_budget(index, ACCESS_BUDGET) {
                self.is_doubtful = true;
                break;
            }
            let operation = Operation::of(entry, address, &journal);
            if entry.write {
                put = Some((address, operation.start));
                continue;
            }
            let cause = |flaw, inputs| {
                Some(Cause {
                    flaw,
                    entry: entry.clone(),
                    address,
                    inputs,
                })
            };
            let origin = self.trace_address(entry)?;
            if !origin.inputs.is_empty() {
                return Ok(self
                    .corruption(&origin)?
                    .or(cause(Flaw::WildRead, origin.inputs)));
            }
            let secret = put
                .filter(|&(stored, _)| stored == address)
                .map_or(address, |(_, start)| start);
            if operation.start < secret && !FLAG_PAGE.contains(&address) {
                let inputs = self.trace_length(entry, operation.length)?;
                // It may as well be sending a reply that was meant to have the secret in it.
                self.is_doubtful |= inputs.is_empty();
                return Ok(cause(Flaw::OverRead, inputs));
            }
            first = first.or(cause(Flaw::Disclosure, Inputs::default()));
        }
        Ok(first)
    }
}

fn is_in(addresses: &Range<u64>, byte: &Byte) -> bool {
    byte.address
        .is_some_and(|address| addresses.contains(&address.0))
}
