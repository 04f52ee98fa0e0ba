//! The devices under a driver of our own, which may be hostile.

use virtio_bindings::virtio_config::VIRTIO_CONFIG_S_DRIVER_OK;
use virtio_bindings::virtio_mmio::*;

use super::*;
use crate::abi::Stream;

use crate::{Attachments, PhysAddr, Question};

/// In machine 1's order.
const CARD: usize = 0;
const DISK: usize = 1;
const TABLE: u64 = 0x1000;
const AVAILABLE: u64 = 0x2000;
const USED: u64 = 0x3000;
const BUFFER: u64 = 0x4000;
const NEXT: u16 = 1;
const WRITE: u16 = 2;

/// Address, length, flags and next.
type Descriptor = (u64, u32, u16, u16);

#[derive(Default)]
struct Wire(Vec<Vec<u8>>);

impl Inputs for Wire {
    type Error = CpuError;

    fn answer(&mut self, _: Question) -> Result<Vec<u8>, CpuError> {
        unreachable!("these devices ask nothing")
    }

    fn output(&mut self, _: Stream, _: &[u8]) -> Result<(), CpuError> {
        unreachable!("these devices print nothing")
    }

    fn transmit(&mut self, _: u8, packet: &[u8]) {
        self.0.push(packet.into());
    }
}

fn arriving(packets: &[Vec<u8>]) -> Arrivals<'_> {
    Arrivals {
        packets,
        ..Arrivals::default()
    }
}

struct Driver {
    slot: (usize, usize),
    ram: Ram,
    devices: Devices,
    attachments: Attachments,
    effects: Effects,
    wire: Wire,
}

impl Driver {
    fn new(device: usize, ring: usize) -> Self {
        let mut driver = Self {
            slot: (device, ring),
            ram: Ram::new(16 << 20).unwrap(),
            devices: Devices::default().fitted_to(&Model::first()),
            attachments: Attachments::blank(&[], &[1 << 20]),
            effects: Effects::default(),
            wire: Wire::default(),
        };
        let registers = [
            (VIRTIO_MMIO_QUEUE_SEL, ring as u32),
            (VIRTIO_MMIO_QUEUE_NUM, 8),
            (VIRTIO_MMIO_QUEUE_DESC_LOW, TABLE as u32),
            (VIRTIO_MMIO_QUEUE_AVAIL_LOW, AVAILABLE as u32),
            (VIRTIO_MMIO_QUEUE_USED_LOW, USED as u32),
            (VIRTIO_MMIO_QUEUE_READY, 1),
            (VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER_OK),
        ];
        registers
            .into_iter()
            .for_each(|(register, value)| driver.set(register, value));
        driver
    }

    fn set(&mut self, register: u32, value: u32) {
        let Self {
            slot,
            ram,
            devices,
            attachments,
            effects,
            wire,
        } = self;
        let model = &Model::first();
        let base = model.virtio().nth(slot.0).unwrap().address;
        let mut bus = DeviceBus {
            model,
            devices,
            attachments,
            effects,
            inputs: wire,
            error: None,
        };
        bus.write_virtio(ram, (base + register).into(), value);
        assert!(bus.error.is_none());
    }

    /// Offers a chain that starts at the table's first entry. Returns the device's complaint.
    fn offer(&mut self, chain: &[Descriptor]) -> String {
        for (at, &(address, length, flags, next)) in (TABLE..).step_by(16).zip(chain) {
            let rest = u64::from(length) | u64::from(flags) << 32 | u64::from(next) << 48;
            self.ram.put(PhysAddr(at), [address, rest]).unwrap();
        }
        let index: u16 = self.ram.get(PhysAddr(AVAILABLE + 2)).unwrap();
        self.ram
            .put(PhysAddr(AVAILABLE + 2), index.wrapping_add(1))
            .unwrap();
        self.set(VIRTIO_MMIO_QUEUE_NOTIFY, self.slot.1 as u32);
        assert_eq!(
            self.effects.ending.is_some(),
            !self.effects.failure.is_empty()
        );
        String::from_utf8_lossy(&self.effects.failure).into()
    }

