// Ordinary things that take the kernel down unusual paths. Usage: benign WHAT COUNT
#include <asm/ldt.h>
#include <assert.h>
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char *self;

static void in_child(void (*work)(void)) {
    int status;
    if (fork() == 0) work(), _exit(0);
    const pid_t reaped = wait(&status);
    assert(reaped > 0 && status == 0);
}

static void must(long result) { assert(result >= 0); }

static void *nothing(void *) { return 0; }
static void run_self(void) { must(execl(self, self, "fork", "0", NULL)); }
static void *replace_process(void *) { return run_self(), NULL; }

static void threads(void) {
    pthread_t thread[8];
    for (int index = 0; index < 8; index++) pthread_create(&thread[index], 0, nothing, 0);
    for (int index = 0; index < 8; index++) pthread_join(thread[index], 0);
    // The thread takes the first one's place in the list of processes.
    pthread_create(thread, 0, replace_process, 0);
    pause();
}

static void handle(int) {}

static void signals(void) {
    signal(SIGUSR1, handle);
    signal(SIGALRM, handle);
    raise(SIGUSR1);
    // cppcheck-suppress unreachableCode ; the signal is handled
    ualarm(300, 300);
    pause();
    if (fork() == 0) raise(SIGSEGV);
    // cppcheck-suppress redundantContinue ; the loop has no body
    while (wait(0) < 0) continue;
}

// With unequal IDs, access() acts under borrowed credentials.
static void users(void) {
    must(setresgid(5, 6, 7));
    must(setresuid(1000, 0, 0));
    must(access("/", R_OK));
    must(setuid(1000));
    must(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET));
}

static void seccomp(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 16),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)getpid(), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}));
    must(-1 - kill(getpid(), 0));
}

static int load(enum bpf_prog_type type) {
    const struct bpf_insn code[] = {
        {.code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_ktime_get_ns},
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 99},
        {.code = BPF_JMP | BPF_EXIT},
    };
    union bpf_attr program = {.prog_type = type, .insn_cnt = 3, .insns = (long)code, .license = (long)""};
    return (int)syscall(SYS_bpf, BPF_PROG_LOAD, &program, sizeof program);
}

// To attach to a tracepoint patches a static key and a static call.
static void bpf(void) {
    int ends[2], filter = load(BPF_PROG_TYPE_SOCKET_FILTER);
    must(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    must(setsockopt(ends[0], SOL_SOCKET, SO_ATTACH_BPF, &filter, sizeof filter));
    union bpf_attr point = {.raw_tracepoint = {.name = (long)"sys_enter", .prog_fd = load(BPF_PROG_TYPE_RAW_TRACEPOINT)}};
    must(syscall(SYS_bpf, BPF_RAW_TRACEPOINT_OPEN, &point, sizeof point));
    must(write(ends[1], "x", 1));
}

static void network(void) {
    static char bytes[1 << 16];
    const int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    struct sockaddr_in address;
    must(listen(server, 1));
    must(getsockname(server, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
    must(setsockopt(client, SOL_SOCKET, SO_TIMESTAMP, &on, sizeof on));
    must(connect(client, (struct sockaddr *)&address, sizeof address));
    const int accepted = accept(server, 0, 0);
    for (int lap = 0; lap < 8; lap++) must(write(client, bytes, 1 << 14)), must(read(accepted, bytes, sizeof bytes));
}

static void ldt(void) {
    for (unsigned entry = 0; entry < 2000; entry += 900) {
        const struct user_desc segment = {.entry_number = entry, .limit = 99, .seg_32bit = 1};
        must(syscall(SYS_modify_ldt, 1, &segment, sizeof segment));
    }
    in_child(run_self);
}

// The kernel makes a thread of its own within the process.
static void ring(void) { must(syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){.flags = IORING_SETUP_SQPOLL})); }

static void only_fork(void) {}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*work)(void);
    } WORKS[] = {{"fork", only_fork},  {"exec", run_self}, {"threads", threads}, {"signals", signals}, {"users", users},
                 {"seccomp", seccomp}, {"bpf", bpf},       {"network", network}, {"ldt", ldt},         {"ring", ring}};
    self = arguments[0];
    for (unsigned index = 0; count == 3 && index < sizeof WORKS / sizeof *WORKS; index++) {
        if (strcmp(WORKS[index].name, arguments[1]) != 0) continue;
        for (int lap = atoi(arguments[2]); lap > 0; lap--) in_child(WORKS[index].work);
        return 0;
    }
    return 2;
}
