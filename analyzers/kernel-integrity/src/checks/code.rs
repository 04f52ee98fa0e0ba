//! Execution in the kernel outside its text, its modules' text and the code that it generates.

use std::ops::Range;

use reprise_pass::bits::pte;
use reprise_pass::{Event, Rings, Subscriptions, VirtAddr, Walk};

use super::{Check, Result, Start, module_loader};
use crate::scene::Scene;
use crate::violation::{Kind, Violation};

pub const START: Start = Start {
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
    fn start(scene: &mut Scene) -> Result<Box<dyn Check>> {
        scene.text()?;
        let unloading = module_loader(scene.memory, "free_module")?;
        Ok(Box::new(Self {
            unloading,
            modules: Vec::new(),
            stray_end: None,
        }))
    }

    fn is_code(&mut self, address: VirtAddr, scene: &Scene) -> Result<bool> {
        if self.modules.iter().any(|text| text.contains(&address)) {
            return Ok(true);
        }
        for module in scene.memory.modules()? {
            if module.code()?.contains(&address) {
                self.modules.push(module.code()?);
                return Ok(true);
            } else if module.init_code()?.contains(&address) {
                return Ok(true);
            }
        }
        Ok(scene.memory.is_generated_code(address)? || is_thunk(address, scene))
    }
}

/// Against Indirect Target Selection, the kernel writes `jmp REGISTER; int3` into read-only pages
/// of which it keeps no list.
fn is_thunk(address: VirtAddr, scene: &Scene) -> bool {
    let writable =
        Walk::new(scene.guest.ram, scene.guest.cpu.cr3, address).last() & pte::WRITABLE != 0;
    let code = scene.memory.get::<[u8; 4]>(address);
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

    fn observe(&mut self, event: &Event, scene: &mut Scene) -> Result {
        match *event {
            Event::FirstRun {
                address, length, ..
            } => {
                if Some(address) != self.stray_end {
                    if self.is_code(address, scene)? {
                        return Ok(());
                    }
                    scene.accuse(Violation::new(
                        Kind::StrayCode,
                        "ran in the kernel, and is none of its code",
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
