//! Mapping and protecting memory.

use super::io::SPAN;
use super::prelude::*;

const PROTECTION: Type =
    named![| PROT_NONE PROT_READ PROT_WRITE PROT_EXEC PROT_SEM PROT_GROWSDOWN PROT_GROWSUP];
const MAPPING: Type = named![MAP_SHARED MAP_PRIVATE MAP_SHARED_VALIDATE MAP_DROPPABLE, MAP_TYPE |
    MAP_FIXED MAP_ANONYMOUS MAP_32BIT MAP_NORESERVE MAP_POPULATE MAP_NONBLOCK MAP_GROWSDOWN
    MAP_DENYWRITE MAP_EXECUTABLE MAP_LOCKED MAP_STACK MAP_HUGETLB MAP_SYNC MAP_FIXED_NOREPLACE];
const ADVICE: Type = named![MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED MADV_DONTNEED
    MADV_FREE MADV_REMOVE MADV_DONTFORK MADV_DOFORK MADV_MERGEABLE MADV_UNMERGEABLE MADV_HUGEPAGE
    MADV_NOHUGEPAGE MADV_DONTDUMP MADV_DODUMP MADV_WIPEONFORK MADV_KEEPONFORK MADV_COLD MADV_PAGEOUT
    MADV_POPULATE_READ MADV_POPULATE_WRITE MADV_COLLAPSE];
/// It is given in pages, and shown in bytes.
const PAGE_OFFSET: Type =
    Custom(|decoder, pages, _| Some(decoder.show(Number(Wide, Style::Hex), pages << 12, &[])));

calls! {
    brk(PTR) -> HEX;
    mmap(PTR, SIZE, PROTECTION, MAPPING, FD, HEX) -> HEX;
    mmap2(PTR, SIZE, PROTECTION, MAPPING, FD, PAGE_OFFSET) -> HEX;
    mremap(PTR, SIZE, SIZE, named![| MREMAP_MAYMOVE MREMAP_FIXED MREMAP_DONTUNMAP],
        Choice(|_, arguments| if arguments[3] as u32 & MREMAP_FIXED == 0 { Unused } else { PTR }))
            -> HEX;
    munmap mlock munlock(PTR, SIZE);
    mlock2 mseal(PTR, SIZE, BITS);
    mlockall(named![| MCL_CURRENT MCL_FUTURE MCL_ONFAULT]);
    munlockall();
    mprotect(PTR, SIZE, PROTECTION);
    pkey_mprotect(PTR, SIZE, PROTECTION, INT);
    pkey_alloc(BITS, BITS);
    pkey_free(INT);
    msync(PTR, SIZE, named![| MS_ASYNC MS_INVALIDATE MS_SYNC]);
    mincore(PTR, SIZE, PTR);
    madvise(PTR, SIZE, ADVICE);
    process_madvise(FD, List(&SPAN, Sibling(2)), SIZE, ADVICE, BITS);
    process_mrelease(FD, BITS);
    remap_file_pages(PTR, SIZE, PROTECTION, SIZE, BITS);
    map_shadow_stack(PTR, SIZE, BITS) -> HEX;
    membarrier(BITS, BITS, INT);

    mbind(PTR, SIZE, INT, PTR, SIZE, BITS);
    set_mempolicy(INT, PTR, SIZE);
    get_mempolicy(Out(&INT_AT), PTR, SIZE, PTR, BITS);
    set_mempolicy_home_node(PTR, SIZE, SIZE, BITS);
    migrate_pages(INT, SIZE, PTR, PTR);
    move_pages(INT, SIZE, PTR, PTR, PTR, BITS);
}
