//! What the host's string instructions have done when a fault or an interrupt stops them.

use std::arch::asm;
use std::ptr::null_mut;

use reprise_pc::PAGE_SIZE;
use reprise_pc::cpu::bits::rflags;

use super::signal::until_signal;

/// Long enough for a CPU to use its fastest way of copying.
const SIZE: usize = 32 * PAGE_SIZE;
/// The bytes from where an instruction starts to the page that faults.
const DISTANCES: [usize; 6] = [3, 64, 131, 1000, PAGE_SIZE + 77, 5 * PAGE_SIZE];
const INTERRUPTIONS: usize = 4;
const INTERRUPT_AFTER_MICROSECONDS: libc::suseconds_t = 200;

/// Memory that is followed by a page that faults.
struct Fenced {
    start: *mut u8,
    size: usize,
}

impl Fenced {
    fn new(size: usize) -> Option<Self> {
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel picks an unused address, and only that mapping is changed.
        unsafe {
            let start = libc::mmap(null_mut(), size + PAGE_SIZE, libc::PROT_NONE, kind, -1, 0);
            let fenced = (start != libc::MAP_FAILED).then(|| Self {
                start: start.cast(),
                size,
            })?;
            (libc::mprotect(start, size, libc::PROT_READ | libc::PROT_WRITE) == 0).then_some(fenced)
        }
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: they are mapped, and no probe runs while they are borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.size) }
    }

    fn before_fence(&self, distance: usize) -> *mut u8 {
        self.start.wrapping_add(self.size - distance)
    }
}

impl Drop for Fenced {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's alone.
        unsafe { libc::munmap(self.start.cast(), self.size + PAGE_SIZE) };
    }
}

/// A REP MOVS or a REP STOS.
#[derive(Clone, Copy)]
struct Repeat {
    /// The bytes of one iteration.
    element: usize,
    reads: bool,
    /// Takes the target, the source and the count. STOS fills with the source's first eight bytes.
    run: unsafe fn(*mut u8, *const u8, usize),
}

macro_rules! repeat {
    ($text:literal, $element:literal, $reads:literal) => {
        Repeat {
            element: $element,
            reads: $reads,
            // SAFETY: the caller vouches for the memory.
            run: |to, from, count| unsafe {
                let pattern = if $reads { 0 } else { from.cast::<u64>().read_unaligned() };
                asm!($text, inout("rdi") to => _, inout("rsi") from => _, inout("rcx") count => _,
                    in("rax") pattern);
            },
        }
    };
}

const REPEATS: [Repeat; 4] = [
    repeat!("rep movsb", 1, true),
    repeat!("rep movsq", 8, true),
    repeat!("rep stosb", 1, false),
    repeat!("rep stosq", 8, false),
];

/// Whether a REPE CMPS that faults after some iterations has the flags that it began with.
pub(super) fn compare_restores_flags() -> Option<bool> {
    let memory = Fenced::new(PAGE_SIZE)?;
    let start = memory.before_fence(16);
    // SAFETY: it only reads, up to the fence. Each iteration clears the carry.
    let stopped = until_signal(&|| unsafe {
        asm!("stc", "repe cmpsb", inout("rdi") start => _, inout("rsi") start => _,
            inout("rcx") 32usize => _);
    })?;
    Some(stopped.flags & rflags::CF != 0)
}

/// The ways in which REP MOVS and REP STOS are not exact to the iteration, as the emulator's are.
/// It takes some milliseconds, and matters only to KVM.
pub fn inexact_strings() -> Vec<&'static str> {
    let holds = |check: fn(Repeat) -> Option<bool>| REPEATS.map(check) == [Some(true); 4];
    let mut misfits = Vec::new();
    if !holds(is_exact_at_faults) {
        misfits.push("REP MOVS and STOS at a fault");
    }
    if !holds(is_exact_at_interrupts) {
        misfits.push("REP MOVS and STOS at an interrupt");
    }
    misfits
}

/// It must stop at the first iteration that meets the fence, with all before it done and no more.
fn is_exact_at_faults(repeat: Repeat) -> Option<bool> {
    let mut source = Fenced::new(SIZE)?;
    let mut target = Fenced::new(SIZE)?;
    source.bytes().fill(1);
    let count = SIZE / 2 / repeat.element;
    for distance in DISTANCES {
        let source_faults = repeat.reads.then_some((SIZE, distance));
        for (target_room, source_room) in source_faults.into_iter().chain([(distance, SIZE)]) {
            target.bytes().fill(0);
            let to = target.before_fence(target_room);
            let from = source.before_fence(source_room);
            // SAFETY: both run into nothing but their fences.
            let stopped = until_signal(&|| unsafe { (repeat.run)(to, from, count) })?;
            let iterations = distance / repeat.element;
            let written = &target.bytes()[SIZE - target_room..];
            if stopped.rcx != count - iterations
                || !changes_only_at(written, iterations * repeat.element, [1, 0])
            {
                return Some(false);
            }
        }
    }
    Some(true)
}

/// All before RDI must have been written, and nothing after it.
fn is_exact_at_interrupts(repeat: Repeat) -> Option<bool> {
    let sources = [vec![1; SIZE], vec![2; SIZE]];
    let mut target = Fenced::new(SIZE)?;
    let to = target.start;
    for _ in 0..INTERRUPTIONS {
        target.bytes().fill(2);
        // SAFETY: the timer is the child's own, and each buffer has the size that is moved.
        let stopped = until_signal(&|| unsafe {
            let mut timer: libc::itimerval = std::mem::zeroed();
            timer.it_value.tv_usec = INTERRUPT_AFTER_MICROSECONDS;
            if libc::setitimer(libc::ITIMER_REAL, &timer, null_mut()) == 0 {
                for source in sources.iter().cycle() {
                    (repeat.run)(to, source.as_ptr(), SIZE / repeat.element);
                }
            }
        })?;
        let done = stopped.rdi.wrapping_sub(to.addr());
        // The few interrupts that land between two instructions show nothing.
        let is_halfway = (1..SIZE).contains(&done);
        let is_exact = |order| changes_only_at(target.bytes(), done, order);
        if is_halfway && ![[1, 2], [2, 1]].into_iter().any(is_exact) {
            return Some(false);
        }
    }
    Some(true)
}

fn changes_only_at(bytes: &[u8], at: usize, [before, after]: [u8; 2]) -> bool {
    let (first, rest) = bytes.split_at(at);
    first.iter().all(|&byte| byte == before) && rest.iter().all(|&byte| byte == after)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It stores each byte before it counts the one before, as a CPU that ran ahead would.
    const RUNS_AHEAD: Repeat = Repeat {
        element: 1,
        reads: true,
        // SAFETY: the caller vouches for the memory.
        run: |to, from, count| unsafe {
            asm!(
                "2: mov al, [rsi]", "mov [rdi], al", "cmp rcx, 2", "jb 3f", "mov [rdi + 1], al",
                "3: pause", "inc rdi", "inc rsi", "loop 2b",
                inout("rdi") to => _, inout("rsi") from => _, inout("rcx") count => _, out("rax") _,
            );
        },
    };

    #[test]
    fn a_copy_that_runs_ahead_of_its_registers_is_found_out() {
        assert_eq!(is_exact_at_faults(RUNS_AHEAD), Some(false));
        assert_eq!(is_exact_at_interrupts(RUNS_AHEAD), Some(false));
    }
}
