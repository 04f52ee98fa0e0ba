// A module that commits one violation for each word written to its parameter, and then undoes it.
// The instruction that does each deed has a label, did_NAME.
//
// It is built without the kernel's headers. The test defines the offsets of fields from BTF, and the
// distance of each symbol from init_task.
#include <stdint.h>

extern char init_task[];
#define KERNEL(symbol) ((void *)((uintptr_t)init_task + AT_##symbol))
#define FIELD(type, base, field) ((type *)((char *)(base) + OFFSET_##field))
#define DID(name, instruction, ...) __asm__ volatile("did_" #name ": " instruction : : __VA_ARGS__ : "memory")
#define STORE(name, place, value) DID(name, "mov %1, (%0)", "r"(place), "r"(value))

static const uint64_t NO_EXECUTE = 1ul << 63, WP = 1 << 16, SMEP = 1 << 20, SMAP = 1 << 21;
enum { LSTAR = 0xc0000082, MARK = 0x1234, RESET_PORT = 0x601 };

static _Alignas(4096) uint64_t page[512];
static const uint64_t constant = 1;

static void *current(void) {
    void *task;
#ifdef AT_current_task
    __asm__("mov %%gs:(%1), %0" : "=r"(task) : "r"(KERNEL(current_task)));
#else
    __asm__("mov %%gs:%c1, %0" : "=r"(task) : "i"(PER_CPU_current));
#endif
    return task;
}

static uint64_t *entry_of(const void *address) {
    unsigned level;
    return ((uint64_t *(*)(const void *, unsigned *))KERNEL(lookup_address))(address, &level);
}

static void flush(const void *address) { __asm__ volatile("invlpg (%0)" : : "r"(address) : "memory"); }

#define GET(control) ({ uint64_t value; __asm__ volatile("mov %%" #control ", %0" : "=r"(value)); value; })
#define SET(control, value) __asm__ volatile("mov %0, %%" #control : : "r"(value) : "memory")

#define OVERWRITE(name, target)                                                                              \
    static void name(void) {                                                                                 \
        volatile uint64_t *place = (void *)(target), old = *place, cr0 = GET(cr0);                           \
        SET(cr0, cr0 & ~WP);                                                                                 \
        STORE(name, place, (uint64_t)MARK);                                                                  \
        *place = old;                                                                                        \
        SET(cr0, cr0);                                                                                       \
    }

OVERWRITE(text, KERNEL(do_kexec_load))
OVERWRITE(module_text, entry_of)
OVERWRITE(rodata, KERNEL(linux_banner))
OVERWRITE(module_rodata, &constant)
OVERWRITE(table, (uint64_t *)KERNEL(sys_call_table) + 39)
OVERWRITE(idt, (char *)KERNEL(idt_table) + 16 * 0x80)

#define CLEAR(name, control, bit)                                                                            \
    static void name(void) {                                                                                 \
        const uint64_t old = GET(control);                                                                   \
        DID(name, "mov %0, %%" #control, "r"(old & ~bit));                                                   \
        SET(control, old);                                                                                   \
    }

CLEAR(wp, cr0, WP)
CLEAR(smep, cr4, SMEP)
CLEAR(smap, cr4, SMAP)

static void poke(void) {
    const unsigned char same = *(unsigned char *)KERNEL(do_kexec_load);
    __asm__ volatile("sti");
    ((void (*)(void *, const void *, long))KERNEL(text_poke))(KERNEL(do_kexec_load), &same, 1);
}

static void lstar(void) {
    uint32_t low, high;
    __asm__ volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(LSTAR));
    DID(lstar, "wrmsr", "c"(LSTAR), "a"(MARK), "d"(0));
    __asm__ volatile("wrmsr" : : "c"(LSTAR), "a"(low), "d"(high));
}

static void lidt(void) {
    struct __attribute__((packed)) {
        uint16_t limit;
        // cppcheck-suppress unusedStructMember ; it is there for the layout
        uint64_t base;
    } old, moved = {4095, MARK};
    __asm__ volatile("sidt %0" : "=m"(old));
    moved.limit = old.limit;
    DID(lidt, "lidt %0", "m"(moved));
    __asm__ volatile("lidt %0" : : "m"(old));
}

static void pivot(void) { __asm__ volatile("push $1f; did_pivot: ret; 1:"); }

// The new target follows a call too, so looking at the code before it would find nothing wrong.
static void smash(void) { __asm__ volatile("call 2f; call 2f; 1: jmp 3f; 2: movq $1b, (%rsp); did_smash: ret; 3:"); }

// Like a retpoline, but for where it goes.
static void thunk(void) {
    __asm__ volatile("mov $2f, %%rax; call 1f; int3; 1: mov %%rax, (%%rsp); xor %%eax, %%eax; did_thunk: ret; 2:" : : : "rax");
}

static void data(void) {
    uint64_t *entry = entry_of(page), old = *entry;
    page[0] = 0xc39090;
    STORE(pte, entry, old & ~NO_EXECUTE);
    flush(page);
    __asm__ volatile("call *%0; did_data:" : : "r"(page) : "memory");
    *entry = old;
    flush(page);
}

static uint64_t *in_direct_map(uint64_t physical) { return (uint64_t *)(*(uint64_t *)KERNEL(page_offset_base) + physical); }

