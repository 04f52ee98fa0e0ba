ENTRY(_start)

/* DECREE refuses the other kinds of segment that the linker would add. */
PHDRS {
    code PT_LOAD FILEHDR PHDRS FLAGS(5);
    data PT_LOAD FLAGS(6);
}

SECTIONS {
    . = 0x08048000 + SIZEOF_HEADERS;
    .text : { *(.text*) } :code
    .rodata : { *(.rodata*) } :code
    . += 0x1000;
    .data : { *(.data*) } :data
    .bss : { *(.bss* COMMON) } :data
    /DISCARD/ : { *(.note* .comment .eh_frame) }
}
