//! Call stacks, as calls really built them.
//!
//! Nothing is unwound, so neither frame pointers nor debug information are needed, and nothing that
//! the guest could forge is believed. A call is known by its *slot*: the word of the stack that
//! holds its return address. It is over once that slot is off the stack, whether a return, a
//! `longjmp` or an exception took it off.
//!
//! A pass that sees the calls it cares about keeps a [`CallStack`] for each thread. The kernel
//! makes too many calls to stop at each, so [`KernelStacks`] reads the open ones on demand, from
//! the slots that the emulator's ledger has noted.

mod kernel;

use std::ops::Range;

pub use kernel::KernelStacks;
use reprise_pc::VirtAddr;

/// A call that has not returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenCall<T> {
    /// The address of the word that holds the return address.
    pub slot: u64,
    pub return_address: VirtAddr,
    /// Whatever the pass keeps about it.
    pub data: T,
}

/// One thread's open calls. The caller bounds their number, by [`CallStack::depth`].
#[derive(Clone, Debug)]
pub struct CallStack<T> {
    /// Outermost first, so no slot is above the one before it.
    calls: Vec<OpenCall<T>>,
}

impl<T> Default for CallStack<T> {
    fn default() -> Self {
        Self { calls: Vec::new() }
    }
}

impl<T> CallStack<T> {
    pub fn depth(&self) -> usize {
        self.calls.len()
    }

    pub fn innermost_mut(&mut self) -> Option<&mut OpenCall<T>> {
        self.calls.last_mut()
    }

    /// Outermost first.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut OpenCall<T>> {
        self.calls.iter_mut()
    }

    /// Adds a call. Those that are over must have been popped.
    pub fn push(&mut self, call: OpenCall<T>) {
        self.calls.push(call);
    }

    pub fn pop(&mut self) -> Option<OpenCall<T>> {
        self.calls.pop()
    }

    /// Takes the innermost call, if its slot is below this address. Given the stack pointer, that
    /// is a call that is over.
    pub fn pop_below(&mut self, address: u64) -> Option<OpenCall<T>> {
        self.calls.pop_if(|call| call.slot < address)
    }

    /// Takes the innermost call, if a new call with this slot and return address shows it to be
    /// over. A tail call has both in common with its caller, which stays open.
    pub fn pop_replaced(&mut self, slot: u64, return_address: VirtAddr) -> Option<OpenCall<T>> {
        self.calls.pop_if(|call| {
            call.slot < slot || call.slot == slot && call.return_address != return_address
        })
    }

    /// The slot of the call that has just returned, if the thread's being at `pc` with this stack
    /// pointer means that one has. Any calls below it were left without returning.
    pub fn returned_slot(&self, pc: VirtAddr, stack_pointer: u64) -> Option<u64> {
        let inner_first = self.calls.iter().rev();
        let over = inner_first.take_while(|call| call.slot < stack_pointer);
        let returned = over.filter(|call| call.return_address == pc);
        returned.map(|call| call.slot).last()
    }

    /// The lowest slot that begins within these addresses, which a store there would overwrite.
    pub fn slot_within(&self, addresses: &Range<u64>) -> Option<u64> {
        let count = self
            .calls
            .partition_point(|call| call.slot >= addresses.start);
        let lowest = self.calls[..count].last()?.slot;
        addresses.contains(&lowest).then_some(lowest)
    }

    /// Takes away the outer half of the calls, to make room for more.
    pub fn split_off_outer_half(&mut self) -> Self {
        let calls = self.calls.drain(..self.depth().div_ceil(2)).collect();
        Self { calls }
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    /// `main` has called `a`, which has called itself from one place twice over.
    fn recursion() -> CallStack<&'static str> {
        let mut stack = CallStack::default();
        for (slot, address, data) in [(900, 1, "a"), (800, 2, "a again"), (700, 2, "a last")] {
            stack.push(OpenCall {
                slot,
                return_address: VirtAddr(address),
                data,
            });
        }
        stack
    }

    fn names(pop: impl FnMut() -> Option<OpenCall<&'static str>>) -> Vec<&'static str> {
        iter::from_fn(pop).map(|call| call.data).collect()
    }

    #[test]
    fn a_call_is_over_once_its_slot_is_off_the_stack() {
        let mut stack = recursion();
        assert_eq!(stack.pop_below(700), None);
        assert_eq!(names(|| stack.pop_below(808)), ["a last", "a again"]);
        assert_eq!(stack.depth(), 1);
    }

    #[test]
    fn a_tail_call_leaves_its_caller_open_and_another_call_in_that_slot_does_not() {
        let mut stack = recursion();
        assert_eq!(names(|| stack.pop_replaced(800, VirtAddr(2))), ["a last"]);
        assert_eq!(names(|| stack.pop_replaced(800, VirtAddr(3))), ["a again"]);
    }

    #[test]
    fn the_stack_pointer_tells_recursive_returns_apart() {
        let stack = recursion();
        assert_eq!(stack.returned_slot(VirtAddr(2), 690), None);
        assert_eq!(stack.returned_slot(VirtAddr(2), 708), Some(700));
        assert_eq!(stack.returned_slot(VirtAddr(2), 808), Some(800));
        assert_eq!(stack.returned_slot(VirtAddr(1), 908), Some(900));
        assert_eq!(stack.returned_slot(VirtAddr(3), 908), None);
    }

    #[test]
    fn an_overflow_meets_the_lowest_slot_first() {
        let stack = recursion();
        assert_eq!(stack.slot_within(&(710..1000)), Some(800));
        assert_eq!(stack.slot_within(&(700..701)), Some(700));
        assert_eq!(stack.slot_within(&(710..800)), None);
        assert_eq!(stack.slot_within(&(910..1000)), None);
    }

    #[test]
    fn room_is_made_at_the_outer_end() {
        let mut stack = recursion();
        let mut outer = stack.split_off_outer_half();
        assert_eq!(names(|| outer.pop()), ["a again", "a"]);
        assert_eq!(names(|| stack.pop()), ["a last"]);
    }
}
