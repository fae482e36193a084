//! Says what to change when a certificate is refused.

use rustls::CertificateError;

const AS_VERSION_3: &str = "is X.509 version 1, and hostpool needs version 3: issue it again with \
                            an extension, as with `openssl x509 -req ... -extfile FILE`, where \
                            FILE holds subjectAltName=DNS:NAME";

/// `None` if `error` is not about a certificate, or says enough by itself.
pub(super) fn explain(error: &sqlx::Error) -> Option<String> {
    // The client's own certificate is checked before the handshake, which is I/O.
    let (whose, cause) = match error {
        sqlx::Error::Tls(cause) => ("client", cause.downcast_ref()?),
        sqlx::Error::Io(cause) => ("server's", cause.get_ref()?.downcast_ref()?),
        _ => return None,
    };
    let rustls::Error::InvalidCertificate(problem) = cause else {
        return None;
    };
    // rustls passes some of its verifier's errors on without a type of its own.
    let is = |name| format!("{problem:?}").contains(name);
    let advice = match problem {
        _ if is("UnsupportedCertVersion") => AS_VERSION_3.into(),
        _ if is("CaUsedAsEndEntity") => {
            "is marked as a CA: issue it again with basicConstraints=CA:FALSE and \
             subjectAltName=DNS:NAME, as with the -addext option of `openssl req -x509`"
                .into()
        }
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "is not from a trusted CA: give its CA as sslrootcert or --database-ca".into()
        }
        CertificateError::NotValidForNameContext { expected, .. } => format!(
            "does not have {} in its subjectAltName: add it there, connect by a name that it has, \
             or use sslmode=verify-ca with its CA ({problem})",
            expected.to_str()
        ),
        _ => return None,
    };
    Some(format!("the {whose} certificate {advice}"))
}
