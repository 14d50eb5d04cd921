//! Which certificate a client is shown.

use rcgen::{KeyPair, PKCS_ECDSA_P384_SHA384, PKCS_ED25519, PKCS_RSA_SHA256};
use throughline_tests::{
    Authority, Certificate, ClientTls, Origin, Proxy, Setup, TlsVersion, naming,
};

use super::{showing, visit};

#[track_caller]
fn start(origin: &Origin, certificates: &[&Certificate]) -> Proxy {
    let listener = showing(certificates);
    Setup::before(&[origin]).listener(&listener).start("")
}

#[track_caller]
fn assert_shown(proxy: &Proxy, tls: &ClientTls, certificate: &Certificate) {
    let shown = visit(proxy, tls).handshake().certificate;
    assert!(shown == Some(certificate.der()), "another certificate");
}

#[test]
fn an_exact_name_beats_a_wildcard_and_the_first_certificate_is_the_default() {
    let (authority, origin) = (Authority::root(), Origin::echoing());
    let first = authority.issue(&["first.test", "127.0.0.1"]);
    let wildcard = authority.issue(&["*.b.test"]);
    let exact = authority.issue(&["other.test", "WWW.b.test"]);
    let proxy = start(&origin, &[&first, &wildcard, &exact]);
    let asking_for = |name| ClientTls::trusting(&authority).asking_for(name);

    assert_shown(&proxy, &asking_for("www.B.test"), &exact);
    assert_shown(&proxy, &asking_for("other.test"), &exact);
    assert_shown(&proxy, &asking_for("shop.b.test"), &wildcard);
    assert_shown(&proxy, &asking_for("first.test").without_sni(), &first);
    assert_shown(&proxy, &asking_for("127.0.0.1"), &first);
    for stranger in ["b.test", "deep.shop.b.test", "c.test"] {
        let fault = proxy.client().try_secure(&asking_for(stranger)).err();
        assert!(fault.unwrap().contains("first.test"), "{stranger}");
    }
}

#[test]
fn a_client_gets_the_first_kind_of_key_that_it_can_use() {
    let (authority, origin) = (Authority::root(), Origin::echoing());
    let ecdsa = authority.issue(&["a.test"]);
    let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
    let rsa = authority.sign(&naming("rsa", &["a.test"]), &key);
    let proxy = start(&origin, &[&ecdsa, &rsa]);
    let client = || ClientTls::trusting(&authority);

    assert_shown(&proxy, &client(), &ecdsa);
    assert_shown(&proxy, &client().only_rsa(), &rsa);
    assert_shown(&proxy, &client().only_rsa().without_sni(), &rsa);
}

#[test]
fn every_kind_of_key_serves_both_versions_with_its_chain() {
    let (root, origin) = (Authority::root(), Origin::echoing());
    let intermediate = root.intermediate();
    for kind in [&PKCS_RSA_SHA256, &PKCS_ECDSA_P384_SHA384, &PKCS_ED25519] {
        let key = KeyPair::generate_for(kind).unwrap();
        let certificate = intermediate.sign(&naming("a", &["a.test"]), &key);
        let proxy = start(&origin, &[&certificate]);
        for version in TlsVersion::ALL {
            let tls = ClientTls::trusting(&root).version(version);
            assert_shown(&proxy, &tls, &certificate);
        }
    }
}

#[test]
fn an_expired_certificate_does_not_keep_the_others_from_being_served() {
    let (authority, origin) = (Authority::root(), Origin::echoing());
    let mut params = naming("old", &["old.test"]);
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let old = authority.sign(&params, &KeyPair::generate().unwrap());
    let good = authority.issue(&["a.test"]);
    let proxy = start(&origin, &[&old, &good]);

    assert_shown(&proxy, &ClientTls::trusting(&authority), &good);
    let file = old.path().display();
    let series = format!("tls_certificate_expiry_timestamp_seconds{{file=\"{file}\"}}");
    proxy.await_metric(&series, 978_307_200);
    let lines = throughline_tests::logged_about(&file);
    assert!(lines[0].contains("expired at 2001-01-01"), "{lines:?}");
}
