//! The check against DNS rebinding. The upstream gets its own `Host` from us, so its own check no longer sees the
//! client's.

use http::header::{HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;

pub struct HostCheck {
    /// Lower-case names, beside loopback, that clients and their pages may use. `*` is any.
    allowed: Vec<String>,
    on_loopback: bool,
}

impl HostCheck {
    pub fn new(allowed: impl Iterator<Item = String>, on_loopback: bool) -> Self {
        let host =
            |name: String| name.parse::<http::Uri>().ok().and_then(|uri| Some(uri.host()?.to_owned())).unwrap_or(name);
        Self { allowed: allowed.map(|name| host(name).to_lowercase()).collect(), on_loopback }
    }

    pub fn admit(&self, head: &Parts) -> Result<(), String> {
        let refused = |what: &str, value: &[u8]| {
            format!("the {what} {:?} is not allowed; name its host with --allow-host", String::from_utf8_lossy(value))
        };
        let hosts = head.headers.get_all(HOST).iter().map(|host| host.as_bytes());
        for host in hosts.chain(head.uri.authority().map(|authority| authority.as_str().as_bytes())) {
            // An address cannot be rebound, so a listener that others can reach takes any.
            let fits = |it: Authority| self.allows(it.host()) || (!self.on_loopback && address(it.host()).is_some());
            if !Authority::try_from(host).is_ok_and(fits) {
                return Err(refused("Host", host));
            }
        }
        for origin in head.headers.get_all(ORIGIN).iter().map(|origin| origin.as_bytes()) {
            if !http::Uri::try_from(origin).is_ok_and(|uri| uri.host().is_some_and(|host| self.allows(host))) {
                return Err(refused("Origin", origin));
            }
        }
        Ok(())
    }

    fn allows(&self, host: &str) -> bool {
        host.eq_ignore_ascii_case("localhost")
            || address(host).is_some_and(|address| address.is_loopback())
            || self.allowed.iter().any(|name| name == "*" || name.eq_ignore_ascii_case(host))
    }
}

fn address(host: &str) -> Option<std::net::IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}
