//! DECREE, the Cyber Grand Challenge's ABI, as introspection and passes see it.

use reprise_decree::{Call, Executable, Role, Transcript};
use reprise_introspect::structures::TaskStruct;
use reprise_introspect::{Abi, Fault, HostedAbi, LoaderCall, SystemCall};
use reprise_schema::Header;

const READ: u32 = 0;
const WRITE: u32 = 1;
const RT_SIGRETURN: u32 = 15;

static DECREE: HostedAbi = HostedAbi {
    is_personality: |personality| Role::of_personality(personality).is_some(),
    program_end: 1 << 32,
    magic: Executable::MAGIC,
    loader_call: |number| match number {
        READ | WRITE => LoaderCall::Moves,
        RT_SIGRETURN => LoaderCall::Returns,
        _ => LoaderCall::Other,
    },
};

/// Only a contest session hosts DECREE. In any other run, no process can pass for one of its
/// programs.
pub(crate) fn hosted_abi(header: &Header) -> Option<&'static HostedAbi> {
    Transcript::read(&header.metadata).seed.map(|_| &DECREE)
}

/// Gives [`TaskStruct`] its part in a contest session.
pub trait DecreeTask {
    /// It has one from its loader's last step before the program's first.
    fn role(self) -> Result<Option<Role>, Fault>;
}

impl DecreeTask for TaskStruct<'_> {
    fn role(self) -> Result<Option<Role>, Fault> {
        Ok(self.hosted_personality()?.and_then(Role::of_personality))
    }
}

/// Gives [`SystemCall`] its meaning in DECREE.
pub trait DecreeCall {
    /// There is none unless it is one of DECREE's seven calls.
    fn decree(&self) -> Option<Call>;
}

impl DecreeCall for SystemCall {
    fn decree(&self) -> Option<Call> {
        let [arguments @ .., _] = self.args.map(|argument| argument as u32);
        Call::decode(self.number, arguments).filter(|_| self.abi == Abi::Decree)
    }
}
