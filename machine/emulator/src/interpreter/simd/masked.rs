//! Loads and stores of those lanes that a mask chooses. The other lanes cannot fault.

use iced_x86::{Mnemonic as M, OpKind};

use super::lanes::{all_signs, any_lane, lane};
use super::registers::{Vector, enter_mmx, get, get_register, require_unit, set, set_register};
use crate::hooks::Selection;
use crate::interpreter::memory::Pointer;
use crate::interpreter::{Handler, Step};
use crate::mmu::Access;
use crate::trap::Outcome;

pub(super) fn handler(mnemonic: M) -> Option<Handler> {
    Some(match mnemonic {
        M::Maskmovq | M::Maskmovdqu => store_bytes,
        M::Vmaskmovps | M::Vpmaskmovd => move_lanes::<u32>,
        M::Vmaskmovpd | M::Vpmaskmovq => move_lanes::<u64>,
        M::Vpgatherdd | M::Vgatherdps | M::Vpgatherqd | M::Vgatherqps => gather::<u32>,
        M::Vpgatherdq | M::Vgatherdpd | M::Vpgatherqq | M::Vgatherqpd => gather::<u64>,
        _ => return None,
    })
}

fn store_bytes(step: &mut Step) -> Outcome {
    require_unit(step)?;
    let at = step.pointer(0);
    let len = step.size(1);
    let [data, _] = get(step, 1)?;
    let chosen = all_signs::<u8>(get(step, 2)?);
    // Unlike other stores, MASKMOVQ switches to MMX even if it faults.
    enter_mmx(step);
    // The low half faults first.
    step.locate(at, 8, Access::Write)?;
    step.locate(at, len, Access::Write)?;
    for i in (0..len).filter(|i| chosen >> i & 1 != 0) {
        step.write_bytes(at.plus(i as u64), &[lane(data, i)])?;
    }
    Ok(())
}

/// Moves the chosen lanes between `vector` and their places, or none of them if one faults.
fn move_chosen<T>(
    step: &mut Step,
    access: Access,
    vector: &mut Vector,
    place: impl Fn(&Step, usize) -> Pointer,
) -> Outcome {
    let size = size_of::<T>();
    for i in step.selection.lanes() {
        step.locate(place(step, i), size, access)?;
    }
    for i in step.selection.lanes() {
        let bytes = &mut bytemuck::bytes_of_mut(vector)[size * i..][..size];
        match access {
            Access::Write => step.write_bytes(place(step, i), bytes)?,
            _ => step.read_bytes(place(step, i), bytes)?,
        }
    }
    Ok(())
}

fn move_lanes<T>(step: &mut Step) -> Outcome {
    require_unit(step)?;
    step.selection = Selection::of_lanes(all_signs::<T>(get(step, 1)?) as u8);
    let stores = step.insn.op0_kind() == OpKind::Memory;
    let start = step.pointer(if stores { 0 } else { 2 });
    let place = |_: &Step, i: usize| start.plus((size_of::<T>() * i) as u64);
    if stores {
        let mut source = get(step, 2)?;
        move_chosen::<T>(step, Access::Write, &mut source, place)
    } else {
        let mut loaded = [0; 2];
        move_chosen::<T>(step, Access::Read, &mut loaded, place)?;
        set(step, loaded)
    }
}

/// Silicon keeps the lanes that it has loaded before a fault. Here the instruction starts again, so
/// that it is one step for observers.
fn gather<T>(step: &mut Step) -> Outcome {
    require_unit(step)?;
    let index_register = step.insn.memory_index();
    let index_size = if step.insn.is_vsib64() { 8 } else { 4 };
    let count = (step.size(0) / size_of::<T>()).min(index_register.size() / index_size);
    let signs = all_signs::<T>(get(step, 2)?) & ((1 << count) - 1);
    step.selection = Selection::of_lanes(signs as u8);

    let indexes = get_register(&step.core.state.fpu, index_register);
    let place = |step: &Step, i| match index_size {
        8 => step.pointer_with(1, any_lane(indexes, i)),
        _ => step.pointer_with(1, any_lane::<u32>(indexes, i).into()),
    };
    let mut result = get(step, 0)?;
    bytemuck::bytes_of_mut(&mut result)[count * size_of::<T>()..].fill(0);
    move_chosen::<T>(step, Access::Read, &mut result, place)?;
    set_register(step, step.insn.op2_register().number(), [0; 2]);
    set(step, result)
}
