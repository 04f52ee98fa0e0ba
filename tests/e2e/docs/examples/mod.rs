//! For each page, what its reader has at hand, and what each of its examples must then print.

use super::page::{Page, scripts};
use super::pages;
use crate::behavior::ask;
use crate::pov_classify::script::{ALL, Script};
use crate::pov_classify::truth::Toy;
use crate::support::service::client;
use crate::support::{decree, project};

/// Makes a test of each page. The function of the same name must run all of the page's examples.
macro_rules! pages {
    ($($(#[$attribute:meta])* $test:ident: $path:literal,)*) => {
        pub const PAGES: &[&str] = &[$($path),*];

        mod of {$(
            #[test]
            $(#[$attribute])*
            fn $test() {
                let mut page = super::Page::open($path);
                super::$test(&mut page);
                assert!(page.unread.is_empty(), "not run: {:?}", page.unread);
            }
        )*}
    };
}

mod debugging;
mod games;
mod internals;
mod leaks;
mod passes;
mod recording;

pages! {
    readme: "README.md",
}

#[test]
fn no_page_with_an_example_is_left_out() {
    let tested = [
        PAGES,
        debugging::PAGES,
        games::PAGES,
        internals::PAGES,
        leaks::PAGES,
        passes::PAGES,
        recording::PAGES,
    ]
    .concat();
    for (path, page) in pages() {
        assert!(
            scripts(&page).is_empty() || tested.iter().any(|it| project(it) == path),
            "{path:?}"
        );
    }
}

const POLL: &str = r#"<pov><cbid>any</cbid><replay>
    <write><data format="hex">010000000a</data></write><read><length>1</length></read></replay></pov>"#;

impl Page {
    fn keep(&self, name: &str) {
        self.copy("run.trace", name);
    }

    /// Records a crash of the toy `loop`.
    fn crash(&self, name: &str) {
        let request = format!(
            "<write><data format=\"hex\">40000000{}</data></write>",
            "41".repeat(64)
        );
        let labels = ["--team", "blue", "--thrower", "red", "--round", "1"];
        self.throw_actions(&[&Toy::new("loop").path], &request, &labels)
            .expect(0);
        self.keep(name);
    }

    /// Gives the toy `stack` this name, and returns a proof against it.
    fn stack(&self, name: &str) -> String {
        let toy = Toy::new("stack");
        self.copy(&toy.path, name);
        Script::type1("ebp", ALL).smash(&toy, "// BUG").xml()
    }

    fn target_and_pov(&self, name: &str) {
        self.copy(decree::program("target"), name);
        self.copy(
            decree::build("tests/guests/decree/pov.c", &["-DTYPE=1"]),
            "pov",
        );
    }

    /// Records `game.trace`, in which a request names a flag's file.
    fn theft(&self) {
        let script = "mkdir -p /srv/flags; echo 'FLAG{0123456789abcdef}' >/srv/flags/one
            httpd -h /srv; wget -qO- 127.0.0.1/flags/one";
        self.shell(script).expect(0);
        self.keep("game.trace");
    }

    fn plan(&self, request: &str) {
        self.write("srv/images/coast", "!3,0,0,0,0");
        let service = self.start_planner();
        ask(&service, request);
        service.stop();
    }
}

fn readme(page: &mut Page) {
    page.builds();
    page.builds();
    page.prints("open /etc/hosts for 127.0.0.1:");
    page.theft();
    page.copy("game.trace", "traces/game.trace");
    page.prints("game.html covers 1 trace");
    page.write("program.c", "int main(void) { return *(volatile int *)0; }");
    let [source, program] = ["program.c", "program"].map(|it| page.path(it).display().to_string());
    client("cc", &["-g", "-o", &program, &source]).expect(0);
    page.prints("program.c:1");
}