    /// Returns the request's status.
    fn transfer(&mut self, kind: u64, sector: u64, data: u64) -> u8 {
        self.ram.put(PhysAddr(BUFFER), [kind, sector]).unwrap();
        let direction = if kind == 0 { WRITE } else { 0 };
        let chain = [
            (BUFFER, 16, NEXT, 1),
            (data, 512, direction | NEXT, 2),
            (BUFFER + 16, 1, WRITE, 0),
        ];
        assert_eq!(self.offer(&chain), "");
        self.ram.get(PhysAddr(BUFFER + 16)).unwrap()
    }
}

#[test]
fn the_disk_reads_back_what_was_written() {
    let mut driver = Driver::new(DISK, 0);
    driver.ram.write(PhysAddr(0x5000), &[7; 512]).unwrap();
    assert_eq!(
        [driver.transfer(1, 9, 0x5000), driver.transfer(0, 9, 0x6000)],
        [0, 0]
    );
    assert_eq!(driver.ram.slice(PhysAddr(0x6000), 512).unwrap(), [7; 512]);
    assert_eq!(
        [
            driver.transfer(0, 2048, 0x6000),
            driver.transfer(1, u64::MAX, 0x6000)
        ],
        [1, 1]
    );
    assert_eq!(driver.transfer(99, 0, 0x6000), 2);
}

#[test]
fn the_card_sends_and_receives() {
    let mut driver = Driver::new(CARD, net::TRANSMIT);
    driver.ram.write(PhysAddr(BUFFER + 12), b"packet").unwrap();
    driver.offer(&[(BUFFER, 15, NEXT, 1), (BUFFER + 15, 3, 0, 0)]);
    assert_eq!(driver.wire.0, [b"packet"]);

    let mut driver = Driver::new(CARD, net::RECEIVE);
    driver.offer(&[(BUFFER, 100, WRITE, 0)]);
    let Driver {
        mut ram,
        mut devices,
        mut effects,
        ..
    } = driver;
    assert_eq!(devices.packet_room(&Model::first(), 0, &ram), 1);
    devices.receive(
        &Model::first(),
        &mut ram,
        &mut effects,
        arriving(&[b"packet".into(), b"no room".into()]),
    );
    assert_eq!(ram.slice(PhysAddr(BUFFER + 12), 7).unwrap(), b"packet\0");
    assert_eq!(
        (
            ram.get(PhysAddr(USED + 8)),
            devices.packet_room(&Model::first(), 0, &ram)
        ),
        (Ok(18u32), 0)
    );
}

#[test]
fn each_hostile_chain_is_named() {
    let cases: [(&[Descriptor], &str); 6] = [
        (&[(BUFFER, 16, NEXT, 0)], "loops"),
        (&[(BUFFER, 16, NEXT, 8)], "out of its table"),
        (&[(1 << 40, 16, 0, 0)], "no RAM"),
        (&[(u64::MAX - 3, 16, 0, 0)], "no RAM"),
        (&[(BUFFER, u32::MAX, 0, 0)], "too long"),
        (&[(BUFFER, 3, 0, 0)], "too short"),
    ];
    for (chain, cause) in cases {
        for (device, ring) in [(CARD, net::TRANSMIT), (DISK, 0)] {
            let complaint = Driver::new(device, ring).offer(chain);
            assert!(
                complaint.contains(cause) && complaint.contains([NET, BLOCK][device].name),
                "{complaint}"
            );
        }
    }
}

#[test]
fn random_rings_are_served_or_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for case in 0..2000 {
        let mut driver = [(CARD, 0), (CARD, 1), (DISK, 0)]
            .map(|(device, ring)| move || Driver::new(device, ring))[case % 3](
        );
        let mut wild = |tame: u64| {
            if random.u8(..8) == 0 {
                random.u64(..) >> random.u32(..64)
            } else {
                random.u64(..tame)
            }
        };
        if case % 4 == 0 {
            driver.set(wild(0x40) as u32 % 0x40 * 4, wild(0x5000) as u32);
        }
        let chain: Vec<_> = (0..8)
            .map(|_| {
                (
                    wild(0x5000),
                    wild(600) as u32,
                    wild(4) as u16,
                    wild(8) as u16,
                )
            })
            .collect();
        driver.offer(&chain);
        driver.devices.receive(
            &Model::first(),
            &mut driver.ram,
            &mut driver.effects,
            arriving(&[vec![1; 60]]),
        );
        refused += usize::from(driver.effects.ending == Some(Ending::Misuse));
    }
    assert!((200..1800).contains(&refused), "{refused}");
}
