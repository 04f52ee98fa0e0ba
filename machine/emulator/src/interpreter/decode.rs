//! Fetching an instruction, and deciding whether this CPU has it.

use iced_x86::{
    Code, CpuidFeature, Decoder, DecoderError, DecoderOptions, EncodingKind, Instruction, Mnemonic,
};
use reprise_pc::cpu::Vendor;
use reprise_pc::cpu::bits::seg;
use reprise_pc::profile::{Extra, Profile};
use reprise_pc::{PAGE_SIZE, VirtAddr};

use super::Step;
use crate::mmu::{Access, Mode};
use crate::trap::{Outcome, Trap};

const MAX_LENGTH: usize = 15;

/// Why some bytes are not an instruction.
pub(crate) enum DecodeFailure {
    /// The instruction goes on beyond the bytes given.
    Short,
    Fails(Trap),
}

/// Decodes the first instruction of `bytes` as a CPU with this profile would.
pub(crate) fn decode(
    profile: &Profile,
    bitness: u32,
    bytes: &[u8],
    rip: u64,
) -> Result<Instruction, DecodeFailure> {
    let has = |extra| profile.extras.contains(&extra);
    let option = |wanted: bool, option| if wanted { option } else { 0 };
    let options =
        option(profile.vendor == Vendor::Amd, DecoderOptions::AMD) | DecoderOptions::NO_WBNOINVD;
    let mut decoder = Decoder::with_ip(bitness, bytes, rip, options);
    let mut insn = decoder.decode();
    // Without the feature, these two are BSF and BSR with a prefix that is ignored.
    let legacy = match insn.mnemonic() {
        Mnemonic::Tzcnt => option(!has(Extra::Bmi1), DecoderOptions::NO_MPFX_0FBC),
        Mnemonic::Lzcnt => option(!has(Extra::Lzcnt), DecoderOptions::NO_MPFX_0FBD),
        _ => 0,
    };
    if legacy != 0 {
        insn = Decoder::with_ip(bitness, bytes, rip, options | legacy).decode();
    }
    match decoder.last_error() {
        DecoderError::None => offered(profile, insn.code())
            .map(|()| insn)
            .map_err(DecodeFailure::Fails),
        DecoderError::NoMoreBytes => Err(DecodeFailure::Short),
        _ if decoder.position() >= MAX_LENGTH => Err(DecodeFailure::Fails(Trap::Protection(0))),
        _ => Err(DecodeFailure::Fails(Trap::InvalidOpcode)),
    }
}

/// The extra that a feature belongs to.
pub(crate) fn extra(feature: CpuidFeature) -> Option<Extra> {
    Some(match feature {
        CpuidFeature::ADX => Extra::Adx,
        CpuidFeature::AES => Extra::Aes,
        CpuidFeature::BMI1 => Extra::Bmi1,
        CpuidFeature::BMI2 => Extra::Bmi2,
        CpuidFeature::LZCNT => Extra::Lzcnt,
        CpuidFeature::MOVBE => Extra::Movbe,
        CpuidFeature::PCLMULQDQ => Extra::Pclmulqdq,
        CpuidFeature::SHA => Extra::Sha,
        _ => return None,
    })
}

fn offered(profile: &Profile, code: Code) -> Outcome {
    use CpuidFeature::{AMX_BF16, AMX_INT8, AMX_TILE, AVX512BW, AVX512DQ, AVX512F};
    let extra = extra(code.cpuid_features()[0]);
    // AVX-512 and AMX need bits of XCR0 that the guest cannot set.
    let enabled = match code.encoding() {
        EncodingKind::Legacy => true,
        EncodingKind::VEX => !matches!(
            code.cpuid_features()[0],
            AVX512F | AVX512BW | AVX512DQ | AMX_TILE | AMX_INT8 | AMX_BF16
        ),
        _ => false,
    };
    if enabled && extra.is_none_or(|extra| profile.extras.contains(&extra)) {
        Ok(())
    } else {
        Err(Trap::InvalidOpcode)
    }
}

impl Step<'_> {
    #[inline]
    pub(crate) fn fetch(&mut self) -> Outcome {
        let state = &self.core.state;
        let rip = state.rip;
        let bitness = state.bitness();
        let cs = state.segments[seg::CS];
        let start = VirtAddr(if bitness == 64 {
            rip
        } else {
            u64::from(cs.base.wrapping_add(rip) as u32)
        });
        if bitness != 64 && rip > cs.limit.into() {
            return Err(Trap::Protection(0));
        }

        // The next page is touched only if the instruction reaches into it.
        let near = self.bytes.len().min(PAGE_SIZE - start.offset());
        match near {
            16 => self.fetch_bytes(start, 0..16)?,
            _ => self.fetch_bytes(start, 0..near)?,
        }
        self.insn = match self
            .decoded
            .get(rip, bitness, &self.bytes)
            .filter(|insn| insn.len() <= near)
        {
            Some(insn) => *insn,
            None => self.decode_uncached(start, near, bitness)?,
        };
        self.next_rip = if bitness == 64 {
            self.insn.next_ip()
        } else {
            self.insn.next_ip32().into()
        };
        if bitness != 64 && rip + self.insn.len() as u64 - 1 > cs.limit.into() {
            return Err(Trap::Protection(0));
        }
        Ok(())
    }

    fn decode_uncached(
        &mut self,
        start: VirtAddr,
        near: usize,
        bitness: u32,
    ) -> Outcome<Instruction> {
        let rip = self.core.state.rip;

        let mut decoded = decode(self.profile, bitness, &self.bytes[..near], rip);
        if matches!(decoded, Err(DecodeFailure::Short)) && near < MAX_LENGTH {
            self.fetch_bytes(start + near as u64, near..MAX_LENGTH)?;
            decoded = decode(self.profile, bitness, &self.bytes[..MAX_LENGTH], rip);
        }
        match decoded {
            Ok(insn) => Ok(self.decoded.insert(insn, bitness, &self.bytes)),
            Err(DecodeFailure::Short) => Err(Trap::Protection(0)),
            Err(DecodeFailure::Fails(trap)) => Err(trap),
        }
    }

    #[inline(always)]
    fn fetch_bytes(&mut self, address: VirtAddr, into: std::ops::Range<usize>) -> Outcome {
        if !address.is_canonical() {
            return Err(Trap::Protection(0));
        }
        let at =
            self.core
                .translate(self.ram, address, Access::Fetch, Mode::of(&self.core.state))?;
        let bytes = self
            .ram
            .slice(at, into.len())
            .map_err(|_| Trap::OutsideModel)?;
        self.bytes[into].copy_from_slice(bytes);
        Ok(())
    }
}
