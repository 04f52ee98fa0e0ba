// A whole guest in two pages, for the sample traces. It is its own kernel and its own agent.
//
// It draws entropy, and counts in user mode until the timer has interrupted it three times. It
// prints both numbers through system calls, and exits. If the job is "triple" it triple-faults
// instead, and so it does for "pmc" unless it can read a performance counter. For "rdtsc" it reads the
// hardware's clock, and for "idle" it first halts many times with its timer already due.
        .intel_syntax noprefix

        .set DOORBELL, 0x510
        .set WINDOW, 0x100000
        .set DATA, WINDOW + 4096
        .set READY, 1; .set ENTROPY, 2; .set READ, 4; .set WRITE, 5; .set EXIT, 7
        .set APIC, 0xfee00000
        .set TIMER, 32
        .set PERIOD, 20000000
        .set USER, 4

        .macro ring request
        mov dx, DOORBELL
        mov al, \request
        out dx, al
        .endm

        .macro set_msr index, high, low
        mov ecx, \index
        mov edx, \high
        mov eax, \low
        wrmsr
        .endm

        .text
        .globl _start
_start: // Open the second 2 MiB, which hold this program, to user mode.
        mov rax, cr3
        or byte ptr [rax], USER
        or byte ptr [rax + 0x1000], USER
        or byte ptr [rax + 0x2008], USER
        mov cr3, rax

        mov eax, offset tss
        mov [gdt + 0x38 + 2], ax
        mov eax, offset tick
        mov [idt + 16 * TIMER], ax
        lgdt [gdt_register]
        lidt [idt_register]
        mov ax, 0x38
        ltr ax
        set_msr 0xc0000080, 0, 0x501                    // EFER
        set_msr 0xc0000081, 0x00200010, 0               // STAR
        set_msr 0xc0000082, 0, "offset system_call"     // LSTAR
        set_msr 0xc0000084, 0, 0x200                    // SFMASK
        set_msr 0x176, 0xffffffff, 0                    // SYSENTER_EIP
        ring READY

        mov qword ptr [WINDOW], -1
        ring READ
        cmp byte ptr [DATA], 't'
        jne 1f
        ud2
1:      cmp byte ptr [DATA], 'r'
        jne 2f
        rdtsc
2:      cmp byte ptr [DATA], 'p'
        jne 3f
        xor ecx, ecx
        rdpmc
3:      mov r13b, [DATA]
        ring ENTROPY
        mov r12, [DATA]

        mov ebx, APIC
        mov dword ptr [rbx + 0xf0], 0x1ff               // enabled
        mov dword ptr [rbx + 0x3e0], 0xb                // undivided
        mov esp, offset stack
        cmp r13b, 'i'
        jne 4f
        call idle
4:      mov dword ptr [rbx + 0x320], 0x20000 + TIMER    // periodic
        mov dword ptr [rbx + 0x380], PERIOD
        mov ecx, offset user
        mov r11d, 0x202
        sysretq

// The recorder spaces out a busy guest's interrupts, so each halt follows some time spent on a port.
idle:   mov dword ptr [rbx + 0x320], TIMER              // once
        mov esi, 50
1:      mov ecx, 200
2:      in al, 0x71
        loop 2b
        mov dword ptr [rbx + 0x380], 1
        sti
        hlt
        cli
        dec esi
        jnz 1b
        mov byte ptr [ticks], 0
        ret

user:   inc qword ptr [laps]
        cmp byte ptr [ticks], 3
        jb user
        mov rdi, r12
        call print
        mov rdi, [laps]
        call print
        mov eax, 231
        xor edi, edi
        syscall

// Writes RDI in hexadecimal.
print:  mov esi, offset line
        xor ecx, ecx
1:      rol rdi, 4
        mov eax, edi
        and eax, 15
        mov al, [digits + rax]
        mov [rsi + rcx], al
        inc ecx
        cmp ecx, 16
        jb 1b
        mov eax, 1
        mov edi, 1
        mov edx, 17
        syscall
        ret

// Linux's write and exit_group.
system_call:
        mov [WINDOW], rdi
        cmp eax, 1
        je 1f
        ring EXIT
1:      mov [WINDOW + 8], rdx
        xchg rcx, rdx
        mov edi, DATA
        rep movsb
        mov rcx, rdx
        ring WRITE
        mov rax, [WINDOW + 8]
        sysretq

tick:   inc byte ptr [ticks]
        mov dword ptr [rbx + 0xb0], 0
        iretq

        .data
        .balign 4096
digits: .ascii "0123456789abcdef"
line:   .ascii "................\n"
        .balign 64
laps:   .quad 0
ticks:  .quad 0
gdt:    .quad 0, 0, 0x00af9b000000ffff, 0x00cf93000000ffff, 0, 0x00cff3000000ffff, 0x00affb000000ffff
        .quad 0x0000892000000067, 0
gdt_register:
        .word gdt_register - gdt - 1
        .quad gdt
        .balign 16
idt:    .zero 16 * TIMER
        .quad 0x00208e0000100000, 0
idt_register:
        .word idt_register - idt - 1
        .quad idt
tss:    .long 0
        .quad 0x8000
        .zero 92
        .balign 16
        .zero 256
stack:
