//! The ACPI table that lists the devices which a kernel cannot find by itself.

use acpi_tables::sdt::Sdt;
use acpi_tables::{Aml, aml};

use super::{OEM, TABLE, bytes};
use crate::Model;
use crate::devices::{pci, power, virtio};
use crate::model::{Device, DeviceKind};

const POWER_BUTTON: &str = "\\_SB_.PWRB";

pub(super) fn table(model: &Model) -> Sdt {
    let mut table = Sdt::new(*b"DSDT", 36, 6, OEM, TABLE, 1);
    for (number, device) in (1u8..).zip(&model.devices) {
        table.append_slice(&describe(model, number, device));
    }
    let soft_off = aml::Package::new(vec![&power::SOFT_OFF]);
    table.append_slice(&bytes(&aml::Name::new("_S5_".into(), &soft_off)));
    table
}

fn describe(model: &Model, number: u8, device: &Device) -> Vec<u8> {
    let interrupt = aml::Interrupt::new(true, true, false, false, device.line.into());
    let first_port = device.address as u16;
    let ports = aml::IO::new(first_port, first_port, 1, device.kind.ports());
    let entry = |id: &'static str, resources: Vec<&dyn Aml>, more: &[&dyn Aml]| {
        let id = aml::Name::new("_HID".into(), &id);
        let unique = aml::Name::new("_UID".into(), &number);
        let resources = aml::Name::new("_CRS".into(), &aml::ResourceTemplate::new(resources));
        let children = [&[&id as &dyn Aml, &unique, &resources], more].concat();
        let path = format!("_SB_.D{number:03}");
        bytes(&aml::Device::new(path.as_str().into(), children))
    };
    match device.kind {
        _ if device.slot.is_some() => Vec::new(),
        DeviceKind::Console | DeviceKind::WakeUp => entry("PNP0501", vec![&interrupt, &ports], &[]),
        DeviceKind::NetworkCard | DeviceKind::Disk => {
            let size = virtio::REGISTERS_SIZE as u32;
            let registers = aml::Memory32Fixed::new(true, device.address, size);
            entry("LNRO0005", vec![&registers, &interrupt], &[])
        }
        DeviceKind::RealTimeClock => entry("PNP0B00", vec![&ports], &[]),
        DeviceKind::PanicPort => entry("QEMU0001", vec![&ports], &[]),
        DeviceKind::PciBridge => {
            let buses = aml::AddressSpace::new_bus_number(0u16, 0u16);
            let window = aml::AddressSpace::new_memory(
                aml::AddressSpaceCacheable::NotCacheable,
                true,
                pci::WINDOW.start,
                pci::WINDOW.end - 1,
                None,
            );
            entry("PNP0A03", vec![&buses, &ports, &window], &[&routes(model)])
        }
        // Without an SCI, the button's interrupt goes to a generic event device.
        DeviceKind::PowerButton => {
            const PRESSED: u8 = 0x80;
            let id = aml::Name::new("_HID".into(), &"PNP0C0C");
            let button = aml::Device::new(POWER_BUTTON.into(), vec![&id]);
            let path = aml::Path::new(POWER_BUTTON);
            let notify = aml::Notify::new(&path, &PRESSED);
            let handler = aml::Method::new("_EVT".into(), 1, true, vec![&notify]);
            [
                bytes(&button),
                entry("ACPI0013", vec![&interrupt], &[&handler]),
            ]
            .concat()
        }
    }
}

/// The line of each PCI device, for a guest that does not use MSI-X.
fn routes(model: &Model) -> aml::Name {
    const ANY_FUNCTION: u32 = 0xffff;
    let mut routes = aml::PackageBuilder::new();
    for device in &model.devices {
        if let Some(slot) = device.slot {
            let address = u32::from(slot) << 16 | ANY_FUNCTION;
            routes.add_element(&aml::Package::new(vec![&address, &0u8, &0u8, &device.line]));
        }
    }
    aml::Name::new("_PRT".into(), &routes)
}
