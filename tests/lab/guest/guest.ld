ENTRY(start)

PHDRS {
    code PT_LOAD FLAGS(5);
    data PT_LOAD FLAGS(6);
}

SECTIONS {
    . = 1M;
    .text : { *(.multiboot) *(.text*) *(.rodata*) } :code
    . = ALIGN(4K);
    .data : { *(.data*) *(.got*) } :data
    .bss : { *(.bss*) *(COMMON) } :data
    /DISCARD/ : { *(.note*) *(.eh_frame) *(.comment) }
}
