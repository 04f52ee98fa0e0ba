//! Stock GDB, on each kind of subject.

use reprise_schema::{Kind, Source};

use super::{record_rewind, with_rewind};
use crate::pov_classify::truth::Toy;
use crate::support::cli::User;
use crate::support::kernels::KERNELS;
use crate::support::{project, traces};

/// It holds for both widths.
const REWIND: &str = r#"
    !warning
    > monitor where
    (rewind)
    ld-linux
    > reverse-stepi
    first instruction
    No more reverse-execution history
    > break twice
    > break printf
    > continue
    Breakpoint 1, twice (value=21)
    > delete 1
    > finish
    Value returned is $1 = 42
    > next
    read(ends[0]
    > reverse-next
    counter = twice(21)
    > step
    twice (value=21)
    > reverse-finish
    counter = twice(21)

    > watch counter
    > continue
    Old value = 0
    New value = 42
    > delete 3
    > watch inbox
    > continue
    New value = "abcdefgh"
    > backtrace
    read
    main ()
    > reverse-continue
    Old value = "abcdefgh"
    > backtrace
    read
    main ()
    > delete 4

    > tbreak work
    > continue
    Thread 2
    work (result=0x0)
    > info threads
    1
    (rewind)
    * 2
    > step
    twice (value=5)
    > reverse-step
    work (result=0x0)
    > rwatch shared
    > continue
    Thread 1
    Value = 10
    main ()
    > continue
    Breakpoint 2,
    printf
    > reverse-continue
    Value = 10
    > delete

    > continue
    killed by SIGSEGV
    received signal SIGSEGV
    return *pointer
    > continue
    No more reverse-execution history
    > set variable counter = 1
    a recording cannot be changed
    > set $sp = 0
    a recording cannot be changed
    > print counter
    = 42
    > info proc mappings
    /rewind
    libc.so.6
    [vdso]

    > eval "monitor origin %p", &pointer
    origin1.1
    copies the value
    the kernel stores the value
    > eval "monitor last-write %p 4", &counter
    counter = twice(21)
    > eval "monitor reverse %p", twice
    rewind!twice+0x0
    int twice(int value)
    > stepi 3
    > monitor caller
    > x/i $pc
    call
    <twice>
    > nexti
    > monitor back-over
    > x/i $pc
    call
    <twice>
    > monitor bookmark call of twice
    > monitor start
    ld-linux
    > monitor fault
    crash: rewind died of SIGSEGV
    return *pointer
    > monitor goto call
    counter = twice(21)
    > monitor end
    > eval "monitor back-to %p", twice
    twice (value=
    > backtrace
    work (
    > monitor last-write sp
    > x/i $pc
    call
"#;

#[test]
fn a_linux_program() {
    with_rewind().converse(&["run.trace", "-p", "rewind"], REWIND);
}

#[test]
fn a_linux_program_opens_at_its_crash() {
    with_rewind().converse(&["run.trace"], "ALERT: crash\nreturn *pointer");
}

#[test]
fn a_32_bit_one() {
    record_rewind("-m32").converse(&["run.trace", "-p", "rewind"], REWIND);
}

#[test]
fn an_origin_before_a_fork_is_in_the_parent() {
    let user = User::new();
    user.shell("read line </etc/hosts; echo \"$line\" | cat >/dev/null")
        .expect(0);
    let calls = ["analyze", "run.trace", "--json", "-a", "syscalls"];
    let calls = user.run(&calls).expect(0).json_lines();
    let by_shell = |name: &str| {
        let mut all = calls.iter();
        all.find(|it| it["comm"] == "sh" && it["name"] == name)
            .unwrap()
    };
    let (parent, child) = (by_shell("read"), by_shell("write"));
    assert_ne!(parent["pid"], child["pid"]);
    let dialogue = format!(
        "> monitor origin rsi+0 1\n{}  the kernel stores the value",
        parent["pid"]
    );
    user.converse(&["run.trace", "--at", &child["at"].to_string()], &dialogue);
}

#[test]
fn a_decree_service_from_its_crash_to_the_overwrite() {
    let user = User::new();
    let stranger = User::stranger();
    let toy = Toy::new("loop");
    let request = format!(
        "<write><data format=\"hex\">40000000{}</data></write>",
        "41".repeat(64)
    );
    user.throw_actions(&[&toy.path], &request, &[]).expect(0);
    let overwrite = toy.instruction("// BUG", "mov BYTE PTR [");
    let dialogue = format!(
        r#"
        ALERT
        0x41414141 in ?? ()
        !warning
        > monitor origin pc
        `ret`
        at {overwrite:#x} copies the value
        the kernel stores the value
        > reverse-stepi
        > x/i $pc
        ret
        > watch -location *(int *) $esp
        > reverse-continue
        field[done] = request[done]
        > print/x $pc
        = {overwrite:#x}
        > delete
        > rwatch request[0]
        > reverse-continue
        Value = 65 'A'
        parse ()
        > delete
        > reverse-finish
        parse();
        > watch request[0]
        > reverse-continue
        > x/i $pc
        int    $0x80
        > stepi
        New value = 65 'A'
        > delete
        > break parse
        > continue
        parse ()
        > next
        field[done] = request[done]
        > reverse-next
        for (done = 0
        > delete
        > reverse-continue
        No more reverse-execution history
        _start
        > tbreak receive_word
        > continue
        > next
        > step
        receive_all (
        > finish
        Value returned is $2 = 4
        > monitor back-over
        > x/i $pc
        <receive_all>
        > monitor caller
        loop!main+
        > monitor goto root-cause
        field[done] = request[done]
        > monitor last-write eax
        > x/i $pc
        ,%eax
        > continue
        received signal SIGSEGV
        0x41414141
        > monitor start
        > monitor fault
        0x41414141 in ?? ()
        "#
    );
    user.converse(&["run.trace"], &dialogue);

    user.run(&[
        "pack",
        "run.trace",
        "-o",
        stranger.path("run.trace").to_str().unwrap(),
    ])
    .expect(0);
    let carried =
        "> monitor goto origin1.1\nloop!parse+\n> monitor forget origin1.1\npart of the pack";
    stranger.converse(&["run.trace"], &format!("{dialogue}{carried}"));
}

#[test]
fn the_kernel() {
    let user = with_rewind();
    // A server begins at the command's start, where GDB would be taken to the crash.
    let start = user.listen(&["run.trace"]).connect().position().to_string();
    user.converse(
        &["run.trace", "--machine", "--at", &start],
        r#"
        !warning
        > info registers cr0
        0x8005
        > break pipe_write
        > continue
        Breakpoint 1,
        pipe_write ()
        > delete
        > stepi 12
        > backtrace
        pipe_write
        vfs_write
        ksys_write
        do_syscall_64
        entry_SYSCALL_64
        > monitor bookmark inside
        > finish
        vfs_write ()
        > reverse-nexti
        > x/i $pc
        call
        > set $call = $icount
        > nexti
        vfs_write ()
        > monitor back-over
        > print $icount == $call
        = 1
        > monitor goto inside
        pipe_write ()
        > reverse-finish
        > print $icount == $call
        = 1
        > monitor goto inside
        > monitor caller
        > print $icount == $call
        = 1
        > monitor back
        > reverse-stepi
        > print $call - $icount
        = 2
        > monitor last-write rdi
        > x/i $pc
        ,%rdi
        > monitor origin rdx
        origin1.1

        > watch *(long *) &total_forks
        > continue
        New value
        copy_process ()
        > reverse-continue
        copy_process ()
        > delete
        > rwatch *(int *) &nr_threads
        > reverse-continue
        Value =
        > continue
        Value =
        > delete
        > break do_pipe2
        > reverse-continue
        do_pipe2 ()
        > delete
        > monitor user
        libc.so.6!pipe
        > print $cs & 3
        = 3
        > set $cr3 = 0
        a recording cannot be changed

        > monitor process rewind
        > backtrace
        main ()
        > monitor machine
        > continue
        the replay ends here
        No more reverse-execution history
        > reverse-continue
        the replay begins here
        No more reverse-execution history
        > print $icount
        = 0
        "#,
    );
}

/// Linux 6.4 changed the layout of the ORC tables.
#[test]
fn a_backtrace_of_each_kernel_reaches_its_entry() {
    for kernel in &*KERNELS {
        let user = User::new();
        user.record(&["--kernel", &kernel.image()], &["sh", "-c", "echo | cat"])
            .expect(0);
        // Newer kernels give a pipe and a FIFO a function each.
        let symbols = kernel.notes().symbols.unwrap();
        let names = ["pipe_write", "anon_pipe_write"];
        let function = names
            .iter()
            .find(|name| symbols.address(name).is_some())
            .unwrap();
        user.converse(
            &["run.trace", "--machine", "--at", "0"],
            &format!(
                r#"
            > break {function}
            > continue
            Breakpoint 1,
            > delete
            > stepi 12
            > backtrace
            pipe_write
            vfs_write
            ksys_write
            do_syscall_64
            entry_SYSCALL_64
            !Backtrace stopped
            !??
            "#
            ),
        );
    }
}

#[test]
fn a_kvm_trace_of_a_kernel_that_is_not_linux() {
    let user = User::stranger();
    user.write(
        "run.trace",
        std::fs::read(project("traces/kvm-intel.trace")).unwrap(),
    );
    User::with_store(&project("traces/store"))
        .run(&[
            "pack",
            user.path("run.trace").to_str().unwrap(),
            "-o",
            user.path("pack.trace").to_str().unwrap(),
        ])
        .expect(0);
    let dialogue = "
        > print $icount
        = 1000
        > set $before = $pc
        > stepi 5
        > reverse-stepi 5
        > print $pc == $before && $icount == 1000
        = 1
        > monitor process 1
        error: Reprise cannot read this kernel's data structures
        > continue
        the replay ends here
        > reverse-stepi";
    user.converse(&["pack.trace", "--at", "1000"], dialogue);
}

#[test]
fn a_gap_is_an_end_that_can_be_crossed() {
    let user = User::new();
    user.record(&["--keyframes", "0.05"], &["sleep", "0.2"])
        .expect(0);
    traces::alter(
        &user.path("run.trace"),
        &user.path("altered.trace"),
        |event| match &mut event.kind {
            Kind::Input {
                source: Source::WallClock,
                bytes,
            } => std::mem::replace(bytes, vec![1; 8]) != *bytes,
            _ => false,
        },
    );
    let report = user
        .run(&["replay", "--json", "altered.trace"])
        .expect(3)
        .json();
    let beyond = report["gaps"][0]["resumed"]["at"].as_u64().unwrap() + 1;
    let dialogue = format!(
        "ALERT: the replay diverged
        > continue
        the replay has a gap here; `monitor goto {beyond}` crosses it
        > monitor goto {beyond}
        > stepi
        > reverse-continue
        the replay has a gap here
        > continue
        the replay ends here"
    );
    user.converse(&["altered.trace", "--machine"], &dialogue);
}
