//! Sticky tokens are a standard MAC, and keep their secret.

use throughline_lb::Sticky;

#[test]
fn a_token_is_the_start_of_the_hmac_sha_256() {
    // RFC 4231, section 4.3.
    let token = Sticky::new(b"Jefe").token("what do ya want for nothing?");
    assert_eq!(token.as_str(), "5bdcc146bf60754e6a042426089575c7");
    assert_eq!(token.as_bytes(), token.to_string().as_bytes());
}

#[test]
fn a_token_changes_with_the_server_and_with_a_secret_of_any_length() {
    let mut tokens = std::collections::HashSet::new();
    for length in [0, 1, 32, 64, 65, 4096] {
        let sticky = Sticky::new(&vec![b'k'; length]);
        assert!(tokens.insert(sticky.token("10.0.0.1:80")));
        assert!(tokens.insert(sticky.token("10.0.0.1:81")));
        assert!(!tokens.insert(sticky.token("10.0.0.1:80")));
    }
}

#[test]
fn debug_output_hides_the_secret() {
    assert_eq!(format!("{:?}", Sticky::new(b"secret")), "Sticky { .. }");
}
