//! Whole numbers, as spreadsheets in various locales write them.

/// The characters that may set thousands apart.
const GROUPING: [char; 6] = [',', '.', ' ', '\'', '\u{a0}', '\u{202f}'];

/// Whether its digits are in groups of three, as in `12,345`.
pub(super) fn is_grouped(cell: &str) -> bool {
    let mut groups = cell.split(GROUPING);
    !cell.starts_with('0')
        && groups.next().is_some_and(|first| first.len() <= 3)
        && groups.all(|group| group.len() == 3)
}

/// Parses a whole number. Its thousands may be set apart, or it may have a decimal point with only
/// zeros after it. `what` names it in errors.
pub(crate) fn whole_number(cell: &str, what: &str) -> Result<u64, String> {
    let plain = match cell.split_once(['.', ',']) {
        _ if is_grouped(cell) => cell.replace(GROUPING, ""),
        Some((digits, zeros)) if zeros.bytes().all(|digit| digit == b'0') => digits.into(),
        _ => cell.into(),
    };
    plain
        .parse()
        .map_err(|_| format!("its {what} `{cell}` is not a whole number"))
}

#[cfg(test)]
mod tests {
    use super::whole_number;

    #[test]
    fn whole_numbers_as_spreadsheets_show_them() {
        assert_eq!(
            ["2579", "2,579", "2.579", "2 579", "2579.0", "2579,00"]
                .map(|cell| whole_number(cell, "")),
            [const { Ok(2579) }; 6]
        );
        assert!(
            ["2.5", "-1", "", "25,79", "NaN", "0.579"]
                .iter()
                .all(|cell| whole_number(cell, "").is_err())
        );
    }
}
