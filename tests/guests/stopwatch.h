// These programs run for a time and not for a count, since the CPUs that record them differ in
// speed by a hundred times.
#include <signal.h>
#include <sys/time.h>

// Calls `handler` every `milliseconds`.
static inline void every(long milliseconds, void (*handler)(int, siginfo_t *, void *)) {
    const struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_RESTART};
    const struct timeval period = {.tv_sec = milliseconds / 1000, .tv_usec = milliseconds % 1000 * 1000};
    sigaction(SIGALRM, &action, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){period, period}, 0);
}
