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
use super::transport::copy;

/// The file descriptor of `/proc/PID/maps`. An image's descriptor is its index.
const MAPS: u32 = 1 << 16;

impl Client<'_, '_> {
    fn file(&self, descriptor: u32) -> HostIoResult<&[u8], Self> {
        let image = self
            .server
            .symbols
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
        let symbols = &self.server.symbols;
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
            &self.server.symbols.auxiliary_vector,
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
            self.server.symbols.library_list().as_bytes(),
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
        // GDB finds the vDSO through this file.
        if path.starts_with("/proc/") && path.ends_with("/maps") {
            let lines = self.server.session.maps().map_err(|_| missing)?;
            self.maps = lines
                .iter()
                .map(|line| (self.server.sanitize)(line) + "\n")
                .collect();
            return Ok(MAPS);
        }
        Ok(self.server.symbols.find(&path).ok_or(missing)? as u32)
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
        Ok(HostIoStat {
            st_dev: 0,
            st_ino: descriptor,
            st_mode: HostIoOpenMode::S_IFREG | HostIoOpenMode::S_IRUSR,
            st_nlink: 0,
            st_uid: 0,
            st_gid: 0,
            st_rdev: 0,
            st_size,
            st_blksize: 0,
            st_blocks: 0,
            st_atime: 0,
            st_mtime: 0,
            st_ctime: 0,
        })
    }
}

impl HostIoClose for Client<'_, '_> {
    fn close(&mut self, descriptor: u32) -> HostIoResult<(), Self> {
        self.file(descriptor).map(drop)
    }
}
