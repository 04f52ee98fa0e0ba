//! The machine as data: what its CPU says of itself, and which devices are where.
//!
//! Each snapshot and each trace holds the [`Model`] of its machine as JSON, and the same code builds
//! any of them. So a new model does not disturb what was stored under an old one. How the recording
//! CPU behaves where CPUs differ is a separate matter, which the [profile](crate::profile) holds.
//!
//! These types are a stored format. A field that is added needs a default that means what machine 1
//! does without it.

mod cpuid;
mod current;
mod first;

pub use cpuid::{Cpuid, Leaf, Level};
use reprise_schema::Header;
use serde::{Deserialize, Serialize};

use crate::devices::{ioapic, pci, rtc, serial};

/// The version that this program writes, and the newest that it reads. It is written even for an
/// older model, whose new recordings follow rules that an older program does not know.
pub const MACHINE_VERSION: u16 = 2;
/// More leaves or MSRs than any real CPU has. KVM takes no more leaves.
const MAX_ENTRIES: usize = 256;

/// All that a guest can learn of its machine's make.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub cpuid: Cpuid,
    /// The MSRs that read as a constant other than zero, each after its number.
    pub msrs: Vec<(u32, u64)>,
    pub devices: Vec<Device>,
    /// Its [clock](crate::clock) moves between interrupts too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fine_clock: bool,
}

/// Where a device answers. The interrupt controllers, the power ports and the agent's channel are
/// at the same place in every machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Device {
    pub kind: DeviceKind,
    /// Its first port, or the physical address of a virtio device. A guest can move a PCI device.
    pub address: u32,
    /// Its input of the I/O APIC, if it interrupts.
    pub line: u8,
    /// Its number on the PCI bus. A virtio device without one is virtio-mmio.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DeviceKind {
    /// The UART of the kernel's console.
    Console,
    /// The UART that wakes the agent.
    WakeUp,
    NetworkCard,
    Disk,
    /// The configuration ports of the PCI bus.
    PciBridge,
    RealTimeClock,
    PowerButton,
    /// QEMU's pvpanic.
    PanicPort,
}

impl DeviceKind {
    /// A machine may have several of each of these.
    pub(crate) fn is_virtio(self) -> bool {
        matches!(self, Self::NetworkCard | Self::Disk)
    }

    /// How many ports it has.
    pub(crate) fn ports(self) -> u8 {
        match self {
            Self::Console | Self::WakeUp => serial::PORTS,
            Self::PciBridge => pci::PORTS,
            Self::RealTimeClock => rtc::PORTS,
            Self::PanicPort => 1,
            Self::NetworkCard | Self::Disk | Self::PowerButton => 0,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error(
        "it needs machine version {0}, and this program has version {MACHINE_VERSION}; upgrade \
         Reprise"
    )]
    Version(u16),
    #[error("its machine's description is malformed: {0}")]
    Malformed(String),
}

impl Model {
    /// The machine that recorded a trace.
    pub fn of_trace(header: &Header) -> Result<Self, ModelError> {
        let described = Some(&header.model[..]).filter(|json| !json.is_empty());
        Self::from_json(header.machine, described)
    }

    /// Reads what was stored with this version. Machine 1 was stored without its description.
    pub(crate) fn from_json(version: u16, json: Option<&[u8]>) -> Result<Self, ModelError> {
        let malformed = |why: &dyn ToString| ModelError::Malformed(why.to_string());
        let model: Self = match json {
            _ if !(1..=MACHINE_VERSION).contains(&version) => {
                return Err(ModelError::Version(version));
            }
            Some(json) => serde_json::from_slice(json).map_err(|why| malformed(&why))?,
            None if version == 1 => Self::first(),
            None => return Err(malformed(&"it is missing")),
        };
        model.check().map_err(|why| malformed(&why))?;
        Ok(model)
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it is plain data")
    }

    fn check(&self) -> Result<(), &'static str> {
        if self
            .cpuid
            .0
            .len()
            .max(self.msrs.len())
            .max(self.devices.len())
            > MAX_ENTRIES
        {
            return Err("it has more than 256 CPUID leaves, MSRs or devices");
        }
        for device in &self.devices {
            if usize::from(device.line) >= ioapic::LINES {
                return Err("a device has an interrupt line that does not exist");
            }
            if device.slot.is_some_and(|slot| !pci::SLOTS.contains(&slot)) {
                return Err("a device is in a PCI slot that does not exist");
            }
            let same_kind = self.devices.iter().filter(|it| it.kind == device.kind);
            if same_kind.count() > 1 && !device.kind.is_virtio() {
                return Err("it has two devices of one kind");
            }
        }
        Ok(())
    }

    pub(crate) fn msr(&self, index: u32) -> u64 {
        let found = self.msrs.iter().find(|&&(number, _)| number == index);
        found.map_or(0, |&(_, value)| value)
    }

    /// The device that has a port, and the offset in its ports.
    pub(crate) fn device_at(&self, port: u16) -> Option<(DeviceKind, u8)> {
        self.devices.iter().find_map(|device| {
            let offset = u32::from(port).checked_sub(device.address)?;
            (offset < device.kind.ports().into()).then_some((device.kind, offset as u8))
        })
    }

    /// The virtio devices. Their states are kept in this order.
    pub(crate) fn virtio(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter(|device| device.kind.is_virtio())
    }

    pub(crate) fn device(&self, kind: DeviceKind) -> Option<&Device> {
        self.devices.iter().find(|device| device.kind == kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn current() -> Model {
        Model::current(Level::V3, &Default::default())
    }

    fn read_back(model: &Model) -> Result<Model, String> {
        Model::from_json(MACHINE_VERSION, Some(&model.to_json())).map_err(|why| why.to_string())
    }

    #[test]
    fn each_model_reads_back() {
        for model in [Model::first(), current()] {
            assert_eq!(read_back(&model), Ok(model));
        }
    }

    #[test]
    fn only_machine_1_needs_no_description() {
        assert_eq!(Model::from_json(1, None).unwrap(), Model::first());
        assert!(matches!(
            Model::from_json(2, None),
            Err(ModelError::Malformed(_))
        ));
        assert!(matches!(
            Model::from_json(MACHINE_VERSION + 1, None),
            Err(ModelError::Version(_))
        ));
    }

    #[test]
    fn a_machine_that_cannot_be_built_is_refused_by_name() {
        type Change = fn(&mut Model);
        let changes: [(Change, &str); 4] = [
            (|model| model.msrs = vec![(0, 0); 257], "more than 256"),
            (|model| model.devices[0].line = 24, "interrupt line"),
            (|model| model.devices[2].slot = Some(32), "PCI slot"),
            (|model| model.devices.push(model.devices[0]), "two devices"),
        ];
        for (change, cause) in changes {
            let mut model = current();
            change(&mut model);
            assert!(read_back(&model).unwrap_err().contains(cause), "{cause}");
        }
    }

    #[test]
    fn a_device_answers_where_its_model_puts_it() {
        let mut model = current();
        let line_status = 0x3fd;
        assert_eq!(model.device_at(line_status), Some((DeviceKind::Console, 5)));
        model.devices[0].address = 0x3e8;
        assert_eq!(model.device_at(line_status), None);
        assert_eq!(model.device_at(0x3ed), Some((DeviceKind::Console, 5)));
    }
}
