# A whole ELF file for i386. It makes calls through INT 0x80, and through the vDSO, which has
# SYSENTER on Intel and SYSCALL on AMD. It computes on the x87 until a timer's signal comes.
        .pushsection .rodata
        .globl COMPAT_PROGRAM, COMPAT_PROGRAM_SIZE
        .set BASE, 0x8048000
        .set AT_SYSINFO, 32
        .set SIGALRM, 14
        .set EXIT, 1
        .set WRITE, 4
        .set SIGNAL, 48
        .set SETITIMER, 104
        .code32

COMPAT_PROGRAM:
.Lfile: .byte 0x7f, 'E', 'L', 'F', 1, 1, 1, 0
        .quad 0
        .word 2, 3                              # an executable for i386
        .long 1, BASE + (.Lstart - .Lfile), .Lsegment - .Lfile, 0, 0
        .word 52, 32, 1, 0, 0, 0
.Lsegment:                                      # all of the file, to read, write and run
        .long 1, 0, BASE, BASE, .Lend - .Lfile, .Lend - .Lfile, 7, 4096

.Lstart:
        mov $SIGNAL, %eax
        mov $SIGALRM, %ebx
        mov $BASE + (.Lhandler - .Lfile), %ecx
        int $0x80

        lea 4(%esp), %esi                       # past the arguments and the variables
1:      lodsl
        test %eax, %eax
        jnz 1b
2:      lodsl
        test %eax, %eax
        jnz 2b
3:      mov 4(%esi), %edi                       # to the vDSO's entry
        add $8, %esi
        cmpl $AT_SYSINFO, -8(%esi)
        jne 3b

        fldz
        mov $SETITIMER, %eax
        xor %ebx, %ebx
        mov $BASE + (.Ltimer - .Lfile), %ecx
        xor %edx, %edx
        call *%edi
4:      imul $1103515245, %ebp, %ebp
        inc %bl
        jnz 5f
        fiaddl BASE + (.Lline - .Lfile)
5:      cmpb $0, BASE + (.Lover - .Lfile)
        je 4b

        mov $WRITE, %eax
        mov $1, %ebx
        mov $BASE + (.Lline - .Lfile), %ecx
        mov $.Lover - .Lline, %edx
        call *%edi
        mov $EXIT, %eax
        xor %ebx, %ebx
        int $0x80

.Lhandler:
        incb BASE + (.Lover - .Lfile)
        ret

.Lline: .ascii "32-bit\n"
.Lover: .byte 0
.Ltimer:                                        # once, after 100 ms
        .long 0, 0, 0, 100000
.Lend:
        .code64
        .balign 8
COMPAT_PROGRAM_SIZE:
        .quad .Lend - .Lfile
        .popsection
