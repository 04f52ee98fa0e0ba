//! Reading the kernel's memory at one instant.

use reprise_pc::cpu::paging::{self, Walk};
use reprise_pc::{PhysAddr, Ram, VirtAddr, Volume};

use crate::{Fault, Linux, Result};

/// What a field can be read as. A structure is read from a pointer to it.
pub trait Value<'a>: Sized {
    /// Of the field, unless any will do.
    const SIZE: Option<u64>;

    fn load(memory: &'a Memory<'a>, address: VirtAddr) -> Result<Self>;
}

/// The kernel's memory at one instant.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub(crate) linux: &'a Linux,
    pub(crate) ram: &'a Ram,
    pub(crate) disk: &'a Volume,
}

impl<'a> Memory<'a> {
    pub fn new(linux: &'a Linux, ram: &'a Ram, disk: &'a Volume) -> Self {
        Self { linux, ram, disk }
    }

    pub fn linux(&self) -> &'a Linux {
        self.linux
    }

    /// Reads a number, an array, or a pointer to one of the [structures](crate::structures).
    pub fn get<T: Value<'a>>(&'a self, address: VirtAddr) -> Result<T> {
        T::load(self, address)
    }

    pub fn read(&self, address: VirtAddr, buffer: &mut [u8]) -> Result<()> {
        let done = paging::peek(self.ram, self.linux.page_table, address, buffer);
        if done == buffer.len() {
            Ok(())
        } else {
            Err(Fault::Unmapped(address + done as u64))
        }
    }

    /// Reads a C string, or its first `limit` bytes.
    pub fn string(&self, address: VirtAddr, limit: usize) -> Result<String> {
        let mut bytes = vec![0; limit];
        let done = paging::peek(self.ram, self.linux.page_table, address, &mut bytes);
        if done < limit && !bytes[..done].contains(&0) {
            return Err(Fault::Unmapped(address + done as u64));
        }
        Ok(text(&bytes))
    }

    /// Where an address of the kernel's is in RAM.
    pub fn physical(&self, address: VirtAddr) -> Result<PhysAddr> {
        Walk::new(self.ram, self.linux.page_table, address)
            .target()
            .ok_or(Fault::Unmapped(address))
    }

    /// Whether a fault comes from a page of RAM that a pack lacks, and so is none of the guest's
    /// doing.
    pub fn is_left_out(&self, fault: Fault) -> bool {
        let lacks = |address: PhysAddr| {
            self.ram.ranges().any(|ram| ram.contains(&address.0)) && !self.ram.holds(address)
        };
        match fault {
            Fault::Absent(address) => lacks(address),
            Fault::Unmapped(address) => {
                let walk = Walk::new(self.ram, self.linux.page_table, address);
                walk.entries()
                    .iter()
                    .map(|&(slot, _)| slot)
                    .chain(walk.target())
                    .any(lacks)
            }
            _ => false,
        }
    }

    pub(crate) fn ram(&self, address: PhysAddr, len: usize) -> Result<&'a [u8]> {
        self.ram
            .slice(address, len)
            .map_err(|_| Fault::Absent(address))
    }
}

/// The bytes before the first zero.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}
