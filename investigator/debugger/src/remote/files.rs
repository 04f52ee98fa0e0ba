//! The files and descriptions that a client fetches. It can open no file of the host's.

use gdbstub::common::Pid;
use gdbstub::target::TargetResult;
use gdbstub::target::ext::auxv::Auxv;
use gdbstub::target::ext::exec_file::ExecFile;
use gdbstub::target::ext::host_io::{
    HostIo, HostIoClose, HostIoCloseOps, HostIoErrno, HostIoError, HostIoFstat, HostIoFstatOps,
    HostIoOpen, HostIoOpenFlags, HostIoOpenMode, HostIoOpenOps, HostIoPread, HostIoPreadOps,
    HostIoResult, HostIoStat,
};
use gdbstub::target::ext::libraries::LibrariesSvr4;
use gdbstub::target::ext::target_description_xml_override::TargetDescriptionXmlOverride;

use super::target::{Client, support};
use super::wire::copy;

/// The descriptor of `/proc/PID/maps`. Each image's is its index.
const MAPS: u32 = 1 << 16;

impl Client<'_, '_> {
    fn file(&self, descriptor: u32) -> HostIoResult<&[u8], Self> {
        let image = self
            .server
            .symbols
            .1
            .images
            .get(descriptor as usize)
            .map(|image| &image.bytes[..]);
        image
            .or((descriptor == MAPS).then_some(self.maps.as_bytes()))
            .ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }
}

impl TargetDescriptionXmlOverride for Client<'_, '_> {
    fn target_description_xml(
        &self,
        _: &[u8],
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(copy(self.description.as_bytes(), offset, length, buffer))
    }
}

impl ExecFile for Client<'_, '_> {
    fn get_exec_file(
        &self,
        _: Option<Pid>,
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        let symbols = &self.server.symbols.1;
        let program = symbols
            .images
            .first()
            .filter(|_| symbols.has_program)
            .ok_or(())?;
        Ok(copy(program.path.as_bytes(), offset, length, buffer))
    }
}

impl Auxv for Client<'_, '_> {
    fn get_auxv(&self, offset: u64, length: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(copy(
            &self.server.symbols.1.auxiliary_vector,
            offset,
            length,
            buffer,
        ))
    }
}

impl LibrariesSvr4 for Client<'_, '_> {
    fn get_libraries_svr4(
        &self,
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(copy(
            self.server.symbols.1.library_list().as_bytes(),
            offset,
            length,
            buffer,
        ))
    }
}

impl HostIo for Client<'_, '_> {
    support! {
        support_open: HostIoOpenOps<'_, Self>,
        support_pread: HostIoPreadOps<'_, Self>,
        support_fstat: HostIoFstatOps<'_, Self>,
        support_close: HostIoCloseOps<'_, Self>,
    }
}

impl HostIoOpen for Client<'_, '_> {
    fn open(
        &mut self,
        path: &[u8],
        flags: HostIoOpenFlags,
        _: HostIoOpenMode,
    ) -> HostIoResult<u32, Self> {
        let path = String::from_utf8_lossy(path);
        let missing = HostIoError::Errno(HostIoErrno::ENOENT);
        if flags != HostIoOpenFlags::O_RDONLY {
            return Err(HostIoError::Errno(HostIoErrno::EROFS));
        }
        // GDB finds the vDSO by it.
        if path.starts_with("/proc/") && path.ends_with("/maps") {
            let lines = self.server.session.maps().map_err(|_| missing)?;
            self.maps = lines
                .iter()
                .map(|line| (self.server.harmless)(line) + "\n")
                .collect();
            return Ok(MAPS);
        }
        Ok(self.server.symbols.1.find(&path).ok_or(missing)? as u32)
    }
}

impl HostIoPread for Client<'_, '_> {
    fn pread(
        &mut self,
        descriptor: u32,
        length: usize,
        offset: u64,
        buffer: &mut [u8],
    ) -> HostIoResult<usize, Self> {
        Ok(copy(self.file(descriptor)?, offset, length, buffer))
    }
}

impl HostIoFstat for Client<'_, '_> {
    fn fstat(&mut self, descriptor: u32) -> HostIoResult<HostIoStat, Self> {
        let st_size = self.file(descriptor)?.len() as u64;
        let (
            st_dev,
            st_nlink,
            st_uid,
            st_gid,
            st_rdev,
            st_blksize,
            st_blocks,
            st_atime,
            st_mtime,
            st_ctime,
        ) = Default::default();
        let st_ino = descriptor;
        let st_mode = HostIoOpenMode::S_IFREG | HostIoOpenMode::S_IRUSR;
        Ok(HostIoStat {
            st_dev,
            st_ino,
            st_mode,
            st_nlink,
            st_uid,
            st_gid,
            st_rdev,
            st_size,
            st_blksize,
            st_blocks,
            st_atime,
            st_mtime,
            st_ctime,
        })
    }
}

impl HostIoClose for Client<'_, '_> {
    fn close(&mut self, descriptor: u32) -> HostIoResult<(), Self> {
        self.file(descriptor).map(drop)
    }
}
