//! The machine and the kernel as a whole.

use super::prelude::*;

const NAMES: Type =
    record![390; sysname @ 0: Chars(65), nodename @ 65: Chars(65), release @ 130: Chars(65)];
const STATE: Type =
    record![112/64; uptime @ 0: LONG, totalram @ 32/16: SIZE, freeram @ 40/20: SIZE];
const REBOOT: Type = named![LINUX_REBOOT_CMD_RESTART LINUX_REBOOT_CMD_HALT
    LINUX_REBOOT_CMD_POWER_OFF LINUX_REBOOT_CMD_CAD_ON LINUX_REBOOT_CMD_CAD_OFF
    LINUX_REBOOT_CMD_RESTART2 LINUX_REBOOT_CMD_KEXEC];

calls! {
    uname(Out(&NAMES));
    olduname oldolduname vm86old _sysctl(PTR);
    sysinfo(Out(&STATE));
    sethostname setdomainname(Data(1), INT);
    getrandom(Out(&Data(1)), SIZE, named![| GRND_NONBLOCK GRND_RANDOM GRND_INSECURE]);
    syslog(INT, PTR, INT);
    sync vhangup uretprobe uprobe();
    reboot(BITS, BITS, REBOOT, PTR);
    init_module(Data(1), SIZE, Text);
    finit_module(FD, Text, BITS);
    delete_module(Text, named![| O_NONBLOCK O_TRUNC]);
    kexec_load(HEX, SIZE, PTR, HEX);
    kexec_file_load(FD, FD, SIZE, Text, HEX);
    bpf(INT, PTR, UINT);
    perf_event_open(PTR, INT, INT, FD, HEX) -> FD;
    iopl(UINT);
    ioperm(HEX, SIZE, INT);
    ustat vm86(HEX, PTR);
    sysfs(INT, HEX, HEX);
}
