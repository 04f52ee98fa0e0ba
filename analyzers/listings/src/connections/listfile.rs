//! A line of a list file, as the DARPA and MIT Lincoln Laboratory evaluation of 1998 wrote them.

use std::net::SocketAddr;

use jiff::Timestamp;
use reprise_pass::Finding;

/// With the names that the evaluation's own lists use.
const SERVICES: [(u16, &str); 26] = [
    (7, "echo"),
    (20, "ftp-data"),
    (21, "ftp"),
    (22, "ssh"),
    (23, "telnet"),
    (25, "smtp"),
    (37, "time"),
    (53, "domain"),
    (69, "tftp"),
    (79, "finger"),
    (80, "http"),
    (109, "pop-2"),
    (110, "pop-3"),
    (111, "sunrpc"),
    (113, "auth"),
    (123, "ntp"),
    (143, "imap"),
    (161, "snmp"),
    (443, "https"),
    (512, "exec"),
    (513, "rlogin"),
    (514, "rsh"),
    (515, "lpr"),
    (2049, "nfsd"),
    (6000, "x-server"),
    (6667, "irc"),
];

/// The session and the line for a finding of this pass, in a run that began so many nanoseconds
/// after 1970. Nobody has yet said that it is an attack.
pub fn listed(finding: &Finding, started: u64) -> Option<(u64, String)> {
    let field = |name| finding.details.get(name);
    let end = |name| field(name)?.as_str()?.parse::<SocketAddr>().ok();
    let session = field("session")?.as_u64()?;
    let source = end("source")?;
    let destination = end("destination")?;
    let first = field("seconds")?[0].as_f64()?;
    let last = field("seconds")?[1].as_f64()?;
    let start = Timestamp::from_second((started as f64 / 1e9 + first) as i64)
        .ok()?
        .strftime("%m/%d/%Y %H:%M:%S");
    let lasted = (last - first) as u64;
    let known = |end: SocketAddr| SERVICES.iter().find(|it| it.0 == end.port()).map(|it| it.1);
    let service = known(destination).or(known(source)).unwrap_or("unknown");
    let ports = format!("{} {}", source.port(), destination.port());
    let what = match field("protocol")?.as_str()? {
        "ICMP" => "icmp/i - -".into(),
        "UDP" => format!("{service}/u {ports}"),
        _ => format!("{service} {ports}"),
    };
    let hours = lasted / 3600;
    let minutes = lasted / 60 % 60;
    let seconds = lasted % 60;
    Some((
        session,
        format!(
            "{session} {start} {hours:02}:{minutes:02}:{seconds:02} {what} {} {} 0 -",
            source.ip(),
            destination.ip()
        ),
    ))
}
