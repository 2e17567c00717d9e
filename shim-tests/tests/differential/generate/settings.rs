//! Reads and writes under /proc.

use proptest::prelude::*;

use super::common::pick;
use crate::protocol::Call;

const NEXT_IDS: &[&str] = &["-1", "0", "2", "100", "32767", "32769", "98304", "2147483647", "-2"];

/// Each setting with the values to try. The first is Linux's default.
///
/// A bad value of `sem` is bad from its first field, since Linux applies the fields before it.
const SETTINGS: &[(&str, &[&str])] = &[
    ("msgmax", &["8192", "0", "16", "0x100", "20000", "-1", "2147483648"]),
    ("msgmnb", &["16384", "0", "2", "64", "0400", "65536", "-1"]),
    ("msgmni", &["32000", "0", "1", "3", "70", "32768", "32769", "-1"]),
    (
        "sem",
        &[
            "32000 1024000000 500 32000",
            "2 1024000000 500 32000",
            "32000\t10\t500\t32000",
            "250  32000 2 128",
            "300 400 64 3",
            "32000 1024000000 1000 32768",
            "0 0 0 0",
        ],
    ),
    ("shmmax", &["18446744073692774399", "0", "4096", "4097", "18446744073709551615", "-1"]),
    ("shmall", &["18446744073692774399", "0", "3", "20", "18446744073709551615"]),
    ("shmmni", &["4096", "0", "1", "3", "70", "32768", "32769"]),
    ("shm_rmid_forced", &["0", "1", "1", "1", "2", "-1"]),
    ("msg_next_id", NEXT_IDS),
    ("sem_next_id", NEXT_IDS),
    ("shm_next_id", NEXT_IDS),
];

pub fn writes() -> impl Strategy<Value = Call> {
    let mut choices = Vec::new();
    for &(name, values) in SETTINGS {
        // Defaults return often, or small limits would starve the rest of the case.
        choices.push((values.len(), (name, values[0])));
        choices.extend(values[1..].iter().chain(&["x"]).map(|&value| (1, (name, value))));
    }
    let padding = pick(&[(3, ("", "")), (6, ("", "\n")), (1, (" ", " \n")), (1, ("\t", ""))]);
    (pick(&choices), padding).prop_map(|((name, value), (before, after))| Call::Write {
        path: format!("/proc/sys/kernel/{name}"),
        text: format!("{before}{value}{after}"),
    })
}

pub fn reads() -> impl Strategy<Value = Call> {
    let listings = ["msg", "sem", "shm"].map(|name| (8, format!("/proc/sysvipc/{name}")));
    let settings = SETTINGS.iter().map(|(name, _)| (1, format!("/proc/sys/kernel/{name}")));
    let paths: Vec<_> = listings.into_iter().chain(settings).collect();
    pick(&paths).prop_map(|path| Call::Read { path })
}
