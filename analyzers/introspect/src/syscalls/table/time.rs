//! Clocks, sleeps and timers.

use super::prelude::*;

pub const TIMESPEC: Type = record![16/8; tv_sec @ 0: LONG, tv_nsec @ 8/4: LONG];
pub const TIMESPEC64: Type = record![16; tv_sec @ 0: I64, tv_nsec @ 8: LONG];
pub const TIMEVAL: Type = record![16/8; tv_sec @ 0: LONG, tv_usec @ 8/4: LONG];
const TIMER: Type = record![32/16; it_interval @ 0: TIMESPEC, it_value @ 16/8: TIMESPEC];
const TIMER64: Type = record![32; it_interval @ 0: TIMESPEC64, it_value @ 16: TIMESPEC64];
const ITIMER: Type = record![32/16; it_interval @ 0: TIMEVAL, it_value @ 16/8: TIMEVAL];

const CLOCK: Type = named![CLOCK_REALTIME CLOCK_MONOTONIC CLOCK_PROCESS_CPUTIME_ID
    CLOCK_THREAD_CPUTIME_ID CLOCK_MONOTONIC_RAW CLOCK_REALTIME_COARSE CLOCK_MONOTONIC_COARSE
    CLOCK_BOOTTIME CLOCK_REALTIME_ALARM CLOCK_BOOTTIME_ALARM CLOCK_TAI];
const WHICH: Type = named![ITIMER_REAL ITIMER_VIRTUAL ITIMER_PROF];
const ABSOLUTE: Type = named![| TIMER_ABSTIME];
const TIMERFD: Type = named![| TFD_TIMER_ABSTIME TFD_TIMER_CANCEL_ON_SET TFD_CLOEXEC TFD_NONBLOCK];

/// A sleep until a given time does not say how much is left.
fn left(arguments: &[u64], time: &'static Type) -> Type {
    if arguments[1] as u32 & TIMER_ABSTIME == 0 {
        Left(time)
    } else {
        PTR
    }
}

calls! {
    time(Out(&List(&LONG, ONE)));
    stime(List(&LONG, ONE));
    times(Out(&record![32/16; tms_utime @ 0: LONG, tms_stime @ 8/4: LONG]));
    gettimeofday(Out(&TIMEVAL), PTR);
    settimeofday(TIMEVAL, PTR);
    adjtimex(PTR);
    clock_adjtime clock_adjtime64(CLOCK, PTR);
    clock_gettime clock_getres(CLOCK, Out(&TIMESPEC));
    clock_gettime64 clock_getres_time64(CLOCK, Out(&TIMESPEC64));
    clock_settime(CLOCK, TIMESPEC);
    clock_settime64(CLOCK, TIMESPEC64);
    nanosleep(TIMESPEC, Left(&TIMESPEC));
    clock_nanosleep(CLOCK, ABSOLUTE, TIMESPEC, Choice(|_, arguments| left(arguments, &TIMESPEC)));
    clock_nanosleep_time64(CLOCK, ABSOLUTE, TIMESPEC64, Choice(|_, arguments| left(arguments,
        &TIMESPEC64)));

    alarm(UINT);
    getitimer(WHICH, Out(&ITIMER));
    setitimer(WHICH, ITIMER, Out(&ITIMER));
    timer_create(CLOCK, PTR, Out(&INT_AT));
    timer_delete timer_getoverrun(INT);
    timer_gettime(INT, Out(&TIMER));
    timer_gettime64(INT, Out(&TIMER64));
    timer_settime(INT, ABSOLUTE, TIMER, Out(&TIMER));
    timer_settime64(INT, ABSOLUTE, TIMER64, Out(&TIMER64));
    timerfd_create(CLOCK, TIMERFD) -> FD;
    timerfd_gettime(FD, Out(&TIMER));
    timerfd_gettime64(FD, Out(&TIMER64));
    timerfd_settime(FD, TIMERFD, TIMER, Out(&TIMER));
    timerfd_settime64(FD, TIMERFD, TIMER64, Out(&TIMER64));
}
