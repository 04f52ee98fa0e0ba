//! The functions of the kernel's socket layer that show each send, and each socket's end.

use reprise_pass::{Finding, Findings, Linux, VirtAddr};

/// It is given the inode of a socket whose last descriptor has been closed.
const CLOSE: &str = "sock_close";
/// Every send over IPv4 passes here, whichever call or ring asked for it. The first argument is the
/// `struct socket`.
const SEND: &str = "inet_sendmsg";
/// A kernel may have no IPv6 or packet sockets, and since 6.5 it sends pages as it does all else.
const OTHER_SENDS: [&str; 3] = ["inet6_sendmsg", "packet_sendmsg", "inet_sendpage"];

pub struct SocketLayer {
    close: Option<VirtAddr>,
    sends: Vec<VirtAddr>,
    lacks_send: bool,
}

impl SocketLayer {
    pub fn new(linux: &Linux) -> Self {
        let sends = [SEND].into_iter().chain(OTHER_SENDS);
        Self {
            close: linux.symbol(CLOSE),
            sends: sends.filter_map(|name| linux.symbol(name)).collect(),
            lacks_send: linux.symbol(SEND).is_none(),
        }
    }

    pub fn addresses(&self) -> impl Iterator<Item = VirtAddr> {
        self.sends.iter().copied().chain(self.close)
    }

    pub fn is_send(&self, address: VirtAddr) -> bool {
        self.sends.contains(&address)
    }

    pub fn is_close(&self, address: VirtAddr) -> bool {
        self.close == Some(address)
    }

    /// Reports it if sends cannot be seen in this kernel.
    pub fn check(&self, at: u64, findings: &mut Findings) {
        if self.lacks_send {
            let message = format!(
                "leaks name no sender, and those of a part of the flag's file are missed: \
                 the kernel has no `{SEND}`"
            );
            findings.report(Finding::unchecked("unknown-kernel", at, message));
        }
    }
}
