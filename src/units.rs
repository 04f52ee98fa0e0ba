//! Parsers for sizes, times and other values as people type them. An error says what to type.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::time::Duration;

use reprise_pc::Ram;
use reprise_pc::model::Level;

type Result<T> = std::result::Result<T, &'static str>;

/// Sizes are binary, and a bare number is in MiB.
pub fn size(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(
        text.find(|letter: char| !letter.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let shift = match unit.trim().to_ascii_uppercase().as_str() {
        "K" | "KB" | "KIB" => 10,
        "" | "M" | "MB" | "MIB" => 20,
        "G" | "GB" | "GIB" => 30,
        _ => return Err("give a whole number of K, M or G, such as 256M"),
    };
    let bytes = number
        .parse::<u64>()
        .ok()
        .and_then(|number| number.checked_mul(1 << shift));
    bytes
        .filter(|&bytes| bytes > 0)
        .ok_or("give a size above zero, such as 256M")
}

/// A [`size`] that a guest's memory can have.
pub fn memory(text: &str) -> Result<u64> {
    let bytes = size(text)?;
    check_memory(bytes).map(|()| bytes)
}

/// The level of a guest's CPU.
pub fn cpu(text: &str) -> Result<Level> {
    text.parse().map_err(|_| "give x86-64-v2 or x86-64-v3")
}

pub(crate) fn check_memory(bytes: u64) -> Result<()> {
    if (4 << 20..=Ram::MAX_SIZE).contains(&bytes) && bytes.is_multiple_of(1 << 20) {
        Ok(())
    } else {
        Err("give a whole number of MiB from 4M to 64G")
    }
}

/// A bare number is in seconds.
pub fn time_or_zero(text: &str) -> Result<Duration> {
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text
            .parse::<jiff::SignedDuration>()
            .ok()
            .and_then(|time| time.try_into().ok()),
    };
    time.ok_or("give a number of seconds, or a time such as 10m or 1h30m")
}

/// Like [`time_or_zero`], but above zero.
pub fn time(text: &str) -> Result<Duration> {
    Some(time_or_zero(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("give a number of seconds above zero")
}

/// K, M, G and T are powers of a thousand.
pub fn count(text: &str) -> Result<u64> {
    let text = text.trim().replace([',', '_'], "").to_ascii_uppercase();
    let power = "KMGT"
        .chars()
        .position(|unit| text.ends_with(unit))
        .map_or(0, |index| index + 1);
    let number = text[..text.len() - power.min(1)]
        .parse::<f64>()
        .map(|number| number * 1000f64.powi(power as i32));
    number
        .ok()
        .map(|number| number as u64)
        .filter(|&count| count > 0)
        .ok_or("give a number above zero, such as 20G")
}

/// `NAME=VALUE`.
pub fn variable(text: &str) -> Result<(OsString, OsString)> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("give NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// A network card's `ADDR/PREFIX`.
pub fn address(text: &str) -> Result<(Ipv4Addr, u8)> {
    let (ip, prefix): (Ipv4Addr, u8) = text
        .split_once('/')
        .and_then(|(ip, prefix)| Some((ip.parse().ok()?, prefix.parse().ok()?)))
        .ok_or("give an IPv4 address and a prefix, such as 10.1.0.5/24")?;
    if !(1..=32).contains(&prefix) {
        return Err("a prefix is from 1 to 32");
    }
    if ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || ip.is_broadcast() {
        return Err("that is not a valid address for a network card");
    }
    Ok((ip, prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        for text in ["2048", "2048M", "2g", "2 GiB", "2GB"] {
            assert_eq!(memory(text).unwrap(), 2 << 30, "{text}");
        }
        for text in [
            "",
            "G",
            "1.5G",
            "-1M",
            "3M",
            "5000K",
            "65G",
            "99999999999999999G",
            "2T",
        ] {
            assert!(memory(text).is_err(), "{text}");
        }
    }

    #[test]
    fn counts_read_as_people_type_them() {
        for text in ["1500000000", "1,500,000,000", "1.5G", "1500m", "1.5e9"] {
            assert_eq!(count(text).unwrap(), 1_500_000_000, "{text}");
        }
        assert!(
            ["", "G", "0", "-1", "nan", "many"]
                .iter()
                .all(|text| count(text).is_err())
        );
    }

    #[test]
    fn times_read_as_people_type_them() {
        for text in ["90", "90.0", "90s", "1.5m", "1m30s"] {
            assert_eq!(time(text).unwrap().as_secs(), 90, "{text}");
        }
        assert!(
            ["", "0", "-1", "-1s", "nan", "1e99", "soon"]
                .iter()
                .all(|text| time(text).is_err())
        );
    }
}
