//! The first message.

use capnp::{Result, message, serialize};

use super::{length, malformed, notes, optional, parse};
use crate::generated::trace_capnp as capn;
use crate::{Disk, Engine, Header, NamedImage, Pack, Setting};

/// More than a machine has room for.
const MAX_DISKS: u32 = 256;

pub(crate) fn encode(header: &Header) -> Vec<u8> {
    let mut message = message::Builder::new_default();
    let mut out = message.init_root::<capn::header::Builder>();
    out.set_machine(header.machine);
    out.set_model(&header.model);
    out.set_engine(match header.engine {
        Engine::Kvm => capn::Engine::Kvm,
        Engine::Emu => capn::Engine::Emu,
    });
    out.set_snapshot(header.snapshot.as_bytes());
    out.set_job(&header.job);
    out.set_digest_key(&header.digest_key);
    out.set_memory(header.memory);
    out.set_started(header.started);
    out.set_recorder(&header.recorder);
    out.set_kernel_slide(header.kernel_slide);
    out.set_part(header.part);
    out.set_reachable(match header.reachable {
        None => capn::Reachable::Unknown,
        Some(false) => capn::Reachable::No,
        Some(true) => capn::Reachable::Yes,
    });
    out.set_previous(header.previous.as_ref().map_or(&[], |link| &link[..]));
    encode_image(&header.kernel, out.reborrow().init_kernel());
    if let [root, more @ ..] = &header.disks[..] {
        encode_disk(root, out.reborrow().init_disk());
        let mut list = out.reborrow().init_more_disks(length(more));
        for (index, disk) in (0..).zip(more) {
            encode_disk(disk, list.reborrow().get(index));
        }
    }
    if let Some(Pack { signer }) = &header.pack {
        out.reborrow()
            .init_pack()
            .set_signer(signer.as_ref().map_or(&[], |key| &key[..]));
    }

    let mut profile = out.reborrow().init_profile(length(&header.profile));
    for (index, setting) in (0..).zip(&header.profile) {
        let mut out = profile.reborrow().get(index);
        out.set_name(&setting.name);
        out.set_rule(&setting.rule);
        out.set_data(&setting.data);
    }
    let mut archives = out.reborrow().init_archives(length(&header.archives));
    for (index, archive) in (0..).zip(&header.archives) {
        encode_image(archive, archives.reborrow().get(index));
    }
    notes::encode(
        &header.metadata,
        out.reborrow().init_metadata(length(&header.metadata)),
    );
    let mut command = out.init_command(length(&header.command));
    for (index, word) in (0..).zip(&header.command) {
        command.set(index, word);
    }
    serialize::write_message_to_words(&message)
}

fn encode_image(image: &NamedImage, mut out: capn::image::Builder) {
    out.set_name(&image.name);
    out.set_hash(image.hash.as_bytes());
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Header> {
    let message = parse(bytes)?;
    let header = message.get_root::<capn::header::Reader>()?;
    Ok(Header {
        machine: header.get_machine(),
        model: header.get_model()?.into(),
        engine: match header.get_engine()? {
            capn::Engine::Kvm => Engine::Kvm,
            capn::Engine::Emu => Engine::Emu,
        },
        profile: header
            .get_profile()?
            .iter()
            .map(decode_setting)
            .collect::<Result<_>>()?,
        snapshot: hash(header.get_snapshot()?)?.into(),
        archives: header
            .get_archives()?
            .iter()
            .map(decode_image)
            .collect::<Result<_>>()?,
        job: header.get_job()?.into(),
        digest_key: hash(header.get_digest_key()?)?,
        kernel: decode_image(header.get_kernel()?)?,
        memory: header.get_memory(),
        command: header
            .get_command()?
            .iter()
            .map(|word| Ok(word?.to_string()?))
            .collect::<Result<_>>()?,
        started: header.get_started(),
        recorder: header.get_recorder()?.to_string()?,
        disks: decode_disks(header)?,
        pack: header
            .has_pack()
            .then(|| decode_pack(header.get_pack()?))
            .transpose()?,
        kernel_slide: header.get_kernel_slide(),
        part: header.get_part(),
        previous: optional(header.get_previous()?)?,
        metadata: notes::decode(header.get_metadata()?)?,
        reachable: match header.get_reachable()? {
            capn::Reachable::Unknown => None,
            capn::Reachable::No => Some(false),
            capn::Reachable::Yes => Some(true),
        },
    })
}

fn encode_disk(Disk { image, size }: &Disk, mut out: capn::disk::Builder) {
    out.set_size(*size);
    encode_image(image, out.init_image());
}

fn decode_disks(header: capn::header::Reader) -> Result<Vec<Disk>> {
    let root = header.has_disk().then(|| header.get_disk()).transpose()?;
    let more = header.get_more_disks()?;
    if more.len() >= MAX_DISKS {
        return Err(malformed("the header has too many disks"));
    }
    root.into_iter().chain(more).map(decode_disk).collect()
}

fn decode_disk(disk: capn::disk::Reader) -> Result<Disk> {
    Ok(Disk {
        image: decode_image(disk.get_image()?)?,
        size: disk.get_size(),
    })
}

fn decode_pack(pack: capn::pack::Reader) -> Result<Pack> {
    Ok(Pack {
        signer: optional(pack.get_signer()?)?,
    })
}

fn decode_setting(setting: capn::setting::Reader) -> Result<Setting> {
    Ok(Setting {
        name: setting.get_name()?.to_string()?,
        rule: setting.get_rule()?.to_string()?,
        data: setting.get_data()?.into(),
    })
}

fn decode_image(image: capn::image::Reader) -> Result<NamedImage> {
    Ok(NamedImage {
        name: image.get_name()?.to_string()?,
        hash: hash(image.get_hash()?)?.into(),
    })
}

fn hash(bytes: &[u8]) -> Result<[u8; 32]> {
    bytes
        .try_into()
        .map_err(|_| malformed("a hash or key is not 32 bytes long"))
}
