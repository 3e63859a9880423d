//! The process that started this one. All the servers that it starts must find the same, and a later one of its id must not.

pub struct Host {
    /// A digest.
    pub id: String,
    /// `tooltap stdio` stands between it and us.
    pub has_tooltap: bool,
}

pub fn find() -> Host {
    let (identity, has_tooltap) = identify().unwrap_or_else(|| (crate::base::random::random_hex(16), false));
    Host { id: blake3::hash(identity.as_bytes()).to_hex()[..16].into(), has_tooltap }
}

/// A parent that reads the same pipe as its child only launched it, as `sh -c` and `npx` do.
#[cfg(target_os = "linux")]
fn identify() -> Option<(String, bool)> {
    use std::fs::{read, read_link, read_to_string};

    // The fields that follow the command's name, which may hold spaces.
    let stat = |id: &str, field: usize| {
        let line = read_to_string(format!("/proc/{id}/stat")).ok()?;
        line.rsplit_once(')')?.1.split_whitespace().nth(field).map(String::from)
    };
    let (parent_of, start_of) = (|id: &str| stat(id, 1), |id: &str| stat(id, 19));
    let pipe_of = |id: &str| read_link(format!("/proc/{id}/fd/0")).ok().filter(|it| it.is_relative());
    let is_proxy = |id: &str| {
        let command = read(format!("/proc/{id}/cmdline")).unwrap_or_default();
        let mut words = command.split(|byte| *byte == 0);
        words.next().is_some_and(|program| program.ends_with(b"tooltap")) && words.take(3).any(|word| word == b"stdio")
    };
    let (mut child, mut parent, mut has_tooltap) = ("self".to_owned(), parent_of("self")?, false);
    loop {
        let is_launcher = pipe_of(&child).is_some_and(|pipe| Some(pipe) == pipe_of(&parent));
        has_tooltap |= is_proxy(&parent);
        match parent_of(&parent).filter(|next| next != "0" && (is_launcher || is_proxy(&parent))) {
            Some(next) => child = std::mem::replace(&mut parent, next),
            None => break,
        }
    }
    let boot = read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Some((format!("{boot} {:?} {parent} {}", read_link("/proc/self/ns/pid").ok(), start_of(&parent)?), has_tooltap))
}

#[cfg(all(unix, not(target_os = "linux")))]
fn identify() -> Option<(String, bool)> {
    let parent = std::os::unix::process::parent_id().to_string();
    let about =
        std::process::Command::new("/bin/ps").args(["-o", "lstart=,command=", "-p", &parent]).env_clear().output();
    let about = String::from_utf8(about.ok()?.stdout).ok()?;
    Some((format!("{parent} {about}"), about.contains("tooltap stdio ")))
}

#[cfg(not(unix))]
fn identify() -> Option<(String, bool)> {
    None
}
