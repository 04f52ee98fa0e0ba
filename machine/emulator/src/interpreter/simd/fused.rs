//! Fused multiplication and addition.

use iced_x86::Mnemonic as M;

use super::exceptions::evaluate;
use super::host::{Operation, host, mxcsr, verbatim};
use super::registers::{get, require_unit, set};
use crate::interpreter::{Handler, Step};
use crate::trap::Outcome;

pub(super) fn handler(mnemonic: M) -> Option<Handler> {
    verbatim!(mnemonic, compute, " xmm0, xmm1, xmm2";
        Vfmadd132ss Vfmadd132sd Vfmadd132ps Vfmadd132pd
        Vfmadd213ss Vfmadd213sd Vfmadd213ps Vfmadd213pd
        Vfmadd231ss Vfmadd231sd Vfmadd231ps Vfmadd231pd
        Vfmsub132ss Vfmsub132sd Vfmsub132ps Vfmsub132pd
        Vfmsub213ss Vfmsub213sd Vfmsub213ps Vfmsub213pd
        Vfmsub231ss Vfmsub231sd Vfmsub231ps Vfmsub231pd
        Vfnmadd132ss Vfnmadd132sd Vfnmadd132ps Vfnmadd132pd
        Vfnmadd213ss Vfnmadd213sd Vfnmadd213ps Vfnmadd213pd
        Vfnmadd231ss Vfnmadd231sd Vfnmadd231ps Vfnmadd231pd
        Vfnmsub132ss Vfnmsub132sd Vfnmsub132ps Vfnmsub132pd
        Vfnmsub213ss Vfnmsub213sd Vfnmsub213ps Vfnmsub213pd
        Vfnmsub231ss Vfnmsub231sd Vfnmsub231ps Vfnmsub231pd
        Vfmaddsub132ps Vfmaddsub132pd Vfmsubadd132ps Vfmsubadd132pd
        Vfmaddsub213ps Vfmaddsub213pd Vfmsubadd213ps Vfmsubadd213pd
        Vfmaddsub231ps Vfmaddsub231pd Vfmsubadd231ps Vfmsubadd231pd
    )
}

fn compute(step: &mut Step, operation: Operation) -> Outcome {
    require_unit(step)?;
    let operands = [get(step, 0)?, get(step, 1)?, get(step, 2)?];
    let arguments = [0, 1].map(|half| operands.map(|operand| operand[half]));
    let result = evaluate(step, step.insn.mnemonic(), operation, arguments)?;
    set(step, result)
}