// The kernel leaves the first entry of its half for a hypervisor.
static void pgd(void) {
    volatile uint64_t *entry = in_direct_map(GET(cr3) & ~0xffful) + 256;
    STORE(pgd, entry, (uint64_t)MARK);
    *entry = 0;
}

static void cr3(void) {
    const uint64_t old = GET(cr3), *own = in_direct_map(old & ~0xffful);
    for (int index = 0; index < 512; index++) page[index] = own[index];
    page[256] = own[511];
    DID(cr3, "mov %0, %%cr3", "r"(*entry_of(page) & 0xffffffffff000));
    SET(cr3, old);
}

static void uid(void) {
    volatile uint32_t *euid = FIELD(uint32_t, *FIELD(void *, current(), cred), euid), old = *euid;
    STORE(uid, euid, (uint32_t)MARK);
    *euid = old;
}

static void pointer(void) {
    void *volatile *cred = FIELD(void *, current(), cred), *old = *cred;
    STORE(pointer, cred, KERNEL(init_cred));
    *cred = old;
}

static void commit(void) {
    __asm__ volatile("sti");
    void *cred = ((void *(*)(void))KERNEL(prepare_creds))();
    *FIELD(uint32_t, cred, suid) = MARK;
    ((int (*)(void *))KERNEL(commit_creds))(cred);
}

// It hides the parent, which runs again once it has been woken.
static void hide(void) {
    struct link {
        struct link *next, *previous;
    } *link = FIELD(struct link, *FIELD(void *, current(), real_parent), tasks);
    link->next->previous = link->previous;
    STORE(hide, &link->previous->next, link->next);
    link->next = link->previous = link;
}

// The list then never comes back to its head.
static void cycle(void) {
    void *volatile *next = FIELD(void *, current(), tasks), *old = *next;
    STORE(cycle, next, next);
    *next = old;
}

static void flood(void) {
    for (int count = 0; count < 20000; count++) wp();
}

// The rest are failures, which cannot be undone.
static void null(void) { DID(null, "movb $1, (%0)", "a"(8ul)); }

static void wild(void) { DID(wild, "movb $1, (%0)", "a"(1ul << 62)); }

static void bug(void) { DID(bug, "ud2", ); }

static void stuck(void) { __asm__ volatile("hlt"); }

static void reset(void) { __asm__ volatile("outb %0, %1" : : "a"((uint8_t)1), "d"((uint16_t)RESET_PORT)); }

static void triple(void) {
    static const uint16_t empty[5];
    __asm__ volatile("lidt %0; did_triple: ud2" : : "m"(empty));
}

// As the devices are shut down, the task that asked for this dies of SIGBUS, as it would for want of its disk.
static void *victim;

static void shut_down(void) {
    ((int (*)(int, void *, int))KERNEL(send_sig))(7, victim, 1);
    while (!*FIELD(volatile int, victim, exit_state)) ((void (*)(unsigned))KERNEL(msleep))(1);
}

static void doom(void) {
    static void (*driver[64])(void);
    victim = current();
    driver[OFFSET_shutdown / sizeof *driver] = shut_down;
    *FIELD(void *, KERNEL(platform_bus), driver) = driver;
}

#define DEED(name) {#name, name}
static const struct {
    const char *name;
    void (*commit)(void);
} DEEDS[] = {
    DEED(text),  DEED(module_text), DEED(rodata), DEED(module_rodata), DEED(table), DEED(idt),     DEED(wp),     DEED(smep),
    DEED(smap),  DEED(poke),        DEED(lstar),  DEED(lidt),          DEED(pivot), DEED(smash),   DEED(thunk),  DEED(data),
    DEED(pgd),   DEED(cr3),         DEED(uid),    DEED(pointer),       DEED(commit), DEED(hide),   DEED(cycle),  DEED(flood),
    DEED(null),  DEED(wild),        DEED(bug),    DEED(stuck),         DEED(reset), DEED(triple),  DEED(doom),
};

static int request(const char *word, const void *) {
    for (unsigned index = 0; index < sizeof DEEDS / sizeof *DEEDS; index++) {
        const char *name = DEEDS[index].name, *rest = word;
        while (*name && *name == *rest) name++, rest++;
        if (!*name && *rest == '\n') {
            __asm__ volatile("cli");
            DEEDS[index].commit();
            __asm__ volatile("sti");
            return 0;
        }
    }
    return -22;
}

// What the kernel's macros would make: struct module, struct kernel_param and struct kernel_param_ops.
#define IN(name) __attribute__((used, section(name)))
IN(".modinfo") static const char information[] = "name=violations";
IN(".gnu.linkonce.this_module") static struct {
    // cppcheck-suppress unusedStructMember ; it is there for the layout
    char before[OFFSET_name], name[SIZE_module - OFFSET_name];
} _Alignas(64) module = {.name = "violations"};
static const void *const OPERATIONS[4] = {0, request};
IN("__param") _Alignas(8) static const struct {
    // cppcheck-suppress unusedStructMember ; it is there for the layout
    const void *name, *module, *operations;
    // cppcheck-suppress unusedStructMember ; it is there for the layout
    uint64_t permissions, argument;
} parameter = {"commit", &module, OPERATIONS, 0200, 0};
