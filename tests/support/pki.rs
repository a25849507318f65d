//! Certificates for tests.

use std::{fs, path::PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// A private authority, and a certificate from it for 127.0.0.1.
pub struct Pki(TempDir);

impl Pki {
    pub fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap());
        let (authority, key) = (authority.unwrap(), KeyPair::generate().unwrap());
        let leaf = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        let leaf = leaf.signed_by(&key, &authority).unwrap();

        let pki = Self(TempDir::new().unwrap());
        fs::write(pki.path("ca"), authority.pem()).unwrap();
        fs::write(pki.path("cert"), leaf.pem()).unwrap();
        fs::write(pki.path("key"), key.serialize_pem()).unwrap();
        pki
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Makes a server speak only TLS. `auth_clients` is `yes` or `no`.
    pub fn server_args(&self, auth_clients: &str) -> Vec<String> {
        let [ca, cert, key] = ["ca", "cert", "key"].map(|n| self.path(n).display().to_string());
        let ports = ["--port", "0", "--tls-port", "{port}"];
        let clients = ["--tls-auth-clients", auth_clients, "--tls-ca-cert-file", &ca];
        let own = ["--tls-cert-file", &cert, "--tls-key-file", &key];
        [ports, clients, own].concat().into_iter().map(str::to_owned).collect()
    }
}
