//! Where kubectl and the kube crate differ about `HTTPS_PROXY`.

use std::net::IpAddr;

use kube::Config;

use crate::{Error, Result};

pub(super) fn choose_as_kubectl(config: &mut Config) -> Result<()> {
    let Some(proxy) = config.proxy_url.take() else {
        return Ok(());
    };
    // A `proxy-url` in the kubeconfig is meant even for a cluster on this machine.
    let is_from_variable = ["HTTPS_PROXY", "https_proxy"]
        .into_iter()
        .any(|name| std::env::var(name).is_ok_and(|value| proxy == *value));
    let host = config.cluster_url.host().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_local = host == "localhost" || address.is_ok_and(|address| address.is_loopback());
    if is_from_variable && is_local {
        return Ok(());
    }
    let usable = match proxy.scheme_str() {
        None => format!("http://{proxy}").parse().ok(),
        Some("http" | "https" | "socks5" | "socks5h") => Some(proxy),
        // kube's own error would quote the URL, with its password.
        Some(_) => None,
    };
    let wrong = "the proxy must be an http://, https:// or socks5:// URL";
    config.proxy_url = Some(usable.ok_or_else(|| Error::invalid_config(wrong))?);
    Ok(())
}
