//! Giving the guest's RAM to KVM, and learning which pages it wrote.

use kvm_bindings::{
    KVM_MEM_LOG_DIRTY_PAGES, KVMIO, kvm_clear_dirty_log, kvm_userspace_memory_region,
};
use kvm_ioctls::VmFd;
use reprise_pc::{Frame, PAGE_SIZE, Ram};
use vmm_sys_util::ioctl::ioctl_with_ref;
use vmm_sys_util::ioctl_iowr_nr;

use crate::error::{KvmError, to};

ioctl_iowr_nr!(KVM_CLEAR_DIRTY_LOG, KVMIO, 0xc0, kvm_clear_dirty_log);

/// A write fault costs about as much as hashing a page this many times, so dirty pages stay
/// writable, and count as dirty, until this many digests in a row have found them unchanged.
const DIGESTS_PER_PROTECTION: u32 = 8;

#[derive(Default)]
pub(crate) struct Memory {
    attached: Option<u64>,
    digests: u32,
}

impl Memory {
    pub fn attach(&mut self, vm: &VmFd, ram: &Ram) -> Result<(), KvmError> {
        if let Some(id) = self.attached {
            assert_eq!(id, ram.id(), "a KVM CPU serves one machine");
            return Ok(());
        }
        for (slot, range) in (0..).zip(ram.ranges()) {
            let region = kvm_userspace_memory_region {
                slot,
                flags: KVM_MEM_LOG_DIRTY_PAGES,
                guest_phys_addr: range.start,
                memory_size: range.end - range.start,
                userspace_addr: ram.host_base() as u64 + range.start,
            };
            // SAFETY: the range is the RAM's. KVM touches it only while the vCPU runs, and that
            // happens only with this same RAM borrowed exclusively.
            unsafe { vm.set_user_memory_region(region) }.map_err(to("map the guest's memory"))?;
        }
        self.attached = Some(ram.id());
        Ok(())
    }

    pub fn report_writes(&mut self, vm: &VmFd, ram: &mut Ram) -> Result<(), KvmError> {
        self.attach(vm, ram)?;
        self.digests += 1;
        let busy = self
            .digests
            .is_multiple_of(DIGESTS_PER_PROTECTION)
            .then(|| std::mem::take(&mut ram.busy));
        for (slot, range) in (0..).zip(ram.ranges()) {
            let first = range.start as usize / PAGE_SIZE;
            let size = (range.end - range.start) as usize;
            let mut bitmap = vm
                .get_dirty_log(slot, size)
                .map_err(to("read the dirty log"))?;
            for (index, &word) in bitmap.iter().enumerate().filter(|&(_, &word)| word != 0) {
                (0..64)
                    .filter(|bit| word >> bit & 1 != 0)
                    .for_each(|bit| ram.mark_dirty(Frame(first + 64 * index + bit)));
            }
            if let Some(busy) = &busy {
                for page in busy
                    .range(first as u32..(first + size / PAGE_SIZE) as u32)
                    .map(|frame| frame as usize - first)
                {
                    bitmap[page / 64] &= !(1 << (page % 64));
                }
                let mut request = kvm_clear_dirty_log {
                    slot,
                    num_pages: (size / PAGE_SIZE) as u32,
                    ..Default::default()
                };
                request.__bindgen_anon_1.dirty_bitmap = bitmap.as_mut_ptr().cast();
                // SAFETY: the bitmap has a bit for each page of the slot, and outlives the call.
                if unsafe { ioctl_with_ref(vm, KVM_CLEAR_DIRTY_LOG(), &request) } < 0 {
                    return Err(to("clear the dirty log")(std::io::Error::last_os_error()));
                }
            }
        }
        Ok(())
    }
}
