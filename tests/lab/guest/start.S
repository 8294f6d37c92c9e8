/* Entry from a Multiboot loader, and the handler of the timer's interrupt. */

#define MULTIBOOT_MAGIC 0x1BADB002

    .section .multiboot, "a"
    .long MULTIBOOT_MAGIC, 0, -MULTIBOOT_MAGIC

    .text
    .globl start, on_timer
start:
    /* Returning from an interrupt reloads CS, and the loader promises no valid GDT. */
    lgdt gdt_pointer
    ljmp $0x08, $1f
1:  movl $0x10, %ecx
    movl %ecx, %ds
    movl %ecx, %es
    movl %ecx, %ss
    movl $stack_top, %esp
    pushl 16(%ebx)              /* the command line, from the Multiboot information */
    call guest_main

on_timer:
    incl ticks
    pushl %eax
    movb $0x20, %al             /* end of interrupt */
    outb %al, $0x20
    popl %eax
    iret

    .data
    .balign 8
gdt:
    .quad 0
    .quad 0x00CF9A000000FFFF    /* flat code */
    .quad 0x00CF92000000FFFF    /* flat data */
gdt_pointer:
    .word gdt_pointer - gdt - 1
    .long gdt

    .bss
    .skip 8192
stack_top:

    .section .note.GNU-stack, "", @progbits
