// Takes on the marks of a DECREE process, whose loader's calls are hidden, and then makes one of those.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(void) {
    struct sock_filter allow = BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    personality(0xc1);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow})) return 1;
    int pid = 20;
    asm volatile("int $0x80" : "+a"(pid));
    return write(1, "seen", 4) != 4;
}
