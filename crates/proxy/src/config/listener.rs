//! Reads the sockets that the proxy opens: `[[listener]]` and `[admin]`.

use std::net::SocketAddr;

use super::setting::{Result, Setting, keys};
use super::{ListenAddress, Listener, address};

pub(super) fn listeners(list: &Setting) -> Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for table in list.items()? {
        keys!(table => address, trusted_proxies, proxy_protocol_from, tls);
        let own = address::listen(&address)?;
        ensure_free(&address, &own, &listeners)?;
        listeners.push(Listener {
            address: own,
            tls: tls.optional(super::tls::listener)?,
            trusted_proxies: trusted_proxies.list(address::network)?,
            proxy_protocol_from: proxy_protocol_from.list(address::network)?,
        });
    }
    if listeners.is_empty() {
        return Err(list.error("missing; expected at least one [[listener]] with an `address`"));
    }
    Ok(listeners)
}

pub(super) fn admin(table: &Setting, listeners: &[Listener]) -> Result<SocketAddr> {
    keys!(table => address);
    let own = address::admin(&address)?;
    ensure_free(&address, &ListenAddress::Tcp(own), listeners)?;
    Ok(own)
}

fn ensure_free(setting: &Setting, wanted: &ListenAddress, listeners: &[Listener]) -> Result<()> {
    match listeners.iter().find(|other| other.address.overlaps(wanted)) {
        Some(Listener { address, .. }) => Err(setting.error(format_args!(
            "{wanted} is already taken by the listener on {address}; expected another address"
        ))),
        None => Ok(()),
    }
}
