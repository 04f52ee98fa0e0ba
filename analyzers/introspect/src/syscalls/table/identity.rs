//! Users, groups, capabilities and keys.

use super::prelude::*;

/// The 32-bit calls whose names lack `32` take IDs of 16 bits. All ones stands for no change.
const SHORT_ID: Type = Number(
    Short,
    With(|id| Value::Number(if id == 0xffff { -1 } else { id.into() })),
);
const ID: Type = Choice(|decoder, _| {
    if decoder.abi == Abi::I386 {
        SHORT_ID
    } else {
        INT
    }
});
const ID_AT: Type = Out(&Choice(|decoder, _| List(item(decoder), ONE)));
const HEADER: Type = record![8; version @ 0: BITS, pid @ 4: INT];
/// The first 32 of them.
const CAPABILITIES: Type =
    record![12; effective @ 0: BITS, permitted @ 4: BITS, inheritable @ 8: BITS];

fn item(decoder: &Decoder) -> &'static Type {
    if decoder.abi == Abi::I386 {
        &SHORT_ID
    } else {
        &INT
    }
}

/// With no room, `getgroups` only counts them.
fn groups(id: &'static Type, arguments: &[u64]) -> Type {
    if arguments[0] as u32 == 0 {
        PTR
    } else {
        List(id, Returned)
    }
}

calls! {
    getuid geteuid getgid getegid getuid32 geteuid32 getgid32 getegid32();
    setuid setgid setfsuid setfsgid(ID);
    setreuid setregid(ID, ID);
    setresuid setresgid(ID, ID, ID);
    getresuid getresgid(ID_AT, ID_AT, ID_AT);
    getgroups(INT, Out(&Choice(|decoder, arguments| groups(item(decoder), arguments))));
    setgroups(INT, Choice(|decoder, _| List(item(decoder), Sibling(0))));
    setuid32 setgid32 setfsuid32 setfsgid32(INT);
    setreuid32 setregid32(INT, INT);
    setresuid32 setresgid32(INT, INT, INT);
    getresuid32 getresgid32(Out(&INT_AT), Out(&INT_AT), Out(&INT_AT));
    getgroups32(INT, Out(&Choice(|_, arguments| groups(&INT, arguments))));
    setgroups32(INT, List(&INT, Sibling(0)));
    capget(HEADER, Out(&CAPABILITIES));
    capset(HEADER, CAPABILITIES);

    add_key(Text, Text, Data(3), SIZE, INT);
    request_key(Text, Text, Text, INT);
    keyctl(INT, HEX, HEX, HEX, HEX);
    landlock_create_ruleset(PTR, SIZE, BITS);
    landlock_add_rule(FD, INT, PTR, BITS);
    landlock_restrict_self(FD, BITS);
    lsm_get_self_attr(UINT, PTR, PTR, BITS);
    lsm_set_self_attr(UINT, PTR, UINT, BITS);
    lsm_list_modules(PTR, PTR, BITS);
}
