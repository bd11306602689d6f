//! How a set reaches GitHub.

use crate::KeyRef;

record! {
    /// The proxy for the operator's calls to GitHub, and for the runners.
    Proxy {
        http: Option<ProxyServer>,
        https: Option<ProxyServer>,
        no_proxy: Vec<String>,
    }
}

record! {
    ProxyServer {
        url: String,
        /// A Secret with the keys username and password.
        credential_secret_ref: String,
    }
}

record! {
    /// A private CA to trust, besides the system's.
    ServerTls {
        certificate_from: Option<CertificateSource>,
    }
}

record! {
    CertificateSource {
        config_map_key_ref: Option<KeyRef>,
    }
}

record! {
    /// Kept for ARC. Pacer reads credentials from Secrets only.
    VaultConfig {
        r#type: String,
        ..other
    }
}
