//! The file of bookmarks, and what a pack carries of it.

use super::with_rewind;
use crate::support::cli::User;

#[test]
fn two_servers_share_them_and_a_pack_takes_those_of_its_window() {
    let user = with_rewind();
    let stranger = User::stranger();
    let foreign = r#"{"name":"old","at":5,"run":"of another recording"}"#;
    user.write(
        "run.trace.bookmarks",
        format!(
            "\u{feff}{foreign}\r\n\r\n{{\"name\": \"typed\", \"at\": 7, \"note\": \"\\u001b[2J\"}}"
        ),
    );
    let servers = [
        user.listen(&["run.trace"]),
        user.listen(&["run.trace", "--at", "0s", "-p", "rewind"]),
    ];
    let [mut early, mut late] = servers.each_ref().map(|server| server.connect());
    early.monitor("bookmark early");
    late.monitor("end");
    late.monitor("bookmark late a note");
    late.monitor("bookmark mistake");
    early.monitor("forget mistake");
    let names = |list: &str| {
        Vec::from_iter(
            list.lines()
                .map(|line| line.split(' ').next().unwrap().to_owned()),
        )
    };
    let list = early.monitor("bookmarks");
    assert!(
        names(&list) == ["typed", "early", "late", "crash"] && list.contains("\\u{1b}[2J"),
        "{list}"
    );
    assert!(user.bookmarks().starts_with(foreign));

    let pack = stranger.path("run.trace");
    let from = (early.position() + 200_000).to_string();
    user.run(&[
        "pack",
        "run.trace",
        "--from",
        &from,
        "-o",
        pack.to_str().unwrap(),
    ])
    .expect(0);
    let dialogue = "> monitor bookmarks\n!early\nlate\na note\n> monitor goto late\nreturn *pointer\n> info symbol printf\nlibc";
    stranger.converse(&["run.trace", "-p", "rewind"], dialogue);

    let damaged = user.bookmarks() + "{\"name\": \"half";
    user.write("run.trace.bookmarks", &damaged);
    assert!(
        late.monitor("bookmark more")
            .contains("error: line 6 of run.trace.bookmarks")
    );
    user.run(&["debug", "run.trace"])
        .expect(2)
        .says("line 6 of run.trace.bookmarks");
    assert_eq!(user.bookmarks(), damaged);
}
