//! The devices, under a CPU that does whatever the input says.

use bytemuck::{Pod, Zeroable};
use reprise_pc::abi::{self, Stream};
use reprise_pc::cpu::{Bus, Cpu, CpuError, CpuState, Registers, Stop, Target as PointKind, Until};
use reprise_pc::model::{Cpuid, Level};
use reprise_pc::{
    Arrivals, Attachments, Inputs, Machine, Model, PhysAddr, Plan, Planner, Question, Ram, Snapshot,
};

use crate::Target;

const MEMORY: u64 = 4 << 20;
const CARD: u64 = 0xd000_0000;
const DISK: u64 = 0xd000_1000;
const PCI_CARD: u64 = 0xe000_1000;
const PCI_DISK: u64 = 0xe000_2000;
/// RAM's low pages, the agent's window, and the registers of each device.
const BASES: [u64; 8] = [
    0,
    abi::WINDOW,
    CARD,
    DISK,
    0xfec0_0000,
    0xfee0_0000,
    PCI_CARD,
    PCI_DISK,
];
const PORT: u8 = BASES.len() as u8;
const READ: u8 = 0x80;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Access {
    /// A place in [`BASES`], or else a port; and whether it reads.
    kind: u8,
    size: u8,
    offset: u16,
    value: u64,
}

pub const DEVICES: Target = Target {
    name: "devices",
    run,
    seeds,
};

/// A CPU that runs no code, and only makes the accesses that the input lists.
struct ScriptedCpu<'a>(std::slice::Iter<'a, Access>);

impl Cpu for ScriptedCpu<'_> {
    fn run(&mut self, ram: &mut Ram, bus: &mut dyn Bus, _: &Until) -> Result<Stop, CpuError> {
        let Some(&Access {
            kind,
            size,
            offset,
            value,
        }) = self.0.next()
        else {
            return Ok(Stop::Halt);
        };
        let mut bytes = value.to_le_bytes();
        let base = BASES.get(usize::from((kind & !READ) % (PORT + 2)));
        let data = &mut bytes[..1 << (size % if base.is_some() { 4 } else { 3 })];
        match base.map_or(PointKind::Port(offset), |base| {
            PointKind::Memory(PhysAddr(base + u64::from(offset)))
        }) {
            PointKind::Memory(address) if address.0 < MEMORY => ram.write(address, data)?,
            place if kind & READ != 0 => bus.read(ram, place, data),
            place => bus.write(ram, place, data),
        }
        Ok(Stop::Device)
    }

    fn set_cpuid(&mut self, _: &Cpuid) -> Result<(), CpuError> {
        Ok(())
    }

    fn registers(&mut self) -> Result<Registers, CpuError> {
        Ok(CpuState::zeroed().registers())
    }

    fn set_registers(&mut self, _: &Registers) -> Result<(), CpuError> {
        Ok(())
    }

    fn state(&mut self) -> Result<CpuState, CpuError> {
        Ok(CpuState::zeroed())
    }

    fn set_state(&mut self, _: &CpuState) -> Result<(), CpuError> {
        Ok(())
    }

    fn interruptible(&self) -> bool {
        true
    }

    fn settled(&mut self) -> Result<bool, CpuError> {
        Ok(true)
    }

    fn interrupt(&mut self, _: u8) -> Result<(), CpuError> {
        Ok(())
    }

    fn report_writes(&mut self, _: &mut Ram) -> Result<(), CpuError> {
        Ok(())
    }

    fn retired(&self) -> Option<u64> {
        None
    }
}

/// Time passes after each access, and a packet comes if there is room.
#[derive(Default)]
struct World {
    time: u64,
    has_heard: bool,
}

impl<'cpu> Planner<'cpu> for World {
    type Error = CpuError;

    fn plan(&mut self, machine: &mut Machine<'cpu>, _: &Stop) -> Result<Plan, CpuError> {
        self.time += 1000;
        if machine.ending().is_none() {
            machine.advance(
                self.time,
                self.time.is_multiple_of(7),
                Arrivals {
                    packets: &vec![vec![7; 60]; machine.packet_room(0).min(1)],
                    ..Arrivals::default()
                },
            )?;
        }
        Ok(if machine.ending().is_some() {
            Plan::Finish
        } else {
            Plan::Run(Until::default())
        })
    }

