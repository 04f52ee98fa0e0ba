use reprise_cgc::poll::{Claim, Negotiator, Transcript};

use super::*;

const TYPE2: &str = "<negotiate><type2/></negotiate>";

/// Takes only the register ECX.
#[derive(Default)]
struct Referee {
    submitted: Vec<u8>,
}

impl Negotiator for Referee {
    fn type1(&mut self, ip_mask: u32, register_mask: u32, register: u32) -> Option<[u32; 2]> {
        (register == 1).then_some([0x6463_6261 & ip_mask, 0x6867_6665 & register_mask])
    }

    fn type2(&mut self) -> Option<[u32; 3]> {
        Some([0x4347_c000, 4096, 4])
    }

    fn submit(&mut self, bytes: &[u8]) {
        self.submitted = bytes.into();
    }
}

fn pov(actions: &str) -> Poll {
    Poll::parse(document("cfepov", actions).as_bytes()).unwrap()
}

/// What the challenge and the referee were sent.
fn throw(actions: &str, answer: &[u8]) -> (Vec<u8>, Vec<u8>, Transcript) {
    let mut challenge = Canned::new([answer]);
    let mut referee = Referee::default();
    let transcript = pov(actions).throw(&mut challenge, &mut referee);
    (challenge.sent.concat(), referee.submitted, transcript)
}

#[test]
fn type_1_gets_its_values_unless_the_referee_refuses() {
    let actions =
        "<negotiate><type1><ipmask>0xFFFFFF00</ipmask><regmask>16777215</regmask><regnum>1</regnum></type1>
        </negotiate><write><var>TYPE1_IP</var><var>undefined</var><var>TYPE1_REG</var></write>";
    let claim = Claim::Type1 {
        ip_mask: 0xffff_ff00,
        register_mask: 0xff_ffff,
        register: 1,
    };
    assert_eq!(pov(actions).claim, Some(claim));
    assert_eq!(throw(actions, b"").0, b"\0bcdefg\0");
    let (sent, _, transcript) = throw(&actions.replace(">1<", ">9<"), b"");
    assert_eq!(
        (sent.len(), transcript.passed(), transcript.failed()),
        (0, 0, 1)
    );
}

#[test]
fn type_2_submits_what_it_read() {
    let actions = r#"<write><var>TYPE2_ADDR</var><var>TYPE2_SIZE</var></write>
        <read><length isvar="true">TYPE2_LENGTH</length><assign><var>TYPE2_VALUE</var><slice/></assign></read>
        <decl><var>turned</var><value>
            <substr><var>TYPE2_VALUE</var><begin>-1</begin></substr><substr><var>TYPE2_VALUE</var><end>3</end></substr>
        </value></decl>"#;
    for (submit, expected) in [
        ("", b"flag"),
        ("<submit/>", b"flag"),
        ("<submit><var>turned</var></submit>", b"gfla"),
    ] {
        let (sent, submitted, _) = throw(&[TYPE2, actions, submit].concat(), b"flag, and more");
        assert_eq!(
            (&sent[..], &submitted[..]),
            (&b"\0\xc0\x47\x43\0\x10\0\0"[..], &expected[..])
        );
    }
}

#[test]
fn a_pov_of_the_final_goes_on_after_a_mismatch() {
    let read = r#"<read><delim>.</delim><match><data>no</data></match>
        <assign><var>TYPE2_VALUE</var><pcre group="1">=(....)</pcre></assign></read>"#;
    let (_, submitted, transcript) = throw(&[TYPE2, read].concat(), b"key=flag.");
    assert_eq!((&submitted[..], transcript.failed()), (&b"flag"[..], 1));
}

#[test]
fn it_cannot_be_played_as_a_poll() {
    let lines = pov(TYPE2).play(&mut Canned::new([])).tap(false);
    assert_eq!(
        lines[0],
        "not ok 1 - negotiation failed: a poll has no referee"
    );
}
