//! The devices' registers, as they are stored.

use vm_superio::serial::SerialState;

use super::{Invalid, Stored, are_default, is_default, stored};
use crate::devices::{self, apic, ioapic, pci, rtc, serial, virtio};

stored! {
    struct Devices for devices::Devices {
        apic: Apic,
        ioapic: IoApic,
        uarts: [Uart; 2],
        virtio: Vec<Transport>,
        timer_was_last: bool,
        #[serde(default, skip_serializing_if = "are_default")]
        virtio_pci: Vec<PciTransport>,
        #[serde(default, skip_serializing_if = "is_default")]
        pci_address: u32,
        #[serde(default, skip_serializing_if = "is_default")]
        rtc: Rtc,
    }
}

stored! {
    struct Apic for apic::Apic {
        requested: [u32; 8],
        in_service: [u32; 8],
        task_priority: u32,
        logical_destination: u32,
        destination_format: u32,
        spurious: u32,
        command: [u32; 2],
        local_vectors: [u32; 6],
        initial_count: u32,
        divider: u32,
        deadline: Option<u64>,
    }
}

impl Stored<apic::Vectors> for [u32; 8] {
    fn store(live: &apic::Vectors) -> Self {
        live.0
    }

    fn load(self) -> Result<apic::Vectors, Invalid> {
        Ok(apic::Vectors(self))
    }
}

stored! {
    struct IoApic for ioapic::IoApic {
        selected: u8,
        id: u32,
        routes: [[u32; 2]; 24],
    }
}

stored! {
    struct Uart for SerialState {
        baud_divisor_low: u8,
        baud_divisor_high: u8,
        interrupt_enable: u8,
        interrupt_identification: u8,
        line_control: u8,
        line_status: u8,
        modem_control: u8,
        modem_status: u8,
        scratch: u8,
        in_buffer: Vec<u8>,
    }
}

impl Stored<serial::Uart> for Uart {
    fn store(live: &serial::Uart) -> Self {
        Self::store(&live.state())
    }

    fn load(self) -> Result<serial::Uart, Invalid> {
        serial::Uart::restore(&Stored::<SerialState>::load(self)?)
    }
}

stored! {
    struct Transport for virtio::Transport {
        status: u32,
        features_word: u32,
        interrupts: u32,
        selected: u32,
        rings: [Ring; 2],
    }
}

stored! {
    struct Ring for virtio::Ring {
        size: u16,
        ready: bool,
        descriptors: u64,
        available: u64,
        used: u64,
        done: u16,
    }
}

stored! {
    struct PciTransport for virtio::PciTransport {
        function: Function,
        change_vector: Option<u16>,
        ring_vectors: [Option<u16>; 2],
    }
}

stored! {
    struct Function for pci::Function {
        command: u16,
        moved_to: Option<u32>,
        msix_control: u16,
        vectors: [MsixVector; 3],
    }
}

stored! {
    struct MsixVector for pci::MsixVector {
        address: [u32; 2],
        data: u32,
        is_unmasked: bool,
        is_pending: bool,
    }
}

stored! {
    struct Rtc for rtc::Rtc {
        selected: u8,
        offset: Option<u64>,
        staged: Option<[u8; 7]>,
    }
}
