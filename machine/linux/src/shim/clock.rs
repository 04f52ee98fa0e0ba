//! Rewriting the kernel's RDTSC and RDTSCP sites.
//!
//! The kernel reads the clock on every system call, so a site must reach the shim without an exit.
//! That takes five bytes, and RDTSC has two. Where the neighbours can make room they do; any other
//! site becomes an OUT, which the machine serves.

use iced_x86::{Encoder, Instruction, Mnemonic};
use reprise_pc::clock;

use super::routines::Shim;
use super::scan::Scan;
use super::{CALL, JMP, Patch, branch};

pub(super) const RDTSC: &[u8] = &[0x0f, 0x31];
pub(super) const RDTSCP: &[u8] = &[0x0f, 0x01, 0xf9];
const NOP: u8 = 0x90;
/// Far more than any kernel has, and bounds the work that a crafted one can cause.
const MAX_CANDIDATES: usize = 10_000;

/// What stands for a clock read of this length where nothing better fits.
pub(super) fn exiting_read(length: usize) -> Vec<u8> {
    [0xe6, clock::READ_PORT as u8]
        .into_iter()
        .chain(std::iter::repeat(NOP))
        .take(length)
        .collect()
}

pub(super) fn is_clock_read(insn: &Instruction) -> bool {
    matches!(insn.mnemonic(), Mnemonic::Rdtsc | Mnemonic::Rdtscp)
}

pub(super) fn patch_sites(scan: &Scan, shim: &mut Shim) -> Vec<Patch> {
    let replacements = scan
        .kernel
        .section(".altinstr_replacement")
        .map_or(0..0, |section| section.addresses());
    let mut patches = Vec::new();
    for site in scan
        .find(RDTSC)
        .chain(scan.find(RDTSCP))
        .take(MAX_CANDIDATES)
    {
        let function = scan.function(site);
        let Some(index) = function
            .iter()
            .position(|insn| insn.ip() == site && is_clock_read(insn))
        else {
            continue;
        };
        let fence = function[..index]
            .last()
            .filter(|insn| insn.mnemonic() == Mnemonic::Lfence);
        let fallback = (site, exiting_read(function[index].len()));
        patches.push(match (function[index].mnemonic(), fence) {
            // In an alternative, the shim has a replacement for it.
            (Mnemonic::Rdtscp, _) => fallback,
            // `rdtsc_ordered`, by which the kernel tells the time, is padded for its alternative,
            // `lfence; rdtsc`. The kernel adjusts a CALL when it moves one into place.
            (_, Some(fence)) if replacements.contains(&site) => {
                (fence.ip(), branch(CALL, fence.ip(), shim.read_time))
            }
            _ if replacements.contains(&site) => fallback,
            _ if scan.kernel.at(site)[2..].starts_with(&[NOP; 3]) => {
                (site, branch(CALL, site, shim.read_clock))
            }
            _ => detour(scan, shim, &function, index).unwrap_or(fallback),
        });
    }
    patches
}

/// Moves the instructions after a site into the shim, if they are plain and nothing jumps to them.
fn detour(scan: &Scan, shim: &mut Shim, function: &[Instruction], index: usize) -> Option<Patch> {
    use Mnemonic::*;
    let site = function[index].ip();
    let start = shim.start + shim.code.len() as u64;
    let mut code = branch(CALL, start, shim.read_clock);
    let mut end = function[index].next_ip();
    let mut followers = function[index + 1..].iter();
    while end - site < 5 {
        let insn = followers.next()?;
        // The kernel patches locks, calls, NOPs and such at run time, by their addresses.
        let plain = matches!(
            insn.mnemonic(),
            Mov | Lea | Shl | Or | Xor | And | Add | Sub | Inc | Cmp | Test
        ) && !insn.has_lock_prefix();
        if !plain || scan.may_be_target(insn.ip(), function) {
            return None;
        }
        let mut encoder = Encoder::new(64);
        encoder.encode(insn, start + code.len() as u64).ok()?;
        code.extend(encoder.take_buffer());
        end = insn.next_ip();
    }
    code.extend(branch(JMP, start + code.len() as u64, end));
    shim.code.extend(code);

    let mut jump = branch(JMP, site, start);
    jump.resize((end - site) as usize, super::PADDING);
    Some((site, jump))
}
