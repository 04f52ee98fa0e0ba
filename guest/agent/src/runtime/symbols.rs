//! The functions that compiled Rust expects of the C library. DECREE's loader and the workloads
//! compile this file too.

use core::arch::naked_asm;

/// Defines symbols in assembly, each keeping to the C calling convention. Written in Rust, the
/// loops would be compiled into calls to themselves.
macro_rules! symbols {
    ($($name:ident: $($line:literal),+ $(, $label:ident = $symbol:path)?;)+) => {$(
        #[allow(non_snake_case, reason = "the names are given")]
        #[unsafe(naked)]
        #[cfg_attr(freestanding, unsafe(no_mangle))]
        unsafe extern "C" fn $name() {
            naked_asm!($($line),+ $(, $label = sym $symbol)?)
        }
    )+};
}

symbols! {
    memcpy: "mov rax, rdi", "mov rcx, rdx", "rep movsb", "ret";

    // Backwards only if the destination starts inside the source.
    memmove:
        "mov rax, rdi", "sub rax, rsi", "cmp rax, rdx", "jae {forwards}",
        "mov rax, rdi", "mov rcx, rdx", "lea rdi, [rdi + rdx - 1]", "lea rsi, [rsi + rdx - 1]",
        "std", "rep movsb", "cld", "ret",
        forwards = memcpy;

    memset: "mov rcx, rdx", "mov rdx, rdi", "mov eax, esi", "rep stosb", "mov rax, rdx", "ret";

    // With a length of zero, the flags stay as the `xor` left them: equal.
    memcmp:
        "mov rcx, rdx", "xor eax, eax", "repe cmpsb", "je 2f",
        "movzx eax, byte ptr [rdi - 1]", "movzx ecx, byte ptr [rsi - 1]", "sub eax, ecx",
        "2:", "ret";

    strlen: "xor eax, eax", "or rcx, -1", "repne scasb", "lea rax, [rcx + 2]", "neg rax", "ret";

    bcmp: "jmp {compare}", compare = memcmp;

    // The ready-built `alloc` names these, but nothing unwinds.
    rust_eh_personality: "ud2";
    _Unwind_Resume: "ud2";
}

#[cfg(test)]
mod tests {
    use std::mem::transmute;

    use super::*;

    type Symbol = unsafe extern "C" fn();
    type Move = unsafe extern "C" fn(*mut u8, *const u8, usize) -> *mut u8;
    type Compare = unsafe extern "C" fn(*const u8, *const u8, usize) -> i32;

    #[test]
    fn moves_may_overlap_either_way() {
        for (from, to, length) in [(0, 2, 5), (2, 0, 5), (1, 1, 3), (0, 4, 4), (0, 1, 0)] {
            let mut ours = *b"abcdefgh";
            let mut expected = *b"abcdefgh";
            expected.copy_within(from..from + length, to);
            let start = ours.as_mut_ptr();
            // SAFETY: that is its signature in C, and both ranges are inside the array.
            unsafe { transmute::<Symbol, Move>(memmove)(start.add(to), start.add(from), length) };
            assert_eq!(ours, expected);
        }
    }

    #[test]
    fn bytes_compare_without_sign() {
        for (one, other) in [
            (&b""[..], &b""[..]),
            (b"ab", b"ab"),
            (b"ab", b"a\xff"),
            (b"ba", b"ab"),
        ] {
            // SAFETY: that is its signature in C, and the two are as long as each other.
            let order = unsafe {
                transmute::<Symbol, Compare>(memcmp)(one.as_ptr(), other.as_ptr(), one.len())
            };
            assert_eq!(order.cmp(&0), one.cmp(other));
        }
    }
}
