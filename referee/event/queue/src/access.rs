//! The command-line options that name the queue's NATS servers and log in, and connecting with
//! them.

use std::env;
use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use async_nats::{Client, ConnectOptions, Event, ServerAddr};
use tokio::time::sleep;

use crate::notices::Notices;
use crate::{QueueError, Result};

/// How long to wait for a server that was started at the same time as this process.
const STARTUP_WAIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(next_help_heading = "Options of the queue")]
pub struct Access {
    /// NATS servers with JetStream, as nats://HOST:PORT or tls://HOST:PORT. $NATS_USER and
    /// $NATS_PASSWORD, or $NATS_TOKEN, log in
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    pub queue: Vec<String>,
    /// Log in with this NATS credentials file
    #[arg(long, value_name = "FILE", requires = "queue")]
    queue_creds: Option<PathBuf>,
    /// Require TLS, and trust the authorities in this PEM file
    #[arg(long, value_name = "FILE", requires = "queue")]
    queue_ca: Option<PathBuf>,
    /// Show the servers this certificate
    #[arg(long, value_name = "FILE", requires_all = ["queue", "queue_key"])]
    queue_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE", requires = "queue_cert")]
    queue_key: Option<PathBuf>,
    /// The copies that a new queue keeps [default: 3 on a cluster, and otherwise 1]
    #[arg(long, value_name = "N", requires = "queue")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=5))]
    pub(crate) replicas: Option<u8>,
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
        Vec::from_iter(self.queue.iter().filter_map(|url| url.rsplit('@').next())).join(", ")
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

        // The first URL that has a login serves for all servers. The environment fills in the rest.
        let url_with_login = servers.iter().find(|server| server.has_user_pass());
        let from_url = |field: fn(&ServerAddr) -> Option<&str>| {
            Some(
                percent_encoding::percent_decode_str(field(url_with_login?)?)
                    .decode_utf8_lossy()
                    .into_owned(),
            )
        };
        let user = from_url(ServerAddr::username).or(env::var("NATS_USER").ok());
        let password = from_url(ServerAddr::password).or(env::var("NATS_PASSWORD").ok());
        options = match (user, password) {
            (Some(user), Some(password)) => options.user_and_password(user, password),
            // A name with no password is a token, as in a NATS URL. The fold sets it if there is
            // one.
            (token, _) => token
                .or(env::var("NATS_TOKEN").ok())
                .into_iter()
                .fold(options, ConnectOptions::token),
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