    fn run_cpu(&mut self, machine: &mut Machine<'cpu>, until: Until) -> Result<Stop, CpuError> {
        machine.run_cpu(self, until, |cpu, ram, bus, until| cpu.run(ram, bus, until))
    }
}

impl Inputs for World {
    type Error = CpuError;

    fn answer(&mut self, _: Question) -> Result<Vec<u8>, CpuError> {
        Ok(vec![1; 8])
    }

    fn output(&mut self, _: Stream, _: &[u8]) -> Result<(), CpuError> {
        self.has_heard = true;
        Ok(())
    }
}

fn run(input: &[u8]) -> bool {
    let model = Model::current(Level::V3, &Default::default());
    let heard = [
        model.clone(),
        model.with_virtio_on_pci(1, 2).expect("it has room"),
    ]
    .map(|model| {
        let ram = Ram::new(MEMORY).expect("it is small");
        drive(Snapshot::power_on(model, ram, CpuState::zeroed()), input)
    });
    heard == [true; 2]
}

/// Starts a machine from the snapshot, and makes the accesses that the input lists.
pub fn drive(snapshot: Snapshot, input: &[u8]) -> bool {
    let mut cpu = ScriptedCpu(
        bytemuck::cast_slice(&input[..input.len() - input.len() % size_of::<Access>()]).iter(),
    );
    let mut machine = Machine::<dyn Cpu>::new(&mut cpu, snapshot, Attachments::default(), &[0; 32])
        .expect("it takes any state");
    let mut world = World::default();
    machine.run(&mut world).is_ok() && world.has_heard
}

/// Each sets up one ring and makes a request, starts the timer, rings the doorbell and prints.
fn seeds() -> Vec<Vec<u8>> {
    let ring = |(device, number, flags): (u8, u64, u64)| {
        let descriptors = [
            (0x1000, 0x4000),
            (0x1008, 1 << 48 | (1 | flags) << 32 | 16),
            (0x1010, 0x5000),
            (0x1018, u64::from(device == 3) << 33 | flags << 32 | 2049),
        ];
        let memory = descriptors
            .into_iter()
            .chain([(0x2000, 1 << 16)])
            .map(|(offset, value)| (0, 3, offset, value));
        let setup = [
            (0x30, number),
            (0x38, 8),
            (0x80, 0x1000),
            (0x90, 0x2000),
            (0xa0, 0x3000),
            (0x44, 1),
            (0x70, 4),
            (0x50, number),
        ];
        let timer = [(0xf0, 0x1ff), (0x320, 0x2_0040), (0x380, 100), (0xb0, 0)]
            .map(|(offset, value)| (5, 2, offset, value));
        let rest = [
            (4, 2, 0, 0x1a),
            (4, 2, 0x10, 0x31),
            (device | READ, 2, 0x60, 0),
            (PORT, 0, abi::DOORBELL, 2),
            (PORT, 0, 0x3f8, 33),
            // It enables the PCI card and its MSI-X, and touches its registers and the clock's.
            (PORT, 2, 0xcf8, 0x8000_0804),
            (PORT, 1, 0xcfc, 6),
            (PORT, 2, 0xcf8, 0x8000_0840),
            (PORT, 1, 0xcfe, 0x8000),
            (6, 0, 0x14, 4),
            (6, 1, 0x1c, 1),
            (6, 2, 0x80c, 0),
            (6, 1, 0x50, 0),
            (PORT, 0, 0x70, 11),
            (PORT, 0, 0x71, 0x80),
            (PORT | READ, 0, 0x71, 0),
        ];
        let all = memory
            .chain(setup.map(|(offset, value)| (device, 2, offset, value)))
            .chain(timer)
            .chain(rest);
        all.flat_map(|(kind, size, offset, value)| {
            bytemuck::bytes_of(&Access {
                kind,
                size,
                offset,
                value,
            })
            .to_vec()
        })
        .collect()
    };
    [(2, 0, 2), (2, 1, 0), (3, 0, 0)].map(ring).into()
}
