//! Execution in the kernel outside its text, its modules' text and the code that it generates.

use std::ops::Range;

use reprise_pass::bits::pte;
use reprise_pass::{Event, Rings, Subscriptions, VirtAddr, Walk};

use super::{Check, CheckInfo, Result, module_loader};
use crate::context::Context;
use crate::violation::{Kind, Violation};

pub const CHECK: CheckInfo = CheckInfo {
    subject: "the code that runs in the kernel",
    new: Code::start,
};

struct Code {
    unloading: Vec<VirtAddr>,
    /// The text of the modules that have run since one was last unloaded.
    modules: Vec<Range<VirtAddr>>,
    /// Where the last stray instruction ended. One alert does for all that follow it in a row.
    stray_end: Option<VirtAddr>,
}

impl Code {
    fn start(context: &mut Context) -> Result<Box<dyn Check>> {
        context.text()?;
        let unloading = module_loader(context.memory, "free_module")?;
        Ok(Box::new(Self {
            unloading,
            modules: Vec::new(),
            stray_end: None,
        }))
    }

    fn is_code(&mut self, address: VirtAddr, context: &Context) -> Result<bool> {
        if self.modules.iter().any(|text| text.contains(&address)) {
            return Ok(true);
        }
        for module in context.memory.modules()? {
            if module.code()?.contains(&address) {
                self.modules.push(module.code()?);
                return Ok(true);
            } else if module.init_code()?.contains(&address) {
                return Ok(true);
            }
        }
        Ok(context.memory.is_generated_code(address)? || is_thunk(address, context))
    }
}

/// Against Indirect Target Selection, the kernel writes `jmp REGISTER; int3` into read-only pages
/// of which it keeps no list.
fn is_thunk(address: VirtAddr, context: &Context) -> bool {
    let writable =
        Walk::new(context.guest.ram, context.guest.cpu.cr3, address).last() & pte::WRITABLE != 0;
    let code = context.memory.get::<[u8; 4]>(address);
    !writable
        && matches!(
            code,
            Ok([0xff, 0xe0..=0xe7, 0xcc, _] | [0x41, 0xff, 0xe0..=0xe7, 0xcc])
        )
}

impl Check for Code {
    fn subscribe(&self, wants: &mut Subscriptions) {
        wants.first_runs = Rings::KERNEL;
        wants.addresses.extend(&self.unloading);
    }

    fn observe(&mut self, event: &Event, context: &mut Context) -> Result {
        match *event {
            Event::FirstRun {
                address, length, ..
            } => {
                if Some(address) != self.stray_end {
                    if self.is_code(address, context)? {
                        return Ok(());
                    }
                    context.report(Violation::new(
                        Kind::StrayCode,
                        "ran in kernel mode, but is not part of the kernel's code",
                    ));
                }
                self.stray_end = Some(address + length.into());
            }
            Event::Address(address) if self.unloading.contains(&address) => self.modules.clear(),
            _ => {}
        }
        Ok(())
    }
}
