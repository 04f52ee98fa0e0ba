//! Reading the machine: where a timeline stands, or during a callback.

use std::collections::BTreeMap;
use std::sync::Mutex;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use reprise::pass::bits::{gpr, seg};
use reprise::pass::{Guest, PhysAddr, Task, VirtAddr};
use reprise_pc::cpu::paging;

use crate::errors::{Error, Unmapped};
use crate::timeline::Timeline;
use crate::worker::lock;

const MAX_READ: usize = 1 << 30;

/// The address of a [`Guest`], for as long as that is lent.
type Loan = Mutex<Option<usize>>;

enum Source {
    Timeline(Py<Timeline>),
    Callback(Loan),
}

#[pyclass(frozen, module = "reprise._native")]
pub struct View(Source);

pub fn task(task: &Task) -> (u32, u32, String) {
    (task.pid, task.tid, task.comm.clone())
}

impl View {
    pub fn for_callbacks() -> Self {
        Self(Source::Callback(Loan::default()))
    }

    /// Shows `guest` while `work` lasts. Python may keep the view, but not what it showed.
    pub fn lend<T>(&self, guest: &Guest, work: impl FnOnce() -> T) -> T {
        struct EndLoan<'a>(&'a Loan);
        impl Drop for EndLoan<'_> {
            fn drop(&mut self) {
                *lock(self.0) = None;
            }
        }
        let Source::Callback(loan) = &self.0 else {
            unreachable!("a timeline has its own guest")
        };
        *lock(loan) = Some(std::ptr::from_ref(guest).expose_provenance());
        let _end = EndLoan(loan);
        work()
    }

    #[allow(unsafe_code)]
    fn inspect<T: Send + 'static>(
        &self,
        py: Python,
        inspect: impl FnOnce(&Guest) -> T + Send + 'static,
    ) -> PyResult<T> {
        match &self.0 {
            Source::Timeline(timeline) => timeline.get().inspect(py, inspect),
            Source::Callback(loan) => {
                let loan = lock(loan);
                let address = loan.ok_or_else(|| {
                    Error::new_err("a pass can read the guest only during a callback")
                })?;
                // SAFETY: the lender is inside `lend`, where it leaves the guest alone, and cannot
                // return while we hold the lock. That also keeps other threads out, and nothing
                // borrowed can leave `inspect`.
                Ok(inspect(unsafe {
                    &*std::ptr::with_exposed_provenance(address)
                }))
            }
        }
    }

    /// `read` says how much of its buffer it filled.
    fn bytes(
        &self,
        py: Python,
        (address, size): (u64, usize),
        read: impl FnOnce(&Guest, &mut [u8]) -> usize + Send + 'static,
    ) -> PyResult<Vec<u8>> {
        if size > MAX_READ {
            return Err(PyValueError::new_err(format!(
                "at most 1 GiB is read at once, not {size} bytes"
            )));
        }
        self.inspect(py, move |guest| {
            let mut bytes = vec![0; size];
            match read(guest, &mut bytes) {
                done if done == size => Ok(bytes),
                done => Err(Unmapped::new_err(format!(
                    "nothing can be read at {:#x}",
                    address.wrapping_add(done as u64)
                ))),
            }
        })?
    }
}

#[pymethods]
impl View {
    #[new]
    fn new(timeline: Py<Timeline>) -> Self {
        Self(Source::Timeline(timeline))
    }

    fn at(&self, py: Python) -> PyResult<u64> {
        self.inspect(py, |guest| guest.at)
    }

    fn registers(&self, py: Python) -> PyResult<BTreeMap<String, u128>> {
        let cpu = self.inspect(py, |guest| *guest.cpu)?;
        let rest = [
            ("rip", cpu.rip),
            ("rflags", cpu.rflags),
            ("cs", cpu.segments[seg::CS].selector.into()),
            ("fs_base", cpu.segments[seg::FS].base),
            ("gs_base", cpu.segments[seg::GS].base),
            ("cr0", cpu.cr0),
            ("cr2", cpu.cr2),
            ("cr3", cpu.cr3),
            ("cr4", cpu.cr4),
        ];
        let words = gpr::NAMES
            .into_iter()
            .zip(cpu.gpr)
            .chain(rest)
            .map(|(name, value)| (name.into(), value.into()));
        Ok(words
            .chain((0..).map(|number| format!("xmm{number}")).zip(cpu.fpu.xmm))
            .chain(
                (0..)
                    .map(|number| format!("ymm{number}h"))
                    .zip(cpu.fpu.upper),
            )
            .collect())
    }

    fn read(&self, py: Python, address: u64, size: usize) -> PyResult<Vec<u8>> {
        self.bytes(py, (address, size), move |guest, bytes| match address {
            _ if !VirtAddr(address).is_kernel() => guest.read_user(VirtAddr(address), bytes),
            _ => paging::peek(guest.ram, guest.cpu.cr3, VirtAddr(address), bytes),
        })
    }

    fn read_physical(&self, py: Python, address: u64, size: usize) -> PyResult<Vec<u8>> {
        self.bytes(py, (address, size), move |guest, bytes| {
            guest
                .ram
                .slice(PhysAddr(address), size)
                .map(|ram| bytes.copy_from_slice(ram))
                .map_or(0, |()| size)
        })
    }

    fn physical(&self, py: Python, address: u64) -> PyResult<Option<u64>> {
        self.inspect(py, move |guest| Some(guest.physical(VirtAddr(address))?.0))
    }

    fn task(&self, py: Python) -> PyResult<Option<(u32, u32, String)>> {
        self.inspect(py, |guest| guest.task().as_ref().map(task))
    }

    fn symbolize(&self, py: Python, address: u64) -> PyResult<Option<String>> {
        self.inspect(py, move |guest| {
            Some(guest.symbolize(VirtAddr(address))?.to_string())
        })
    }

    fn kernel_symbol(&self, py: Python, name: String) -> PyResult<Option<u64>> {
        self.inspect(py, move |guest| Some(guest.linux?.symbol(&name)?.0))
    }
}
