//! The PEM files for `rediss://` nodes.

use std::path::{Path, PathBuf};

#[cfg(feature = "tls")]
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::Deserialize;

use super::Checked;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "the keys ca_file, cert_file and key_file")]
pub(super) struct TlsFiles {
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl TlsFiles {
    /// Fills in what is missing from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            ca_file: self.ca_file.or(fallback.ca_file),
            cert_file: self.cert_file.or(fallback.cert_file),
            key_file: self.key_file.or(fallback.key_file),
        }
    }

    pub fn relative_to(self, directory: &Path) -> Self {
        let [ca_file, cert_file, key_file] = [self.ca_file, self.cert_file, self.key_file]
            .map(|path| path.map(|path| directory.join(path)));
        Self { ca_file, cert_file, key_file }
    }

    pub fn check(&self) -> Checked<()> {
        #[cfg(feature = "tls")]
        return self.read().map(drop);
        #[cfg(not(feature = "tls"))]
        Err("rediss:// needs redfence to be built with its `tls` feature".into())
    }

    #[cfg(feature = "tls")]
    pub fn read(&self) -> Checked<Certificates> {
        let certificate = |path: &Path| read_pem::<CertificateDer>(path, "certificate");
        let identity = match (&self.cert_file, &self.key_file) {
            (Some(cert_file), Some(key_file)) => {
                let (cert_pem, cert) = certificate(cert_file)?;
                let (key_pem, key) = read_pem(key_file, "unencrypted key")?;
                check_identity(cert, key).map_err(|why| format!("{cert_file:?} {why}"))?;
                Some((cert_pem, key_pem))
            }
            (None, None) => None,
            _ => return Err("a client certificate needs both cert_file and key_file".into()),
        };
        let authorities = self.ca_file.as_deref().map(certificate).transpose()?.map(|(pem, _)| pem);
        Ok(Certificates { authorities, identity })
    }
}

/// What the PEM files hold.
#[cfg(feature = "tls")]
pub(crate) struct Certificates {
    pub authorities: Option<Vec<u8>>,
    /// The client's certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// The whole file, and the first such item in it.
#[cfg(feature = "tls")]
fn read_pem<T: PemObject>(path: &Path, what: &str) -> Checked<(Vec<u8>, T)> {
    let pem = super::text::read(path, super::limits::MAX_PEM_BYTES)?.into_bytes();
    let first =
        T::from_pem_slice(&pem).map_err(|_| format!("{path:?} holds no {what} in PEM format"))?;
    Ok((pem, first))
}

/// A kind of key that *ring* lacks passes, as the application may install another provider.
#[cfg(feature = "tls")]
fn check_identity(cert: CertificateDer<'static>, key: PrivateKeyDer<'static>) -> Checked<()> {
    #[allow(deprecated, reason = "it only reads the key")]
    let provider = rustls::crypto::ring::default_provider();
    match rustls::sign::CertifiedKey::from_der(vec![cert], key, &provider) {
        Err(rustls::Error::InconsistentKeys(_)) => Err("does not belong to the key_file".into()),
        Err(rustls::Error::InvalidCertificate(_)) => {
            Err("is no X.509 version 3 certificate".into())
        }
        _ => Ok(()),
    }
}
