//! Page tables, page faults and code that changes.

use core::arch::asm;
use core::hint::black_box;
use core::mem::transmute;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::*;

use crate::linux::{self, Child, Context, PAGE, Result};

pub fn touch(memory: &mut [u8]) {
    for byte in memory.iter_mut().step_by(PAGE) {
        *black_box(byte) += 1;
    }
}

/// Does all that makes Linux clear an accessed or dirty bit, or change a permission.
pub fn paging(_: usize) -> Result {
    let size = 32 * PAGE;
    let memory = linux::map(size)?;
    let start = memory.as_mut_ptr();
    // A small kernel may lack this file.
    let references = linux::open(c"/proc/self/clear_refs", O_WRONLY).ok();
    for _ in 0..4 {
        touch(memory);
        Child::start(|| Ok(()))?.wait()?;
        touch(memory);
        if let Some(references) = references {
            linux::write(references, b"1")?;
        }
        call!(madvise, start, size, MADV_COLD)?;
        call!(mprotect, start, size, PROT_READ)?;
        call!(mprotect, start, size, PROT_READ | PROT_WRITE)?;
    }
    say!("paged {}", memory[PAGE]);
    Ok(())
}

/// Runs each kind of string instruction through pages that fault, in user mode and in the kernel.
/// The last fault raises a signal, whose handler prints the flags that it found.
pub fn string_faults(_: usize) -> Result {
    const SIZE: usize = 8 * PAGE;
    static COMPARED: AtomicU64 = AtomicU64::new(0);
    extern "C" fn report(_: i32, _: usize, context: &Context) {
        let compared = COMPARED.load(Relaxed);
        say!("compared {compared} bytes, carry {}", context.flags & 1);
        linux::exit(Ok(()));
    }
    macro_rules! through_fresh_pages {
        ($instruction:literal, $count:expr, $offset:expr) => {{
            let to = linux::map(SIZE + PAGE)?[$offset..].as_mut_ptr();
            let from = linux::map(SIZE + PAGE)?[1000..].as_ptr();
            let left: usize;
            // SAFETY: both have room for the count.
            unsafe {
                asm!("stc", $instruction, inout("rdi") to => _, inout("rsi") from => _,
                    inout("rcx") $count => left, in("rax") 1);
            }
            left
        }};
    }
    let zeros = linux::open(c"/dev/zero", O_RDONLY)?;
    let file = call!(memfd_create, c"strings".as_ptr(), 0)?;
    for offset in [0, 3, 64, 2043] {
        through_fresh_pages!("rep movsb", SIZE, offset);
        through_fresh_pages!("rep movsq", SIZE / 8, offset);
        through_fresh_pages!("rep stosb", SIZE, offset);
        through_fresh_pages!("rep stosq", SIZE / 8, offset);
        let left = through_fresh_pages!("repe cmpsb", SIZE, offset)
            + through_fresh_pages!("repne scasb", SIZE, offset);
        COMPARED.fetch_add((2 * SIZE - left) as u64, Relaxed);
        linux::read(zeros, &mut linux::map(SIZE)?[offset..])?;
        linux::write(file, &linux::map(SIZE)?[offset..])?;
        call!(
            pread64,
            file,
            linux::map(SIZE)?[offset..].as_mut_ptr(),
            SIZE / 2,
            0
        )?;
    }

    let fenced = linux::map(2 * PAGE)?.as_mut_ptr();
    call!(mprotect, fenced.add(PAGE), PAGE, PROT_NONE)?;
    linux::handle(SIGSEGV, report)?;
    // SAFETY: it only reads, and the handler does not return.
    unsafe {
        asm!("stc", "repe cmpsb", "ud2", in("rdi") fenced, in("rsi") fenced, in("rcx") 2 * PAGE,
            options(noreturn))
    }
}

/// Rewrites code that is hot: from afar, and from the instruction just before.
pub fn rewrite(_: usize) -> Result {
    // mov [rip+1], edi; mov eax, imm32; add eax, imm32; ret
    const CODE: [u8; 17] = [
        0x89, 0x3d, 1, 0, 0, 0, 0xb8, 0, 0, 0, 0, 0x05, 0, 0, 0, 0, 0xc3,
    ];
    // The second constant lies across two pages.
    let place = &mut linux::map(2 * PAGE)?[PAGE - 14..][..CODE.len()];
    place.copy_from_slice(&CODE);
    let code = place.as_mut_ptr();
    let sum_from = |offset: usize| {
        // SAFETY: both offsets are starts of the function above, which keeps to the C convention.
        let function = unsafe { transmute::<*mut u8, extern "C" fn(i32) -> i32>(code.add(offset)) };
        (0..50).map(|call| i64::from(function(call))).sum::<i64>()
    };
    let mut sum = 0;
    for round in 1..=20 {
        sum += sum_from(0) + sum_from(6);
        // SAFETY: it is a byte of the second constant.
        unsafe { code.add(14).write_volatile(round) };
        sum += sum_from(6);
    }
    say!("rewrote {sum}");
    Ok(())
}
