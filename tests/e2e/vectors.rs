//! Debian's programs that choose their code by the CPU, in a guest and on the host.

use xtask::debian::Programs;
use xtask::process::Run;

use crate::support::cli::User;
use crate::support::{lasting, text};

#[test]
#[ignore = "it is slow, and needs root and mmdebstrap"]
fn they_choose_avx2_and_print_what_they_print_on_the_host() {
    let user = User::with_store(&lasting("vectors"));
    let programs = Programs::unpack(&user.path("")).unwrap();
    for name in ["numpy", "openssl", "ffmpeg", "java"] {
        let in_guest = programs.in_guest(&[name]);
        let mut args = vec!["record", "--engine=emu", "--force", "-o", "run.trace"];
        args.extend(in_guest.iter().map(String::as_str));
        let recorded = user.run(&args).expect(0);
        user.replays_as(&recorded);
        let output = recorded.text();
        assert!(output.contains("# AVX2\n"), "{output}");
        assert_eq!(output, text(&programs.on_host(&[name]).read().unwrap()));
    }
}
