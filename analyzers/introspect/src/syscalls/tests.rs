//! The table as a whole.

use crate::{Abi, SystemCall};
use reprise_pc::VirtAddr;

use crate::syscalls::Detail;
use crate::syscalls::call::Call;
use crate::syscalls::decode::Decoder;
use crate::syscalls::table::signals::LoneBuffer;
use crate::syscalls::table::{self, FAMILIES};

const AT: u64 = LoneBuffer::ADDRESS;

fn line(abi: Abi, number: u32, args: [u64; 6], result: Option<i64>, memory: &[u8]) -> String {
    let process = LoneBuffer(memory);
    let detail = Detail {
        string_limit: 8,
        descriptors: true,
        environment: false,
    };
    let made = SystemCall {
        at: 0,
        pc: VirtAddr(0),
        location: None,
        task: None,
        abi,
        number,
        args,
        result,
        moved: None,
    };
    let decoder = Decoder::new(&process, abi, detail, None);
    let mut call = Call::identify(&made, &decoder);
    call.read_arguments(&decoder);
    call.finish(&made, &process, detail)
}

#[test]
fn has_every_call_that_linux_has_and_each_once() {
    const GONE: &str = "afs_syscall bdflush break create_module epoll_ctl_old epoll_wait_old ftime \
        get_kernel_syms getpmsg gtty idle lock lookup_dcookie mpx nfsservctl prof profil putpmsg \
        query_module \
        security stty tuxcall ulimit vserver";
    let names =
        |number| [Abi::X86_64, Abi::I386, Abi::Decree].map(|abi| table::numbered(abi, number).name);
    let mut real: Vec<_> = (0..1024)
        .flat_map(names)
        .filter(|name| !name.is_empty())
        .collect();
    real.retain(|name| {
        !GONE
            .split_whitespace()
            .any(|gone| gone == name.trim_start_matches("r#"))
    });
    // These two exist only inside `socketcall`.
    real.extend(["send", "recv"]);
    real.sort();
    real.dedup();
    let signatures = FAMILIES.iter().flat_map(|(_, family)| *family);
    let mut listed: Vec<_> = signatures
        .flat_map(|signature| signature.names)
        .copied()
        .collect();
    listed.sort();
    assert_eq!(listed, real);
}

#[test]
fn shows_only_what_was_moved_and_can_be_read() {
    let shown = |number, args, result| line(Abi::X86_64, number, args, result, b"0123456789");
    assert_eq!(
        shown(0, [3, AT, 99, 7, 7, 7], Some(2)),
        r#"read(3, "01", 99) = 2"#
    );
    assert_eq!(
        shown(0, [3, AT, 99, 7, 7, 7], Some(-9)),
        "read(3, 0x1000, 99) = -1 EBADF (Bad file descriptor)"
    );
    assert_eq!(
        shown(1, [1, AT, 9, 7, 7, 7], None),
        r#"write(1, "01234567"..., 9) = ?"#
    );
    assert_eq!(
        shown(1, [1, AT + 8, 4, 7, 7, 7], Some(2)),
        "write(1, 0x1008, 4) = 2"
    );
    assert_eq!(
        shown(9999, [1, 0, 0, 0, 0, 0], Some(-600))
            .split(" (")
            .next()
            .unwrap(),
        "syscall_9999(0x1, 0, 0, 0, 0, 0) = -1 errno 600"
    );
    assert_eq!(
        line(Abi::I386, 194, [3, 1, 1, 7, 7, 7], Some(0), b""),
        "[32-bit] ftruncate64(3, 4294967297) = 0"
    );
}

#[test]
fn any_arguments_make_a_harmless_line_of_bounded_length() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        let mut word = || match random.u8(..6) {
            0 => random.u64(..),
            1 => u64::MAX - random.u64(..64),
            2 | 3 => random.u64(..32),
            _ => AT + 8 * random.u64(..256),
        };
        let memory: Vec<_> = (0..256).flat_map(|_| word().to_le_bytes()).collect();
        for (abi, mask) in [
            (Abi::X86_64, u64::MAX),
            (Abi::I386, 0xffff_ffff),
            (Abi::Decree, 0xffff_ffff),
        ] {
            for number in (0..512).filter(|&number| !table::numbered(abi, number).name.is_empty()) {
                let args = [(); 6].map(|()| word() & mask);
                let line = line(abi, number, args, Some((word() & mask) as i64), &memory);
                assert!(
                    line.len() < 1 << 17 && !line.contains(char::is_control),
                    "{line}"
                );
            }
        }
    }
}
