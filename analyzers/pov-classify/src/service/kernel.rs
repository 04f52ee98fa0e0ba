//! The functions of the kernel that lie beneath all the ways to send. Every system call and
//! io_uring come to them.

use reprise_pass::{Finding, Findings, Linux, VirtAddr};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Function {
    /// It is given the `struct socket`.
    Send,
    /// It is given the inode of a socket whose last descriptor has been closed.
    Close,
}

/// Each with what is lost if the kernel lacks it. A kernel may have no IPv6 or packet sockets, and
/// since 6.5 it sends pages as it does all else.
const SOCKETS: [(&str, Function, Option<&str>); 5] = [
    (
        "inet_sendmsg",
        Function::Send,
        Some("leaks do not name the process that sent them"),
    ),
    ("inet6_sendmsg", Function::Send, None),
    ("packet_sendmsg", Function::Send, None),
    ("inet_sendpage", Function::Send, None),
    ("sock_close", Function::Close, None),
];

#[derive(Default)]
pub struct Functions {
    found: Vec<(VirtAddr, Function)>,
    /// Their names, and what comes of their absence.
    missing: Vec<(&'static str, &'static str)>,
}

impl Functions {
    pub fn new(linux: &Linux) -> Self {
        let mut functions = Self::default();
        for (name, function, loss) in SOCKETS {
            match linux.symbol(name) {
                Some(address) => functions.found.push((address, function)),
                None => functions.missing.extend(loss.map(|loss| (name, loss))),
            }
        }
        functions
    }

    pub fn addresses(&self) -> impl Iterator<Item = VirtAddr> {
        self.found.iter().map(|&(address, _)| address)
    }

    pub fn at(&self, address: VirtAddr) -> Option<Function> {
        let found = self.found.iter().find(|it| it.0 == address);
        found.map(|&(_, function)| function)
    }

    /// Reports those that this kernel lacks.
    pub fn check(&self, at: u64, findings: &mut Findings) {
        for (name, loss) in &self.missing {
            let message = format!("{loss}: the kernel has no `{name}`");
            findings.report(Finding::unchecked("unknown-kernel", at, message));
        }
    }
}
