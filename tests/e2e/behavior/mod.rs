//! Models of behaviour: the pass, `model learn`, `diagnose` and `recover`.

mod experiment;
mod models;
mod recovery;
mod services;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::support::cli::{Ran, User};
use crate::support::project;
use crate::support::service::{Service, client};

/// It has the model, the good copy that that names, and a folder `srv` for the guest.
pub fn planner_user() -> User {
    let user = User::new();
    user.write(
        "model.toml",
        std::fs::read(project("examples/planner.toml")).unwrap(),
    );
    user.write("srv/loader", "fast\n");
    user.write("srv/images/map", "a map");
    user.build_planner("planner", &[]);
    std::fs::copy(user.path("planner"), user.path("srv/planner")).unwrap();
    user
}

impl User {
    fn build_planner(&self, name: &str, flags: &[&str]) {
        let source = project("tests/guests/planner.c");
        let output = self.path(name);
        let words = [
            "-std=gnu2x",
            "-D_GNU_SOURCE",
            "-O1",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-o",
            output.to_str().unwrap(),
            source.to_str().unwrap(),
        ];
        client("gcc", &[&words, flags].concat());
    }

    pub fn start_planner(&self) -> Service {
        let options = [
            "--publish",
            "0:7000/tcp",
            "--copy",
            "srv:/srv",
            "--copy",
            "planner:/libraries",
        ];
        Service::start(self.recorder(&options, &["sh", "-c", "(/srv/planner &); sleep 600"]))
    }

    fn with_model(&self, words: &[&str]) -> Command {
        self.command(&[words, &["--model", "model.toml"]].concat())
    }

    fn modelled(&self, words: &[&str]) -> Ran {
        self.with_model(words).output().unwrap().into()
    }
}

pub fn ask(service: &Service, request: &str) -> String {
    let mut stream = TcpStream::connect(service.address).unwrap();
    let mut answer = String::new();
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}
