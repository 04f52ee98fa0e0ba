//! Debian's own servers, with clients whose every request is known.
//!
//! A [`Recording`] runs one [`Server`] and keeps the truth about what was sent to it. [`sets`] has
//! the recordings that the tests share. The labels are these scripts' own.

mod behavior;
mod guest;
mod intrusion;
mod postgres;
mod recording;
mod recovery;
mod redis;
mod requests;
mod sets;
mod traffic;
mod web;

use self::recording::{Recorded, Recording};
use self::traffic::{Request, Sent};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Server {
    /// With its default MPM, and mod_cgid.
    Apache,
    /// With php-fpm.
    Nginx,
    /// With mod_cgi.
    Lighttpd,
    /// With an append-only file.
    Redis,
    Postgres,
}

impl Server {
    const ALL: [Self; 5] = [
        Self::Apache,
        Self::Nginx,
        Self::Lighttpd,
        Self::Redis,
        Self::Postgres,
    ];

    /// Those that REPRISE_SERVERS names, such as `nginx,redis`, or else all.
    fn chosen() -> Vec<Self> {
        let Ok(names) = std::env::var("REPRISE_SERVERS") else {
            return Self::ALL.into();
        };
        let named = |name| Self::ALL.into_iter().find(|it| it.name() == name);
        Vec::from_iter(names.split(',').map(|name| named(name).expect(name)))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Apache => "apache2",
            Self::Nginx => "nginx",
            Self::Lighttpd => "lighttpd",
            Self::Redis => "redis",
            Self::Postgres => "postgresql",
        }
    }

    /// Its port in the guest.
    fn port(self) -> u16 {
        match self {
            Self::Apache | Self::Nginx | Self::Lighttpd => 80,
            Self::Redis => 6379,
            Self::Postgres => 5432,
        }
    }

    /// The guest's command to `start` or `restart` it, by Debian's init scripts.
    fn control(self, action: &str) -> String {
        let services = match self {
            Self::Nginx => "php8.2-fpm nginx",
            Self::Redis => "redis-server",
            _ => self.name(),
        };
        format!(
            "/usr/local/sbin/control {action} {} {services}",
            self.port()
        )
    }
}
