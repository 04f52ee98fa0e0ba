//! The command-line options that name the queue's NATS servers and log in, and connecting with
//! them.

use std::env;
use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use async_nats::{Client, ConnectOptions, Event, ServerAddr};
use percent_encoding::percent_decode_str;
use tokio::time::sleep;

use crate::notices::Notices;
use crate::{QueueError, Result};

/// How long to wait for a server that was started at the same time as this process.
const STARTUP_WAIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(next_help_heading = "Options of the queue")]
pub struct Access {
    /// NATS servers with JetStream, as nats://HOST:PORT or tls://HOST:PORT. To log in, set
    /// $NATS_USER and $NATS_PASSWORD, or $NATS_TOKEN
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    pub queue: Vec<String>,
    /// Log in with this NATS credentials file
    #[arg(long, value_name = "FILE", requires = "queue")]
    queue_creds: Option<PathBuf>,
    /// Require TLS, and trust the authorities in this PEM file
    #[arg(long, value_name = "FILE", requires = "queue")]
    queue_ca: Option<PathBuf>,
    /// Present this client certificate to the servers
    #[arg(long, value_name = "FILE", requires_all = ["queue", "queue_key"])]
    queue_cert: Option<PathBuf>,
    /// The private key for --queue-cert
    #[arg(long, value_name = "FILE", requires = "queue_cert")]
    queue_key: Option<PathBuf>,
    /// How many replicas a new queue keeps [default: 3 on a cluster, and otherwise 1]
    #[arg(long, value_name = "N", requires = "queue")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=5))]
    pub(crate) replicas: Option<u8>,
}

#[derive(Debug, PartialEq)]
enum Login {
    Password { user: String, password: String },
    Token(String),
}

impl Login {
    /// The first URL that has a login serves for all servers. The environment fills in the rest.
    fn choose(servers: &[ServerAddr], variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let url = servers.iter().find(|server| server.has_user_pass());
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let name_in_url = url.and_then(ServerAddr::username).map(decode);
        let user = name_in_url.clone().or(variable("NATS_USER"));
        let password = url.and_then(ServerAddr::password).map(decode);
        match user.zip(password.or(variable("NATS_PASSWORD"))) {
            Some((user, password)) => Some(Self::Password { user, password }),
            // In a NATS URL, a name with no password is a token.
            None => name_in_url.or(variable("NATS_TOKEN")).map(Self::Token),
        }
    }
}

fn is_connection_refused(error: &impl Error) -> bool {
    let cause = error
        .source()
        .and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
}

impl Access {
    /// The credentials and certificates that the options name.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [
            &self.queue_creds,
            &self.queue_ca,
            &self.queue_cert,
            &self.queue_key,
        ]
        .into_iter()
        .flatten()
    }

    /// The servers' addresses, without any user or password, for messages.
    pub(crate) fn address(&self) -> String {
        // A password may have held a comma, at which the list was split. So all before an `@` goes.
        let last_login = self.queue.iter().rposition(|url| url.contains('@'));
        let is_safe = |&(index, url): &(usize, &String)| {
            url.contains('@') || last_login.is_none_or(|last| index > last)
        };
        let urls = self.queue.iter().enumerate().filter(is_safe);
        Vec::from_iter(urls.filter_map(|(_, url)| url.rsplit('@').next())).join(", ")
    }

    /// Connects to one of the servers. The client then reconnects without limit, and reports lost
    /// connections and the servers' errors to `notices`.
    pub(crate) async fn connect(&self, notices: &Notices) -> Result<Client> {
        let connect_error = |cause: String| QueueError::Connect {
            address: self.address(),
            cause,
        };
        let servers = self
            .queue
            .iter()
            .map(|url| url.trim().parse())
            .collect::<Result<Vec<ServerAddr>, _>>();
        let servers = servers
            .map_err(|_| connect_error("give an address such as nats://HOST:4222".into()))?;
        // Check the files first, so that the error names the one that is missing.
        for path in self.files() {
            path.metadata()
                .map_err(|error| connect_error(format!("{}: {error}", path.display())))?;
        }

        let notices = notices.clone();
        let address = self.address();
        let on_event = move |event| {
            match event {
                Event::Disconnected => {
                    notices.notify(format!("lost the connection to {address}; reconnecting"))
                }
                Event::ServerError(error) => {
                    notices.notify(format!("the queue at {address} says: {error}"))
                }
                _ => {}
            }
            async {}
        };
        let mut options = ConnectOptions::new()
            .name("reprise")
            .max_reconnects(None)
            .event_callback(on_event);

        options = match Login::choose(&servers, |name| env::var(name).ok()) {
            Some(Login::Password { user, password }) => options.user_and_password(user, password),
            Some(Login::Token(token)) => options.token(token),
            None => options,
        };
        if let Some(path) = &self.queue_creds {
            let read = options.credentials_file(path).await;
            options =
                read.map_err(|error| connect_error(format!("{}: {error}", path.display())))?;
        }
        if let Some(path) = &self.queue_ca {
            options = options
                .add_root_certificates(path.clone())
                .require_tls(true);
        }
        if let Some((certificate, key)) = self.queue_cert.clone().zip(self.queue_key.clone()) {
            options = options
                .add_client_certificate(certificate, key)
                .require_tls(true);
        }

        let deadline = Instant::now() + STARTUP_WAIT;
        loop {
            match options.clone().connect(&servers).await {
                Err(error) if is_connection_refused(&error) && Instant::now() < deadline => {
                    sleep(STARTUP_WAIT / 30).await
                }
                connected => return connected.map_err(|error| connect_error(error.to_string())),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_with_no_password_is_no_token() {
        let variable = |name: &str| (name != "NATS_PASSWORD").then(|| name.to_string());
        let token = Login::Token("NATS_TOKEN".into());
        assert_eq!(Login::choose(&[], variable), Some(token));
    }

    #[test]
    fn no_part_of_a_password_is_shown() {
        let urls = "nats://user:sec,ret@one:4222,nats://two:4222";
        let access = Access {
            queue: urls.split(',').map(String::from).collect(),
            queue_creds: None,
            queue_ca: None,
            queue_cert: None,
            queue_key: None,
            replicas: None,
        };
        assert_eq!(access.address(), "one:4222, nats://two:4222");
    }
}
