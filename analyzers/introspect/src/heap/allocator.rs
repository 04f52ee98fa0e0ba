//! Finding a process's allocator by the symbols of its program and its libraries.

use reprise_pc::VirtAddr;
use rustc_hash::FxHashMap;

use crate::Image;

/// The C library whose `malloc` a process uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    Glibc,
    Musl,
}

/// What a function of the allocator does, by the arguments that it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    Malloc,
    Calloc,
    Realloc,
    Memalign,
    PosixMemalign,
    Free,
    /// Its caller may then use as much of the block as it returns.
    UsableSize,
}

impl Function {
    fn named(name: &[u8]) -> Option<Self> {
        // Every form of C++'s operators has the size or the pointer first.
        let is_operator = |prefixes: [&[u8]; 2]| {
            let is_placement = name.ends_with(b"mPv") || name.ends_with(b"PvS_");
            let is_fragment = name.contains(&b'.');
            prefixes.iter().any(|prefix| name.starts_with(prefix)) && !is_placement && !is_fragment
        };
        match name {
            b"malloc" | b"valloc" => Some(Self::Malloc),
            b"calloc" => Some(Self::Calloc),
            b"realloc" => Some(Self::Realloc),
            b"memalign" | b"aligned_alloc" => Some(Self::Memalign),
            b"posix_memalign" => Some(Self::PosixMemalign),
            b"free" => Some(Self::Free),
            b"malloc_usable_size" => Some(Self::UsableSize),
            _ if is_operator([b"_Znwm", b"_Znam"]) => Some(Self::Malloc),
            _ if is_operator([b"_ZdlPv", b"_ZdaPv"]) => Some(Self::Free),
            _ => None,
        }
    }
}

/// The functions by which one process allocates and frees.
#[derive(Clone)]
pub struct Allocator {
    pub library: Library,
    /// Whether that library is linked into the program.
    pub is_static: bool,
    pub(super) functions: FxHashMap<VirtAddr, Function>,
}

impl Allocator {
    /// There is none if no symbol names it, or if another allocator such as jemalloc takes its
    /// place. Those have functions of their own, so their blocks could not be followed.
    pub fn find(images: &[Image]) -> Option<Self> {
        let mut found = None;
        let mut functions = FxHashMap::default();
        for image in images {
            let mut library = None;
            let mut has_malloc = false;
            let mut is_loader = false;
            for (name, linked) in image.program.symbols() {
                match name {
                    b"gnu_get_libc_version" | b"_int_malloc" => library = Some(Library::Glibc),
                    b"__dls3" | b"__libc_malloc_impl" => library = Some(Library::Musl),
                    b"malloc" => has_malloc = true,
                    // Older versions of glibc's loader have a `malloc` for their own start.
                    b"_rtld_global" => is_loader = true,
                    _ => {}
                }
                if let Some(function) = Function::named(name) {
                    functions.insert(VirtAddr(linked.start.wrapping_add(image.bias)), function);
                }
            }
            if has_malloc && (library.is_some() || !is_loader) {
                found = Some((library?, !image.name.contains(".so")));
            }
        }
        let (library, is_static) = found?;
        Some(Self {
            library,
            is_static,
            functions,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operators_of_cpp_allocate_and_free_but_for_their_placement_forms() {
        let named = |name: &str| Function::named(name.as_bytes());
        assert_eq!(named("_ZnamRKSt9nothrow_t"), Some(Function::Malloc));
        assert_eq!(named("_ZdlPvm"), Some(Function::Free));
        for name in ["_ZnwmPv", "_ZdlPvS_", "_Znwm.cold"] {
            assert_eq!(named(name), None, "{name}");
        }
    }
}
